"""Footprints and city models, as the 3-D edges of their faces."""

import numpy as np
import pandas as pd
import pyogrio
import shapely

from railsky.core.arrays import FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.readers.geodata.cityjson import is_cityjson, read_cityjson_surfaces
from railsky.readers.geodata.grid import Window, WorkingGrid
from railsky.readers.geodata.tiles import PLAUSIBLE_HEIGHTS_M, Tile

# `start` and `end` are (column, row, height in metres). The edges of one face are consecutive.
EDGE_DTYPE = np.dtype([("start", "f8", 3), ("end", "f8", 3), ("face", "i8")])
_MAX_BUILDING_HEIGHT_M = 900.0


def read_building_edges(tile: Tile, grid: WorkingGrid, window: Window) -> np.ndarray:
    """Return the edges of `tile` as `EDGE_DTYPE`; of footprints, only those that intersect `window`.

    A missing or implausible height is NaN. With `height_reference = "ground"`, heights are above the ground.
    """
    if is_cityjson(tile.path):
        vertices, ring_index, face_index = _read_city_model(tile)
    else:
        vertices, ring_index, face_index = _read_footprints(tile, grid.get_bounds(window, tile.crs))
    points = np.column_stack([grid.to_pixels(vertices[:, 0], vertices[:, 1], tile.crs), vertices[:, 2]])
    starts = np.flatnonzero(np.diff(ring_index) == 0)
    edges = np.empty(len(starts), EDGE_DTYPE)
    edges["start"], edges["end"], edges["face"] = points[starts], points[starts + 1], face_index[ring_index[starts]]
    return edges


def _read_city_model(tile: Tile) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the vertices of closed rings, the ring of each vertex, and the face of each ring."""
    surfaces = list(read_cityjson_surfaces(tile.path))
    rings = [np.concatenate([ring, ring[:1]]) for surface in surfaces for ring in surface]
    vertices = np.concatenate(rings)
    vertices[:, 2] = tile.to_metres(vertices[:, 2])
    face_index = np.repeat(np.arange(len(surfaces)), [len(surface) for surface in surfaces])
    return vertices, np.repeat(np.arange(len(rings)), [len(ring) for ring in rings]), face_index


def _read_footprints(tile: Tile, bounds: tuple[float, ...]) -> tuple[FloatArray, IntArray, IntArray]:
    column = tile.source.height_column
    table = pyogrio.read_dataframe(tile.path, columns=[column], bbox=bounds)
    text = table[column].astype(str).str.removesuffix("m").str.strip().str.replace(",", ".")
    heights_m = tile.to_metres(pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan))
    lowest_m, highest_m = PLAUSIBLE_HEIGHTS_M
    if tile.source.height_reference == "ground":
        lowest_m, highest_m = 0.0, _MAX_BUILDING_HEIGHT_M
    heights_m[(heights_m <= lowest_m) | (heights_m > highest_m) | (heights_m == tile.to_metres(0.0))] = np.nan
    parts, feature_index = shapely.get_parts(table.geometry.to_numpy(), return_index=True)
    is_line = shapely.get_dimensions(parts) == 1  # a wall or a noise barrier
    parts[is_line] = shapely.buffer(parts[is_line], 1e-8, quad_segs=1)
    if (shapely.get_type_id(parts) != shapely.GeometryType.POLYGON).any():
        raise InputError(tile.path, "holds points or geometry collections.", "Export footprints as polygons.")
    rings, face_index = shapely.get_rings(parts, return_index=True)
    xy, ring_index = shapely.get_coordinates(rings, return_index=True)
    return np.column_stack([xy, heights_m[feature_index[face_index[ring_index]]]]), ring_index, face_index
