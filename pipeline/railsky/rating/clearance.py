"""The elevation down to which obstacles beside the track must be cleared for a position to become suitable."""

from dataclasses import replace
from enum import StrEnum

import numpy as np

from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray, FloatArray
from railsky.gnss.constellation import Constellation
from railsky.rating.positions import PositionMasks, replay_worse_facing, split_by_grid_point
from railsky.rating.replay import ReplayGeometry
from railsky.skymask.bit_packing import unpack_masks
from railsky.skymask.grid import AZIMUTH_DEG, ELEVATION_DEG, SkyClass


class Side(StrEnum):
    """The side of the track to clear."""

    LEFT = "left"
    RIGHT = "right"
    BOTH = "both"


_STEP_DEG = 5
_BISECTION_COUNT = 4  # resolves 0 to 70 degrees in steps of _STEP_DEG
_ALONG_TRACK_DEG = 3.0  # an obstacle that covers this angle to both sides of the course spans the track


def compute_clearance_deg(
    masks: PositionMasks, constellation: Constellation, recipe: Recipe, margin_deg: float
) -> FloatArray:
    """Return the highest elevation, in steps of 5 degrees, above which clearing makes each position suitable.

    The shape is (position, side), in the order of `Side`, with left and right relative to the run's course. The value
    is NaN where no elevation suffices. Neither unseen sky nor a structure across the track is ever cleared.
    """
    parts = []
    for group, geometry in split_by_grid_point(masks, constellation, recipe):
        removable = _find_removable(group, recipe)
        is_right = np.sin(np.radians(AZIMUTH_DEG - group.bearing_deg[:, None, None])) > 0
        by_side = removable & ~is_right, removable & is_right, removable
        columns = [_bisect_elevation_deg(group, cells, geometry, recipe, margin_deg) for cells in by_side]
        clearance_deg = np.stack(columns, axis=1)
        clearance_deg[~group.facing_known, :2] = np.nan  # left and right are undecided
        parts.append(clearance_deg)
    return np.concatenate(parts)


def _find_removable(masks: PositionMasks, recipe: Recipe) -> BoolArray:
    """Return the obstacle cells that no portal, bridge or roof can account for, shape (position, elevation, azimuth).

    A structure that spans the track ahead or behind is taken as an endless wall across it, as high as it is there.
    """
    obstacles = unpack_masks(masks.clean(recipe.mask, 0).obstacles, len(masks.bearing_deg))
    cos_azimuth = np.cos(np.radians(AZIMUTH_DEG - masks.bearing_deg[:, None, None]))
    tan_elevation = np.tan(np.radians(ELEVATION_DEG))
    removable = (masks.sky_classes != SkyClass.SKY.value) & (masks.sky_classes != SkyClass.NOT_SEEN.value)
    for cos_along in (cos_azimuth, -cos_azimuth):
        spans_track = (obstacles | (cos_along < np.cos(np.radians(_ALONG_TRACK_DEG)))).all(axis=2)
        tan_top = (spans_track * tan_elevation).max(axis=1)
        removable &= tan_elevation[:, None] > tan_top[:, None, None] * cos_along
    return removable


def _bisect_elevation_deg(
    masks: PositionMasks, removable: BoolArray, geometry: ReplayGeometry, recipe: Recipe, margin_deg: float
) -> FloatArray:
    """Bisect all positions at once. Every returned elevation has been replayed, so it needs no monotonicity."""
    passing_step = np.full(len(removable), -1)
    for bit in reversed(range(_BISECTION_COUNT)):
        step = passing_step + (1 << bit)
        removed = removable & (step[:, None] * _STEP_DEG < ELEVATION_DEG)[:, :, None]
        cleared = replace(masks, sky_classes=np.where(removed, np.uint8(SkyClass.SKY.value), masks.sky_classes))
        availability = replay_worse_facing(cleared.clean(recipe.mask, margin_deg).usable, cleared, geometry)[
            "availability"
        ]
        passing_step = np.where(availability >= recipe.segments.suitable_from, step, passing_step)
    return np.where(passing_step < 0, np.nan, passing_step * _STEP_DEG)
