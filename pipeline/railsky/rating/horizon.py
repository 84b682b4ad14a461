"""Bounds the camera's tilt error from the horizon in its sky masks."""

import numpy as np

from railsky.core.arrays import ByteArray, FloatArray
from railsky.skymask.grid import COLUMN_COUNT, ROW_COUNT, SkyClass

_SEARCHED_ROW_COUNT = 20
_SECTOR_OFFSETS_DEG = np.arange(-15, 16, 3)
_HORIZON_DIP_DEG = 0.5  # from a viaduct of 200 m
_MIN_POSITIONS, _MIN_FRACTION = 10, 0.01  # so that a few segmentation errors do not set the bound


def find_lowest_sky_deg(sky_classes: ByteArray, bearing_deg: FloatArray) -> FloatArray:
    """Return the elevation of the lowest sky ahead, right, behind and left of the track, shape (position, 4).

    `sky_classes` has shape (position, elevation, azimuth). A sector with no sky near the horizon gives 90.
    """
    azimuth_deg = bearing_deg[:, None, None] + 90 * np.arange(4)[:, None] + _SECTOR_OFFSETS_DEG
    columns = np.nan_to_num(azimuth_deg).astype(int) % COLUMN_COUNT
    cells = sky_classes[np.arange(len(sky_classes))[:, None, None], :_SEARCHED_ROW_COUNT, columns]
    is_sky = (cells == SkyClass.SKY.value).any(axis=2)
    return np.where(is_sky.any(axis=-1), is_sky.argmax(axis=-1) + 0.5, ROW_COUNT).astype(np.float32)


def bound_tilt_deg(lowest_sky_deg: FloatArray) -> tuple[float, float]:
    """Return bounds on the roll and pitch error of masks, from `find_lowest_sky_deg` of one direction of travel.

    A tilt that lowers one side raises the opposite horizon as much, so sky at a low elevation on both sides bounds it.
    """
    rank = max(_MIN_POSITIONS, int(_MIN_FRACTION * len(lowest_sky_deg)))
    if len(lowest_sky_deg) < rank:
        return float(ROW_COUNT), float(ROW_COUNT)
    ahead, right, behind, left = np.sort(lowest_sky_deg, axis=0)[rank - 1] + _HORIZON_DIP_DEG
    return float(max(left, right)), float(max(ahead, behind))
