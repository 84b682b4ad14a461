"""Pose log faults, standstills and reversals."""

import numpy as np
import pytest

from simulated_runs import BARE_TREES, FOOTBRIDGE, HOUSES, OVERBRIDGE, TRUSS, RunCopy, get_extent_m, survey_clean_run

_ANGLES = ["roll", "pitch", "heading"]
_CONVENTION_ERRORS = {
    "radians": lambda pose: pose.assign(**np.radians(pose[_ANGLES])),
    "counter-clockwise": lambda pose: pose.assign(heading=-pose.heading % 360),
    "swapped": lambda pose: pose.assign(latitude=pose.longitude, longitude=pose.latitude),
}
_FAULTY_INTERVALS = {
    "gap": (get_extent_m(TRUSS, 15), "gap"),
    "zeros": (get_extent_m(FOOTBRIDGE, 25), "gap"),
    "dead-reckoned": (get_extent_m(BARE_TREES, 20), "fix"),
    "inaccurate": (get_extent_m(HOUSES, 20), "uncertain"),
    "silent drift": (get_extent_m(OVERBRIDGE, 40), "moves"),
}


@pytest.mark.parametrize("fault", _CONVENTION_ERRORS)
def test_wrong_convention_is_rejected_with_working_fix(fault, tmp_path):
    run = RunCopy("masks", tmp_path, alignment=False)
    run.pose = _CONVENTION_ERRORS[fault](run.pose)
    run.apply_suggested_fix(run.get_rejection())
    assert run.survey().find_changed_ratings_m(survey_clean_run("masks")) == []


def test_reversed_heading_is_rejected_with_working_fix(tmp_path):
    run = RunCopy("line", tmp_path)
    run.pose["heading"] = (run.pose.heading + 180) % 360
    assert run.apply_suggested_fix(run.get_rejection()) == {"heading_offset_deg": 180}
    assert run.survey().find_changed_ratings_m(survey_clean_run("line")) == []


def test_swapped_coordinates_without_heading_are_detected_by_centreline(tmp_path):
    run = RunCopy("masks", tmp_path, alignment=False)
    run.pose = _CONVENTION_ERRORS["swapped"](run.pose).drop(columns=_ANGLES)
    assert "swapped" in run.get_rejection(track=run.directory / "track.geojson")


@pytest.fixture(scope="module")
def faulty_survey(tmp_path_factory):
    run = RunCopy("masks", tmp_path_factory.mktemp("pose"))
    rows = {fault: run.select_pose_rows_between(*interval_m) for fault, (interval_m, _) in _FAULTY_INTERVALS.items()}
    pose = run.pose.assign(fix="fixed", accuracy=0.02)
    for fault in ("dead-reckoned", "inaccurate", "silent drift"):
        # The position lags by up to 15 m, which maps open sky onto the obstacle, and then jumps back.
        index = np.flatnonzero(rows[fault])
        lagging = index - np.linspace(0, 25, len(index))
        for column in ("latitude", "longitude"):
            pose.loc[index, column] = np.interp(lagging, run.pose.index, run.pose[column])
    pose.loc[rows["dead-reckoned"], "fix"] = "dead-reckoned"
    pose.loc[rows["inaccurate"], "accuracy"] = 8.0
    pose.loc[rows["zeros"], ["latitude", "longitude"]] = 0.0
    run.pose = pose[~rows["gap"]]
    return run.survey()


@pytest.mark.parametrize("fault", _FAULTY_INTERVALS)
def test_faulty_interval_is_rated_unknown(faulty_survey, fault):
    (from_m, to_m), expected_reason = _FAULTY_INTERVALS[fault]
    assert faulty_survey.get_ratings(from_m + 12, to_m - 12) == {"unknown"}
    assert expected_reason in faulty_survey.get_reasons(from_m, to_m)


def test_faulty_intervals_do_not_affect_other_ratings(faulty_survey):
    assert faulty_survey.find_wrongly_suitable_m() == []
    faults_m = [interval_m for interval_m, _ in _FAULTY_INTERVALS.values()]
    assert faulty_survey.find_changed_ratings_m(survey_clean_run("masks"), faults_m, tolerance_m=11) == []


def test_standstill_adds_no_positions_and_reversal_starts_new_pass():
    shunt = survey_clean_run("shunt")
    positions = shunt.survey.positions
    assert sorted(set(positions.pass_index)) == [0, 1]
    assert np.diff(np.floor(positions.distance_m)).min() >= 1
    assert positions.distance_m.max() == pytest.approx(shunt.truth.distance_m.max(), abs=4)
    assert shunt.find_wrongly_suitable_m() == []
    assert shunt.get_ratings(150, 182) == shunt.get_ratings(20, 40) == {"suitable"}


def test_reversing_without_heading_keeps_obstacles_on_correct_side(tmp_path):
    run = RunCopy("shunt", tmp_path)
    noise_deg = np.random.default_rng(0).normal(0, 0.1 / 111_000, (len(run.pose), 2))
    run.pose = run.pose.drop(columns="heading")
    run.pose[["latitude", "longitude"]] += noise_deg
    survey = run.survey()
    assert survey.find_wrongly_suitable_m() == []
    assert survey.get_ratings(150, 175) == {"suitable"}
    actual, expected = (
        result.survey.positions.query("pass_index == 1").set_index("time_utc").los_satellites.str.split().map(set)
        for result in (survey, survey_clean_run("shunt"))
    )
    common_times = actual.index.intersection(expected.index)
    assert np.mean([len(actual[time] ^ expected[time]) for time in common_times]) < 0.3
