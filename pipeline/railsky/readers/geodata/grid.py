"""The working grid, onto which all sources of a run are resampled."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from pyproj import Geod, Transformer
from rasterio.transform import Affine

from railsky.core.arrays import FloatArray

WGS84 = "EPSG:4326"
BLOCK_CELLS = 256
_FAR_CELL_M = 16.0


@lru_cache(maxsize=32)
def get_transformer(source_crs: str, target_crs: str) -> Transformer:
    """Return a cached transformer with easting or longitude first."""
    return Transformer.from_crs(source_crs, target_crs, always_xy=True)


def compute_crs_from_enu(crs: str, lat_deg: float, lon_deg: float) -> FloatArray:
    """Return the 2x2 Jacobian of `crs` coordinates by metres east and north, at one point."""
    lon, lat, _ = Geod(ellps="WGS84").fwd([lon_deg] * 3, [lat_deg] * 3, [0, 90, 0], [0, 10, 10])
    points = np.array(get_transformer(WGS84, crs).transform(lon, lat))
    return (points[:, 1:] - points[:, :1]) / 10


class Window(NamedTuple):
    """A half-open rectangle of cells. Indices may be negative."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def enclose(cls, points_px: FloatArray, padding_px: float = 0.0) -> Self:
        """Return the smallest window that holds `points_px`, shape (n, 2), with `padding_px` on every side."""
        low, high = np.floor(points_px.min(axis=0) - padding_px), np.floor(points_px.max(axis=0) + padding_px) + 1
        return cls(int(low[0]), int(low[1]), int(high[0]), int(high[1]))

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    def intersect(self, other: Window) -> Window:
        return Window(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def coarsen(self, factor: int) -> Window:
        """Return the enclosing window in cells that are `factor` times as large."""
        return Window(self.left // factor, self.top // factor, -(-self.right // factor), -(-self.bottom // factor))

    def refine(self, factor: int) -> Window:
        return Window(*(edge * factor for edge in self))

    def get_slices(self, outer: Window) -> tuple[slice, slice]:
        """Return the index of this window in an array that covers `outer`."""
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        return rows, slice(self.left - outer.left, self.right - outer.left)


def get_block_window(column: int, row: int) -> Window:
    """Return the cells of one block of `BLOCK_CELLS` squared."""
    return Window(column, row, column + 1, row + 1).refine(BLOCK_CELLS)


@dataclass(frozen=True)
class WorkingGrid:
    """Square cells in a projected CRS. Pixel coordinates are (column, row), with cell corners at whole numbers."""

    crs: str
    origin: tuple[float, float]
    cell_size: float  # in the CRS's unit
    cell_m: float

    @property
    def far_factor(self) -> int:
        """The side of a far-field cell, in cells: a power of two."""
        return 2 ** round(math.log2(_FAR_CELL_M / self.cell_m))

    def to_pixels(self, x: FloatArray, y: FloatArray, crs: str = WGS84) -> FloatArray:
        """Return the pixel coordinates, shape (n, 2), of points given in `crs`."""
        if crs != self.crs:
            x, y = get_transformer(crs, self.crs).transform(x, y)
        return np.column_stack([x - self.origin[0], self.origin[1] - y]) / self.cell_size

    def get_bounds(self, window: Window, crs: str) -> tuple[float, float, float, float]:
        """Return (west, south, east, north) of `window` in `crs`."""
        (west, east), (north, south) = np.array(self.origin)[:, None] + np.reshape(window, (2, 2)).T * [
            [self.cell_size],
            [-self.cell_size],
        ]
        return get_transformer(self.crs, crs).transform_bounds(west, south, east, north)

    def get_affine(self, window: Window, factor: int = 1) -> Affine:
        """Return the geotransform of `window`, whose cells are `factor` times the grid's."""
        size = self.cell_size * factor
        return Affine(size, 0, self.origin[0] + window.left * size, 0, -size, self.origin[1] - window.top * size)

    def compute_pixels_from_enu(self, lat_deg: float, lon_deg: float) -> FloatArray:
        """Return the 2x2 matrix from metres east and north to pixels. It includes convergence and scale factor."""
        return compute_crs_from_enu(self.crs, lat_deg, lon_deg) * [[1], [-1]] / self.cell_size
