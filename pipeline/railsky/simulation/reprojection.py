"""Reprojects the video of a fisheye run to what a 360-degree camera on the same mount would have recorded.

The projections are written out from their definitions, independently of the camera models that they test.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import yaml

from railsky.camera.mount import compute_enu_from_vehicle, compute_vehicle_from_camera
from railsky.config.run_file import PanoramicProjection
from railsky.core.arrays import ByteArray, FloatArray
from railsky.readers.run.recording import Recording

Stabilisation = Literal["none", "horizon-levelled", "direction-locked"]

LENS_FIELD_OF_VIEW_DEG = 200.0
_COARSE_HEIGHT_PX = 128  # of a table that changes with every frame


def compute_panorama_rays(projection: PanoramicProjection, height_px: int) -> FloatArray:
    """Return each pixel's ray as forward, right and down under a zero mount, shape (height, 2 height, 3).

    Dual fisheye lenses are equidistant and fill their halves. Rays outside their image circles are NaN.
    """
    row, column = (np.indices((height_px, 2 * height_px)) + 0.5) / height_px
    if projection == "equirectangular":
        azimuth, elevation = np.pi * (column - 1), np.pi * (0.5 - row)
        rays = np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), -np.sin(elevation)
        return np.stack(rays, axis=-1)
    x, y, facing = 2 * (column % 1) - 1, 2 * row - 1, np.where(column < 1, 1, -1)
    radius = np.hypot(x, y)
    off_axis = np.where(radius <= 1, radius, np.nan) * np.radians(LENS_FIELD_OF_VIEW_DEG / 2)
    scale = np.sin(off_axis) / np.maximum(radius, 1e-9)
    return np.stack([facing * np.cos(off_axis), facing * x * scale, y * scale], axis=-1)


def reproject_frames(
    recording: Recording, projection: PanoramicProjection, height_px: int, stabilisation: Stabilisation = "none"
) -> Iterator[ByteArray]:
    """Yield the RGB frames of the first video of `recording`, reprojected. What the fisheye does not see is black.

    A stabilised video must be equirectangular. Its centre column keeps the yaw of the fisheye's mount.
    """
    camera, video = recording.camera, recording.videos[0]
    rays = compute_panorama_rays(projection, height_px if stabilisation == "none" else _COARSE_HEIGHT_PX)
    poses = recording.trajectory.interpolate_poses(video.time_gps_s)
    enu_from_camera = (
        compute_enu_from_vehicle(poses.heading_deg, poses.pitch_deg, poses.roll_deg) @ camera.vehicle_from_camera
    )
    heading_deg = (
        poses.heading_deg
        if stabilisation == "horizon-levelled"
        else np.full_like(poses.heading_deg, poses.heading_deg[0])
    )
    enu_from_panorama = compute_enu_from_vehicle(heading_deg + recording.run.camera.mount.yaw_deg, 0, 0)
    # Reducing the frames to the panorama's angular resolution first avoids aliasing.
    disc_px = min(camera.get_disc_roi(1).width_px, 2 * round(0.75 * height_px))
    roi = camera.get_disc_roi(disc_px)
    is_visible = np.isfinite(camera.compute_pixel_rays(roi)[..., 0]).astype(np.uint8)

    def build_table_px(camera_from_panorama: FloatArray) -> FloatArray:
        rays_camera = rays @ camera_from_panorama.T
        table_px = roi.map_frame_to_roi(camera.lens.project(rays_camera))
        table_px[~(rays_camera[..., 2] > np.cos(np.radians(camera.field_of_view_deg / 2 + 5)))] = -1e6
        return np.asarray(cv2.resize(table_px.astype(np.float32), (2 * height_px, height_px)))

    table_px = build_table_px(compute_vehicle_from_camera(0, 0, 0).T)
    for index, frame in enumerate(video.get_clip(np.arange(len(video.time_gps_s))).read_frames(roi)):
        if stabilisation != "none":
            table_px = build_table_px(enu_from_camera[index].T @ enu_from_panorama[index])
        yield np.asarray(cv2.remap(cv2.copyTo(frame.rgb, is_visible), table_px, None, cv2.INTER_LINEAR), np.uint8)


def write_lens_calibration(path: Path, height_px: int) -> None:
    """Write the exact Kalibr calibration of one lens of a reprojected dual fisheye video."""
    focal_px, centre_px = float(height_px / np.radians(LENS_FIELD_OF_VIEW_DEG)), (height_px - 1) / 2
    lens = {"camera_model": "pinhole", "distortion_model": "equidistant", "distortion_coeffs": [0, 0, 0, 0]}
    geometry = {"intrinsics": [focal_px, focal_px, centre_px, centre_px], "resolution": [height_px, height_px]}
    path.write_text(yaml.safe_dump({"cam0": lens | geometry}), encoding="utf-8")
