"""The findings on a survey's multipath factor: what was measured, and how the totals change with it."""

from collections.abc import Callable, Mapping

from railsky.config.recipe import Recipe, replace_multipath_factor
from railsky.core.diagnostics import Finding
from railsky.outputs.result import Survey
from railsky.outputs.statements import MEASURED_FACTOR_CHECK, SENSITIVITY_CHECK
from railsky.outputs.summary import format_km, summarise_survey
from railsky.rating.positions import SENSITIVITY_FACTORS
from railsky.receiver.validation import Measurement


def describe_measurements(measurements: Mapping[str, Measurement], assumed_factor: float) -> list[Finding]:
    """Return a finding for each run in `measurements`. Only the highest is offered for a recipe, as it covers all."""
    highest = max(measurements.values(), key=lambda each: each.estimate.upper if each.estimate else 0, default=None)
    return [
        Finding(MEASURED_FACTOR_CHECK, "note", f"{name}: {each.describe(assumed_factor, each is highest)}")
        for name, each in measurements.items()
    ]


def describe_sensitivity(survey: Survey, assemble_variant: Callable[[Recipe], Survey]) -> Finding:
    """Return the suitable length and the physical balises at each of `SENSITIVITY_FACTORS`.

    `assemble_variant` returns the survey under a recipe that differs from `survey.recipe` only in its factor.
    """
    results = []
    for factor in SENSITIVITY_FACTORS:
        recipe = replace_multipath_factor(survey.recipe, factor)
        summary = summarise_survey(survey if recipe == survey.recipe else assemble_variant(recipe))
        count = summary.physical_balise_count
        balises = f"{count} physical balise{'' if count == 1 else 's'}"
        results.append(f"at {factor:g}, {format_km(summary.rating_km['suitable'])} km suitable and {balises}")
    message = (
        f"The totals depend on the multipath factor, for which these ratings take "
        f"{survey.recipe.solution.multipath_factor:g}: {'; '.join(results)}. "
        "Five minutes of a dual-frequency receiver's ranges would measure it."
    )
    return Finding(SENSITIVITY_CHECK, "note", message)
