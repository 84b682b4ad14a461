"""Surveys with a receiver's ranges, and the sensitivity of those without."""

import re
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import railsky
from railsky.outputs.statements import build_statements
from railsky.outputs.summary import format_km, summarise_survey
from railsky.receiver.positions import apply_epoch_verdicts
from railsky.simulation.drive import Drive
from railsky.simulation.runs import write_run, write_signal
from railsky.simulation.scenery import build_scene
from railsky.simulation.spec import Feature, MotionProfile, RangeErrors, Rig, RunSpec

SPEC = RunSpec(
    scenery=(Feature("buildings", 380, 520, {"sides": (1,), "height_m": 16, "setback_m": 12}),),
    journey=MotionProfile(speeds=((0, 25), (24, 25)), curves=((0, 0), (1, 0)), bearing_deg=10),
    rig=Rig(size_px=(200, 176), frames_per_s=8, content="sky-mask"),
    observations=True,
    ranges=RangeErrors(multipath_factor=2, correlation_time_s=0.2),
    truth_stride=1000,
)


@pytest.fixture(autouse=True, scope="module")
def skip_report_rendering():
    with mock.patch("railsky.outputs.writing.render_report", return_value=""):
        yield


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    run = write_run(tmp_path_factory.mktemp("clean") / "run", SPEC)
    (run / "run.toml").write_text((run / "run.toml").read_text() + "\n[checks]\nalignment = false\n")
    return railsky.survey(run, run.with_name("survey"), workers=0)


def copy_run(clean, tmp_path, **errors):
    """Copy the clean run and its survey, whose masks are then reused, and give the run other range errors."""
    shutil.copytree(clean.directory.parent, tmp_path, dirs_exist_ok=True)
    spec, drive = replace(SPEC, ranges=replace(SPEC.ranges, **errors)), Drive(SPEC.journey, SPEC.rig.height_m)
    write_signal(tmp_path / "run/signal.rnx", spec, build_scene(spec.scenery, drive.line, spec.seed), drive)
    return tmp_path / "run"


def get_statement(survey, topic):
    return next((statement.text for statement in build_statements(survey) if statement.topic == topic), None)


def test_lower_measured_factor_and_clean_ranges_change_no_rating(clean):
    assert clean.recipe.solution.multipath_factor == 3
    assert re.search(r"factor of (1\.[89]|2(\.[12])?) .* stays", get_statement(clean, "Multipath factor"))
    assert clean.positions.signal_rating.isna().all()
    assert (clean.positions.along_track_error_m.abs() < clean.positions.protection_level_m).mean() > 0.98


def test_reflection_of_30_m_lowers_its_interval_and_no_other(clean, tmp_path):
    satellite = clean.positions.los_satellites[50].split()[0]
    survey = railsky.survey(
        copy_run(clean, tmp_path, reflections=((satellite, 150, 200, 30),)), tmp_path / "survey", workers=0
    )
    is_changed = survey.segments.rating != clean.segments.rating
    is_inside = survey.segments.from_m.between(150, 190)
    assert set(clean.segments.rating[is_inside]) == {"suitable"}
    assert set(survey.segments.rating[is_inside]) == {"marginal"}
    assert survey.segments.reason[is_inside].str.contains("reflected signals").all()
    assert survey.segments.from_m[is_changed].between(140, 200).all()


def test_higher_measured_factor_replaces_the_recipes_also_when_rating_from_the_store(clean, tmp_path):
    run = copy_run(clean, tmp_path, multipath_factor=6)
    survey = railsky.survey(run, tmp_path / "survey", workers=0)
    assert survey.recipe.solution.multipath_factor == pytest.approx(6, rel=0.15)
    assert "replaces" in get_statement(survey, "Multipath factor")
    assert summarise_survey(survey).rating_km["suitable"] < summarise_survey(clean).rating_km["suitable"]
    shutil.rmtree(run)
    rerated = railsky.rate(tmp_path / "survey")
    assert rerated.recipe == survey.recipe == railsky.open_survey(tmp_path / "survey").recipe
    pd.testing.assert_frame_equal(rerated.segments, survey.segments)


def test_sensitivity_equals_rating_again_with_each_factor(clean, tmp_path):
    run = copy_run(clean, tmp_path, multipath_factor=0.5)
    text = get_statement(railsky.survey(run, tmp_path / "survey", workers=0), "Sensitivity")
    lengths_km = []
    for factor in (1, 3, 5):
        (tmp_path / "recipe.toml").write_text(f"solution.multipath_factor = {factor}")
        summary = summarise_survey(railsky.rate(tmp_path / "survey", recipe=tmp_path / "recipe.toml"))
        lengths_km.append(format_km(summary.rating_km["suitable"]))
        assert f"at {factor}, {lengths_km[-1]} km suitable and {summary.physical_balise_count} physical" in text
    assert lengths_km[0] > lengths_km[1] > lengths_km[2]


def test_sufficient_measurement_offers_a_recipe_line_instead_of_the_sensitivity(clean, tmp_path):
    shutil.copytree(clean.directory, tmp_path / "survey")
    with mock.patch("railsky.receiver.validation.MIN_DURATION_S", 10):
        survey = railsky.rate(tmp_path / "survey")
    assert get_statement(survey, "Sensitivity") is None
    assert re.search(r"multipath_factor = 2\.\d$", get_statement(survey, "Multipath factor"))
    pd.testing.assert_frame_equal(survey.segments, clean.segments)


def test_validate_splits_the_ranges_by_the_masks(clean, tmp_path):
    blocked = clean.positions.nlos_satellites[clean.positions.distance_m.between(420, 480)].str.split().map(set)
    reflections = tuple((satellite, 420, 480, 40) for satellite in set.intersection(*blocked))
    validation = railsky.validate(copy_run(clean, tmp_path, reflections=reflections), tmp_path, workers=0)
    largest_m = validation.by_elevation.groupby("sightline").residual_max_m.max()
    assert largest_m["LOS"] < 10 < 35 < largest_m["NLOS"]
    assert validation.multipath_factor == pytest.approx(2, rel=0.15)
    assert validation.epochs.all_tracked_n_excluded.any()
    assert not validation.epochs.n_range_faults.any()


def test_ranges_of_another_place_reject_the_run_and_placeholders_are_only_reported(clean, tmp_path):
    run = copy_run(clean, tmp_path)
    pd.read_csv(run / "pose.csv").eval("latitude = latitude + 0.01").to_csv(run / "pose.csv", index=False)
    with pytest.raises(railsky.InputError, match="from the pose log's trajectory"):
        railsky.survey(run, tmp_path / "survey", workers=0)
    run = copy_run(clean, tmp_path)
    signal = run / "signal.rnx"
    signal.write_text(re.sub(r"(?m)^([GE]\d\d)  2\d{7}", r"\1  20000000", signal.read_text()))
    survey = railsky.survey(run, tmp_path / "survey", workers=0)
    assert "ranges" in get_statement(survey, "Checks without evidence")
    assert (survey.segments.rating == clean.segments.rating).all()


def test_buildings_to_the_south_hide_the_sbas_satellites(clean, tmp_path):
    assert clean.segments.n_sbas[clean.segments.from_m < 200].eq(2).all()
    # From 50 N 10 E, 60 E stands low in the south-east behind the buildings, and 180 E below the horizon.
    shutil.copytree(clean.directory, tmp_path / "survey")
    (tmp_path / "recipe.toml").write_text("satellites.sbas_longitudes_deg = [60]")
    n_sbas = railsky.rate(tmp_path / "survey", recipe=tmp_path / "recipe.toml").segments.set_index("from_m").n_sbas
    assert (n_sbas[50], n_sbas[420]) == (1, 0)
    (tmp_path / "recipe.toml").write_text("satellites.sbas_longitudes_deg = [180]")
    assert railsky.rate(tmp_path / "survey", recipe=tmp_path / "recipe.toml").segments.n_sbas.isna().all()


@pytest.mark.parametrize("prefix", ["", "all_tracked_"])
@pytest.mark.parametrize(("error_m", "expected"), [(9, None), (15, "marginal"), (-25, "unsuitable")])
def test_misleading_epoch_lowers_the_positions_up_to_its_neighbours(prefix, error_m, expected):
    columns = ("along_track_error_m", "all_tracked_along_track_error_m", "n_range_faults")
    epochs = pd.DataFrame(dict.fromkeys(columns, np.zeros(9)) | {"protection_level_m": 10.0})
    epochs.loc[4, f"{prefix}along_track_error_m"] = error_m
    for each in ("", "all_tracked_"):
        epochs[f"{each}misleading"] = epochs[f"{each}along_track_error_m"].abs() > 10
    time_gps_s = np.arange(0.25, 8, 0.5)
    positions = pd.DataFrame({"signal_rating": [None] * 9 + ["unsuitable"] + [None] * 6, "signal_reason": "jammed"})
    lowered, _ = apply_epoch_verdicts(positions, epochs, np.arange(9.0), time_gps_s, 20)
    ratings = lowered.signal_rating.to_numpy(object, na_value=None).tolist()
    assert ratings == [None] * 6 + [expected] * 3 + ["unsuitable"] + [None] * 6
    assert lowered.signal_reason[9] == "jammed"
