"""The vehicle's relative rotation between two times, from its pose log."""

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray
from railsky.geodesy.directions import wrap_angle_deg
from railsky.trajectory.motion import Trajectory

_MAX_GAP_S = 2.5


def compute_row_interval_s(trajectory: Trajectory) -> float:
    """Return the median sampling interval of the pose log."""
    return float(np.median(np.diff(trajectory.log.time_gps_s[:10_000])))


def is_logged(trajectory: Trajectory, time_gps_s: FloatArray) -> BoolArray:
    """Return whether each of `time_gps_s` lies within the log and outside its gaps."""
    rows_s = trajectory.log.time_gps_s
    after = np.clip(np.searchsorted(rows_s, time_gps_s), 1, len(rows_s) - 1)
    before_s, after_s = rows_s[after - 1], rows_s[after]
    return (before_s <= time_gps_s) & (time_gps_s <= after_s) & (after_s - before_s <= _MAX_GAP_S)


def compute_logged_rotations_deg(trajectory: Trajectory, start_gps_s: FloatArray, end_gps_s: FloatArray) -> FloatArray:
    """Return small-angle rotation vectors about forward, right and down, shape (..., 3); NaN where not logged."""
    time_s = np.stack([start_gps_s, end_gps_s])
    poses = trajectory.interpolate_poses(time_s)
    # The course changes by 180 degrees at a reversal, but the vehicle's heading does not.
    heading_deg = poses.heading_deg if trajectory.has_heading else poses.course_deg - 180 * poses.pass_index
    d_yaw, d_pitch, d_roll = (
        wrap_angle_deg(angle[1] - angle[0]) for angle in (heading_deg, poses.pitch_deg, poses.roll_deg)
    )
    pitch_rad, roll_rad = np.radians(poses.pitch_deg.mean(axis=0)), np.radians(poses.roll_deg[0] + d_roll / 2)
    rotations_deg = np.stack(
        [
            d_roll - np.sin(pitch_rad) * d_yaw,
            np.cos(roll_rad) * d_pitch + np.sin(roll_rad) * np.cos(pitch_rad) * d_yaw,
            np.cos(roll_rad) * np.cos(pitch_rad) * d_yaw - np.sin(roll_rad) * d_pitch,
        ],
        axis=-1,
    )
    if not trajectory.has_tilt:
        rotations_deg[..., :2] = np.nan
    rotations_deg[~is_logged(trajectory, time_s).all(axis=0)] = np.nan
    return rotations_deg
