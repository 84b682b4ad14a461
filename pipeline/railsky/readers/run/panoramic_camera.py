"""Construction of a 360-degree camera from run.toml and sample frames, and its recognition from frames alone."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np

from railsky.camera.image_circle import ImageCircle, compute_max_contrast, fit_image_circle
from railsky.camera.lenses import FisheyeLens, create_ideal_lens
from railsky.camera.panorama import DualFisheyeCamera, EquirectangularCamera, PanoramicCamera
from railsky.camera.roi import RegionOfInterest
from railsky.camera.seam import fit_seam
from railsky.camera.validation import fit_to_frame_size
from railsky.config.run_file import CameraConfig, PanoramicProjection, VideoConfig
from railsky.core.arrays import ByteArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError
from railsky.readers.calibration.files import read_calibration
from railsky.readers.video.images import index_images, list_image_names
from railsky.readers.video.index import VideoIndex, decode_keyframes
from railsky.readers.video.panoramic import index_panoramic_video

CHECK_NAME = "360-degree camera"

_SAMPLE_COUNT, _SAMPLE_HEIGHT_PX = 12, 512
_MAX_ASPECT_ERROR = 0.005
_MIN_SEAM_CORRELATION = 0.4
# Focal length scales. An uncalibrated lens starts with 90 degrees at its rim, so these span 184 to 237 degrees.
_UNCALIBRATED_SCALES, _CALIBRATED_SCALES = np.arange(0.76, 0.981, 0.004), np.arange(0.88, 1.121, 0.005)
_MAX_SCALE_ERROR = 0.0225  # 2 degrees at the seam
# With the seam fixed at 90 degrees, an equisolid lens is up to 4 degrees from equidistant, a stereographic one 8.
_UNCALIBRATED_ERROR_DEG = 8.0
_EXPORT_FIX = 'Export it as equirectangular video, and set projection = "equirectangular".'


def open_panoramic_camera(config: CameraConfig, videos: Sequence[VideoIndex]) -> tuple[PanoramicCamera, list[Finding]]:
    """Return the 360-degree camera of `config` and findings. Raise an InputError if it does not match `videos`."""
    size_px, path = videos[0].size_px, videos[0].config.file
    if config.projection == "equirectangular" and not has_panoramic_aspect(size_px):
        raise InputError(
            path,
            "is {}x{}, but a full equirectangular image is twice as wide as it is high.".format(*size_px),
            "Export the whole sphere at 2:1, such as 5760x2880, without reframing or cropping.",
        )
    roi = _select_sample_roi(size_px)
    images_rgb = list(decode_keyframes(videos, roi, _SAMPLE_COUNT))
    has_rims = all(video.config.content == "camera" for video in videos)
    circles = _find_image_circles(images_rgb) if has_rims else None
    if config.projection == "dual-fisheye":
        return _fit_dual_fisheye(config, path, images_rgb, roi, circles)
    if circles:
        raise InputError(path, "shows two image circles: it is not stitched.", 'Set projection = "dual-fisheye".')
    return EquirectangularCamera(size_px), []


def has_panoramic_aspect(size_px: tuple[int, int]) -> bool:
    """Return whether a frame of `size_px` is twice as wide as it is high."""
    return abs(size_px[0] / size_px[1] / 2 - 1) <= _MAX_ASPECT_ERROR


def detect_panoramic_projection(path: Path) -> PanoramicProjection | None:
    """Return the 360-degree projection of a video file or image directory; None for any other or an unreadable one."""
    try:
        video = _index_without_times(path)
        images_rgb = list(decode_keyframes([video], _select_sample_roi(video.size_px), _SAMPLE_COUNT // 2))
    except InputError:
        return None
    if video.size_px[0] > 1.7 * video.size_px[1] and _find_image_circles(images_rgb):
        return "dual-fisheye"
    # The top row of an equirectangular image is a single direction, and a single fisheye leaves its corners black.
    top_rows = np.array([rgb[0, :, 1] for rgb in images_rgb], float)
    has_pole = ((top_rows.std(axis=1) < 5) & (top_rows.mean(axis=1) > 50)).any()
    return "equirectangular" if has_panoramic_aspect(video.size_px) and has_pole else None


def _index_without_times(path: Path) -> VideoIndex:
    """Index `path` with arbitrary frame times, and with two streams of similar size side by side."""
    config = VideoConfig(file=path, start=datetime(2020, 1, 1), time_scale="gps", sync_accuracy_s=0)
    if path.is_file():
        return index_panoramic_video(config, "dual-fisheye")
    names = tuple(list_image_names(path))
    names = names[:: len(names) // _SAMPLE_COUNT + 1]
    packets, parameters, _ = index_images(path, names)
    return VideoIndex(config, np.arange(len(names), dtype=float), (), packets, parameters, names)


def _select_sample_roi(size_px: tuple[int, int]) -> RegionOfInterest:
    scale = min(_SAMPLE_HEIGHT_PX / size_px[1], 1)
    return RegionOfInterest(0, 0, *size_px, (2 * round(size_px[0] * scale / 2), round(size_px[1] * scale)))


def _find_image_circles(images_rgb: Sequence[ByteArray]) -> list[ImageCircle] | None:
    """Return the image circle of each half of the frames, or None unless both halves have a centred one."""
    circles = []
    for halves in zip(*(np.hsplit(rgb, 2) for rgb in images_rgb), strict=True):
        height, width = halves[0].shape[:2]
        circle = fit_image_circle(compute_max_contrast(map(np.ascontiguousarray, halves)))
        if circle is None or np.hypot(circle.x_px - width / 2, circle.y_px - height / 2) > 0.15 * circle.radius_px:
            return None
        circles.append(circle)
    return circles


def _fit_dual_fisheye(
    config: CameraConfig,
    path: Path,
    images_rgb: Sequence[ByteArray],
    roi: RegionOfInterest,
    circles: Sequence[ImageCircle] | None,
) -> tuple[DualFisheyeCamera, list[Finding]]:
    half_size_px = roi.width_px // 2, roi.height_px
    if config.calibration:
        paths = config.calibration, config.back_calibration or config.calibration
        back_index = (
            config.calibration_camera if config.back_calibration_camera is None else config.back_calibration_camera
        )
        front, back = (
            fit_to_frame_size(read_calibration(file, index, half_size_px), half_size_px, file)
            for file, index in zip(paths, (config.calibration_camera, back_index), strict=True)
        )
    else:
        front, back = (lens.rescale(half_size_px) for lens in _create_rim_lenses(roi, circles))
    scales = _CALIBRATED_SCALES if config.calibration else _UNCALIBRATED_SCALES
    fit = fit_seam(DualFisheyeCamera(front, back), images_rgb, roi, scales)
    if fit.correlation < _MIN_SEAM_CORRELATION:
        cause = f"does not show two overlapping fisheye images: their seams correlate by only {fit.correlation:.2f}."
        raise InputError(path, cause, _EXPORT_FIX)
    if not config.calibration:
        message = (
            f"The two lenses are not calibrated: they agree at the seam as equidistant lenses of {180 / fit.scale:.0f} "
            f"degrees, which may be wrong by {_UNCALIBRATED_ERROR_DEG:.0f}° elsewhere. A calibration would verify them."
        )
        return replace(fit.camera, error_deg=_UNCALIBRATED_ERROR_DEG), [Finding(CHECK_NAME, "note", message)]
    error_deg = 90 * abs(fit.scale - 1)
    if abs(fit.scale - 1) > _MAX_SCALE_ERROR:
        cause = f"does not fit {path.name}: at the seam, each lens is {error_deg:.0f} degrees from its calibration."
        raise InputError(config.calibration, cause, "Give the calibration of this camera mode, or remove the key.")
    message = f"The two lenses agree with their calibration at the seam to {max(error_deg, 0.5):.1f}°."
    return DualFisheyeCamera(front, back, fit.camera.back_roll_deg), [Finding(CHECK_NAME, "passed", message)]


def _create_rim_lenses(roi: RegionOfInterest, circles: Sequence[ImageCircle] | None) -> list[FisheyeLens]:
    """Return lenses with 90 degrees at the rim of `circles` or, without them, of the circle inscribed in each half."""
    width, height = roi.size_px[0] // 2, roi.size_px[1]
    circles = circles or [ImageCircle((width - 1) / 2, (height - 1) / 2, min(width, height) / 2)] * 2
    radius_px = float(np.mean([circle.radius_px for circle in circles]))
    centres_px = [(circle.x_px, circle.y_px) for circle in circles]
    return [create_ideal_lens((width, height), "equidistant", 180, centre_px, radius_px) for centre_px in centres_px]
