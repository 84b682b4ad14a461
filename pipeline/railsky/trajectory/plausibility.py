"""Detects errors that affect a whole pose log: a wrong unit, sign convention or column order."""

import json

import numpy as np

from railsky.config.run_file import RunFile
from railsky.core.arrays import FloatArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError
from railsky.geodesy.directions import wrap_angle_deg
from railsky.geodesy.time_scales import format_utc
from railsky.trajectory.motion import Trajectory
from railsky.trajectory.pose_log import PoseLog
from railsky.trajectory.quality import MAX_SPEED_M_S

_CHECK = "heading"
_EXPECTED_SLIP_DEG = 3.0  # a rail vehicle has almost no sideslip
_MAX_SLIP_DEG = 6.0
_REVERSAL_WINDOW_M = 15.0
_MIN_TURNING_TIME_S = 60.0


def check_pose_plausibility(run: RunFile, trajectory: Trajectory, time_gps_s: FloatArray) -> Finding:
    """Compare heading with course, and speed with a train's maximum, at `time_gps_s`.

    Raise `InputError` if they disagree, with the [pose] setting that would fix it.
    """
    poses = trajectory.interpolate_poses(time_gps_s)
    if (speed_m_s := np.median(poses.speed_m_s)) > MAX_SPEED_M_S:
        raise InputError(
            run.pose.file,
            f"moves at {3.6 * speed_m_s:,.0f} km/h, which is implausible for a train.",
            f"Check the units of its time and position columns, and name them under [pose] in {run.path}.",
        )
    if not trajectory.has_heading:
        return Finding(_CHECK, "note", "The pose log has no heading, so the course over ground is used instead.")
    is_moving = poses.speed_m_s > 1
    if is_moving.sum() < 10:
        return Finding(_CHECK, "no evidence", "The train hardly moves, so its heading cannot be checked.")

    _reject_course_as_heading(run, trajectory, time_gps_s[is_moving])
    heading_deg, course_deg = poses.heading_deg[is_moving], poses.course_deg[is_moving]
    slip_deg = _compute_slip_deg(heading_deg, course_deg)
    if slip_deg > _EXPECTED_SLIP_DEG:
        residual_deg, cause, fix = min(_evaluate_hypotheses(run, trajectory.log, heading_deg, course_deg))
        if residual_deg < min(_EXPECTED_SLIP_DEG, slip_deg / 2):
            raise InputError(run.pose.file, f"{cause}.", f"Under [pose] in {run.path}, {fix}")
    if slip_deg > _MAX_SLIP_DEG:
        offset_deg = _estimate_offset_deg(heading_deg, course_deg) + run.pose.heading_offset_deg
        raise InputError(
            run.pose.file,
            f"has a heading that is {slip_deg:.0f} degrees off the direction in which the train moves.",
            "The heading must be the vehicle's, clockwise from true north. If it is off by a constant, set "
            f"heading_offset_deg = {offset_deg:.1f} under [pose] in {run.path}; otherwise export the log again, or "
            "leave the column out.",
        )
    return Finding(_CHECK, "passed", f"The heading follows the direction of travel to {slip_deg:.1f} degrees.")


def _reject_course_as_heading(run: RunFile, trajectory: Trajectory, time_gps_s: FloatArray) -> None:
    """A vehicle keeps its heading when it reverses, while a logged course over ground turns by 180 degrees."""
    poses, row_time_s = trajectory.interpolate_poses(time_gps_s), trajectory.log.time_gps_s
    for index in np.flatnonzero(np.diff(poses.pass_index) == 1):
        window_m = poses.distance_m[index] + np.array([-_REVERSAL_WINDOW_M, _REVERSAL_WINDOW_M])
        before, after = np.minimum(np.searchsorted(poses.distance_m, window_m), len(time_gps_s) - 1)
        first_row, last_row = np.searchsorted(row_time_s, time_gps_s[[before, after]])
        # During a gap in the log the vehicle may really have been turned.
        has_gap = (np.diff(row_time_s[max(first_row - 1, 0) : last_row + 1]) > _MIN_TURNING_TIME_S).any()
        if abs(wrap_angle_deg(poses.heading_deg[after] - poses.heading_deg[before])) > 150 and not has_gap:
            raise InputError(
                run.pose.file,
                f"has a heading that turns by 180 degrees where the train reverses, at "
                f"{format_utc(time_gps_s[index])}: "
                "it is the course over ground, not the vehicle's heading.",
                f"Under [pose] in {run.path}, set columns = {{ heading = false }}",
            )


def _compute_slip_deg(heading_deg: FloatArray, course_deg: FloatArray) -> float:
    """Return the 70th percentile of the sideslip angle, modulo 180 degrees because a vehicle may reverse."""
    return float(np.quantile(np.abs(wrap_angle_deg(2 * (heading_deg - course_deg))) / 2, 0.7))


def _estimate_offset_deg(heading_deg: FloatArray, course_deg: FloatArray) -> float:
    """Return the circular mean of course minus heading, modulo 180 degrees."""
    return float(np.angle(np.exp(2j * np.radians(course_deg - heading_deg)).mean(), deg=True) / 2)


def _evaluate_hypotheses(
    run: RunFile, log: PoseLog, heading_deg: FloatArray, course_deg: FloatArray
) -> list[tuple[float, str, str]]:
    """Return (residual sideslip after correction, cause, fix) for each common convention error."""
    offset_deg = run.pose.heading_offset_deg
    logged_deg = heading_deg - offset_deg
    other_sense = "clockwise" if run.pose.heading_sense == "counter-clockwise" else "counter-clockwise"
    lat_rad, lon_rad = np.radians(np.median(log.lat_deg)), np.radians(np.median(log.lon_deg))
    course_rad = np.radians(course_deg)
    swapped_deg = np.degrees(np.arctan2(np.cos(course_rad) * np.cos(lon_rad), np.sin(course_rad) / np.cos(lat_rad)))
    lat_column, lon_column = (json.dumps(log.columns.get(name, name)) for name in ("latitude", "longitude"))
    hypotheses = [
        (
            _compute_slip_deg(offset_deg - logged_deg, course_deg),
            f"has a heading that turns the wrong way: it is {other_sense}",
            f'set heading_sense = "{other_sense}"',
        ),
        (
            _compute_slip_deg(90 - logged_deg, course_deg),
            "has a heading that is counted from east towards north",
            f'set heading_sense = "{other_sense}" and heading_offset_deg = 90',
        ),
        (
            _compute_slip_deg(heading_deg, swapped_deg),
            "seems to have latitude and longitude swapped: only then does its heading follow the track",
            f"set columns = {{ latitude = {lon_column}, longitude = {lat_column} }}",
        ),
    ]
    if np.abs(wrap_angle_deg(logged_deg)).max() <= 2 * np.pi:
        residual_deg = _compute_slip_deg(np.degrees(wrap_angle_deg(logged_deg)) + offset_deg, course_deg)
        hypotheses.append((residual_deg, "has its attitude in radians", 'set angle_unit = "rad"'))
    return hypotheses
