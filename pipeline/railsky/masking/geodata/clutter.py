"""Tells trains and overhead line from bridges and walls, in coordinates along and across the track."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from railsky.core.arrays import BoolArray, FloatArray, IntArray

HALF_WIDTH_M = 18.0
GAUGE_HALF_WIDTH_M = 2.4
TRAIN_HEIGHT_M = 4.8
CATENARY_HEIGHT_M = 10.5
_CATENARY_HALF_WIDTH_M = 12.0
_WALL_WINDOW_M = 21
_ELECTRIFIED_WINDOW_M = 81


@dataclass(frozen=True, eq=False)
class TrackCells:
    """The raster cells within `HALF_WIDTH_M` of a track. Every array has one value per cell."""

    index: tuple[IntArray, IntArray]  # rows and columns in the raster
    along_m: FloatArray
    across_m: FloatArray
    rail_m: FloatArray

    @property
    def in_gauge(self) -> BoolArray:
        return np.abs(self.across_m) <= GAUGE_HALF_WIDTH_M

    def get_bins(self, along_step_m: float, across_step_m: float) -> Bins:
        rows = (self.along_m / along_step_m).astype(np.intp)
        columns = ((self.across_m + HALF_WIDTH_M) / across_step_m).astype(np.intp)
        return Bins((rows, columns), (int(rows.max(initial=0)) + 1, int(columns.max(initial=0)) + 1))


@dataclass(frozen=True, eq=False)
class Bins:
    """A straightened raster, with rows along the track, and the bin of each track cell."""

    index: tuple[IntArray, IntArray]
    shape: tuple[int, int]

    def count(self, is_selected: BoolArray) -> FloatArray:
        flat = np.ravel_multi_index(self.index, self.shape)[is_selected]
        return np.bincount(flat, minlength=self.shape[0] * self.shape[1]).reshape(self.shape).astype(np.float32)

    def find_maximum(self, heights_m: FloatArray, is_selected: BoolArray) -> FloatArray:
        """Return the highest selected cell in each bin; 0 without one."""
        highest_m = np.zeros(self.shape, heights_m.dtype)
        np.maximum.at(highest_m, (self.index[0][is_selected], self.index[1][is_selected]), heights_m[is_selected])
        return highest_m


def find_track_cells(shape: tuple[int, int], track_px: FloatArray, rail_m: FloatArray, cell_m: float) -> TrackCells:
    """Return the cells of a raster of `shape` near `track_px`, shape (n, 2), which has a vertex about every metre."""
    corridor = np.zeros(shape, np.uint8)
    thickness = int(2 * HALF_WIDTH_M / cell_m) + 3
    cv2.polylines(corridor, [np.vstack([track_px[::8], track_px[-1:]]).astype(np.int32)], False, (1,), thickness)
    rows, columns = np.nonzero(corridor)
    centres_px = np.column_stack([columns, rows]) + 0.5
    nearest = KDTree(track_px).query(centres_px)[1]
    tangents = ndimage.uniform_filter1d(np.gradient(track_px, axis=0), 5, axis=0)
    tangents /= np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), 1e-9)
    (x, y), (tangent_x, tangent_y) = ((centres_px - track_px[nearest]) * cell_m).T, tangents[nearest].T
    ahead_m, across_m = x * tangent_x + y * tangent_y, y * tangent_x - x * tangent_y
    is_near = (np.abs(across_m) < HALF_WIDTH_M) & (np.abs(ahead_m) < 1)
    along_m = nearest + 1 + ahead_m
    return TrackCells((rows[is_near], columns[is_near]), along_m[is_near], across_m[is_near], rail_m[nearest[is_near]])


def find_catenary(
    cells: TrackCells, height_m: FloatArray, is_thin: BoolArray, is_supported: BoolArray, spacing_m: float
) -> BoolArray:
    """Return which cells have a wire, a cantilever or a mast as their top.

    `height_m` is each cell's top above the rail, NaN without a sample. `is_supported` marks the cells that may stand
    on the ground. What `is_thin` is overhead line, unless it lines up beside the track as a wall.
    """
    is_elevated = height_m > TRAIN_HEIGHT_M
    is_candidate = (
        is_thin & is_elevated & (height_m < CATENARY_HEIGHT_M) & (np.abs(cells.across_m) < _CATENARY_HALF_WIDTH_M)
    )
    bins = cells.get_bins(1.0, 0.5)

    def count_aligned_metres(is_selected: BoolArray) -> FloatArray:
        is_occupied = ndimage.maximum_filter1d(bins.count(is_selected & ~cells.in_gauge) > 0, 3, axis=1)
        return _sum_windows(is_occupied, (_WALL_WINDOW_M, 1))[bins.index]

    has_wire = (bins.count(is_candidate & cells.in_gauge) > 0).any(axis=1, keepdims=True)
    is_electrified = _sum_windows(has_wire, (_ELECTRIFIED_WINDOW_M, 1))[bins.index[0], 0] >= 8
    # A mast fills up to 3 m of dense samples. Only on an electrified line can an unsupported row of points be a wire.
    is_wall = count_aligned_metres(is_supported & (height_m > 1.5)) >= np.clip(int(1.5 / spacing_m), 1, 4)
    is_wall |= ~is_electrified & (count_aligned_metres(is_elevated) >= 3)
    return is_candidate & (cells.in_gauge | ~is_wall)


def find_wires_over_walls(cells: TrackCells, height_m: FloatArray, is_partial: BoolArray) -> BoolArray:
    """Return the cells whose top let its pulse through and lies above all that stopped one in line with it."""
    bins = cells.get_bins(1.0, 0.5)
    # The median drops masts, which are opaque too.
    opaque_m = ndimage.maximum_filter(bins.find_maximum(height_m, ~is_partial & (height_m > 0)), (5, 3))
    wall_m = ndimage.median_filter(opaque_m, (_WALL_WINDOW_M, 1))[bins.index]
    is_near = (height_m < CATENARY_HEIGHT_M) & (np.abs(cells.across_m) < _CATENARY_HALF_WIDTH_M)
    return is_partial & is_near & (wall_m > 1.5) & (height_m > np.maximum(wall_m + 1, TRAIN_HEIGHT_M))


def find_wide_structures(cells: TrackCells, height_m: FloatArray, spacing_m: float) -> BoolArray:
    """Return the cells at or next to something above train height that is too wide for overhead line."""
    is_elevated, is_sampled = height_m > TRAIN_HEIGHT_M, np.isfinite(height_m)
    step_m = max(1.0, spacing_m)
    bins = cells.get_bins(step_m, step_m)
    elevated, sampled = bins.count(is_elevated), bins.count(is_sampled)
    # In dense data a wire fills its cells, so that a structure must fill most of a window.
    min_fraction = 0.3 + 0.4 * is_sampled.mean() if is_sampled.size else 1.0
    is_wide = np.zeros(bins.shape, bool)
    for length, width, min_width in ((2, 5, 4), (5, 3, 3)):  # a footbridge; a narrow roof along the track
        occupied_width = _sum_windows(_sum_windows(elevated, (length, 1)) > 0, (1, width))
        fraction = _sum_windows(elevated, (length, width)) / np.maximum(_sum_windows(sampled, (length, width)), 1)
        is_core = (occupied_width >= min_width) & (fraction >= min_fraction)
        is_wide |= ndimage.maximum_filter(is_core, (length // 2 * 2 + 3, width + 2))
    return is_wide[bins.index]


def _sum_windows(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.boxFilter(values.astype(np.float32), -1, size[::-1], normalize=False, borderType=cv2.BORDER_CONSTANT)


def find_trains(cells: TrackCells, height_m: FloatArray) -> BoolArray:
    """Return the cells in the track's own gauge that are no higher than a train, except under a low bridge."""
    rows = cells.get_bins(1.0, 2 * HALF_WIDTH_M)
    is_spanned = np.ones(rows.shape[0], bool)
    for side in (-1, 1):
        is_beside = (side * cells.across_m > GAUGE_HALF_WIDTH_M) & (side * cells.across_m < 7) & np.isfinite(height_m)
        is_spanned &= rows.count(is_beside & (height_m > 3.5))[:, 0] > 0.8 * rows.count(is_beside)[:, 0]
    return cells.in_gauge & (height_m > 0) & (height_m <= TRAIN_HEIGHT_M) & ~is_spanned[rows.index[0]]


def close_walls(cells: TrackCells, height_m: FloatArray, is_thin: BoolArray, spacing_m: float) -> FloatArray:
    """Return `height_m` with the gaps closed that sampling leaves in a thin wall along the track."""
    bins = cells.get_bins(1.0, 0.5)
    tops_m = bins.find_maximum(height_m, is_thin & ~cells.in_gauge & (height_m > 0))
    # A wall that is not quite parallel to the route wanders between neighbouring bins.
    closed_m = ndimage.grey_closing(ndimage.maximum_filter1d(tops_m, 3, axis=1), (int(8 * spacing_m) * 2 + 1, 1))
    closed_m = ndimage.minimum_filter1d(closed_m, 3, axis=1)[bins.index]
    return np.where(~cells.in_gauge & (closed_m > 2), np.fmax(height_m, closed_m), height_m)


def find_deck_rows(cells: TrackCells, is_deck_like: BoolArray) -> BoolArray:
    """Return the cells abreast of the positions where `is_deck_like` covers most of the gauge."""
    rows = cells.get_bins(1.0, 2 * HALF_WIDTH_M)
    is_deck = rows.count(cells.in_gauge & is_deck_like) > 0.5 * rows.count(cells.in_gauge)
    return ndimage.maximum_filter1d(is_deck[:, 0], 9)[rows.index[0]]
