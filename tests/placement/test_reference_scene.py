"""End-to-end survey of the reference scene's exact masks on its real network, at a low line speed."""

import re
import sqlite3
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import railsky
from railsky.cli.terminal import show_survey
from railsky.workflow.evidence import compute_evidence
from track_logs import get_brussels_network_path

SPEED_KMH, SPACING_M = 60, 300
BELGIAN_GRID = 31370


@pytest.fixture(scope="module")
def survey(shared, tmp_path_factory):
    directory, run = tmp_path_factory.mktemp("scene"), shared / "runs/scene-masks"
    text = re.sub(r'"([^"]+\.(?:mp4|txt|csv|gz))"', rf'"{run}/\1"', (run / "run.toml").read_text())
    (directory / "run.toml").write_text(
        f"{text}\n[checks]\nalignment = false\n"
    )  # tested elsewhere; halves the run time
    (directory / "slow.toml").write_text(f"[balises]\nline_speed_kmh = {SPEED_KMH}\nmax_spacing_m = {SPACING_M}\n")
    track = get_brussels_network_path(shared)
    return railsky.survey(directory, directory / "out", recipe=directory / "slow.toml", track=track, workers=0)


@pytest.fixture(scope="module")
def truth(shared):
    table = pd.read_csv(shared / "runs/scene/truth.csv")
    points = gpd.points_from_xy(table.lon_deg, table.lat_deg, crs=4326)
    return gpd.GeoDataFrame(table, geometry=points).to_crs(BELGIAN_GRID)


def project_onto_truth_m(truth, points):
    return shapely.line_locate_point(shapely.linestrings(truth.get_coordinates().to_numpy()), points)


def compute_true_zone(truth, direction):
    """Return, per frame, whether a virtual balise is allowed. The run opposes the measure of both its tracks."""
    at_m = truth.distance_m.to_numpy() * (1 if direction == "reverse" else -1)
    has_video, speed_m_s = (truth.zone != "no video").to_numpy(), SPEED_KMH / 3.6
    poor_m = np.append(at_m[~has_video | (truth.availability < 0.99)], [at_m.min(), at_m.max()])
    allowed = (np.abs(at_m[:, None] - poor_m).min(axis=1) >= 20) & (at_m >= at_m.min() + 30 * speed_m_s)
    blocked = ~has_video | (truth.availability < 0.5).to_numpy()
    for first, stop in np.flatnonzero(np.diff(blocked, prepend=False, append=False)).reshape(-1, 2):
        start_m, end_m = sorted(at_m[[first, stop - 1]])
        recovery_m = max(5 * speed_m_s, min(30 * speed_m_s, 3 * (end_m - start_m)))
        allowed &= (at_m < start_m) | (at_m > end_m + recovery_m)
    return allowed


def test_every_segment_lies_on_a_track_that_the_train_used(survey):
    assert set(survey.segments.track_id) == {"88_L_3842", "88_L_5900"}


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_zones_agree_with_the_truth_to_twenty_metres(survey, truth, direction):
    zones = survey.balise_zones[survey.balise_zones.direction == direction].to_crs(BELGIAN_GRID)
    ends_m = np.sort(
        [project_onto_truth_m(truth, shapely.get_point(zones.geometry.array, end)) for end in (0, -1)], axis=0
    )
    at_m = truth.distance_m.to_numpy()[:, None]
    actual, expected = ((ends_m[0] <= at_m) & (at_m <= ends_m[1])).any(axis=1), compute_true_zone(truth, direction)
    assert min(actual.sum(), expected.sum()) > 100
    edges_m = at_m[np.flatnonzero(np.diff(expected)), 0]
    assert np.abs(at_m[actual != expected] - edges_m).min(axis=1).max() <= 20
    assert not (actual & ~expected).any()


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_virtual_balises_are_placed_and_the_spacing_holds(survey, truth, direction):
    balises = survey.balises[survey.balises.direction.isin([direction, "both"])].to_crs(BELGIAN_GRID)
    at_m = project_onto_truth_m(truth, balises.geometry.array)
    in_zone = np.interp(at_m, truth.distance_m, compute_true_zone(truth, direction)) == 1
    assert (balises.kind == "virtual").any()
    assert in_zone[balises.kind == "virtual"].all()
    assert np.diff(np.sort([0, *at_m, truth.distance_m.max()])).max() <= SPACING_M + 1  # the pose runs beside the track


def test_exported_plan_is_acceptable_as_a_proposal(survey, tmp_path):
    plan, _ = railsky.export(survey.directory, "csv", out=tmp_path, layers=["balises"])
    evaluation = railsky.balises(survey.directory, plan, out=tmp_path / "verdicts.csv")
    assert evaluation.balises.verdict.tolist() == ["acceptable"] * len(survey.balises)
    assert evaluation.breaches.empty


def test_totals_agree_between_terminal_geopackage_and_report(survey, capsys):
    show_survey(survey)
    terminal, page = capsys.readouterr().out, (survey.directory / "report.html").read_text(encoding="utf-8")
    with closing(sqlite3.connect(survey.directory / "survey.gpkg")) as database:
        lengths = database.execute("SELECT rating, sum(to_m - from_m) / 1000 FROM segments GROUP BY rating").fetchall()
        counts = database.execute("SELECT kind, count(*) FROM balises GROUP BY kind").fetchall()
        stated = dict(database.execute("SELECT key, value FROM provenance WHERE section = 'total'"))
    assert (len(lengths), len(counts)) == (4, 2)
    for rating, length_km in lengths:
        assert stated[f"{rating}_km"] == f"{length_km:.2f}"
        assert re.search(rf" {rating} +{length_km:.2f} km", terminal)
        assert f'id="{rating}-km">{length_km:.2f} km<' in page
    for kind, count in counts:
        assert stated[f"{kind}_balises"] == str(count)
        assert f" {count} {kind}" in terminal
        assert f'id="{kind}-count">{count}<' in page


def test_evidence_reproduces_the_position_metrics(survey):
    rows = np.random.default_rng(0).permutation(len(survey.positions))[:80].tolist()
    for row, evidence in zip(rows, compute_evidence(survey, rows), strict=True):
        position, satellites = survey.positions.iloc[row], evidence.satellites
        assert evidence.epoch_passes.mean() == pytest.approx(position.availability)
        assert set(np.array(satellites.names)[satellites.los]) == set(position.los_satellites.split())
        image = evidence.image
        x_px, y_px = image.satellites_px.astype(int).T
        pixels_enu = image.pixel_directions_enu[y_px, x_px]
        assert (pixels_enu * image.satellites.directions_enu).sum(axis=1).min() > np.cos(np.radians(1))


def test_pdop_equals_direct_computation_from_inspected_satellites(survey, tmp_path):
    inspection = railsky.inspect(survey.directory, 500, track="88_L_3842", out=tmp_path / "place.html")
    visible = inspection.satellites.query("sight == 'LOS'")
    assert 5 < len(visible) < len(inspection.satellites)
    azimuth, elevation = np.radians(visible.azimuth_deg), np.radians(visible.elevation_deg)
    directions = [np.cos(elevation) * np.sin(azimuth), np.cos(elevation) * np.cos(azimuth), np.sin(elevation)]
    rows = np.column_stack([*directions, pd.get_dummies(visible.satellite.str[0])]).astype(float)
    assert np.sqrt(np.linalg.inv(rows.T @ rows).diagonal()[:3].sum()) == pytest.approx(inspection.position.pdop, 1e-4)
