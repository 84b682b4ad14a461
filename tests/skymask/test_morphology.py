import numpy as np
import pytest

from railsky.config.recipe import load_recipe
from railsky.geodesy.directions import convert_angles_to_enu
from railsky.gnss.constellation import build_nominal_constellation
from railsky.rating.positions import PositionMasks, compute_edge_margin_deg, rate_masks
from railsky.skymask.bit_packing import dilate_masks, pack_masks, unpack_masks
from railsky.skymask.grid import (
    AZIMUTH_DEG,
    COLUMN_COUNT,
    ELEVATION_DEG,
    ROW_COUNT,
    SkyClass,
    compute_cell_directions_enu,
)
from railsky.skymask.morphology import clean_masks

RECIPE = load_recipe()
CELLS = compute_cell_directions_enu().astype(float)
ELEVATION = np.broadcast_to(ELEVATION_DEG[:, None], (ROW_COUNT, COLUMN_COUNT))
AZIMUTH = np.broadcast_to(AZIMUTH_DEG, (ROW_COUNT, COLUMN_COUNT))


def build_sky_classes(blocked=False, not_seen=False, doubtful=False):
    conditions = [np.broadcast_to(where, (ROW_COUNT, COLUMN_COUNT)) for where in (not_seen, blocked, doubtful)]
    return np.select(conditions, [SkyClass.NOT_SEEN, SkyClass.BLOCKED, SkyClass.DOUBTFUL], SkyClass.SKY).astype(
        np.uint8
    )[None]


def compute_usable_mask(sky_classes, vehicle=None):
    return unpack_masks(clean_masks(sky_classes, vehicle, 2, 5).usable, 1)[0]


def build_beam_mask(normal, width_deg):
    """A straight bar across the sky."""
    return np.abs(CELLS @ normal) < np.sin(np.radians(width_deg / 2))


def rate_mask(sky_classes, bearing_deg=0.0, facing_known=True):
    masks = PositionMasks(sky_classes, None, *(np.array([value]) for value in (50.0, 10.0, bearing_deg, facing_known)))
    return {name: values[0] for name, values in rate_masks(masks, build_nominal_constellation(), RECIPE, 5).items()}


@pytest.mark.parametrize("radius_deg", [1.5, 5.5, 12.3])
def test_dilation_is_a_true_distance_on_the_sphere(radius_deg):
    masks = np.random.default_rng(0).random((66, ROW_COUNT, COLUMN_COUNT)) < 3e-4
    masks[0, 89, 7] = masks[0, 0, 359] = True
    dilated = unpack_masks(dilate_masks(pack_masks(masks), radius_deg), 66)
    for position in (0, 63, 65):
        nearest_deg = np.degrees(np.arccos(np.minimum((CELLS @ CELLS[masks[position]].T).max(axis=-1), 1)))
        assert dilated[position][nearest_deg < radius_deg - 0.01].all()
        assert not dilated[position][nearest_deg > radius_deg + 0.01].any()


@pytest.mark.parametrize("sky_class", ["blocked", "doubtful"])
def test_the_margin_is_five_degrees_from_the_edge(sky_class):
    assert (compute_usable_mask(build_sky_classes(**{sky_class: ELEVATION < 30})) == (ELEVATION > 35)).all()


@pytest.mark.parametrize(
    "normal", [convert_angles_to_enu(90, 0), convert_angles_to_enu(33, 20), convert_angles_to_enu(200, 45)]
)
def test_wire_is_removed_and_girder_is_kept(normal):
    assert compute_usable_mask(build_sky_classes(build_beam_mask(normal, 1.8)))[ELEVATION > 10].all()
    assert not compute_usable_mask(build_sky_classes(build_beam_mask(normal, 4.5)))[build_beam_mask(normal, 10)].any()


def test_lattice_of_thin_members_is_kept():
    crown = CELLS @ convert_angles_to_enu(120, 45) > np.cos(np.radians(25))
    twigs = (ELEVATION.astype(int) % 5 == 0) | (AZIMUTH.astype(int) % 7 == 0)
    assert not compute_usable_mask(build_sky_classes(crown & twigs))[crown].any()


def test_a_margin_grows_from_the_vehicle_but_not_from_the_lens_rim():
    hidden = ELEVATION < 20
    assert (compute_usable_mask(build_sky_classes(not_seen=hidden)) == ~hidden).all()
    assert (compute_usable_mask(build_sky_classes(not_seen=hidden), hidden[None]) == (ELEVATION > 25)).all()


def test_failure_due_only_to_unseen_cells_is_flagged():
    narrow_lens, tunnel = (
        rate_mask(build_sky_classes(not_seen=ELEVATION < 40)),
        rate_mask(build_sky_classes(True, not_seen=ELEVATION < 15)),
    )
    assert narrow_lens["availability"] < 0.95
    assert narrow_lens["unseen"]
    assert (tunnel["availability"], tunnel["unseen"]) == (0, False)
    assert "tunnel" in tunnel["reason"]


def test_unknown_facing_gives_the_worse_of_both_orientations():
    north, south = (build_sky_classes((ELEVATION < 50) & (sign * CELLS[..., 1] > 0.3)) for sign in (1, -1))
    known = [rate_mask(sky_classes, 90)["availability"] for sky_classes in (north, south)]
    assert known[0] != known[1]
    assert [rate_mask(sky_classes, 90, facing_known=False)["availability"] for sky_classes in (north, south)] == [
        min(known)
    ] * 2
    assert rate_mask(south, 90)["reason"] == "sky hidden to the south"


def test_sky_fraction_is_of_the_solid_angle_above_the_mask():
    expected = (1 - np.sin(np.radians(30))) / (1 - np.sin(np.radians(10)))
    assert rate_mask(build_sky_classes(ELEVATION < 30))["sky_fraction"] == pytest.approx(expected, abs=1e-3)


def test_the_margin_grows_without_tilt_and_with_the_camera_above_the_antenna():
    assert compute_edge_margin_deg(RECIPE.mask, True, 0) == 5
    assert compute_edge_margin_deg(RECIPE.mask, False, 0) == 12
    assert compute_edge_margin_deg(RECIPE.mask, True, 3) == pytest.approx(50)
