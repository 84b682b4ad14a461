"""Derives the vehicle's motion from a pose log: distance, course, passes and the pose at any time."""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from numpy.typing import ArrayLike

from railsky.core.arrays import FloatArray, IntArray
from railsky.geodesy.directions import convert_enu_to_angles, wrap_angle_deg
from railsky.geodesy.wgs84 import compute_enu_from_ecef, convert_geodetic_to_ecef
from railsky.trajectory.pose_log import PoseLog

# The path is simplified to chords of at least this length, so that position noise at a standstill adds no distance and
# does not change the course.
_MIN_CHORD_M = 3.0
_SPEED_WINDOW_S = 0.5
_MIN_CURVE_DEG = 10.0


@dataclass(frozen=True, eq=False)
class Poses:
    """Interpolated poses. Quantities that the log lacks are zero, except the heading, which defaults to the course."""

    lat_deg: FloatArray
    lon_deg: FloatArray
    height_m: FloatArray
    distance_m: FloatArray  # travelled since the log began, in either direction
    speed_m_s: FloatArray
    course_deg: FloatArray
    heading_deg: FloatArray
    pitch_deg: FloatArray
    roll_deg: FloatArray
    pass_index: IntArray  # incremented at each reversal


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A pose log with its travelled distance and course over ground, for interpolation at any time."""

    log: PoseLog
    ecef_m: FloatArray  # (row, 3), on the ellipsoid
    distance_m: FloatArray  # (row,)
    _series: dict[str, tuple[FloatArray, FloatArray]]  # times and values, angles unwrapped
    _chord_ends_gps_s: FloatArray
    _chord_pass_index: IntArray
    _course: tuple[FloatArray, FloatArray]  # distances, and the unwrapped course without the reversals

    @property
    def has_heading(self) -> bool:
        """Whether the log has a heading of the vehicle's body."""
        return "heading_deg" in self._series

    @cached_property
    def has_tilt(self) -> bool:
        """Whether roll and pitch are measured. Curves are canted, so exact zeros through one are placeholders."""
        if "roll_deg" not in self._series or "pitch_deg" not in self._series:
            return False
        is_measured = self._series["roll_deg"][1].any() or self._series["pitch_deg"][1].any()
        return bool(is_measured or np.ptp(self._course[1]) < _MIN_CURVE_DEG)

    def interpolate_distance_m(self, time_gps_s: ArrayLike) -> FloatArray:
        """Return the distance travelled since the first row at each of `time_gps_s`."""
        return np.interp(np.asarray(time_gps_s, float), self.log.time_gps_s, self.distance_m)

    def interpolate_poses(self, time_gps_s: ArrayLike) -> Poses:
        """Interpolate linearly to the shape of `time_gps_s`. Times outside the log get its first or last pose."""
        time_s = np.asarray(time_gps_s, float)
        values = {name: np.interp(time_s, *series) for name, series in self._series.items()}
        zero, distance_m = np.zeros_like(time_s), self.interpolate_distance_m(time_s)
        pass_index = self._chord_pass_index[np.searchsorted(self._chord_ends_gps_s[:-1], time_s)]
        course_deg = (np.interp(distance_m, *self._course) + 180 * pass_index) % 360
        first_s, last_s = self.log.time_gps_s[[0, -1]]
        before_s = np.clip(time_s - _SPEED_WINDOW_S, first_s, last_s)
        after_s = np.clip(time_s + _SPEED_WINDOW_S, first_s, last_s)
        return Poses(
            lat_deg=values["lat_deg"],
            lon_deg=wrap_angle_deg(values["lon_deg"]),
            height_m=values.get("height_m", zero),
            distance_m=distance_m,
            speed_m_s=(self.interpolate_distance_m(after_s) - self.interpolate_distance_m(before_s))
            / np.maximum(after_s - before_s, 1e-6),
            course_deg=course_deg,
            heading_deg=values.get("heading_deg", course_deg) % 360,
            pitch_deg=wrap_angle_deg(values.get("pitch_deg", zero)),
            roll_deg=wrap_angle_deg(values.get("roll_deg", zero)),
            pass_index=pass_index,
        )


def build_trajectory(log: PoseLog) -> Trajectory:
    """Compute the travelled distance, the smoothed course and the reversals of `log`."""
    # Height is ignored: it is the noisiest coordinate, and a gradient of 4 % adds under 0.1 % of length.
    ecef_m = convert_geodetic_to_ecef(log.lat_deg, log.lon_deg)
    knots, distance_m = _divide_into_chords(ecef_m)
    if len(knots) < 2:
        knots = np.array([0, len(ecef_m) - 1])
    to_enu = compute_enu_from_ecef(log.lat_deg[knots[:-1]], log.lon_deg[knots[:-1]])
    chord_deg, _ = convert_enu_to_angles(np.einsum("kij,kj->ki", to_enu, np.diff(ecef_m[knots], axis=0)))
    chord_pass = np.concatenate([[0], np.cumsum(np.abs(wrap_angle_deg(np.diff(chord_deg))) > 90)])
    unreversed_deg = np.unwrap(chord_deg - 180 * chord_pass, period=360)
    smooth_deg = np.convolve(np.pad(unreversed_deg, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    midpoints_m = (distance_m[knots[:-1]] + distance_m[knots[1:]]) / 2
    ends_gps_s = log.time_gps_s[knots[1:]]
    return Trajectory(log, ecef_m, distance_m, _build_series(log), ends_gps_s, chord_pass, (midpoints_m, smooth_deg))


def _build_series(log: PoseLog) -> dict[str, tuple[FloatArray, FloatArray]]:
    series = {}
    for name in ("lat_deg", "lon_deg", "height_m", "heading_deg", "pitch_deg", "roll_deg"):
        values = getattr(log, name)
        if values is None or not (is_valid := np.isfinite(values)).any():
            continue
        time_s, values = (log.time_gps_s, values) if is_valid.all() else (log.time_gps_s[is_valid], values[is_valid])
        wraps = name.endswith("_deg") and np.ptp(values) > 180
        series[name] = time_s, np.unwrap(values, period=360) if wraps else np.ascontiguousarray(values, float)
    return series


@numba.njit(inline="always")
def _compute_dot(ecef_m: FloatArray, origin: int, first: int, second: int) -> float:
    """Return the dot product of the vectors from row `origin` to the rows `first` and `second`."""
    total_m2 = 0.0
    for axis in range(3):
        total_m2 += (ecef_m[first, axis] - ecef_m[origin, axis]) * (ecef_m[second, axis] - ecef_m[origin, axis])
    return total_m2


@numba.njit(cache=True)
def _divide_into_chords(ecef_m: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the rows at the ends of the chords, and each row's distance: its running maximum along its chord."""
    row_count = len(ecef_m)
    knots, distance_m = np.zeros(row_count, np.int64), np.zeros(row_count)
    knot_count = 1
    for row in range(1, row_count):
        start = knots[knot_count - 1]
        length_m = np.sqrt(_compute_dot(ecef_m, start, row, row))
        distance_m[row] = distance_m[start]
        if length_m >= _MIN_CHORD_M:
            for inner in range(start + 1, row + 1):
                along_m = min(_compute_dot(ecef_m, start, inner, row) / length_m, length_m)
                distance_m[inner] = max(distance_m[inner - 1], distance_m[start] + along_m)
            knots[knot_count] = row
            knot_count += 1
    if knot_count > 1:  # project the remaining rows onto the direction of the last chord
        before, last = knots[knot_count - 2], knots[knot_count - 1]
        length_m = distance_m[last] - distance_m[before]
        for row in range(last + 1, row_count):
            along_m = _compute_dot(ecef_m, before, row, last) / length_m
            distance_m[row] = max(distance_m[row - 1], distance_m[before] + along_m)
    return knots[:knot_count], distance_m
