import numpy as np
import pytest

from railsky.config.recipe import load_recipe
from railsky.gnss.constellation import build_nominal_constellation
from railsky.rating.clearance import compute_clearance_deg
from railsky.rating.positions import PositionMasks, rate_masks
from railsky.skymask.grid import AZIMUTH_DEG, ELEVATION_DEG, SkyClass

RECIPE, CONSTELLATION = load_recipe(), build_nominal_constellation()


def build_wall_masks(*heights_deg, hidden=SkyClass.BLOCKED, bearing_deg=0.0):
    """Return a mask per height, with an endless north-south wall to the east that reaches that elevation."""
    is_hidden = np.tan(np.radians(heights_deg))[:, None, None] * np.sin(np.radians(AZIMUTH_DEG)) > np.tan(
        np.radians(ELEVATION_DEG[:, None])
    )
    sky_classes = np.where(is_hidden, hidden, SkyClass.SKY).astype(np.uint8)
    poses = (np.full(len(heights_deg), value) for value in (50.0, 10.0, bearing_deg, True))
    return PositionMasks(sky_classes, None, *poses)


@pytest.mark.parametrize(("bearing_deg", "wall_side"), [(0.0, 1), (180.0, 0)])
def test_clearance_is_the_highest_elevation_that_is_suitable(bearing_deg, wall_side):
    (clearance_deg,) = compute_clearance_deg(build_wall_masks(60, bearing_deg=bearing_deg), CONSTELLATION, RECIPE, 5)
    assert np.isnan(clearance_deg[1 - wall_side])
    lowered = build_wall_masks(60, 60, bearing_deg=bearing_deg)
    for sky_classes, top_deg in zip(lowered.sky_classes, clearance_deg[wall_side] + np.array([0, 5]), strict=True):
        sky_classes[int(top_deg) :] = SkyClass.SKY
    availability = rate_masks(lowered, CONSTELLATION, RECIPE, 5)["availability"]
    assert availability[0] >= 0.99 > availability[1]


def test_unseen_sky_roofs_and_portals_cannot_be_cleared():
    unseen, roofed = build_wall_masks(60, hidden=SkyClass.NOT_SEEN), build_wall_masks(90)
    roofed.sky_classes[:] = SkyClass.BLOCKED
    portal = build_wall_masks(60, bearing_deg=90.0)
    for masks in (unseen, roofed, portal):
        assert np.isnan(compute_clearance_deg(masks, CONSTELLATION, RECIPE, 5)).all()
