"""The simulated line as 360-degree cameras record it."""

import shutil
from functools import cache

import cv2
import numpy as np
import pytest

import railsky
from railsky.readers.run.recording import open_recording
from railsky.simulation.camera import write_video
from railsky.simulation.reprojection import reproject_frames, write_lens_calibration
from railsky.skymask.grid import SkyClass
from simulated_runs import (
    DIRECTORIES,
    OVERBRIDGE,
    EvaluatedSurvey,
    RunCopy,
    get_extent_m,
    get_simulated_run,
    run_survey,
    survey_clean_run,
)

HEIGHT_PX = 384
SMUDGED_FRAMES = slice(95, 110)  # on open track


@cache
def write_reprojected_video(projection, stabilisation):
    recording, path = (
        open_recording(get_simulated_run("line")),
        DIRECTORIES["surveys"] / f"{projection}-{stabilisation}.mp4",
    )
    frames = list(reproject_frames(recording, projection, HEIGHT_PX if stabilisation == "none" else 256, stabilisation))
    for frame in frames[SMUDGED_FRAMES] if projection == "dual-fisheye" else ():
        frame[:18, 170:214] = 30  # overhead, in the part of the front image that only the seam check reads
    time_gps_s = recording.videos[0].time_gps_s
    write_video(path, frames, time_gps_s - time_gps_s[0], {"crf": "17"})
    return path


def copy_run(directory, projection="equirectangular", stabilisation="none"):
    run = RunCopy("line", directory)
    shutil.copy(write_reprojected_video(projection, stabilisation), run.directory / "sky.mp4")
    mount = run.tables["camera"]["mount"]
    mount = mount if stabilisation == "none" else {"yaw_deg": mount["yaw_deg"]}
    run.tables["camera"] = {"projection": projection, "mount": mount}
    return run


def survey_run(run):
    return EvaluatedSurvey(run_survey(run.save(), run.output_directory), run.directory)


def assert_agrees_with_truth(survey):
    availability = np.interp(survey.metres.along_m, survey.truth.along_m, survey.truth.availability)
    is_suitable, fisheye = survey.metres.rating == "suitable", survey_clean_run("line").metres
    assert survey.find_wrongly_suitable_m() == []
    assert (is_suitable & (availability < 0.99)).sum() <= 5
    assert is_suitable.sum() >= 0.95 * (fisheye.rating == "suitable").sum()


def test_equirectangular_video_is_rated_correctly(tmp_path):
    survey = survey_run(copy_run(tmp_path))
    assert_agrees_with_truth(survey)
    assert "turns as the pose log implies" in survey.get_messages()


def test_dual_fisheye_is_rated_correctly_and_a_disagreeing_seam_is_not_seen(tmp_path):
    run = copy_run(tmp_path, "dual-fisheye")
    write_lens_calibration(run.directory / "camera.yaml", HEIGHT_PX)
    run.tables["camera"]["calibration"] = "camera.yaml"
    assert_agrees_with_truth(survey_run(run))
    overhead = railsky.open_sky(run.output_directory)["mask"][:130, 75:].to_numpy()
    has_unseen_cells = (overhead == SkyClass.NOT_SEEN).any(axis=(1, 2))
    assert has_unseen_cells[SMUDGED_FRAMES].all()
    assert not has_unseen_cells[SMUDGED_FRAMES.stop :].any()


def test_wrong_mount_and_clock_are_rejected_with_the_right_values(tmp_path):
    run = copy_run(tmp_path)
    true_start, run.tables["camera"]["mount"]["yaw_deg"] = np.datetime64(run.video["start"]), -160
    run.shift_start(1.5)
    suggested = run.apply_suggested_fix(run.get_rejection())
    assert suggested["mount"]["yaw_deg"] == pytest.approx(20, abs=2)
    assert abs(np.datetime64(suggested["start"]) - true_start) < np.timedelta64(150, "ms")


def test_levelled_export_is_rejected_until_declared(tmp_path):
    run = copy_run(tmp_path, stabilisation="horizon-levelled")
    assert "horizon_levelled = true" in run.get_rejection()
    run.tables["camera"]["horizon_levelled"] = True
    survey = survey_run(run)
    assert survey.find_wrongly_suitable_m() == []
    assert survey.get_ratings(*get_extent_m(OVERBRIDGE)) == {"unsuitable"}


def test_direction_locked_export_is_rejected(tmp_path):
    assert "direction-locked" in copy_run(tmp_path, stabilisation="direction-locked").get_rejection()


@pytest.mark.parametrize("projection", ["equirectangular", "fisheye"])
def test_check_offers_the_roof_and_pole_as_a_vehicle_mask(tmp_path, projection):
    run = RunCopy("line", tmp_path, alignment=False)
    frames = np.stack(list(run.read_frames())[::15])
    if projection == "equirectangular":
        frames = np.stack(list(reproject_frames(open_recording(run.directory), projection, 128))[::15])
        frames = np.stack([cv2.resize(frame, (512, 256)) for frame in frames])
        frames[:, 128:] = (
            np.random.default_rng(0).integers(40, 140, (len(frames), 32, 128, 1)).repeat(4, 1).repeat(4, 2)
        )
        run.tables["camera"] = {"projection": projection, "mount": run.tables["camera"]["mount"]}
    run.encode_video(frames, run.timestamps_s[::15])
    railsky.check(run.save(), tmp_path / "out")
    assert not (tmp_path / "out/vehicle_mask.png").exists()

    vehicle = np.zeros(frames.shape[1:3], bool)
    if projection == "equirectangular":
        vehicle[190:], vehicle[70:, 100:110] = True, True
    else:
        vehicle[240:335, 195:207], vehicle[305:335, 160:240] = True, True
    frames[:, vehicle] = (frames[:, 60:90].mean(axis=(1, 2, 3)) * 0.2 + 30)[:, None, None]  # follows the daylight
    run.encode_video(frames, run.timestamps_s[::15])
    result = railsky.check(run.save(), tmp_path / "out")
    offered = cv2.imread(str(tmp_path / "out/vehicle_mask.png"), cv2.IMREAD_GRAYSCALE) > 127
    assert (result.problems, result.picture.exists()) == ((), True)
    assert any('vehicle_mask = "vehicle_mask.png"' in finding.message for finding in result.findings)
    assert offered[vehicle].mean() > 0.95
    assert offered[~vehicle].mean() < 0.05
