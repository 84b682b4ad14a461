"""Estimates the offset and drift of one video file's clock, with their uncertainty."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from railsky.alignment.robust_regression import RegressionResult, fit_irls
from railsky.alignment.rotation_comparison import NUISANCE_SIGMA, NUISANCE_STEPS, SCALE_INDEX, RotationComparison
from railsky.alignment.time_sync.offset_search import (
    MIN_SCORE,
    NEAR_OFFSETS_S,
    ClockHypothesis,
    ClockJump,
    compute_offset_scores,
)
from railsky.core.arrays import FloatArray
from railsky.trajectory.rotations import compute_row_interval_s

_SLOPE_STEP_S = 0.12  # a shorter finite difference is dominated by log noise
_OFFSET_SIGMA_S, _DRIFT_SIGMA = 3.0, 0.02
_MAX_SCALE_ERROR = 0.4
_MOUNT_SIGMA_DEG = 1.5
_SHUTTER_ERROR_S = 0.05  # exposure and rolling shutter
_LAG_ERROR_S = 0.15  # inter-coded frames lag behind faint sky, and edges have parallax
_HALF_VEHICLE_LENGTH_M = 10.0
_FAR_ROTATION_COUNT, _MAX_FAR_OFFSET_COUNT, _FAR_STEP_S = 20, 20_000, 0.2


@dataclass(frozen=True)
class ClockModel:
    """True time = stated time + offset_s + drift * (stated time - reference_gps_s)."""

    reference_gps_s: float
    offset_s: float
    sigma_s: float
    drift: float = 0.0
    drift_sigma: float = 0.0

    def compute_error_s(self, time_gps_s: ArrayLike) -> FloatArray:
        """Return true minus stated time at the stated `time_gps_s`."""
        return self.offset_s + self.drift * (np.asarray(time_gps_s) - self.reference_gps_s)

    def compute_sigma_s(self, time_gps_s: ArrayLike) -> FloatArray:
        """Return the standard deviation of `compute_error_s`."""
        return np.hypot(self.sigma_s, self.drift_sigma * (np.asarray(time_gps_s) - self.reference_gps_s))


@dataclass(frozen=True)
class ClockFit:
    """The clock of one video file, fitted without and with drift."""

    offset_only: ClockModel
    with_drift: ClockModel | None
    systematic_error_s: float  # independent of image quality
    second_peak_s: float | None = None
    jump: ClockJump | None = None
    other_peaks_s: tuple[float, ...] = ()  # every other offset that the evidence does not exclude

    @property
    def best_model(self) -> ClockModel:
        """The model with drift if that drift exceeds four sigma, otherwise the constant offset."""
        with_drift = self.with_drift
        return with_drift if with_drift and abs(with_drift.drift) > 4 * with_drift.drift_sigma else self.offset_only


def fit_clock(comparison: RotationComparison, initial: ClockHypothesis) -> ClockFit | None:
    """Refine the `initial` hypothesis by IRLS. Return None if the log does not explain the measured rotations."""
    if initial.score < MIN_SCORE and not initial.jump:
        return None
    time_s = comparison.time_gps_s
    middle_s = float(time_s.mean())
    with_drift = _fit_offset_and_drift(comparison, initial.offset_s, initial.drift, _DRIFT_SIGMA)
    if abs(with_drift.values[2 + SCALE_INDEX]) > _MAX_SCALE_ERROR and not initial.jump:
        return None
    offset_only = _fit_offset_and_drift(comparison, initial.offset_s, 0.0, 1e-9)
    # Offset and drift are uncorrelated at the pivot time.
    inflation = _estimate_sigma_inflation(comparison, initial.offset_s)
    (offset_variance, cross_covariance), (_, drift_variance) = with_drift.covariance[:2, :2] * inflation**2
    pivot_s, drift = -cross_covariance / drift_variance, initial.drift + with_drift.values[1]
    return ClockFit(
        ClockModel(
            middle_s,
            initial.offset_s + offset_only.values[0],
            max(offset_only.sigma[0] * inflation, initial.width_s / 3),
        ),
        ClockModel(
            middle_s + pivot_s,
            initial.offset_s + with_drift.values[0] + drift * pivot_s,
            max(np.sqrt(offset_variance + cross_covariance * pivot_s), initial.width_s / 3),
            drift,
            float(max(np.sqrt(drift_variance), initial.width_s / 3 / time_s.std())),
        ),
        _compute_systematic_error_s(comparison, initial.offset_s),
        initial.second_peak_s,
        initial.jump,
        initial.other_peaks_s,
    )


def find_far_offsets_s(comparison: RotationComparison) -> FloatArray | None:
    """Search the whole log for the strongest rotations, to find a clock error of minutes or hours.

    Return a grid of offsets around the match, or None if there is no significant match beyond NEAR_OFFSETS_S.
    """
    rotations, count = comparison.rotations, min(_FAR_ROTATION_COUNT, len(comparison.time_gps_s))
    change_deg = np.minimum(np.linalg.norm(np.diff(rotations.rotation_deg, axis=0, prepend=0), axis=1), 1)
    first = int(np.convolve(change_deg, np.ones(count), "valid").argmax())
    subset = replace(comparison, rotations=rotations.select_rows(slice(first, first + count)))
    earliest_s, latest_s = comparison.trajectory.log.time_gps_s[[0, -1]] - subset.time_gps_s.mean()
    offsets_s = np.arange(earliest_s, latest_s, max(_FAR_STEP_S, (latest_s - earliest_s) / _MAX_FAR_OFFSET_COUNT))
    profile = compute_offset_scores(subset, subset.compute_logged_deg(offsets_s[None])).sum(axis=0)
    best_s = offsets_s[profile.argmax()]
    if profile.max() < 2 * MIN_SCORE or abs(best_s) < NEAR_OFFSETS_S[-1] - 1:
        return None
    return np.asarray(round(best_s) + NEAR_OFFSETS_S)


def _fit_offset_and_drift(
    comparison: RotationComparison, offset_s: float, drift: float, drift_sigma: float
) -> RegressionResult:
    elapsed_s = comparison.time_gps_s - comparison.time_gps_s.mean()

    def compute_residuals_deg(values: FloatArray) -> FloatArray:
        logged_deg = comparison.compute_logged_deg(offset_s + values[0] + (drift + values[1]) * elapsed_s)
        return comparison.compute_residuals_deg(logged_deg, values[2:])

    nuisance_sigma = NUISANCE_SIGMA.copy()
    if not comparison.trajectory.has_tilt:  # an unconstrained mount tilt would absorb the clock error
        nuisance_sigma[:SCALE_INDEX] = _MOUNT_SIGMA_DEG
    return fit_irls(
        compute_residuals_deg,
        np.r_[_OFFSET_SIGMA_S, drift_sigma, nuisance_sigma],
        np.r_[_SLOPE_STEP_S, _SLOPE_STEP_S / max(elapsed_s.std(), 1), NUISANCE_STEPS],
        comparison.variance_deg2.ravel(),
        np.tile(np.arange(3), len(elapsed_s)),
        np.repeat(elapsed_s, 3),
    )


def _estimate_sigma_inflation(comparison: RotationComparison, offset_s: float) -> float:
    """Return the factor by which noise in the log's derivative makes the fit underestimate its sigma.

    The noise is uncorrelated between two finite-difference steps, while the signal is not.
    """
    steps_s = np.array([_SLOPE_STEP_S, _SLOPE_STEP_S + max(0.05, compute_row_interval_s(comparison.trajectory))])
    later_deg, earlier_deg = (comparison.compute_logged_deg(offset_s + sign * steps_s[None]) for sign in (1, -1))
    slopes = np.nan_to_num((later_deg - earlier_deg) / steps_s[:, None])
    short, long = np.moveaxis(slopes, 1, 0) * np.isfinite(comparison.measured_deg)
    return float(np.sqrt(1 / np.clip(np.sum(short * long) / (np.sum(short**2) + 1e-12), 0.01, 1)))


def _compute_systematic_error_s(comparison: RotationComparison, offset_s: float) -> float:
    trajectory, rotations = comparison.trajectory, comparison.rotations
    error_s = _LAG_ERROR_S if rotations.between_keyframes or rotations.is_edge_dominated else _SHUTTER_ERROR_S
    error_s += compute_row_interval_s(trajectory) / 2
    if trajectory.has_heading or trajectory.has_tilt:
        return error_s
    # The course of an antenna at one end of the vehicle leads or lags the heading.
    speed_m_s = trajectory.interpolate_poses(comparison.time_gps_s + offset_s).speed_m_s
    curve_speed_m_s = np.average(speed_m_s, weights=np.nan_to_num(comparison.measured_deg[:, 2]) ** 2 + 1e-9)
    return error_s + _HALF_VEHICLE_LENGTH_M / max(float(curve_speed_m_s), 2.0)
