"""Chunking, reuse of stored masks, re-rating and failure handling in a survey."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import railsky
from motion_samples import GEOD
from railsky.cli.terminal import show_survey
from railsky.masking.imagery.extraction import ImageryChunk
from railsky.simulation.runs import write_run
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec
from railsky.store.root import Store
from railsky.trajectory.quality import PoseFaults
from survey_checks import assert_same_geopackage, replace_in


@pytest.fixture
def decoded_frames(monkeypatch):
    """The indices of the frames that mask tasks have decoded so far."""
    indices, compute_masks = [], ImageryChunk.compute_masks

    def record_frames(chunk, resources):
        indices.extend(index for selection in chunk.selections for index in selection.frames.frames)
        return compute_masks(chunk, resources)

    monkeypatch.setattr(ImageryChunk, "compute_masks", record_frames)
    return indices


@pytest.mark.parametrize("chunk_positions", [37, 128])
def test_result_does_not_depend_on_chunk_size(mask_video_run, reference_survey, tmp_path, chunk_positions):
    railsky.survey(mask_video_run, tmp_path, workers=0, chunk_positions=chunk_positions)
    assert_same_geopackage(tmp_path, reference_survey.directory)


def test_rerating_needs_only_the_store(run_copy, reference_survey, tmp_path):
    railsky.survey(run_copy, tmp_path / "first", workers=0)
    shutil.rmtree(run_copy)
    shutil.move(tmp_path / "first" / "sky.zarr", tmp_path / "sky.zarr")
    strict = railsky.rate(tmp_path, recipe="strict")
    assert strict.positions["availability"].sum() < reference_survey.positions["availability"].sum()
    railsky.rate(tmp_path)
    assert_same_geopackage(tmp_path, reference_survey.directory)


@pytest.mark.parametrize("recipe", ["real", "track-constrained"])
def test_rerating_with_another_recipe_changes_the_metrics(survey_copy, reference_survey, recipe):
    other = railsky.rate(survey_copy, recipe=recipe).positions
    assert not other["protection_level_p95_m"].equals(reference_survey.positions["protection_level_p95_m"])
    assert other["availability"].iloc[0] > 0.99


@pytest.mark.parametrize(
    ("recipe", "cause"), [("paper", "change the segmentation"), ("all-constellations", "no orbits")]
)
def test_recipe_incompatible_with_the_store_is_rejected(survey_copy, reference_survey, recipe, cause):
    with pytest.raises(railsky.InputError, match=cause):
        railsky.rate(survey_copy, recipe=recipe)
    assert (survey_copy / "survey.gpkg").read_bytes() == (reference_survey.directory / "survey.gpkg").read_bytes()


def test_masks_are_reused_if_their_inputs_are_unchanged(run_copy, survey_copy, decoded_frames):
    replace_in(run_copy / "run.toml", "sync_accuracy_s = 0.02", "sync_accuracy_s = 0.1")
    survey = railsky.survey(run_copy, survey_copy, workers=0, chunk_positions=50)
    assert decoded_frames == []
    assert survey.positions["valid"].all()


def test_changed_pose_interval_recomputes_only_its_masks(run_copy, survey_copy, decoded_frames, tmp_path):
    pose = pd.read_csv(run_copy / "pose.csv", dtype=str)
    roll = next(column for column in pose if column.startswith("roll"))
    pose.loc[len(pose) // 2 : len(pose) // 2 + 25, roll] = "4.5"  # half a second
    pose.to_csv(run_copy / "pose.csv", index=False)
    survey = railsky.survey(run_copy, survey_copy, workers=0)
    assert 10 <= len(decoded_frames) <= 14 < len(survey.positions)
    assert len(Store(survey_copy).list_run_groups()) == 2
    railsky.survey(run_copy, tmp_path / "fresh", workers=0)
    assert_same_geopackage(survey_copy, tmp_path / "fresh")


def test_changed_camera_recomputes_all_masks(run_copy, survey_copy, decoded_frames):
    replace_in(run_copy / "run.toml", "field_of_view_deg = 180", "field_of_view_deg = 170")
    assert len(railsky.survey(run_copy, survey_copy, workers=0).positions) == len(decoded_frames)


def test_failed_chunk_is_unknown_and_retried_by_the_next_survey(
    mask_video_run, reference_survey, tmp_path, monkeypatch
):
    compute_masks = ImageryChunk.compute_masks

    def fail_first_chunk(chunk, resources):
        if chunk.distance_m[0] == 0:
            raise OSError(28, "No space left on device")
        return compute_masks(chunk, resources)

    with monkeypatch.context() as patch:
        patch.setattr(ImageryChunk, "compute_masks", fail_first_chunk)
        survey = railsky.survey(mask_video_run, tmp_path, workers=0, chunk_positions=32)
    assert survey.segments["rating"].tolist()[:3] == ["unknown"] * 3
    assert survey.segments["rating"].iloc[6:].equals(reference_survey.segments["rating"].iloc[6:])
    assert survey.positions["availability"].iloc[:32].isna().all()
    (failure,) = survey.runs[0].failed_chunks
    assert "No space left" in failure
    assert not railsky.survey(mask_video_run, tmp_path, workers=0).runs[0].failed_chunks
    assert_same_geopackage(tmp_path, reference_survey.directory)


def test_missing_masks_are_rated_unknown(survey_copy, reference_survey):
    shutil.rmtree(survey_copy / "sky.zarr" / reference_survey.runs[0].store_group / "mask" / "c")
    survey = railsky.rate(survey_copy)
    assert set(survey.segments["rating"]) == {"unknown"}
    assert survey.runs[0].failed_chunks


def test_duplicate_run_counts_once(mask_video_run, run_copy, reference_survey, tmp_path):
    survey = railsky.survey([mask_video_run, run_copy, mask_video_run], tmp_path / "out", workers=0)
    assert len(survey.runs) == 1
    assert_same_geopackage(survey.directory, reference_survey.directory)


def test_add_decodes_only_the_new_run_and_keeps_the_centreline(mask_video_run, tmp_path, decoded_frames):
    motion = MotionProfile(start_utc="2024-07-01T12:00:00")
    later = tmp_path / "later" / "line"
    write_run(later, RunSpec((Feature("tunnel", 20, 40),), motion, Rig(size_px=(224, 200), content="sky-mask")))
    first = railsky.survey(mask_video_run, tmp_path / "out", workers=0, track=mask_video_run / "track.geojson")
    decoded_frames.clear()
    both = railsky.survey(later, tmp_path / "out", workers=0, add=True)
    assert [run.name for run in both.runs] == ["line", "line (2)"]
    assert len(decoded_frames) == both.runs[1].frames_used
    assert both.segments["n_runs"].max() == 2
    assert np.sum(both.segments["rating"] == "suitable") < np.sum(first.segments["rating"] == "suitable")
    assert len(railsky.survey(later, tmp_path / "out", workers=0, add=True).runs) == 2
    assert len(railsky.survey(later, tmp_path / "out", workers=0).runs) == 1
    assert len(Store(tmp_path / "out").list_run_groups()) == 2


def test_lever_arms_offset_the_camera_and_widen_the_edge_margin(run_copy, reference_survey, tmp_path):
    replace_in(
        run_copy / "run.toml", "[camera]", "[antenna]\nlever_arm_m = [0, 0, 0]\n[camera]\nlever_arm_m = [12, 0, -0.5]"
    )
    survey = railsky.survey(run_copy, tmp_path / "out", workers=0)
    before, after = reference_survey.positions.geometry.iloc[0], survey.positions.geometry.iloc[0]
    azimuth_deg, _, length_m = GEOD.inv(before.x, before.y, after.x, after.y)
    assert (azimuth_deg, length_m) == pytest.approx((30, 12), abs=0.3)
    assert survey.runs[0].edge_margin_deg == pytest.approx(5 + np.degrees(np.arctan(0.5 / 3)))


def test_missing_antenna_is_stated_in_every_output(reference_survey, run_copy, tmp_path, capsys):
    show_survey(reference_survey)
    with closing(sqlite3.connect(reference_survey.directory / "survey.gpkg")) as database:
        provenance = str(database.execute("SELECT value FROM provenance WHERE section = 'statement'").fetchall())
    for text in (capsys.readouterr().out, (reference_survey.directory / "report.html").read_text("utf-8"), provenance):
        assert "Rated for an antenna at the camera" in text
    replace_in(run_copy / "run.toml", "[camera]", "[antenna]\nlever_arm_m = [0, 0, 0]\n[camera]")
    railsky.survey(run_copy, shutil.copytree(reference_survey.directory, tmp_path / "out"), workers=0)
    assert "antenna at the camera" not in (tmp_path / "out/report.html").read_text("utf-8")


def test_attitude_error_is_stored_and_widens_the_edge_margin(
    mask_video_run, reference_survey, survey_copy, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(PoseFaults, "get_attitude_error_deg", lambda *_: 1.5)
        railsky.survey(mask_video_run, survey_copy, workers=0)
    survey = railsky.rate(survey_copy)
    assert survey.runs[0].edge_margin_deg == reference_survey.runs[0].edge_margin_deg + 1.5
    assert survey.positions["availability"].sum() < reference_survey.positions["availability"].sum()
