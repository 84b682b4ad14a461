"""Surveys on schedulers and workers in separate processes on the loopback interface, and cluster configuration."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from distributed import Client

import railsky
from railsky.config.cluster import read_cluster_file
from railsky.execution import clusters, slurm
from railsky.simulation.runs import write_run
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec
from survey_checks import assert_same_geopackage


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def read_marker_times(directory):
    return {
        path: path.stat().st_mtime_ns for path in directory.glob("sky.zarr/run-*/complete/c/*") if path.name.isdigit()
    }


@contextmanager
def start_process(*arguments):
    process = subprocess.Popen([sys.executable, *map(str, arguments)], start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def start_worker(address, directory, *options):
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return start_process(
        "-m", "dask", "worker", address, "--no-nanny", "--local-directory", directory, *loopback, *options
    )


@pytest.fixture
def scheduler(tmp_path):
    file = tmp_path / "scheduler.json"
    loopback = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with start_process("-m", "dask", "scheduler", "--scheduler-file", file, *loopback):
        wait_until(lambda: file.exists() and file.read_text().strip().endswith("}"))
        yield json.loads(file.read_text())["address"]


def test_killed_worker_does_not_change_the_result(mask_video_run, reference_survey, scheduler, tmp_path):
    output_directory = tmp_path / "out"
    with (
        start_worker(scheduler, tmp_path, "--nthreads", "1") as first_worker,
        ThreadPoolExecutor() as pool,
    ):
        survey = pool.submit(railsky.survey, mask_video_run, output_directory, scheduler=scheduler, chunk_positions=8)
        wait_until(lambda: read_marker_times(output_directory) or survey.done())
        first_worker.kill()
        finished_markers = read_marker_times(output_directory)
        with start_worker(scheduler, tmp_path, "--nthreads", "2"):
            assert not survey.result().runs[0].failed_chunks
    assert 0 < len(finished_markers) < len(read_marker_times(output_directory))
    assert_same_geopackage(output_directory, reference_survey.directory)


def test_killed_survey_resumes_and_listens_only_on_loopback(mask_video_run, reference_survey, tmp_path):
    output_directory, script = tmp_path / "out", tmp_path / "without_main_guard.py"
    script.write_text("import sys, railsky\nrailsky.survey(*sys.argv[1:], workers=2, chunk_positions=8)\n")
    with start_process(script, mask_video_run, output_directory) as job:
        wait_until(lambda: len(read_marker_times(output_directory)) >= 2 or job.poll() is not None)
        processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        listening = {
            connection.laddr.ip
            for process in processes
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        }
    finished_markers = read_marker_times(output_directory)
    assert listening == {"127.0.0.1"}
    assert not (output_directory / "survey.gpkg").exists()
    with start_process(script, mask_video_run, output_directory) as job:
        assert job.wait(180) == 0
    assert finished_markers.items() < read_marker_times(output_directory).items()
    assert_same_geopackage(output_directory, reference_survey.directory)


def test_segmentation_runs_on_the_gpu_worker_and_rating_on_the_cpu_worker(scheduler, tmp_path):
    run = tmp_path / "run"
    write_run(
        run,
        RunSpec((Feature("overbridge", 30, 40),), MotionProfile(speeds=((0, 20), (3, 20))), Rig(size_px=(224, 200))),
    )
    with (
        start_worker(scheduler, tmp_path, "--nthreads", "2", "--resources", "GPU=1"),
        start_worker(scheduler, tmp_path, "--nthreads", "1"),
        Client(scheduler, set_as_default=False) as client,
    ):
        client.wait_for_workers(2)
        gpu_survey = railsky.survey(run, tmp_path / "gpu", scheduler=scheduler, chunk_positions=32)

        def list_imports(dask_worker):
            import sys

            modules = ("railsky.masking.imagery.gpu_resampling", "railsky.workflow.rating_tasks")
            return bool(dask_worker.state.total_resources), *(name in sys.modules for name in modules)

        (_, cpu_segmented, cpu_replayed), (_, gpu_segmented, _) = sorted(client.run(list_imports).values())
        assert (cpu_segmented, cpu_replayed, gpu_segmented) == (False, True, True)
    int8_survey = railsky.survey(run, tmp_path / "int8", workers=0)
    assert gpu_survey.segments["rating"].tolist() == int8_survey.segments["rating"].tolist()
    (tmp_path / "float32.toml").write_text('[segmentation]\nengine = "torch"\n')
    float32_survey = railsky.survey(run, tmp_path / "float32", recipe=tmp_path / "float32.toml", workers=0)
    assert np.abs(gpu_survey.positions["availability"] - float32_survey.positions["availability"]).max() < 0.01


def test_each_gpu_worker_sees_only_its_own_device():
    specs = clusters.build_worker_specs(8, ["3", "GPU-5f"], "scratch", ())
    devices = [spec["options"]["env"]["CUDA_VISIBLE_DEVICES"] for spec in specs.values()]
    assert devices == ["3", "GPU-5f", *[""] * 8]
    assert [bool(spec["options"]["resources"]) for spec in specs.values()] == [bool(device) for device in devices]


def test_slurm_job_scripts_request_their_resources(tmp_path):
    settings = read_cluster_file("slurm").model_copy(update={"interface": "lo"})
    with slurm.create_slurm_cluster(settings, tmp_path) as cluster:
        scripts = slurm.build_job_scripts(cluster, settings)
        assert len(slurm.build_job_specs(cluster, settings)) == 4
    gpu, cpu = scripts["railsky-gpu-0"], scripts["railsky-cpu-0"]
    for line in ("#SBATCH --gres=gpu:1", "#SBATCH -t 12:00:00", "--resources GPU=1", "--nthreads 16", "127.0.0.1:0"):
        assert line in gpu
    assert "--nworkers" not in gpu
    assert "--nworkers 16" in cpu
    assert "gres" not in cpu
    assert "export MALLOC_TRIM_THRESHOLD_=" in cpu


@pytest.mark.parametrize(("listing", "expected"), [(b"17 PENDING\n", True), (b"\n", False)])
def test_queued_jobs_are_queried_by_their_slurm_states(monkeypatch, listing, expected):
    run_command = Mock(return_value=SimpleNamespace(stdout=listing))
    monkeypatch.setattr(slurm.subprocess, "run", run_command)
    cluster = SimpleNamespace(workers={"railsky-cpu-0": SimpleNamespace(job_id="17")})
    assert slurm._has_queued_jobs(cluster) is expected
    assert run_command.call_args.args[0] == ["squeue", "--noheader", "--states=PENDING,CONFIGURING", "--jobs=17"]
