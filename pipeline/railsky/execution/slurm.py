"""A Dask cluster of SLURM jobs, through dask-jobqueue."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client

from railsky.config.cluster import ClusterFile, JobSettings
from railsky.core.errors import InputError
from railsky.core.extras import require_extra
from railsky.execution.clusters import DASK_CONFIG, LOOPBACK, MALLOC_ENVIRONMENT, NO_DASHBOARD
from railsky.execution.dask_runner import GPU, DaskRunner

_JOB_START_TIMEOUT_S = 300  # importing from a shared file system can be slow


@contextmanager
def start_slurm_cluster(settings: ClusterFile, log_directory: Path) -> Iterator[DaskRunner]:
    """Submit the jobs of `settings`, and cancel them on exit. Raises InputError if SLURM rejects one."""
    require_extra("cluster", "a SLURM cluster")
    if settings.gpu is not None:  # the jobs run this interpreter, possibly after hours in the queue
        require_extra("gpu", "the [gpu] table of the cluster recipe")
    if not shutil.which("sbatch"):
        raise InputError("sbatch", "was not found.", "Run railsky on a node from which SLURM jobs can be submitted.")
    with dask.config.set(DASK_CONFIG), ExitStack() as stack:
        cluster = stack.enter_context(create_slurm_cluster(settings, log_directory))
        for script in build_job_scripts(cluster, settings).values():
            _validate_job_script(script)
        cluster.worker_spec.update(build_job_specs(cluster, settings))
        cluster.scale(jobs=len(cluster.worker_spec))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        name, has_gpus = f"the SLURM cluster with logs in {log_directory}", settings.gpu is not None
        yield DaskRunner(
            client,
            name,
            has_gpus,
            worker_timeout_s=_JOB_START_TIMEOUT_S,
            has_queued_jobs=lambda: _has_queued_jobs(cluster),
        )


def build_job_scripts(cluster: Any, settings: ClusterFile) -> dict[str, str]:
    """Return the batch script of the first GPU job and of the first CPU job, by job name."""
    return {
        name: spec["cls"](cluster.scheduler_address, name=name, **spec["options"]).job_script()
        for name, spec in build_job_specs(cluster, settings).items()
        if name.endswith("-0")
    }


def _validate_job_script(script: str) -> None:
    """Use `sbatch --test-only`, because dask-jobqueue submits in the background and only logs a rejection."""
    result = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    if result.returncode:
        cause = f"requests a job that SLURM rejects: {' '.join(result.stderr.split())}."
        raise InputError("the cluster recipe", cause, "Correct it; `sinfo --long` lists the queues and their limits.")


def _has_queued_jobs(cluster: Any) -> bool:
    """Distinguish jobs that are pending, possibly for hours, from jobs that ended without starting a worker."""
    job_ids = ",".join(job.job_id for job in list(cluster.workers.values()) if job.job_id)
    command = ["squeue", "--noheader", "--states=PENDING,CONFIGURING", f"--jobs={job_ids}"]
    return bool(job_ids and subprocess.run(command, capture_output=True).stdout.strip())


def create_slurm_cluster(settings: ClusterFile, log_directory: Path) -> Any:
    """Return a `SLURMCluster` with a running scheduler and no jobs."""
    from dask_jobqueue import SLURMCluster

    exports = [f"export {name}={value}" for name, value in MALLOC_ENVIRONMENT.items()]
    try:
        return SLURMCluster(
            interface=settings.interface,
            account=settings.account,
            job_script_prologue=[*exports, *settings.prologue],
            log_directory=str(log_directory),
            scheduler_options={"interface": settings.interface} | NO_DASHBOARD,
            **_build_job_options(settings.cpu, has_gpu=False),
        )
    except (RuntimeError, ValueError) as error:
        raise InputError("the cluster recipe", f"{error}", "Correct it; `ip addr` lists the interfaces.") from error


def build_job_specs(cluster: Any, settings: ClusterFile) -> dict[str, dict[str, Any]]:
    """Return the worker specification of each job in `settings`, by job name."""
    specs: dict[str, dict[str, Any]] = {}
    for kind, jobs in (("gpu", settings.gpu), ("cpu", settings.cpu)):
        if jobs is None:
            continue
        options = cluster.new_spec["options"] | _build_job_options(jobs, has_gpu=kind == "gpu")
        names = [f"-{process}" for process in range(options["processes"])]
        spec = {"cls": cluster.job_cls, "options": options} | ({"group": names} if len(names) > 1 else {})
        specs |= {f"railsky-{kind}-{index}": spec for index in range(jobs.jobs)}
    return specs


def _build_job_options(jobs: JobSettings, has_gpu: bool) -> dict[str, Any]:
    return {
        "cores": jobs.cores,
        "processes": 1 if has_gpu else jobs.cores,
        "memory": jobs.memory,
        "walltime": jobs.walltime,
        "queue": jobs.queue,
        "job_extra_directives": [*jobs.directives, *(["--gres=gpu:1"] if has_gpu else [])],
        "worker_extra_args": ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        + (["--resources", f"{GPU}=1"] if has_gpu else []),
    }
