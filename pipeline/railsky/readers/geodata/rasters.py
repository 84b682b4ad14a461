"""Height rasters, resampled to windows of the working grid."""

from dataclasses import dataclass

import numpy as np
from rasterio import windows
from rasterio.enums import Resampling
from rasterio.transform import Affine
from rasterio.warp import reproject

from railsky.core.arrays import FloatArray
from railsky.readers.geodata.grid import Window, WorkingGrid
from railsky.readers.geodata.tiles import PLAUSIBLE_HEIGHTS_M, Tile, open_raster

_PLAUSIBLE_CANOPY_M = (-5.0, 150.0)


@dataclass(frozen=True, eq=False)
class RasterPatch:
    """Heights in metres in a tile's own grid; NaN where there is no plausible value."""

    heights_m: FloatArray
    transform: Affine
    crs: str

    def resample(self, grid: WorkingGrid, window: Window, method: Resampling, factor: int = 1) -> FloatArray:
        """Return the heights in `window`, whose cells are `factor` times those of `grid`."""
        target = grid.get_affine(window, factor)
        result = np.full(window.shape, np.nan, np.float32)
        relative = ~self.transform @ target
        left, top = round(relative.c), round(relative.f)
        if self.crs == grid.crs and relative.almost_equals(Affine(factor, 0, left, 0, factor, top), 1e-6):
            # Aligned cells need no warp, which takes ten times as long.
            source = Window(0, 0, *self.heights_m.shape[::-1])
            requested = Window(left, top, left + window.shape[1] * factor, top + window.shape[0] * factor)
            cells, common = np.full(requested.shape, np.nan, np.float32), requested.intersect(source)
            if not common.is_empty:
                cells[common.get_slices(requested)] = self.heights_m[common.get_slices(source)]
            reduce = (np.fmin if method == Resampling.min else np.fmax).reduce
            rows = reduce(cells.reshape(window.shape[0], factor, -1), axis=1)
            return reduce(rows.reshape(*window.shape, factor), axis=2)
        reproject(
            self.heights_m,
            result,
            src_transform=self.transform,
            src_crs=self.crs,
            src_nodata=np.nan,
            dst_transform=target,
            dst_crs=grid.crs,
            dst_nodata=np.nan,
            resampling=method,
        )
        return result


def read_raster_patch(tile: Tile, grid: WorkingGrid, window: Window, min_cell_m: float = 0.0) -> RasterPatch | None:
    """Read the part of `tile` under `window`, decimated to about `min_cell_m`; None if they do not overlap."""
    west, south, east, north = grid.get_bounds(window, tile.crs)
    with open_raster(tile.path) as raster:
        corners = np.array([~raster.transform @ (x, y) for x in (west, east) for y in (south, north)])
        cells = Window.enclose(corners, 2).intersect(Window(0, 0, raster.width, raster.height))
        if cells.is_empty:
            return None
        (height, width), step = cells.shape, max(int(min_cell_m / tile.cell_m), 1)
        shape = (-(-height // step), -(-width // step))
        values = raster.read(1, window=windows.Window(*cells[:2], width, height), out_shape=shape, masked=True)
        transform = raster.transform @ Affine(width / shape[1], 0, cells.left, 0, height / shape[0], cells.top)
        with np.errstate(over="ignore"):  # an undeclared no-data value may be the largest float
            heights_m = tile.to_metres(values.astype(np.float32).filled(np.nan) * raster.scales[0] + raster.offsets[0])
    lowest_m, highest_m = _PLAUSIBLE_CANOPY_M if tile.source.kind == "canopy-height" else PLAUSIBLE_HEIGHTS_M
    heights_m[(heights_m < lowest_m) | (heights_m > highest_m)] = np.nan
    return RasterPatch(heights_m, transform, tile.crs)
