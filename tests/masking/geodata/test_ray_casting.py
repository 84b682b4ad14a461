import numpy as np
import pytest

from railsky.masking.geodata.ray_casting import cast_edges, cast_height_field, create_horizon
from railsky.skymask.grid import AZIMUTH_DEG, ELEVATION_DEG

EAST, NORTH = np.sin(np.radians(AZIMUTH_DEG)), np.cos(np.radians(AZIMUTH_DEG))


def count_hidden_rows(slopes):
    return np.searchsorted(np.tan(np.radians(ELEVATION_DEG)), slopes)


def cast_ring(vertices, observer):
    vertices = np.array(vertices, np.float32)
    edges = np.ascontiguousarray(np.hstack([vertices, np.roll(vertices, -1, axis=0)]).T)
    horizon = create_horizon(1)
    cast_edges(horizon, edges, np.zeros(len(vertices), np.int64), np.array([observer], np.float32))
    return horizon[0]


@pytest.mark.parametrize("seed", range(4))
def test_mipmap_traversal_matches_intersection_with_every_cell(seed):
    rng = np.random.default_rng(seed)
    heights_m = (rng.exponential(6, (37, 51)) * (rng.random((37, 51)) < 0.1)).astype(np.float32)
    heights_m[rng.random(heights_m.shape) < 0.05] = np.nan
    angle = rng.uniform(0, 6)
    pixels_from_enu = np.array([[np.cos(angle), np.sin(angle)], [np.sin(angle), -np.cos(angle)]]) / 2
    observers = np.column_stack([np.linspace(-4.3, 55.1, 12), rng.uniform(0, 37, 12), np.full(12, 2.0)])
    horizon = create_horizon(len(observers))
    cast_height_field(horizon, heights_m, observers, pixels_from_enu, (0, 500))

    rows, columns = np.nonzero(heights_m > 2)
    directions = (pixels_from_enu @ np.stack([EAST, NORTH]))[:, :, None]
    for observer, actual in zip(observers, horizon, strict=True):
        offsets = np.stack([columns - observer[0], rows - observer[1]])[:, None]
        crossings_m = np.sort([offsets / directions, (offsets + 1) / directions], axis=0)
        enter_m, leave_m = np.maximum(crossings_m[0].max(axis=0), 1e-6), crossings_m[1].min(axis=0)
        slopes = np.where(enter_m < leave_m, (heights_m[rows, columns] - 2) / enter_m, 0).max(axis=1)
        expected = count_hidden_rows(slopes)
        assert np.array_equal(actual, expected)


def test_earth_curvature_lowers_a_distant_ridge():
    heights_m = np.full((1, 200), np.nan, np.float32)
    heights_m[0, 190] = 19_000 * np.tan(np.radians(5.55))
    horizon = create_horizon(1)
    cast_height_field(horizon, heights_m, np.array([[0, 0.5, 0.0]]), np.diag([0.01, -1e-6]), (0, 20_000))
    assert horizon[0, 90] == 5  # 28 m of curvature take it under the centre of the sixth row


def test_edges_give_the_analytic_horizon_of_a_sloping_wall():
    actual = cast_ring([(-30, 10, 12), (30, 10, 30), (30, 11, 0), (-30, 11, 0)], (0, 0, 2))
    east_m = 10 * EAST / NORTH
    expected = count_hidden_rows(np.where((NORTH > 0) & (abs(east_m) < 30), (19 + 0.3 * east_m) * NORTH / 10, 0))
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize(("height_m", "expected"), [(8, 90), (1, 0)])
def test_face_around_the_observer_blocks_everything_only_if_overhead(height_m, expected):
    actual = cast_ring([(x, y, height_m) for x, y in [(-50, -50), (50, -50), (50, 50), (-50, 50)]], (3, 4, 2))
    assert (actual == expected).all()
