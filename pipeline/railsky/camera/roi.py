"""The region of each video frame that is cropped and resized for processing."""

from dataclasses import dataclass, replace

import numpy as np

from railsky.core.arrays import FloatArray


@dataclass(frozen=True)
class RegionOfInterest:
    """A rectangle of the frame, resized to `size_px`. Any part outside the frame is black."""

    left_px: int
    top_px: int
    width_px: int
    height_px: int
    size_px: tuple[int, int]  # width and height after resizing

    def map_frame_to_roi(self, frame_px: FloatArray) -> FloatArray:
        """Map frame pixels (..., 2) to pixels of the resized region. Pixel centres are at integer coordinates."""
        return (frame_px + 0.5 - (self.left_px, self.top_px)) * self._scale - 0.5

    def map_roi_to_frame(self, roi_px: FloatArray) -> FloatArray:
        """Map pixels (..., 2) of the resized region to frame pixels."""
        return (roi_px + 0.5) / self._scale + (self.left_px, self.top_px) - 0.5

    def compute_frame_grid_px(self) -> FloatArray:
        """Return the frame position of each pixel of the resized region, shape (height, width, 2)."""
        return self.map_roi_to_frame(np.stack(np.meshgrid(*map(np.arange, self.size_px)), axis=-1))

    def resize(self, size_px: tuple[int, int]) -> RegionOfInterest:
        """Return the same rectangle, resized to `size_px`."""
        return replace(self, size_px=size_px)

    @property
    def _scale(self) -> FloatArray:
        return np.divide(self.size_px, (self.width_px, self.height_px))
