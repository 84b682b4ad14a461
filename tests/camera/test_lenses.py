import cv2
import numpy as np
import pytest

from railsky.camera import lenses
from railsky.camera.orientation import Orientation

SIZE = (1280, 1024)
MATRIX = np.array([[310.0, 0, 645.5], [0, 305, 508.2], [0, 0, 1]])
FISHEYE = [-0.04, 0.02, -0.006, 0.0008]
RADTAN = [-0.1, 0.05, 0.002, -0.001]
LENSES = {
    "fisheye": lenses.create_kannala_brandt_lens(SIZE, MATRIX, FISHEYE),
    "omni": lenses.create_unified_lens(
        SIZE, MATRIX * [[2.5], [2.5], [1]] - [[0, 0, 968], [0, 0, 762], [0, 0, 0]], 1.6, RADTAN
    ),
    "extended unified": lenses.create_eucm_lens(SIZE, MATRIX, 0.62, 1.05),
    "double sphere": lenses.create_double_sphere_lens(SIZE, MATRIX, -0.2, 0.58),
    "ocamcalib": lenses.create_scaramuzza_lens(
        SIZE, (650, 505), [[1, -0.001], [0.002, 1.003]], [300, 0, -1.1e-3, 9e-7, -2e-9]
    ),
    "equisolid": lenses.create_ideal_lens(SIZE, "equisolid", 200, (640, 512), 500),
    "stereographic": lenses.create_ideal_lens(SIZE, "stereographic", 200, (640, 512), 500),
}


def sample_rays(off_axis_deg, count=2000):
    rng = np.random.default_rng(0)
    angle, azimuth = np.radians(np.linspace(0, off_axis_deg, count)), rng.uniform(0, 2 * np.pi, count)
    return np.column_stack([np.sin(angle) * np.cos(azimuth), np.sin(angle) * np.sin(azimuth), np.cos(angle)])


@pytest.mark.parametrize("name", LENSES)
def test_projection_round_trips_up_to_100_degrees_off_axis(name):
    lens, rays = LENSES[name], sample_rays(100)
    pixels = lens.project(rays)
    assert np.abs(lens.project(lens.unproject(pixels)) - pixels).max() < 0.001
    assert np.abs(lens.unproject(pixels) - rays).max() < 1e-6


def test_kannala_brandt_agrees_with_opencv_below_90_degrees():
    rays = sample_rays(89)
    expected, _ = cv2.fisheye.projectPoints(rays[None], np.zeros(3), np.zeros(3), MATRIX, np.array(FISHEYE))
    assert np.abs(LENSES["fisheye"].project(rays) - expected[0]).max() < 0.01


def test_unified_model_agrees_with_a_pinhole_translated_by_xi():
    rays = sample_rays(100)
    expected, _ = cv2.projectPoints(rays, np.zeros(3), np.array([0, 0, 1.6]), MATRIX, np.array(RADTAN))
    assert np.abs(lenses.create_unified_lens(SIZE, MATRIX, 1.6, RADTAN).project(rays) - expected[:, 0]).max() < 0.01


def test_double_sphere_agrees_with_its_closed_form_inverse():
    """Usenko, Demmel and Cremers, The Double Sphere Camera Model, 2018."""
    xi, alpha, rays = -0.2, 0.58, sample_rays(100)
    plane_xy = (LENSES["double sphere"].project(rays) - MATRIX[:2, 2]) / np.diag(MATRIX)[:2]
    r2 = (plane_xy**2).sum(axis=1)
    z = (1 - alpha**2 * r2) / (alpha * np.sqrt(1 - (2 * alpha - 1) * r2) + 1 - alpha)
    scale = (z * xi + np.sqrt(z**2 + (1 - xi**2) * r2)) / (z**2 + r2)
    assert np.abs(scale[:, None] * np.column_stack([plane_xy, z]) - (0, 0, xi) - rays).max() < 1e-5


@pytest.mark.parametrize(
    ("projection", "radius_px"),
    [("equidistant", 250), ("equisolid", 270.6), ("stereographic", 207.1), ("orthographic", 353.6)],
)
def test_ideal_lens_has_the_expected_radius_at_45_degrees(projection, radius_px):
    lens = lenses.create_ideal_lens(SIZE, projection, 180, (600, 500), 500)
    assert lens.project([[1, 0, 1], [0, 1, 0]]) == pytest.approx(
        np.array([[600 + radius_px, 500], [600, 1000]]), abs=0.1
    )


def test_projection_stays_monotonic_beyond_the_polynomial_maximum():
    lens = lenses.create_kannala_brandt_lens(SIZE, MATRIX, [-0.15, 0, 0, 0])
    assert lens.max_field_of_view_deg == pytest.approx(2 * np.degrees(np.sqrt(1 / 0.45)), abs=0.2)
    angle = np.radians(np.arange(170))
    assert (np.diff(lens.project(np.column_stack([np.sin(angle), 0 * angle, np.cos(angle)]))[:, 0]) > 0).all()


def test_rescaling_preserves_pixel_edges():
    lens = LENSES["omni"]
    ray = lens.unproject([199.5, 399.5])
    assert lens.rescale((640, 512)).project(ray) == pytest.approx([99.5, 199.5], abs=1e-3)


@pytest.mark.parametrize("name", ["omni", "ocamcalib"])
def test_reoriented_lens_matches_the_rotated_frame(name):
    clockwise, lens = Orientation(swap=True, flip_x=True), LENSES[name]
    x, y, z = sample_rays(95).T
    stored_px = lens.project(np.column_stack([x, y, z]))
    displayed_px = lens.reorient(clockwise).project(np.column_stack([-y, x, z]))
    assert np.abs(displayed_px - np.column_stack([1023 - stored_px[:, 1], stored_px[:, 0]])).max() < 1e-6
