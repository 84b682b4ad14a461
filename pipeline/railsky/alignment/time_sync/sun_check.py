"""Checks date, time of day and location by comparing the measured with the predicted sun position."""

from datetime import timedelta

import numpy as np

from railsky.alignment.extrinsics.directions import SunTrack, compute_angle_deg
from railsky.config.run_file import RunFile
from railsky.core.arrays import FloatArray, IntArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError
from railsky.geodesy.directions import convert_enu_to_angles
from railsky.geodesy.time_scales import convert_gps_s_to_calendar, format_utc
from railsky.gnss.sun import compute_sun_direction_enu

SUN = "sun"
_MIN_DETECTION_COUNT = 6
_CLUSTER_RADIUS_DEG = 4.0
_MIN_DISTANCE_M = 250.0  # the direction of a lamp or a reflection changes within this distance
_MIN_ROTATION_DEG, _MAX_PAIR_INTERVAL_S = 1.5, 120.0
_SUN_S_PER_DEG = 240
_MATCH_TOLERANCE_DEG = 6.0
_HOUR_ERROR_THRESHOLD_DEG, _ERROR_THRESHOLD_DEG = 11.0, 15.0


def evaluate_sun(run: RunFile, sun: SunTrack) -> list[Finding]:
    """Return the finding for the sun, whose track is already corrected for clock and mount.

    Raises:
        InputError: A source fixed in the sky is far from the predicted sun. The message gives a time that fits.
    """
    if sun.is_consistent:
        error_deg = np.ceil(np.median(sun.error_deg[sun.error_deg < sun.tolerance_deg]))
        return [Finding(SUN, "passed", f"The sun is within {error_deg:.0f}° of its place for this date and time.")]
    unchecked = "so the date and the time of day stand unchecked."
    inliers = _find_fixed_detections(sun)
    if inliers is None:
        return [Finding(SUN, "no evidence", f"The sun is not plainly seen for long enough, {unchecked}")]
    row = inliers[len(inliers) // 2]
    time_s, lat_deg, lon_deg = sun.time_gps_s[row], sun.poses.lat_deg[row], sun.poses.lon_deg[row]
    azimuth_deg, elevation_deg = convert_enu_to_angles(np.stack([sun.measured_enu[row], sun.predicted_enu[row]]))
    cause = (
        f"the sun is at azimuth {azimuth_deg[0]:.0f}°, elevation {elevation_deg[0]:.0f}° in the video, but at "
        f"{format_utc(time_s)} it is predicted at {azimuth_deg[1]:.0f}°, {elevation_deg[1]:.0f}°."
    )

    def compute_residual_deg(shifts_s: FloatArray) -> FloatArray:
        return compute_angle_deg(compute_sun_direction_enu(time_s + shifts_s, lat_deg, lon_deg), sun.measured_enu[row])

    tolerance_deg, error_deg = _MATCH_TOLERANCE_DEG + sun.cant_deg, np.median(sun.error_deg[inliers]) - sun.cant_deg
    for hours in (np.arange(-11.0, 13), np.arange(-11.5, 12)):  # most zones are whole hours
        if (
            residual_deg := compute_residual_deg(-3600 * hours)
        ).min() < tolerance_deg and error_deg > _HOUR_ERROR_THRESHOLD_DEG:
            raise InputError(run.path, cause, _format_time_zone_fix(run, float(hours[residual_deg.argmin()])))
    if error_deg < _ERROR_THRESHOLD_DEG:
        return [Finding(SUN, "no evidence", f"The sun is neither in its place nor clearly out of it, {unchecked}")]
    fix = "Check the date and time of the video and of the pose log, and that latitude and longitude are not swapped."
    if (residual_deg := compute_residual_deg(days_s := 86_400.0 * np.arange(-182, 183))).min() < tolerance_deg:
        # Each solar declination occurs twice a year.
        is_minimum = (residual_deg <= np.roll(residual_deg, 1)) & (residual_deg < np.roll(residual_deg, -1))
        best_s = days_s[is_minimum & (residual_deg < tolerance_deg)]
        months = dict.fromkeys(f"{day:%B}" for day in convert_gps_s_to_calendar(time_s + best_s).tolist())
        fix = f"It fits a date in or near {' or '.join(months)}. {fix}"
    raise InputError(run.path, cause, fix)


def _find_fixed_detections(sun: SunTrack) -> IntArray | None:
    """Return the indices of detections that stay fixed in ENU over a long distance while the vehicle turns."""
    if len(sun.time_gps_s) < _MIN_DETECTION_COUNT:
        return None
    interval_s = np.abs(sun.time_gps_s[:, None] - sun.time_gps_s)
    enu_deg, image_deg = (compute_angle_deg(rays[:, None], rays) for rays in (sun.measured_enu, sun.measured_vehicle))
    is_neighbour = enu_deg < _CLUSTER_RADIUS_DEG + sun.cant_deg + interval_s / _SUN_S_PER_DEG
    inliers = np.flatnonzero(is_neighbour[is_neighbour.sum(axis=1).argmax()])
    if (
        len(inliers) < max(_MIN_DETECTION_COUNT, 0.7 * len(is_neighbour))
        or np.ptp(sun.poses.distance_m[inliers]) < _MIN_DISTANCE_M
    ):
        return None
    # A reflection on the dome rotates with the vehicle.
    has_rotated = (interval_s < _MAX_PAIR_INTERVAL_S) & (image_deg > _MIN_ROTATION_DEG)
    fixed_count = np.sum(has_rotated & (enu_deg < image_deg / 2))
    return inliers if fixed_count >= max(2 * _MIN_DETECTION_COUNT, 0.6 * has_rotated.sum()) else None


def _format_time_zone_fix(run: RunFile, hours: float) -> str:
    zone = f"{'+' if hours > 0 else '-'}{int(abs(hours)):02}:{int(abs(hours) % 1 * 60):02}"
    relation = "ahead of" if hours > 0 else "behind"
    lines = [f"It fits if the times are {abs(hours):g} h {relation} UTC, as a local time would be."]
    if run.pose.utc_offset is None and run.pose.time_scale != "gps":
        lines += ["In [pose], set", f'utc_offset = "{zone}"']
    else:
        lines.append("Correct the times of the pose log by that much.")
    for config in run.video:
        if config.start:
            start = (config.start - timedelta(hours=hours)).isoformat(timespec="milliseconds")
            lines += [f"In the [[video]] table of {config.file.name}, set", f'start = "{start}"']
    return "\n".join(lines)
