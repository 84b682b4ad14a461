import gzip
import io
import json
import shutil

import geopandas as gpd
import numpy as np
import pytest
import shapely

from railsky.core.errors import InputError
from railsky.readers.track.network_files import read_network
from railsky.track.network import Network
from track_logs import build_path_from_fixes
from track_samples import (
    assess_run,
    build_network,
    build_path,
    compute_east_m,
    convert_to_lon_lat,
    get_intervals,
    write_geojson,
)

MAIN = [(0, 0), (3000, 0)]
NAMED = {"Line": "36", "TRACK_ID": "Süd", "speed_kmh": 120, "km_from": 12.5, "km_to": 9.5}


def get_km(network, track, *at_m):
    line = np.full(len(at_m), network.track_id.tolist().index(track))
    return network.kilometres.interpolate(network.lines, line, np.array(at_m, float)).tolist()


def read_track_file(directory, text, **files):
    for name, content in files.items():
        (directory / f"{name}.csv").write_text(content)
    (directory / "track.toml").write_text(f'[centreline]\nfile = "track.geojson"\n{text}')
    return read_network(directory / "track.toml")


@pytest.mark.parametrize(("name", "crs"), [("a.gpkg", 3857), ("a.shp", 31467), ("a.geojson", 25832), ("a.fgb", 4326)])
def test_any_format_and_coordinate_system_gives_the_same_track(name, crs, tmp_path):
    gpd.read_file(write_geojson(tmp_path / "in.geojson", (MAIN, NAMED))).to_crs(crs).to_file(tmp_path / name)
    segments = assess_run(build_path(MAIN), read_network(tmp_path / name)).segments
    assert get_intervals(segments, rating="suitable", track_id="Süd", line_id="36", line_speed_kmh=120) == [(0, 3000)]
    assert segments.loc[100, ["km_from", "km_to"]].tolist() == pytest.approx([10.5, 10.51])
    assert compute_east_m(segments.geometry[100]) == pytest.approx([2000, 1990], abs=0.05)


@pytest.mark.parametrize(("crs", "ends"), [(4326, [(10, 60), (10.4, 60)]), (32632, [(3e5, 66e5), (32e4, 6601e3)])])
def test_long_edge_is_straight_in_the_source_crs(crs, ends, tmp_path):
    line = gpd.GeoSeries([shapely.LineString(ends)], crs=crs)
    line.to_file(tmp_path / "a.gpkg")
    lon_deg, lat_deg = shapely.get_coordinates(line.segmentize(line[0].length / 500).to_crs(4326)).T
    result = assess_run(build_path_from_fixes("run", lat_deg, lon_deg), read_network(tmp_path / "a.gpkg"))
    assert result.findings[-1].message.endswith(
        '100% of the run "run" is matched to the centreline, typically 0.0 m beside it.'
    )


def test_compressed_files_are_read(tmp_path):
    plain = write_geojson(tmp_path / "in.geojson", (MAIN, NAMED))
    (tmp_path / "in.geojson.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + plain.read_bytes()))
    (tmp_path / "shape").mkdir()
    gpd.read_file(plain).to_file(tmp_path / "shape/in.shp")
    shutil.make_archive(tmp_path / "in", "zip", tmp_path / "shape")
    for name in ("in.geojson.gz", "in.zip"):
        assert get_km(read_network(tmp_path / name), "Süd", 500) == pytest.approx([10])


def test_merged_pieces_keep_speeds_and_kilometre_discontinuity(tmp_path):
    network = build_network(
        tmp_path,
        ([(0, 0), (1005, 0)], {"track": 1, "speed": "80 km/h", "start_km": "4+000", "end_km": "5+005"}),
        ([(3000, 0), (1005.3, 0)], {"track": 1, "speed": "100 mph", "start_km": "8,995", "end_km": "7"}),
    )
    assert network.track_id.tolist() == ["1"]
    assert get_km(network, "1", 1000, 1010, 3000) == pytest.approx([5, 7.005, 8.995], abs=1e-4)
    segments = assess_run(build_path(MAIN), network).segments
    assert get_intervals(segments, line_speed_kmh=80) == [(0, 1000)]
    assert segments.line_speed_kmh[100] == pytest.approx(160.9344)


def test_track_is_oriented_by_increasing_kilometres(tmp_path):
    network = build_network(
        tmp_path,
        ([(0, 0), (1000, 0)], {"track": 1, "speed": 80, "km_from": 9, "km_to": 8}),
        ([(1000, 0), (3000, 0)], {"track": 1, "speed": 120, "km_from": 7, "km_to": 5}),
    )
    assert get_km(network, "1", 0, 1999, 2001, 3000) == pytest.approx([5, 6.999, 8.001, 9])
    segments = assess_run(build_path(MAIN), network, poor=[(101, 199, 0)]).segments
    assert get_intervals(segments, line_speed_kmh=120)[0] == (0, pytest.approx(2000, abs=10))
    assert get_intervals(segments, rating="unsuitable", line_speed_kmh=80) == [(2800, 2900)]


def test_layers_list_the_tracks_in_the_order_of_their_kilometres(tmp_path):
    pieces = [([(x, 0), (x + 1000, 0)], {"track": f"t{x}", "km_from": x / 1000}) for x in (2000, 0, 1000)]
    result = assess_run(build_path(MAIN), build_network(tmp_path, *pieces))
    assert result.segments.km_from.is_monotonic_increasing
    assert result.segments.track_id.unique().tolist() == ["t0", "t1000", "t2000"]


def test_duplicate_track_names_are_disambiguated(tmp_path):
    tracks = [("36", "1", 0), ("25", "1", 50), ("36", "2", 100), ("36", "2", 150)]
    network = build_network(
        tmp_path, *(([(0, y), (90, y)], {"line": line, "track": track}) for line, track, y in tracks)
    )
    assert network.track_id.tolist() == ["36/1", "25/1", "2", "2 (2)"]


def test_posts_label_all_pieces_and_tracks_of_their_line(tmp_path):
    edges = [(0, 300), (700, 300), (700, 2600), (3000, 2600)]
    pieces = [([(from_m, 0), (to_m, 0)], {"id": f"p{from_m}-{to_m}", "line": "A"}) for from_m, to_m in edges]
    others = [([(3000, 4), (0, 4)], {"id": "twin", "line": "A"}), ([(0, 12), (3000, 12)], {"id": "other", "line": "B"})]
    write_geojson(tmp_path / "track.geojson", *pieces, *others)
    posts = [(200, 20.0, ""), (800, 20.6, ""), (1000, 77.7, ""), (1200, 21.0, 25.0), (1700, 25.5, ""), (2200, 26.0, "")]
    posts += [(2700, 26.3, ""), (2900, 26.5, "")]
    rows = "".join("{},{},{},{}\n".format(km, after, *convert_to_lon_lat((x, -3))) for x, km, after in posts)
    network = read_track_file(tmp_path, '[kilometre_posts]\nfile = "posts.csv"', posts="km,km_after,lon,lat\n" + rows)
    assert get_km(network, "p0-300", 0) + get_km(network, "p700-300", 100) == pytest.approx([19.8, 20.2])
    assert get_km(network, "p700-2600", 300, 499, 501, 1800) == pytest.approx([20.8, 20.999, 25.001, 26.3])
    assert get_km(network, "twin", 600, 2800, 3000) == pytest.approx([20.4, 26.4, 26.6])
    assert np.isnan(get_km(network, "other", 500)).all()


def test_posts_without_coordinates_are_rejected(tmp_path):
    write_geojson(tmp_path / "track.geojson", (MAIN, {}))
    with pytest.raises(InputError, match="no post with both a kilometre and coordinates"):
        read_track_file(tmp_path, '[kilometre_posts]\nfile = "posts.csv"', posts="km,lat\n1.0,50\n2.0,50\n")


def test_track_lookup_normalises_unicode(tmp_path):
    write_geojson(tmp_path / "track.geojson", (MAIN, NAMED))
    network = read_track_file(tmp_path, '[fixed_balises]\nfile = "fixed.csv"', fixed="track,km\nSU\u0308D,10\n")
    assert network.constraints.fixed[0].at_m == pytest.approx(500, abs=0.01)


def test_a_track_file_names_columns_fixed_balises_and_excluded_zones(tmp_path):
    write_geojson(tmp_path / "track.geojson", (MAIN, {"GL": "=1+1", "V": 60, "A": 10, "B": 13}))
    network = read_track_file(
        tmp_path,
        'track_id = "GL"\nspeed_kmh = "V"\nkm_from = "A"\nkm_to = "B"\n'
        '[fixed_balises]\nfile = "fixed.csv"\n[excluded_zones]\nfile = "zones.csv"',
        fixed="name;track;km;kind;direction\nB1;=1+1;10,25;;\nB2;=1+1;11+500;Virtual;reverse\n",
        zones="From (km),To (km),reason\n12.2,12.0,platform\n",
    )
    restored = Network.from_bytes(network.to_bytes())
    assert [(*balise[:3], round(balise.at_m)) for balise in restored.constraints.fixed] == [
        ("B1", "physical", "both", 250),
        ("B2", "virtual", "reverse", 1500),
    ]
    assert restored.constraints.excluded == (("platform", "both", 0, pytest.approx(2000), pytest.approx(2200)),)
    assert list(restored.inputs) == ["track.geojson", "fixed.csv", "zones.csv", "track.toml"]
    before, after = assess_run(build_path(MAIN), network), assess_run(build_path(MAIN), restored)
    assert before.segments.equals(after.segments)
    assert before.balises.equals(after.balises)


def test_standard_layer_names_need_no_track_file(tmp_path):
    def write_layer(layer_name, geometry, **columns):
        gpd.GeoDataFrame(columns, geometry=geometry, crs=4326).to_crs(25832).to_file(
            tmp_path / "all.gpkg", layer=layer_name
        )

    write_layer("Fixed balises", shapely.points(*convert_to_lon_lat([(700, 1)])), name=["B"])
    write_layer("my lines", [shapely.linestrings(*convert_to_lon_lat(MAIN))], id=["T"])
    write_layer("km_posts", shapely.points(*convert_to_lon_lat([(0, 5), (1000, 5)])), km=[2.0, 3.0])
    area = shapely.Polygon(np.transpose(convert_to_lon_lat([(900, -9), (1100, -9), (1100, 9), (900, 9)])))
    write_layer(
        "excluded_zones",
        [area, shapely.linestrings(*convert_to_lon_lat([(2000, 1), (2100, 1)]))],
        reason=["bridge", "points"],
    )
    network = read_network(tmp_path / "all.gpkg")
    assert get_km(network, "T", 1500) == pytest.approx([3.5])
    assert network.constraints.fixed[0].at_m == pytest.approx(700, abs=0.01)
    assert [zone[3:] for zone in network.constraints.excluded] == [
        pytest.approx((900, 1100), abs=1),
        pytest.approx((2000, 2100), abs=1),
    ]


def test_an_osm_file_gives_only_its_railways_with_their_tags(tmp_path):
    points = {9: (0, 0), 2: (1000, 0), 7: (2000, 0), 4: (0, 30), 5: (2000, 30)}
    posts = {9: "5.0", 2: "6,0", 7: "mi:4.3496"}
    milestone = '<tag k="railway" v="milestone"/><tag k="railway:position" v="{}"/>'
    nodes = "".join(
        '<node id="{}" lon="{}" lat="{}">{}</node>'.format(
            node_id, *convert_to_lon_lat(xy), milestone.format(posts[node_id]) if node_id in posts else ""
        )
        for node_id, xy in points.items()
    )
    ways = (
        '<way id="3"><nd ref="9"/><nd ref="2"/><nd ref="7"/><tag k="railway" v="rail"/><tag k="ref" v="L1"/>'
        '<tag k="maxspeed" v="60 mph"/><tag k="railway:track_ref" v="2"/></way>'
        '<way id="1"><nd ref="4"/><nd ref="5"/><tag k="railway" v="abandoned"/><tag k="highway" v="path"/></way>'
    )
    (tmp_path / "map.osm").write_text(f'<?xml version="1.0"?><osm version="0.6">{nodes}{ways}</osm>')
    network = read_network(tmp_path / "map.osm")
    assert [*network.track_id, *network.line_id, *network.track_name] == ["way/3", "L1", "2"]
    assert network.speeds_kmh.from_value.tolist() == pytest.approx([96.56], abs=0.01)
    assert get_km(network, "way/3", 500, 1500) == pytest.approx([5.5, 6.5], abs=1e-3)


def test_real_openstreetmap_extracts_are_read(shared):
    overpass = read_network(shared / "data/rail/overpass/Ventimiglia_Albenga.geojson.gz")
    assert (len(overpass.lines), overpass.track_id[0], overpass.speeds_kmh.from_value[0]) == (248, "way/21242764", 100)
    labels = read_network(shared / "data/rail/osm-pbf/vde8.2-rail.osm.pbf").kilometres
    length_m = labels.to_m - labels.from_m
    assert length_m.sum() > 300_000
    # Most of these posts are mounted on the nearest catenary mast, up to 30 m from their nominal location.
    assert np.abs(np.abs(labels.to_value - labels.from_value) * 1000 - length_m).max() < 30 + 0.03 * length_m.max()


def format_geojson(coordinates, kind="LineString", **properties):
    geometry = {"type": kind, "coordinates": coordinates}
    return json.dumps({"type": "Feature", "properties": properties, "geometry": geometry})


LINE = [[10, 50], [10.01, 50]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.geojson", None, "cannot be read"),
        ("a.geojson", "", "is empty"),
        ("a.geojson", format_geojson(LINE)[:-9], "cannot be read"),
        ("a.gpkg", "not a database", "cannot be read"),
        ("a.dwg", "drawing", "not in a supported GIS format"),
        ("a.geojson.gz", "not packed", "gzip"),
        ("a.geojson", format_geojson([10, 50], "Point"), "contains no lines"),
        ("a.geojson", format_geojson([[10, 50], [10, 50]]), "contains no lines"),
        ("a.geojson", format_geojson([[570000, 5540000], [571000, 5540000]]), "out of range for .WGS 84"),
        ("a.geojson", format_geojson(LINE, km_from=12000, km_to=12717), "kilometres, not metres"),
        ("a.geojson", format_geojson(LINE, speed="fast"), "feature 1.*'fast'"),
        ("a.toml", '[centreline]\nfile = "gone.gpkg"', "gone.gpkg"),
        ("a.toml", '[centreline]\nfile = "a.toml"\ncolour = 1', "colour"),
    ],
)
def test_invalid_files_are_rejected(name, content, message, tmp_path):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_network(tmp_path / name)


def test_invalid_track_file_references_are_rejected(tmp_path):
    write_geojson(tmp_path / "track.geojson", (MAIN, NAMED))
    for text, message in (
        ('track_id = "GLEIS"', 'no column "GLEIS". Its columns are: Line, TRACK_ID'),
        ('layer = "rails"', 'no layer "rails"'),
        ('crs = "EPSG:0"', "cannot be transformed to WGS 84"),
        ('[fixed_balises]\nfile = "rows.csv"', "line 2 cannot be located: no track is at km 40"),
        ('[excluded_zones]\nfile = "rows.csv"', "line 2 is on no track"),
    ):
        with pytest.raises(InputError, match=message):
            read_track_file(tmp_path, text, rows="km,km_from,km_to\n40,40,41\n")


def test_shapefile_without_prj_requires_crs(tmp_path):
    gpd.read_file(write_geojson(tmp_path / "in.geojson", (MAIN, NAMED))).to_crs(25832).to_file(tmp_path / "a.shp")
    (tmp_path / "a.prj").unlink()
    with pytest.raises(InputError, match="states no coordinate system"):
        read_network(tmp_path / "a.shp")
    (tmp_path / "a.toml").write_text('centreline = {file = "a.shp", crs = "EPSG:25832"}')
    assert read_network(tmp_path / "a.toml").lines.end_m == pytest.approx([3000])


def test_newer_stored_format_is_rejected():
    stream = io.BytesIO()
    np.savez(stream, header=np.frombuffer(b'{"format_version": 2}', np.uint8))
    with pytest.raises(InputError, match="format 2"):
        Network.from_bytes(stream.getvalue())
