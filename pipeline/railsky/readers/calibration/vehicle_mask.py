"""Reading of the mask image that marks the vehicle's own parts in the frame."""

from pathlib import Path

import cv2
import numpy as np

from railsky.core.arrays import BoolArray
from railsky.core.errors import InputError
from railsky.core.files import read_bytes

_FIX = "Save a PNG of the video's size that is white where the vehicle is in view, and black elsewhere."


def read_vehicle_mask(path: Path, size_px: tuple[int, int]) -> BoolArray:
    """Return a mask (height, width) of `size_px` that is true where the image is white. Transparency is black."""
    try:
        image = cv2.imdecode(np.frombuffer(read_bytes(path, limit_mb=200), np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    if image is None or image.dtype.kind != "u":
        raise InputError(path, "is not an image that can be read.", _FIX)
    height, width = image.shape[:2]
    if abs(height * size_px[0] / width - size_px[1]) > 0.005 * size_px[1]:
        raise InputError(path, f"is {width}x{height}, but the video is {size_px[0]}x{size_px[1]}.", _FIX)
    # Masks written by scripts often have the values 0 and 1.
    channels = np.atleast_3d(image).astype(np.float32) / (1 if image.max() == 1 else 256**image.itemsize - 1)
    intensity = channels[..., :3].max(axis=-1) * (channels[..., 3] if channels.shape[-1] == 4 else 1)
    if np.mean((intensity > 0.2) & (intensity < 0.8)) > 0.05:
        raise InputError(path, "is not black and white, so it is unclear where the vehicle is.", _FIX)
    return cv2.resize((intensity > 0.5).astype(np.float32), size_px, interpolation=cv2.INTER_AREA) > 1e-3
