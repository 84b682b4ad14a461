"""Finds the vehicle's own parts in a video: regions that are never sky and do not change as the vehicle moves."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import binary_propagation, gaussian_filter

from railsky.camera.rig import CameraRig
from railsky.camera.roi import RegionOfInterest
from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.core.diagnostics import Finding
from railsky.core.files import write_atomically
from railsky.readers.run.recording import Recording
from railsky.readers.video.index import VideoIndex

CHECK_NAME = "vehicle mask"

_SAMPLE_COUNT, _MIN_SAMPLE_COUNT = 24, 8
_HEIGHT_PX = 360
_MAX_SKY_FRACTION = 0.1  # of the frames; reflections in a wet roof can pass for sky
_NOISE_LEVEL = 0.012  # of band-pass filtered log intensity
_MAX_RELATIVE_CHANGE = 0.5  # of the persistent detail
_HORIZON_BAND_DEG = 6.0  # distant terrain is static too
_MIN_AREA_FRACTION = 0.002


def offer_vehicle_mask(
    recording: Recording, segment: Callable[[ByteArray], FloatArray], roi: RegionOfInterest, path: Path
) -> list[Finding]:
    """Write the vehicle's parts to the PNG `path` if any are found and run.toml has no mask, and return a finding.

    `segment` returns the sky probability of images (n, height, width, 3) decoded for `roi`.
    """
    plan, camera = recording.frame_plan, recording.camera
    video_index = int(np.bincount(plan.video_index).argmax())
    video = recording.videos[video_index]
    frames = _select_frames(video, plan.frame_index[plan.video_index == video_index])
    if camera.vehicle_mask is not None or video.config.content != "camera" or len(frames) < _MIN_SAMPLE_COUNT:
        return []
    width_px, height_px = video.size_px
    stored_roi = RegionOfInterest(
        0, 0, width_px, height_px, (2 * round(_HEIGHT_PX * width_px / height_px / 2), _HEIGHT_PX)
    )
    stored_rgb = np.stack([frame.rgb for frame in video.get_stored_clip(frames).read_frames(stored_roi)])
    probability = segment(np.stack([frame.rgb for frame in video.get_clip(frames).read_frames(roi)]))
    frame_px, elevation_deg = _locate_stored_pixels(camera, stored_roi)
    sky_fraction = np.mean(probability > 0.5, axis=0, dtype=np.float32)
    stored_sky_fraction = cv2.remap(
        sky_fraction, roi.map_frame_to_roi(frame_px).astype(np.float32), None, cv2.INTER_LINEAR
    )
    mask = detect_vehicle(stored_rgb, np.asarray(stored_sky_fraction), elevation_deg)
    if not mask.any():
        return []
    image = cv2.resize(mask.astype(np.uint8) * np.uint8(255), video.size_px, interpolation=cv2.INTER_NEAREST_EXACT)
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
    message = (
        f"{mask.mean():.1%} of the image moves with the vehicle, like its roof or a pole. It is white in {path}. If "
        f'that is right, copy the file to the run and set vehicle_mask = "{path.name}" in [camera].'
    )
    return [Finding(CHECK_NAME, "note", message)]


def detect_vehicle(images_rgb: ByteArray, sky_fraction: FloatArray, elevation_deg: FloatArray) -> BoolArray:
    """Return the vehicle's pixels, shape (height, width), in images (n, height, width, 3) from different positions.

    Args:
        sky_fraction: The fraction of the images in which each pixel is sky.
        elevation_deg: Of each pixel above the vehicle's horizontal plane; NaN outside the image circle.
    """
    # Band-pass filtered log intensity depends on neither exposure nor slow changes of illumination.
    log_intensity = np.log(images_rgb.mean(axis=-1, dtype=np.float32) + 16)
    detail = gaussian_filter(log_intensity, 0.7, axes=(1, 2)) - gaussian_filter(log_intensity, 3, axes=(1, 2))
    persistent = np.median(detail, axis=0)
    change = gaussian_filter(np.median(np.abs(detail - persistent), axis=0), 2)
    is_static = change < _NOISE_LEVEL + _MAX_RELATIVE_CHANGE * gaussian_filter(np.abs(persistent), 2)
    is_imaged = np.isfinite(elevation_deg)
    kernel = np.ones((3, 3), np.uint8)
    raw = (is_static & (sky_fraction <= _MAX_SKY_FRACTION) & is_imaged).astype(np.uint8)
    candidates = cv2.morphologyEx(cv2.morphologyEx(raw, cv2.MORPH_CLOSE, kernel), cv2.MORPH_OPEN, kernel) > 0
    # The vehicle reaches the horizon or the rim, unlike dirt on the lens, and extends beyond the horizon band.
    is_at_rim = cv2.dilate((~is_imaged).astype(np.uint8), kernel, iterations=3) > 0
    attached = binary_propagation(candidates & (is_at_rim | (elevation_deg < _HORIZON_BAND_DEG)), mask=candidates)
    off_horizon = attached & ~is_at_rim & (np.abs(elevation_deg) > _HORIZON_BAND_DEG)
    if off_horizon.sum() < _MIN_AREA_FRACTION * is_imaged.sum():
        return np.zeros_like(is_imaged)
    return cv2.dilate(binary_propagation(off_horizon, mask=attached).astype(np.uint8), kernel) > 0


def _select_frames(video: VideoIndex, planned: IntArray) -> IntArray:
    """Return frames evenly spaced in distance; the preceding keyframes if there are enough, as they decode fastest."""
    frames = np.unique(planned[np.linspace(0, len(planned) - 1, _SAMPLE_COUNT).astype(int)])
    keyframes = np.union1d(np.flatnonzero(video.is_keyframe), [0])
    preceding = np.unique(keyframes[np.searchsorted(keyframes, frames, "right") - 1])
    return preceding if 2 * len(preceding) >= _SAMPLE_COUNT else frames


def _locate_stored_pixels(camera: CameraRig, stored_roi: RegionOfInterest) -> tuple[FloatArray, FloatArray]:
    """Return the position in the frame of `camera.lens`, and the elevation, of each pixel of `stored_roi`."""
    stored_px = stored_roi.compute_frame_grid_px()
    if camera.view is None:
        frame_px, rays = stored_px, camera.compute_pixel_rays(stored_roi)
    else:
        stored_rays = camera.view.camera.unproject(stored_px)
        # Of a dual fisheye, only the pixels that their rays project back to are used.
        is_used = np.linalg.norm(camera.view.camera.project(stored_rays) - stored_px, axis=-1) < 1
        rays = stored_rays @ camera.view.camera_from_virtual
        frame_px, rays = camera.lens.project(rays), np.where(is_used[..., None], rays, np.nan)
    return frame_px, np.degrees(np.arcsin(np.clip(rays @ -camera.vehicle_from_camera[2], -1, 1)))
