"""Conversions between east/north/up (ENU) unit vectors and azimuth (clockwise from true north) and elevation."""

import numpy as np
from numpy.typing import ArrayLike

from railsky.core.arrays import FloatArray


def convert_angles_to_enu(azimuth_deg: ArrayLike, elevation_deg: ArrayLike) -> FloatArray:
    """Return ENU unit vectors, shape (..., 3). The arguments are broadcast against each other."""
    azimuth, elevation = np.broadcast_arrays(np.radians(azimuth_deg), np.radians(elevation_deg))
    horizontal = np.cos(elevation)
    return np.stack([horizontal * np.sin(azimuth), horizontal * np.cos(azimuth), np.sin(elevation)], axis=-1)


def convert_enu_to_angles(directions_enu: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the azimuth (0 to 360) and elevation in degrees of the unit vectors `directions_enu` (..., 3)."""
    east, north, up = np.moveaxis(directions_enu, -1, 0)
    return np.degrees(np.arctan2(east, north)) % 360, np.degrees(np.arcsin(np.clip(up, -1, 1)))


def wrap_angle_deg(angle_deg: ArrayLike) -> FloatArray:
    """Wrap angles to the interval [-180, 180)."""
    return (np.asarray(angle_deg, float) + 180) % 360 - 180
