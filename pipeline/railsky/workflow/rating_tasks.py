"""Rating tasks: each replays the satellites over one chunk of a stored run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.core.progress import show_progress
from railsky.core.resources import WorkerResources
from railsky.execution.runner import Runner
from railsky.gnss.constellation import Constellation
from railsky.rating.clearance import Side, compute_clearance_deg
from railsky.rating.horizon import find_lowest_sky_deg
from railsky.rating.positions import (
    SENSITIVITY_FACTORS,
    PositionMasks,
    RunRatings,
    compute_edge_margin_deg,
    concatenate_columns,
    rate_masks,
    select_constellation,
)
from railsky.rating.survey_time import SatelliteSamples, compute_survey_time_metrics
from railsky.rating.worst_case import DirectionErrors, replay_worst_case
from railsky.store.run import StoredRun
from railsky.store.schema import SATELLITE_ARRAYS, Array, ChunkChecksums

POSE_ARRAYS = (Array.LAT_DEG, Array.LON_DEG, Array.BEARING_DEG, Array.FACING_KNOWN)  # as in `PositionMasks`

RatedChunks = dict[tuple[Path, int], RunRatings]  # by the run's path and the chunk's index


@dataclass(frozen=True, eq=False)
class RatingTask:
    """The inputs for one chunk of `run`."""

    run: StoredRun
    chunk: int
    poses: list[np.ndarray]  # the chunk's rows of `POSE_ARRAYS`, so that a worker need not read the whole arrays
    recipe: Recipe
    errors: DirectionErrors | None = None  # for the worst-case replay
    is_selected: BoolArray | None = None  # the chunk's positions to compute a clearance for

    @property
    def rows(self) -> slice:
        """The positions of the chunk."""
        return self.run.chunk_rows[self.chunk]


def read_position_masks(run: StoredRun, rows: slice | IntArray, poses: Iterable[np.ndarray]) -> PositionMasks:
    """Read the masks of `rows`. `poses` are the same rows of `POSE_ARRAYS`."""
    return PositionMasks(run.read(Array.MASK, rows), run.read_optional(Array.BEHIND_VEHICLE, rows), *poses)


def read_satellite_samples(run: StoredRun, rows: slice | IntArray = slice(None)) -> SatelliteSamples:
    """Read the satellites at survey time for `rows`. A run without orbits gives no satellites."""
    names, empty = run.attrs["satellites"], np.empty((run.position_count, 0))
    return SatelliteSamples(names, *(run.read(array, rows) if names else empty[rows] for array in SATELLITE_ARRAYS))


def get_constellation(run: StoredRun, recipe: Recipe) -> Constellation:
    """Return the satellites that `recipe` replays over `run`. Raises InputError if the run lacks their orbits."""
    return select_constellation(run.attrs["constellation"], run.attrs["source"], recipe)


def get_edge_margin_deg(run: StoredRun, recipe: Recipe) -> float:
    """Return the edge margin of `recipe`, widened for `run`."""
    attitude_error_deg = run.attrs.get("attitude_error_deg", 0.0)
    return compute_edge_margin_deg(
        recipe.mask, run.attrs["has_tilt"], run.attrs["antenna_offset_m"], attitude_error_deg
    )


def build_rating_tasks(
    run: StoredRun, chunks: Iterable[int], recipe: Recipe, errors: DirectionErrors | None = None
) -> Iterator[RatingTask]:
    """Yield a task for each of `chunks`. `errors` covers all positions of `run`."""
    poses = [run.read(array) for array in POSE_ARRAYS]
    for chunk in chunks:
        rows = run.chunk_rows[chunk]
        chunk_poses = [values[rows] for values in poses]
        yield RatingTask(run.select_chunks([chunk]), chunk, chunk_poses, recipe, errors and errors[rows])


def rate_chunk(task: RatingTask, resources: WorkerResources) -> RunRatings:
    """Return the ratings of one chunk."""
    run, recipe = task.run, task.recipe
    masks = read_position_masks(run, task.rows, task.poses)
    constellation, margin_deg = get_constellation(run, recipe), get_edge_margin_deg(run, recipe)
    ratings = {**rate_masks(masks, constellation, recipe, margin_deg, SENSITIVITY_FACTORS)}
    ratings["lowest_sky_deg"] = find_lowest_sky_deg(masks.sky_classes, masks.bearing_deg)
    if run.attrs["satellites"]:
        ratings |= compute_survey_time_metrics(
            read_satellite_samples(run, task.rows), masks.bearing_deg, recipe.satellites
        )
    return cast(RunRatings, ratings)


def rate_written_chunk(task: RatingTask, checksums: ChunkChecksums, resources: WorkerResources) -> RunRatings:
    """Rate a chunk whose mask task has just returned `checksums`."""
    task.run.record_chunk(task.chunk, checksums)
    return rate_chunk(task, resources)


def rate_worst_case_chunk(task: RatingTask, resources: WorkerResources) -> FloatArray:
    """Return the lowest availability of each position of one chunk under `task.errors`."""
    assert task.errors
    run, recipe = task.run, task.recipe
    masks = read_position_masks(run, task.rows, task.poses)
    return replay_worst_case(
        masks, get_constellation(run, recipe), recipe, get_edge_margin_deg(run, recipe), task.errors
    )


def compute_chunk_clearance_deg(task: RatingTask, resources: WorkerResources) -> FloatArray:
    """Return `compute_clearance_deg` of the selected positions of one chunk."""
    assert task.is_selected is not None
    run, recipe = task.run, task.recipe
    masks = read_position_masks(run, task.rows, task.poses)[np.flatnonzero(task.is_selected)]
    return compute_clearance_deg(masks, get_constellation(run, recipe), recipe, get_edge_margin_deg(run, recipe))


def rate_runs(runs: Sequence[StoredRun], recipe: Recipe, runner: Runner, rated: RatedChunks) -> list[RunRatings]:
    """Return the ratings of each run, computing the chunks that are not in `rated`."""
    pending = {run: [chunk for chunk in range(len(run.chunk_rows)) if (run.path, chunk) not in rated] for run in runs}
    tasks = (task for run, chunks in pending.items() for task in build_rating_tasks(run, chunks, recipe))
    results = _run_tasks("Replaying ten days", rate_chunk, tasks, pending, runner)
    rated = rated | {(task.run.path, task.chunk): ratings for task, ratings in results}
    return [concatenate_columns([rated[run.path, chunk] for chunk in range(len(run.chunk_rows))]) for run in runs]


def rate_worst_case(run: StoredRun, errors: DirectionErrors, recipe: Recipe, runner: Runner) -> FloatArray:
    """Return the lowest availability of each position under `errors`; 1 where they need no replay."""
    chunks = [chunk for chunk, rows in enumerate(run.chunk_rows) if errors.needs_replay[rows].any()]
    tasks, availability = build_rating_tasks(run, chunks, recipe, errors), np.ones(run.position_count)
    for task, values in _run_tasks("Replaying alignment errors", rate_worst_case_chunk, tasks, {run: chunks}, runner):
        availability[task.rows] = values
    return availability


def compute_run_clearance_deg(run: StoredRun, is_failing: BoolArray, recipe: Recipe, runner: Runner) -> FloatArray:
    """Return `compute_clearance_deg` of the positions of `run` that `is_failing` marks, and inf for the others."""
    chunks = [chunk for chunk, rows in enumerate(run.chunk_rows) if is_failing[rows].any()]
    tasks = (replace(task, is_selected=is_failing[task.rows]) for task in build_rating_tasks(run, chunks, recipe))
    clearance_deg = np.full((run.position_count, len(Side)), np.inf)
    for task, values in _run_tasks(
        "Replaying cleared masks", compute_chunk_clearance_deg, tasks, {run: chunks}, runner
    ):
        clearance_deg[task.rows][task.is_selected] = values
    return clearance_deg


def _run_tasks[Result](
    label: str,
    function: Callable[[RatingTask, WorkerResources], Result],
    tasks: Iterable[RatingTask],
    chunks_by_run: dict[StoredRun, list[int]],
    runner: Runner,
) -> Iterator[tuple[RatingTask, Result]]:
    """Yield each task with its result, under a progress bar. Raise InputError for a task that fails."""
    slices = [run.chunk_rows[chunk] for run, chunks in chunks_by_run.items() for chunk in chunks]
    if not slices:
        return
    with show_progress(label, sum(rows.stop - rows.start for rows in slices)) as advance:
        for task, result in runner.run(function, tasks):
            if isinstance(result, InputError):
                raise result
            if isinstance(result, Exception):
                cause = f"positions {task.rows.start} to {task.rows.stop - 1} cannot be rated ({result!r})."
                raise InputError(task.run.path, cause, "See the workers' logs, and run the command again.") from result
            advance(task.rows.stop - task.rows.start)
            yield task, result
