"""The steps between a run's settings and its chunks: catalogue, conversion to the cache, and the antenna's height."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from railsky.config.geodata import GeodataConfig
from railsky.core.arrays import FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.masking.geodata.heights import (
    ProfileSamples,
    check_building_datums,
    check_coarse_terrain_datum,
    check_source_datums,
    measure_height_offset_m,
    merge_profiles,
    sample_profile,
)
from railsky.masking.geodata.masks import GeodataChunk, TrackSection
from railsky.masking.geodata.rail_height import SurfaceProfile, derive_rail_height
from railsky.readers.geodata.corridor import FAR_RADIUS_M, TilePart, convert_tile_part, plan_tile_parts
from railsky.readers.geodata.grid import Window, WorkingGrid
from railsky.readers.geodata.tiles import Tile, choose_working_grid, read_tiles

_MAX_STEP_M = 50.0  # a longer step between positions starts another track
_CONTEXT_M = 100
_EXTRAPOLATED_M = 40
_MAX_SECTION_M = 640
_ROUTE_TOLERANCE_M = 1.5
_POSE_ANTENNA_RANGE_M = (0.0, 7.0)
_TYPICAL_ANTENNA_HEIGHT_M = 4.2
_MAX_FLOATING_M = 3.0


@dataclass(frozen=True, eq=False)
class Corridor:
    """A run's positions in the working grid, and the geodata within their reach."""

    run_path: Path
    settings: GeodataConfig
    tiles: list[Tile]
    grid: WorkingGrid
    parts: list[TilePart]
    lat_deg: FloatArray
    lon_deg: FloatArray
    positions_px: FloatArray
    track_px: FloatArray  # (vertex, 2): every metre of the way between the positions
    track_starts: IntArray  # the first vertex of each continuous track, then the vertex count
    vertex_index: FloatArray  # of each position, fractional

    @property
    def has_surface(self) -> bool:
        """Whether a source shows obstacles of every kind, or at least vegetation."""
        return any(tile.source.kind not in ("dtm", "buildings") and not tile.is_coarse for tile in self.tiles)


@dataclass(frozen=True, eq=False)
class ConversionTask:
    part: TilePart
    cache_directory: Path
    vertex_indices: IntArray
    vertices_px: FloatArray


@dataclass(frozen=True, eq=False)
class Heights:
    """In metres, in the sources' datum; NaN where unknown or implausible."""

    rail_m: FloatArray  # of each track vertex
    antenna_m: FloatArray  # of each position
    description: str  # where they come from, for the report


def plan_corridor(
    run_path: Path, settings: GeodataConfig, lat_deg: FloatArray, lon_deg: FloatArray, line_starts: Sequence[int] = ()
) -> Corridor:
    """Read the sources' headers and select what the positions need. Raises `InputError` if no data lies under them.

    `line_starts` are the positions that do not continue from the previous one.
    """
    tiles = read_tiles(settings.source)
    kinds = {tile.source.kind for tile in tiles if not tile.is_coarse}
    if "canopy-height" in kinds and not kinds & {"dtm", "point-cloud"}:
        raise InputError(run_path, "has a canopy height but no terrain to add it to.", 'Add a source of kind "dtm".')
    grid = choose_working_grid(tiles, lat_deg[len(lat_deg) // 2], lon_deg[len(lon_deg) // 2])
    positions_px = grid.to_pixels(lon_deg, lat_deg)
    parts = plan_tile_parts(tiles, grid, positions_px) if np.isfinite(positions_px).all() else []
    if not any(len(_find_points_in(part.window, positions_px)) for part in parts):
        raise InputError(
            run_path,
            f"has no geodata under its positions, starting at latitude {lat_deg[0]:.5f}, longitude {lon_deg[0]:.5f}.",
            "Check the CRS of the route and of each source, and that `file` includes the tiles along the line.",
        )
    return Corridor(
        run_path,
        settings,
        tiles,
        grid,
        parts,
        lat_deg,
        lon_deg,
        positions_px,
        *_resample_track(positions_px, grid, line_starts),
    )


def _resample_track(
    positions_px: FloatArray, grid: WorkingGrid, line_starts: Sequence[int]
) -> tuple[FloatArray, IntArray, FloatArray]:
    steps_px = np.diff(positions_px, axis=0)
    steps_m = np.linalg.norm(steps_px, axis=1) * grid.cell_m
    is_break = steps_m > _MAX_STEP_M
    is_break[1:] |= (steps_px[1:] * steps_px[:-1]).sum(axis=1) < 0  # a reversal
    is_break[[start - 1 for start in line_starts if start]] = True
    tracks_px, starts, vertex_index = [], [0], []
    for first, stop in pairwise([0, *(np.flatnonzero(is_break) + 1), len(positions_px)]):
        along_m = np.concatenate([[0], np.cumsum(steps_m[first : stop - 1])])
        metres = np.arange(round(along_m[-1]) + 1)
        tracks_px.append(np.column_stack([np.interp(metres, along_m, axis) for axis in positions_px[first:stop].T]))
        vertex_index.append(starts[-1] + np.minimum(along_m, metres[-1]))
        starts.append(starts[-1] + len(metres))
    return np.concatenate(tracks_px), np.array(starts), np.concatenate(vertex_index)


def _find_points_in(window: Window, points_px: FloatArray) -> IntArray:
    x, y = points_px.T
    return np.flatnonzero((x >= window.left) & (x < window.right) & (y >= window.top) & (y < window.bottom))


def create_conversion_tasks(corridor: Corridor, cache_directory: Path) -> Iterator[ConversionTask]:
    """Yield one task for `convert_and_sample` per tile part."""
    for part in corridor.parts:
        has_profile = part.blocks and part.tile.source.kind != "canopy-height"
        indices = _find_points_in(part.window, corridor.track_px) if has_profile else np.empty(0, int)
        yield ConversionTask(part, cache_directory, indices, corridor.track_px[indices])


def convert_and_sample(task: ConversionTask) -> tuple[str, ProfileSamples]:
    """Cache one tile part. Return its kind and its heights along the track."""
    convert_tile_part(task.part, task.cache_directory)
    samples = sample_profile(task.part, task.cache_directory, task.vertex_indices, task.vertices_px)
    return task.part.tile.source.kind, samples


def resolve_heights(
    corridor: Corridor,
    cache_directory: Path,
    samples: Iterable[tuple[str, ProfileSamples]],
    given_m: FloatArray,
    is_pose: bool,
) -> Heights:
    """Return the heights of rail and antenna. Raises `InputError` if vertical datums differ.

    `samples` are the results of all conversion tasks. `given_m` is each position's height, NaN where it has none:
    the rail's on a route, or the pose's if `is_pose`.
    """
    settings, vertices = corridor.settings, np.arange(len(corridor.track_px))
    profile = merge_profiles(samples, len(vertices))
    check_source_datums(corridor.parts, cache_directory, corridor.grid, corridor.positions_px)
    # Many programs save a 2-D line with a Z of zero.
    is_flat_placeholder = not np.nan_to_num(given_m).any() and np.isfinite(profile.low_m).any()
    if settings.rail_height == "terrain" or is_flat_placeholder:
        given_m = np.full(len(given_m), np.nan)
    given_m = given_m + (settings.height_offset_m or 0.0)
    rail_m, antenna_m, notes = np.full(len(vertices), np.nan), np.full(len(given_m), np.nan), []
    if np.isfinite(given_m).any():
        antenna_m, clearance_m, note = _reconcile_given_heights(corridor, profile, given_m, is_pose)
        rail_m = np.interp(vertices, corridor.vertex_index, antenna_m - clearance_m)
        notes.append(note)
    if (is_missing := np.isnan(given_m)).any():
        derived_m, note = _derive_heights(corridor, profile, is_required=bool(is_missing.all()))
        rail_m = np.where(np.isnan(rail_m), derived_m, rail_m)
        antenna_m[is_missing] = _sample_vertices(corridor, derived_m)[is_missing] + settings.antenna_height_m
        notes.append(note)
    check_building_datums(corridor.parts, cache_directory, corridor.track_px, rail_m)
    if np.isnan(profile.low_m).all() and np.isfinite(given_m).any():
        check_coarse_terrain_datum(corridor.parts, cache_directory, corridor.track_px, rail_m)
    return Heights(rail_m, antenna_m, " ".join(notes))


def _sample_vertices(corridor: Corridor, values: np.ndarray) -> np.ndarray:
    return values[np.round(corridor.vertex_index).astype(int)]


def _reconcile_given_heights(
    corridor: Corridor, profile: SurfaceProfile, given_m: FloatArray, is_pose: bool
) -> tuple[FloatArray, float, str]:
    """Return the antenna's heights, its height above the rail, and a note."""
    settings, name = corridor.settings, "pose" if is_pose else "route"
    antenna_m = given_m + settings.antenna_height_m
    clearance_m = _TYPICAL_ANTENNA_HEIGHT_M if is_pose else settings.antenna_height_m
    expected_m = (
        _POSE_ANTENNA_RANGE_M if is_pose else (clearance_m - _ROUTE_TOLERANCE_M, clearance_m + _ROUTE_TOLERANCE_M)
    )
    low_m, high_m, is_bare_earth = (
        _sample_vertices(corridor, values) for values in (profile.low_m, profile.high_m, profile.is_bare_earth)
    )
    measured = measure_height_offset_m(antenna_m, SurfaceProfile(low_m, high_m, is_bare_earth), expected_m)
    if measured is None:
        return antenna_m, clearance_m, f"Heights are the {name}'s. No source shows the ground to check their datum."
    above_m, is_consistent = measured
    offset_m, note = above_m - clearance_m, f"Heights are the {name}'s"
    if is_consistent:
        note += f", which put the antenna {above_m:.1f} m above the ground."
        if is_pose:
            clearance_m = above_m
        elif offset_m > 0.3:  # more than the rail stands above the ballast
            antenna_m, note = antenna_m - offset_m, f"{note} They were lowered by {offset_m:.1f} m."
    elif settings.height_offset_m is None or offset_m > 0:
        raise InputError(
            corridor.run_path,
            f"has {name} heights {abs(offset_m):.1f} m {'above' if offset_m > 0 else 'below'} the geodata's: "
            "the vertical datums or units differ, as ellipsoidal and national heights do.",
            f"In [geodata], set height_offset_m = {(settings.height_offset_m or 0) - offset_m:.1f}, or "
            'rail_height = "terrain" to derive the height. For a line that is all in tunnel, set height_offset_m = 0.',
        )
    else:
        note += f", {-offset_m:.1f} m under the surface."
    is_floating = ~is_bare_earth & (antenna_m - clearance_m > high_m + _MAX_FLOATING_M)
    return np.where(is_floating, np.nan, antenna_m), clearance_m, note


def _derive_heights(corridor: Corridor, profile: SurfaceProfile, is_required: bool) -> tuple[FloatArray, str]:
    settings = corridor.settings
    if all(source.height_reference == "ground" for source in settings.source):
        return np.zeros(len(profile.low_m)), "No source shows the ground, so it is taken as level with the rail."
    results = [
        derive_rail_height(profile.select(slice(start, stop)), settings.max_gradient_percent / 100)
        for start, stop in pairwise(corridor.track_starts)
    ]
    rail_m, on_surface = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
    if is_required and np.isnan(rail_m).all():
        raise InputError(
            corridor.run_path,
            "has no heights, and no source shows ground along the line that is as even as track "
            f"(max_gradient_percent = {settings.max_gradient_percent:g}).",
            "Give the route a Z, or add a point cloud, a DSM or a DTM with cells of 5 m or less under the line.",
        )
    return rail_m, (
        f"The rail's height is derived from the surface along {on_surface.sum():,} m, and interpolated along "
        f"{(~on_surface).sum():,} m of bridges, tunnels, cover and gaps."
    )


def create_chunk(corridor: Corridor, heights: Heights, cache_directory: Path, rows: IntArray) -> GeodataChunk:
    """Return the specification of the masks of the positions `rows`."""
    vertex_index = corridor.vertex_index[rows]
    track_numbers = np.searchsorted(corridor.track_starts, vertex_index, "right") - 1
    # Sparse positions are split too, because a scene's memory grows with the square of its length.
    is_break = (np.diff(track_numbers) != 0) | (np.diff((vertex_index - vertex_index[0]) // _MAX_SECTION_M) != 0)
    observers = np.column_stack([corridor.positions_px[rows], heights.antenna_m[rows]])
    sections = []
    for first, stop in pairwise([0, *(np.flatnonzero(is_break) + 1), len(observers)]):
        start_vertex, stop_vertex = corridor.track_starts[track_numbers[first] :][:2]
        vertices = np.arange(
            max(int(vertex_index[first]) - _CONTEXT_M, start_vertex),
            min(int(vertex_index[stop - 1]) + _CONTEXT_M, stop_vertex),
        )
        rail_m = heights.rail_m[vertices]
        if (is_known := np.isfinite(rail_m)).any():
            rail_m = np.interp(vertices, vertices[is_known], rail_m[is_known])
        else:
            observers[first:stop, 2] = np.nan
        middle = rows[(first + stop) // 2]
        pixels_from_enu = corridor.grid.compute_pixels_from_enu(corridor.lat_deg[middle], corridor.lon_deg[middle])
        track_px = _extrapolate_track(corridor.track_px[vertices], corridor.grid.cell_m)
        sections.append(
            TrackSection(observers[first:stop], track_px, np.pad(rail_m, _EXTRAPOLATED_M, "edge"), pixels_from_enu)
        )
    reach = Window.enclose(observers[:, :2], FAR_RADIUS_M / corridor.grid.cell_m)
    parts = tuple(part for part in corridor.parts if not part.window.intersect(reach).is_empty)
    return GeodataChunk(corridor.grid, parts, cache_directory, tuple(sections), not corridor.has_surface)


def _extrapolate_track(track_px: FloatArray, cell_m: float) -> FloatArray:
    """Continue the track straight at both ends, since its wires do not end where the route does."""
    baseline = min(10, len(track_px) - 1)
    directions = np.array([track_px[0] - track_px[baseline], track_px[-1] - track_px[-1 - baseline]])
    if not directions.any():  # a single position has no direction
        directions = np.array([[-1.0, 0], [1, 0]])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) * cell_m
    steps_px = np.arange(1, _EXTRAPOLATED_M + 1)[:, None, None] * directions
    return np.concatenate([track_px[0] + steps_px[::-1, 0], track_px, track_px[-1] + steps_px[:, 1]])
