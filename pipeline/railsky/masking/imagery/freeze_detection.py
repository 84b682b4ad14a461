"""Detects frozen video. Open sky also changes little, so a freeze is identified by the discontinuity at its end."""

import numpy as np

from railsky.core.arrays import BoolArray
from railsky.masking.imagery.statistic_series import StatisticSeries, compute_distance, filter_majority, find_intervals
from railsky.masking.imagery.statistics import IMAGE_SKETCH

# Frame differences are RMS grey levels over cells of 3°.
_STATIC_THRESHOLD = 0.1  # above an encoder's refinement of a static frame, below sensor noise
_JUMP_THRESHOLD = 0.9  # above the change at a key frame at a low bit rate
_MOTION_THRESHOLD = 3.0  # near-field motion, which cannot stop within one frame
_MIN_LENGTH_M = 5.0  # frame rate conversion repeats frames over shorter distances
_MIN_OPEN_SKY_LENGTH_M = 40.0  # even a distant horizon moves within this distance
_MIN_SOLID_FRACTION = 0.05
_CONTEXT_FRAMES = 4
_NOISE_FRAMES = 8  # longer than an encoder takes to converge after a key frame
_NOISE_DROP_RATIO = 4.0  # a scene that empties does so gradually, not by this factor


def detect_freezes(series: StatisticSeries, is_mask: BoolArray) -> BoolArray:
    """Return the frames that repeat an earlier one while the vehicle moves. `is_mask` marks sky-mask frames."""
    difference, is_frozen = series.frame_difference, np.zeros(len(series), bool)
    for last in (
        np.flatnonzero((difference[1:] > _JUMP_THRESHOLD) & (difference[:-1] <= _JUMP_THRESHOLD)) + 1
    ).tolist():
        first = _find_onset(series, _find_first_similar(series, last), last, is_mask[last])
        if first is not None and (not is_mask[last] or _interrupts_motion(series, first, last)):
            is_frozen[first + 1 : last + 1] = True
    return is_frozen | (_find_noise_dropouts(series) & ~is_mask)


def _find_noise_dropouts(series: StatisticSeries) -> BoolArray:
    """Return the frames of freezes that end without a jump: the frame differences vanish abruptly, and return."""
    difference, is_frozen = series.frame_difference[:-1], np.zeros(len(series), bool)
    # The majority filter bridges the single large differences at key frames.
    for first, end in find_intervals(filter_majority(difference < _STATIC_THRESHOLD, 5)).tolist():
        sides = list(filter(len, (difference[:first][-_NOISE_FRAMES:], difference[end:][:_NOISE_FRAMES])))
        if not sides or series.distance_m[end] - series.distance_m[first] < _MIN_LENGTH_M:
            continue
        live_difference = min(float(np.quantile(side, 0.25)) for side in sides)
        inside = difference[first:end]
        edge_difference = max(np.median(inside[:_NOISE_FRAMES]), np.median(inside[-_NOISE_FRAMES:]))
        if live_difference > max(_STATIC_THRESHOLD, _NOISE_DROP_RATIO * edge_difference):
            is_frozen[first + 1 : end + 1] = True
    return is_frozen


def _find_onset(series: StatisticSeries, first: int, last: int, is_mask: bool) -> int | None:
    """Return the index of the repeated frame if the similar frames `first` to `last` are a freeze, otherwise None."""
    difference, to_last_m = series.frame_difference, series.distance_m[last] - series.distance_m[first : last + 1]
    static = np.flatnonzero(difference[first:last] < _STATIC_THRESHOLD)
    if len(static) and 2 * len(static) > last - first - static[0]:
        # A mask of open sky is legitimately constant, and the end of a run shows no jump.
        is_ambiguous = (is_mask or last == len(series) - 1) and series["solid"][last] < _MIN_SOLID_FRACTION
        is_long_enough = to_last_m[static[0]] >= (_MIN_OPEN_SKY_LENGTH_M if is_ambiguous else _MIN_LENGTH_M)
        # An encoder takes a few frames to converge.
        return first + max(int(static[0]) - _CONTEXT_FRAMES, 0) if is_long_enough else None
    before = np.median(difference[max(first - _CONTEXT_FRAMES, 0) : max(first, 1)])
    if min(before, difference[last]) > _MOTION_THRESHOLD:
        return first if to_last_m[0] >= _MIN_LENGTH_M else None
    # Noise may have been added after the freeze. A low-texture scene ends with at most a key frame's jump.
    min_length_m = _MIN_OPEN_SKY_LENGTH_M * (3 if last == len(series) - 1 else 1)
    return first if to_last_m[0] >= min_length_m and difference[last] > 2 * _JUMP_THRESHOLD and not is_mask else None


def _find_first_similar(series: StatisticSeries, last: int) -> int:
    """Return the earliest index from which every frame up to `last` is within _JUMP_THRESHOLD of `last`."""
    sketches, window_size = series.statistics[:, IMAGE_SKETCH], 16
    while True:
        start = max(last - window_size, 0)
        dissimilar = np.flatnonzero(compute_distance(sketches[start:last], sketches[last]) > _JUMP_THRESHOLD)
        if len(dissimilar) or start == 0:
            return start + (int(dissimilar[-1]) + 1 if len(dissimilar) else 0)
        window_size *= 4


def _interrupts_motion(series: StatisticSeries, first: int, last: int) -> bool:
    """Return whether the neighbouring masks keep changing. Masks have no noise, so equality alone is no freeze."""
    after = series.frame_difference[:-1][last + 1 : last + 1 + _CONTEXT_FRAMES]
    if len(after):
        median = float(np.median(after))
        return median > _STATIC_THRESHOLD and bool(series.frame_difference[last] > min(2 * median, _MOTION_THRESHOLD))
    # At the end of the run only the onset is evidence, and a mask that becomes all sky stops as abruptly.
    before = series.frame_difference[max(first - _CONTEXT_FRAMES, 0) : first]
    return len(before) > 0 and bool(np.median(before) > _STATIC_THRESHOLD) and series["sky"][last] < 1
