"""Estimates a clock from stops and starts, where near-field optical flow is proportional to the logged speed."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from railsky.alignment.time_sync.clock_fit import ClockFit, ClockModel
from railsky.alignment.visual_odometry.measurements import FlowMagnitudes
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.trajectory.motion import Trajectory
from railsky.trajectory.rotations import compute_row_interval_s, is_logged

_MAX_OFFSET_S = 20.0
_OFFSETS_S = np.arange(-_MAX_OFFSET_S, _MAX_OFFSET_S, 0.05)
_INTERVAL_S = 0.4
_MOVING_S, _STATIONARY_S = 3.5, 2.5  # the scene depth is constant over so short a distance
_MAX_STATIONARY_M_S, _MIN_MOVING_M_S = 0.25, 0.8
_MIN_R_SQUARED, _MIN_FLOW_DEG = 0.93, 0.5
_MAX_DISAGREEMENT_S, _SIGMA_S, _SYSTEMATIC_ERROR_S = 0.6, 0.06, 0.2


@dataclass(frozen=True)
class StopEvent:
    """The logged time at which the vehicle stops or starts."""

    time_gps_s: float
    is_start: bool


def find_stop_events(time_gps_s: FloatArray, trajectory: Trajectory) -> list[StopEvent]:
    """Return the first and last clean stop or start around a video's `time_gps_s`; none unless there are two."""
    grid_s = np.arange(time_gps_s[0] - _MAX_OFFSET_S, time_gps_s[-1] + _MAX_OFFSET_S, 0.1)
    is_stationary = trajectory.interpolate_poses(grid_s).speed_m_s < _MAX_STATIONARY_M_S
    events = []
    for index in np.flatnonzero(np.diff(is_stationary)):
        direction = 1 if is_stationary[index] else -1
        time_s = grid_s[index] + direction * np.array([_MOVING_S, -_STATIONARY_S / 2, -_STATIONARY_S])
        moving_m_s, *stationary_m_s = trajectory.interpolate_poses(time_s).speed_m_s
        if (
            is_logged(trajectory, time_s).all()
            and moving_m_s > _MIN_MOVING_M_S
            and max(stationary_m_s) < _MAX_STATIONARY_M_S
        ):
            events.append(StopEvent(float(grid_s[index]), direction > 0))
    during = [event for event in events if time_gps_s[0] + _MOVING_S < event.time_gps_s < time_gps_s[-1] - _MOVING_S]
    events = during if len(during) > 1 else events
    return [events[0], events[-1]] if len(events) > 1 else []


def select_stop_frames(events: list[StopEvent], time_gps_s: FloatArray) -> IntArray:
    """Return the indices of regularly spaced frames within the search range of `events`."""
    range_s = _MAX_OFFSET_S + _MOVING_S
    near = np.flatnonzero(np.any([np.abs(time_gps_s - event.time_gps_s) < range_s for event in events], axis=0))
    return near[np.unique(np.floor((time_gps_s[near] - time_gps_s[0]) / _INTERVAL_S + 0.01), return_index=True)[1]]


def fit_stops(flow: FlowMagnitudes, events: list[StopEvent], trajectory: Trajectory) -> ClockFit | None:
    """Return the offset on which both `events` agree, or None. A passing train can mimic a single event."""
    first_s, second_s = (_find_matching_offsets_s(flow, event, trajectory) for event in events)
    pairs_s = [(one, other) for one in first_s for other in second_s if abs(one - other) < _MAX_DISAGREEMENT_S]
    if not pairs_s:
        return None
    one_s, other_s = min(pairs_s, key=lambda pair: abs(sum(pair)))
    model = ClockModel(events[0].time_gps_s, (one_s + other_s) / 2, max(_SIGMA_S, abs(one_s - other_s) / 2))
    other_peaks_s = tuple(sum(pair) / 2 for pair in pairs_s if pair != (one_s, other_s))
    systematic_error_s = _SYSTEMATIC_ERROR_S + compute_row_interval_s(trajectory) / 2
    return ClockFit(
        model, None, systematic_error_s, min(other_peaks_s, key=abs, default=None), other_peaks_s=other_peaks_s
    )


def _find_matching_offsets_s(flow: FlowMagnitudes, event: StopEvent, trajectory: Trajectory) -> list[float]:
    """Return the offsets at which the flow follows the logged travel around `event`."""
    start_s, end_s = flow.start_gps_s + _OFFSETS_S[:, None], flow.end_gps_s + _OFFSETS_S[:, None]
    moving_s = ((start_s + end_s) / 2 - event.time_gps_s) * (1 if event.is_start else -1)
    used = (moving_s > -_STATIONARY_S) & (moving_s < _MOVING_S)
    travel_m = (trajectory.interpolate_distance_m(end_s) - trajectory.interpolate_distance_m(start_s)) * used
    flow_deg = flow.flow_deg * used

    def compute_row_mean(values: FloatArray, where: BoolArray) -> FloatArray:
        count = np.maximum(where.sum(axis=1, keepdims=True), 1)
        return np.asarray(np.sum(values * where, axis=1, keepdims=True) / count)

    # Cloud drift sets a floor on the flow, which hides the slowest travel.
    drift_deg = compute_row_mean(flow_deg, used & (moving_s < -1))
    flow_deg_per_m = compute_row_mean(flow_deg, moving_s > 1) / (compute_row_mean(travel_m, moving_s > 1) + 1e-9)
    expected_deg = np.maximum(travel_m * flow_deg_per_m, drift_deg)
    variance = compute_row_mean((flow_deg - compute_row_mean(flow_deg, used)) ** 2, used)
    r_squared = 1 - (compute_row_mean((flow_deg - expected_deg) ** 2, used) / (variance + 1e-9))[:, 0]
    r_squared *= used.sum(axis=1) > 0.8 * (_MOVING_S + _STATIONARY_S) / _INTERVAL_S
    r_squared *= flow_deg.max(axis=1, initial=0) > np.maximum(_MIN_FLOW_DEG, 4 * drift_deg[:, 0])
    is_peak = r_squared == maximum_filter1d(r_squared, 161)
    return [float(offset_s) for offset_s in _OFFSETS_S[is_peak & (r_squared > _MIN_R_SQUARED)]]
