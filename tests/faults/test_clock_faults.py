"""A wrong clock or date is rejected with a fix that restores the clean result."""

import numpy as np
import pyogrio
import pytest

import railsky
from railsky.geodesy.time_scales import WEEK_S
from railsky.simulation.satellites import write_navigation
from simulated_runs import EvaluatedSurvey, RunCopy, run_survey, survey_clean_run


def _compute_error_s(start, true_start):
    return (np.datetime64(start) - np.datetime64(true_start)) / np.timedelta64(1, "s")


@pytest.mark.parametrize("name", ["line", "overcast"])
def test_clean_run_passes_clock_and_mount_checks(name, tmp_path):
    outcomes = {
        finding.check: finding.outcome for finding in railsky.check(RunCopy(name, tmp_path).save(), tmp_path).findings
    }
    assert outcomes["clock offset"] == outcomes["mount"] == outcomes["mirroring"] == "passed"


@pytest.mark.parametrize(
    ("name", "offset_s"), [("line", -0.5), ("line", 2), ("line", -18), ("overcast", 0.5), ("overcast", 18)]
)
def test_clock_offset_is_rejected_with_true_start(name, offset_s, tmp_path):
    run = RunCopy(name, tmp_path)
    true_start = run.video["start"]
    run.shift_start(offset_s)
    assert abs(_compute_error_s(run.apply_suggested_fix(run.get_rejection())["start"], true_start)) <= 0.2


def test_gps_time_stated_as_utc_is_rejected_with_working_fix(tmp_path):
    run = RunCopy("line", tmp_path)
    run.shift_start(18)
    message = run.get_rejection()
    assert "GPS time" in message
    run.apply_suggested_fix(message)
    run.survey().assert_matches(survey_clean_run("line"))


def test_wrong_frame_rate_is_rejected_with_drift(tmp_path):
    # A drift of 1.5 % accumulates in 40 s what 29.97 against 30 frames per second does in ten minutes.
    run = RunCopy("line", tmp_path)
    run.encode_video(run.read_frames(), run.timestamps_s / 1.015)
    assert run.apply_suggested_fix(run.get_rejection())["clock_drift_ppm"] == pytest.approx(15_000, abs=4_000)
    assert run.survey().find_wrongly_suitable_m() == []
    # Under cumulus some segments are borderline, so ratings are compared on exact masks.
    masks = RunCopy("masks", tmp_path / "masks", alignment=False)
    masks.encode_video(masks.read_frames(), masks.timestamps_s / 1.015)
    masks.tables["video"] = [run.tables["video"][0] | {"content": "sky-mask"}]
    masks.survey().assert_matches(survey_clean_run("masks"))


def test_stated_accuracy_applies_with_alignment_disabled(tmp_path):
    run = RunCopy("straight", tmp_path, alignment=False)
    run.pose = run.pose.drop(columns=["roll", "pitch"])
    run.shift_start(0.9)
    run.video["sync_accuracy_s"] = 1.0
    survey = run.survey()
    assert survey.find_wrongly_suitable_m() == []
    assert "suitable" in set(survey.metres.rating)


def test_unverified_clock_on_straight_track_gives_unknown(tmp_path):
    run = RunCopy("straight", tmp_path)
    run.pose = run.pose.iloc[::10]
    run.shift_start(2)
    survey = run.survey()
    assert set(survey.metres.rating) == {"unknown", "unsuitable"}
    assert "clock is unverified" in survey.get_reasons(70, 100)
    assert [finding.outcome for finding in survey.get_findings() if finding.check == "clock offset"] == ["no evidence"]
    assert (
        "would verify the clock"
        in pyogrio.read_dataframe(run.output_directory / "survey.gpkg", layer="provenance").to_csv()
    )
    (run.directory / "sky.mp4").unlink()
    assert railsky.rate(run.output_directory, workers=0).segments.rating.equals(survey.survey.segments.rating)


def test_lost_fixes_bound_a_clock_that_the_frames_cannot(tmp_path):
    run = RunCopy("bridges", tmp_path)
    del run.tables["observations"]
    run.lose_fix_under_scenery()
    run.pose = run.pose.iloc[::10]
    run.shift_start(1.5)
    survey = EvaluatedSurvey(run_survey(run.save(), run.output_directory), run.directory)
    assert "Lost fixes time" in survey.get_messages()
    assert survey.survey.positions.unverified_reach_m.between(30 * 1.5, 30 * 7).all()
    assert survey.find_wrongly_suitable_m() == []


@pytest.mark.parametrize("is_other_verified", [True, False])
def test_another_run_bounds_a_clock_only_if_its_own_is_verified(is_other_verified, tmp_path):
    run, other = RunCopy("bridges", tmp_path), RunCopy("bridges", tmp_path / "other", alignment=not is_other_verified)
    other.encode_video(other.read_frames())  # identical footage would count once
    other.shift_start(WEEK_S)
    other.pose["gps_week"] += 1
    run.shift_start(2)
    for copy in (run, other):
        del copy.tables["observations"], copy.tables["orbits"]
        copy.pose = copy.pose.iloc[::10]
    survey = run_survey([run.save(), other.save()], run.output_directory)
    reach_m = survey.positions.unverified_reach_m[survey.positions.run == survey.runs[0].name]
    assert reach_m.between(30 * 2, 30 * 4).all() if is_other_verified else np.isinf(reach_m.fillna(np.inf)).all()


def test_signal_drops_widen_a_clock_bound_that_they_contradict(tmp_path):
    # alignment = false stands for a tight bound from frames that were sampled before the error began.
    run = RunCopy("bridges", tmp_path, alignment=False)
    run.shift_start(3)
    survey = EvaluatedSurvey(run_survey(run.save(), run.output_directory), run.directory)
    assert "Drops in C/N0 contradict the clock" in survey.get_messages()
    assert survey.find_wrongly_suitable_m() == []


@pytest.mark.parametrize("error_s", [0, 2])
def test_signal_drops_bound_a_clock_that_the_frames_cannot(error_s, tmp_path):
    run = RunCopy("bridges", tmp_path)
    run.pose = run.pose.iloc[::10]
    run.shift_start(error_s)
    survey = EvaluatedSurvey(run_survey(run.save(), run.output_directory), run.directory)
    assert "Drops in C/N0" in survey.get_messages()
    assert survey.survey.positions.unverified_reach_m.between(30 * error_s, 30 * (error_s + 3)).all()
    assert survey.find_wrongly_suitable_m() == []
    assert survey.get_ratings(520, 560) == {"suitable"}


def test_camera_in_local_time_is_rejected_with_time_zone(tmp_path):
    run = RunCopy("masks", tmp_path, alignment=False)
    run.shift_start(7200)
    assert run.apply_suggested_fix(run.get_rejection()) == {"start": "2024-06-18T11:30:00.000+02:00"}
    assert run.survey().find_changed_ratings_m(survey_clean_run("masks")) == []


@pytest.mark.parametrize(("days", "expected_text"), [(1, "date"), (-7 * 1024, "rollover")])
def test_video_of_another_date_is_rejected(days, expected_text, tmp_path):
    run = RunCopy("masks", tmp_path)
    run.shift_start(days * 86_400)
    assert expected_text in run.get_rejection()


@pytest.mark.parametrize(("weeks", "hours", "expected_text"), [(0, 2, "local time"), (-20, 0, "date")])
def test_sun_reveals_time_error_common_to_all_files(weeks, hours, expected_text, tmp_path):
    run = RunCopy("line", tmp_path)
    run.shift_start(weeks * WEEK_S + hours * 3600)
    run.pose["gps_week"] += weeks
    run.pose["gps_seconds"] += hours * 3600
    shifted_s = run.pose.gps_week[0] * WEEK_S + run.pose.gps_seconds[0]
    write_navigation(run.directory / "orbits.rnx", shifted_s, shifted_s + 100)
    message = run.get_rejection()
    assert "sun" in message
    assert expected_text in message
