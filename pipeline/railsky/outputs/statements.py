"""The statements that accompany every output: date, limits, assumptions and what was not assessed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from railsky.config.recipe import SYSTEM_LETTERS, Recipe
from railsky.core.diagnostics import LAPSED_REVIEW_CHECK, REVIEW_CHECK, Finding
from railsky.outputs.result import RunRecord, Survey

_MIN_COMPLETE_COVERAGE = 0.99

MEASURED_FACTOR_CHECK, POSITION_ERROR_CHECK, SENSITIVITY_CHECK = "multipath factor", "position error", "sensitivity"
ANTENNA_AT_CAMERA = Finding(
    "antenna",
    "note",
    "The run is rated for an antenna at the camera. If the service antenna is lower or to one side, "
    "give its position as [antenna] lever_arm_m in run.toml.",
)


@dataclass(frozen=True)
class Statement:
    """A paragraph for the planner, shown in the report and stored in `provenance`."""

    topic: str  # unique within a survey
    text: str
    warning: bool = False  # shown wherever the totals are shown


def build_statements(survey: Survey) -> list[Statement]:
    """Return the statements of `survey` in display order."""
    return [
        *_state_simulated_runs(survey),
        Statement("Survey date", f"{describe_capture(survey)}. Trees grow and buildings go up: ratings age."),
        *_state_geodata(survey),
        *_state_recipe(survey.recipe),
        _state_open_sky_availability(survey),
        *_state_error_model_evidence(survey),
        *_state_antenna_assumption(survey),
        *_state_incomplete_checks(survey),
        *_state_review(survey),
        *_state_placement_warnings(survey),
        *_state_model_terms(survey),
        *_state_unassessed_effects(survey),
        Statement("Standing", "A rating covers sky geometry. It is planning evidence, not a safety case."),
    ]


def format_survey_dates(survey: Survey) -> str:
    """Format the UTC date of the runs, or their date range."""
    first, last = min(run.start_utc for run in survey.runs)[:10], max(run.end_utc for run in survey.runs)[:10]
    return first if first == last else f"{first} to {last}"


def describe_capture(survey: Survey) -> str:
    """Return when the runs were filmed and when their geodata was captured, as a sentence without a full stop."""
    geodata_runs = list_geodata_runs(survey)
    parts = []
    for prefix, is_geodata in (("filmed", False), ("geodata of", True)):
        if runs := tuple(run for run in survey.runs if (run.name in geodata_runs) == is_geodata):
            parts.append(f"{prefix} {format_survey_dates(replace(survey, runs=runs))}")
    return "; ".join(parts).capitalize()


def list_geodata_runs(survey: Survey) -> set[str]:
    """Return the names of the runs whose masks are from geodata."""
    positions = survey.positions
    return set(positions["run"][positions["evidence"] == "geodata"].unique()) if "evidence" in positions else set()


def format_percent(fraction: float) -> str:
    """Format `fraction` rounded down to 0.1 %, so that a value below a threshold never prints as the threshold."""
    return "not known" if math.isnan(fraction) else f"{math.floor(fraction * 1000 + 1e-4) / 10:g} %"


def list_findings(survey: Survey) -> list[tuple[RunRecord | None, Finding]]:
    """Return each run's findings paired with the run, then the survey-wide findings paired with None."""
    run_findings: list[tuple[RunRecord | None, Finding]] = [
        (run, finding) for run in survey.runs for finding in run.findings
    ]
    return run_findings + [(None, finding) for finding in survey.findings]


def _state_simulated_runs(survey: Survey) -> Iterator[Statement]:
    if names := [run.name for run in survey.runs if run.simulated]:
        text = f"Simulated data, not a recording of real track: {', '.join(names)}. Do not plan with it."
        yield Statement("Simulated", text, warning=True)


def _state_geodata(survey: Survey) -> Iterator[Statement]:
    if not list_geodata_runs(survey):
        return
    segments = survey.segments
    length_km = (segments["to_m"] - segments["from_m"]) / 1000
    if geodata_km := length_km[segments["evidence"] == "geodata"].sum():
        text = (
            f"{geodata_km:.2f} km are rated from geodata alone, which lacks whatever was built or grew after its "
            f"capture. Provisional balises, to be confirmed by filming: {survey.balises['provisional'].sum()}. "
            f"Worth filming: {length_km[segments['filming_reason'].notna()].sum():.2f} km."
        )
        yield Statement("Geodata", text, warning=True)
    if both_km := length_km[segments["evidence"] == "both"].sum():
        text = (
            f"Camera and geodata both cover {both_km:.2f} km, where the worse decides. They disagree on "
            f"{length_km[segments['disagreement_cause'].notna()].sum():.2f} km."
        )
        yield Statement("Camera and geodata", text, warning=True)


def _state_recipe(recipe: Recipe) -> Iterator[Statement]:
    satellites, solution, segments, balises = recipe.satellites, recipe.solution, recipe.segments, recipe.balises
    yield Statement(
        "Rating",
        f"Recipe “{recipe.name}”. Ten days of satellite motion are replayed over the sky seen at each position. "
        f"Each {segments.length_m:g} m takes its worst position: suitable from {segments.suitable_from * 100:g} % "
        f"availability, marginal from {segments.marginal_from * 100:g} %, unsuitable below. "
        f"More than {segments.max_gap_m:g} m without evidence is unknown.",
    )
    yield Statement(
        "Satellites",
        f"The {satellites.source} {' and '.join(satellites.constellations)} satellites. One is usable above "
        f"{satellites.elevation_mask_deg:g}°, in clear sky and at least {recipe.mask.edge_margin_deg:g}° from any "
        f"obstacle. Tree crowns count as obstacles, isolated wires up to {recipe.mask.wire_width_deg:g}° wide do not.",
    )
    yield Statement(
        "Passing",
        f"An epoch passes with at least {solution.min_redundancy} spare satellites, PDOP up to {solution.max_pdop:g} "
        f"and an along-track protection level up to {solution.alert_limit_m:g} m"
        f"{', in a solution constrained to the track' if solution.constrained_to_track else ''}. "
        "An epoch without a solution fails.",
    )
    faults = [name for name, letter in SYSTEM_LETTERS.items() if letter in solution.monitored_constellation_faults]
    yield Statement(
        "Assumptions",
        f"Range errors follow aviation's dual-frequency model, with multipath and noise multiplied by "
        f"{solution.multipath_factor:g} for a train roof and an orbit and clock error of {solution.sigma_ura_m:g} m. "
        f"The integrity risk is {solution.integrity_risk:g}, with one faulty satellite"
        f"{''.join(f' or all of {name}' for name in faults)} at a time.",
    )
    if solution.sigma_ura_m < 2 or not faults:
        yield Statement(
            "Augmentation",
            "This recipe presumes augmentation, such as SBAS, to bound orbit and clock errors and to warn of "
            "constellation-wide faults. With the default recipe at 50° N, open sky on the worst bearing falls from "
            "100 % availability to 97 % with a broadcast accuracy of 2.4 m, to 85 % if all of Galileo can fail, and "
            "to 35 % with both: the recipe “unaugmented”. The column n_sbas shows where SBAS satellites are in view.",
        )
    yield Statement(
        "Balises",
        f"A virtual balise needs {solution.alert_limit_m:g} m of suitable track on both sides, and after a blockage "
        f"{balises.recovery_min_s:g} to {balises.recovery_max_s:g} s at line speed for the receiver to recover "
        f"({balises.line_speed_kmh:g} km/h where no centreline states one). "
        f"Balises are at most {balises.max_spacing_m:g} m apart.",
    )


def _state_open_sky_availability(survey: Survey) -> Statement:
    text = (
        f"Under a fully open sky this recipe gives {format_percent(survey.open_sky_availability)} availability "
        "at the worst bearing."
    )
    if survey.open_sky_availability >= survey.recipe.segments.suitable_from:
        return Statement("Open sky", text)
    text += " Track on that bearing cannot reach suitable at all, however clear its sky: the recipe is the limit."
    return Statement("Open sky", text, warning=True)


def _state_error_model_evidence(survey: Survey) -> Iterator[Statement]:
    for check in (MEASURED_FACTOR_CHECK, POSITION_ERROR_CHECK, SENSITIVITY_CHECK):
        findings = [(run, finding) for run, finding in list_findings(survey) if finding.check == check]
        if texts := [f"{run.name}: {finding.message}" if run else finding.message for run, finding in findings]:
            yield Statement(check.capitalize(), " ".join(texts))


def _state_antenna_assumption(survey: Survey) -> Iterator[Statement]:
    names = [run.name for run, finding in list_findings(survey) if run and finding.check == ANTENNA_AT_CAMERA.check]
    if names:
        text = (
            f"Rated for an antenna at the camera: {', '.join(names)}. A lower antenna sees less sky, "
            "so these ratings do not hold for it."
        )
        yield Statement("Antenna", text, warning=True)


def _state_incomplete_checks(survey: Survey) -> Iterator[Statement]:
    has_several_runs = len(survey.runs) > 1
    for outcome, topic, prefix in (
        ("skipped", "Checks skipped", "These checks were skipped"),
        ("no evidence", "Checks without evidence", "The recording gave no way to check"),
    ):
        checks = [
            f"{finding.check} ({run.name})" if run and has_several_runs else finding.check
            for run, finding in list_findings(survey)
            if finding.outcome == outcome
        ]
        if checks:
            text = f"{prefix}: {', '.join(dict.fromkeys(checks))}. On these points the inputs were taken as stated."
            yield Statement(topic, text, warning=outcome == "skipped")
    if failed_count := sum(len(run.failed_chunks) for run in survey.runs):
        parts = "One part" if failed_count == 1 else f"{failed_count} parts"
        text = f"{parts} of the video could not be processed and gave no evidence. Survey again to retry."
        yield Statement("Failed chunks", text, warning=True)


def _state_review(survey: Survey) -> Iterator[Statement]:
    if any(finding.check == REVIEW_CHECK for finding in survey.findings):
        segments = survey.segments
        length_m = (segments["to_m"] - segments["from_m"])[segments["rating"] != segments["computed_rating"]].sum()
        text = f"A planner's review applies. On {length_m:,.0f} m the rating differs from the computed one."
        yield Statement("Review", text, warning=True)
    if lapsed := [finding.message for finding in survey.findings if finding.check == LAPSED_REVIEW_CHECK]:
        yield Statement("Lapsed review", " ".join(lapsed), warning=True)


def _state_placement_warnings(survey: Survey) -> Iterator[Statement]:
    for finding in survey.findings:
        if finding.check in ("balise spacing", "fixed balises"):
            yield Statement(finding.check.capitalize(), finding.message, warning=True)


def _state_model_terms(survey: Survey) -> Iterator[Statement]:
    terms = dict.fromkeys(f"Sky model “{run.model['name']}”. {run.model['terms']}" for run in survey.runs if run.model)
    if terms:
        yield Statement("Terms of use", " ".join(terms))


def _state_unassessed_effects(survey: Survey) -> Iterator[Statement]:
    effects = "Biases" if survey.recipe.solution.monitored_constellation_faults else "Constellation-wide faults, biases"
    text = f"{effects} and the range errors of reflected signals are not modelled in the replay."
    coverage_by_run = {run.name: run.signal.get("assessed_share", 0.0) for run in survey.runs}
    for name, fraction in coverage_by_run.items():
        if 0 < fraction < _MIN_COMPLETE_COVERAGE:
            text = f"The receiver's observations cover only {format_percent(fraction)} of {name}. {text}"
    if unobserved := [name for name, fraction in coverage_by_run.items() if not fraction > 0]:
        scope = "" if len(unobserved) == len(survey.runs) else f" on {', '.join(unobserved)}"
        with_ranges = {
            run.name for run, finding in list_findings(survey) if run and finding.check == POSITION_ERROR_CHECK
        }
        if with_ranges.issuperset(unobserved):
            text = f"Interference was not assessed{scope}: that needs the receiver's signal strength. {text}"
        else:
            text = f"Multipath and interference were not assessed{scope}: that needs receiver observations. {text}"
    yield Statement("Not assessed", text)
