"""Errors in the camera's mount, calibration and position on the vehicle."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from railsky.camera.mount import compute_vehicle_from_camera
from railsky.geodesy.directions import wrap_angle_deg
from railsky.simulation.camera import compute_lens_rays, write_calibration
from simulated_runs import HOUSES, SPECS, RunCopy, get_extent_m, survey_clean_run


@pytest.mark.parametrize(("name", "error_deg"), [("line", 180), ("overcast", 90), ("overcast", 180)])
def test_yaw_error_is_rejected_with_true_yaw(name, error_deg, tmp_path):
    run = RunCopy(name, tmp_path)
    run.tables["camera"]["mount"]["yaw_deg"] += error_deg
    mount = run.apply_suggested_fix(run.get_rejection())["mount"]
    assert abs(wrap_angle_deg(mount["yaw_deg"] - SPECS[name].rig.mount_deg[0])) <= 3
    assert not mount.get("mirrored")


def test_suggested_mount_restores_clean_result(tmp_path):
    run = RunCopy("line", tmp_path)
    run.tables["camera"]["mount"]["yaw_deg"] += 90
    run.apply_suggested_fix(run.get_rejection())
    run.survey().assert_matches(survey_clean_run(run.name))


def test_mirrored_video_is_rejected_with_working_fix(tmp_path):
    run = RunCopy("line", tmp_path)
    run.encode_video(cv2.flip(frame, 1) for frame in run.read_frames())
    assert run.apply_suggested_fix(run.get_rejection())["mount"]["mirrored"]
    # The network is not mirror-equivariant, so this is compared with the truth instead of the clean run.
    survey = run.survey()
    assert survey.find_wrongly_suitable_m() == []
    assert survey.get_ratings(*get_extent_m(HOUSES)) == {"unsuitable"}
    assert survey.get_ratings(0, 60) <= {"suitable", "marginal"}
    beside = run.select_frames_between(*get_extent_m(HOUSES))
    actual, truth = (
        table.nlos_satellites[beside].str.split().map(set) for table in (survey.survey.positions, run.truth)
    )
    assert (
        np.mean([len(actual_set ^ expected_set) for actual_set, expected_set in zip(actual, truth, strict=True)])
        < 0.5 * truth.map(len).mean()
    )


def test_calibration_of_another_lens_with_same_image_circle_is_rejected(tmp_path):
    # The same image circle is stated to span 215 degrees, where the true lens has 180.
    run, rig = RunCopy("line", tmp_path), replace(SPECS["line"].rig, field_of_view_deg=215)
    write_calibration(run.directory / run.tables["camera"]["calibration"], rig)
    run.tables["camera"]["field_of_view_deg"] = 215
    message = run.get_rejection()
    assert "does not fit the calibration" in message
    assert run.apply_suggested_fix(message)["field_of_view_deg"] == pytest.approx(180, abs=10)


@pytest.mark.parametrize(("from_m", "shift_deg"), [(300, 90), (600, 10), (900, 20)])
def test_mount_that_shifts_during_the_run_is_rejected(from_m, shift_deg, tmp_path):
    run, size_px = RunCopy("line", tmp_path), SPECS["line"].rig.size_px
    rotation = cv2.getRotationMatrix2D((np.subtract(size_px, 1) / 2).tolist(), shift_deg, 1)
    frames = zip(run.read_frames(), run.select_frames_between(from_m, np.inf), strict=True)
    run.encode_video(cv2.warpAffine(frame, rotation, size_px) if shifted else frame for frame, shifted in frames)
    assert "on its mount between" in run.get_rejection()


def test_rescaled_video_keeps_ratings(tmp_path):
    run = RunCopy("masks", tmp_path, alignment=False)
    run.encode_video(cv2.resize(frame, None, fx=0.75, fy=0.75) for frame in run.read_frames())
    run.survey().assert_matches(survey_clean_run(run.name))


@pytest.mark.parametrize(
    "box", [np.s_[:, 24:376], np.s_[22:330, 25:375], np.s_[44:, 50:]], ids=["sides", "zoom", "corner"]
)
def test_cropped_video_is_rejected(box, tmp_path):
    run = RunCopy("line", tmp_path)
    run.encode_video(
        (frame[box] for frame, _ in zip(run.read_frames(), range(90), strict=False)), run.timestamps_s[:90]
    )
    assert "cropped" in run.get_rejection()


def test_sky_behind_vehicle_mask_is_unknown(tmp_path):
    # The pantograph is as bright as the sky and occludes the side with the houses.
    run, rig = RunCopy("masks", tmp_path, alignment=False), SPECS["masks"].rig
    pantograph = compute_lens_rays(rig) @ compute_vehicle_from_camera(*rig.mount_deg)[1] > 0.15
    run.encode_video(np.where(pantograph[..., None], 255, frame) for frame in run.read_frames())
    cv2.imwrite(str(run.directory / "vehicle.png"), 255 * pantograph.astype(np.uint8))
    run.tables["camera"]["vehicle_mask"] = "vehicle.png"
    survey = run.survey()
    assert survey.find_wrongly_suitable_m() == []
    assert survey.get_ratings(0, 60) == survey.get_ratings(740, 760) == {"unknown"}
    assert survey.get_ratings(1050, 1090) <= {"unsuitable", "unknown"}


def test_low_vehicle_mask_does_not_change_ratings(tmp_path):
    run, rays = RunCopy("masks", tmp_path, alignment=False), compute_lens_rays(SPECS["masks"].rig)
    equipment = (rays[..., 1] > 0.9) & (rays[..., 2] < 0.08)
    cv2.imwrite(str(run.directory / "vehicle.png"), 255 * equipment.astype(np.uint8))
    run.tables["camera"]["vehicle_mask"] = "vehicle.png"
    assert run.survey().find_changed_ratings_m(survey_clean_run("masks")) == []


def test_camera_above_antenna_widens_edge_margin(tmp_path):
    run = RunCopy("masks", tmp_path, alignment=False)
    run.tables["antenna"] = {"lever_arm_m": [0, 0, 0.5]}
    survey, clean = run.survey(), survey_clean_run("masks")
    assert survey.survey.runs[0].edge_margin_deg > clean.survey.runs[0].edge_margin_deg + 5
    assert survey.survey.positions.availability.mean() < clean.survey.positions.availability.mean()
    assert survey.find_wrongly_suitable_m() == []
