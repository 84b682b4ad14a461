"""A train on the adjacent track, as an obstacle in masks of any source."""

import numpy as np

from railsky.core.arrays import ByteArray, FloatArray
from railsky.skymask.grid import AZIMUTH_DEG, ELEVATION_DEG, SkyClass

_SIDE_SIGNS = {"left": (-1,), "right": (1,), "both": (-1, 1)}


def add_passing_train(
    masks: ByteArray, bearing_deg: FloatArray, side: str, rise_m: float, distance_m: float
) -> ByteArray:
    """Return `masks`, shape (position, 90, 360), with an endless wall along the track.

    Args:
        side: "left", "right" or "both", looking along `bearing_deg`.
        rise_m: Height of the passing train's roof above the antenna.
        distance_m: From the antenna to the passing train's side.
    """
    rightward = np.sin(np.radians(AZIMUTH_DEG - bearing_deg[:, None]))
    slope = rise_m / distance_m * np.max([sign * rightward for sign in _SIDE_SIGNS[side]], axis=0)
    is_hidden = np.tan(np.radians(ELEVATION_DEG))[:, None] < slope[:, None, :]
    return np.where(is_hidden, np.uint8(SkyClass.BLOCKED), masks)
