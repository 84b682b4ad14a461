"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def show_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Display a progress bar of `total` units, and yield a callback that advances it by a number of units."""
    columns = (
        TextColumn(label, markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2, speed_estimate_period=600) as progress:
        task_id = progress.add_task(label, total=total)
        yield lambda unit_count: progress.advance(task_id, unit_count)
