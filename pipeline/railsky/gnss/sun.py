"""Solar direction from the low-precision series of the Astronomical Almanac."""

import numpy as np
from numpy.typing import ArrayLike

from railsky.core.arrays import FloatArray
from railsky.geodesy.time_scales import convert_gps_s_to_calendar

_J2000 = np.datetime64("2000-01-01T12:00")


def compute_sun_direction_enu(time_gps_s: ArrayLike, lat_deg: ArrayLike, lon_deg: ArrayLike) -> FloatArray:
    """Return ENU unit vectors to the Sun, shape (..., 3), accurate to 0.02 degrees, without refraction."""
    days = (convert_gps_s_to_calendar(time_gps_s) - _J2000) / np.timedelta64(1, "D")
    anomaly = np.radians(357.528 + 0.9856003 * days)
    mean_longitude_deg = 280.460 + 0.9856474 * days
    ecliptic_longitude = np.radians(mean_longitude_deg + 1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly))
    obliquity = np.radians(23.439 - 4e-7 * days)
    sine = np.sin(ecliptic_longitude)
    x, y, z = np.cos(ecliptic_longitude), np.cos(obliquity) * sine, np.sin(obliquity) * sine

    sidereal_angle = np.radians((280.46061837 + 360.98564736629 * days + np.asarray(lon_deg)) % 360)
    sine, cosine = np.sin(sidereal_angle), np.cos(sidereal_angle)
    east, meridian = y * cosine - x * sine, x * cosine + y * sine
    sine, cosine = np.sin(np.radians(lat_deg)), np.cos(np.radians(lat_deg))
    return np.stack(np.broadcast_arrays(east, z * cosine - meridian * sine, z * sine + meridian * cosine), axis=-1)
