"""Circular arcs, OpenStreetMap line and milestone tags, and diagnostics for skipped input."""

import json
import sqlite3
import struct
from contextlib import closing

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import shapely
from pyproj import Transformer

from railsky.core.errors import InputError
from railsky.readers.track.network_files import read_network
from railsky.track.network import Network
from track_samples import convert_to_lon_lat, write_geojson

POSITION = "railway:position"


def format_tags(tags):
    return "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items())


def read_osm(directory, milestones, way_tags=None, extra="", spacing_m=1000):
    """Read one way through `milestones`, each a position or a dict of tags."""
    nodes = [
        '<node id="{}" lon="{}" lat="{}">'.format(index + 1, *convert_to_lon_lat((index * spacing_m, 0)))
        + format_tags({"railway": "milestone"} | (tags if isinstance(tags, dict) else {POSITION: tags}))
        + "</node>"
        for index, tags in enumerate(milestones)
    ]
    references = "".join(f'<nd ref="{index + 1}"/>' for index in range(len(nodes)))
    way = f'<way id="9">{references}{format_tags({"railway": "rail"} | (way_tags or {}))}</way>'
    (directory / "map.osm").write_text(f'<?xml version="1.0"?><osm version="0.6">{"".join(nodes)}{way}{extra}</osm>')
    return read_network(directory / "map.osm")


def get_km(network, *at_m):
    return network.kilometres.interpolate(network.lines, np.zeros(len(at_m), int), np.array(at_m, float)).tolist()


@pytest.mark.parametrize(
    "milestones",
    [
        ["pkm:25.0", "pkm:26.0", "pkm:27.0", "pkm:28.0"],
        ["25+000", "km 26,0", "27 km", "17.3984 mi"],
        ["25.0;3.4", "26.0;4.4", "27.0;5.4", "28.0;6.4"],
        ["25.0;3.4", "4.4;26.0", "5.4; 27.0", "28.0;6.4"],
        ["3.4;25.0", "4.4;26.0", "27.0", "28.0"],
        [{f"{POSITION}:L13": 90 - km, f"{POSITION}:L12": km} for km in range(25, 29)],
        [{f"{POSITION}:exact:L12": km, f"{POSITION}:L12": km + 0.1} for km in range(25, 29)],
    ],
)
def test_milestone_notations_give_the_same_kilometres(tmp_path, milestones):
    network = read_osm(tmp_path, milestones, {"ref": "L12"})
    assert get_km(network, 500, 1500, 2500) == pytest.approx([25.5, 26.5, 27.5], abs=1e-3)
    assert network.notes[1:] == ("map.osm: 4 of 4 kilometre posts are near their line.",)


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    ("milestones", "spacing_m", "expected_km"),
    [
        (["25.0", "26.0", "26.0+1000", "27.0", "28.0"], 1000, [25.5, 26.5, np.nan, 27.5]),
        (["25.8", "26.0", "26.0+200", "26.1", "26.3"], 200, [25.85, 26.05, np.nan, 26.15]),
    ],
)
def test_overlength_labels_each_kilometre_once(tmp_path, milestones, spacing_m, expected_km, is_reversed):
    network = read_osm(tmp_path, milestones[:: -1 if is_reversed else 1], spacing_m=spacing_m)
    at_m = (np.arange(4) + (0.5 if spacing_m == 1000 else 0.25)) * spacing_m
    assert get_km(network, *at_m) == pytest.approx(expected_km, abs=1e-3, nan_ok=True)
    assert (network.kilometres.from_value[1:] >= network.kilometres.to_value[:-1]).all()
    assert network.notes[1:] == ("map.osm: 5 of 5 kilometre posts are near their line.",)


def test_displaced_posts_leave_no_gap_and_no_repeat(tmp_path):
    network = read_osm(tmp_path, ["25.0", "25.2", "25.35", "25.55"], spacing_m=200)
    assert get_km(network, 300, 396, 500) == pytest.approx([25.275, 25.347, 25.45], abs=1e-3)


def test_dropped_milestones_and_ways_are_reported(tmp_path):
    extra = '<way id="10"><nd ref="1"/><nd ref="2"/><tag k="railway" v="construction"/></way>'
    extra += '<way id="11"><nd ref="1"/><nd ref="99"/><tag k="railway" v="rail"/></way>'
    milestones = ["25.0", "26.0", "XXVII", "77.7", "29.0", {f"{POSITION}:L13": 4}]
    notes = " ".join(read_osm(tmp_path, milestones, {"ref": "L12"}, extra).notes)
    for expected in (
        "unreadable railway:position: node/3.",
        "post confirms: node/4.",
        "of their line: node/6.",
        "1 railway=construction.",
        "lacks some of their nodes: way/11.",
    ):
        assert expected in notes


def test_line_number_comes_from_the_infrastructure_relation(tmp_path):
    relations = "".join(
        f'<relation id="{index}"><member type="way" ref="9" role=""/>'
        f"{format_tags({'type': 'route', 'route': route, 'ref': ref})}</relation>"
        for index, (route, ref) in enumerate([("train", "RE 5"), ("tracks", "5510"), ("railway", "950")], 1)
    )
    assert read_osm(tmp_path, ["3.0", "4.0"], extra=relations).line_id.tolist() == ["5510"]
    assert read_osm(tmp_path, ["3.0", "4.0"], {"ref": "12"}, relations).line_id.tolist() == ["12"]


@pytest.mark.parametrize("radius_m", [200, 2000, 25_000])
def test_circular_arcs_are_followed_to_5_cm(tmp_path, radius_m):
    path, centre_m = tmp_path / "arc.gpkg", np.array([500_500, 5_302_000])
    points_m = centre_m + radius_m * np.array([(np.sin(angle), -np.cos(angle)) for angle in (0, 0.25, 0.5)])
    gpd.GeoSeries([shapely.LineString(points_m)], crs=25832).to_file(path, layer="arc", SPATIAL_INDEX="NO")
    circular_string = b"GP\0\1" + struct.pack("<iBII6d", 25832, 1, 8, 3, *points_m.ravel())
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE arc SET geom = ?", [circular_string])
        database.execute("UPDATE gpkg_geometry_columns SET geometry_type_name = 'CIRCULARSTRING'")
    lines = read_network(path).lines
    samples = shapely.get_coordinates(lines.interpolate_points(np.zeros(999, int), np.linspace(0, lines.end_m[0], 999)))
    samples_m = np.transpose(Transformer.from_crs(4326, 25832, always_xy=True).transform(*samples.T))
    assert np.abs(np.linalg.norm(samples_m - centre_m, axis=1) - radius_m).max() < 0.05
    assert pyogrio.get_gdal_config_option("OGR_ARC_STEPSIZE") is None


@pytest.fixture
def two_tracks(tmp_path):
    return write_geojson(tmp_path / "a.geojson", *(([(0, y), (900, y)], {"track": f"t{y}"}) for y in (0, 4)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"type": "Featur"}, "Feature 2 has the type 'Featur'"),
        ({"geometry": {"type": "Linestrng", "coordinates": [[10, 50], [10.1, 50]]}}, "feature 2 has a geometry"),
        ({"geometry": {"type": "LineString", "coordinates": [[10, 50], [10.1]]}}, "feature 2 has a geometry"),
    ],
)
def test_malformed_geojson_features_are_rejected(two_tracks, change, cause):
    document = json.loads(two_tracks.read_text())
    document["features"][1] |= change
    two_tracks.write_text(json.dumps(document))
    with pytest.raises(InputError, match=cause):
        read_network(two_tracks)


@pytest.mark.parametrize("geometry", [None, shapely.Point(10, 50), shapely.box(10, 50, 10.1, 50.1)])
def test_features_that_are_not_lines_are_reported(two_tracks, geometry):
    frame = gpd.read_file(two_tracks)
    frame.loc[1, "geometry"] = geometry
    frame.to_file(two_tracks)
    assert read_network(two_tracks).notes[1].endswith("not lines of any length: t4.")


def test_unicode_forms_of_one_name_are_one_track(tmp_path):
    pieces = ([(0, 0), (500, 0)], {"track": "Süd"}), ([(500, 0), (900, 0)], {"track": "Su\u0308d"})
    assert read_network(write_geojson(tmp_path / "a.geojson", *pieces)).track_id.tolist() == ["Süd"]


def test_unread_line_layers_are_reported(two_tracks, tmp_path):
    for layer in ("tracks", "sidings"):
        gpd.read_file(two_tracks).to_file(tmp_path / "a.gpkg", layer=layer)
    assert read_network(tmp_path / "a.gpkg").notes[-1].endswith("not read as track: sidings.")


@pytest.mark.parametrize(
    ("crs", "expected_m"),
    [
        (27700, 2),
        (4258, 0),
        (3857, 0),
        (32630, 0),
        ("+proj=utm +zone=30 +ellps=bessel", 5),
        ("+proj=utm +zone=30 +ellps=GRS80", 0),
    ],
)
def test_datum_accuracy_is_kept(tmp_path, crs, expected_m):
    line = gpd.GeoSeries([shapely.LineString([(-1.5, 52), (-1.49, 52)])], crs=4326)
    line.to_crs(crs).to_file(tmp_path / "a.gpkg")
    assert Network.from_bytes(read_network(tmp_path / "a.gpkg").to_bytes()).datum_accuracy_m == expected_m
