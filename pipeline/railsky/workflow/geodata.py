"""The steps that open a run from geodata: positions, conversion tasks for its tiles, and heights."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from railsky.config.geodata import GeodataRunFile
from railsky.core.errors import ErrorCollector, InputError
from railsky.core.progress import show_progress
from railsky.core.resources import WorkerResources
from railsky.execution.runner import Runner
from railsky.masking.geodata.heights import ProfileSamples
from railsky.masking.geodata.positions import read_positions
from railsky.masking.geodata.preparation import (
    ConversionTask,
    Corridor,
    convert_and_sample,
    create_conversion_tasks,
    plan_corridor,
    resolve_heights,
)
from railsky.masking.geodata.source import GeodataSource, build_sources, compute_corridor_fingerprint
from railsky.store.schema import Array
from railsky.workflow.ranges import add_ranges_to_plan

CACHE_NAME = ".geodata-cache"


def open_geodata(run: GeodataRunFile, directory: Path, runner: Runner) -> list[GeodataSource]:
    """Convert the tiles along `run` into a cache in `directory`, and return a source for each of its lines.

    Tiles that an interrupted command converted are kept. Raises InputError, and then removes the run's cache.
    """
    positions = read_positions(run)
    lat_deg, lon_deg, height_m = (
        np.concatenate([line[array] for line in positions.lines], dtype=float)
        for array in (Array.LAT_DEG, Array.LON_DEG, Array.HEIGHT_M)
    )
    line_starts = np.cumsum([len(sigma_m) for sigma_m in positions.sigma_m[:-1]], dtype=int).tolist()
    corridor = plan_corridor(run.path, run.geodata, lat_deg, lon_deg, line_starts)
    cache_directory = (directory / CACHE_NAME / compute_corridor_fingerprint(corridor)).absolute()
    created = [path for path in cache_directory.parents if not path.exists()]
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(directory, f"cannot be written ({error.strerror}).", "Choose another directory.") from error
    try:
        runner.require_files([cache_directory, *dict.fromkeys(part.tile.path for part in corridor.parts)])
        samples = list(_convert_tiles(corridor, cache_directory, runner))
        heights = resolve_heights(corridor, cache_directory, samples, height_m, is_pose=run.pose is not None)
    except InputError:
        shutil.rmtree(cache_directory, ignore_errors=True)
        with suppress(OSError):
            for path in created:
                path.rmdir()
        raise
    sources = list(build_sources(run, positions, corridor, heights, cache_directory))
    if not positions.trajectory:
        return sources
    receiver_inputs = positions.trajectory, positions.orbits, positions.observations
    return [replace(source, plan=add_ranges_to_plan(source.plan, run, *receiver_inputs)) for source in sources]


def remove_geodata_cache(directory: Path) -> None:
    """Delete the converted tiles in `directory`, which are of no use once the masks are stored."""
    shutil.rmtree(directory / CACHE_NAME, ignore_errors=True)


def _run_conversion_task(task: ConversionTask, resources: WorkerResources) -> tuple[str, ProfileSamples]:
    return convert_and_sample(task)


def _convert_tiles(corridor: Corridor, cache_directory: Path, runner: Runner) -> Iterator[tuple[str, ProfileSamples]]:
    """Yield the result of each task. The errors of all tiles are raised together at the end."""
    error_by_path = {}
    with show_progress("Reading geodata", len(corridor.parts)) as advance:
        for task, result in runner.run(_run_conversion_task, create_conversion_tasks(corridor, cache_directory)):
            advance(1)
            path = task.part.tile.path
            if isinstance(result, InputError):
                error_by_path[path] = result
            elif isinstance(result, Exception):
                fix = f"Check the free space in {cache_directory} and the workers' logs, and run the command again."
                error_by_path[path] = InputError(path, f"could not be converted ({result!r}).", fix)
            else:
                yield result
    errors = ErrorCollector()
    errors.errors += [error_by_path[path] for path in sorted(error_by_path)]
    errors.raise_if_errors()
