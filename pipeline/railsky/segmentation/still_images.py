"""Reading still images, detecting their lens circle, and segmenting them at their own size."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from railsky.camera.image_circle import ImageCircle, find_image_circle
from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.core.errors import InputError
from railsky.core.files import read_bytes
from railsky.segmentation.model_file import ViewKind

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")

# Fraction of the pixels outside a lens circle within `_FLAT_LEVELS` of one grey; the rest may be a time stamp.
_FLAT_FRACTION, _FLAT_LEVELS = 0.9, 24


def list_images(directory: Path) -> list[Path]:
    """Return the image files in `directory` that are not hidden, sorted by name."""
    visible = (path for path in directory.glob("*") if not path.name.startswith("."))
    return sorted(path for path in visible if path.suffix.lower() in IMAGE_SUFFIXES)


def read_image(path: Path, flags: int = cv2.IMREAD_COLOR_RGB) -> ByteArray:
    """Decode `path` to 8 bits per channel, with its EXIF orientation applied."""
    content = np.frombuffer(read_bytes(path, limit_mb=500), np.uint8)
    image = cv2.imdecode(content, flags) if content.size else None
    if image is None:
        raise InputError(path, "is not a valid image.", "Give a JPEG, PNG, TIFF, BMP or WebP file.")
    return np.asarray(image, np.uint8)


def find_lens_circle(rgb: ByteArray) -> ImageCircle | None:
    """Return the lens circle of a fisheye image on black or white, or None for a perspective image."""
    corners = rgb[[0, 0, -1, -1], [0, -1, 0, -1]]
    if np.median(corners) > 230:
        rgb = ~rgb
    elif np.median(corners) > 60:
        return None
    circle = find_image_circle([rgb])
    if circle is None:
        return None
    # Dark trees can also form a circle, but only a lens has a uniform surround.
    outside = rgb[~compute_lens_mask(circle, rgb, 1.03)].max(axis=-1)
    flat = outside.size and np.mean(outside < np.median(outside) + _FLAT_LEVELS) > _FLAT_FRACTION
    return circle if flat else None


def compute_lens_mask(circle: ImageCircle | None, image: ByteArray, scale: float = 1.0) -> BoolArray:
    """Return the mask (h, w) of the pixels within `scale` radii of `circle`; all True without one."""
    if circle is None:
        return np.ones(image.shape[:2], bool)
    y_px, x_px = np.ogrid[: image.shape[0], : image.shape[1]]
    return (x_px - circle.x_px) ** 2 + (y_px - circle.y_px) ** 2 <= (scale * circle.radius_px) ** 2


def crop_and_resize(image: ByteArray, circle: ImageCircle | None, size_px: tuple[int, int]) -> ByteArray:
    """Resize the bounding square of `circle`, padded with black, or without one the whole image, to `size_px`."""
    if circle is not None:
        left_px, top_px, side_px = _compute_bounding_square(circle)
        image = _translate_image(image, -left_px, -top_px, (side_px, side_px))
    shrinks = image.shape[1] * image.shape[0] > size_px[0] * size_px[1]
    return np.asarray(cv2.resize(image, size_px, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR))


def predict_image_probability(
    rgb: ByteArray, predict_batch: Callable[[ByteArray], FloatArray], view: ViewKind, size_px: tuple[int, int]
) -> FloatArray:
    """Return the sky probability (h, w) of an image (h, w, 3) of any size; 0 outside its lens circle.

    `predict_batch` is a network that takes `view` at `size_px`, such as `Segmenter.sky_probability`.
    """
    circle = find_lens_circle(rgb)
    disc = circle if view == "disc" else None
    probability = predict_batch(crop_and_resize(rgb, disc, size_px)[None])[0]
    size_px = (rgb.shape[1], rgb.shape[0])
    left_px, top_px, side_px = _compute_bounding_square(disc) if disc else (0, 0, 0)
    enlarged = cv2.resize(probability, (side_px, side_px) if disc else size_px, interpolation=cv2.INTER_LINEAR)
    return _translate_image(enlarged, left_px, top_px, size_px) * compute_lens_mask(circle, rgb)


def _compute_bounding_square(circle: ImageCircle) -> tuple[int, int, int]:
    """Return the left edge, top edge and side length in pixels."""
    side_px = round(2 * circle.radius_px)
    return round(circle.x_px + 0.5 - side_px / 2), round(circle.y_px + 0.5 - side_px / 2), side_px


def _translate_image(image: np.ndarray, right_px: int, down_px: int, size_px: tuple[int, int]) -> np.ndarray:
    return cv2.warpAffine(image, np.array([[1.0, 0, right_px], [0, 1, down_px]]), size_px, flags=cv2.INTER_NEAREST)
