"""An image file and its mask file, in any data set's layout."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from railsky.core.arrays import ByteArray
from railsky.core.errors import InputError
from railsky.segmentation.still_images import read_image

OBSTACLE, IGNORE, SKY = 0, 128, 255


def read_grey_mask(path: Path) -> ByteArray:
    """Read a mask (h, w): white is SKY, black is OBSTACLE, and greys, such as a soft brush's, are IGNORE."""
    grey = read_image(path, cv2.IMREAD_GRAYSCALE)
    if 0 < grey.max() < 100:
        cause = f"has no value above {grey.max()}, so it holds class numbers or colours."
        raise InputError(path, cause, "Save masks with 255 for sky, 0 for not sky and 128 for ignore.")
    return np.array([OBSTACLE, IGNORE, IGNORE, SKY], np.uint8)[grey >> 6]


@dataclass(frozen=True)
class Sample:
    name: str
    image: Path
    mask: Path
    read_mask: Callable[[Path], ByteArray] = read_grey_mask

    def read(self) -> tuple[ByteArray, ByteArray]:
        """Return the RGB image (h, w, 3) and its mask (h, w) of OBSTACLE, IGNORE and SKY."""
        rgb, mask = read_image(self.image), self.read_mask(self.mask)
        if mask.shape != rgb.shape[:2]:
            sizes = [f"{image.shape[1]} x {image.shape[0]}" for image in (mask, rgb)]
            cause = f"is {sizes[0]} pixels, but {self.image.name} is {sizes[1]}."
            raise InputError(self.mask, cause, "Save the mask at the size of its image.")
        return rgb, mask
