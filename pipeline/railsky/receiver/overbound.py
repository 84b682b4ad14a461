"""The smallest multipath factor whose Gaussian model overbounds the measured range errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d
from scipy.special import chdtri, ndtri

from railsky.core.arrays import BoolArray, FloatArray
from railsky.rating.error_model import compute_local_sigma_m, compute_tropospheric_sigma_m
from railsky.receiver.code_minus_carrier import compute_interval_s, remove_arc_means
from railsky.receiver.residuals import RangeResiduals, remove_median_clocks

# A Gaussian error exceeds this many standard deviations twice in 1e9 ranges, or once in 1,000 hours at 10 Hz.
FAULT_SIGMAS = 6.0
CONFIDENCE = 0.95
_FAULT_MARGIN_S = 1.0
_MAX_FAULT_ITERATIONS = 6
_KLOBUCHAR_ERROR_FRACTION = 0.5
# Two-sided tail probabilities at which the model must bound the data, as far as the sample reaches.
_TAIL_PROBABILITIES = (0.32, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4)
_MIN_TAIL_SAMPLES = 10
_MIN_SAMPLES = 100
_MAX_BLOCKS, _BOOTSTRAP_REPLICATES = 60, 200
_FACTOR_STEP = 1.01
_FACTORS = np.concatenate([[0], 0.1 * _FACTOR_STEP ** np.arange(926)])  # histogram edges, up to 1,000


@dataclass(frozen=True)
class FactorEstimate:
    """A measured `multipath_factor`, per frequency and therefore valid for any pair of frequencies."""

    value: float
    lower: float  # of the confidence interval
    upper: float
    from_residuals: float
    from_code_minus_carrier: float  # NaN without carrier phases
    including_faults: float  # the factor that would overbound the range faults too
    duration_s: float  # of the epochs that contribute
    correlation_time_s: float  # integrated autocorrelation time of the errors
    independent_samples: int
    tail_probability: float  # the smallest at which the overbound was checked


class _Samples(NamedTuple):
    """Errors (epoch, satellite), NaN where missing, of variance `base_m2 + factor**2 * local_m2`."""

    error_m: FloatArray
    base_m2: FloatArray
    local_m2: FloatArray


def detect_range_faults(residuals: RangeResiduals, is_los: BoolArray, sigma_ura_m: float, factor: float) -> BoolArray:
    """Return the `is_los` ranges (epoch, satellite) whose residual is beyond `FAULT_SIGMAS` of the error model."""
    base_m2, local_m2 = _compute_variances_m2(residuals)
    variance_m2 = sigma_ura_m**2 + base_m2 + factor**2 * local_m2
    error_m = remove_median_clocks(residuals.residual_m, residuals.systems, is_los)
    # The variance of a median is pi / 2 times that of a mean.
    variance_m2 += np.pi / 2 * _divide_by_constellation_sum(1, is_los / variance_m2, residuals.systems)
    return is_los & (error_m**2 > FAULT_SIGMAS**2 * variance_m2)


def estimate_multipath_factor(
    residuals: RangeResiduals, is_los: BoolArray, sigma_ura_m: float
) -> FactorEstimate | None:
    """Return the smallest factor that overbounds both the residuals and code minus carrier of the `is_los` ranges.

    Range faults are excluded, since they belong to their place on the track and not to the whole line. The confidence
    interval is a bootstrap over both satellites and blocks of time. Returns None for fewer than 100 ranges.
    """
    is_los = is_los & np.isfinite(residuals.residual_m)
    interval_s = compute_interval_s(residuals.time_gps_s)
    robust_error_m = np.where(is_los, remove_median_clocks(residuals.residual_m, residuals.systems, is_los), np.nan)
    if np.isfinite(robust_error_m).sum() < _MIN_SAMPLES:
        return None

    # Start from the core of the distribution, and readmit ranges until the factor explains all that remain.
    base_m2, local_m2 = _compute_variances_m2(residuals)
    core = _Samples(robust_error_m, sigma_ura_m**2 + base_m2, local_m2)
    factor = max(float(np.nanmedian(_compute_required_factors(core, 0.5))), 1)
    window = 2 * round(_FAULT_MARGIN_S / interval_s) + 1
    for _ in range(_MAX_FAULT_ITERATIONS):
        is_fault = maximum_filter1d(detect_range_faults(residuals, is_los, sigma_ura_m, factor), window, axis=0)
        sample_sets = _collect_samples(residuals, is_los & ~is_fault, sigma_ura_m, factor, FAULT_SIGMAS)
        correlations = [_estimate_correlation_epochs(samples) for samples in sample_sets]
        fits = [_fit_factor(*pair) for pair in zip(sample_sets, correlations, strict=True)]
        if not np.isfinite(fits[0]):
            return None
        previous, factor = factor, float(np.nanmax(fits))
        if factor <= 1.02 * previous:
            break

    with_faults = _collect_samples(residuals, is_los, sigma_ura_m, factor, np.inf)[0]
    replicates = np.concatenate([_bootstrap_factors(*pair) for pair in zip(sample_sets, correlations, strict=True)])
    # The maximum over noisy quantiles is biased upward, which only the upper limit may inherit.
    lower = np.quantile(replicates, (1 - CONFIDENCE) / 2, axis=1).max() / _FACTOR_STEP
    upper = np.quantile(replicates.max(axis=0), (1 + CONFIDENCE) / 2)
    is_sample = np.isfinite(sample_sets[0].error_m)
    independent_samples = is_sample.sum() / correlations[0]
    return FactorEstimate(
        value=factor,
        lower=min(float(lower), factor),
        upper=max(float(upper), factor),
        from_residuals=fits[0],
        from_code_minus_carrier=fits[1],
        including_faults=max(_fit_factor(with_faults, correlations[0]), factor),
        duration_s=float(is_sample.any(axis=1).sum() * interval_s),
        correlation_time_s=correlations[0] * interval_s,
        independent_samples=int(independent_samples),
        tail_probability=min(_select_tail_probabilities(independent_samples)),
    )


def _compute_variances_m2(residuals: RangeResiduals) -> tuple[FloatArray, FloatArray]:
    """Return the variance of the atmosphere models, and that of multipath and noise at a factor of 1."""
    elevation_deg = np.maximum(np.nan_to_num(residuals.elevation_deg, nan=90), 0)
    ionosphere_m = _KLOBUCHAR_ERROR_FRACTION * np.nan_to_num(residuals.ionosphere_m)
    local_m = compute_local_sigma_m(elevation_deg) * residuals.noise_amplification.astype(np.float32)
    return compute_tropospheric_sigma_m(elevation_deg) ** 2 + ionosphere_m**2, local_m**2


def _divide_by_constellation_sum(numerator: FloatArray | float, values: FloatArray, systems: np.ndarray) -> FloatArray:
    """Divide by the sum of `values` (epoch, satellite) over each satellite's constellation; 0 where that is 0."""
    sums = values @ (systems[:, None] == systems).astype(values.dtype)
    return np.divide(numerator, sums, np.zeros_like(sums), where=sums > 0)


def _collect_samples(
    residuals: RangeResiduals, is_selected: BoolArray, sigma_ura_m: float, factor: float, max_sigmas: float
) -> tuple[_Samples, _Samples]:
    """Return the samples of the residuals and of code minus carrier. `factor` only weights the clock estimate."""
    base_m2, local_m2 = _compute_variances_m2(residuals)
    systems = residuals.systems
    weights = is_selected / (sigma_ura_m**2 + base_m2 + factor**2 * local_m2)
    fractions = _divide_by_constellation_sum(weights, weights, systems)
    residual_m = np.where(is_selected, residuals.residual_m, 0)
    residual_m = residual_m - (fractions * residual_m) @ (systems[:, None] == systems).astype(np.float32)
    # Estimating the clock absorbs the range's own fraction of the weight from its variance.
    is_sample = is_selected & (fractions < 0.99)
    error_m = np.where(is_sample, residual_m, 0) / np.sqrt(np.where(is_sample, 1 - fractions, 1))

    # Orbit and clock errors last for hours, so a run draws one per satellite. As far as these few draws are consistent
    # with `sigma_ura_m` they are removed, together with their share of the model's variance.
    counts = is_sample.sum(axis=0)
    bias_m = error_m.sum(axis=0) / np.maximum(counts, 1)
    bias_m2 = float(counts @ bias_m**2) / max(int(counts.sum()), 1)
    satellite_count = max(int(np.count_nonzero(counts)), 1)
    max_bias_m2 = sigma_ura_m**2 * chdtri(satellite_count, 0.01) / satellite_count
    remaining_fraction = np.sqrt(1 - max_bias_m2 / max(bias_m2, max_bias_m2))
    error_m -= np.clip(bias_m * (1 - remaining_fraction), -3 * sigma_ura_m, 3 * sigma_ura_m)
    error_m[~is_sample] = np.nan
    residual_samples = _Samples(error_m, base_m2 + max(sigma_ura_m**2 - bias_m2, 0), local_m2)

    # An outlier here that the residuals do not show is an undetected cycle slip, which spoils its whole arc.
    interval_s = compute_interval_s(residuals.time_gps_s)
    multipath_m = remove_arc_means(residuals.code_minus_carrier_m, residuals.arc_index, is_selected, interval_s)
    arcs = residuals.arc_index + len(is_selected) * np.arange(len(systems))
    is_outlier = multipath_m**2 > max_sigmas**2 / weights.clip(1e-12)
    multipath_m[np.isin(arcs, arcs[is_outlier])] = np.nan
    return residual_samples, _Samples(multipath_m, np.zeros_like(local_m2), local_m2)


def _compute_required_factors(samples: _Samples, tail_probability: float) -> FloatArray:
    """Return the factor at which each error lies on the model's quantile of `tail_probability`."""
    excess_m2 = (samples.error_m / np.float32(ndtri(tail_probability / 2))) ** 2 - samples.base_m2
    return np.sqrt(np.maximum(excess_m2, 0) / samples.local_m2)


def _estimate_correlation_epochs(samples: _Samples) -> float:
    """Return the integrated autocorrelation time in epochs, pooled over the satellites."""
    is_sample = np.isfinite(samples.error_m)
    if not is_sample.any():
        return 1.0
    normalised = np.nan_to_num(samples.error_m / np.sqrt(samples.local_m2))[:, is_sample.any(axis=0)]
    length = fft.next_fast_len(2 * len(normalised), real=True)
    covariance = fft.irfft((np.abs(fft.rfft(normalised.T, length)) ** 2).sum(axis=0), length)[: len(normalised)]
    correlation = np.append(covariance[1:] / max(covariance[0], 1e-12), 0)
    return float(1 + 2 * correlation[: np.argmax(correlation < 0.05)].sum())


def _select_tail_probabilities(independent_samples: float) -> list[float]:
    reachable = [tail for tail in _TAIL_PROBABILITIES if tail * independent_samples >= _MIN_TAIL_SAMPLES]
    return reachable or [_TAIL_PROBABILITIES[0]]


def _compute_allowed_fraction(tail_probability: float, independent_samples: float) -> float:
    """Allow one standard error, or the maximum over several quantiles would be biased by their sampling noise."""
    return tail_probability + np.sqrt(tail_probability * (1 - tail_probability) / max(independent_samples, 30))


def _fit_factor(samples: _Samples, correlation_epochs: float) -> float:
    """Return the overbounding factor; NaN for too few samples."""
    is_sample = np.isfinite(samples.error_m)
    if is_sample.sum() < _MIN_SAMPLES:
        return np.nan
    independent_samples = is_sample.sum() / correlation_epochs
    flat = _Samples(*(values[is_sample] for values in samples))
    tails = _select_tail_probabilities(independent_samples)
    # With few samples only the core quantile is checked, and it takes no allowance.
    fractions = [tails[0], *(_compute_allowed_fraction(tail, independent_samples) for tail in tails[1:])]
    return max(
        float(np.quantile(_compute_required_factors(flat, tail), 1 - fraction))
        for tail, fraction in zip(tails, fractions, strict=True)
    )


def _bootstrap_factors(samples: _Samples, correlation_epochs: float) -> FloatArray:
    """Return factors (tail probability, replicate) from a pigeonhole bootstrap over blocks of time and satellites."""
    epochs, satellites = np.nonzero(np.isfinite(samples.error_m))
    if len(epochs) < _MIN_SAMPLES:
        return np.zeros((0, _BOOTSTRAP_REPLICATES))
    flat = _Samples(*(values[epochs, satellites] for values in samples))
    block_epochs = max(2 * correlation_epochs, (np.ptp(epochs) + 1) / _MAX_BLOCKS)
    blocks = np.unique((epochs - epochs[0]) // block_epochs, return_inverse=True)[1]
    satellites = np.unique(satellites, return_inverse=True)[1]
    random = np.random.default_rng(0)
    block_draws, satellite_draws = (
        random.multinomial(count, np.full(count, 1 / count), _BOOTSTRAP_REPLICATES)
        for count in (blocks.max() + 1, satellites.max() + 1)
    )
    cell_draws = (block_draws[:, :, None] * satellite_draws[:, None]).reshape(_BOOTSTRAP_REPLICATES, -1)
    cells = blocks * satellite_draws.shape[1] + satellites

    independent_samples = len(epochs) / correlation_epochs
    replicates = []
    for tail in _select_tail_probabilities(independent_samples):
        bins = np.minimum(_FACTORS.searchsorted(_compute_required_factors(flat, tail)), len(_FACTORS) - 1)
        histograms = np.bincount(cells * len(_FACTORS) + bins, minlength=cell_draws.shape[1] * len(_FACTORS))
        cumulative = np.cumsum(cell_draws.astype(float) @ histograms.reshape(-1, len(_FACTORS)).astype(float), axis=1)
        replicates.append(_FACTORS[np.argmax(cumulative >= (1 - tail) * cumulative[:, -1:], axis=1)])
    return np.array(replicates)
