"""Satellite directions at survey time, which a mask source stores beside its masks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from railsky.core.arrays import FloatArray, IntArray
from railsky.geodesy.directions import convert_enu_to_angles
from railsky.geodesy.wgs84 import compute_look_directions_enu
from railsky.gnss.orbits import Orbits
from railsky.store.schema import Array, Arrays

_KNOT_INTERVAL_S = 10  # linear interpolation over this interval is off by metres at a range of 20,000 km


@dataclass(frozen=True, eq=False)
class SatelliteGeometry:
    """The orbits sampled around the times of some positions: a compact form of their satellite directions."""

    time_gps_s: FloatArray  # (position,)
    observers: tuple[FloatArray, ...]  # latitude and longitude in degrees and height in metres, each (position,)
    knots_gps_s: FloatArray
    knots_ecef_m: FloatArray  # (knot, satellite, 3)

    @classmethod
    def from_orbits(cls, orbits: Orbits | None, planned: Arrays, rows: IntArray) -> Self:
        """Sample `orbits` for the positions `rows` of the `planned` arrays."""
        time_gps_s = planned[Array.TIME_GPS_S][rows]
        previous_s = np.unique(time_gps_s // _KNOT_INTERVAL_S) * _KNOT_INTERVAL_S
        knots_s = np.union1d(previous_s, previous_s + _KNOT_INTERVAL_S)
        knots_ecef_m = orbits.compute_positions_ecef_m(knots_s) if orbits else np.empty((len(knots_s), 0, 3))
        observers = tuple(planned[array][rows] for array in (Array.LAT_DEG, Array.LON_DEG, Array.HEIGHT_M))
        return cls(time_gps_s, observers, knots_s, knots_ecef_m)

    def compute_directions_enu(self) -> FloatArray:
        """Return unit vectors of shape (position, satellite, 3), NaN below the horizon."""
        previous = np.searchsorted(self.knots_gps_s, self.time_gps_s, "right") - 1
        weight = ((self.time_gps_s - self.knots_gps_s[previous]) / _KNOT_INTERVAL_S)[:, None, None]
        ecef_m = self.knots_ecef_m[previous] * (1 - weight) + self.knots_ecef_m[previous + 1] * weight
        directions_enu = compute_look_directions_enu(ecef_m, *self.observers)
        return np.where(directions_enu[..., 2:] > 0, directions_enu, np.nan)


def write_satellite_angles(arrays: Arrays, directions_enu: FloatArray) -> None:
    """Fill the azimuth and elevation in the chunk arrays `arrays`, quantised to 1/1024 degree for compression."""
    if directions_enu.size:
        azimuth_deg, elevation_deg = convert_enu_to_angles(directions_enu)
        arrays[Array.SATELLITE_AZIMUTH_DEG][:] = np.round(azimuth_deg * 1024) / 1024
        arrays[Array.SATELLITE_ELEVATION_DEG][:] = np.round(elevation_deg * 1024) / 1024
