"""Sky masks of a chunk of positions from cached geodata."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.masking.geodata.ray_casting import cast_edges, cast_height_field, cast_slabs, create_horizon, fill_masks
from railsky.masking.geodata.scene import HeightField, Scene, build_scene
from railsky.readers.geodata.corridor import FAR_RADIUS_M, NEAR_RADIUS_M, TilePart
from railsky.readers.geodata.grid import WorkingGrid
from railsky.skymask.grid import COLUMN_COUNT, ROW_COUNT

UNSEEN_OBSTACLE_HEIGHT_M = 30.0  # above the antenna, assumed wherever there is no data


@dataclass(frozen=True, eq=False)
class TrackSection:
    """Consecutive positions on one track, and the track for some way beyond them."""

    observers: FloatArray  # (position, 3): column, row, and the antenna's height in metres
    track_px: FloatArray  # (vertex, 2), about one per metre
    rail_m: FloatArray  # (vertex,)
    pixels_from_enu: FloatArray  # (2, 2)


@dataclass(frozen=True, eq=False)
class GeodataChunk:
    """All that a worker needs to compute the masks of one chunk."""

    grid: WorkingGrid
    parts: tuple[TilePart, ...]
    cache_directory: Path
    sections: tuple[TrackSection, ...]
    buildings_give_coverage: bool


def compute_chunk_masks(chunk: GeodataChunk) -> ByteArray:
    """Return the masks of all sections, shape (position, ROWS, COLUMNS); not seen where the height is unknown."""
    results = []
    for section in chunk.sections:
        masks, has_height = (
            np.zeros((len(section.observers), ROW_COUNT, COLUMN_COUNT), np.uint8),
            np.isfinite(section.observers[:, 2]),
        )
        if has_height.any():
            scene = build_scene(
                chunk.parts,
                chunk.cache_directory,
                chunk.grid,
                section.track_px,
                section.rail_m,
                chunk.buildings_give_coverage,
            )
            masks[has_height] = cast_scene(scene, section.observers[has_height], section.pixels_from_enu)
        results.append(masks)
    return np.concatenate(results)


def cast_scene(scene: Scene, observers: FloatArray, pixels_from_enu: FloatArray) -> ByteArray:
    """Return the sky masks at `observers`, shape (position, 3): column, row and height in metres."""
    blocked, not_seen = create_horizon(len(observers)), create_horizon(len(observers))
    for field, range_m in ((scene.near, (0.0, NEAR_RADIUS_M)), (scene.far, (NEAR_RADIUS_M, FAR_RADIUS_M))):
        field_observers = np.column_stack([observers[:, :2] / field.factor - field.window[:2], observers[:, 2]])
        cast_height_field(blocked, field.heights_m, field_observers, pixels_from_enu / field.factor, range_m)
        _cast_missing_data(not_seen, field, field_observers * (1, 1, 0), pixels_from_enu / field.factor, range_m)

    enu_from_pixels, origin_px = np.linalg.inv(pixels_from_enu), observers[0, :2]

    def to_enu_m(points: FloatArray) -> FloatArray:
        return np.column_stack([(points[:, :2] - origin_px) @ enu_from_pixels.T, points[:, 2:]]).astype(np.float32)

    def cast_buildings(horizon: ByteArray, is_selected: BoolArray, observers_m: FloatArray) -> None:
        if is_selected.any():
            edges = scene.edges[is_selected]
            edges_m = np.nan_to_num(np.hstack([to_enu_m(edges["start"]), to_enu_m(edges["end"])]))
            cast_edges(horizon, np.ascontiguousarray(edges_m.T), np.ascontiguousarray(edges["face"]), observers_m)

    observers_m, has_height = to_enu_m(observers), np.isfinite(scene.edges["start"][:, 2])
    cast_buildings(blocked, has_height, observers_m)
    below_roofs_m = observers_m.copy()
    below_roofs_m[:, 2] = -UNSEEN_OBSTACLE_HEIGHT_M
    cast_buildings(not_seen, ~has_height, below_roofs_m)
    masks = fill_masks(blocked, not_seen)
    if len(scene.decks):
        cast_slabs(masks, to_enu_m(scene.decks), 0.71 * float(np.linalg.norm(enu_from_pixels, 2)), observers_m)
    return masks


def _cast_missing_data(
    horizon: ByteArray,
    field: HeightField,
    observers: FloatArray,
    pixels_from_enu: FloatArray,
    range_m: tuple[float, float],
) -> None:
    if not field.is_covered.all():
        heights_m = np.where(field.is_covered, np.float32(np.nan), np.float32(UNSEEN_OBSTACLE_HEIGHT_M))
        cast_height_field(horizon, heights_m, observers, pixels_from_enu, range_m)
