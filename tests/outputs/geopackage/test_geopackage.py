import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest

from output_samples import build_sample_survey, write_sample_outputs
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError
from railsky.outputs import writing
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.geopackage.io import read_survey
from railsky.outputs.layers import MAP_LAYERS, build_geopackage_schema


def run_query(survey, sql):
    with closing(sqlite3.connect(survey.directory / "survey.gpkg")) as database, database:
        return database.execute(sql).fetchall()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def small_survey(tmp_path):
    """A survey too short for a balise, which makes two layers empty."""
    survey = build_sample_survey(tmp_path, length_m=30)
    survey = replace(survey, balises=survey.balises[:0], balise_zones=survey.balise_zones[:0])
    write_sample_outputs(survey)
    return survey


@pytest.mark.parametrize("name", ["plain_survey", "special_text_survey", "small_survey"])
def test_survey_round_trips(name, request):
    survey = cast_to_schema(request.getfixturevalue(name))
    loaded = read_survey(survey.directory)
    for layer in MAP_LAYERS:
        pd.testing.assert_frame_equal(getattr(loaded, layer.name), getattr(survey, layer.name))
    assert (loaded.runs, loaded.recipe, loaded.track_inputs) == (survey.runs, survey.recipe, survey.track_inputs)


def test_run_records_round_trip(small_survey):
    first = replace(small_survey.runs[0], failed_chunks=("Frames 0 to 9 failed.",), signal={"compared": 0.0})
    second = replace(first, name="NA", model={}, findings=(Finding("clock", "skipped", "Turned off."),) * 2)
    survey = replace(
        small_survey, runs=(first, second), findings=(Finding("match", "note", ""),), open_sky_availability=0.976
    )
    write_sample_outputs(survey)
    loaded = read_survey(survey.directory)
    assert (loaded.runs, loaded.findings, loaded.open_sky_availability) == (survey.runs, survey.findings, 0.976)


def test_no_solution_is_infinity_and_unknown_is_null(plain_survey):
    in_tunnel, damaged = run_query(
        plain_survey, "SELECT pdop, pdop_p95, n_los, availability FROM positions WHERE fid IN (650, 870)"
    )
    assert in_tunnel == (np.inf, np.inf, 0, 0)
    assert damaged == (None,) * 4
    assert run_query(plain_survey, "SELECT count(*) FROM positions WHERE pdop > 6") == [(100,)]


def test_survey_time_metrics_are_null_without_orbits(small_survey):
    write_sample_outputs(replace(small_survey, positions=small_survey.positions.assign(n_los=pd.NA, pdop=np.nan)))
    assert run_query(small_survey, "SELECT DISTINCT n_los, pdop FROM positions") == [(None, None)]


def test_times_have_millisecond_precision(plain_survey):
    assert run_query(plain_survey, "SELECT time_utc FROM positions WHERE fid = 2") == [("2024-05-06T10:00:00.156Z",)]


@pytest.mark.parametrize(
    ("name", "present"), [("plain_survey", "without a centreline"), ("special_text_survey", "with a centreline")]
)
def test_file_matches_published_schema(name, present, request):
    survey = request.getfixturevalue(name)
    sql_types = {"MEDIUMINT": "integer"}
    for layer, description in json.loads(json.dumps(build_geopackage_schema()))["layers"].items():
        columns = run_query(
            survey, f"SELECT name, type FROM pragma_table_info('{layer}') WHERE name NOT IN ('fid', 'geom')"
        )
        expected = [(c["name"], c["type"]) for c in description["columns"] if c["present"] in ("always", present)]
        expected = [] if description["optional"] else expected
        assert [(column, sql_types.get(kind, kind.lower())) for column, kind in columns] == expected


def test_provenance_totals_match_layers(plain_survey):
    totals = dict(run_query(plain_survey, "SELECT key, value FROM provenance WHERE section = 'total'"))
    for rating, length_m in run_query(plain_survey, "SELECT rating, sum(to_m - from_m) FROM segments GROUP BY rating"):
        assert float(totals[f"{rating}_km"]) == length_m / 1000
    assert (totals["suitable_km"], totals["virtual_balises"], totals["physical_balises"]) == ("0.70", "1", "1")


def test_every_layer_of_a_simulated_survey_is_labelled(special_text_survey, plain_survey):
    sql = "SELECT count(*) FROM gpkg_contents WHERE description LIKE 'SIMULATED%'"
    assert (run_query(special_text_survey, sql), run_query(plain_survey, sql)) == ([(5,)], [(0,)])


def test_outputs_are_deterministic(small_survey):
    def dump_outputs():
        with closing(sqlite3.connect(small_survey.directory / "survey.gpkg")) as database:
            return list(database.iterdump()), (small_survey.directory / "report.html").read_text()

    first = dump_outputs()
    assert write_sample_outputs(small_survey) == []
    assert dump_outputs() == first
    assert sorted(read_files(small_survey.directory)) == ["report.html", "survey.gpkg"]


def test_write_failure_preserves_previous_outputs(small_survey, monkeypatch):
    def raise_disk_full(survey, path):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    before = read_files(small_survey.directory)
    monkeypatch.setattr(writing, "write_geopackage", raise_disk_full)
    with pytest.raises(InputError, match=r"survey\.gpkg: cannot be written \(No space left"):
        write_sample_outputs(replace(small_survey, open_sky_availability=0.5))
    assert read_files(small_survey.directory) == before


@pytest.mark.parametrize(
    "edit",
    [
        "CREATE TABLE notes (text)",
        "ALTER TABLE positions ADD COLUMN note TEXT",
        "UPDATE layer_styles SET styleQML = '<qgis/>'",
        "DROP TABLE layer_styles",
        "UPDATE gpkg_data_columns SET name = 'Mine' WHERE column_name = 'reason'",
    ],
)
def test_edited_geopackage_is_backed_up(small_survey, edit):
    for index in (1, 2):
        run_query(small_survey, edit)
        (message,) = write_sample_outputs(small_survey)
        assert f"survey-edited-{index}.gpkg" in message


def execute_edit(survey, sql):
    """Run `sql` with stubs for the GDAL functions that the spatial index triggers call."""
    with closing(sqlite3.connect(survey.directory / "survey.gpkg")) as database, database:
        for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
            database.create_function(name, 1, lambda _: 0)
        database.executescript(sql)


@pytest.mark.parametrize(
    ("layer", "edit"),
    [
        ("segments", "UPDATE segments SET rating = 'marginal' WHERE fid = 1"),
        ("segments", "UPDATE segments SET to_m = to_m + 0.001 WHERE fid = 1"),
        ("segments", "UPDATE segments SET availability = NULL WHERE fid = 1"),
        ("segments", "UPDATE segments SET geom = (SELECT geom FROM segments WHERE fid = 2) WHERE fid = 1"),
        ("positions", "UPDATE positions SET time_utc = '2020-01-01T00:00:00.000Z' WHERE fid = 1"),
        ("positions", "DELETE FROM positions WHERE fid = 30"),
        ("provenance", "UPDATE provenance SET value = '99.0' WHERE key = 'solution.alert_limit_m'"),
        ("its layers", "DELETE FROM provenance WHERE section = 'checksum'"),
    ],
)
def test_edited_values_are_rejected_and_copied_before_overwriting(small_survey, layer, edit):
    execute_edit(small_survey, edit)
    with pytest.raises(InputError, match=f"edited: {layer}"):
        read_survey(small_survey.directory)
    (message,) = write_sample_outputs(small_survey)
    assert "survey-edited-1.gpkg" in message
    assert len(read_survey(small_survey.directory).positions) == 30


def test_added_tables_columns_and_styles_are_not_read(small_survey):
    expected = read_survey(small_survey.directory).segments
    execute_edit(
        small_survey,
        "CREATE TABLE notes (text); ALTER TABLE segments ADD COLUMN note TEXT DEFAULT 'suitable';"
        "UPDATE layer_styles SET styleQML = '<qgis/>'",
    )
    pd.testing.assert_frame_equal(read_survey(small_survey.directory).segments, expected)


def test_feature_added_through_gdal_is_backed_up(small_survey):
    path = small_survey.directory / "survey.gpkg"
    pyogrio.write_dataframe(gpd.read_file(path, layer="positions")[:1], path, layer="positions", append=True)
    write_sample_outputs(small_survey)
    assert len(gpd.read_file(small_survey.directory / "survey-edited-1.gpkg", layer="positions")) == 31


def test_backup_includes_edits_in_the_write_ahead_log(small_survey):
    with closing(sqlite3.connect(small_survey.directory / "survey.gpkg")) as qgis:
        qgis.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text); INSERT INTO notes VALUES ('mine')")
        assert (small_survey.directory / "survey.gpkg-wal").stat().st_size
        write_sample_outputs(build_sample_survey(small_survey.directory, length_m=200))
        assert not (small_survey.directory / "survey.gpkg-wal").exists()
    assert run_query(small_survey, "PRAGMA integrity_check") == [("ok",)]
    assert len(read_survey(small_survey.directory).positions) == 200
    with closing(sqlite3.connect(small_survey.directory / "survey-edited-1.gpkg")) as backup:
        assert backup.execute("SELECT * FROM notes").fetchall() == [("mine",)]


def test_non_database_file_is_backed_up(small_survey):
    (small_survey.directory / "survey.gpkg").write_text("my notes, saved under the wrong name")
    write_sample_outputs(small_survey)
    assert (small_survey.directory / "survey-edited-1.gpkg").read_text() == "my notes, saved under the wrong name"


def test_directory_without_survey_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"contains no survey\.gpkg"):
        read_survey(tmp_path)


def test_newer_format_is_rejected(small_survey):
    run_query(small_survey, "UPDATE provenance SET value = '99' WHERE key = 'format_version'")
    with pytest.raises(InputError, match="format 99"):
        read_survey(small_survey.directory)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("damage", ["truncated", "text", "foreign", "recipe", "column"])
def test_corrupt_geopackage_is_rejected(damage, plain_survey, tmp_path):
    path = tmp_path / "survey.gpkg"
    if damage == "truncated":
        path.write_bytes((plain_survey.directory / "survey.gpkg").read_bytes()[:50_000])
    elif damage == "text":
        path.write_text("no database")
    elif damage == "foreign":
        plain_survey.balises.to_file(path, layer="signals")
    else:
        shutil.copy(plain_survey.directory / "survey.gpkg", path)
        edits = {
            "recipe": "DELETE FROM provenance WHERE section = 'recipe'",
            "column": "ALTER TABLE segments DROP rating",
        }
        run_query(replace(plain_survey, directory=tmp_path), edits[damage])
    with pytest.raises(InputError, match="is not a survey as railsky wrote it"):
        read_survey(tmp_path)
