"""Clean runs are accepted; obstacles stay blocked and wires are removed."""

import shutil

import pyogrio
import pytest

import railsky
from simulated_runs import (
    BARE_TREES,
    DARK_TUNNEL,
    FOOTBRIDGE,
    LIT_TUNNEL,
    TRUSS,
    get_extent_m,
    survey_clean_run,
    survey_clean_run_unchecked,
)
from survey_checks import mark_missed_target

UNDER_CUMULUS = pytest.mark.parametrize(
    "survey",
    ["masks", pytest.param("line", marks=mark_missed_target("the model is uncertain about grey cumulus"))],
    indirect=True,
)


@pytest.fixture(params=["masks", "line"])
def survey(request):
    """The exact masks test the rating rules alone; their alignment bounds have a test of their own."""
    return survey_clean_run_unchecked("masks") if request.param == "masks" else survey_clean_run(request.param)


def test_alignment_bounds_keep_most_suitable_track():
    checked, exact = survey_clean_run("masks"), survey_clean_run_unchecked("masks")
    assert checked.find_wrongly_suitable_m() == []
    assert checked.metres.rating.eq("suitable").sum() >= 0.8 * exact.metres.rating.eq("suitable").sum()
    assert all("mount" in reason for reason in checked.metres.reason[checked.metres.rating == "unknown"])


def test_nothing_is_wrongly_suitable_or_unknown(survey):
    assert survey.find_wrongly_suitable_m() == []
    assert "unknown" not in set(survey.metres.rating)


@UNDER_CUMULUS
def test_open_track_is_suitable(survey):
    for interval_m in ((0, 60), (480, 530), (640, 665), (810, 860), (950, 1000), (1140, 1180)):
        assert survey.get_ratings(*interval_m) == {"suitable"}, interval_m


@pytest.mark.parametrize("obstacle", [TRUSS, FOOTBRIDGE, BARE_TREES], ids=lambda feature: feature.kind)
def test_open_structures_stay_blocked(survey, obstacle):
    assert survey.get_ratings(*get_extent_m(obstacle)) == {"unsuitable"}


@UNDER_CUMULUS
def test_contact_wire_is_removed(survey):
    assert survey.get_ratings(150, 240) == survey.get_ratings(300, 370) == {"suitable"}


@pytest.mark.parametrize("tunnel", [LIT_TUNNEL, DARK_TUNNEL], ids=["lit", "dark"])
def test_tunnel_by_day_is_unsuitable(survey, tunnel):
    inside = survey.select_metres(*get_extent_m(tunnel, -10))
    assert set(inside.rating) == {"unsuitable"}
    assert inside.availability.max() == 0
    assert inside.n_no_fix.eq(inside.n_positions).all()


def test_every_output_states_survey_date(tmp_path):
    output_directory = shutil.copytree(survey_clean_run("masks").survey.directory, tmp_path / "survey")
    railsky.rate(output_directory)
    for layer in ("segments", "provenance"):
        assert "2024-06-18" in pyogrio.read_dataframe(output_directory / "survey.gpkg", layer=layer).to_csv()
    for path in (output_directory / "report.html", *railsky.export(output_directory, "csv", layers=["segments"])):
        assert "2024-06-18" in path.read_text(encoding="utf-8")
