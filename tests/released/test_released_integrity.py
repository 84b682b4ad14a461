"""Surveys from before the checksums are verified as far as their content allows."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import railsky
from railsky.store.run import StoredRun
from store_damage import is_intact, list_undetected_damage
from survey_checks import replace_in

TUESDAY = "survey/sky.zarr/run-cdb0acc1e26004df"


@pytest.fixture
def directory(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1-two-runs.tar.xz"), tmp_path)
    return tmp_path


def execute_edit(directory, sql):
    with closing(sqlite3.connect(directory / "survey/survey.gpkg")) as database, database:
        for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
            database.create_function(name, 1, lambda _: 0)
        database.execute(sql)


@pytest.mark.parametrize(
    ("damage", "arrays"),
    [
        ("delete", ["lat_deg", "lon_deg", "bearing_deg", "path_trusted", "picture_statistics", "damaged", "mask"]),
        ("truncate", ["lat_deg", "facing_known", "picture_statistics", "damaged", "mask", "picture_jpeg"]),
        ("alter", ["lat_deg", "reach_m", "mask", "picture_jpeg"]),
    ],
)
def test_damaged_file_is_detected(directory, damage, arrays):
    group = directory / TUESDAY
    paths = [min(path for path in (group / name / "c").rglob("*") if path.is_file()) for name in arrays]
    assert list_undetected_damage(group, paths, damage) == []


def test_altered_attribute_is_detected(directory):
    replace_in(directory / TUESDAY / "zarr.json", '"has_tilt": true', '"has_tilt": false')
    assert not is_intact(directory / TUESDAY)


def test_add_repairs_a_damaged_run(directory):
    (directory / TUESDAY / "bearing_deg/c/0").unlink()
    with pytest.raises(railsky.InputError, match="damaged"):
        railsky.rate(directory / "survey")
    survey = railsky.survey(directory / "runs/tuesday", directory / "survey", add=True, workers=0)
    assert sorted(run.name for run in survey.runs) == ["monday", "tuesday"]
    for run in survey.runs:
        assert StoredRun(directory / "survey/sky.zarr" / run.store_group).find_complete_chunks().all()


@pytest.mark.parametrize("edit", ["rating = 'suitable'", "to_m = to_m + 100 WHERE rating = 'suitable'"])
def test_edited_segments_are_rejected(directory, edit):
    execute_edit(directory, f"UPDATE segments SET {edit}")
    with pytest.raises(railsky.InputError, match="edited"):
        railsky.open_survey(directory / "survey")


def test_undetectable_edit_is_copied_before_overwriting(directory):
    execute_edit(directory, "UPDATE segments SET availability = 0.5")
    railsky.rate(directory / "survey")
    with closing(sqlite3.connect(directory / "survey/survey-unverified-1.gpkg")) as database:
        assert database.execute("SELECT DISTINCT availability FROM segments").fetchall() == [(0.5,)]
