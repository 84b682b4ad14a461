"""Position and attitude of the simulated train over time."""

from dataclasses import dataclass

import numpy as np
from pyproj import Geod

from railsky.core.arrays import FloatArray
from railsky.geodesy.time_scales import convert_calendar_to_gps_s
from railsky.simulation.scene import TrackAlignment
from railsky.simulation.spec import MotionProfile

RAIL_HEIGHT_M = 250.0
LOG_MARGIN_S = 25.0  # the pose log must overlap a video whose clock is offset by the leap seconds
_STEP_S = 0.01
_MAX_CANT_DEG, _CANT_PER_CURVATURE = 5.5, 0.45
# Wavelength (m), roll and pitch amplitude (deg). Sway depends on distance, so it stops at a standstill.
_SWAY = np.array([(900 / 13, 0.35, 0.1), (900 / 31, 0.2, 0.12), (900 / 53, 0.1, 0.06)])


@dataclass(frozen=True, eq=False)
class VehicleStates:
    """States of the camera, which is also the reference point of the pose log. Arrays have shape (state,)."""

    time_gps_s: FloatArray
    along_m: FloatArray
    distance_m: FloatArray  # travelled since the first frame, in either direction
    position_m: FloatArray  # (state, 3) in the scene
    lat_deg: FloatArray
    lon_deg: FloatArray
    heading_deg: FloatArray
    pitch_deg: FloatArray
    roll_deg: FloatArray


class Drive:
    """The track alignment and the camera's motion, integrated from a motion profile."""

    def __init__(self, journey: MotionProfile, camera_height_m: float) -> None:
        self.journey, self._camera_height_m = journey, camera_height_m
        self.start_gps_s = float(convert_calendar_to_gps_s(journey.start_utc, "utc"))
        self.duration_s = float(journey.speeds[-1][0])
        self._elapsed_s = np.arange(-LOG_MARGIN_S, self.duration_s + LOG_MARGIN_S + _STEP_S, _STEP_S)
        steps_m = np.interp(self._elapsed_s - _STEP_S / 2, *np.transpose(journey.speeds)) * _STEP_S
        self._along_m = journey.start_m + _subtract_origin_value(self._elapsed_s, np.cumsum(steps_m))
        self._distance_m = _subtract_origin_value(self._elapsed_s, np.cumsum(np.abs(steps_m)))
        grid_m = np.arange(np.floor(self._along_m.min(initial=0)) - 500, self._along_m.max() + 500, dtype=float)
        bearing_change_deg = _subtract_origin_value(grid_m, np.cumsum(self._interpolate_curvature(grid_m - 0.5)) / 100)
        self.line = TrackAlignment(journey.bearing_deg + bearing_change_deg, grid_m[0])

    def compute_states(self, elapsed_s: FloatArray) -> VehicleStates:
        """Return the states at `elapsed_s` seconds after the first frame, including cant and sway."""
        along_m = np.interp(elapsed_s, self._elapsed_s, self._along_m)
        phase = 2 * np.pi * along_m[:, None] / _SWAY[:, 0]
        roll_deg = np.clip(_CANT_PER_CURVATURE * self._interpolate_curvature(along_m), -_MAX_CANT_DEG, _MAX_CANT_DEG)
        roll_deg += np.sin(phase) @ _SWAY[:, 1]
        roll = np.radians(roll_deg)
        right_m, up_m = self._camera_height_m * np.sin(roll), self._camera_height_m * np.cos(roll)
        position_m = self.line.compute_points_enu_m(along_m, right_m, up_m)
        return VehicleStates(
            self.start_gps_s + elapsed_s,
            along_m,
            np.interp(elapsed_s, self._elapsed_s, self._distance_m),
            position_m,
            *self.convert_to_geodetic(position_m),
            heading_deg=self.line.interpolate_bearing_deg(along_m) % 360,
            pitch_deg=np.cos(phase + 1) @ _SWAY[:, 2],
            roll_deg=roll_deg,
        )

    def convert_to_geodetic(self, position_m: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Convert scene positions (n, 3) to latitude and longitude (plate carrée, so north is true)."""
        lat_deg, lon_deg, step_deg = self.journey.lat_deg, self.journey.lon_deg, 1e-3
        geod = Geod(ellps="WGS84")
        north_m = geod.inv(lon_deg, lat_deg, lon_deg, lat_deg + step_deg)[2]
        east_m = geod.inv(lon_deg, lat_deg, lon_deg + step_deg, lat_deg)[2]
        east_deg = position_m[:, 0] * step_deg / east_m
        return lat_deg + position_m[:, 1] * step_deg / north_m, (lon_deg + east_deg + 180) % 360 - 180

    def _interpolate_curvature(self, along_m: FloatArray) -> FloatArray:
        return np.interp(along_m, *np.transpose(self.journey.curves))


def _subtract_origin_value(axis: FloatArray, values: FloatArray) -> FloatArray:
    return values - np.interp(0, axis, values)
