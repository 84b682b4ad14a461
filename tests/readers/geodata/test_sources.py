import json
from pathlib import Path

import laspy
import numpy as np
import pytest
import rasterio
from pyproj import Transformer
from rasterio.transform import Affine

from geodata_samples import GROUND_M, LOCAL_CRS, compute_masks, count_rows, sample_points, write_cloud, write_raster
from railsky.core.errors import InputError
from railsky.readers.geodata import corridor
from railsky.simulation.airborne_scan import write_height_raster, write_point_cloud
from railsky.skymask.grid import AZIMUTH_DEG, SkyClass

NORTH_M = np.arange(-10.0, 11)
US_FOOT_M = 1200 / 3937
FEET_CRS = "+proj=tmerc +lat_0=50 +lon_0=10 +ellps=WGS84 +units=us-ft"


def wall(east, north):
    return 44.0 * ((east > 40) & (east < 55))


def compute_mask(directory, *sources):
    return compute_masks(directory, sources, 0.0, NORTH_M).masks[10]


def assert_wall_is_due_east(mask, tolerance_deg=1.5):
    expected_deg = np.degrees(np.arctan(np.sin(np.radians(AZIMUTH_DEG[45:135]))))
    assert count_rows(mask, SkyClass.BLOCKED)[45:135] == pytest.approx(expected_deg, abs=tolerance_deg)
    assert (mask[35:, 180:] == SkyClass.SKY).all()


@pytest.mark.parametrize(
    ("crs", "cell_size", "unit_m"),
    [
        ("EPSG:25832", 1, 1),
        ("EPSG:2154", 0.25, 1),  # grid north is 5 degrees off
        ("EPSG:3857", 1, 1),
        ("EPSG:4326", 6e-6, 1),
        (FEET_CRS, 3, US_FOOT_M),
        ("EPSG:25832+6360", 1, US_FOOT_M),
    ],
)
def test_raster_gives_the_same_horizon_in_any_crs_and_unit(tmp_path, crs, cell_size, unit_m):
    transformer = Transformer.from_crs(LOCAL_CRS, crs, always_xy=True)
    west, south, east, north = transformer.transform_bounds(-70, -70, 70, 70)
    x, y = np.meshgrid(np.arange(west, east, cell_size), np.arange(north, south, -cell_size))
    heights = (GROUND_M + wall(*transformer.transform(x, y, direction="INVERSE"))) / unit_m
    transform = Affine(cell_size, 0, west - cell_size / 2, 0, -cell_size, north + cell_size / 2)
    write_height_raster(tmp_path / "a.tif", heights, transform, crs)
    assert_wall_is_due_east(compute_mask(tmp_path, {"file": tmp_path / "a.tif", "kind": "dsm"}))


def test_scaled_integer_raster_is_unscaled(tmp_path):
    source = write_raster(tmp_path / "a.tif", lambda east, north: 100 * wall(east, north), 70)
    with rasterio.open(source["file"], "r+") as raster:
        raster.scales = (0.01,)
    assert_wall_is_due_east(compute_mask(tmp_path, source))


def test_point_cloud_in_feet_gives_the_same_horizon(tmp_path):
    points = (sample_points(wall, 6) + np.array([0, 0, GROUND_M])) / US_FOOT_M
    write_point_cloud(tmp_path / "a.las", points, np.ones(len(points), np.uint8), FEET_CRS)
    assert_wall_is_due_east(compute_mask(tmp_path, {"file": tmp_path / "a.las", "kind": "point-cloud"}))


def test_tiles_and_spilled_blocks_give_the_mask_of_one_file(tmp_path, monkeypatch):
    points = sample_points(wall, 3)
    expected = compute_mask(tmp_path, write_cloud(tmp_path / "whole.las", points))
    (directory := tmp_path / "tiles [2024]").mkdir()
    for index, is_member in enumerate([points[:, 0] < 47.3, points[:, 0] >= 47.3]):
        write_cloud(directory / f"{index}.laz", points[is_member])
    monkeypatch.setattr(corridor, "_MAX_RESIDENT_BLOCKS", 1)
    assert np.array_equal(compute_mask(tmp_path, {"file": directory / "*.laz", "kind": "point-cloud"}), expected)


def test_tile_that_is_too_low_for_its_distance_is_not_read(tmp_path):
    write_cloud(tmp_path / "near.las", sample_points(wall, 6))
    distant = write_cloud(tmp_path / "far.las", sample_points(wall, 1) + np.array([4000, 0, 0]))["file"]
    distant.write_bytes(distant.read_bytes()[:5000])
    assert_wall_is_due_east(compute_mask(tmp_path, {"file": tmp_path / "*.las", "kind": "point-cloud"}))


def test_city_model_blocks_with_its_sloping_roof(tmp_path):
    vertices = [[40, -70, 0], [40, 70, 0], [40, 70, 20], [40, -70, 20], [80, 70, 84], [80, -70, 84]]
    model = {
        "type": "CityJSON",
        "transform": {"scale": [1, 1, 1], "translate": [0, 0, GROUND_M]},
        "vertices": vertices,
        "CityObjects": {"a": {"geometry": [{"type": "Solid", "boundaries": [[[[0, 1, 2, 3]], [[3, 2, 4, 5]]]]}]}},
    }
    (tmp_path / "a.city.json").write_text(json.dumps(model))
    buildings = {"file": tmp_path / "a.city.json", "kind": "buildings", "crs": LOCAL_CRS}
    ground = write_raster(tmp_path / "a.tif", lambda east, north: 0, 100)
    assert count_rows(compute_mask(tmp_path, buildings, ground), SkyClass.BLOCKED)[90] == 45
    model["transform"]["translate"][2] -= 45
    (tmp_path / "a.city.json").write_text(json.dumps(model))
    with pytest.raises(InputError, match=r"45\.0 m below the ground"):
        compute_mask(tmp_path, buildings, ground)


def test_missing_or_conflicting_crs_is_rejected(tmp_path):
    unlabelled = write_raster(tmp_path / "a.tif", wall, 70, crs=None)
    with pytest.raises(InputError, match="states no CRS"):
        compute_mask(tmp_path, unlabelled)
    with pytest.raises(InputError, match="unknown crs"):
        compute_mask(tmp_path, unlabelled | {"crs": "Lambert"})
    assert_wall_is_due_east(compute_mask(tmp_path, unlabelled | {"crs": LOCAL_CRS}))
    with pytest.raises(InputError, match="but `crs` is"):
        compute_mask(tmp_path, write_raster(tmp_path / "b.tif", wall, 70) | {"crs": "EPSG:2154"})


@pytest.mark.parametrize("name", ["a.las", "a.laz", "a.tif"])
@pytest.mark.parametrize("kept_fraction", [0, 0.6])
def test_truncated_tile_is_rejected_by_name(tmp_path, name, kept_fraction):
    path = tmp_path / name
    noise = lambda east, north: np.random.default_rng(0).normal(0, 0.03, east.shape)  # noqa: E731
    source = write_raster(path, noise, 70) if name == "a.tif" else write_cloud(path, sample_points(wall, 1))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    with pytest.raises(InputError) as error:
        compute_mask(tmp_path, source)
    assert error.value.source == path


def test_pattern_without_a_match_is_rejected(tmp_path):
    with pytest.raises(InputError, match="matches no file"):
        compute_mask(tmp_path, {"file": tmp_path / "tiles/*.laz", "kind": "point-cloud"})


def test_copc_query_gives_the_mask_of_reading_every_point(tmp_path):
    path = Path(__file__).with_name("wall.copc.laz")  # `wall` at every square metre, in five nodes, written by copclib
    mask = compute_mask(tmp_path, {"file": path, "kind": "point-cloud", "crs": LOCAL_CRS})
    assert_wall_is_due_east(mask, tolerance_deg=2.5)
    points = laspy.read(path).xyz - np.array([0, 0, GROUND_M])
    assert np.array_equal(mask, compute_mask(tmp_path, write_cloud(tmp_path / "plain.las", points)))
