"""Serialisation of a survey's non-spatial fields to and from the `provenance` table."""

import json
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, get_args

import pandas as pd

from railsky import __version__
from railsky.config.recipe import Recipe
from railsky.core.diagnostics import Finding, Outcome
from railsky.outputs.layers import FORMAT_VERSION, PROVENANCE
from railsky.outputs.result import RunRecord, Survey
from railsky.outputs.statements import build_statements
from railsky.outputs.summary import format_km, summarise_survey

Row = tuple[str, str | None, str, str]

_LIBRARIES = ("numpy", "numba", "av", "onnxruntime", "shapely", "pyproj", "pyogrio")
_RUN_TEXT_FIELDS = ("start_utc", "end_utc", "store_group")
_RUN_JSON_FIELDS = ("simulated", "edge_margin_deg", "frames_used")
_PHYSICAL_ONLY_KEY = "physical_balises_without_gnss"
_CHECK_SECTIONS: dict[str, Outcome] = {f"check {outcome}": outcome for outcome in get_args(Outcome)}


def build_provenance_table(survey: Survey) -> pd.DataFrame:
    """Return the text columns `section`, `run`, `key` and `value`; `run` is null for survey-wide entries."""
    rows = [*_build_survey_rows(survey), *(row for run in survey.runs for row in _build_run_rows(run))]
    return pd.DataFrame(rows, columns=[column.name for column in PROVENANCE.columns], dtype="str")


def flatten_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return every setting under its dotted key, such as `segments.length_m`."""
    values: dict[str, Any] = {}
    for name, table in recipe.model_dump(mode="json").items():
        values |= {f"{name}.{key}": table[key] for key in table} if isinstance(table, dict) else {name: table}
    return values


def _build_survey_rows(survey: Survey) -> Iterator[Row]:
    summary = summarise_survey(survey)
    sections: dict[str, dict[str, Any]] = {
        "survey": {
            "format_version": FORMAT_VERSION,
            "simulated": json.dumps(survey.simulated),
            "open_sky_availability": survey.open_sky_availability,
        },
        "statement": {statement.topic: statement.text for statement in build_statements(survey)},
        "total": {
            **{f"{rating}_km": format_km(length_km) for rating, length_km in summary.rating_km.items()},
            "virtual_balises": summary.virtual_balise_count,
            "physical_balises": summary.physical_balise_count,
            _PHYSICAL_ONLY_KEY: json.dumps(survey.physical_only_count),
        },
        "version": {"railsky": __version__, **{library: version(library) for library in _LIBRARIES}},
        "recipe": {key: json.dumps(value, ensure_ascii=False) for key, value in flatten_recipe(survey.recipe).items()},
        "input": survey.track_inputs,
    }
    yield from _build_rows(sections, survey.findings, run=None)


def _build_run_rows(run: RunRecord) -> Iterator[Row]:
    sections: dict[str, dict[str, Any]] = {
        "run": {key: getattr(run, key) for key in _RUN_TEXT_FIELDS}
        | {key: json.dumps(getattr(run, key)) for key in _RUN_JSON_FIELDS},
        "input": run.inputs,
        "model": run.model,
        "frames rejected": run.frames_rejected,
        "failed chunk": {str(index): text for index, text in enumerate(run.failed_chunks, start=1)},
        "signal": run.signal,
    }
    yield from _build_rows(sections, run.findings, run.name)


def _build_rows(sections: dict[str, dict[str, Any]], findings: tuple[Finding, ...], run: str | None) -> Iterator[Row]:
    for section, entries in sections.items():
        yield from ((section, run, key, str(value)) for key, value in entries.items())
    yield from ((f"check {finding.outcome}", run, finding.check, finding.message) for finding in findings)


def get_format_version(table: pd.DataFrame) -> int:
    """Return the GeoPackage format version recorded in the provenance `table`."""
    return int(_get_section(table, "survey")["format_version"])


def get_stated_totals(table: pd.DataFrame) -> dict[str, str]:
    """Return the totals recorded in the provenance `table`, as formatted text by key."""
    return _get_section(table, "total")


def parse_survey_fields(table: pd.DataFrame) -> dict[str, Any]:
    """Return the fields of a `Survey` other than its directory and its map layers."""
    survey_rows = table[table["run"].isna()]
    recipe: dict[str, Any] = {}
    for dotted_key, value in _get_section(survey_rows, "recipe").items():
        name, _, key = dotted_key.rpartition(".")
        (recipe.setdefault(name, {}) if name else recipe)[key] = json.loads(value)
    return {
        "recipe": Recipe.model_validate(recipe),
        "runs": tuple(_parse_run(str(name), rows) for name, rows in table.groupby("run", sort=False)),
        "open_sky_availability": float(_get_section(survey_rows, "survey")["open_sky_availability"]),
        "track_inputs": _get_section(survey_rows, "input"),
        "findings": _parse_findings(survey_rows),
        "physical_only_count": json.loads(get_stated_totals(survey_rows).get(_PHYSICAL_ONLY_KEY, "null")),
    }


def _parse_run(name: str, rows: pd.DataFrame) -> RunRecord:
    entries = _get_section(rows, "run")
    fields: dict[str, Any] = {key: entries[key] for key in _RUN_TEXT_FIELDS}
    fields |= {key: json.loads(entries[key]) for key in _RUN_JSON_FIELDS}
    return RunRecord(
        name=name,
        inputs=_get_section(rows, "input"),
        model=_get_section(rows, "model"),
        frames_rejected={reason: int(count) for reason, count in _get_section(rows, "frames rejected").items()},
        findings=_parse_findings(rows),
        failed_chunks=tuple(_get_section(rows, "failed chunk").values()),
        signal={key: float(value) for key, value in _get_section(rows, "signal").items()},
        **fields,
    )


def _get_section(rows: pd.DataFrame, section: str) -> dict[str, str]:
    section_rows = rows[rows["section"] == section]
    return dict(zip(section_rows["key"], section_rows["value"], strict=True))


def _parse_findings(rows: pd.DataFrame) -> tuple[Finding, ...]:
    return tuple(
        Finding(check, _CHECK_SECTIONS[section], message)
        for section, check, message in zip(rows["section"], rows["key"], rows["value"], strict=True)
        if section in _CHECK_SECTIONS
    )
