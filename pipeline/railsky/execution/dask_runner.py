"""Execution on a Dask cluster: mask tasks on the workers with the resource GPU, all others on the rest."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future, get_worker

from railsky import __version__
from railsky.core.errors import InputError
from railsky.core.extras import require_extra
from railsky.core.resources import WorkerResources
from railsky.execution.runner import DependentFunction, Runner, TaskFunction, capture_exception

GPU = "GPU"
_POLL_INTERVAL_S = 2.0
_TASKS_PER_GPU = 4  # while one uses the device, the others decode, compute image statistics and write

Workers = dict[str, dict[str, Any]]  # the scheduler's information by worker address


@dataclass(eq=False)
class DaskRunner(Runner):
    """A `Runner` on the cluster of `client`.

    Attributes:
        name: Identifies the cluster in error messages.
        has_gpus: Whether mask tasks need a GPU worker; None to decide from the connected workers.
        is_local: The workers share this machine's files and environment.
        worker_timeout_s: How long to wait without a suitable worker while no job is queued.
        has_queued_jobs: Returns whether a batch system may still start a worker.
    """

    client: Client
    name: str
    has_gpus: bool | None = None
    is_local: bool = False
    worker_timeout_s: float = 60
    has_queued_jobs: Callable[[], bool] | None = None

    def require_files(self, paths: Sequence[Path]) -> None:
        if self.is_local:
            return

        def probe_worker(names: list[str]) -> tuple[str, list[str]]:  # pickled by value: railsky may be missing there
            import importlib.metadata
            import os

            versions = [distribution.version for distribution in importlib.metadata.distributions(name="railsky")]
            return next(iter(versions), "no version"), [name for name in names if not os.access(name, os.R_OK)]

        self._wait_for_workers(needs_gpu=False)
        causes = []
        for address, (version, unreadable) in self.client.run(probe_worker, list(map(str, paths))).items():
            if version != __version__:
                causes.append(f"worker {address} has {version} of railsky, not {__version__}")
            if unreadable:
                causes.append(f"worker {address} cannot read {', '.join(unreadable)}")
        if causes:
            fix = "Start every worker from this environment, on a file system that has these files at the same paths."
            raise InputError(self.name, "; ".join(causes) + ".", fix)

    def run[Task](self, function: TaskFunction[Task], tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        def submit_task(task: Task, workers: Workers) -> list[Future]:
            return [self._submit_call(function, [task], workers, needs_gpu=False)]

        return ((task, result) for task, (result,) in self._stream_results(submit_task, tasks, needs_gpu=False))

    def run_pairs[First, Second](
        self, first: TaskFunction[First], second: DependentFunction[Second], pairs: Iterable[tuple[First, Second]]
    ) -> Iterator[tuple[tuple[First, Second], Any, Any]]:
        if self.has_gpus is None:
            self.has_gpus = bool(_list_gpu_workers(self._wait_for_workers(needs_gpu=False)))
        needs_gpu = self.has_gpus

        def submit_pair(pair: tuple[First, Second], workers: Workers) -> list[Future]:
            dependency = self._submit_call(first, [pair[0]], workers, needs_gpu)
            return [dependency, self._submit_call(second, [pair[1], dependency], workers, needs_gpu=False)]

        return ((pair, results[0], results[1]) for pair, results in self._stream_results(submit_pair, pairs, needs_gpu))

    def _submit_call(
        self, function: Callable[..., Any], arguments: list[Any], workers: Workers, needs_gpu: bool
    ) -> Future:
        restrictions = _get_restrictions(workers, needs_gpu)
        return self.client.submit(_run_task, function, needs_gpu, *arguments, pure=False, retries=1, **restrictions)

    def _stream_results[Item](
        self, submit: Callable[[Item, Workers], list[Future]], items: Iterable[Item], needs_gpu: bool
    ) -> Iterator[tuple[Item, list[Any]]]:
        """Submit a chain of futures for each item, and yield its results once the last future has finished."""
        pending, running = iter(items), dict[Future, tuple[Item, list[Future]]]()
        finished: SimpleQueue[Future] = SimpleQueue()
        last_poll_s, verified_addresses = -math.inf, set[str]()
        while True:
            if time.monotonic() - last_poll_s >= _POLL_INTERVAL_S:
                workers, last_poll_s = self._wait_for_workers(needs_gpu), time.monotonic()
                for address in _list_gpu_workers(workers) - verified_addresses if needs_gpu else ():
                    self._require_torch(address)
                    verified_addresses.add(address)
            # Backpressure: with a few tasks per thread in flight, memory does not grow with the run's length.
            thread_count = sum(worker["nthreads"] for worker in workers.values())
            for item in islice(pending, max(2 * thread_count + 2 - len(running), 0)):
                futures = submit(item, workers)
                running[futures[-1]] = item, futures
                futures[-1].add_done_callback(finished.put)
            if not running:
                return
            try:
                item, futures = running.pop(finished.get(timeout=_POLL_INTERVAL_S))
            except Empty:
                continue
            yield item, [capture_exception(future.result) for future in futures]

    def _require_torch(self, address: str) -> None:
        """Run the check on the worker, so that the error gives the install command for the worker's environment."""
        feature = f"worker {address}, which has the resource {GPU}"
        with suppress(OSError, KeyError):  # the worker has left, and Dask reassigns its tasks
            self.client.run(require_extra, "gpu", feature, workers=[address])

    def _wait_for_workers(self, needs_gpu: bool) -> Workers:
        """Wait with a timeout; Dask itself blocks indefinitely if no worker can take a task."""
        start_s = last_queue_check_s = time.monotonic()
        while self.client.status == "running":
            workers = self.client.scheduler_info(n_workers=-1)["workers"]
            if _list_gpu_workers(workers) if needs_gpu else workers:
                return workers
            if self.has_queued_jobs and time.monotonic() - last_queue_check_s > self.worker_timeout_s / 10:
                last_queue_check_s = time.monotonic()
                start_s = last_queue_check_s if self.has_queued_jobs() else start_s
            if time.monotonic() - start_s > self.worker_timeout_s:
                cause = f"has had no {'GPU ' * needs_gpu}worker for {self.worker_timeout_s:g} s."
                fix = "Check the workers' logs, or start workers. Then run the command again: it will resume."
                raise InputError(self.name, cause, fix)
            time.sleep(0.05 if self.is_local else 0.5)
        raise InputError(self.name, "stopped responding.", "Restart it, then run the command again: it will resume.")


def _list_gpu_workers(workers: Workers) -> set[str]:
    return {address for address, worker in workers.items() if GPU in worker["resources"]}


def _get_restrictions(workers: Workers, needs_gpu: bool) -> dict[str, Any]:
    if needs_gpu:
        return {"resources": {GPU: 1 / _TASKS_PER_GPU}}
    cpu_workers = sorted(workers.keys() - _list_gpu_workers(workers))
    return {"workers": cpu_workers, "allow_other_workers": True} if 0 < len(cpu_workers) < len(workers) else {}


def _run_task(function: Callable[..., Any], needs_gpu: bool, *arguments: Any) -> Any:
    """Call `function` on a worker. The concurrent tasks of a GPU worker divide its threads for decoding."""
    thread_count = math.ceil(get_worker().state.nthreads / _TASKS_PER_GPU) if needs_gpu else 1
    return function(*arguments, WorkerResources(needs_gpu, thread_count))
