"""Detects the sun as a round saturated blob whose halo fades evenly into blue sky.

The criteria reject bright clouds, lamps and reflections, and with them a veiled or partly occluded sun.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from railsky.alignment.visual_odometry.stereographic import StereographicRemap
from railsky.core.arrays import ByteArray, FloatArray

_SATURATED_LEVEL = 243
_RADIUS_RANGE_DEG = (0.8, 25.0)
_MIN_CIRCULARITY = 0.62  # area of the largest inscribed disc divided by that of the blob
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(32) / 32)


def detect_sun(remap: StereographicRemap, rgb: ByteArray) -> FloatArray | None:
    """Return the sun's camera-frame unit ray, or None. `rgb` is a stereographic image of `remap`."""
    saturated = cv2.inRange(rgb, np.full(3, _SATURATED_LEVEL), np.full(3, 255)) * remap.valid
    if not saturated.any():
        return None
    _, radius_px, _, peak_px = cv2.minMaxLoc(cv2.distanceTransform(saturated, cv2.DIST_L2, 5))
    area_px = cv2.floodFill(saturated, None, peak_px, (0,))[0]
    if np.pi * radius_px**2 < _MIN_CIRCULARITY * area_px:  # the projection is conformal
        return None
    rim = remap.unproject(_sample_circle_px(peak_px, radius_px))
    centre = np.linalg.lstsq(rim, np.ones(len(rim)))[0]
    radius_deg = np.degrees(np.arccos(min(1, 1 / np.linalg.norm(centre))))
    if not _RADIUS_RANGE_DEG[0] < radius_deg < _RADIUS_RANGE_DEG[1]:
        return None
    ring_radii_px = 1.3 * radius_px + 1, 2.2 * radius_px + 12
    inner, outer = (_sample_colours(remap, rgb, _sample_circle_px(peak_px, r)) for r in ring_radii_px)
    if min(len(inner), len(outer)) < 0.6 * len(_UNIT_CIRCLE):
        return None
    halo, sky = np.percentile(inner[:, 1], [15, 85]), np.median(outer, axis=0)
    is_uniform = halo[0] > 0.82 * halo[1] and halo[0] > sky[1] + 20
    is_blue = np.mean(outer[:, 2] > 1.12 * outer[:, 0]) > 0.65 and sky[2] > 80
    return centre / np.linalg.norm(centre) if is_uniform and is_blue else None


def _sample_circle_px(centre_px: Sequence[int], radius_px: float) -> FloatArray:
    return np.asarray(centre_px + radius_px * np.column_stack([_UNIT_CIRCLE.real, _UNIT_CIRCLE.imag]))


def _sample_colours(remap: StereographicRemap, rgb: ByteArray, px: FloatArray) -> FloatArray:
    x, y = np.clip(np.round(px).astype(int), 0, len(rgb) - 1).T
    return rgb[y, x][remap.valid[y, x]].astype(float)
