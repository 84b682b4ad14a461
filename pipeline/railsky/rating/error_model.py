"""The range error model of a rating, and the multipliers of its protection level."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from railsky.config.recipe import SolutionSettings
from railsky.core.arrays import FloatArray
from railsky.gnss.atmosphere import compute_tropospheric_mapping

_L1_L5_AMPLIFICATION = 2.588  # of multipath and noise by the ionosphere-free combination


def compute_tropospheric_sigma_m(elevation_deg: FloatArray) -> FloatArray:
    """Return the standard deviation of the troposphere model's error."""
    return 0.12 * compute_tropospheric_mapping(elevation_deg)


def compute_local_sigma_m(elevation_deg: FloatArray) -> FloatArray:
    """Return the standard deviation of multipath and receiver noise on one frequency, at a `multipath_factor` of 1."""
    multipath_m = 0.13 + 0.53 * np.exp(-elevation_deg / 10)
    noise_m = 0.15 + 0.43 * np.exp(-elevation_deg / 6.9)
    return np.hypot(multipath_m, noise_m)


def compute_range_weights(elevation_deg: FloatArray, settings: SolutionSettings) -> FloatArray:
    """Return the inverse variance of a dual-frequency range, in 1/m²."""
    local_m = settings.multipath_factor * _L1_L5_AMPLIFICATION * compute_local_sigma_m(elevation_deg)
    return 1 / (settings.sigma_ura_m**2 + compute_tropospheric_sigma_m(elevation_deg) ** 2 + local_m**2)


def compute_k_factors(settings: SolutionSettings, systems: Sequence[str] = ()) -> FloatArray:
    """Return the Gaussian multipliers for each satellite count, shape (max_satellites + 1, 3 + len(systems)).

    The columns are K0, Kmd and Kfa, and then the Kmd for a fault of each of `systems` (RINEX letters), which is
    negative for a constellation that is not monitored. The risks are split equally between the hypotheses.
    """
    satellite_count = np.maximum(np.arange(settings.max_satellites + 1), 1)
    priors = settings.monitored_constellation_faults
    fault_mode_count = satellite_count + len(priors)
    risk = (settings.integrity_risk - settings.compute_unmonitored_risk(satellite_count)) / (fault_mode_count + 1)
    tails = [risk / 2, risk / settings.satellite_fault, settings.false_alarm / (2 * fault_mode_count)]
    tails += [risk / priors.get(system, 1) for system in systems]
    factors = -ndtri(np.minimum(np.stack(tails, axis=-1), 0.5)).astype(np.float32)
    factors[:, 3:][:, [system not in priors for system in systems]] = -1
    return factors
