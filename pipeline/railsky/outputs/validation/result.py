"""A finished validation, its summary and what it tells the reader."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from railsky import __version__
from railsky.config.recipe import Recipe
from railsky.outputs.statements import Statement
from railsky.receiver.validation import Measurement, count_integrity_regions

SOLUTION_PREFIXES = {"los": "", "all_tracked": "all_tracked_"}  # of their columns in `Validation.epochs`


@dataclass(frozen=True, eq=False)
class Validation:
    """A receiver's position errors against their protection levels. docs/validation.md describes the tables."""

    directory: Path
    run: str
    simulated: bool
    has_masks: bool
    recipe: Recipe
    epochs: gpd.GeoDataFrame
    by_elevation: pd.DataFrame
    measurement: Measurement
    notes: tuple[str, ...]

    @property
    def multipath_factor(self) -> float | None:
        """The smallest factor that overbounds the range errors; None if there are too few ranges for any estimate."""
        return self.measurement.factor

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        measurement, estimate, settings = self.measurement, self.measurement.estimate, self.recipe.solution
        offered = measurement.offered_factor
        return {
            "run": self.run,
            "simulated": self.simulated,
            "multipath_factor": measurement.factor,
            "confidence_interval": estimate and [_round_number(estimate.lower), _round_number(estimate.upper)],
            "limitations": [limitation.value for limitation in measurement.limitations],
            "recipe_line": offered and f"multipath_factor = {offered:g}",
            "estimate": estimate
            and {
                "from_residuals": _round_number(estimate.from_residuals),
                "from_code_minus_carrier": _round_number(estimate.from_code_minus_carrier),
                "including_range_faults": _round_number(estimate.including_faults),
                "duration_s": _round_number(estimate.duration_s),
                "correlation_time_s": _round_number(estimate.correlation_time_s),
                "independent_samples": estimate.independent_samples,
                "tail_probability": estimate.tail_probability,
            },
            "has_masks": self.has_masks,
            "epochs": len(self.epochs),
            "epochs_with_range_faults": int((self.epochs["n_range_faults"] > 0).sum()),
            "solutions": {name: self._summarise_solution(prefix) for name, prefix in SOLUTION_PREFIXES.items()},
            "recipe": {"name": self.recipe.name, **settings.model_dump(mode="json")},
            "statements": {statement.topic: statement.text for statement in self.build_statements()},
            "version": __version__,
        }

    def build_statements(self) -> list[Statement]:
        """Return the conclusions and limits; those that qualify the headline figures are warnings."""
        return list(self._iterate_statements())

    def _summarise_solution(self, prefix: str) -> dict[str, Any]:
        error_m = self.epochs[f"{prefix}along_track_error_m"].abs()
        level_m = self.epochs[f"{prefix}protection_level_m"]
        regions = count_integrity_regions(error_m.to_numpy(), level_m.to_numpy(), self.recipe.solution.alert_limit_m)
        return {
            "solved_epochs": int(error_m.count()),
            "misleading_epochs": int(self.epochs[f"{prefix}misleading"].sum()),
            "error_median_m": _round_number(error_m.median()),
            "error_p95_m": _round_number(error_m.quantile(0.95)),
            "error_max_m": _round_number(error_m.max()),
            "protection_level_median_m": _round_number(np.median(level_m)),
            "stanford_regions": regions,
        }

    def _iterate_statements(self) -> Iterator[Statement]:
        settings, satellites = self.recipe.solution, self.recipe.satellites
        if self.simulated:
            yield Statement("Simulated", "Simulated data, not a recording. Do not plan with it.", warning=True)
        text = self.measurement.describe(settings.multipath_factor)
        yield Statement("Multipath factor", text, warning=bool(self.measurement.limitations))
        if fault_count := int((self.epochs["n_range_faults"] > 0).sum()):
            text = (
                f"In {fault_count:,} of {len(self.epochs):,} epochs a range that counts as line of sight had an error "
                "beyond the recipe's model. Such faults lower the rating of their own track in a survey"
            )
            estimate = self.measurement.estimate
            if estimate and estimate.including_faults > 1.05 * estimate.value:
                text += f"; a factor that covered them too would be {estimate.including_faults:.1f}"
            yield Statement("Range faults", f"{text}.", warning=True)
        if not self.has_masks:
            text = (
                "The run has no sky masks, so every tracked satellite counts as line of sight. Reflected signals of "
                "blocked satellites then raise the errors and the factor, although a rating would not use them."
            )
            yield Statement("No masks", text, warning=True)
        yield Statement(
            "Solutions",
            f"Recipe “{self.recipe.name}”: {' and '.join(satellites.constellations)} above "
            f"{satellites.elevation_mask_deg:g}°, weighted and bounded with a multipath factor of "
            f"{settings.multipath_factor:g}. The first solution uses the line-of-sight satellites and excludes "
            "nothing. The second is that of a train without a camera: all tracked satellites, with fault exclusion. "
            "An epoch is misleading if its along-track error exceeds its protection level.",
        )
        yield Statement(
            "Standing",
            f"Broadcast orbits and clocks are used without augmentation. One run cannot verify an integrity risk of "
            f"{settings.integrity_risk:g}: it can refute the error model, but not prove it.",
        )
        yield Statement("Inputs", " ".join(self.notes))


def _round_number(value: float) -> float | None:
    """JSON has neither NaN nor infinity."""
    return round(float(value), 2) if math.isfinite(value) else None
