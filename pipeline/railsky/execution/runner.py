"""The protocol through which tasks are executed, and its serial implementation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from railsky.core.resources import WorkerResources

type TaskFunction[Task] = Callable[[Task, WorkerResources], Any]
type DependentFunction[Task] = Callable[[Task, Any, WorkerResources], Any]  # also takes its dependency's result


class Runner(Protocol):
    """Executes tasks, consuming them lazily. A task that fails on every attempt has its exception as its result."""

    def require_files(self, paths: Sequence[Path]) -> None:
        """Raise an InputError that names each worker that cannot read `paths`."""

    def run[Task](self, function: TaskFunction[Task], tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        """Yield each task with its result, in order of completion."""

    def run_pairs[First, Second](
        self, first: TaskFunction[First], second: DependentFunction[Second], pairs: Iterable[tuple[First, Second]]
    ) -> Iterator[tuple[tuple[First, Second], Any, Any]]:
        """Run `first` on a GPU worker if there is one, then `second` with its result, for each pair of tasks.

        Yields each pair with both results. If `first` fails, its exception is the result of both.
        """


class SerialRunner(Runner):
    """A `Runner` that executes tasks one after another in this process."""

    def require_files(self, paths: Sequence[Path]) -> None:
        """Do nothing: this process has already opened the files."""

    def run[Task](self, function: TaskFunction[Task], tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        return ((task, capture_exception(function, task, WorkerResources())) for task in tasks)

    def run_pairs[First, Second](
        self, first: TaskFunction[First], second: DependentFunction[Second], pairs: Iterable[tuple[First, Second]]
    ) -> Iterator[tuple[tuple[First, Second], Any, Any]]:
        for pair in pairs:
            result = capture_exception(first, pair[0], WorkerResources())
            has_failed = isinstance(result, Exception)
            yield pair, result, result if has_failed else capture_exception(second, pair[1], result, WorkerResources())


def capture_exception(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of `function(*arguments)`, or the exception that it raises."""
    try:
        return function(*arguments)
    except Exception as error:
        return error


def get_cpu_count() -> int:
    """Return the number of cores that this process may use under its CPU affinity and cgroup limits."""
    from dask.system import CPU_COUNT  # deferred, so that invalid arguments are rejected before Dask is imported

    return int(CPU_COUNT)
