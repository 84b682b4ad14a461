"""Remaps camera frames to one stereographic image, so that motion is measured in the same way for every lens."""

from dataclasses import dataclass

import cv2
import numpy as np

from railsky.camera.rig import CameraRig
from railsky.camera.roi import RegionOfInterest
from railsky.core.arrays import BoolArray, ByteArray, FloatArray

SIDE_PX = 320
_DECODED_SIDE_PX = 448
_MAX_OFF_AXIS_DEG = 100  # further from the axis there is only ground and roof
_MAX_PANORAMIC_OFF_AXIS_DEG = 86  # a 360-degree camera sees the roof, which is static, up to the horizon


@dataclass(frozen=True, eq=False)
class StereographicRemap:
    """Projects a camera-frame ray (x, y, z) to (x, y) / (1 + z); the image spans ±`plane_radius` of that plane."""

    roi: RegionOfInterest  # the part of the frame to decode
    plane_radius: float
    source_px: FloatArray  # float32 (SIDE_PX, SIDE_PX, 2): each pixel's position in the decoded image
    valid: BoolArray

    def warp_image(self, decoded: ByteArray) -> ByteArray:
        """Resample an image decoded for `roi` to SIDE_PX by SIDE_PX pixels."""
        return np.asarray(cv2.remap(decoded, self.source_px, None, cv2.INTER_LINEAR), np.uint8)

    def unproject(self, px: FloatArray, side_px: int = SIDE_PX) -> FloatArray:
        """Return the camera-frame unit rays, shape (..., 3), of pixels, shape (..., 2)."""
        return _unproject_plane(((px + 0.5) * 2 / side_px - 1) * self.plane_radius)

    def project(self, rays: FloatArray, side_px: int = SIDE_PX) -> FloatArray:
        """Return the pixels, shape (..., 2), of camera-frame unit rays, shape (..., 3)."""
        return (rays[..., :2] / np.maximum(1 + rays[..., 2:], 1e-3) / self.plane_radius + 1) * side_px / 2 - 0.5


def build_remap(camera: CameraRig) -> StereographicRemap:
    """Return the remap that covers the field of view of `camera`."""
    roi = camera.get_disc_roi(_DECODED_SIDE_PX)
    max_off_axis_deg = _MAX_PANORAMIC_OFF_AXIS_DEG if camera.view else _MAX_OFF_AXIS_DEG
    plane_radius = float(np.tan(np.radians(min(camera.field_of_view_deg / 2, max_off_axis_deg)) / 2))
    rays = _unproject_plane(((build_pixel_grid(SIDE_PX).astype(float) + 0.5) * 2 / SIDE_PX - 1) * plane_radius)
    source_px = np.nan_to_num(roi.map_frame_to_roi(camera.lens.project(rays)), nan=-9).astype(np.float32)
    valid = np.isfinite(camera.compute_pixel_rays(roi)[..., 0]).astype(np.uint8)
    # The rim of the image circle is static, and would bias the estimated motion towards zero.
    inside = cv2.erode(valid, np.ones((3, 3), np.uint8), borderValue=(0,))
    in_image = cv2.remap(inside, source_px, None, cv2.INTER_NEAREST) > 0
    in_disc = rays[..., 2] > (1 - plane_radius**2) / (1 + plane_radius**2)
    return StereographicRemap(roi, plane_radius, source_px, in_image & in_disc)


def build_pixel_grid(side_px: int) -> FloatArray:
    """Return the x and y of each pixel, shape (side_px, side_px, 2)."""
    return np.stack(np.meshgrid(np.arange(side_px), np.arange(side_px)), axis=-1).astype(np.float32)


def _unproject_plane(plane: FloatArray) -> FloatArray:
    radius_squared = np.sum(plane**2, axis=-1, keepdims=True)
    return np.concatenate([2 * plane, 1 - radius_squared], axis=-1) / (1 + radius_squared)
