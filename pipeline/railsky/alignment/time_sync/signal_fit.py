"""Bounds a video's clock by correlating the blockages in its sky masks with signals on the true time scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from railsky.core.arrays import FloatArray

_WINDOW_S, _STEP_S = 120.0, 0.2
_OFFSETS_S = _STEP_S * np.arange(-275, 276)  # observations are stored for 60 s either side of a run
_BLOCKED_SKY_FRACTION, _OPEN_SKY_FRACTION = 0.4, 0.7
_MIN_BLOCKAGE_COUNT = 3  # fewer match by chance at the wrong offset
_MIN_CORRELATION, _PEAK_RATIO = 0.7, 0.8
_MIN_OVERLAP = 0.9
_MAX_DRIFT = 0.05  # 24 frames per second taken as 25


class SignalSource(StrEnum):
    """What a `SkySignal` was derived from. A planner reads the values."""

    CN0 = "drops in C/N0"
    FIX = "lost fixes"
    OTHER_RUN = "blockages of another run"


@dataclass(frozen=True, eq=False)
class SkySignal:
    """A series that rises with the open sky above the train. Arrays have shape (sample,)."""

    source: SignalSource
    time_gps_s: FloatArray  # ascending, and independent of the video's clock
    values: FloatArray  # in any unit; NaN where unknown
    uncertainty_s: FloatArray  # the largest lag or lead of each sample


def bound_clock_by_signal(time_gps_s: FloatArray, sky_fraction: FloatArray, signal: SkySignal) -> FloatArray:
    """Return the minimum and maximum of true minus stated time, shape (2, position); infinite without evidence.

    Args:
        time_gps_s: Ascending stated times of the positions of one video file.
        sky_fraction: Shape (position,); the open fraction of the sky, NaN where the frame is no evidence.
    """
    error_s = np.outer((-np.inf, np.inf), np.ones(len(time_gps_s)))
    known = np.isfinite(sky_fraction)
    if known.sum() < 2:
        return error_s
    window_count = max(1, round(np.ptp(time_gps_s) / _WINDOW_S))
    for grid_s in np.array_split(np.arange(time_gps_s[0], time_gps_s[-1] + _STEP_S, _STEP_S), window_count):
        sky = np.asarray(np.interp(grid_s, time_gps_s[known], sky_fraction[known]))
        blockages_s = _find_blockages_s(grid_s, sky)
        if len(blockages_s) < _MIN_BLOCKAGE_COUNT:
            continue
        shifted = np.interp(grid_s + _OFFSETS_S[:, None], signal.time_gps_s, signal.values, np.nan, np.nan)
        correlation = _correlate(sky, shifted)
        is_tested = np.isfinite(shifted).mean(axis=1) >= _MIN_OVERLAP
        if (best := correlation[is_tested].max(initial=0)) < _MIN_CORRELATION:
            continue
        # An offset with little overlap cannot be the best match, but it is not excluded.
        possible_s = _OFFSETS_S[correlation >= _PEAK_RATIO * best]
        rows = (grid_s[0] - _STEP_S <= time_gps_s) & (time_gps_s <= grid_s[-1])
        lag_s = np.interp(blockages_s + possible_s[:, None], signal.time_gps_s, signal.uncertainty_s).max()
        margin_s = lag_s + _MAX_DRIFT * np.abs(time_gps_s[rows] - blockages_s.mean())
        error_s[:, rows] = possible_s[0] - margin_s, possible_s[-1] + margin_s
    return error_s


def combine_clock_bounds(visual_s: FloatArray, by_signal_s: Sequence[FloatArray]) -> tuple[FloatArray, bool]:
    """Return the clock bounds of one file, and whether a signal contradicts the visual bounds.

    All bounds have shape (2, position). Signals replace infinite visual bounds, and always include the stated clock.
    A contradiction means that the clock jumps at an unknown time, so it widens the bounds of the whole file.
    """
    stacked_s = np.array(by_signal_s).reshape(-1, *visual_s.shape)
    is_timed = np.isfinite(stacked_s[:, 1])
    min_s = np.min(stacked_s[:, 0], axis=0, where=is_timed, initial=0)
    max_s = np.max(stacked_s[:, 1], axis=0, where=is_timed, initial=0)
    error_s = np.where(np.isinf(visual_s) & is_timed.any(axis=0), [min_s, max_s], visual_s)
    is_disjoint = ((stacked_s[:, 0] > visual_s[1]) | (stacked_s[:, 1] < visual_s[0])).any(axis=0)
    if not is_disjoint.any():
        return error_s, False
    lower_s, upper_s = min_s[is_disjoint].min(), max_s[is_disjoint].max()
    return np.stack([np.minimum(error_s[0], lower_s), np.maximum(error_s[1], upper_s)]), True


def _find_blockages_s(time_s: FloatArray, sky_fraction: FloatArray) -> FloatArray:
    """Return the times at which open sky becomes blocked, with hysteresis."""
    is_blocked = sky_fraction < _BLOCKED_SKY_FRACTION
    decided = is_blocked | (sky_fraction > _OPEN_SKY_FRACTION)
    return time_s[decided][1:][np.diff(is_blocked[decided].astype(int)) > 0]


def _correlate(sky: FloatArray, signal: FloatArray) -> FloatArray:
    """Correlate `sky` (n,) with each row of `signal` (offset, n), with NaN taken as the row mean."""
    count = np.maximum(np.isfinite(signal).sum(axis=1, keepdims=True), 1)
    signal, sky = np.nan_to_num(signal - np.nansum(signal, axis=1, keepdims=True) / count), sky - sky.mean()
    return np.asarray(signal @ sky / (np.linalg.norm(signal, axis=1) * np.linalg.norm(sky) + 1e-9))
