"""Validation of a calibration against the frame size and image circle of a video."""

from pathlib import Path

import cv2
import numpy as np

from railsky.camera import image_circle
from railsky.camera.image_circle import ImageCircle, find_illuminated_region, fit_image_circle
from railsky.camera.lenses import FisheyeLens
from railsky.camera.model import Size
from railsky.camera.orientation import Orientation
from railsky.core.arrays import ByteArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError

CHECK_NAME = "image circle"

# As fractions of the radius. The principal point and the circle's centre differ by up to about 2 %.
_CENTRE_TOLERANCE = 0.03
_TILT_TOLERANCE = 0.025  # added if the circle may be the horizon of a tilted camera
_FLIP_TOLERANCE = 0.008
_ELLIPSE_TOLERANCE = 0.03  # of the squared radius
_RIM_TOLERANCE_DEG = 5.0  # off the axis
# Users exclude a dim rim from field_of_view_deg, so at the calibrated size any common field of view is accepted.
_MAX_COMMON_FOV_DEG = 202.0
_MAX_ASPECT_ERROR = 0.004  # of the pixel aspect ratio; below this the rim is treated as a circle
_MAX_FLARE_FOV_DEG = 240.0  # limit if no rim is visible, as stray light may hide it
_SETTINGS_FIX = "Use the uncropped, unstabilised video, or calibrate the camera with the settings it recorded with."


def fit_to_frame_size(lens: FisheyeLens, size_px: Size, path: Path) -> FisheyeLens:
    """Rescale `lens` to `size_px`. Raise an InputError for the calibration `path` if the aspect ratios differ."""
    (width, height), (lens_width, lens_height) = size_px, lens.size_px
    # Encoders round a scaled side to even numbers.
    if abs(height - width * lens_height / lens_width) > 2 * max(1, lens_height / lens_width):
        cause = f"is for images of {lens_width}x{lens_height}, but the video has {width}x{height}. "
        cause += "The aspect ratios differ: the video is cropped, rotated or from another camera mode."
        raise InputError(path, cause, _SETTINGS_FIX)
    return lens.rescale(size_px)


def validate_against_video(
    lens: FisheyeLens, field_of_view_deg: float, contrast: ByteArray, has_rim: bool, is_same_size: bool, path: Path
) -> tuple[FisheyeLens, list[Finding]]:
    """Return `lens`, flipped if the video was, and findings. Raise an InputError for `path` if it does not match.

    `contrast` is the output of `compute_max_contrast`. `has_rim` is false for mask videos, which show only sky.
    `is_same_size` states that the video has the calibrated frame size.
    """
    aspect_ratio = lens.affine[1, 1] / lens.affine[0, 0]
    if abs(aspect_ratio - 1) > _MAX_ASPECT_ERROR:
        # With non-square pixels the rim is an ellipse, so the check runs on a copy with square ones.
        width, height = lens.size_px
        square_size_px = (round(width * aspect_ratio), height)
        lens, contrast = lens.rescale(square_size_px), np.asarray(cv2.resize(contrast, square_size_px), np.uint8)
        lens, findings = _check_image_circle(lens, field_of_view_deg, contrast, has_rim, is_same_size, path)
        return lens.rescale((width, height)), findings
    return _check_image_circle(lens, field_of_view_deg, contrast, has_rim, is_same_size, path)


def reject_elliptical_rim(contrast: ByteArray, path: Path) -> None:
    """Raise an InputError for the video `path` if the illuminated region of `contrast` is an axis-aligned ellipse."""
    contour_px = image_circle.find_contour_px(contrast)
    if len(contour_px) < image_circle.MIN_CONTOUR_POINT_COUNT:
        return
    # Least squares for a x^2 + b y^2 + c x + d y = 1, about the mean of the contour.
    offsets_px = contour_px - contour_px.mean(axis=0)
    design = np.hstack([offsets_px**2, offsets_px])
    coefficients = np.linalg.lstsq(design, np.ones(len(design)))[0]
    is_ellipse = (coefficients[:2] > 0).all() and np.mean(np.abs(design @ coefficients - 1) < _ELLIPSE_TOLERANCE) > 0.8
    if is_ellipse and abs((ratio := np.sqrt(coefficients[1] / coefficients[0])) - 1) > _CENTRE_TOLERANCE:
        cause = f"has an image circle that is {ratio:.2f} times as wide as it is high: its pixels are not square."
        raise InputError(path, cause, "Scale it to square pixels, or calibrate it and give [camera] calibration.")


def _check_image_circle(
    lens: FisheyeLens, field_of_view_deg: float, contrast: ByteArray, has_rim: bool, is_same_size: bool, path: Path
) -> tuple[FisheyeLens, list[Finding]]:
    circle, findings = fit_image_circle(contrast) if has_rim else None, []
    if circle is not None:
        if (flipped := _find_matching_flip(lens, circle)) is not None:
            message = "The image circle shows that the video was flipped or turned after the lens was calibrated."
            lens, findings = flipped, [Finding(CHECK_NAME, "note", message)]
        _reject_circle_mismatch(lens, field_of_view_deg, circle, path)
    observed_fov_deg = _compute_circle_fov_deg(lens, circle) if circle else _compute_illuminated_fov_deg(lens, contrast)
    max_fov_deg = field_of_view_deg + 2 * _RIM_TOLERANCE_DEG
    if is_same_size:
        max_fov_deg = max(max_fov_deg, _MAX_FLARE_FOV_DEG if has_rim and circle is None else _MAX_COMMON_FOV_DEG)
    if observed_fov_deg > max_fov_deg:
        raise InputError(
            path,
            f"does not fit the video, which would span {observed_fov_deg:.0f} degrees, but field_of_view_deg is "
            f"{field_of_view_deg:g}. The video seems to be cropped or zoomed.",
            f"{_SETTINGS_FIX} If the lens is that wide, raise field_of_view_deg.",
        )
    if circle is None:
        message = "The video shows no image circle, so the calibration's centre could not be checked."
        return lens, [Finding(CHECK_NAME, "no evidence", message)]
    offset_px = _compute_centre_offset(lens, circle) * circle.radius_px
    message = f"The image circle lies {offset_px:.1f} px from the calibration's centre."
    return lens, [*findings, Finding(CHECK_NAME, "passed", message)]


def _compute_centre_offset(lens: FisheyeLens, circle: ImageCircle) -> float:
    return float(np.hypot(*(lens.centre_px - (circle.x_px, circle.y_px))) / circle.radius_px)


def _find_matching_flip(lens: FisheyeLens, circle: ImageCircle) -> FisheyeLens | None:
    flips = [Orientation(flip_x=True), Orientation(flip_y=True), Orientation(flip_x=True, flip_y=True)]
    best = min(map(lens.reorient, flips), key=lambda flipped: _compute_centre_offset(flipped, circle))
    threshold = 2 * _FLIP_TOLERANCE if circle.is_sharp else _CENTRE_TOLERANCE
    is_off_centre = _compute_centre_offset(lens, circle) > threshold
    return best if is_off_centre and _compute_centre_offset(best, circle) < _FLIP_TOLERANCE else None


def _reject_circle_mismatch(lens: FisheyeLens, field_of_view_deg: float, circle: ImageCircle, path: Path) -> None:
    if _compute_centre_offset(lens, circle) > _CENTRE_TOLERANCE + _TILT_TOLERANCE * (not circle.is_sharp):
        raise InputError(
            path,
            f"has its centre at x = {lens.centre_px[0]:.0f}, y = {lens.centre_px[1]:.0f}, but the video's image circle "
            f"is centred at x = {circle.x_px:.0f}, y = {circle.y_px:.0f}. The video is cropped or from another camera.",
            _SETTINGS_FIX,
        )
    if (circle_fov_deg := _compute_circle_fov_deg(lens, circle)) < field_of_view_deg - 2 * _RIM_TOLERANCE_DEG:
        raise InputError(
            path,
            f"gives the video's image circle a field of view of {circle_fov_deg:.0f} degrees, but field_of_view_deg is "
            f"{field_of_view_deg:g}.",
            f"If this is the calibration of this video, set field_of_view_deg = {circle_fov_deg:.0f}.",
        )


def _compute_circle_fov_deg(lens: FisheyeLens, circle: ImageCircle) -> float:
    rim_px = lens.centre_px + circle.radius_px * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
    return float(2 * np.degrees(np.arccos(lens.unproject(rim_px)[:, 2])).mean())


def _compute_illuminated_fov_deg(lens: FisheyeLens, contrast: ByteArray) -> float:
    step = max(min(contrast.shape) // 200, 1)
    rows, columns = np.nonzero(find_illuminated_region(contrast)[::step, ::step])
    if not len(rows):
        return 0.0
    # A quantile rather than the minimum, because flare extends beyond the rim.
    min_z = np.quantile(lens.unproject(np.column_stack([columns, rows]) * step)[:, 2], 0.02)
    return float(2 * np.degrees(np.arccos(min_z)))
