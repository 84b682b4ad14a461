"""The interface that every camera model implements."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from railsky.core.arrays import FloatArray

Size = tuple[int, int]


class CameraModel(Protocol):
    """A mapping between rays in OpenCV's camera frame and pixels (x, y) with centres at integer coordinates.

    Subclass it to inherit the methods that are derived from `project`.
    """

    size_px: Size  # frame width and height

    def project(self, rays_camera: ArrayLike) -> FloatArray:
        """Return the pixels, shape (..., 2), of rays (..., 3) of any length."""
        ...

    def unproject(self, pixels: ArrayLike) -> FloatArray:
        """Return the unit rays, shape (..., 3), of `pixels` (..., 2)."""
        ...

    def project_ring_px(self, off_axis_deg: float) -> FloatArray:
        """Project the cone at `off_axis_deg` from the optical axis in steps of one degree; shape (360, 2)."""
        azimuth, angle = np.radians(np.arange(360)), np.radians(off_axis_deg)
        x, y = np.sin(angle) * np.cos(azimuth), np.sin(angle) * np.sin(azimuth)
        return self.project(np.stack([x, y, np.full(360, np.cos(angle))], axis=-1))
