"""Resamples the masks' line-of-sight states to the receiver's epochs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.gnss.observations import Observations

_MIN_INTERVAL_S = 0.5  # C/N0 is an average over about a second, so faster epochs add nothing
_MAX_GAP_INTERVALS = 2.5  # intervals, and at least seconds: one dropped epoch is no outage
# The averaging window of a C/N0 value, and the fraction of it in which the LOS state may differ (masts, wires).
_BEFORE_S, _AFTER_S, _TOLERANCE = 1.5, 0.5, 0.2
# Reacquisition time: a minimum, an increment per second of the longest blockage, and a maximum.
_REACQUISITION_MIN_S, _REACQUISITION_PER_S, _REACQUISITION_MAX_S = 5.0, 1.0, 30.0
_SETTLING_S = 2.0  # C/N0 is biased low for this long after reacquisition


@dataclass(frozen=True, eq=False)
class EpochTable:
    """C/N0 and LOS state with shape (epoch, satellite), for satellites that are above the horizon at some epoch."""

    time_gps_s: FloatArray
    interval_s: float
    is_missing: BoolArray  # (epoch,); many receivers log no epoch while they track nothing
    systems: np.ndarray
    cn0_dbhz: FloatArray
    elevation_deg: FloatArray
    clear: BoolArray
    blocked: BoolArray
    is_reacquiring: BoolArray  # after a blockage


def find_nearest_index(ascending: FloatArray, values: FloatArray) -> IntArray:
    """Return the index of the element of `ascending` that is nearest to each of `values`."""
    return np.searchsorted((ascending[1:] + ascending[:-1]) / 2, values)


def is_logging(observations: Observations, time_gps_s: FloatArray, tolerance_s: float = 0.0) -> BoolArray:
    """Return whether each time lies within `tolerance_s` of an observation file's time span."""
    spans = observations.spans_gps_s or [(observations.time_gps_s[0], observations.time_gps_s[-1])]
    return np.any(
        [(time_gps_s >= first - tolerance_s) & (time_gps_s <= last + tolerance_s) for first, last in spans], axis=0
    )


def build_epoch_table(
    observations: Observations,
    time_gps_s: FloatArray,
    satellites: Sequence[str],
    elevation_deg: FloatArray,
    los: BoolArray,
    valid: BoolArray,
) -> EpochTable:
    """Return the epochs that span the positions. The parameters are those of `assess_signal`."""
    epoch_gps_s, rows, interval_s = _build_timeline(observations, time_gps_s[0], time_gps_s[-1])
    nearest = find_nearest_index(time_gps_s, epoch_gps_s)
    elevations_deg = elevation_deg[nearest].astype(np.float32)
    columns: list[int] = np.flatnonzero((elevations_deg > 0).any(axis=0)).tolist()
    observed_columns = {name: column for column, name in enumerate(observations.satellites)}

    # Nearest-neighbour interpolation in time, so that a position's state holds during a standstill.
    edges_s = np.concatenate([time_gps_s[:1] - 1e3, (time_gps_s[1:] + time_gps_s[:-1]) / 2, time_gps_s[-1:] + 1e3])
    durations_s = np.diff(edges_s)
    window_s = np.stack([epoch_gps_s - _BEFORE_S, epoch_gps_s + _AFTER_S])

    def holds_in_window(state: BoolArray) -> BoolArray:
        start_s, end_s = np.interp(window_s, edges_s, np.append(0, np.cumsum(durations_s * state)))
        return state[nearest] & (end_s - start_s >= (1 - _TOLERANCE) * (_BEFORE_S + _AFTER_S))

    shape = (len(epoch_gps_s), len(columns))
    cn0_dbhz = np.full(shape, np.nan, np.float32)
    clear, blocked, is_reacquiring = np.zeros((3, *shape), bool)
    for index, column in enumerate(columns):
        if satellites[column] in observed_columns:
            cn0_dbhz[rows >= 0, index] = observations.cn0_dbhz[:, observed_columns[satellites[column]]][rows[rows >= 0]]
        is_up, is_los = elevations_deg[:, column] > 0, los[:, column] & valid
        clear[:, index], blocked[:, index] = is_up & holds_in_window(is_los), is_up & holds_in_window(valid & ~is_los)
        is_reacquiring[:, index] = _detect_reacquisition(epoch_gps_s, np.isfinite(cn0_dbhz[:, index]), clear[:, index])
    systems = np.array([satellites[column][0] for column in columns], "U1")
    return EpochTable(
        epoch_gps_s, interval_s, rows < 0, systems, cn0_dbhz, elevations_deg[:, columns], clear, blocked, is_reacquiring
    )


def _build_timeline(observations: Observations, start_s: float, end_s: float) -> tuple[FloatArray, IntArray, float]:
    """Return epoch times, their observation rows (-1 for a missing epoch) and the median interval."""
    ticks = np.round(observations.time_gps_s * 100) // (_MIN_INTERVAL_S * 100)
    rows = np.unique(ticks, return_index=True)[1]
    observed_s = observations.time_gps_s[rows]
    interval_s = float(np.median(np.diff(observed_s))) if len(rows) > 1 else 1.0
    step_s = max(interval_s, 1.0)

    bounds_s = np.concatenate([[-np.inf], observed_s, [np.inf]])
    grid_s = np.arange(start_s, end_s + step_s, step_s)
    after = bounds_s.searchsorted(grid_s)
    since_s, until_s = grid_s - bounds_s[after - 1], bounds_s[after] - grid_s
    is_missing = (since_s + until_s > _MAX_GAP_INTERVALS * step_s) & (np.minimum(since_s, until_s) >= step_s / 2)
    missing_s = grid_s[is_missing & is_logging(observations, grid_s)]

    times_s, rows = np.append(observed_s, missing_s), np.append(rows, np.full(len(missing_s), -1))
    order = np.argsort(times_s)
    order = order[(times_s[order] > start_s - step_s) & (times_s[order] < end_s + step_s)]
    return times_s[order], rows[order], interval_s


def _detect_reacquisition(time_s: FloatArray, tracked: BoolArray, clear: BoolArray) -> BoolArray:
    """Return the epochs of outages that began in a blockage and ended within the reacquisition time after it."""
    changes = np.flatnonzero(np.diff(tracked, prepend=True, append=True))
    starts, stops = changes[::2], changes[1::2]
    if not len(starts):
        return np.zeros(len(time_s), bool)
    epochs = np.arange(len(time_s))
    last_blocked, last_clear = (np.maximum.accumulate(np.where(state, epochs, 0)) for state in (~clear, clear))
    longest_blockage_s = np.maximum.reduceat((time_s - time_s[last_clear]) * ~tracked, starts)
    # Nothing shows that an outage which lasts to the end of the run was a reacquisition.
    allowed_s = _REACQUISITION_MIN_S + _REACQUISITION_PER_S * longest_blockage_s * (stops < len(time_s))
    reacquired_s = time_s[np.minimum(stops, len(time_s) - 1)]
    in_time = reacquired_s - time_s[last_blocked[stops - 1]] <= np.minimum(allowed_s, _REACQUISITION_MAX_S)
    is_reacquisition = ~clear[starts] & in_time
    increments = np.zeros(len(time_s) + 1, int)
    np.add.at(increments, starts[is_reacquisition], 1)
    np.add.at(increments, time_s.searchsorted(reacquired_s[is_reacquisition] + _SETTLING_S), -1)
    return np.cumsum(increments[:-1]) > 0
