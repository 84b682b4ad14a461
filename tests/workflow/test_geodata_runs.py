import json
import shutil
from dataclasses import replace

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely

import railsky
from geodata_samples import GROUND_M, LOCAL_CRS, write_raster
from railsky.core.errors import InputError
from railsky.simulation.geodata_run import write_geodata_run
from railsky.simulation.runs import write_run
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec

BUILDINGS, TUNNEL = Feature("buildings", 40, 120, {"sides": (1,), "height_m": 28}), Feature("tunnel", 170, 200)
NEW_BUILDING = Feature("buildings", 400, 440, {"height_m": 30, "setback_m": 8})
SCANNED = RunSpec((BUILDINGS, TUNNEL), MotionProfile(speeds=((0, 20), (24, 22))), Rig((224, 200), content="sky-mask"))


def survey(runs, directory, **options):
    return railsky.survey(runs, directory, workers=0, **options)


def select(segments, from_m, to_m):
    return segments[(segments.from_m >= from_m) & (segments.to_m <= to_m)]


def edit_run_file(run, old, new):
    text = (run / "run.toml").read_text()
    assert old in text
    (run / "run.toml").write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    return write_geodata_run(tmp_path_factory.mktemp("runs") / "scan", SCANNED, pulses_per_m2=3)


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    spec = replace(SCANNED, scenery=(*SCANNED.scenery, NEW_BUILDING), lost_s=(14.0, 15.0), truth_stride=50)
    run = write_run(tmp_path_factory.mktemp("runs") / "film", spec)
    with (run / "run.toml").open("a") as stream:
        stream.write("\n[checks]\nalignment = false\n")
    return run


@pytest.fixture(scope="module")
def screened(scanned, tmp_path_factory):
    return survey(scanned, tmp_path_factory.mktemp("out"), track=scanned / "route.geojson")


def write_flat_run(directory, lines, height_function=lambda east, north: 0, extra=""):
    directory.mkdir()
    write_raster(directory / "dsm.tif", height_function, 1000, 4.0)
    geopandas.GeoSeries(list(map(shapely.LineString, lines)), crs=LOCAL_CRS).to_file(directory / "route.gpkg")
    (directory / "run.toml").write_text(
        '[geodata]\ndate = 2023-02-01\nantenna_height_m = 4.2\n[route]\nfile = "route.gpkg"\n'
        f'[[geodata.source]]\nfile = "*.tif"\nkind = "dsm"\n{extra}'
    )
    return directory


def test_geodata_run_is_rated_and_rated_again_from_its_store(screened, tmp_path):
    segments = screened.segments
    assert set(select(segments, 170, 200).rating) == {"unsuitable"}
    assert set(select(segments, 280, 480).rating) == {"suitable"}
    assert set(segments.evidence) == {"geodata"}
    assert set(segments.first_date) == {"2023-06-19"}
    assert screened.positions.time_utc.isna().all()
    assert {path.name for path in screened.directory.glob(".geodata*")} == set()
    assert "Geodata of 2023-06-19" in (screened.directory / "report.html").read_text()
    again = railsky.rate(shutil.copytree(screened.directory, tmp_path / "out"))
    pd.testing.assert_frame_equal(again.segments, segments)


def test_camera_added_to_geodata_lists_a_new_building(screened, filmed, tmp_path):
    result = survey(filmed, shutil.copytree(screened.directory, tmp_path / "out"), add=True)
    built, gap = select(result.segments, 410, 430), select(result.segments, 290, 310)
    assert set(built.rating + built.evidence + built.geodata_rating) == {"unsuitablebothsuitable"}
    assert built.disagreement_cause.str.contains("new building").all()
    assert set(gap.rating + gap.evidence) == {"suitablegeodata"}
    assert "new building" in (result.directory / "report.html").read_text()
    outcomes = {finding.check: finding.outcome for finding in result.runs[1].findings}
    assert [outcomes[f"{check} against geodata"] for check in ("clock", "mount", "lens")] == ["passed"] * 3


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("09:30:00.000", "09:30:02.000", r"plus -(1\.9|2\.0)\d s"),
        ("yaw_deg = 0.0", "yaw_deg = 40.0", r"\+(38|40|42)° in yaw"),
        ("roll_deg = 0.0", "roll_deg = 15.0", r"\+1[3-7]° in roll"),
        ("roll_deg = 0.0", "roll_deg = 0.0, mirrored = true", "left and right swapped"),
    ],
)
def test_geodata_exposes_a_wrong_clock_or_mount(screened, filmed, tmp_path, old, new, expected):
    edit_run_file(run := shutil.copytree(filmed, tmp_path / "film"), old, new)
    result = survey(run, shutil.copytree(screened.directory, tmp_path / "out"), add=True)
    assert pd.Series([finding.message for finding in result.runs[1].findings]).str.count(expected).any()
    assert not result.positions.query("run == 'film' and not unseen").valid.any()


def test_filming_resolves_track_where_the_geodata_ends(scanned, filmed, tmp_path):
    run = shutil.copytree(scanned, tmp_path / "scan")
    edit_run_file(run, '"cloud.laz"\nkind = "point-cloud"', '"dsm.tif"\nkind = "dtm"')
    alone = select(survey(run, tmp_path / "out", track=run / "route.geojson").segments, 230, 260)
    assert set(alone.rating + ": " + alone.filming_reason) == {"unknown: the geodata gives no rating"}
    both = select(survey(filmed, tmp_path / "out", add=True).segments, 230, 260)
    assert set(both.rating + both.evidence) == {"suitablecamera"}


def test_pose_log_gives_the_true_satellites_at_survey_time(scanned, filmed, tmp_path):
    run = shutil.copytree(scanned, tmp_path / "scan")
    pose = f"[pose]\nfile = '{filmed / 'pose.csv'}'\ntime_scale = 'gps'\n[orbits]\nfiles = ['{filmed / 'orbits.rnx'}']"
    edit_run_file(run, '4.2\n\n[route]\nfile = "route.geojson"', f"0\n{pose}")
    positions = survey(run, tmp_path / "out").positions
    truth = pd.read_csv(filmed / "truth.csv", keep_default_na=False).query("along_m < 350")
    times = pd.DatetimeIndex(positions.time_utc).get_indexer(pd.to_datetime(truth.time_utc), "nearest")
    pairs = zip(truth.los_satellites, positions.los_satellites.iloc[times], strict=True)
    assert np.mean([len({*expected.split()} ^ {*actual.split()}) for expected, actual in pairs]) < 1


def test_each_route_line_is_rated_and_its_balises_are_provisional(tmp_path):
    lines = [[(-400, -400), (0, 0)], [(400, 400), (0, 0)], [(300, -300, GROUND_M), (500, -300, GROUND_M)]]
    (recipe := tmp_path / "slow.toml").write_text("[balises]\nline_speed_kmh = 40")
    result = survey(write_flat_run(tmp_path / "run", lines), tmp_path / "out", recipe=recipe)
    assert result.segments.groupby("run").to_m.max().round().tolist() == [1131, 200]
    assert len(result.balises) > 0
    assert result.balises.provisional.all()
    assert "a provisional virtual balise rests on it" in set(result.segments.filming_reason)


def test_planned_structure_replaces_the_run_and_shows_in_the_comparison(tmp_path):
    run = write_flat_run(tmp_path / "run", [[(0, -100), (0, 100)]])
    before = survey(run, tmp_path / "before")
    hall = geopandas.GeoDataFrame({"height_m": [12]}, geometry=[shapely.box(-30, -20, 30, 20)], crs=LOCAL_CRS)
    hall.to_file(run / "hall.gpkg")
    keys = {"file": "hall.gpkg", "kind": "buildings", "height_column": "height_m", "height_reference": "ground"}
    source = "".join(f"{key} = {json.dumps(value)}\n" for key, value in (keys | {"planned": True}).items())
    edit_run_file(run, '"dsm"\n', f'"dsm"\n[[geodata.source]]\n{source}')
    after = survey(run, shutil.copytree(before.directory, tmp_path / "after"), add=True)
    assert len(after.runs) == 1
    assert set(before.segments.rating) == {"suitable"}
    assert set(select(after.segments, 80, 120).rating) == {"unsuitable"}
    assert len(railsky.compare(before.directory, after.directory).changes) > 0


def test_route_z_is_read_and_checked_against_the_surface(tmp_path):
    run = write_flat_run(tmp_path / "run", [[(0, -400, GROUND_M + 47), (0, 400, GROUND_M + 47)]])
    with pytest.raises(InputError, match=r"47\.0 m above"):
        survey(run, tmp_path / "out")


def test_damaged_tile_is_rejected_and_nothing_is_written(tmp_path):
    run = write_flat_run(tmp_path / "run", [[(0, -100), (0, 100)]])
    content = (run / "dsm.tif").read_bytes()
    (run / "dsm.tif").write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=r"dsm\.tif"):
        survey(run, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert [problem.source.name for problem in railsky.check(run).problems] == ["dsm.tif"]


def test_passing_train_lowers_the_rating_of_open_track(screened, tmp_path):
    (recipe := tmp_path / "busy.toml").write_text('[mask]\npassing_train = "both"\npassing_train_rise_m = 1.5')
    result = railsky.rate(shutil.copytree(screened.directory, tmp_path / "out"), recipe=recipe)
    assert "suitable" not in set(result.segments.rating)


def test_route_beyond_the_data_or_over_a_hole_is_unknown(tmp_path):
    run = write_flat_run(
        tmp_path / "run", [[(0, 500), (0, 1700)]], lambda east, north: np.where(abs(north - 700) < 20, np.nan, 0)
    )
    segments = survey(run, tmp_path / "out").segments
    assert set(select(segments, 0, 50).rating) == {"suitable"}
    assert set(select(segments, 170, 230).rating) == set(select(segments, 490, 1200).rating) == {"unknown"}
