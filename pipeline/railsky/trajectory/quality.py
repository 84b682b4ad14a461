"""Detects the intervals in which a pose log is unreliable."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.quality_flags import QualityFlag
from railsky.geodesy.directions import wrap_angle_deg
from railsky.trajectory.motion import Trajectory
from railsky.trajectory.pose_log import Fix, PoseLog
from railsky.trajectory.resampling import MAX_GAP_S, resample_maximum

MAX_SIGMA_M = 2.0
_MAX_HDOP = 6.0
# The threshold on the attitude's standard deviation is twice the log's median, clipped to this range. The worst
# accepted value widens the whole run's edge margin, so a short poor interval of a good log is better rated unknown.
_ATTITUDE_SIGMA_LIMITS_DEG = (1.0, 2.5)
MAX_SPEED_M_S = 140.0
_MAX_ACCELERATION_M_S2 = 6.0  # twice the deceleration of an emergency stop, to allow for noise
_MIN_DRIFT_ONSET_M_S = 3.0  # velocity change within one second in an emergency stop
_MAX_JUMP_M = 2.0
_MAX_ROLL_DEG, _MAX_PITCH_DEG, _MAX_SLIP_DEG = 20.0, 30.0, 20.0
_MAX_EXCURSION_S = 120.0
_DRIFT_PER_M = 0.05  # a jump may correct a drift that accumulated at this rate


@dataclass(frozen=True, eq=False)
class PoseFaults:
    """The time intervals in which each pose quality flag applies."""

    intervals_gps_s: dict[QualityFlag, FloatArray]  # (interval, 2), open at both ends
    attitude_sigma_deg: tuple[FloatArray, FloatArray] | None = None  # row times in GPS seconds, and stated values

    def get_attitude_error_deg(self, time_gps_s: FloatArray) -> float:
        """Return twice the largest stated attitude deviation at the unflagged times of `time_gps_s`; 0 if none."""
        if self.attitude_sigma_deg is None:
            return 0.0
        trusted_s = time_gps_s[self.get_flags(time_gps_s) == 0]
        return 2 * float(np.nanmax(resample_maximum(trusted_s, *self.attitude_sigma_deg, np.inf), initial=0))

    def get_flags(self, time_gps_s: FloatArray) -> IntArray:
        """Return the bitwise OR of the quality flags at each of `time_gps_s`."""
        flags = np.zeros(len(time_gps_s), np.uint16)
        for flag, intervals in self.intervals_gps_s.items():
            flags[_is_in_intervals(time_gps_s, intervals)] |= flag.value
        return flags


def detect_pose_faults(trajectory: Trajectory) -> PoseFaults:
    """Flag gaps, missing fixes, poor stated accuracy and physically impossible motion in the pose log."""
    log = trajectory.log
    time_s, all_false = log.time_gps_s, np.zeros(len(log.time_gps_s), bool)
    no_fix = all_false if log.fix is None else (log.fix == Fix.NONE) | (log.fix == Fix.DEAD_RECKONED)
    attitude_sigma_deg = log.get_attitude_sigma_deg()
    attitudes = [column for column in (log.heading_deg, log.pitch_deg, log.roll_deg) if column is not None]
    logged_s = [time_s, *(time_s[np.isfinite(column)] for column in attitudes if np.isfinite(column).any())]
    stated = {
        QualityFlag.POSE_GAP: np.concatenate([_find_gaps(times, time_s[0], time_s[-1]) for times in logged_s]),
        QualityFlag.POSE_FIX: _find_affected_intervals(time_s, no_fix),
        QualityFlag.POSE_ACCURACY: _find_affected_intervals(time_s, _find_inaccurate_positions(log, no_fix)),
    }
    intervals_gps_s = stated | {
        QualityFlag.POSE_MOTION: _detect_impossible_motion(trajectory, np.concatenate([*stated.values()])),
        QualityFlag.POSE_ATTITUDE: _find_affected_intervals(
            time_s, _find_inaccurate_attitudes(log, attitude_sigma_deg)
        ),
    }
    return PoseFaults(intervals_gps_s, None if attitude_sigma_deg is None else (time_s, attitude_sigma_deg))


def _find_inaccurate_positions(log: PoseLog, no_fix: BoolArray) -> BoolArray:
    """Return the rows whose position is stated to be inaccurate, or lacks a quality that the other rows have."""
    time_s = log.time_gps_s
    fix = np.full(len(time_s), Fix.NOT_STATED) if log.fix is None else log.fix
    sigma_m = np.full(len(time_s), np.nan) if log.accuracy_m is None else log.accuracy_m
    # A standalone fix is metres off near obstacles, so it needs a stated accuracy.
    needs_sigma = fix == Fix.SINGLE
    if log.accuracy_m is not None or (fix >= Fix.SINGLE).any():
        needs_sigma |= fix == Fix.NOT_STATED
    if log.hdop is not None:
        needs_sigma |= (log.hdop > _MAX_HDOP) & ~no_fix
    # Accuracy may be logged at a lower rate than position.
    is_unstated = np.isnan(resample_maximum(time_s, time_s, sigma_m))
    return (needs_sigma & is_unstated) | (resample_maximum(time_s, time_s, sigma_m, np.inf) > MAX_SIGMA_M)


def _find_inaccurate_attitudes(log: PoseLog, sigma_deg: FloatArray | None) -> BoolArray:
    """Return the rows whose attitude is unaligned, stated to be inaccurate, or lacks the other rows' `sigma_deg`."""
    is_inaccurate = np.zeros(len(log.time_gps_s), bool)
    if log.is_unaligned is not None and any(angle is not None for angle in (log.heading_deg, log.roll_deg)):
        is_inaccurate |= log.is_unaligned
    if sigma_deg is not None:
        limit_deg = np.clip(2 * np.nanmedian(sigma_deg), *_ATTITUDE_SIGMA_LIMITS_DEG)
        is_inaccurate |= ~(resample_maximum(log.time_gps_s, log.time_gps_s, sigma_deg) <= limit_deg)
    return is_inaccurate


def _is_in_intervals(time_s: FloatArray, intervals: FloatArray) -> BoolArray:
    started_count = np.searchsorted(np.sort(intervals[:, 0]), time_s)
    return started_count > np.searchsorted(np.sort(intervals[:, 1]), time_s, "right")


def _find_gaps(logged_s: FloatArray, first_s: float, last_s: float) -> FloatArray:
    time_s = np.concatenate([[first_s], logged_s, [last_s]])
    before = np.flatnonzero(np.diff(time_s) > MAX_GAP_S)
    return np.stack([time_s[before], time_s[before + 1]], axis=-1)


def _find_affected_intervals(time_s: FloatArray, is_invalid: BoolArray) -> FloatArray:
    """Return the interval between the valid samples around each invalid run, where interpolation is affected."""
    first, after = np.flatnonzero(np.diff(is_invalid, prepend=False, append=False)).reshape(-1, 2).T
    padded_s = np.concatenate([[time_s[0] - 1], time_s, [time_s[-1] + 1]])
    return np.stack([padded_s[first], padded_s[after + 1]], axis=-1)


def _detect_impossible_motion(trajectory: Trajectory, stated: FloatArray) -> FloatArray:
    row_s = trajectory.log.time_gps_s
    sample_s = np.arange(row_s[0], row_s[-1] + 1e-3, 0.25)
    poses = trajectory.interpolate_poses(sample_s)
    slip_deg = np.abs(wrap_angle_deg(2 * (poses.heading_deg - poses.course_deg))) / 2  # reversing is not sideslip
    is_implausible = (np.abs(poses.roll_deg) > _MAX_ROLL_DEG) | (np.abs(poses.pitch_deg) > _MAX_PITCH_DEG)
    is_implausible |= (poses.speed_m_s > MAX_SPEED_M_S) | ((slip_deg > _MAX_SLIP_DEG) & (poses.speed_m_s > 1))

    position_m = np.stack([np.interp(sample_s, row_s, axis) for axis in trajectory.ecef_m.T], axis=-1)
    delta_v_m_s = np.zeros_like(position_m)  # mean velocity in the second after each sample minus that before
    delta_v_m_s[4:-4] = position_m[8:] - 2 * position_m[4:-4] + position_m[:-8]
    jumps_s, jumps_m = _detect_jumps(trajectory)
    # A jump or a gap also causes a velocity change up to a second away, where the log is valid.
    delta_v_m_s[_is_in_intervals(sample_s, np.concatenate([jumps_s, stated]) + np.array([-1.0, 1.0]))] = 0
    spikes_s = _find_affected_intervals(sample_s, np.linalg.norm(delta_v_m_s, axis=-1) > _MAX_ACCELERATION_M_S2)
    excursions = _find_excursions(trajectory, jumps_s, jumps_m, spikes_s, stated, (sample_s, delta_v_m_s))
    return np.concatenate([_find_affected_intervals(sample_s, is_implausible), spikes_s, excursions])


def _detect_jumps(trajectory: Trajectory) -> tuple[FloatArray, FloatArray]:
    """Return the position jumps relative to the median-filtered velocity: intervals (jump, 2), vectors (jump, 3)."""
    time_s = trajectory.log.time_gps_s
    step_s = np.diff(time_s)
    velocities = [np.diff(axis) / step_s for axis in trajectory.ecef_m.T]
    excess_m = np.stack([(axis - median_filter(axis, 5, mode="mirror")) * step_s for axis in velocities], axis=-1)
    allowed_m = _MAX_JUMP_M + _MAX_ACCELERATION_M_S2 / 4 * step_s**2
    rows = np.flatnonzero(np.einsum("ij,ij->i", excess_m, excess_m) > allowed_m**2)
    return np.stack([time_s[rows], time_s[rows + 1]], axis=-1), excess_m[rows]


def _find_excursions(
    trajectory: Trajectory,
    jumps_s: FloatArray,
    jumps_m: FloatArray,
    spikes_s: FloatArray,
    stated: FloatArray,
    velocity_changes: tuple[FloatArray, FloatArray],
) -> FloatArray:
    """Return the interval of each jump, extended over the adjacent part of the log that is smooth but displaced."""
    intervals, next_index = [*jumps_s], 0
    is_explained = _is_in_intervals(jumps_s[:, 0], stated + np.array([-1.0, 1.0]))
    for index, (start_s, end_s) in enumerate(jumps_s):
        if index < next_index:
            continue
        size_m = np.linalg.norm(jumps_m[index])
        following = slice(index, np.searchsorted(jumps_s[:, 0], start_s + _MAX_EXCURSION_S))
        cancelling = np.flatnonzero(np.linalg.norm(np.cumsum(jumps_m[following], axis=0), axis=-1) < size_m / 3)
        onsets_s = spikes_s[(spikes_s[:, 0] < start_s) & (spikes_s[:, 0] > start_s - _MAX_EXCURSION_S), 0]
        if len(cancelling):
            next_index = index + cancelling[0] + 1
            intervals.append([start_s, jumps_s[next_index - 1, 1]])
        elif is_explained[index]:
            continue
        elif len(onsets_s):
            intervals.append([onsets_s[-1], end_s])
        else:
            drift_m = trajectory.interpolate_distance_m([start_s, end_s]) + np.array([-size_m / _DRIFT_PER_M, size_m])
            earliest_s, after_s = np.interp(drift_m, trajectory.distance_m, trajectory.log.time_gps_s)
            intervals.append([_estimate_drift_onset_s(*velocity_changes, earliest_s, start_s, jumps_m[index]), after_s])
    return np.reshape(intervals, (-1, 2))


def _estimate_drift_onset_s(
    sample_s: FloatArray, delta_v_m_s: FloatArray, earliest_s: float, jump_s: float, jump_m: FloatArray
) -> float:
    """Return the time of the first implausible velocity change that the jump cancels, or else `earliest_s`."""
    samples = slice(*np.searchsorted(sample_s, [earliest_s, jump_s]))
    # Subtract the running median, because real curves and braking last for seconds.
    abrupt_m_s = delta_v_m_s[samples] - median_filter(delta_v_m_s[samples], (25, 1), mode="mirror")
    residual_m = np.linalg.norm(abrupt_m_s * (jump_s - sample_s[samples, None]) + jump_m, axis=-1)
    is_onset = (np.linalg.norm(abrupt_m_s, axis=-1) > _MIN_DRIFT_ONSET_M_S) & (residual_m < np.linalg.norm(jump_m) / 4)
    return float(sample_s[samples][is_onset][0]) - 0.5 if is_onset.any() else earliest_s
