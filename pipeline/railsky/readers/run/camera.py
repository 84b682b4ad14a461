"""Construction of a run's camera from run.toml and sample frames of its video."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from railsky.camera import lenses, virtual_fisheye
from railsky.camera.image_circle import compute_max_contrast, fit_image_circle
from railsky.camera.lenses import FisheyeLens, IdealProjection
from railsky.camera.model import CameraModel
from railsky.camera.mount import compute_vehicle_from_camera
from railsky.camera.panorama import PanoramicCamera
from railsky.camera.rig import CameraRig
from railsky.camera.roi import RegionOfInterest
from railsky.camera.validation import CHECK_NAME, fit_to_frame_size, reject_elliptical_rim, validate_against_video
from railsky.config.run_file import RunFile
from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import ErrorCollector, InputError
from railsky.readers.calibration.files import read_calibration
from railsky.readers.calibration.vehicle_mask import read_vehicle_mask
from railsky.readers.run.panoramic_camera import open_panoramic_camera
from railsky.readers.video.index import VideoIndex, decode_keyframes

_SAMPLE_FRAME_COUNT = 12
_MAX_VEHICLE_FRACTION = 0.6  # of the directions within 45 degrees of the optical axis


def open_camera(run: RunFile, videos: Sequence[VideoIndex]) -> tuple[CameraRig, list[Finding]]:
    """Return the camera of `run` and the findings of its checks. Raise an InputError if it does not match `videos`."""
    config, size_px, collector = run.camera, _get_common_size_px(videos), ErrorCollector()
    with collector.collect():
        if config.is_panoramic:
            panoramic_camera, findings = open_panoramic_camera(config, videos)
        elif config.calibration:
            lens, findings = _load_calibrated_lens(run, config.calibration, videos)
        else:
            lens, findings = _fit_ideal_lens(run, videos)
    with collector.collect():
        mask = read_vehicle_mask(config.vehicle_mask, size_px) if config.vehicle_mask else None
    collector.raise_if_errors()
    mount = config.mount
    rotation = compute_vehicle_from_camera(mount.yaw_deg, mount.pitch_deg, mount.roll_deg, mount.mirrored)
    if config.is_panoramic:
        rig = _build_virtual_rig(panoramic_camera, rotation, mask)
    else:
        rig = CameraRig(lens, config.field_of_view_deg, rotation, mask)
    if config.vehicle_mask and rig.vehicle_mask is not None:
        _reject_inverted_mask(rig.vehicle_mask, rig.lens, config.vehicle_mask)
    return rig, findings


def _build_virtual_rig(camera: PanoramicCamera, vehicle_from_camera: FloatArray, mask: BoolArray | None) -> CameraRig:
    """Return a virtual fisheye with a zero mount, however `camera` is mounted."""
    vehicle_from_virtual = compute_vehicle_from_camera(0, 0, 0)
    view = virtual_fisheye.VirtualFisheye(camera, vehicle_from_camera.T @ vehicle_from_virtual)
    mask = None if mask is None else view.resample_mask(mask)
    return CameraRig(virtual_fisheye.LENS, virtual_fisheye.FIELD_OF_VIEW_DEG, vehicle_from_virtual, mask, view)


def _get_common_size_px(videos: Sequence[VideoIndex]) -> tuple[int, int]:
    first = videos[0]
    for video in videos:
        if video.size_px != first.size_px:
            raise InputError(
                video.config.file,
                "is {}x{}, but {} is {}x{}.".format(*video.size_px, first.config.file.name, *first.size_px),
                "A run has one camera in one mode: give each size its own run.toml.",
            )
    return first.size_px


def _sample_contrast(videos: Sequence[VideoIndex]) -> ByteArray:
    """Return `compute_max_contrast` of keyframes spaced evenly over the run."""
    roi = RegionOfInterest(0, 0, *videos[0].size_px, videos[0].size_px)
    return compute_max_contrast(decode_keyframes(videos, roi, _SAMPLE_FRAME_COUNT))


def _has_rim(videos: Sequence[VideoIndex]) -> bool:
    return any(video.config.content == "camera" for video in videos)


def _load_calibrated_lens(run: RunFile, path: Path, videos: Sequence[VideoIndex]) -> tuple[FisheyeLens, list[Finding]]:
    size_px, coding, field_of_view_deg = videos[0].size_px, videos[0].codec_parameters, run.camera.field_of_view_deg
    lens = read_calibration(path, run.camera.calibration_camera, size_px)
    if field_of_view_deg > lens.max_field_of_view_deg + 0.2:
        raise InputError(
            path,
            f"is valid only up to a field of view of {lens.max_field_of_view_deg:.0f} degrees, but "
            "field_of_view_deg is "
            f"{field_of_view_deg:g}.",
            f"Set field_of_view_deg = {int(lens.max_field_of_view_deg)}, or calibrate again with the pattern "
            "nearer the rim.",
        )
    if coding.orientation.swap and (lens.size_px[0] - lens.size_px[1]) * (size_px[0] - size_px[1]) < 0:
        lens = lens.reorient(coding.orientation)  # calibrated on the frames as stored
    is_same_size = lens.size_px == size_px
    resized = fit_to_frame_size(lens, size_px, path)
    contrast, has_rim = _sample_contrast(videos), _has_rim(videos)
    resized, findings = validate_against_video(resized, field_of_view_deg, contrast, has_rim, is_same_size, path)
    if not is_same_size:
        message = "The calibration for {}x{} was scaled to the video's {}x{}.".format(*lens.size_px, *size_px)
        findings.append(Finding("calibration", "note", message))
    return resized, findings


def _fit_ideal_lens(run: RunFile, videos: Sequence[VideoIndex]) -> tuple[FisheyeLens, list[Finding]]:
    projection, field_of_view_deg = cast(IdealProjection, run.camera.projection), run.camera.field_of_view_deg
    if projection == "orthographic" and field_of_view_deg > 180:
        raise InputError(run.path, "has an orthographic field_of_view_deg above 180.", "Set it to 180 or less.")
    circle = None
    if _has_rim(videos):
        contrast = _sample_contrast(videos)
        reject_elliptical_rim(contrast, videos[0].config.file)
        circle = fit_image_circle(contrast)
    if circle is None:
        raise InputError(
            videos[0].config.file,
            "shows too little of the rim of its image circle to fit an uncalibrated lens to it.",
            "Calibrate the camera, and give the file as [camera] calibration instead of projection.",
        )
    lens = lenses.create_ideal_lens(
        videos[0].size_px, projection, field_of_view_deg, (circle.x_px, circle.y_px), circle.radius_px
    )
    message = (
        f"The lens is not calibrated: it is taken as {projection}, with {field_of_view_deg:g} degrees filling the "
        f"circle of radius {circle.radius_px:.1f} px found at x = {circle.x_px:.1f}, y = {circle.y_px:.1f}."
    )
    return lens, [Finding(CHECK_NAME, "note", message)]


def _reject_inverted_mask(mask: BoolArray, lens: CameraModel, path: Path) -> None:
    rings_px = np.concatenate([lens.project_ring_px(off_axis_deg) for off_axis_deg in range(5, 50, 5)])
    x, y = np.clip(np.round(rings_px), 0, np.subtract(lens.size_px, 1)).astype(int).T
    if (fraction := mask[y, x].mean()) > _MAX_VEHICLE_FRACTION:
        cause = f"marks {fraction:.0%} of the image centre as the vehicle."
        raise InputError(path, cause, "Invert it: white is the vehicle, and black is unobstructed.")
