"""Models of 360-degree cameras.

Their camera frame is that of an upward fisheye on the same mount: with a zero mount x is left, y backward and z up.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from railsky.camera.lenses import FisheyeLens
from railsky.camera.model import CameraModel, Size
from railsky.core.arrays import FloatArray

_FRONT_FROM_CAMERA = np.array([[-1.0, 0, 0], [0, 0, -1], [0, -1, 0]])
_BACK_FROM_CAMERA = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


@dataclass(frozen=True)
class EquirectangularCamera(CameraModel):
    """A full sphere. With a zero mount the top row looks up, the centre column forward, and the right half right."""

    size_px: Size
    error_deg: ClassVar[float] = 0.0  # the camera's own stitching counts as a calibration

    def project(self, rays_camera: ArrayLike) -> FloatArray:
        """Return the pixels (..., 2) of rays (..., 3)."""
        x, y, z = np.moveaxis(np.asarray(rays_camera, float), -1, 0)
        fractions = np.arctan2(-x, -y) / (2 * np.pi) + 0.5, np.arctan2(np.hypot(x, y), z) / np.pi
        return np.stack(fractions, axis=-1) * self.size_px - 0.5

    def unproject(self, pixels: ArrayLike) -> FloatArray:
        """Return the unit rays (..., 3) of `pixels` (..., 2)."""
        column_fraction, row_fraction = np.moveaxis((np.asarray(pixels, float) + 0.5) / self.size_px, -1, 0)
        azimuth, zenith = 2 * np.pi * (column_fraction - 0.5), np.pi * row_fraction
        return np.stack([-np.sin(zenith) * np.sin(azimuth), -np.sin(zenith) * np.cos(azimuth), np.cos(zenith)], -1)


@dataclass(frozen=True, eq=False)
class DualFisheyeCamera(CameraModel):
    """Two back-to-back fisheye images side by side. With a zero mount the left one looks forward and is upright.

    Attributes:
        front, back: The lenses, each for its own half of the frame.
        back_roll_deg: Rotation of the back image about its optical axis, relative to the front image.
        error_deg: The largest angle by which a ray may be wrong; 0 for calibrated lenses.
    """

    front: FisheyeLens
    back: FisheyeLens
    back_roll_deg: float = 0.0
    error_deg: float = 0.0

    @property
    def size_px(self) -> Size:  # type: ignore[override]
        """Width and height of both images together."""
        return 2 * self.front.size_px[0], self.front.size_px[1]

    def project_both(self, rays_camera: ArrayLike) -> FloatArray:
        """Return the pixels of rays (..., 3) in the front and in the back image, shape (2, ..., 2)."""
        rays = np.asarray(rays_camera, float)
        back_px = self.back.project(rays @ self._back_from_camera.T) + self._back_origin_px
        return np.stack([self.front.project(rays @ _FRONT_FROM_CAMERA.T), back_px])

    def project(self, rays_camera: ArrayLike) -> FloatArray:
        """Return the pixels (..., 2) of rays (..., 3), each through the lens whose axis is nearer."""
        front_px, back_px = self.project_both(rays_camera)
        return np.where(np.asarray(rays_camera)[..., 1:2] <= 0, front_px, back_px)

    def unproject(self, pixels: ArrayLike) -> FloatArray:
        """Return the unit rays (..., 3) of `pixels` (..., 2)."""
        frame_px = np.asarray(pixels, float)
        front_rays = self.front.unproject(frame_px) @ _FRONT_FROM_CAMERA
        back_rays = self.back.unproject(frame_px - self._back_origin_px) @ self._back_from_camera
        return np.where(frame_px[..., :1] < self._back_origin_px[0] - 0.5, front_rays, back_rays)

    @property
    def _back_origin_px(self) -> FloatArray:
        return np.array([self.front.size_px[0], 0.0])

    @property
    def _back_from_camera(self) -> FloatArray:
        cosine, sine = np.cos(np.radians(self.back_roll_deg)), np.sin(np.radians(self.back_roll_deg))
        return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]]) @ _BACK_FROM_CAMERA


PanoramicCamera = EquirectangularCamera | DualFisheyeCamera
