"""Code multipath and noise from the code-minus-carrier combination, which needs neither orbits nor a trajectory."""

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.gnss.ranges import RangeObservations, compute_ionosphere_free

# Removing the mean of a shorter arc would remove most of its multipath too.
_MIN_ARC_S, _MIN_ARC_EPOCHS = 20.0, 5
# On one frequency the unmodelled ionosphere makes code and carrier diverge by some millimetres per second.
_MAX_SINGLE_FREQUENCY_ARC_S = 60.0
_MAX_GEOMETRY_FREE_STEP_M, _MAX_GEOMETRY_FREE_RATE_M_S = 0.04, 0.01
_MAX_STEP_M = 1000.0  # some receivers apply their 1 ms clock steps to the code alone


def compute_code_minus_carrier(
    ranges: RangeObservations, column: int, ionosphere_m: FloatArray | None
) -> tuple[FloatArray, IntArray]:
    """Return code minus carrier of satellite `column`, relative to the start of each arc, and the arc's index.

    `ionosphere_m` is the modelled delay of a single-frequency receiver, or None for the ionosphere-free combination.
    """
    time_gps_s = ranges.time_gps_s
    carrier_m, step_s = ranges.carrier_phase_m[:, column], np.diff(time_gps_s)
    difference_m = ranges.pseudorange_m[:, column] - carrier_m
    if ionosphere_m is None:
        signals = ranges.signals[ranges.satellites[column][0]]
        combined_m = compute_ionosphere_free(difference_m, *(signal.frequency_hz for signal in signals))
        geometry_free_step_m = np.abs(np.diff(carrier_m[:, 0] - carrier_m[:, 1]))
        is_break = geometry_free_step_m > _MAX_GEOMETRY_FREE_STEP_M + _MAX_GEOMETRY_FREE_RATE_M_S * step_s
        is_break |= ranges.has_lost_lock[1:, column].any(axis=1)
    else:
        combined_m = difference_m[:, 0] - 2 * ionosphere_m
        is_break = np.diff((time_gps_s - time_gps_s[0]) // _MAX_SINGLE_FREQUENCY_ARC_S) != 0
        is_break |= ranges.has_lost_lock[1:, column, 0]
    is_break |= ~(np.abs(np.diff(combined_m)) < _MAX_STEP_M) | (step_s > 2.5 * compute_interval_s(time_gps_s))
    is_start = np.concatenate([[True], is_break])
    arc_index = np.cumsum(is_start) - 1
    return combined_m - combined_m[is_start][arc_index], arc_index


def remove_arc_means(
    code_minus_carrier_m: FloatArray, arc_index: IntArray, is_selected: BoolArray, interval_s: float
) -> FloatArray:
    """Return the `is_selected` values (epoch, satellite) less their arc's mean; NaN elsewhere and in short arcs."""
    is_selected = is_selected & np.isfinite(code_minus_carrier_m)
    epoch_count, satellite_count = is_selected.shape
    arcs = (arc_index + epoch_count * np.arange(satellite_count))[is_selected]
    values_m = code_minus_carrier_m[is_selected]
    counts, sums_m = np.bincount(arcs)[arcs], np.bincount(arcs, values_m)[arcs]
    is_long = (counts >= _MIN_ARC_EPOCHS) & (counts * interval_s >= _MIN_ARC_S)
    centred_m = np.full_like(code_minus_carrier_m, np.nan)
    bessel = np.sqrt(counts / np.maximum(counts - 1, 1))
    centred_m[is_selected] = np.where(is_long, (values_m - sums_m / counts) * bessel, np.nan)
    return centred_m


def compute_interval_s(time_gps_s: FloatArray) -> float:
    """Return the median time between epochs; 1 s if there is only one."""
    return float(np.median(np.diff(time_gps_s))) if len(time_gps_s) > 1 else 1.0
