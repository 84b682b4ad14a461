"""Position errors against protection levels, and range errors against the error model, for one run."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray, FloatArray
from railsky.geodesy.time_scales import convert_gps_s_to_calendar
from railsky.rating.error_model import compute_local_sigma_m, compute_tropospheric_sigma_m
from railsky.receiver.code_minus_carrier import compute_interval_s, remove_arc_means
from railsky.receiver.overbound import CONFIDENCE, FactorEstimate, detect_range_faults, estimate_multipath_factor
from railsky.receiver.residuals import RangeResiduals, remove_median_clocks
from railsky.receiver.solution import Solutions, solve_positions

MIN_DURATION_S, MIN_INDEPENDENT_SAMPLES = 300.0, 100
_MAX_REFERENCE_SIGMA_M = 0.5
_ELEVATION_BIN_DEG = 10


class Limitation(StrEnum):
    """Why a measured factor cannot stand for the service train's."""

    TOO_LITTLE_DATA = "too little data"
    SINGLE_FREQUENCY = "single frequency"
    IMPRECISE_REFERENCE = "imprecise reference"


_CAVEATS = {
    Limitation.TOO_LITTLE_DATA: f"There is too little data to rely on: that needs {MIN_DURATION_S:g} s of ranges and "
    f"{MIN_INDEPENDENT_SAMPLES} independent samples.",
    Limitation.SINGLE_FREQUENCY: "A single-frequency receiver cannot stand for the dual-frequency model: "
    "its errors include the ionosphere and lack the second signal's multipath.",
    Limitation.IMPRECISE_REFERENCE: f"The pose log states an accuracy worse than {_MAX_REFERENCE_SIGMA_M:g} m, "
    "so its own errors are mixed with the receiver's.",
}


@dataclass(frozen=True)
class Measurement:
    """The multipath factor of a run, and how far it can be trusted."""

    estimate: FactorEstimate | None
    limitations: tuple[Limitation, ...]

    @property
    def factor(self) -> float | None:
        """The estimate, rounded to a tenth, which is finer than its confidence interval."""
        return None if self.estimate is None else round(self.estimate.value, 1)

    @property
    def offered_factor(self) -> float | None:
        """The upper confidence limit, where nothing limits the measurement: the value that a recipe may adopt."""
        return None if self.estimate is None or self.limitations else max(_round_up(self.estimate.upper), 1)

    def describe(self, recipe_factor: float, offers_line: bool = True) -> str:
        """Return what was measured and what follows from it for a recipe with `recipe_factor`, for a planner."""
        caveats = [_CAVEATS[limitation] for limitation in self.limitations]
        if self.estimate is None or self.factor is None:
            return " ".join(["The multipath factor could not be measured.", *caveats])
        estimate = self.estimate
        sentences = [
            f"The receiver's ranges give a multipath factor of {self.factor:g} ({CONFIDENCE * 100:g} % confidence: "
            f"{estimate.lower:.1f} to {estimate.upper:.1f}) over {estimate.duration_s:,.0f} s.",
            *caveats,
        ]
        if self.factor > recipe_factor:
            sentences.append(f"That is above the recipe's {recipe_factor:g}, and replaces it in a survey.")
        else:
            sentences.append(f"The recipe's {recipe_factor:g} stays, as a measurement never raises a rating by itself.")
        if offers_line and self.offered_factor not in (None, recipe_factor):
            sentences.append(
                "If this antenna and receiver are those of the trains in service, a recipe can adopt the upper limit: "
                f"[solution] multipath_factor = {self.offered_factor:g}"
            )
        return " ".join(sentences)


class Sightlines(NamedTuple):
    """Which ranges (epoch, satellite) the masks class as line of sight, and which as blocked. Some are neither."""

    is_los: BoolArray
    is_nlos: BoolArray


def select_tracked(residuals: RangeResiduals, recipe: Recipe) -> BoolArray:
    """Return the ranges (epoch, satellite) of the recipe's constellations above its elevation mask."""
    is_counted = np.isin(residuals.systems, list(recipe.satellites.letters)) & np.isfinite(residuals.residual_m)
    return is_counted & (residuals.elevation_deg > recipe.satellites.elevation_mask_deg)


def measure_factor(
    residuals: RangeResiduals, sightlines: Sightlines | None, reference_sigma_m: float | None, recipe: Recipe
) -> Measurement:
    """Estimate the factor from the LOS ranges or, without `sightlines`, from all.

    `reference_sigma_m` is the pose log's median horizontal standard deviation, if it states one.
    """
    is_los = _select_los(residuals, sightlines, recipe)
    estimate = estimate_multipath_factor(residuals, is_los, recipe.solution.sigma_ura_m)
    conditions = {
        Limitation.TOO_LITTLE_DATA: estimate is None
        or estimate.duration_s < MIN_DURATION_S
        or estimate.independent_samples < MIN_INDEPENDENT_SAMPLES,
        Limitation.SINGLE_FREQUENCY: not residuals.is_dual_frequency,
        Limitation.IMPRECISE_REFERENCE: (reference_sigma_m or 0) > _MAX_REFERENCE_SIGMA_M,
    }
    return Measurement(estimate, tuple(limitation for limitation, holds in conditions.items() if holds))


def build_epoch_table(residuals: RangeResiduals, sightlines: Sightlines | None, recipe: Recipe) -> pd.DataFrame:
    """Return a row per epoch: the LOS solution that the rating assumes, and the all-tracked one with fault exclusion.

    Without `sightlines` every tracked satellite counts as LOS.
    """
    settings = recipe.solution
    is_tracked, is_los = select_tracked(residuals, recipe), _select_los(residuals, sightlines, recipe)
    los = solve_positions(residuals, is_los, settings)
    tracked = solve_positions(residuals, is_tracked, settings, excludes_faults=True)
    is_fault = detect_range_faults(residuals, is_los, settings.sigma_ura_m, max(settings.multipath_factor, 1))
    time_utc = pd.DatetimeIndex(convert_gps_s_to_calendar(residuals.time_gps_s), tz="UTC").round("ms").as_unit("ms")
    offered_count = np.minimum(is_tracked.sum(axis=1), settings.max_satellites)
    return pd.DataFrame(
        {"time_utc": time_utc}
        | _build_solution_columns(los, "")
        | {"n_range_faults": is_fault.sum(axis=1)}
        | _build_solution_columns(tracked, "all_tracked_")
        | {"all_tracked_n_excluded": offered_count - tracked.is_used.sum(axis=1)}
    )


def build_elevation_table(residuals: RangeResiduals, sightlines: Sightlines | None, recipe: Recipe) -> pd.DataFrame:
    """Return the statistics of residuals and code minus carrier by elevation and sightline, beside the model's."""
    is_tracked, is_los = select_tracked(residuals, recipe), _select_los(residuals, sightlines, recipe)
    classes = {"all": is_tracked} if sightlines is None else {"LOS": is_los, "NLOS": is_tracked & sightlines.is_nlos}
    residual_m = remove_median_clocks(residuals.residual_m, residuals.systems, is_los)
    interval_s, settings, tables = compute_interval_s(residuals.time_gps_s), recipe.solution, []
    for name, is_member in classes.items():
        elevation_deg = residuals.elevation_deg[is_member].astype(float)
        amplification = residuals.noise_amplification[np.nonzero(is_member)[1]]
        local_m2 = (settings.multipath_factor * amplification * compute_local_sigma_m(elevation_deg)) ** 2
        multipath_m = remove_arc_means(residuals.code_minus_carrier_m, residuals.arc_index, is_member, interval_s)
        errors_m = residual_m[is_member].astype(float)
        squares_m2 = {
            "residual_rms_m": errors_m**2,
            "model_sigma_m": settings.sigma_ura_m**2 + compute_tropospheric_sigma_m(elevation_deg) ** 2 + local_m2,
            "code_minus_carrier_rms_m": multipath_m[is_member].astype(float) ** 2,
            "model_multipath_sigma_m": local_m2,
        }
        bins_deg = (np.minimum(elevation_deg, 89) // _ELEVATION_BIN_DEG * _ELEVATION_BIN_DEG).astype(int)
        errors, magnitudes = pd.Series(errors_m).groupby(bins_deg), pd.Series(np.abs(errors_m)).groupby(bins_deg)
        table = pd.DataFrame(
            {
                "sightline": name,
                "n_ranges": errors.size(),
                "residual_median_m": errors.median(),
                "residual_p95_m": magnitudes.quantile(0.95),
                "residual_max_m": magnitudes.max(),
            }
        )
        tables.append(table.join(pd.DataFrame(squares_m2).groupby(bins_deg).mean() ** 0.5))
    table = pd.concat(tables).round(3).reset_index(names="elevation_from_deg")
    table.insert(1, "elevation_to_deg", table["elevation_from_deg"] + _ELEVATION_BIN_DEG)
    return table


def count_integrity_regions(error_m: FloatArray, level_m: FloatArray, alert_limit_m: float) -> dict[str, int]:
    """Return the number of epochs in each region of the Stanford diagram."""
    error_m = np.abs(error_m)
    is_bounded, is_available, is_misleading = np.isfinite(level_m), level_m <= alert_limit_m, error_m > level_m
    regions = {
        "nominal": is_available & ~is_misleading,
        "misleading": is_available & is_misleading & (error_m <= alert_limit_m),
        "hazardously_misleading": is_available & (error_m > alert_limit_m),
        "unavailable": is_bounded & ~is_available & ~is_misleading,
        "unavailable_and_misleading": ~is_available & is_misleading,
        "no_protection_level": ~is_bounded,
    }
    return {name: int(is_inside.sum()) for name, is_inside in regions.items()}


def _select_los(residuals: RangeResiduals, sightlines: Sightlines | None, recipe: Recipe) -> BoolArray:
    return select_tracked(residuals, recipe) & (True if sightlines is None else sightlines.is_los)


def _build_solution_columns(solutions: Solutions, prefix: str) -> dict[str, np.ndarray]:
    error_m, level_m = solutions.error_m.round(3), solutions.protection_level_m.round(3)
    columns = {
        "along_track_error_m": error_m[:, 0],
        "protection_level_m": level_m,
        "cross_track_error_m": error_m[:, 1],
        "vertical_error_m": error_m[:, 2],
        "n_satellites": solutions.is_used.sum(axis=1),
        "fault_detected": solutions.has_alert,
        "misleading": np.abs(error_m[:, 0]) > level_m,
    }
    return {prefix + name: values for name, values in columns.items()}


def _round_up(factor: float) -> float:
    return math.ceil(10 * factor - 1e-6) / 10
