"""`railsky validate` on runs without masks."""

import json
import re

import pandas as pd
import pytest
from typer.testing import CliRunner

import railsky
from railsky.cli.commands import app
from railsky.geodesy.time_scales import WEEK_S
from railsky.simulation.satellites import write_navigation
from receiver_samples import read_ranges, write_public_run, write_simulated_run


@pytest.fixture
def run(tmp_path):
    return write_simulated_run(tmp_path / "run", duration_s=40)


def edit_pose(run, **columns):
    pd.read_csv(run / "pose.csv").assign(**columns).dropna(axis=1).to_csv(run / "pose.csv", index=False)


def edit_file(path, pattern, replacement):
    path.write_text(re.sub(pattern, replacement, path.read_text(), flags=re.MULTILINE))


def test_command_writes_the_tables_the_summary_and_the_page(tmp_path):
    run = write_simulated_run(tmp_path / "a&b {{ 7+7 }}", 320, multipath_factor=1)
    result = CliRunner().invoke(app, ["validate", str(run), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0
    epochs, summary = pd.read_csv(tmp_path / "out/epochs.csv"), json.loads((tmp_path / "out/summary.json").read_text())
    assert epochs.time_utc[1] == "2024-06-18T09:30:00.000Z"
    assert len(epochs) == summary["epochs"] == summary["solutions"]["los"]["stanford_regions"]["nominal"] == 322
    assert (epochs.along_track_error_m.abs() < epochs.protection_level_m).all()
    assert summary["multipath_factor"] == pytest.approx(1, rel=0.15)
    by_elevation = pd.read_csv(tmp_path / "out/by_elevation.csv")
    ratios = by_elevation.code_minus_carrier_rms_m / by_elevation.model_multipath_sigma_m
    assert ratios.tolist() == pytest.approx([1 / 3] * len(ratios), rel=0.15)
    page = (tmp_path / "out/validation.html").read_text(encoding="utf-8")
    assert "SIMULATED: Validation of a&amp;b {{ 7+7 }}" in page
    assert summary["recipe_line"] in page
    assert summary["recipe_line"] in result.output


def test_single_frequency_drive_cannot_stand_for_the_model_and_has_misleading_epochs(shared, tmp_path):
    summary = railsky.validate(write_public_run(tmp_path, shared, "hong-kong"), tmp_path / "out").summary
    assert "single frequency" in summary["limitations"]
    assert summary["recipe_line"] is None
    assert (
        0 < summary["solutions"]["all_tracked"]["misleading_epochs"] < summary["solutions"]["los"]["misleading_epochs"]
    )


def test_lever_arm_moves_the_reference_to_the_antenna(run, tmp_path):
    before = railsky.validate(run, tmp_path / "out").epochs
    edit_file(run / "run.toml", r"\Z", "lever_arm_m = [5, 2, -1]\n")
    after = railsky.validate(run, tmp_path / "out").epochs
    columns = ["along_track_error_m", "cross_track_error_m", "vertical_error_m"]
    assert (after[columns] - before[columns]).median().tolist() == pytest.approx([-5, 2, -1], abs=0.2)


@pytest.mark.parametrize(
    ("height", "note"), [(lambda pose: pose.height - 47, r"antenna \+4\d\.\d m from"), (None, "has no heights")]
)
def test_orthometric_or_missing_heights_do_not_inflate_the_factor(height, note, run, tmp_path):
    edit_pose(run, height=height)
    validation = railsky.validate(run, tmp_path / "out")
    assert validation.multipath_factor == pytest.approx(3, rel=0.15)
    assert re.search(note, " ".join(validation.notes))


def test_epochs_without_an_accurate_pose_are_skipped_and_counted(run):
    pose = pd.read_csv(run / "pose.csv")
    elapsed_s = pose.gps_seconds - pose.gps_seconds[0]
    pose[~elapsed_s.between(35.5, 45.5)].to_csv(run / "pose.csv", index=False)
    measured = read_ranges(run)
    assert len(measured.residuals.time_gps_s) == 32
    assert "pose is missing or inaccurate: 10." in " ".join(measured.notes)


def write_navigation_of_another_week(run):
    time_gps_s = (pd.read_csv(run / "pose.csv").gps_week[0] - 1) * WEEK_S
    write_navigation(run / "orbits.rnx", time_gps_s, time_gps_s)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: edit_pose(run, gps_seconds=lambda pose: pose.gps_seconds - 18), r"if \+18\.0 s is added"),
        (lambda run: edit_pose(run, gps_seconds=lambda pose: pose.gps_seconds + 1), r"if -1\.0 s is added"),
        (lambda run: edit_pose(run, longitude=lambda pose: pose.longitude + 0.1), "not of a base station"),
        (lambda run: edit_pose(run, gps_seconds=lambda pose: pose.gps_seconds + 600), "signal.rnx: covers"),
        (write_navigation_of_another_week, "orbits.rnx: holds orbits from"),
        (lambda run: edit_file(run / "signal.rnx", r"^([GE]\d\d)  2\d{7}", r"\1  20000000"), "fit no position"),
        (lambda run: edit_file(run / "signal.rnx", "C1C L1C C5Q", "D1C L1C D5Q"), "no pseudoranges"),
        (lambda run: edit_file(run / "signal.rnx", "END OF HEADER", ""), "no complete RINEX header"),
        (lambda run: edit_file(run / "run.toml", r"\[observations\]\n.*", ""), "observations"),
    ],
)
def test_damaged_or_mismatched_files_are_rejected_with_the_cause(damage, message, run, tmp_path):
    damage(run)
    with pytest.raises(railsky.InputError, match=message):
        railsky.validate(run, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_recipe_without_the_receivers_constellations_is_rejected(run, tmp_path):
    (tmp_path / "beidou.toml").write_text('[satellites]\nconstellations = ["BeiDou"]\nsource = "real"\n')
    with pytest.raises(railsky.InputError, match="no usable range of BeiDou"):
        railsky.validate(run, tmp_path / "out", recipe=tmp_path / "beidou.toml")
