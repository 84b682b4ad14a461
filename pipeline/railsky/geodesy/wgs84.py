"""WGS 84 geodetic, Earth-centred Earth-fixed (ECEF) and local east/north/up (ENU) coordinates."""

import numpy as np
from numpy.typing import ArrayLike

from railsky.core.arrays import FloatArray

_SEMI_MAJOR_AXIS_M = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3


def convert_geodetic_to_ecef(lat_deg: ArrayLike, lon_deg: ArrayLike, height_m: ArrayLike = 0.0) -> FloatArray:
    """Return ECEF coordinates in metres, shape (..., 3). `height_m` is ellipsoidal."""
    lat, lon, height = np.broadcast_arrays(np.radians(lat_deg), np.radians(lon_deg), height_m)
    prime_vertical_radius_m = _SEMI_MAJOR_AXIS_M / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(lat) ** 2)
    axis_distance_m = (prime_vertical_radius_m + height) * np.cos(lat)
    z_m = (prime_vertical_radius_m * (1 - _ECCENTRICITY_SQUARED) + height) * np.sin(lat)
    return np.stack([axis_distance_m * np.cos(lon), axis_distance_m * np.sin(lon), z_m], axis=-1)


def compute_enu_from_ecef(lat_deg: ArrayLike, lon_deg: ArrayLike) -> FloatArray:
    """Return the rotation matrices from ECEF to the local ENU frames, shape (..., 3, 3)."""
    lat, lon = np.broadcast_arrays(np.radians(lat_deg), np.radians(lon_deg))
    east = np.stack([-np.sin(lon), np.cos(lon), np.zeros_like(lon)], axis=-1)
    up = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
    return np.stack([east, np.cross(up, east), up], axis=-2)


def compute_look_directions_enu(
    satellites_ecef_m: FloatArray, lat_deg: ArrayLike, lon_deg: ArrayLike, height_m: ArrayLike = 0.0
) -> FloatArray:
    """Return ENU unit vectors to `satellites_ecef_m`, shape (..., satellite, 3).

    The observer coordinates are scalars, or arrays that broadcast against the leading dimensions.
    """
    offsets_m = satellites_ecef_m - convert_geodetic_to_ecef(lat_deg, lon_deg, height_m)[..., None, :]
    enu_m = offsets_m @ np.swapaxes(compute_enu_from_ecef(lat_deg, lon_deg), -1, -2)
    return enu_m / np.sqrt(np.einsum("...i,...i", enu_m, enu_m))[..., None]
