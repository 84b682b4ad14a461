"""Samples the sources along a route, and checks that all heights share one vertical datum."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from railsky.core.arrays import FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.masking.geodata.rail_height import SurfaceProfile
from railsky.readers.geodata.corridor import (
    TilePart,
    read_cached_array,
    read_far_heights,
    read_near_columns,
    read_near_heights,
)
from railsky.readers.geodata.grid import Window, WorkingGrid

_SAMPLE_RADIUS_M = 1.5
_BATCH_POSITIONS = 256
_DATUM_SITES = 16
_DATUM_RADIUS_M = 400.0
_MIN_DATUM_CELLS = 20
_MAX_OFFSET_M = {"fine": 2.0, "model": 5.0, "coarse": 25.0}
_MIN_MATCHING_FRACTION = 0.2

type ProfileSamples = tuple[IntArray, FloatArray]  # position indices; low and high in metres, shape (2, position)


def sample_profile(part: TilePart, cache_directory: Path, indices: IntArray, points_px: FloatArray) -> ProfileSamples:
    """Return the lower and upper quartile of the heights of `part` around `points_px`, the positions `indices`."""
    reach = max(round(_SAMPLE_RADIUS_M / part.grid.cell_m), 1)
    offsets = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
    offsets = offsets[np.hypot(*offsets.T) <= reach + 0.1]
    quartiles_m = np.full((2, len(indices)), np.nan, np.float32)
    for start in range(0, len(indices), _BATCH_POSITIONS):
        batch_px = points_px[start : start + _BATCH_POSITIONS]
        window = Window.enclose(batch_px, reach)
        columns, rows = np.moveaxis(np.floor(batch_px).astype(int)[:, None] + offsets - window[:2], -1, 0)
        if part.tile.source.kind == "point-cloud":
            points = read_near_columns([part], cache_directory, window)[rows, columns]
            samples_m = np.stack([points["low_m"], points["top_m"]])
        else:
            samples_m = np.stack([read_near_heights([part], cache_directory, window)[rows, columns]] * 2)
        last = np.maximum(np.isfinite(samples_m[0]).sum(axis=1) - 1, 0)
        ranks = np.stack([last // 4, last - last // 4])[..., None]
        quartiles_m[:, start : start + len(batch_px)] = np.take_along_axis(np.sort(samples_m), ranks, 2)[..., 0]
    return indices, quartiles_m


def merge_profiles(samples: Iterable[tuple[str, ProfileSamples]], position_count: int) -> SurfaceProfile:
    """Combine the samples of all parts, each with its source's kind. Terrain models fill in where no surface is."""
    surface_m, terrain_m = np.full((2, 2, position_count), np.nan)
    for kind, (indices, (low_m, high_m)) in samples:
        merged_m = terrain_m if kind == "dtm" else surface_m
        merged_m[:, indices] = np.fmin(merged_m[0, indices], low_m), np.fmax(merged_m[1, indices], high_m)
    is_bare_earth = np.isnan(surface_m[0]) & np.isfinite(terrain_m[0])
    low_m, high_m = np.where(is_bare_earth, terrain_m, surface_m)
    return SurfaceProfile(low_m, high_m, is_bare_earth)


def estimate_mode(values: FloatArray) -> float:
    """Return the middle of the shortest interval that holds a quarter of `values`."""
    ordered, count = np.sort(values), max(len(values) // 4, 1)
    start = int(np.argmin(ordered[count - 1 :] - ordered[: len(ordered) - count + 1]))
    return float(np.median(ordered[start : start + count]))


def check_source_datums(
    parts: Sequence[TilePart], cache_directory: Path, grid: WorkingGrid, route_px: FloatArray
) -> None:
    """Raise `InputError` with the measured offset if two sources disagree about the ground where they overlap."""
    by_source: dict[int, list[TilePart]] = {}
    for part in parts:
        if part.tile.source.kind in ("point-cloud", "dsm", "dtm"):
            by_source.setdefault(part.tile.source_index, []).append(part)
    sites_px = route_px[np.linspace(0, len(route_px) - 1, _DATUM_SITES).astype(int), None]
    windows = [Window.enclose(site, _DATUM_RADIUS_M / grid.cell_m).coarsen(grid.far_factor) for site in sites_px]
    ground_m = {
        index: np.concatenate([read_far_heights(own, cache_directory, window)[1].ravel() for window in windows])
        for index, own in by_source.items()
        if len(by_source) > 1
    }
    # The finer source comes first and is the reference.
    for first, second in combinations(sorted(ground_m, key=lambda index: by_source[index][0].tile.is_coarse), 2):
        differences_m = ground_m[second] - ground_m[first]
        differences_m, part = differences_m[np.isfinite(differences_m)], by_source[second][0]
        if len(differences_m) >= _MIN_DATUM_CELLS:
            limit_m = _MAX_OFFSET_M["coarse" if part.tile.is_coarse else "fine"]
            # Crowns and roofs raise a surface model over much of the area, but not where it shows the ground.
            is_same_ground = (np.abs(differences_m) <= limit_m).mean() >= _MIN_MATCHING_FRACTION / 2
            if abs(offset_m := estimate_mode(differences_m)) > limit_m and not is_same_ground:
                raise _create_datum_error(part, offset_m, by_source[first][0].tile.source.file.name)


def check_building_datums(
    parts: Sequence[TilePart], cache_directory: Path, track_px: FloatArray, rail_m: FloatArray
) -> None:
    """Raise `InputError` if the buildings with absolute heights float above the ground or are buried in it.

    Where no source shows the ground, the rail stands in for it.
    """
    terrain_parts = [part for part in parts if part.tile.source.kind in ("point-cloud", "dsm", "dtm")]
    limit_m = _MAX_OFFSET_M["coarse" if all(part.tile.is_coarse for part in terrain_parts) else "model"]
    track = KDTree(track_px)
    for part in parts:
        source, grid = part.tile.source, part.grid
        if source.kind != "buildings" or source.height_reference == "ground" or source.height_offset_m is not None:
            continue
        if (edges := read_cached_array(part, cache_directory, "edges")) is None or not len(edges):
            continue
        distances_px, nearest = track.query(edges["start"][:, :2], distance_upper_bound=_DATUM_RADIUS_M / grid.cell_m)
        is_near = np.isfinite(distances_px + edges["start"][:, 2])
        if not len(vertices := edges["start"][is_near]):
            continue
        cells = np.floor(vertices[:, :2] / grid.far_factor).astype(int)
        window = Window.enclose(cells)
        ground_m = read_far_heights(terrain_parts, cache_directory, window)[1][tuple((cells - window[:2]).T[::-1])]
        has_ground = bool(np.isfinite(ground_m).any())
        above_m = vertices[:, 2] - (ground_m if has_ground else rail_m[nearest[is_near]])
        if not len(above_m := above_m[np.isfinite(above_m)]):
            continue
        # A city model reaches down to the ground. Footprints have only roofs, which must at least lie above it.
        offset_m = float(np.quantile(above_m, 0.5 if source.height_column else 0.1))
        if offset_m < -1 if source.height_column else abs(offset_m) > limit_m:
            raise _create_datum_error(part, offset_m, "the ground" if has_ground else "the rail")


def check_coarse_terrain_datum(
    parts: Sequence[TilePart], cache_directory: Path, track_px: FloatArray, rail_m: FloatArray
) -> None:
    """Raise `InputError` if coarse terrain lies far under the rail, which would lower the mountains in it."""
    sites = np.linspace(0, len(track_px) - 1, _DATUM_SITES).astype(int)
    for index in {part.tile.source_index for part in parts if part.tile.is_coarse}:
        own = [part for part in parts if part.tile.source_index == index]
        if own[0].tile.source.kind == "canopy-height" or own[0].tile.source.height_offset_m is not None:
            continue
        windows = [Window.enclose(track_px[[site]]).coarsen(own[0].grid.far_factor) for site in sites]
        above_m = (
            np.array([read_far_heights(own, cache_directory, window)[0, 0, 0] for window in windows]) - rail_m[sites]
        )
        if np.isfinite(above_m).any() and (offset_m := float(np.nanmedian(above_m))) < -_MAX_OFFSET_M["coarse"]:
            raise _create_datum_error(own[0], offset_m, "the rail")


def _create_datum_error(part: TilePart, offset_m: float, reference: str) -> InputError:
    source = part.tile.source
    return InputError(
        source.file,
        f"has heights {abs(offset_m):.1f} m {'above' if offset_m > 0 else 'below'} {reference}: "
        "the vertical datums or units differ.",
        f"If it is the datum, set height_offset_m = {(source.height_offset_m or 0) - offset_m:.1f} for this "
        "[[geodata.source]]. Otherwise check its `height_unit`, `height_reference` and `kind`, "
        "or confirm the heights with height_offset_m = 0.",
    )


def measure_height_offset_m(
    given_m: FloatArray, profile: SurfaceProfile, expected_range_m: tuple[float, float]
) -> tuple[float, bool] | None:
    """Return how far `given_m` typically lies above the surface, and whether enough of it is in `expected_range_m`.

    Tunnels and viaducts are allowed for. None if the two do not overlap.
    """
    above_m = np.stack([given_m - profile.low_m, given_m - profile.high_m])
    if not (above_m := above_m[:, np.isfinite(above_m[0])]).size:
        return None
    is_expected = (above_m >= expected_range_m[0]) & (above_m <= expected_range_m[1])
    if is_expected.any(axis=0).mean() >= _MIN_MATCHING_FRACTION:
        return float(np.median(np.where(is_expected[0], *above_m)[is_expected.any(axis=0)])), True
    return estimate_mode(above_m[0]), False
