import pickle

import numpy as np
import pytest

from railsky.camera.lenses import create_ideal_lens
from railsky.camera.mount import compute_vehicle_from_camera
from railsky.camera.panorama import DualFisheyeCamera, EquirectangularCamera
from railsky.camera.virtual_fisheye import VirtualFisheye

LENS = create_ideal_lens((200, 200), "equidistant", 200, (99.5, 99.5), 100)
EQUIRECTANGULAR, DUAL = EquirectangularCamera((360, 180)), DualFisheyeCamera(LENS, LENS)


@pytest.mark.parametrize(
    ("camera", "forward_right_down", "expected_px"),
    [
        (EQUIRECTANGULAR, (1, 0, 0), (179.5, 89.5)),
        (EQUIRECTANGULAR, (0, 1, 0), (269.5, 89.5)),
        (EQUIRECTANGULAR, (0, -1, -1), (89.5, 44.5)),
        (DUAL, (1, 1, 0), (144.5, 99.5)),
        (DUAL, (1, 0, -1), (99.5, 54.5)),
        (DUAL, (-1, 1, 0), (254.5, 99.5)),
        (DUAL, (-1, 0, -1), (299.5, 54.5)),
    ],
)
def test_zero_mount_follows_the_documented_frames(camera, forward_right_down, expected_px):
    assert camera.project(forward_right_down @ compute_vehicle_from_camera(0, 0, 0)) == pytest.approx(expected_px)


@pytest.mark.parametrize("camera", [EQUIRECTANGULAR, DUAL, DualFisheyeCamera(LENS, LENS, back_roll_deg=90)])
def test_unproject_inverts_project(camera):
    rays = np.random.default_rng(0).normal(size=(500, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    assert camera.unproject(camera.project(rays)) == pytest.approx(rays, abs=1e-6)


def test_view_equals_its_copy_but_not_another_mount():
    view = VirtualFisheye(DUAL, np.eye(3))
    rotation = compute_vehicle_from_camera(0.5, 0, 0).T @ compute_vehicle_from_camera(0, 0, 0)
    assert pickle.loads(pickle.dumps(view)) == view != VirtualFisheye(DUAL, rotation)
