"""Sky grid sampling against an analytic equidistant projection."""

import numpy as np
import pytest

from railsky.camera.mount import compute_enu_from_vehicle, compute_vehicle_from_camera
from railsky.camera.projection import BEHIND_VEHICLE, OUTSIDE_LENS, ProjectionTable
from railsky.geodesy.directions import convert_angles_to_enu
from railsky.masking.imagery.resampling import resample_to_sky_grid
from railsky.skymask.grid import SkyClass

SIDE_PX = 181  # a pixel per degree, with the axis at pixel 90


def build_equidistant_table(field_of_view_deg=180.0, vehicle=None):
    u, v = np.meshgrid(*[np.linspace(-1, 1, 128)] * 2)
    radius = np.hypot(u, v)
    table_px = 90 + np.stack([u, v], -1) * (np.degrees(2 * np.arctan(radius)) / radius)[..., None]
    vehicle = np.zeros((SIDE_PX, SIDE_PX), bool) if vehicle is None else vehicle
    return ProjectionTable(
        table_px, 1.0, np.cos(np.radians(field_of_view_deg / 2)), (-0.5, -0.5, 180.5, 180.5), vehicle
    )


def sample_direction(image, azimuth_deg, elevation_deg, projection=None, attitude=(0, 0, 0), mount=(0, 0, 0)):
    camera_from_enu = (compute_enu_from_vehicle(*attitude) @ compute_vehicle_from_camera(*mount)).T
    direction = convert_angles_to_enu(azimuth_deg, elevation_deg)[None, None]
    return resample_to_sky_grid(
        image[None], projection or build_equidistant_table(), camera_from_enu[None], direction, 0.8, 0.5
    )


@pytest.mark.parametrize(
    ("attitude", "mount", "azimuth_deg", "elevation_deg", "pixel"),
    [
        ((0, 0, 0), (0, 0, 0), 0, 60, (90, 60)),  # forward is the top of the image
        ((0, 0, 0), (0, 0, 0), 270, 60, (120, 90)),  # the vehicle's left is the right of the image
        ((90, 0, 0), (0, 0, 0), 90, 20, (90, 20)),
        ((0, 0, 0), (90, 0, 0), 90, 60, (90, 60)),
        ((0, 10, 0), (0, 0, 0), 0, 90, (90, 80)),  # pitch up tilts the camera back, so the zenith moves forward
        ((0, 0, 10), (0, 0, 0), 0, 90, (100, 90)),
    ],
)
def test_direction_maps_to_the_expected_pixel(attitude, mount, azimuth_deg, elevation_deg, pixel):
    ramps = np.meshgrid(*[np.arange(SIDE_PX) / 200] * 2)
    actual_px = [
        200 * sample_direction(ramp, azimuth_deg, elevation_deg, attitude=attitude, mount=mount)[2].item()
        for ramp in ramps
    ]
    assert actual_px == pytest.approx(pixel, abs=0.05)


def test_sky_classes_follow_the_thresholds_and_field_of_view():
    for probability, sky_class in (
        (0.49, SkyClass.BLOCKED),
        (0.5, SkyClass.DOUBTFUL),
        (0.79, SkyClass.DOUBTFUL),
        (0.81, SkyClass.SKY),
    ):
        sky_classes, vehicle, low_sample = sample_direction(
            np.full((SIDE_PX, SIDE_PX), probability), 0, 5, build_equidistant_table(160)
        )
        assert (sky_classes[0, 10:] == sky_class).all()
        assert (sky_classes[0, :10] == SkyClass.NOT_SEEN).all()
        assert (vehicle, low_sample.item()) == (None, OUTSIDE_LENS)


def test_vehicle_cells_and_nan_directions_give_sentinels():
    sky, top = np.ones((SIDE_PX, SIDE_PX)), np.repeat(np.arange(SIDE_PX)[:, None] < 30, SIDE_PX, axis=1)
    sky_classes, vehicle, forward_sample = sample_direction(sky, 0, 20, build_equidistant_table(vehicle=top))
    assert (forward_sample.item(), sky_classes[0, 20, 0], vehicle[0, 20, 0], vehicle[0, 20, 180]) == (
        BEHIND_VEHICLE,
        0,
        True,
        False,
    )
    assert sample_direction(sky, np.nan, np.nan)[2].item() == OUTSIDE_LENS
