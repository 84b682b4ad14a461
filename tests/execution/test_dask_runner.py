"""Task scheduling on a threaded Dask cluster."""

from contextlib import contextmanager
from threading import Barrier, Event

import pytest
from distributed import Client, LocalCluster

import railsky
from railsky.core.resources import WorkerResources
from railsky.execution import dask_runner
from railsky.execution.dask_runner import DaskRunner

FOUR_TASK_BARRIER = Barrier(4)


LAST_TASK_RELEASED = Event()


def wait_for_four_tasks(task, resources):
    FOUR_TASK_BARRIER.wait(60)
    return resources


def wait_in_last_task(task, resources):
    assert task < 9 or LAST_TASK_RELEASED.wait(60)
    return task


@contextmanager
def start_threaded_cluster(**options):
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, processes=False, **loopback, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client():
    with start_threaded_cluster() as client:
        yield client


def test_workers_with_another_version_or_missing_files_are_named(client, tmp_path, monkeypatch):
    runner, (address,) = DaskRunner(client, "the cluster"), client.nthreads()
    runner.require_files([tmp_path])
    monkeypatch.setattr(dask_runner, "__version__", "99")
    with pytest.raises(railsky.InputError) as error:
        runner.require_files([tmp_path / "elsewhere.mp4"])
    assert f"{address} cannot read {tmp_path / 'elsewhere.mp4'}" in error.value.cause
    assert f"{address} has {railsky.__version__} of railsky" in error.value.cause


def test_missing_gpu_worker_times_out(client):
    queue_states = [False, True, True, True]
    runner = DaskRunner(client, "the cluster", has_gpus=True, worker_timeout_s=0.1, has_queued_jobs=queue_states.pop)
    with pytest.raises(railsky.InputError, match="no GPU worker"):
        list(runner.run_pairs(print, print, [(1, 1)]))
    assert queue_states == []  # the timeout was reset while a job was queued


def test_result_of_a_failing_task_is_its_exception(client):
    results = dict(DaskRunner(client, "the cluster").run(lambda task, resources: 6 // task, range(40)))
    assert isinstance(results.pop(0), ZeroDivisionError)
    assert results == {task: 6 // task for task in range(1, 40)}


def test_second_task_of_a_pair_does_not_wait_for_other_pairs():
    with start_threaded_cluster(threads_per_worker=2) as client:
        results, pairs = [], [(index, 100) for index in range(10)]
        runner = DaskRunner(client, "the cluster")
        for _, _, result in runner.run_pairs(wait_in_last_task, lambda task, first, resources: task + first, pairs):
            results.append(result)
            if len(results) == 9:
                LAST_TASK_RELEASED.set()
    assert (sorted(results[:9]), results[9:]) == (list(range(100, 109)), [109])


def test_failure_of_a_first_task_is_the_result_of_both(client):
    runner = DaskRunner(client, "the cluster")
    ((_, *results),) = runner.run_pairs(lambda task, resources: 6 // task, lambda *_: "rated", [(0, 0)])
    assert [type(result) for result in results] == [ZeroDivisionError] * 2


def test_gpu_worker_runs_four_tasks_concurrently():
    with start_threaded_cluster(threads_per_worker=8, resources={"GPU": 1}) as client:
        results = DaskRunner(client, "the cluster").run_pairs(wait_for_four_tasks, lambda *_: None, enumerate(range(4)))
        allocations = [resources for _, resources, _ in results]
    assert allocations == [WorkerResources(gpu=True, thread_count=2)] * 4
