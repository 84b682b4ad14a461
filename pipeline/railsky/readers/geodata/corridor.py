"""Converts the parts of tiles along a route to the working grid, once, into a cache of compressed blocks.

The near field is kept at full resolution within `NEAR_RADIUS_M` of the route. The far field, to `FAR_RADIUS_M`,
is kept as the highest and lowest height in cells of about 16 m.
"""

import io
import math
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path

import numpy as np
from rasterio.enums import Resampling
from scipy.spatial import KDTree

from railsky.core.arrays import FloatArray
from railsky.core.files import write_atomically
from railsky.readers.geodata.buildings import read_building_edges
from railsky.readers.geodata.grid import BLOCK_CELLS, Window, WorkingGrid, get_block_window, get_transformer
from railsky.readers.geodata.point_clouds import (
    EMPTY_COLUMN,
    FarFieldAccumulator,
    add_points,
    merge_columns,
    read_points,
)
from railsky.readers.geodata.rasters import read_raster_patch
from railsky.readers.geodata.tiles import Tile, report_unreadable

NEAR_RADIUS_M = 300.0
FAR_RADIUS_M = 20_000.0
BUILDING_RADIUS_M = 3_000.0
MIN_RELEVANT_SLOPE = math.tan(math.radians(3))  # with the edge margin, lower obstacles stay under the elevation mask
_FULL_RESOLUTION_RADIUS_M = 2_000.0
_DECIMATED_CELL_M = 4.0
_PART_SIDE_CELLS = {"raster": 2048, "copc": 1024}
_COARSE_PART_SIDE_FAR_CELLS = 1024
_MAX_RESIDENT_BLOCKS = 400  # 340 MB of columns

type NamedArrays = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class TilePart:
    """The unit of conversion: a rectangle of one tile, and the file that caches it."""

    tile: Tile
    grid: WorkingGrid
    window: Window  # a whole number of far-field cells
    blocks: frozenset[tuple[int, int]]  # (column, row) of the near-field blocks that it overlaps
    is_distant: bool  # may be read at reduced resolution
    name: str

    @property
    def far_window(self) -> Window:
        return self.window.coarsen(self.grid.far_factor)


def plan_tile_parts(tiles: Sequence[Tile], grid: WorkingGrid, route_px: FloatArray) -> list[TilePart]:
    """Return the parts of `tiles` that can affect the sky along `route_px`, shape (n, 2)."""
    # One vertex in every 16 cells of route; `_measure_distances_m` allows for the spacing.
    route = KDTree(np.unique(route_px // 16, axis=0) * 16 + 8)
    parts = []
    for tile_index, tile in enumerate(tiles):
        radius_m = BUILDING_RADIUS_M if tile.source.kind == "buildings" else FAR_RADIUS_M
        for window in _split_tile(tile, grid, Window.enclose(route_px, radius_m / grid.cell_m)):
            distance_m = _measure_distances_m(route, np.array([window]), grid)[0]
            if distance_m <= radius_m:
                has_blocks = distance_m <= NEAR_RADIUS_M and tile.source.kind != "buildings" and not tile.is_coarse
                blocks = _find_near_blocks(route, window, grid) if has_blocks else frozenset()
                is_distant, name = distance_m > _FULL_RESOLUTION_RADIUS_M, f"{tile_index}_{window.left}_{window.top}"
                parts.append((TilePart(tile, grid, window, blocks, bool(is_distant), f"{name}.zip"), distance_m))
    # A LAS header states the highest point, so that a tile that is too low for its distance need not be read.
    near_lows_m = [part.tile.to_metres(part.tile.z_range[0]) for part, _ in parts if part.blocks]
    lowest_m = min(near_lows_m, default=-math.inf)
    return [
        part
        for part, distance_m in parts
        if part.blocks or part.tile.to_metres(part.tile.z_range[1]) - lowest_m >= MIN_RELEVANT_SLOPE * distance_m
    ]


def _split_tile(tile: Tile, grid: WorkingGrid, extent: Window) -> Iterator[Window]:
    # Clipped in the tile's CRS first, because the corners of a continental raster have no image in a national grid.
    west, south, east, north = grid.get_bounds(extent, tile.crs)
    bounds = (*np.maximum(tile.bounds[:2], (west, south)), *np.minimum(tile.bounds[2:], (east, north)))
    if not (bounds[0] <= bounds[2] and bounds[1] <= bounds[3]):
        return
    x, y = np.reshape(get_transformer(tile.crs, grid.crs).transform_bounds(*bounds), (2, 2)).T
    window = Window.enclose(grid.to_pixels(x, y, grid.crs)).coarsen(grid.far_factor).refine(grid.far_factor)
    if not tile.cell_m and not tile.is_copc:
        yield window
        return
    side = _PART_SIDE_CELLS["copc" if tile.is_copc else "raster"]
    if tile.is_coarse:
        side = _COARSE_PART_SIDE_FAR_CELLS * grid.far_factor
    elif tile.cell_m:  # bounds the source pixels of a raster that is much finer than the grid
        side = max(side // 2 ** max(round(math.log2(grid.cell_m / tile.cell_m)), 0), BLOCK_CELLS)
    for left, top in product(range(window.left, window.right, side), range(window.top, window.bottom, side)):
        yield Window(left, top, left + side, top + side).intersect(window)


def _measure_distances_m(route: KDTree, windows: np.ndarray, grid: WorkingGrid) -> FloatArray:
    """Return a lower bound of the distance from each of `windows`, shape (n, 4), to the route."""
    centres, half_sizes = (windows[:, :2] + windows[:, 2:]) / 2, (windows[:, 2:] - windows[:, :2]) / 2
    return np.maximum(route.query(centres)[0] - np.hypot(*half_sizes.T) - 12, 0) * grid.cell_m


def _find_near_blocks(route: KDTree, window: Window, grid: WorkingGrid) -> frozenset[tuple[int, int]]:
    blocks = np.array(list(_list_blocks(window)))
    distances_m = _measure_distances_m(route, np.hstack([blocks, blocks + 1]) * BLOCK_CELLS, grid)
    return frozenset(map(tuple, blocks[distances_m <= NEAR_RADIUS_M].tolist()))


def _list_blocks(window: Window) -> Iterator[tuple[int, int]]:
    blocks = window.coarsen(BLOCK_CELLS)
    return product(range(blocks.left, blocks.right), range(blocks.top, blocks.bottom))


def convert_tile_part(part: TilePart, cache_directory: Path) -> None:
    """Write the cache file of `part` atomically, unless it exists. Raises `InputError` for a damaged tile."""
    if (cache_directory / part.name).exists():
        return
    with (
        write_atomically(cache_directory / part.name) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_ZSTANDARD, compresslevel=1) as archive,
    ):
        for name, array in _convert(part):
            buffer = io.BytesIO()
            np.save(buffer, array)
            archive.writestr(name, buffer.getbuffer())


def _convert(part: TilePart) -> NamedArrays:
    kind = part.tile.source.kind
    with report_unreadable(part.tile.path, kind):
        if kind == "buildings":
            yield "edges", read_building_edges(part.tile, part.grid, part.window)
        else:
            yield from _convert_points(part) if kind == "point-cloud" else _convert_raster(part)


def _convert_raster(part: TilePart) -> NamedArrays:
    tile, grid = part.tile, part.grid
    patch = read_raster_patch(tile, grid, part.window, _DECIMATED_CELL_M if part.is_distant else 0.0)
    if patch is None:
        return
    methods = [Resampling.bilinear] * 2 if tile.cell_m > 8 else [Resampling.max, Resampling.min]
    yield "far", np.stack([patch.resample(grid, part.far_window, method, grid.far_factor) for method in methods])
    if part.blocks:
        heights_m = patch.resample(grid, part.window, Resampling.bilinear if tile.source.kind == "dtm" else methods[0])
        for column, row in part.blocks:
            window = get_block_window(column, row)
            block, common = np.full(window.shape, np.nan, np.float32), window.intersect(part.window)
            block[common.get_slices(window)] = heights_m[common.get_slices(part.window)]
            yield f"{column}_{row}/0", block


def _convert_points(part: TilePart) -> NamedArrays:
    far_field = FarFieldAccumulator(part.far_window, part.grid.far_factor)
    resident: dict[tuple[int, int], np.ndarray] = {}
    serial_numbers = count()

    def flush_blocks() -> NamedArrays:
        while resident:
            (column, row), columns = resident.popitem()
            yield f"{column}_{row}/{next(serial_numbers)}", columns

    blocks, extent = sorted(part.blocks), part.window.coarsen(BLOCK_CELLS)
    # A border of -1 receives the points outside the window.
    block_numbers = np.full(np.add(extent.shape, 2), -1, np.int16 if len(blocks) < 2**15 else np.int32)
    for number, (column, row) in enumerate(blocks):
        block_numbers[row - extent.top + 1, column - extent.left + 1] = number
    spacing_m = 0.0 if blocks else _DECIMATED_CELL_M / 2
    for points_px, heights_m, classes in read_points(part.tile, part.grid, part.window, spacing_m):
        far_field.add(points_px, heights_m)
        cells = np.floor(points_px / BLOCK_CELLS).astype(np.intp) - extent[:2] + 1
        numbers = block_numbers.take(np.ravel_multi_index(tuple(cells.T[::-1]), block_numbers.shape, mode="clip"))
        order = np.argsort(numbers, kind="stable")
        starts = np.searchsorted(numbers[order], np.arange(len(blocks) + 1))
        for number in np.flatnonzero(np.diff(starts)).tolist():
            block, members = blocks[number], order[starts[number] : starts[number + 1]]
            if block not in resident:
                if len(resident) == _MAX_RESIDENT_BLOCKS:
                    yield from flush_blocks()
                resident[block] = create_empty_columns((BLOCK_CELLS, BLOCK_CELLS))
            left, top = get_block_window(*block)[:2]
            add_points(resident[block], left, top, points_px[members], heights_m[members], classes[members])
    yield from flush_blocks()
    yield "far", far_field.get_heights_m()


def create_empty_columns(shape: tuple[int, int]) -> np.ndarray:
    """Return a `COLUMN_DTYPE` array without points."""
    return np.frombuffer(bytearray(EMPTY_COLUMN.tobytes()) * math.prod(shape), EMPTY_COLUMN.dtype).reshape(shape)


def read_near_heights(parts: Sequence[TilePart], cache_directory: Path, window: Window) -> FloatArray:
    """Return the highest value of the raster `parts` in each cell of `window`; NaN without data."""
    heights_m = np.full(window.shape, np.nan, np.float32)
    for cells, block in _read_blocks(parts, cache_directory, window):
        np.fmax(heights_m[cells], block, out=heights_m[cells])
    return heights_m


def read_near_columns(parts: Sequence[TilePart], cache_directory: Path, window: Window) -> np.ndarray:
    """Return the points of the point cloud `parts` in each cell of `window`, as `COLUMN_DTYPE`."""
    columns = create_empty_columns(window.shape)
    for cells, block in _read_blocks(parts, cache_directory, window):
        merge_columns(columns[cells], block)
    return columns


def read_far_heights(parts: Sequence[TilePart], cache_directory: Path, far_window: Window) -> FloatArray:
    """Return (top, low) of `parts` in each far-field cell of `far_window`, shape (2, rows, columns)."""
    heights_m = np.full((2, *far_window.shape), np.nan, np.float32)
    for part in parts:
        common = part.far_window.intersect(far_window)
        if not common.is_empty and (values := read_cached_array(part, cache_directory, "far")) is not None:
            for layer, merge in enumerate((np.fmax, np.fmin)):
                target = heights_m[layer][common.get_slices(far_window)]
                merge(target, values[layer][common.get_slices(part.far_window)], out=target)
    return heights_m


def read_cached_array(part: TilePart, cache_directory: Path, name: str) -> np.ndarray | None:
    """Return the array `name` ("far" or "edges") of `part`; None if it has none."""
    with zipfile.ZipFile(cache_directory / part.name) as archive:
        return np.load(io.BytesIO(archive.read(name))) if name in archive.namelist() else None


def _read_blocks(
    parts: Sequence[TilePart], cache_directory: Path, window: Window
) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    blocks = {f"{column}_{row}": get_block_window(column, row) for column, row in _list_blocks(window)}
    for part in parts:
        if part.blocks and not part.window.intersect(window).is_empty:
            with zipfile.ZipFile(cache_directory / part.name) as archive:
                for name in archive.namelist():
                    if block_window := blocks.get(name.partition("/")[0]):
                        common, block = block_window.intersect(window), np.load(io.BytesIO(archive.read(name)))
                        yield common.get_slices(window), block[common.get_slices(block_window)]
