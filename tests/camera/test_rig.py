from dataclasses import replace

import cv2
import numpy as np
import pytest

from railsky.camera import lenses
from railsky.camera.rig import CameraRig

# The circle is clipped at the top and bottom of the frame.
CAMERA = CameraRig(lenses.create_ideal_lens((640, 480), "equisolid", 180, (325.3, 236.8), 270), 180, np.eye(3))


def test_disc_roi_bounds_the_image_circle():
    rim_px = CAMERA.get_disc_roi(256).map_frame_to_roi(CAMERA.lens.project_ring_px(90))
    assert rim_px.min(axis=0) == pytest.approx([0, 0], abs=2)
    assert rim_px.max(axis=0) == pytest.approx([255, 255], abs=2)


@pytest.mark.parametrize("roi", [CAMERA.get_disc_roi(128), CAMERA.get_frame_roi((160, 96))])
def test_projection_table_inverts_the_pixel_rays(roi):
    projection, rays = CAMERA.build_projection_table(roi), CAMERA.compute_pixel_rays(roi)
    is_visible = ~np.isnan(rays[..., 0])
    table_coordinates = (
        (rays[..., :2] / (1 + rays[..., 2:]) / projection.max_radius + 1) / 2 * (len(projection.table_px) - 1)
    )
    pixels = cv2.remap(projection.table_px, np.nan_to_num(table_coordinates).astype(np.float32), None, cv2.INTER_LINEAR)
    assert np.abs(pixels[is_visible] - np.argwhere(is_visible)[:, ::-1]).max() < 0.05


def test_rays_are_nan_outside_the_circle_or_frame_and_on_the_vehicle():
    mask = np.zeros((480, 640), bool)
    mask[237, 100:300] = True  # a strut one pixel wide
    camera, roi = replace(CAMERA, vehicle_mask=mask), CAMERA.get_disc_roi(64)
    is_visible = ~np.isnan(camera.compute_pixel_rays(roi)[..., 0])
    assert not is_visible[[1, 62], 32].any()
    assert not is_visible[8, 8]
    assert not is_visible[31:33, 10:25].all(axis=0).any()
    assert is_visible[31:33, 35:62].all()


def test_fingerprint_changes_with_the_camera_geometry():
    others = [
        replace(CAMERA, field_of_view_deg=170),
        replace(CAMERA, vehicle_from_camera=np.diag([-1.0, 1, 1])),
        replace(CAMERA, vehicle_mask=np.eye(480, 640, dtype=bool)),
        replace(CAMERA, lens=lenses.create_ideal_lens((640, 480), "equidistant", 180, (325.3, 236.8), 270)),
    ]
    assert len({camera.fingerprint for camera in [CAMERA, *others]}) == 5
    assert replace(CAMERA, field_of_view_deg=180.0).fingerprint == CAMERA.fingerprint
