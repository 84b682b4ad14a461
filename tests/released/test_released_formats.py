"""Each archive is simulated data as a release wrote it. Add one for a new format version; never rewrite one.

format-1.tar.xz is a survey of one run. format-1-two-runs.tar.xz was written by commit af77041: two runs, their survey
with a centreline, the model that was trained for it, and one image with that model's mask.
"""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import railsky

MODEL = "models/own-camera.safetensors"


def unpack_archive(name, directory):
    shutil.unpack_archive(Path(__file__).with_name(name), directory)
    return directory


def get_store_groups(survey):
    return {run.name: run.store_group for run in survey.runs}


def assert_no_rating_rose(stored, rerated):
    assert rerated.segments[["track_id", "from_m"]].equals(stored.segments[["track_id", "from_m"]])
    ranks = {"unsuitable": 0, "unknown": 1, "marginal": 2, "suitable": 3}
    assert (rerated.segments["rating"].map(ranks) <= stored.segments["rating"].map(ranks)).all()


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack_archive("format-1-two-runs.tar.xz", tmp_path)


def test_released_survey_of_one_run_opens_and_rerates(tmp_path):
    unpack_archive("format-1.tar.xz", tmp_path)
    stored = railsky.open_survey(tmp_path)
    assert {"suitable", "unsuitable"} <= set(stored.segments["rating"])
    assert railsky.open_sky(tmp_path).sizes["position"] == len(stored.positions)
    rerated = railsky.rate(tmp_path)
    assert_no_rating_rose(stored, rerated)
    # The checks found no evidence for this run's clock, so its open track is not verified.
    assert rerated.segments["rating"].value_counts().to_dict() == {"unsuitable": 4, "unknown": 4}
    np.testing.assert_allclose(rerated.positions["availability"], stored.positions["availability"])
    assert rerated.positions["los_satellites"].equals(stored.positions["los_satellites"])
    assert rerated.positions["n_tracked"].equals(stored.positions["n_tracked"])
    assert railsky.inspect(tmp_path, stored.segments["from_m"].iloc[2]).page.exists()


def test_released_survey_of_two_runs_opens_and_rerates(released):
    stored = railsky.open_survey("survey")
    assert stored.positions["run"].value_counts().to_dict() == {"monday": 180, "tuesday": 180}
    assert stored.segments["rating"].value_counts().to_dict() == {"unsuitable": 15, "suitable": 8, "marginal": 3}
    assert railsky.open_sky("survey", "tuesday").sizes["position"] == 180
    shutil.rmtree("runs")
    rerated = railsky.rate("survey")
    assert_no_rating_rose(stored, rerated)
    # Monday's clock was verified, but the checks did not exclude a second offset for Tuesday's.
    assert rerated.segments["rating"].value_counts().to_dict() == {"unsuitable": 16, "suitable": 6, "unknown": 4}
    assert rerated.positions["los_satellites"].equals(stored.positions["los_satellites"])
    np.testing.assert_allclose(rerated.positions["availability"], stored.positions["availability"])


def test_corrected_run_replaces_its_released_version(released):
    before = get_store_groups(railsky.open_survey("survey"))
    run_file = Path("runs/monday/run.toml")
    run_file.write_text(run_file.read_text().replace("yaw_deg = 0.0", "yaw_deg = 0.5"))
    # The stored recipe names the model by the absolute path that it had when the archive was written.
    after = get_store_groups(railsky.survey("runs/monday", "survey", model=MODEL, add=True, workers=0))
    assert set(after) == {"monday", "tuesday"}
    assert after["tuesday"] == before["tuesday"]
    assert after["monday"] != before["monday"]
    assert Path("survey/sky.zarr", before["monday"]).is_dir()


def test_released_model_gives_its_recorded_mask(released):
    (mask_path,) = railsky.segment([Path("example/image.png")], Path("masks"), model=MODEL)
    expected = cv2.imread("example/mask.png", cv2.IMREAD_GRAYSCALE)
    assert 0.1 < (expected > 0).mean() < 0.9
    # INT8 kernels round differently on different processors.
    assert (cv2.imread(mask_path, cv2.IMREAD_GRAYSCALE) != expected).mean() < 0.002
