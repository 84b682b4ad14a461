import json

import numpy as np
import pytest

from geodata_samples import GROUND_M, LOCAL_CRS, compute_masks, count_rows, sample_points, write_cloud, write_raster
from railsky.core.errors import InputError
from railsky.skymask.grid import SkyClass

NORTH_M = np.arange(-40.0, 41)  # a northbound track through the origin
MIDDLE = 40


def flat(east, north):
    return 0.0


def wall_in_the_east(east, north):
    """45 degrees high from the antenna."""
    return 24.0 * ((east > 20) & (east < 30))


def compute_track_masks(directory, *sources, z=np.nan, **options):
    return compute_masks(directory, sources, 0.0, NORTH_M, z, **options).masks


def write_footprint(path, properties, west=20, east=30, half_length=300):
    ring = [[west, -half_length], [east, -half_length], [east, half_length], [west, half_length], [west, -half_length]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    features = [{"type": "Feature", "properties": properties, "geometry": geometry}]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return {"file": path, "kind": "buildings", "crs": LOCAL_CRS, "height_column": "height"}


def test_sky_is_not_seen_below_the_end_of_the_data(tmp_path):
    mask = compute_track_masks(tmp_path, write_raster(tmp_path / "a.tif", flat, half_size_m=60))[MIDDLE]
    assert count_rows(mask, SkyClass.NOT_SEEN)[[0, 90, 180, 270]].tolist() == [27] * 4  # atan(30 / 60)
    assert not (mask == SkyClass.BLOCKED).any()


@pytest.mark.parametrize("value", [np.nan, -9999 - GROUND_M, 3e38, -GROUND_M])
def test_sky_over_a_hole_or_an_implausible_height_is_not_seen(tmp_path, value):
    source = write_raster(tmp_path / "a.tif", lambda east, north: np.where((east > 30) & (east < 50), value, 0))
    not_seen = count_rows(compute_track_masks(tmp_path, source)[MIDDLE], SkyClass.NOT_SEEN)
    assert not_seen[90] == 45
    assert not_seen[270] <= 6


@pytest.mark.parametrize("options", [{"kind": "dtm"}, {"cell_m": 20.0}])
def test_terrain_alone_shows_no_sky(tmp_path, options):
    source = write_raster(tmp_path / "a.tif", flat, **options)
    assert not (compute_track_masks(tmp_path, source, z=GROUND_M) == SkyClass.SKY).any()


def test_far_terrain_in_another_resolution_blocks(tmp_path):
    far = write_raster(tmp_path / "far.tif", lambda east, north: 2500.0 * (east < -8000), 12_000, 50.0, "dtm")
    mask = compute_track_masks(tmp_path, write_raster(tmp_path / "near.tif", wall_in_the_east), far)[MIDDLE]
    assert count_rows(mask, SkyClass.BLOCKED)[[90, 270]].tolist() == [45, 17]


def test_canopy_height_is_added_to_the_terrain(tmp_path):
    canopy = write_raster(tmp_path / "chm.tif", wall_in_the_east, kind="canopy-height")
    mask = compute_track_masks(tmp_path, canopy, write_raster(tmp_path / "dtm.tif", flat, kind="dtm"))[MIDDLE]
    assert count_rows(mask, SkyClass.BLOCKED)[90] == 45
    with pytest.raises(InputError, match="no terrain"):
        compute_track_masks(tmp_path, canopy)


@pytest.mark.parametrize(
    ("height", "reference", "sky_class", "expected"),
    [
        (24, "ground", SkyClass.BLOCKED, 45),
        ("24,0 m", "ground", SkyClass.BLOCKED, 45),
        (GROUND_M + 24, "absolute", SkyClass.BLOCKED, 45),
        (None, "ground", SkyClass.NOT_SEEN, 56),
        (0, "absolute", SkyClass.NOT_SEEN, 56),
        (-9999, "absolute", SkyClass.NOT_SEEN, 56),
    ],
)
def test_footprint_blocks_up_to_its_roof_or_is_not_seen_without_a_height(
    tmp_path, height, reference, sky_class, expected
):
    planned = write_footprint(tmp_path / "a.geojson", {"height": height}) | {"height_reference": reference}
    mask = compute_track_masks(tmp_path, write_raster(tmp_path / "a.tif", flat), planned)[MIDDLE]
    assert count_rows(mask, sky_class)[90] == expected


def test_cover_in_a_surface_model_is_a_tunnel_and_a_train_is_not(tmp_path):
    def heights(east, north):
        return 8.0 * (abs(north - 20) < 8) + 4.5 * ((abs(east) < 1.6) & (north > -35) & (north < -10))

    masks = compute_track_masks(tmp_path, write_raster(tmp_path / "a.tif", heights))
    assert (masks[MIDDLE + 20] == SkyClass.BLOCKED).all()
    assert (masks[MIDDLE - 22, 10:] == SkyClass.SKY).all()


@pytest.mark.parametrize("density", [1, 10])
def test_noise_trains_and_catenary_do_not_block(tmp_path, density):
    rng = np.random.default_rng(1)
    ground = sample_points(lambda east, north: 4.5 * ((abs(east) < 1.5) & (abs(north) < 15)), density)
    along_m = np.arange(-70, 70, 0.5)
    wires = [np.column_stack(np.broadcast_arrays(x, along_m, z)) for x in (0.1, 4.2) for z in (5.5, 6.6)]
    noise = rng.uniform((-60, -60, 12), (60, 60, 150), (30, 3))
    mast = np.column_stack(np.broadcast_arrays(-3.3, 25.0, np.arange(0, 8, 0.2)))[: 40 * (density > 1)]
    masks = compute_track_masks(tmp_path, write_cloud(tmp_path / "a.las", ground, *wires, noise, mast))
    assert not (masks[:, 10:] == SkyClass.BLOCKED).any()


@pytest.mark.parametrize("density", [0.3, 1, 10])
def test_sparse_points_let_no_sky_through_a_crown(tmp_path, density):
    def heights(east, north):  # half of the pulses reach the ground
        return wall_in_the_east(east, north) * (np.random.default_rng(2).random(len(east)) < 0.5)

    masks = compute_track_masks(tmp_path, write_cloud(tmp_path / "a.las", sample_points(heights, density)))
    assert not (masks[:, :42, 80:100] == SkyClass.SKY).any()
    assert (masks[:, 52:] == SkyClass.SKY).all()


def test_thin_barrier_beside_an_electrified_track_blocks(tmp_path):
    rng = np.random.default_rng(3)
    barrier = rng.uniform((3.9, -70, 0), (4.1, 70, 10), (200, 3)).clip(max=(5, 70, 7))
    wire = np.column_stack(np.broadcast_arrays(0.0, np.arange(-70.0, 70), 5.5))
    masks = compute_track_masks(tmp_path, write_cloud(tmp_path / "a.las", sample_points(flat, 1), barrier, wire))
    assert (masks[:, :33, 90] == SkyClass.BLOCKED).all()


@pytest.mark.parametrize("has_ground_beneath", [False, True])
def test_bridge_deck_blocks_and_has_sky_beneath_where_points_show_it(tmp_path, has_ground_beneath):
    points = [sample_points(lambda east, north: 16.0 * (abs(north) < 4), 10)]
    points += [sample_points(flat, 4, seed=1)] * has_ground_beneath
    masks = compute_track_masks(tmp_path, write_cloud(tmp_path / "a.las", *points), z=GROUND_M)
    assert (masks[MIDDLE, 75:] == SkyClass.BLOCKED).all()
    assert (masks[MIDDLE, 30:50, 0] == SkyClass.SKY).all() == has_ground_beneath
    assert (masks[MIDDLE - 12, 45:52, 0] == SkyClass.BLOCKED).all()


def test_route_in_another_datum_is_rejected_with_the_offset_that_fixes_it(tmp_path):
    source = write_raster(tmp_path / "a.tif", wall_in_the_east)
    for offset_m in (47.3, -30.0):
        with pytest.raises(InputError, match=f"height_offset_m = {-offset_m}"):
            compute_track_masks(tmp_path, source, z=GROUND_M + offset_m)
    for z, options in [(GROUND_M + 47.3, {"height_offset_m": -47.3}), (GROUND_M + 1.2, {}), (0.0, {})]:
        assert count_rows(compute_track_masks(tmp_path, source, z=z, **options), SkyClass.BLOCKED)[MIDDLE, 90] == 45


def test_sources_in_different_datums_are_rejected_with_the_offset(tmp_path):
    surface = write_raster(tmp_path / "dsm.tif", wall_in_the_east)
    terrain = write_raster(tmp_path / "dtm.tif", lambda east, north: 48.0, kind="dtm")
    with pytest.raises(InputError, match=r"48\.0 m above dsm\.tif"):
        compute_track_masks(tmp_path, surface, terrain)
    masks = compute_track_masks(tmp_path, surface, terrain | {"height_offset_m": -48})
    assert count_rows(masks, SkyClass.BLOCKED)[MIDDLE, 90] == 45


def test_route_floating_above_the_surface_is_not_seen(tmp_path):
    masks = compute_track_masks(tmp_path, write_raster(tmp_path / "a.tif", flat), z=GROUND_M + 40 * (NORTH_M > 20))
    assert (masks[NORTH_M > 20] == SkyClass.NOT_SEEN).all()
    assert (masks[NORTH_M < 20, 10:] == SkyClass.SKY).all()


def test_route_outside_the_data_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no geodata under its positions"):
        compute_masks(tmp_path, [write_raster(tmp_path / "a.tif", flat, 50)], 5000.0, NORTH_M)


def test_route_in_another_datum_is_rejected_without_fine_terrain(tmp_path):
    roofs = write_footprint(tmp_path / "a.geojson", {"height": GROUND_M + 24}, west=-30)
    with pytest.raises(InputError, match=r"23\.0 m below the rail"):
        compute_track_masks(tmp_path, roofs | {"height_reference": "absolute"}, z=GROUND_M + 47)
    with pytest.raises(InputError, match=r"47\.0 m below the rail"):
        compute_track_masks(tmp_path, write_raster(tmp_path / "a.tif", flat, cell_m=20, kind="dtm"), z=GROUND_M + 47)
