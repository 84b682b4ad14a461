"""The likely cause of a difference between a camera's mask and one from geodata."""

import numpy as np

from railsky.core.arrays import BoolArray, ByteArray
from railsky.skymask.grid import ELEVATION_DEG, SkyClass

_LOWEST_ROW, _OVERHEAD_ROW = 10, 65
_MIN_DIFFERENCE = 0.06  # of the sky; less is explained by the resolution of the geodata
_MIN_OVERHEAD_DIFFERENCE = 0.5
_MIN_FOLIAGE_ROUGHNESS_DEG = 0.5


def explain_disagreement(camera: ByteArray, geodata: ByteArray, is_camera_newer: bool) -> str:
    """Return the likely cause in a planner's words. Both masks have the shape (90, 360) and show one location."""
    camera_sky, geodata_sky = camera == SkyClass.SKY, geodata == SkyClass.SKY
    only_camera_blocked = geodata_sky & ~camera_sky & (camera != SkyClass.NOT_SEEN)
    only_geodata_blocked = camera_sky & (geodata == SkyClass.BLOCKED)
    camera_fraction, geodata_fraction = map(_compute_sky_fraction, (only_camera_blocked, only_geodata_blocked))
    if max(camera_fraction, geodata_fraction) < _MIN_DIFFERENCE:
        return "small differences at the edges of obstacles, close to a limit of the rating"
    is_camera_worse = camera_fraction > geodata_fraction
    difference, mask = (only_camera_blocked, camera) if is_camera_worse else (only_geodata_blocked, geodata)
    is_overhead = difference[_OVERHEAD_ROW:].mean() > _MIN_OVERHEAD_DIFFERENCE
    if is_overhead and not is_camera_worse:
        return "a roof or a bridge taken for sky by the camera, unless it was built or removed in between"
    is_foliage = not is_overhead and _measure_roughness_deg(mask, difference) > _MIN_FOLIAGE_ROUGHNESS_DEG
    if is_camera_worse == is_camera_newer:
        return "trees that have grown" if is_foliage else "a new building or structure, or one that the geodata omits"
    return "felled trees" if is_foliage else "a demolished building, or a wall taken for sky"


def _compute_sky_fraction(is_selected: BoolArray) -> float:
    weights = np.cos(np.radians(ELEVATION_DEG[_LOWEST_ROW:]))
    return float(np.average(is_selected[_LOWEST_ROW:].mean(axis=1), weights=weights))


def _measure_roughness_deg(mask: ByteArray, difference: BoolArray) -> float:
    """Return the skyline's mean deviation from a straight line over 8 degrees, where the masks differ."""
    skyline_deg = (mask != SkyClass.SKY).sum(axis=0)
    deviation_deg = np.abs(skyline_deg - (np.roll(skyline_deg, 4) + np.roll(skyline_deg, -4)) / 2)
    # The median ignores the few corners of a building.
    return float(np.median(deviation_deg[difference.sum(axis=0) >= difference.sum(axis=0).max() / 3]))
