"""From binned points and surface models to solid heights without noise, trains or overhead line.

Rasters hold heights in metres, and NaN where there is no data.
"""

import math

import cv2
import numba
import numpy as np

from railsky.core.arrays import BoolArray, FloatArray
from railsky.masking.geodata.clutter import (
    CATENARY_HEIGHT_M,
    TRAIN_HEIGHT_M,
    TrackCells,
    close_walls,
    find_catenary,
    find_deck_rows,
    find_trains,
    find_wide_structures,
    find_wires_over_walls,
)
from railsky.readers.geodata.point_clouds import OCCUPANCY_BITS, PointClass

_MIN_HOLE_RADIUS_M = 2.0
_MAX_SPACING_M = 3.0  # the gaps of a sparser cloud are holes
_DENSE_SPACING_M = 0.25  # a surface model has a sample in every cell
_MIN_SPIKE_M = 3.0
_DECK_DEPTH_M = 2.0
_VEGETATION = [PointClass.MEDIUM_VEGETATION, PointClass.HIGH_VEGETATION]
_OBSTACLES = [*_VEGETATION, PointClass.BUILDING, PointClass.BRIDGE_DECK]
_SOLID = [*_OBSTACLES, PointClass.GROUND]
_NO_HEIGHT_M = np.float32(-1e9)


def clean_surface_model(heights_m: FloatArray, cells: TrackCells, cell_m: float, spacing_m: float) -> FloatArray:
    """Return a DSM, whose own pixels measure `spacing_m`, without the track's trains, wires and masts."""
    heights_m = heights_m.copy()
    height_m = heights_m[cells.index] - cells.rail_m
    is_thin = ~find_wide_structures(cells, height_m, spacing_m)
    is_catenary = find_catenary(cells, height_m, is_thin, height_m > TRAIN_HEIGHT_M, _DENSE_SPACING_M)
    heights_m[cells.index] = np.where(is_catenary, cells.rail_m, heights_m[cells.index])
    heights_m = fill_gaps(heights_m, _MIN_HOLE_RADIUS_M / cell_m)
    _remove_trains(heights_m, cells)
    return heights_m


def build_point_surface(columns: np.ndarray, cells: TrackCells, cell_m: float) -> tuple[FloatArray, FloatArray]:
    """Return the solid surface of `columns` (`COLUMN_DTYPE`), and the bridge decks that have sky beneath them.

    Decks have the shape (cell, 4): column, row, underside and top. Everything else is solid down to the ground,
    and the gaps between points are closed in proportion to their spacing.
    """
    top_m, low_m, near = columns["top_m"].copy(), columns["low_m"].copy(), columns[cells.index]
    spacing_m = estimate_point_spacing_m(cells, near["occupancy"] > 0, cell_m)
    height_m = near["top_m"] - cells.rail_m
    is_thin = ~find_wide_structures(cells, height_m, spacing_m)
    is_supported = _find_lowest_return_m(near["occupancy"], cells.rail_m + 1.5) < cells.rail_m + 4
    is_supported |= (near["top_class"] == PointClass.OPAQUE) & (height_m > TRAIN_HEIGHT_M)
    is_catenary = find_catenary(cells, height_m, is_thin & ~np.isin(near["top_class"], _SOLID), is_supported, spacing_m)
    if spacing_m < cell_m:
        is_catenary |= is_thin & find_wires_over_walls(cells, height_m, near["top_class"] == PointClass.PARTIAL)
    is_protected = np.isin(columns["top_class"], _OBSTACLES)
    is_protected[cells.index] |= height_m < CATENARY_HEIGHT_M  # left to `find_catenary`
    _remove_spikes(top_m, low_m, is_protected, math.ceil(max(2.0, 2.5 * spacing_m) / cell_m))
    near_m = np.where(is_catenary, np.fmin(near["low_m"], cells.rail_m), top_m[cells.index])
    near_m = np.where(find_trains(cells, near_m - cells.rail_m), cells.rail_m, near_m)
    top_m[cells.index] = close_walls(cells, near_m - cells.rail_m, is_thin, spacing_m) + cells.rail_m

    top_m = fill_gaps(top_m, max(_MIN_HOLE_RADIUS_M, 2.5 * spacing_m) / cell_m)
    # Closing seals crowns that pulses passed through. Dilation allows for an edge between two sparse points.
    closing_px, growth_px = max(round(spacing_m / cell_m), 1), int(0.6 * spacing_m / cell_m)
    sealed_m = -_dilate(-_dilate(top_m, closing_px + growth_px), closing_px)
    top_m = np.where(np.isnan(top_m), top_m, sealed_m)
    _remove_trains(top_m, cells)
    return top_m, _extract_decks(top_m, low_m, near, cells, math.ceil(1.5 * spacing_m / cell_m))


def estimate_point_spacing_m(cells: TrackCells, is_sampled: BoolArray, cell_m: float) -> float:
    """Return the mean distance between pulses in the corridor's sparser parts, from the fraction of empty cells."""
    bins = cells.get_bins(18.0, 18.0)
    fractions = bins.count(is_sampled) / np.maximum(bins.count(np.ones_like(is_sampled)), 1)
    if not (fractions > 0).any():
        return _MAX_SPACING_M
    fraction = min(float(np.quantile(fractions[fractions > 0], 0.2)), 0.99)
    return min(cell_m / math.sqrt(-math.log1p(-fraction)), _MAX_SPACING_M)


def fill_gaps(heights_m: FloatArray, radius_px: float) -> FloatArray:
    """Fill the gaps that hold no square of half side `radius_px` from their highest neighbours; larger ones stay."""
    is_missing, radius = np.isnan(heights_m), max(int(radius_px), 1)
    if not is_missing.any():
        return heights_m
    is_hole = cv2.morphologyEx(is_missing.view(np.uint8), cv2.MORPH_OPEN, np.ones((2 * radius + 1,) * 2, np.uint8))
    filled_m, is_pending = np.fmax(heights_m, _NO_HEIGHT_M), is_missing & (is_hole == 0)
    for _ in range(radius):
        if not is_pending.any():
            break
        filled_m = cv2.copyTo(cv2.dilate(filled_m, np.ones((3, 3), np.uint8)), is_pending.view(np.uint8), filled_m)
        is_pending &= filled_m == _NO_HEIGHT_M
    filled_m[filled_m == _NO_HEIGHT_M] = np.nan
    return filled_m


def _dilate(heights_m: FloatArray, radius_px: int) -> np.ndarray:
    return cv2.dilate(np.fmax(heights_m, _NO_HEIGHT_M), np.ones((2 * radius_px + 1,) * 2, np.uint8))


def _remove_trains(heights_m: FloatArray, cells: TrackCells) -> None:
    near_m = heights_m[cells.index]
    heights_m[cells.index] = np.where(find_trains(cells, near_m - cells.rail_m), cells.rail_m, near_m)


def _find_lowest_return_m(occupancy: np.ndarray, from_m: FloatArray) -> FloatArray:
    """Return the floor of the lowest occupied 1 m layer that starts at or above `from_m`; infinite for none."""
    first = np.ceil(from_m).astype(np.int64)
    bits = occupancy.astype(np.uint64)
    rotated = (bits | bits << np.uint64(OCCUPANCY_BITS)) >> (first % OCCUPANCY_BITS).astype(np.uint64)
    lowest_bit = rotated & (~rotated + np.uint64(1))
    return np.where(rotated > 0, first + np.log2(np.maximum(lowest_bit, 1)), np.inf)


@numba.njit(cache=True, nogil=True)
def _remove_spikes(top_m: FloatArray, low_m: FloatArray, is_protected: BoolArray, radius_px: int) -> None:
    """Replace each top that fewer than two cells within `radius_px` come close to with the column's lowest point."""
    row_count, column_count = top_m.shape
    for row in range(row_count):
        for column in range(column_count):
            if np.isnan(top_m[row, column]) or is_protected[row, column]:
                continue
            threshold_m, close_count = top_m[row, column] - _MIN_SPIKE_M, -1
            for other_row in range(max(row - radius_px, 0), min(row + radius_px + 1, row_count)):
                for other_column in range(max(column - radius_px, 0), min(column + radius_px + 1, column_count)):
                    close_count += top_m[other_row, other_column] > threshold_m
                if close_count >= 2:
                    break
            else:
                top_m[row, column] = low_m[row, column] if low_m[row, column] < threshold_m else np.nan


def _extract_decks(
    top_m: FloatArray, low_m: FloatArray, near: np.ndarray, cells: TrackCells, radius_px: int
) -> FloatArray:
    """Lower `top_m` to the rail under decks and overhangs with free space beneath, and return their cells."""
    near_m = top_m[cells.index]
    is_elevated = near_m - cells.rail_m > TRAIN_HEIGHT_M
    if not (is_elevated & cells.in_gauge).any():
        return np.empty((0, 4))
    is_flat = (_dilate(top_m, 2) + _dilate(-top_m, 2))[cells.index] < 0.4
    deck_points = np.zeros(top_m.shape, np.float32)
    deck_points[cells.index] = near["top_class"] == PointClass.BRIDGE_DECK
    is_classified = _dilate(deck_points, radius_px)[cells.index] > 0
    has_ground_beneath = -_dilate(-low_m, radius_px)[cells.index] < cells.rail_m + 1.5
    is_open = has_ground_beneath | (is_classified & (np.abs(cells.across_m) < 4))
    # Piers, girders and wires: the lowest return nearby that is clear of the ground.
    depth_m = np.full(top_m.shape, np.nan, np.float32)
    depth_m[cells.index] = -np.minimum(
        _find_lowest_return_m(near["occupancy"], cells.rail_m + 1), np.where(is_elevated, near_m, np.inf)
    )
    bottom_m = np.minimum(-_dilate(depth_m, radius_px)[cells.index], near_m - _DECK_DEPTH_M)
    is_vegetation = np.isin(near["top_class"], _VEGETATION)
    is_deck = ~is_vegetation & find_deck_rows(cells, is_elevated & is_open & ~is_vegetation & (is_flat | is_classified))
    # Pulses may not reach the underside of a crown that overhangs the track, so it fills at least the upper half.
    bottom_m = np.where(is_deck, bottom_m, np.minimum(bottom_m, (near_m + cells.rail_m) / 2))
    is_deck = (is_deck | (np.abs(cells.across_m) < 4)) & is_elevated & is_open & (bottom_m > cells.rail_m + 2)
    # Whatever the points show, the space that a train passes through is free.
    gauge_top_m = cells.rail_m + TRAIN_HEIGHT_M
    bottom_m = np.where(cells.in_gauge, np.fmax(np.where(is_deck, bottom_m, np.nan), gauge_top_m), bottom_m)
    is_deck |= is_elevated & cells.in_gauge
    rows, columns = cells.index[0][is_deck], cells.index[1][is_deck]
    top_m[rows, columns] = cells.rail_m[is_deck]
    return np.column_stack([columns + 0.5, rows + 0.5, bottom_m[is_deck], near_m[is_deck]])
