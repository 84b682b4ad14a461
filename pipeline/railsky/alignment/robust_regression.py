"""IRLS with Student-t weights and block-jackknife covariance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from railsky.core.arrays import FloatArray, IntArray

_NU = 3  # degrees of freedom of Student's t
_EXTRA_NOISE_SIGMAS = np.geomspace(0.004, 16, 25)[:, None]
_MAX_ITERATIONS = 8
_BLOCK_COUNT = 8


@dataclass(frozen=True, eq=False)
class RegressionResult:
    """Estimated parameters, shape (p,), and their covariance, shape (p, p)."""

    values: FloatArray
    covariance: FloatArray

    @property
    def sigma(self) -> FloatArray:
        return np.sqrt(np.diag(self.covariance))


def compute_t_density(residual: FloatArray, variance: FloatArray) -> FloatArray:
    """Return the Student-t density of each residual, up to a constant factor."""
    return 1 / (np.sqrt(variance) * (1 + residual**2 / (_NU * variance)) ** ((_NU + 1) // 2))


def estimate_variance(residual: FloatArray, variance: FloatArray) -> FloatArray:
    """Return `variance` plus the maximum-likelihood additional noise variance of `residual`."""
    inflated = variance + _EXTRA_NOISE_SIGMAS**2
    return np.asarray(inflated[np.nansum(np.log(compute_t_density(residual, inflated)), axis=1).argmax()])


def fit_irls(
    compute_residuals: Callable[[FloatArray], FloatArray],
    prior_sigma: FloatArray,
    steps: FloatArray,
    variance: FloatArray,
    group: IntArray,
    time_s: FloatArray,
) -> RegressionResult:
    """Minimise the Student-t loss of `compute_residuals` under a zero-mean Gaussian prior.

    Errors that are correlated in time, such as cloud drift, make the formal covariance too small, so it is inflated
    to at least that of a jackknife over time blocks.

    Args:
        compute_residuals: Maps parameters, shape (p,), to residuals, shape (n,). NaN residuals are ignored.
        prior_sigma, steps: Shape (p,); the prior's standard deviations and the central-difference steps.
        variance, group, time_s: Shape (n,). Additional noise is estimated separately for each group.
    """
    values, prior = np.zeros(len(steps)), np.diag(prior_sigma**-2)
    for _ in range(_MAX_ITERATIONS):
        residual = compute_residuals(values)
        jacobian = np.stack(
            [compute_residuals(values + step) - compute_residuals(values - step) for step in np.diag(steps)], axis=1
        )
        used = np.isfinite(residual + jacobian.sum(axis=1))
        residual, jacobian, noise = residual[used], jacobian[used] / (2 * steps), variance[used]
        for group_id in np.unique(group[used]):
            in_group = group[used] == group_id
            noise[in_group] = estimate_variance(residual[in_group], noise[in_group])
        weighted = jacobian.T * (_NU + 1) / (_NU * noise + residual**2)
        information = weighted @ jacobian + prior
        update = -np.linalg.solve(information, weighted @ residual + prior @ values)
        values, residual = values + update, residual + jacobian @ update
        if np.all(np.abs(update) < 0.01 * steps):
            break
    # The weights overstate the information of Student's t by this factor.
    formal = np.linalg.inv((information - prior) * (_NU + 1) / (_NU + 3) + prior)
    jackknife_shifts = np.array(
        [
            np.linalg.solve(information - weighted[:, block] @ jacobian[block], weighted[:, block] @ residual[block])
            for block in np.array_split(np.argsort(time_s[used], stable=True), _BLOCK_COUNT)
        ]
    )
    inflation = np.sqrt(np.maximum(1, np.sum(jackknife_shifts**2, axis=0) / np.diag(formal)))
    return RegressionResult(values, formal * np.outer(inflation, inflation))
