"""LAS, LAZ and COPC point clouds, streamed in batches and binned into vertical columns."""

from collections.abc import Iterator
from enum import IntEnum

import laspy
import numba
import numpy as np

from railsky.core.arrays import ByteArray, FloatArray
from railsky.core.errors import InputError
from railsky.readers.geodata.grid import Window, WorkingGrid
from railsky.readers.geodata.tiles import PLAUSIBLE_HEIGHTS_M, Tile

OCCUPANCY_BITS = 32
# `occupancy` has bit floor(z) mod 32 set for each point, so that columns merge without a common base height.
COLUMN_DTYPE = np.dtype([("top_m", "f4"), ("low_m", "f4"), ("occupancy", "u4"), ("top_class", "u1")])
EMPTY_COLUMN = np.array((np.nan, np.nan, 0, 0), COLUMN_DTYPE)
_BATCH_POINTS = 1_000_000
_HEIGHT_STEPS_PER_M = 32  # rounding makes the cache compressible
_FAR_RANKS = 4
_FAR_NOISE_GAP_M = 15.0


class PointClass(IntEnum):
    """The ASPRS classes that are treated specially. Every other class may be anything."""

    GROUND = 2
    MEDIUM_VEGETATION = 4
    HIGH_VEGETATION = 5
    BUILDING = 6
    LOW_NOISE = 7
    WIRE_GUARD = 13
    WIRE_CONDUCTOR = 14
    BRIDGE_DECK = 17
    HIGH_NOISE = 18
    # Assigned on reading to all other points of a file with multiple returns.
    PARTIAL = 254  # the pulse went on
    OPAQUE = 255  # the last return of its pulse


_DISCARDED = [PointClass.LOW_NOISE, PointClass.WIRE_GUARD, PointClass.WIRE_CONDUCTOR, PointClass.HIGH_NOISE]
_IS_DISCARDED, _IS_KNOWN_CLASS = np.isin(np.arange(256), _DISCARDED), np.isin(np.arange(256), list(PointClass))


def read_points(
    tile: Tile, grid: WorkingGrid, window: Window, min_spacing_m: float = 0.0
) -> Iterator[tuple[FloatArray, FloatArray, ByteArray]]:
    """Yield batches of pixel coordinates (n, 2), heights in metres and classes, without noise and wire classes.

    Of a COPC file only the octree nodes under `window` are read, down to `min_spacing_m`; other files have no index.
    """
    for points in _query_copc(tile, grid, window, min_spacing_m) if tile.is_copc else _read_sequentially(tile):
        x, y, z = (np.asarray(values) for values in (points.x, points.y, points.z))
        heights_m, classes = tile.to_metres(z), np.asarray(points.classification)
        # Corrupt LAZ data can decode without an error, to coordinates that are far outside the header's bounds.
        west, south, east, north = tile.bounds
        slack = 0.1 * max(east - west, north - south) + 1e-6
        if len(x) and max(west - x.min(), x.max() - east, south - y.min(), y.max() - north) > slack:
            raise ValueError(f"points lie outside the header's bounds {tile.bounds}")
        # A pulse continues past a wire, but not past a wall. Without multiple returns the two look alike.
        if (return_counts := np.asarray(points.number_of_returns)).max(initial=0) > 1:
            is_last = np.asarray(points.return_number) >= return_counts
            classes = np.where(_IS_KNOWN_CLASS[classes], classes, np.uint8(PointClass.PARTIAL) + is_last)
        is_kept = ~_IS_DISCARDED[classes] & ~np.asarray(points.withheld, bool)
        is_kept &= (heights_m > PLAUSIBLE_HEIGHTS_M[0]) & (heights_m < PLAUSIBLE_HEIGHTS_M[1])
        heights_m = np.round(heights_m[is_kept] * _HEIGHT_STEPS_PER_M) / _HEIGHT_STEPS_PER_M
        yield grid.to_pixels(x[is_kept], y[is_kept], tile.crs), heights_m.astype(np.float32), classes[is_kept]


def _read_sequentially(tile: Tile) -> Iterator[laspy.ScaleAwarePointRecord]:
    with laspy.open(tile.path, laz_backend=laspy.LazBackend.Lazrs) as reader:
        point_count = 0
        for points in reader.chunk_iterator(_BATCH_POINTS):
            point_count += len(points)
            yield points
        if point_count != reader.header.point_count:
            raise InputError(
                tile.path,
                f"is truncated: it holds {point_count} of {reader.header.point_count} points.",
                "Download it again, or remove it: its area then counts as not seen.",
            )


def _query_copc(
    tile: Tile, grid: WorkingGrid, window: Window, min_spacing_m: float
) -> Iterator[laspy.ScaleAwarePointRecord]:
    bounds = np.reshape(grid.get_bounds(window, tile.crs), (2, 2))
    units_per_m = (bounds[1, 0] - bounds[0, 0]) / (window.shape[1] * grid.cell_m)
    with tile.path.open("rb") as stream:
        resolution = min_spacing_m * units_per_m or None
        yield laspy.CopcReader(stream).query(laspy.Bounds(*bounds), resolution=resolution)


@numba.njit(cache=True, nogil=True)
def add_points(
    columns: np.ndarray, left: int, top: int, points_px: FloatArray, heights_m: FloatArray, classes: ByteArray
) -> None:
    """Add points to `columns`, a `COLUMN_DTYPE` array whose first cell is (`left`, `top`) and which holds them all."""
    for index, height_m in enumerate(heights_m):
        column = columns[int(np.floor(points_px[index, 1])) - top, int(np.floor(points_px[index, 0])) - left]
        if not column.top_m >= height_m:
            column.top_m, column.top_class = height_m, classes[index]
        if not column.low_m <= height_m:
            column.low_m = height_m
        column.occupancy |= 1 << (int(np.floor(height_m)) % OCCUPANCY_BITS)


@numba.njit(cache=True, nogil=True)
def merge_columns(target: np.ndarray, source: np.ndarray) -> None:
    """Add the points that `source` summarises to `target`, both `COLUMN_DTYPE` arrays of one shape."""
    for row in range(target.shape[0]):
        for index in range(target.shape[1]):
            column, other = target[row, index], source[row, index]
            if other.occupancy:
                if not column.top_m >= other.top_m:
                    column.top_m, column.top_class = other.top_m, other.top_class
                if not column.low_m <= other.low_m:
                    column.low_m = other.low_m
                column.occupancy |= other.occupancy


class FarFieldAccumulator:
    """The lowest and the few highest points in each far-field cell of `window`."""

    def __init__(self, window: Window, factor: int) -> None:
        self._window, self._factor = window, factor
        self._highest_m = np.full((*window.shape, _FAR_RANKS), -np.inf, np.float32)
        self._lowest_m = np.full(window.shape, np.inf, np.float32)

    def add(self, points_px: FloatArray, heights_m: FloatArray) -> None:
        _rank_points(self._highest_m, self._lowest_m, points_px / self._factor - self._window[:2], heights_m)

    def get_heights_m(self) -> FloatArray:
        """Return (top, low), shape (2, rows, columns). A few points far above all others in a cell are noise."""
        base_m = self._highest_m[..., -1:]
        is_noise = np.isfinite(base_m) & (self._highest_m > base_m + _FAR_NOISE_GAP_M)
        heights_m = np.stack([np.where(is_noise, -np.inf, self._highest_m).max(axis=-1), self._lowest_m])
        return np.where(np.isfinite(heights_m), heights_m, np.nan)


@numba.njit(cache=True, nogil=True)
def _rank_points(highest_m: FloatArray, lowest_m: FloatArray, points_px: FloatArray, heights_m: FloatArray) -> None:
    for index, height_m in enumerate(heights_m):
        x, y = points_px[index, 0], points_px[index, 1]
        if 0 <= x < lowest_m.shape[1] and 0 <= y < lowest_m.shape[0]:
            row, column = int(y), int(x)
            lowest_m[row, column] = min(lowest_m[row, column], height_m)
            if height_m > highest_m[row, column, -1]:
                for rank in range(_FAR_RANKS):
                    if height_m > highest_m[row, column, rank]:
                        highest_m[row, column, rank], height_m = height_m, highest_m[row, column, rank]
