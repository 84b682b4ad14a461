"""Detection of a fisheye's image circle: the boundary between the illuminated region and the background."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import cv2
import numpy as np

from railsky.core.arrays import BoolArray, ByteArray, FloatArray

# In grey levels.
_NOISE_LEVEL = 16  # above sensor noise and compression ringing, below dark ground in daylight
_MAX_BACKGROUND_LEVEL = 64
_WHITE_TOLERANCE = 8
# As fractions of the radius.
_RIM_TOLERANCE = 0.008
_COARSE_TOLERANCE = 0.04

_MIN_ARC_DEG = 70
MIN_CONTOUR_POINT_COUNT = 50


@dataclass(frozen=True)
class ImageCircle:
    """An image circle in frame pixels."""

    x_px: float
    y_px: float
    radius_px: float
    is_sharp: bool = False  # the entire rim is visible; otherwise the circle may be the horizon just inside it


def find_image_circle(images_rgb: Iterable[ByteArray]) -> ImageCircle | None:
    """Fit the image circle to full frames (height, width, 3) from several positions; None if too little rim shows."""
    return fit_image_circle(compute_max_contrast(images_rgb))


def compute_max_contrast(images_rgb: Iterable[ByteArray]) -> ByteArray:
    """Return each pixel's maximum grey-level difference from the black or white background; shape (height, width)."""
    images = iter(images_rgb)
    min_rgb = max_rgb = first = next(images)
    glare_free_rgb = np.zeros_like(first)
    for image in chain([first], images):
        min_rgb, max_rgb = np.minimum(min_rgb, image), np.maximum(max_rgb, image)
        if max(_compute_corner_levels(image)) < 2 * _NOISE_LEVEL:
            glare_free_rgb = np.maximum(glare_free_rgb, image)
    # Fog or glare can illuminate the entire sensor, so prefer the frames with dark corners if they show a rim.
    if not np.array_equal(glare_free_rgb, max_rgb) and fit_image_circle(glare_free := _convert_to_grey(glare_free_rgb)):
        return glare_free
    inverted = _convert_to_grey(255 - min_rgb)
    return inverted if min(_compute_corner_levels(inverted)) < _WHITE_TOLERANCE else _convert_to_grey(max_rgb)


def _convert_to_grey(rgb: ByteArray) -> ByteArray:
    """Median-filtered luma. Subsampled chroma would bleed across the rim."""
    return np.asarray(cv2.medianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 3), np.uint8)


def find_illuminated_region(contrast: ByteArray) -> BoolArray:
    """Return the largest connected bright region of `contrast`, which excludes overlays such as a timestamp."""
    # Stray light raises the background level, most of all near the rim. Some corners may contain flare or text.
    threshold = 1.5 * min(*_compute_corner_levels(contrast), _MAX_BACKGROUND_LEVEL) + _NOISE_LEVEL
    is_illuminated = cv2.morphologyEx((contrast > threshold).astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))
    count, labels, statistics, _ = cv2.connectedComponentsWithStats(is_illuminated)
    return labels == (1 + np.argmax(statistics[1:, cv2.CC_STAT_AREA]) if count > 1 else -1)


def find_contour_px(contrast: ByteArray) -> FloatArray:
    """Return the contour of the illuminated region, without its points on the frame border; shape (n, 2)."""
    region = find_illuminated_region(contrast).astype(np.uint8)
    contours, _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return _drop_border_points(np.concatenate([np.empty((0, 1, 2)), *contours], dtype=float).reshape(-1, 2), contrast)


def fit_image_circle(contrast: ByteArray) -> ImageCircle | None:
    """Fit the image circle to the output of `compute_max_contrast`. Return None if too little of the rim is visible."""
    contour_px = find_contour_px(contrast)
    sharp_circle = _fit_circle_ransac(contour_px, _RIM_TOLERANCE, contrast)
    if sharp_circle and np.mean(np.abs(_compute_residuals(contour_px, sharp_circle)) < _RIM_TOLERANCE) > 0.8:
        # The contour passes through the centres of the outermost illuminated pixels.
        return ImageCircle(sharp_circle.x_px, sharp_circle.y_px, sharp_circle.radius_px + 0.5, is_sharp=True)
    # Flare and dark obstacles distort the contour. Refine on radial edges: flare has none, and obstacles are outliers.
    circle = _fit_circle_ransac(contour_px, _COARSE_TOLERANCE, contrast) or sharp_circle
    for _ in range(2):
        circle = circle and _fit_circle_ransac(_find_radial_edges_px(contrast, circle), _RIM_TOLERANCE, contrast)
    return circle


def _compute_corner_levels(image: ByteArray) -> list[float]:
    rows, columns = (max(side // 25, 1) for side in image.shape[:2])
    corners = [image[y, x] for y in (slice(rows), slice(-rows, None)) for x in (slice(columns), slice(-columns, None))]
    return [float(np.median(corner)) for corner in corners]


def _drop_border_points(points_px: FloatArray, image: ByteArray) -> FloatArray:
    return points_px[((points_px > 1) & (points_px < np.subtract(image.shape[::-1], 2))).all(axis=1)]


def _find_radial_edges_px(contrast: ByteArray, estimate: ImageCircle) -> FloatArray:
    """Return the point of steepest intensity decrease on each of 360 radial profiles across `estimate`."""
    azimuth = np.radians(np.arange(360))
    radial = np.column_stack([np.cos(azimuth), np.sin(azimuth)])[:, None]
    profiles_px = (estimate.x_px, estimate.y_px) + radial * estimate.radius_px * np.linspace(0.88, 1.1, 111)[:, None]
    levels = cv2.remap(contrast, profiles_px.astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    smoothed = cv2.GaussianBlur(np.log(levels + np.float32(_NOISE_LEVEL)), (0, 0), 2)
    gradient = smoothed[:, :-2] - smoothed[:, 2:]
    edges_px = profiles_px[np.arange(360), gradient.argmax(axis=1) + 1]
    return _drop_border_points(edges_px[gradient.max(axis=1) > 0.03], contrast)


def _fit_circle_ransac(points_px: FloatArray, tolerance: float, image: ByteArray) -> ImageCircle | None:
    """RANSAC circle fit that penalises points outside the circle. `tolerance` is a fraction of the radius."""
    if len(points_px) < MIN_CONTOUR_POINT_COUNT:
        return None
    sample_px = points_px[:: max(len(points_px) // 400, 1)]
    triples = np.random.default_rng(0).integers(len(sample_px), size=(400, 3))
    centres_px, radii_px = _fit_least_squares(sample_px[triples])
    residuals = np.linalg.norm(sample_px - centres_px[:, None], axis=-1) / radii_px[:, None] - 1
    scores = (np.abs(residuals) < tolerance).sum(axis=1) - (residuals > 3 * tolerance).sum(axis=1)
    scores[(radii_px < 0.15 * min(image.shape)) | (radii_px > max(image.shape))] = 0
    best = np.argmax(scores)
    if scores[best] < len(sample_px) / 4:
        return None
    circle = _create_circle(centres_px[best], radii_px[best])
    for _ in range(3):
        inliers_px = points_px[np.abs(_compute_residuals(points_px, circle)) < tolerance]
        centre_px, radius_px = _fit_least_squares(inliers_px)
        circle = _create_circle(centre_px, radius_px)
    arc_bins_deg = np.unique(np.degrees(np.arctan2(*(inliers_px - centre_px).T)) // 2) * 2
    # A single short arc does not constrain the centre and radius.
    max_gap_deg = np.diff(arc_bins_deg, append=arc_bins_deg[0] + 360).max()
    is_constrained = 2 * len(arc_bins_deg) >= _MIN_ARC_DEG and max_gap_deg <= 180
    return circle if is_constrained else None


def _create_circle(centre_px: FloatArray, radius_px: FloatArray) -> ImageCircle:
    return ImageCircle(float(centre_px[0]), float(centre_px[1]), float(radius_px))


def _compute_residuals(points_px: FloatArray, circle: ImageCircle) -> FloatArray:
    return np.linalg.norm(points_px - (circle.x_px, circle.y_px), axis=1) / circle.radius_px - 1


def _fit_least_squares(points_px: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the centres and radii of algebraic (Kasa) circle fits to `points_px` (..., n, 2)."""
    design = np.concatenate([2 * points_px, np.ones_like(points_px[..., :1])], axis=-1)
    solution = (np.linalg.pinv(design) @ (points_px**2).sum(axis=-1, keepdims=True))[..., 0]
    centres_px = solution[..., :2]
    return centres_px, np.sqrt(np.maximum(solution[..., 2] + (centres_px**2).sum(axis=-1), 1))
