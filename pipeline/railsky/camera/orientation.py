"""The eight combinations of 90-degree rotations and flips of a frame."""

from dataclasses import dataclass

import numpy as np

from railsky.core.arrays import ByteArray, FloatArray


@dataclass(frozen=True)
class Orientation:
    """The transform from a stored frame to the displayed frame: transpose if `swap`, then flip."""

    swap: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @property
    def matrix(self) -> FloatArray:
        """The 2x2 matrix that transforms (x, y) offsets from the frame centre."""
        flips = np.diag([-1.0 if self.flip_x else 1.0, -1.0 if self.flip_y else 1.0])
        return flips[:, ::-1] if self.swap else flips

    def transform_size(self, size_px: tuple[int, int]) -> tuple[int, int]:
        """Return the displayed (width, height) of a stored `size_px`."""
        return (size_px[1], size_px[0]) if self.swap else size_px

    def transform_image(self, image: ByteArray) -> ByteArray:
        """Return the stored `image` (height, width, ...) as displayed."""
        swapped = image.swapaxes(0, 1) if self.swap else image
        return np.ascontiguousarray(swapped[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1])
