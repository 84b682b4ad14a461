"""A training image and its labels, as the channels of one array."""

from typing import Literal

import cv2
import numpy as np
import torch
from torch import Tensor

from railsky.camera.image_circle import ImageCircle
from railsky.core.arrays import ByteArray
from railsky.segmentation.still_images import crop_and_resize, find_lens_circle
from railsky.training.data import samples

# Each ranges from 0 to 1, or to 255 when stored. SKY is the label and KNOWN its weight. CLEAR is the transmittance,
# which differs from SKY in a leafless crown. COARSE marks sky that was labelled with a rough polygon.
RGB, SKY, KNOWN, CLEAR, COARSE = slice(0, 3), slice(3, 4), slice(4, 5), slice(5, 6), slice(6, 7)
CHANNELS = 7

Crop = Literal["none", "lens", "sky"]  # the bounding square of the lens circle, or of the largest circle of sky

_COARSE_EDGE = 0.008  # half width of the ignored band along a polygon's edge, as a fraction of the image width


def stack_layers(rgb: ByteArray, sky: ByteArray, known: ByteArray, clear: ByteArray, coarse: ByteArray) -> ByteArray:
    """Stack `rgb` (h, w, 3) and four label planes (h, w) into shape (CHANNELS, h, w)."""
    return np.concatenate([rgb.transpose(2, 0, 1), [sky, known, clear, coarse]])


def overlay_obstacle(layers: Tensor, rgb: Tensor, alpha: Tensor) -> Tensor:
    """Blend an obstacle of colour `rgb` (B, 3, h, w) and opacity `alpha` (B, 1, h, w) over `layers`, in place."""
    layers[:, RGB] = torch.lerp(layers[:, RGB], rgb, alpha)
    layers[:, KNOWN] = torch.maximum(layers[:, KNOWN], alpha)
    for channel in (SKY, CLEAR, COARSE):
        layers[:, channel] *= 1 - alpha
    return layers


def find_sky_circle(mask: ByteArray) -> ImageCircle:
    """Return the largest circle of sky in `mask` (h, w). It may contain ignored pixels, such as the sun."""
    region = np.zeros_like(mask)
    if (sky := mask == samples.SKY).any():
        cv2.fillConvexPoly(region, cv2.convexHull(cv2.findNonZero(sky.view(np.uint8))), 1)
    distance_px = cv2.distanceTransform(np.pad(region * (mask != samples.OBSTACLE), 1), cv2.DIST_L2, 5)
    _, radius_px, _, (x_px, y_px) = cv2.minMaxLoc(distance_px)
    return ImageCircle(x_px - 1, y_px - 1, max(radius_px - 1, 1))


def load_layers(sample: samples.Sample, size_px: tuple[int, int], crop: Crop, coarse: bool) -> ByteArray:
    """Read `sample` as layers (CHANNELS, h, w). With `coarse`, the edges of its mask are ignored."""
    rgb, mask = sample.read()
    sky, known = (mask == samples.SKY) * np.uint8(255), (mask != samples.IGNORE) * np.uint8(255)
    if coarse:
        kernel = np.ones((2 * round(_COARSE_EDGE * mask.shape[1]) + 1,) * 2, np.uint8)
        known[cv2.morphologyEx(sky, cv2.MORPH_GRADIENT, kernel) > 0] = 0
    circle = find_lens_circle(rgb) if crop == "lens" else find_sky_circle(mask) if crop == "sky" else None
    rgb, sky, known = (crop_and_resize(image, circle, size_px) for image in (rgb, sky, known))
    return stack_layers(rgb, sky, known, sky, sky * np.uint8(coarse))
