"""The measured multipath factor on simulated ranges."""

from dataclasses import replace

import numpy as np
import pytest

from railsky.receiver.overbound import detect_range_faults
from railsky.receiver.validation import Limitation, measure_factor, select_tracked
from receiver_samples import RECIPE, read_ranges, write_simulated_run


def measure(residuals):
    return measure_factor(residuals, None, None, RECIPE)


@pytest.fixture(scope="module")
def residuals(tmp_path_factory):
    return read_ranges(write_simulated_run(tmp_path_factory.mktemp("run"), duration_s=320)).residuals


def remove_carrier_phases(residuals):
    return replace(residuals, code_minus_carrier_m=np.full_like(residuals.residual_m, np.nan))


@pytest.mark.parametrize("factor", [1, 3, 6])
def test_estimate_is_within_15_percent_and_its_interval_covers_the_truth(factor, tmp_path):
    measurement = measure(
        read_ranges(write_simulated_run(tmp_path, 320, seed=factor, multipath_factor=factor)).residuals
    )
    assert measurement.factor == pytest.approx(factor, rel=0.15)
    assert measurement.estimate.lower <= factor <= measurement.estimate.upper <= measurement.offered_factor
    assert measurement.limitations == ()


def test_residuals_alone_give_the_factor(residuals):
    estimate = measure(remove_carrier_phases(residuals)).estimate
    assert estimate.value == pytest.approx(3, rel=0.15)
    assert np.isnan(estimate.from_code_minus_carrier)


def test_correlated_errors_widen_the_interval_and_count_as_fewer_samples(residuals, tmp_path):
    slow = measure(read_ranges(write_simulated_run(tmp_path, 320, correlation_time_s=10)).residuals).estimate
    fast = measure(residuals).estimate
    # The integrated autocorrelation time of a Gauss-Markov process is twice its time constant.
    assert (fast.correlation_time_s, slow.correlation_time_s) == pytest.approx((2, 20), rel=0.35)
    assert slow.independent_samples < fast.independent_samples / 5
    assert slow.upper - slow.lower > 1.4 * (fast.upper - fast.lower)


def test_heavy_tails_raise_the_factor_above_that_of_their_variance(residuals):
    noise_m = np.random.default_rng(0).standard_t(4, residuals.residual_m.shape) / np.sqrt(2)
    gaussian_m = np.random.default_rng(0).standard_normal(residuals.residual_m.shape)
    heavy, gaussian = (
        measure(remove_carrier_phases(replace(residuals, residual_m=0 * residuals.residual_m + 3 * errors_m))).factor
        for errors_m in (noise_m, gaussian_m)
    )
    assert heavy > 1.15 * gaussian


def test_constant_biases_beyond_the_orbit_and_clock_budget_raise_the_factor(residuals):
    bias_m = np.random.default_rng(0).normal(0, 6, len(residuals.satellites))
    estimate = measure(replace(residuals, residual_m=residuals.residual_m + bias_m)).estimate
    assert estimate.from_code_minus_carrier == pytest.approx(3, rel=0.15)
    assert estimate.value > 6


def test_reflection_is_a_range_fault_and_leaves_the_factor_unchanged(residuals):
    is_tracked = select_tracked(residuals, RECIPE)
    is_reflected = np.zeros_like(is_tracked)
    is_reflected[100:140, is_tracked.all(axis=0).argmax()] = True
    reflected = replace(
        residuals,
        residual_m=residuals.residual_m + 30 * is_reflected,
        code_minus_carrier_m=residuals.code_minus_carrier_m + 30 * is_reflected,
    )
    assert (detect_range_faults(reflected, is_tracked, 1, 3) == is_reflected).all()
    estimate = measure(reflected).estimate
    assert estimate.value == pytest.approx(measure(residuals).estimate.value, rel=0.02)
    assert estimate.including_faults > 1.3 * estimate.value


def test_undetected_cycle_slip_leaves_the_factor_unchanged(residuals):
    slipped_m = residuals.code_minus_carrier_m.copy()
    slipped_m[150:, select_tracked(residuals, RECIPE).all(axis=0).argmax()] += 40
    assert measure(replace(residuals, code_minus_carrier_m=slipped_m)).factor == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(("duration_s", "has_estimate"), [(2, False), (40, True)])
def test_short_run_has_too_little_data_and_offers_no_recipe_line(duration_s, has_estimate, tmp_path):
    measurement = measure(read_ranges(write_simulated_run(tmp_path, duration_s)).residuals)
    assert measurement.limitations == (Limitation.TOO_LITTLE_DATA,)
    assert (measurement.factor is not None, measurement.offered_factor) == (has_estimate, None)
    assert "too little data" in measurement.describe(3)


def test_imprecise_reference_offers_no_recipe_line(residuals):
    measurement = measure_factor(residuals, None, 1.5, RECIPE)
    assert (measurement.limitations, measurement.offered_factor) == ((Limitation.IMPRECISE_REFERENCE,), None)
