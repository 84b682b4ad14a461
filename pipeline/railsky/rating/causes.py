"""Describes for planners in which directions the sky is obstructed."""

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.geodesy.directions import convert_angles_to_enu, convert_enu_to_angles
from railsky.skymask.bit_packing import BitPackedMasks, unpack_masks
from railsky.skymask.grid import AZIMUTH_DEG, ELEVATION_DEG

_ROWS, _COLUMNS = slice(12, None, 5), slice(None, None, 6)  # a subsample is enough for a description
_COMPASS = np.array(["north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"])


def describe_obstructions(obstacles: BitPackedMasks, bearing_deg: FloatArray) -> np.ndarray:
    """Return the reason text of each position, used if it fails. `bearing_deg` (position,) defines left and right."""
    hidden = unpack_masks(obstacles[:, _ROWS, _COLUMNS], len(bearing_deg))
    elevation_deg, azimuth_deg = ELEVATION_DEG[_ROWS], AZIMUTH_DEG[_COLUMNS]
    weights = np.cos(np.radians(elevation_deg))
    by_azimuth = (hidden * (weights / weights.sum())[:, None]).sum(axis=1)
    total, overhead = by_azimuth.mean(axis=1), hidden[:, elevation_deg > 65].mean(axis=(1, 2))

    relative_azimuth_rad = np.radians(azimuth_deg - bearing_deg[:, None])
    right, left = (
        2 * (by_azimuth * side).mean(axis=1)
        for side in (np.sin(relative_azimuth_rad) > 0, np.sin(relative_azimuth_rad) < 0)
    )
    mean_azimuth_deg, _ = convert_enu_to_angles(
        (by_azimuth[..., None] * convert_angles_to_enu(azimuth_deg, 0)).sum(axis=1)
    )
    compass_point = _COMPASS[np.round(mean_azimuth_deg / 45).astype(int) % 8]
    return np.select(
        [total > 0.85, overhead > 0.25, total < 0.01, np.minimum(left, right) > 0.1],
        [
            "no sky: a tunnel or a roof",
            "sky hidden overhead: a bridge, a canopy or trees",
            "the recipe's limits are not met although the sky is almost open",
            "sky hidden on both sides: a cutting, buildings, trees or a bridge nearby",
        ],
        np.char.add("sky hidden to the ", compass_point),
    )
