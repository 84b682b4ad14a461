"""Weighted least-squares positions, linearised at the reference trajectory, and their fault exclusion."""

from typing import NamedTuple

import numpy as np

from railsky.config.recipe import SolutionSettings
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.geodesy.directions import convert_angles_to_enu
from railsky.rating.error_model import compute_k_factors, compute_range_weights
from railsky.rating.integrity import compute_protection_levels_m
from railsky.receiver.residuals import RangeResiduals

_MIN_DETERMINANT = 1e-12
_MIN_REDUNDANCY_FRACTION = 1e-6  # of a range's own variance that is left in its post-fit residual


class Solutions(NamedTuple):
    """One solution per epoch."""

    is_used: BoolArray  # (epoch, satellite)
    error_m: FloatArray  # (epoch, 3): forward along the track, to its left and up; NaN without a solution
    protection_level_m: FloatArray  # along the track; infinite where nothing bounds the error
    has_alert: BoolArray  # the fault detection test fails on the satellites used
    max_post_fit_m: FloatArray  # the largest absolute post-fit residual


class _Geometry(NamedTuple):
    directions: FloatArray  # (epoch, satellite, 3): to the right of the track, forward and up
    weights: FloatArray
    residual_m: FloatArray
    clock_index: IntArray  # (satellite,)


def solve_positions(
    residuals: RangeResiduals, is_available: BoolArray, settings: SolutionSettings, excludes_faults: bool = False
) -> Solutions:
    """Solve every epoch with the rating's weights, one clock per constellation and the highest available satellites.

    With `excludes_faults`, the range with the largest normalised residual is removed until the detection test passes.
    An epoch that runs out of redundancy first has an alert and no protection level.
    """
    is_available = is_available & np.isfinite(residuals.residual_m)
    elevation_deg = np.where(is_available, residuals.elevation_deg, -90).astype(float)
    rank = np.argsort(np.argsort(-elevation_deg, axis=1), axis=1)
    is_used = is_available & (rank < settings.max_satellites)
    elevation_deg[~is_used] = 90
    azimuth_deg = np.where(is_used, residuals.azimuth_deg - residuals.bearing_deg[:, None], 0)
    geometry = _Geometry(
        convert_angles_to_enu(azimuth_deg, elevation_deg),
        compute_range_weights(elevation_deg, settings),
        np.where(is_used, residuals.residual_m, 0).astype(float),
        np.unique(residuals.systems, return_inverse=True)[1],
    )
    thresholds = compute_k_factors(settings)[:, 2]

    error_m, has_alert = np.empty((len(is_used), 3)), np.empty(len(is_used), bool)
    max_post_fit_m = np.empty(len(is_used))
    epochs = np.arange(len(is_used))
    while len(epochs):
        error_m[epochs], max_post_fit_m[epochs], statistics, redundancy = _solve_epochs(
            geometry, epochs, is_used[epochs], settings
        )
        # For one faulty satellite this w-test equals the solution separation test that the protection level assumes.
        has_alert[epochs] = statistics.max(axis=1) > thresholds[is_used[epochs].sum(axis=1)]
        is_retried = has_alert[epochs] & (redundancy >= 2) & excludes_faults
        epochs = epochs[is_retried]
        is_used[epochs, statistics[is_retried].argmax(axis=1)] = False

    level_m = compute_protection_levels_m(geometry.directions, geometry.weights, residuals.systems, is_used, settings)
    level_m[np.isnan(error_m[:, 0]) | (has_alert & excludes_faults)] = np.inf
    return Solutions(is_used, error_m, level_m, has_alert, max_post_fit_m)


def _solve_epochs(
    geometry: _Geometry, epochs: IntArray, is_used: BoolArray, settings: SolutionSettings
) -> tuple[FloatArray, FloatArray, FloatArray, IntArray]:
    """Return the position errors, largest post-fit residuals, w-test statistics and redundancy of `epochs`."""
    weights = geometry.weights[epochs] * is_used
    # A range shortens as the antenna moves towards its satellite.
    axes = [1] if settings.constrained_to_track else [0, 1, 2]
    columns = np.concatenate([-geometry.directions[epochs][..., axes], geometry.residual_m[epochs, :, None]], axis=-1)

    # Centring each constellation on its weighted mean eliminates its clock.
    membership = np.eye(geometry.clock_index.max() + 1)[geometry.clock_index]
    clock_weights = weights @ membership
    clock_variance = np.divide(1, clock_weights, np.zeros_like(clock_weights), where=clock_weights > 0)
    means = (membership.T @ (columns * weights[..., None])) * clock_variance[..., None]
    columns -= means[:, geometry.clock_index]
    design, residual_m = columns[..., :-1], columns[..., -1]

    weighted_design = np.swapaxes(design * weights[..., None], 1, 2)
    normal = weighted_design @ design
    redundancy = is_used.sum(axis=1) - (clock_weights > 0).sum(axis=1) - len(axes)
    mean_weight = weights.sum(axis=1) / np.maximum(is_used.sum(axis=1), 1)
    is_solvable = (redundancy >= 0) & (np.linalg.det(normal) > _MIN_DETERMINANT * mean_weight ** len(axes))
    covariance = np.linalg.inv(np.where(is_solvable[:, None, None], normal, np.eye(len(axes))))
    estimate_m = covariance @ (weighted_design @ residual_m[..., None])

    leverage = weights * (((design @ covariance) * design).sum(axis=-1) + clock_variance[:, geometry.clock_index])
    is_testable = is_solvable[:, None] & (1 - leverage > _MIN_REDUNDANCY_FRACTION)
    post_fit_m = np.abs(residual_m - (design @ estimate_m)[..., 0])
    statistics = post_fit_m * np.sqrt(weights / np.where(is_testable, 1 - leverage, np.inf))
    error_m = np.zeros((len(epochs), 3))
    error_m[:, axes] = estimate_m[..., 0]
    error_m[~is_solvable] = np.nan
    return error_m[:, [1, 0, 2]] * [1, -1, 1], (post_fit_m * is_used).max(axis=1), statistics, redundancy
