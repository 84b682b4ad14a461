"""Grid search for the clock offset, drift or discontinuity under which the log best explains the rotations."""

from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from railsky.alignment.robust_regression import compute_t_density, estimate_variance
from railsky.alignment.rotation_comparison import RotationComparison
from railsky.core.arrays import FloatArray
from railsky.trajectory.rotations import compute_row_interval_s

STEP_S = 0.05
NEAR_OFFSETS_S = STEP_S * np.arange(-800, 801)
# Scores are log likelihood ratios against the null hypothesis that log and video are independent.
MIN_SCORE = 20.0
_NOISE_SIGMAS_DEG = np.array([0.02, 0.06, 0.2, 0.6, 2.0], np.float32)
_OUTLIER_RATE = 0.15
_ROTATIONS_PER_WINDOW = 10
MAX_INDEPENDENT_ROTATIONS = 70  # errors are correlated, so further rotations add no information
_PEAK_WIDTH_S, _RIPPLE_S = 2.0, 0.15
_MAX_DRIFT = 0.05
_SMALL_DRIFTS_S = np.arange(-1, 1.1, 0.2)  # accumulated from the first rotation to the last
_MIN_JUMP_S = 0.25


@dataclass(frozen=True)
class ClockJump:
    """A discontinuity at `time_gps_s`, with the clock offsets before and after it."""

    time_gps_s: float
    before_s: float
    after_s: float


@dataclass(frozen=True)
class ClockHypothesis:
    """The result of the grid search, which initialises the clock fit."""

    score: float
    offset_s: float  # at the mean time of the rotations
    drift: float  # seconds per second
    width_s: float  # how far the offset can move before the score falls by three sigma
    second_peak_s: float | None  # the nearest distinct peak with a similar score
    jump: ClockJump | None
    other_peaks_s: tuple[float, ...] = ()  # all other peaks with a similar score


def compute_offset_scores(comparison: RotationComparison, logged_deg: FloatArray) -> FloatArray:
    """Return the log likelihood ratio of each rotation at each offset, shape (rotation, offset).

    `logged_deg` has shape (rotation, offset, 3). The noise level is fitted per window of rotations.
    """
    scores = np.zeros(logged_deg.shape[:2], np.float32)
    for axis in np.flatnonzero(np.isfinite(logged_deg).any(axis=(0, 1))):
        measured_deg, variance = comparison.measured_deg[:, axis], comparison.variance_deg2[:, axis]
        null_pdf = compute_t_density(measured_deg, estimate_variance(measured_deg, variance)).astype(np.float32)[
            :, None
        ]
        for window in _split_rows(len(scores)):
            residual_deg = (measured_deg[window, None] - logged_deg[window, :, axis]).astype(np.float32)
            noise = variance[window, None].astype(np.float32) + _NOISE_SIGMAS_DEG[:, None, None] ** 2
            ratio = _OUTLIER_RATE + (1 - _OUTLIER_RATE) * compute_t_density(residual_deg, noise) / null_pdf[window]
            by_noise = np.log(np.where(np.isnan(ratio), 1, ratio))
            scores[window] += np.take_along_axis(by_noise, by_noise.sum(axis=1).argmax(axis=0)[None, None], 0)[0]
    return scores * np.float32(min(1, MAX_INDEPENDENT_ROTATIONS / len(scores)))


def search_clock(comparison: RotationComparison, logged_deg: FloatArray, offsets_s: FloatArray) -> ClockHypothesis:
    """Return the hypothesis nearest to the stated clock among those that score about as high as the best.

    `logged_deg` holds the logged rotations at `offsets_s`, shape (rotation, offset, 3).
    """
    scores, time_gps_s = compute_offset_scores(comparison, logged_deg), comparison.time_gps_s
    elapsed_s = time_gps_s - time_gps_s.mean()
    drift, profile = 0.0, scores.sum(axis=0)
    threshold = profile.max() + _compute_margin(float(profile.max()))
    for slope in _list_candidate_drifts(scores, elapsed_s, offsets_s):
        if (drift_profile := _sum_shifted_scores(scores, slope * elapsed_s)).max() > threshold:
            drift, profile, threshold = slope, drift_profile, drift_profile.max()
    max_score = profile.max()
    row_s = compute_row_interval_s(comparison.trajectory)
    score_noise = 0.0 if comparison.rotations.is_differential else _estimate_score_noise(profile, offsets_s, row_s)
    is_peak = profile == maximum_filter1d(profile, 2 * round(_PEAK_WIDTH_S / STEP_S) + 1)
    contenders = np.flatnonzero(is_peak & (profile >= max_score - max(_compute_margin(float(max_score)), score_noise)))
    best, *alternatives = sorted(contenders, key=lambda index: abs(offsets_s[index]))
    distance_s = np.abs(offsets_s - offsets_s[best])
    width_s = distance_s[(distance_s <= 2 * _PEAK_WIDTH_S) & (profile > profile[best] - 4.5 - score_noise)].max()
    second_peak_s = next((float(offsets_s[index]) for index in alternatives if distance_s[index] > _PEAK_WIDTH_S), None)
    jump = _find_jump(scores, time_gps_s, offsets_s, float(max_score))
    score, other_peaks_s = float(profile[best]), tuple(offsets_s[alternatives].tolist())
    return ClockHypothesis(
        score, float(offsets_s[best]), float(drift), float(width_s), second_peak_s, jump, other_peaks_s
    )


def _list_candidate_drifts(scores: FloatArray, elapsed_s: FloatArray, offsets_s: FloatArray) -> FloatArray:
    """Return a grid of small drifts, plus the slopes between the best offsets of each pair of windows."""
    peaks = [
        (elapsed_s[rows].mean(), offsets_s[scores[rows].sum(axis=0).argmax()]) for rows in _split_rows(len(scores))
    ]
    slopes = [(later[1] - earlier[1]) / (later[0] - earlier[0]) for earlier, later in combinations(peaks, 2)]
    span_s = np.ptp(elapsed_s)
    drifts = np.unique(np.round(np.r_[_SMALL_DRIFTS_S, span_s * np.array(slopes)], 1)) / span_s
    return np.asarray(drifts[np.abs(drifts) < _MAX_DRIFT])


def _estimate_score_noise(profile: FloatArray, offsets_s: FloatArray, row_s: float) -> float:
    """Return five sigma of the ripple that log noise adds to the peak of `profile`."""
    ripple_s = np.clip(1.5 * row_s, STEP_S, _RIPPLE_S)  # longer periods are sway
    ripples = np.abs(profile - gaussian_filter1d(profile, ripple_s / STEP_S))
    return 7.5 * float(np.median(ripples[np.abs(offsets_s - offsets_s[profile.argmax()]) <= 2 * _PEAK_WIDTH_S]))


def _compute_margin(score: float) -> float:
    """Return the smallest significant score difference, which allows for correlation between rotations."""
    return 8 + 0.1 * abs(float(score))


def _split_rows(count: int) -> list[slice]:
    edges = np.linspace(0, count, max(1, count // _ROTATIONS_PER_WINDOW) + 1).astype(int)
    return [slice(first, end) for first, end in pairwise(edges)]


def _sum_shifted_scores(scores: FloatArray, shift_s: FloatArray) -> FloatArray:
    """Return the total score by offset, with each rotation's offset shifted by its `shift_s`."""
    profile, count = np.zeros(scores.shape[1], np.float32), scores.shape[1]
    for row, shift in zip(scores, np.clip(np.round(shift_s / STEP_S).astype(int), -count, count), strict=True):
        profile[max(0, -shift) : count - max(0, shift)] += row[max(0, shift) : count - max(0, -shift)]
    return profile


def _find_jump(scores: FloatArray, time_gps_s: FloatArray, offsets_s: FloatArray, baseline: float) -> ClockJump | None:
    """Find a change point of the offset, as caused by frames lost without a gap in the timestamps."""
    if len(scores) < 2:
        return None
    before = np.cumsum(scores[:-1], axis=0)
    after = scores.sum(axis=0) - before
    split = int((before.max(axis=1) + after.max(axis=1)).argmax())
    parts = before[split], after[split]
    before_s, after_s = (float(offsets_s[part.argmax()]) for part in parts)
    # A rotation outside the log under one of the offsets scores zero there, and is not evidence against it.
    at_offsets = scores[:, [part.argmax() for part in parts]]
    preference = (at_offsets[:, 1] - at_offsets[:, 0]) * (at_offsets != 0).all(axis=1)
    gain = min(
        sum(part.max() for part in parts) - baseline, -preference[: split + 1].sum(), preference[split + 1 :].sum()
    )
    if gain < MIN_SCORE or min(part.max() for part in parts) < 1.5 * MIN_SCORE:
        return None
    jump_gps_s = float(time_gps_s[split : split + 2].mean())
    return ClockJump(jump_gps_s, before_s, after_s) if abs(after_s - before_s) > _MIN_JUMP_S else None
