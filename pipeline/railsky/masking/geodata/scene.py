"""Assembles the cached sources around a section of track into one scene."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely
from rasterio.features import rasterize
from rasterio.transform import Affine
from scipy import ndimage
from scipy.spatial import KDTree

from railsky.core.arrays import BoolArray, FloatArray
from railsky.masking.geodata.clutter import find_track_cells
from railsky.masking.geodata.surface import build_point_surface, clean_surface_model, fill_gaps
from railsky.readers.geodata.buildings import EDGE_DTYPE
from railsky.readers.geodata.corridor import (
    FAR_RADIUS_M,
    MIN_RELEVANT_SLOPE,
    NEAR_RADIUS_M,
    TilePart,
    read_cached_array,
    read_far_heights,
    read_near_columns,
    read_near_heights,
)
from railsky.readers.geodata.grid import Window, WorkingGrid

_MAX_MODEL_SEAM_M = 50.0
_MIN_COARSE_DISTANCE_M = 60.0  # closer to the track, the error of coarse terrain exceeds the antenna's height
_ZERO_IS_MISSING_ABOVE_M = 50.0


@dataclass(frozen=True, eq=False)
class HeightField:
    """Solid heights in metres, NaN where nothing is known, in cells `factor` times those of the working grid."""

    window: Window
    factor: int
    heights_m: FloatArray
    is_covered: BoolArray  # where a source would show an obstacle


@dataclass(frozen=True, eq=False)
class Scene:
    """Horizontal coordinates are pixels of the working grid."""

    near: HeightField
    far: HeightField
    decks: FloatArray  # (cell, 4): column, row, underside, top
    edges: np.ndarray  # `EDGE_DTYPE`, with absolute heights; NaN for a building of unknown height


def build_scene(
    parts: Sequence[TilePart],
    cache_directory: Path,
    grid: WorkingGrid,
    track_px: FloatArray,
    rail_m: FloatArray,
    buildings_give_coverage: bool,
) -> Scene:
    """Return the scene around `track_px`, shape (n, 2), which has a vertex about every metre at the height `rail_m`."""
    factor = grid.far_factor
    window = Window.enclose(track_px, NEAR_RADIUS_M / grid.cell_m).coarsen(factor).refine(factor)
    near_m, terrain_m, is_covered, decks = _build_near_field(parts, cache_directory, grid, window, track_px, rail_m)
    far, far_terrain_m, coarse_m = _build_far_field(parts, cache_directory, grid, track_px, window.coarsen(factor))
    inner = window.coarsen(factor).get_slices(far.window)
    if np.isfinite(coarse_m[inner]).any() and np.isnan(near_m).any():
        track = np.ones(window.shape, np.uint8)
        cv2.polylines(track, [(track_px - window[:2]).astype(np.int32)], False, (0,))
        is_distant = cv2.distanceTransform(track, cv2.DIST_L2, 3) > _MIN_COARSE_DISTANCE_M / grid.cell_m
        near_m = np.where(np.isnan(near_m) & is_distant, cv2.resize(coarse_m[inner], window.shape[::-1]), near_m)

    def sample_terrain_m(points_px: FloatArray) -> FloatArray:
        heights_m = _sample_cells(terrain_m, points_px - window[:2])
        far_heights_m = _sample_cells(far_terrain_m, points_px / factor - far.window[:2])
        heights_m = np.where(np.isnan(heights_m), far_heights_m, heights_m)
        nearest_rail_m = rail_m[KDTree(track_px).query(points_px)[1]]
        if not select_fine_parts(parts, "point-cloud", "dsm", "dtm"):  # coarse terrain may be metres too low
            return np.fmax(heights_m, nearest_rail_m)
        return np.where(np.isnan(heights_m), nearest_rail_m, heights_m)

    edge_groups, outlines = [np.empty(0, EDGE_DTYPE)], []
    for part in (part for part in parts if part.tile.source.kind == "buildings"):
        if (edges := read_cached_array(part, cache_directory, "edges")) is None or not len(edges):
            continue
        if buildings_give_coverage and not part.tile.source.planned:
            outlines.append(shapely.convex_hull(shapely.linestrings(edges["start"][:, :2])))
        if part.tile.source.height_reference == "ground":
            starts, lengths = _group_faces(edges)
            base_m = np.repeat(np.maximum.reduceat(sample_terrain_m(edges["start"][:, :2]), starts), lengths)
            edges["start"][:, 2] += base_m
            edges["end"][:, 2] += base_m
        edges["face"] += len(edge_groups) << 40
        edge_groups.append(_select_relevant_faces(edges, Window.enclose(track_px), float(rail_m.min()), grid.cell_m))
    near = HeightField(window, 1, near_m, is_covered)
    if outlines:
        seam_px = _MAX_MODEL_SEAM_M / grid.cell_m
        area = shapely.union_all(shapely.buffer(np.array(outlines), seam_px)).buffer(-0.99 * seam_px)
        for field in (near, far):
            transform = Affine.scale(field.factor) @ Affine.translation(*field.window[:2])
            field.is_covered[...] |= rasterize([area], field.window.shape, transform=transform, all_touched=True) > 0
    return Scene(near, far, decks + np.array([*window[:2], 0, 0]), np.concatenate(edge_groups))


def select_fine_parts(parts: Sequence[TilePart], *kinds: str) -> list[TilePart]:
    """Return the parts of the given kinds whose resolution shows walls and trees."""
    return [part for part in parts if part.tile.source.kind in kinds and not part.tile.is_coarse]


def _build_near_field(
    parts: Sequence[TilePart],
    cache_directory: Path,
    grid: WorkingGrid,
    window: Window,
    track_px: FloatArray,
    rail_m: FloatArray,
) -> tuple[FloatArray, FloatArray, BoolArray, FloatArray]:
    """Return the surface, the terrain, the coverage and the bridge decks in `window`."""
    parts = [part for part in parts if part.blocks and not part.window.intersect(window).is_empty]
    cells = find_track_cells(window.shape, track_px - window[:2], rail_m, grid.cell_m)
    surface_m: FloatArray = np.full(window.shape, np.nan, np.float32)
    decks: FloatArray = np.empty((0, 4))

    def read_heights_m(kind: str) -> FloatArray:
        heights_m = read_near_heights(select_fine_parts(parts, kind), cache_directory, window)
        if kind != "canopy-height" and rail_m.min() > _ZERO_IS_MISSING_ABOVE_M:
            heights_m[heights_m == 0] = np.nan  # an undeclared no-data value
        return heights_m

    terrain_m = bare_earth_m = read_heights_m("dtm")
    if clouds := select_fine_parts(parts, "point-cloud"):
        columns = read_near_columns(clouds, cache_directory, window)
        surface_m, decks = build_point_surface(columns, cells, grid.cell_m)
        if select_fine_parts(parts, "canopy-height"):
            terrain_m = np.where(np.isnan(terrain_m), -fill_gaps(-columns["low_m"], 5 / grid.cell_m), terrain_m)
    if models := select_fine_parts(parts, "dsm"):
        spacing_m = max(part.tile.cell_m for part in models)
        surface_m = np.fmax(surface_m, clean_surface_model(read_heights_m("dsm"), cells, grid.cell_m, spacing_m))
    if canopies := select_fine_parts(parts, "canopy-height"):
        spacing_m = max(part.tile.cell_m for part in canopies)
        canopy_m = terrain_m + np.maximum(read_heights_m("canopy-height"), 0)
        surface_m = np.fmax(surface_m, clean_surface_model(canopy_m, cells, grid.cell_m, spacing_m))
    return np.fmax(surface_m, bare_earth_m), terrain_m, np.isfinite(surface_m), decks


def _build_far_field(
    parts: Sequence[TilePart], cache_directory: Path, grid: WorkingGrid, track_px: FloatArray, inner: Window
) -> tuple[HeightField, FloatArray, FloatArray]:
    """Return the far field, its terrain, and the heights of its coarse sources alone. It contains `inner`."""
    parts = [part for part in parts if part.tile.source.kind != "buildings"]
    limit = Window.enclose(track_px, FAR_RADIUS_M / grid.cell_m).coarsen(grid.far_factor)
    corners = np.reshape([inner, *(part.far_window for part in parts)], (-1, 2))
    window = Window.enclose(corners, 1).intersect(limit)
    coarse = [part for part in parts if part.tile.is_coarse]

    def read_heights_m(selected: Sequence[TilePart]) -> FloatArray:
        if not selected:
            return np.broadcast_to(np.float32(np.nan), (2, *window.shape))
        return read_far_heights(selected, cache_directory, window)

    coarse_m = read_heights_m([part for part in coarse if part.tile.source.kind != "canopy-height"])[0]
    top_m, low_m = read_heights_m(select_fine_parts(parts, "point-cloud", "dsm", "dtm"))
    # Coarse sources only fill in, since their error exceeds that of any fine source.
    heights_m, terrain_m = np.where(np.isnan(top_m), coarse_m, top_m), np.where(np.isnan(low_m), coarse_m, low_m)
    if canopies := [part for part in parts if part.tile.source.kind == "canopy-height"]:
        bare_earth_m = read_heights_m(select_fine_parts(parts, "dtm"))[0]
        base_m = np.where(np.isnan(bare_earth_m), terrain_m, bare_earth_m)
        heights_m = np.fmax(heights_m, base_m + read_heights_m(canopies)[0])
    return HeightField(window, grid.far_factor, heights_m, np.isfinite(heights_m)), terrain_m, coarse_m


def _sample_cells(heights_m: FloatArray, points_px: FloatArray) -> FloatArray:
    return ndimage.map_coordinates(heights_m, np.floor(points_px.T[::-1]), order=0, cval=np.nan)


def _group_faces(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first edge and the edge count of each face."""
    starts = np.flatnonzero(np.diff(edges["face"], prepend=-1))
    return starts, np.diff(starts, append=len(edges))


def _select_relevant_faces(edges: np.ndarray, track: Window, lowest_m: float, cell_m: float) -> np.ndarray:
    starts, lengths = _group_faces(edges)
    low, high = np.minimum.reduceat(edges["start"], starts), np.maximum.reduceat(edges["start"], starts)
    gaps_px = np.maximum(np.maximum(low[:, :2] - track[2:], track[:2] - high[:, :2]), 0)
    distances_m = np.hypot(*gaps_px.T) * cell_m
    is_relevant = np.where(
        np.isnan(high[:, 2]), distances_m < NEAR_RADIUS_M, high[:, 2] - lowest_m > MIN_RELEVANT_SLOPE * distances_m
    )
    return edges[np.repeat(is_relevant, lengths)]
