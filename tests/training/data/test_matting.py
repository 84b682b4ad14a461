import cv2
import numpy as np

from railsky.training.data.matting import refine_mask


def make_scene(wall_level):
    """Sky above row 100 and a wall below it."""
    rgb = np.full((200, 200, 3), (150, 180, 240), np.uint8)
    rgb[100:] = wall_level
    return rgb, np.where(rgb[..., 0] == 150, 255, 0)


def predict_edge_at(row):
    return cv2.blur(np.repeat((np.arange(200) < row)[:, None], 200, axis=1).astype(np.float32), (1, 17))


def test_misplaced_edge_moves_to_the_colour_edge():
    rgb, expected = make_scene(60)
    for row in (96, 102):
        np.testing.assert_array_equal(refine_mask(rgb, predict_edge_at(row)), expected)


def test_sky_coloured_wall_that_the_network_rejects_does_not_become_sky():
    rgb, _ = make_scene(60)
    rgb[100:108, 120:130] = rgb[0, 0]
    probability = np.repeat((np.arange(200) < 100)[:, None], 200, axis=1).astype(np.float32)
    assert (refine_mask(rgb, probability)[100:] == 0).all()
