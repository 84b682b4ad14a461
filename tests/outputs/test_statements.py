from dataclasses import replace
from pathlib import Path

import pytest

from output_samples import build_sample_survey
from railsky.core.diagnostics import Finding
from railsky.outputs.statements import build_statements, format_percent

SURVEY = build_sample_survey(Path("unused"), length_m=10)


def index_statements_by_topic(survey):
    return {statement.topic: statement for statement in build_statements(survey)}


def replace_run_fields(**changes):
    return replace(SURVEY, runs=(replace(SURVEY.runs[0], **changes),))


def test_clean_survey_states_assumptions_without_warnings():
    text = " ".join(statement.text for statement in build_statements(SURVEY))
    for expected_text in ("2024-05-06", "99 %", "20 m", "presumes augmentation", "multiplied by 3", "non-commercial"):
        assert expected_text in text
    assert "clock offset" in index_statements_by_topic(SURVEY)["Checks without evidence"].text
    assert not any(statement.warning for statement in build_statements(SURVEY))


@pytest.mark.parametrize(
    ("survey", "expected_text"),
    [
        (replace_run_fields(simulated=True), "Simulated"),
        (replace_run_fields(findings=(Finding("mount", "skipped", "Turned off."),)), "skipped: mount"),
        (replace_run_fields(failed_chunks=("One.", "Two.")), "2 parts"),
        (replace(SURVEY, findings=(Finding("balise spacing", "note", "Up to 1200 m."),)), "1200 m"),
        (replace(SURVEY, open_sky_availability=0.976), "cannot reach suitable"),
    ],
)
def test_conditions_that_qualify_the_totals_are_warnings(survey, expected_text):
    (warning,) = (statement for statement in build_statements(survey) if statement.warning)
    assert expected_text in warning.text


def test_interference_is_not_assessed_on_runs_without_observations():
    observed = replace_run_fields(name="south", signal={"assessed_share": 1.0})
    assert "interference were not assessed:" in index_statements_by_topic(SURVEY)["Not assessed"].text
    assert "interference" not in index_statements_by_topic(observed)["Not assessed"].text
    assert (
        "not assessed on north:"
        in index_statements_by_topic(replace(SURVEY, runs=SURVEY.runs + observed.runs))["Not assessed"].text
    )


def test_partial_observation_coverage_is_stated():
    assert (
        "only 40 % of north"
        in index_statements_by_topic(replace_run_fields(signal={"assessed_share": 0.4}))["Not assessed"].text
    )
    assert (
        "interference were not assessed"
        in index_statements_by_topic(replace_run_fields(signal={"assessed_share": 0.0}))["Not assessed"].text
    )


def test_format_percent_rounds_down():
    assert [format_percent(fraction) for fraction in (0.98999, 0.99, 0.29, 1)] == ["98.9 %", "99 %", "29 %", "100 %"]
