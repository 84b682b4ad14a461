"""Terminal output of the commands. It uses plain `print`, so that user text is never interpreted as markup."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from railsky.api.checking import Check
    from railsky.api.planning import ProposalEvaluation
    from railsky.core.diagnostics import Finding
    from railsky.outputs.result import Survey
    from railsky.outputs.validation.result import Validation
    from railsky.placement.comparison import Comparison

_ALWAYS_SHOWN_TOPICS = ("Survey date", "Open sky", "Not assessed")
_MAX_ROW_COUNT = 40


def show_survey(survey: Survey) -> int:
    """Print the findings, warnings, totals and output paths. Return the exit status: 1 if a chunk failed, else 0."""
    from railsky.outputs.files import REPORT
    from railsky.outputs.geopackage.io import GEOPACKAGE
    from railsky.outputs.statements import build_statements
    from railsky.outputs.summary import format_km, summarise_survey
    from railsky.store.root import STORE

    for run in survey.runs:
        print(f"\n{run.name}: {run.frames_used:,} positions")
        _show_findings(run.findings)
        for reason, count in run.frames_rejected.items():
            print(f"  {'rejected':<12} {count:,} positions: {reason}")
        for failure in run.failed_chunks:
            print(f"  {'FAILED':<12} {failure}")
    _show_findings(survey.findings)
    print()
    for statement in build_statements(survey):
        if statement.warning or statement.topic in _ALWAYS_SHOWN_TOPICS:
            print(statement.text)

    summary = summarise_survey(survey)
    saving = "" if summary.saved_balise_count is None else f", {summary.saved_balise_count} physical saved"
    print(f"\nBalises: {summary.virtual_balise_count} virtual, {summary.physical_balise_count} physical{saving}")
    for rating, length_km in summary.rating_km.items():
        print(f"  {rating:<12}{format_km(length_km):>9} km {summary.compute_fraction(length_km):>5.0%}")
    print()
    for label, name in (("For QGIS", GEOPACKAGE), ("Report", REPORT), ("Sky masks", STORE)):
        print(f"{label + ':':<11}{survey.directory / name}")
    return int(any(run.failed_chunks for run in survey.runs))


def show_validation(validation: Validation) -> None:
    """Print the measured factor, the warnings, each solution's errors and the page's path."""
    from railsky.outputs.validation.writing import PAGE

    for statement in validation.build_statements():
        if statement.warning or statement.topic == "Multipath factor":
            print(statement.text)
    print(f"\n{'Solution':<14}{'solved':>8}{'misleading':>12}{'error, 95 %':>14}")
    for name, solution in validation.summary["solutions"].items():
        error = "none" if solution["error_p95_m"] is None else f"{solution['error_p95_m']:.1f} m"
        print(f"{name:<14}{solution['solved_epochs']:>8,}{solution['misleading_epochs']:>12,}{error:>14}")
    print(f"\nPage: {validation.directory / PAGE}")


def show_check(check: Check) -> int:
    """Print the findings and input errors of a run. Return the exit status: 2 with errors, else 0."""
    _show_findings(check.findings)
    if check.picture:
        print(f"\nLook at {check.picture}: compass, sun and mask must fit the frames.", flush=True)
    for error in check.problems:
        print(f"\n{error}", file=sys.stderr)
    if not check.problems:
        print("The run can be surveyed.")
    return 2 if check.problems else 0


def show_checks(runs: list[Path], checks: list[Check]) -> int:
    """Print the check of each of `runs`, then a summary. Return the exit status: 2 if a run has errors, else 0."""
    rejected = []
    for run, check in zip(runs, checks, strict=True):
        print(f"\n{run}:", flush=True)
        if show_check(check):
            rejected.append(str(run))
    suffix = f" Rejected: {', '.join(rejected)}" if rejected else ""
    print(f"\n{len(runs) - len(rejected)} of {len(runs)} runs can be surveyed.{suffix}")
    return 2 if rejected else 0


def show_proposal_evaluation(evaluation: ProposalEvaluation) -> None:
    """Print the verdict on each proposed balise, the spacing breaches and the output paths."""
    _show_table(
        evaluation.balises, ("name", "track_id", "km", "at_m", "verdict", "reason", "nearest_km", "nearest_at_m")
    )
    print(", ".join(f"{count} {verdict}" for verdict, count in evaluation.balises["verdict"].value_counts().items()))
    print(f"\nSpacing breaches: {len(evaluation.breaches)}")
    _show_table(evaluation.breaches, evaluation.breaches.columns)
    print("", *evaluation.files, sep="\n")


def show_clearance(layer: pd.DataFrame, directory: Path) -> None:
    """Print the ranked intervals of the `clearance` layer."""
    location = ("run", "track_id", "km_from", "km_to", "from_m", "to_m")
    _show_table(layer, ("rank", *location, "side", "elevation_deg", "physical_balises_saved"))
    print(f"\nIntervals that clearing would make suitable: {len(layer)}. The layer and the report are in {directory}.")


def show_comparison(comparison: Comparison, output_path: Path) -> None:
    """Print the changed intervals, the affected balises and the length of each kind of change."""
    from railsky.outputs.summary import format_km
    from railsky.placement.comparison import UNCHANGED

    changed = comparison.changes[comparison.changes["change"] != UNCHANGED]
    _show_table(
        changed, ("run", "track_id", "km_from", "km_to", "from_m", "to_m", "change", "old_rating", "new_rating")
    )
    touched = comparison.balises[comparison.balises["touched"]]
    print(f"\nBalises touched: {len(touched)} of {len(comparison.balises)}")
    _show_table(touched, ("name", "kind", "status", "note"))
    print()
    for change, length_km in comparison.kilometres.items():
        print(f"  {change:<16}{format_km(length_km):>9} km")
    print(f"\n{output_path}")


def _show_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        print(f"  {finding.outcome:<12} {finding.check}: {finding.message}")


def _show_table(table: pd.DataFrame, columns: Iterable[str]) -> None:
    if len(table):
        selected = table[[column for column in columns if column in table]].dropna(axis="columns", how="all")
        print(selected.head(_MAX_ROW_COUNT).round(3).to_string(index=False, na_rep=""))
    if len(table) > _MAX_ROW_COUNT:
        print(f"and {len(table) - _MAX_ROW_COUNT:,} more in the file")
