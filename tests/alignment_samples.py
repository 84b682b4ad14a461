"""Short drives with realistic imperfections, rendered independently of the project's simulator and rotation code."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from railsky.gnss.sun import compute_sun_direction_enu
from video_samples import START, START_GPS_S, write_video

SIDE_PX, FRAME_RATE = 256, 25
LAT_DEG, LON_DEG = 47.0, 35.0
TIME_GRID_S = np.arange(-30, 130, 0.02)


@dataclass(frozen=True)
class Drive:
    seed: int = 0
    duration_s: float = 44.0
    speeds: tuple = ((0, 22), (20, 28), (44, 20))  # seconds and metres per second; negative is backward
    curve_deg_m: float = 0.04  # peak curvature, with matching cant
    sway_deg: float = 0.3
    vibration_deg: float = 0.03  # of the camera alone
    readout_s: float = 0.02  # rolling shutter
    mount_deg: tuple = (40.0, 3.0, -2.0)
    cloud: float = 0.1  # contrast
    cloud_m: tuple = (900.0,)  # the height of each layer
    wind_m_s: float = 10.0
    sun: bool = False
    lamp: bool = False  # a reflection on the dome
    dirt: float = 0.0
    walls: bool = True
    keyframe_interval_s: float = 1.0
    all_frames: bool = False  # otherwise only the frames that the check reads are rendered, which is ten times faster
    lost_s: tuple = (0.0, 0.0)  # frames removed without a gap in the timestamps


@cache
def compute_motion(drive):
    """Return distance, north and east in metres, and yaw, pitch and roll in degrees, at each of TIME_GRID_S."""
    phase = np.random.default_rng(drive.seed).uniform(0, 2 * np.pi, 5)
    speed = np.interp(TIME_GRID_S, *zip(*drive.speeds, strict=True))
    along = np.cumsum(speed) * 0.02
    curve = drive.curve_deg_m * np.clip(2 * np.sin(along / 130 + phase[0]) * np.cos(along / 410 + phase[1]), -1, 1)
    yaw = np.degrees(phase[2]) + np.cumsum(curve * speed) * 0.02
    north, east = (np.cumsum(speed * part(np.radians(yaw))) * 0.02 for part in (np.cos, np.sin))
    sway = (
        drive.sway_deg
        * np.abs(speed)
        / 25
        * (np.sin(4.1 * TIME_GRID_S + phase[3]) + np.sin(6.7 * TIME_GRID_S + phase[4]))
        / 2
    )
    return np.stack([along, north, east, yaw, sway / 4, 100 * curve + sway])


def _interpolate_motion(drive, time_s):
    return np.array([np.interp(time_s, TIME_GRID_S, row) for row in compute_motion(drive)])


def _build_rotation(angles_deg):
    return Rotation.from_euler("ZYX", angles_deg, degrees=True)


def _generate_noise(rng, side, sigmas):
    fields = [cv2.GaussianBlur(rng.normal(size=(side, side)).astype(np.float32), (0, 0), s) for s in sigmas]
    return sum(field / field.std() for field in fields) / np.sqrt(len(fields))


def _sample_texture(texture, x, y):
    return cv2.remap(texture, x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)


def render_frames(drive, times_s):
    """Yield the fisheye RGB frame at each of `times_s`."""
    rng = np.random.default_rng(drive.seed + 1000)
    x, y = np.meshgrid(*[(np.arange(SIDE_PX) - 127.5) / 124] * 2)
    radius = np.hypot(x, y)
    sine = np.sin(radius * np.pi / 2) / radius
    # Forward, right and down, for an upward camera with the top of the image forward.
    rays = (
        np.stack([-y * sine, -x * sine, -np.cos(radius * np.pi / 2)], axis=-1)
        @ _build_rotation(drive.mount_deg).as_matrix().T
    )
    rays, row_s = rays.astype(np.float32), (drive.readout_s * (y + 1) / 2).astype(np.float32)[..., None]
    clouds, bricks = _generate_noise(rng, 512, (2, 5, 12)), _generate_noise(rng, 256, (1.5, 4))
    shading = (
        (1 - 0.35 * radius**2)
        * (1 - drive.dirt * np.clip(_generate_noise(rng, SIDE_PX, (2,)) - 1.3, 0, 1))
        * (radius < 1)
    )
    winds = drive.wind_m_s * rng.normal(size=(len(drive.cloud_m), 2)) / 1.2
    along, north, east, yaw = compute_motion(drive)[:4]
    order = np.argsort(along)
    walls = [
        (
            np.array([np.interp(at_m, along[order], row[order]) for row in (north, east)]),
            np.radians(np.interp(at_m, along[order], yaw[order])),
            rng.choice([-1, 1]) * rng.uniform(6, 20),
            rng.uniform(4, 16),
        )
        for at_m in np.arange(along.min() - 50, along.max() + 50, 35)
        if drive.walls
    ]
    sun_east, sun_north, sun_up = compute_sun_direction_enu(START_GPS_S, LAT_DEG, LON_DEG)
    for time_s in times_s:
        pose, later = _interpolate_motion(drive, time_s), _interpolate_motion(drive, time_s + 0.01)
        shake = _build_rotation(rng.normal(0, drive.vibration_deg, 3))
        now, then = ((_build_rotation(p[3:]) * shake).as_matrix().astype(np.float32) for p in (pose, later))
        ned = rays @ now.T + row_s * (rays @ (then - now).T) / 0.01
        up = np.maximum(-ned[..., 2], 1e-3)
        grey = np.full(up.shape, 1.0, np.float32)
        for layer, (height_m, wind) in enumerate(zip(drive.cloud_m, winds, strict=True)):
            uv = ((pose[1 + i] - wind[i] * time_s) / height_m + ned[..., i] / up for i in (0, 1))
            grey += (
                drive.cloud * np.clip(4 * up - 0.6, 0, 1) * _sample_texture(clouds, *(60 * p + 170 * layer for p in uv))
            )
        rgb = grey[..., None] * np.float32((110, 140, 210) if drive.sun or drive.lamp else (180, 182, 186))
        for is_enabled, cosine in (
            (drive.sun, ned @ np.float32((sun_north, sun_east, -sun_up))),
            (drive.lamp, rays @ np.float32((0.6, 0.48, -0.64))),
        ):
            if is_enabled:
                rgb += (2.2 / (1.006 - cosine))[..., None]
        rgb[ned[..., 2] > 0] = 60
        for centre, bearing, side_m, height_m in sorted(walls, key=lambda wall: np.hypot(*wall[0] - pose[1:3]))[3::-1]:
            axes = np.array([[np.cos(bearing), np.sin(bearing)], [-np.sin(bearing), np.cos(bearing)]], np.float32)
            start = (axes @ (pose[1:3] - centre)).astype(np.float32)
            range_m = (side_m - start[1]) / (ned[..., :2] @ axes[1] + 1e-6)
            s, z = start[0] + range_m * (ned[..., :2] @ axes[0]), -range_m * ned[..., 2]
            hit = (range_m > 0) & (np.abs(s) < 14) & (z < height_m) & (z > -4)
            rgb[hit] = (90 + 25 * _sample_texture(bricks, 5 * s * hit + 9 * height_m, 5 * z * hit))[hit, None]
        exposure = 1 + 0.05 * np.sin(time_s)
        yield np.clip(rgb * (exposure * shading)[..., None] + rng.normal(0, 1, (*up.shape, 1)), 0, 255).astype(np.uint8)


def write_drive_video(directory, drive, flip=False):
    gop_size = round(drive.keyframe_interval_s * FRAME_RATE)
    timestamps = np.arange(round(drive.duration_s * FRAME_RATE))
    if not drive.all_frames:
        timestamps, gop_size = timestamps[timestamps % gop_size < 2], 2
    lost_from_s, lost_to_s = drive.lost_s
    times_s = timestamps / FRAME_RATE + (timestamps / FRAME_RATE >= lost_from_s) * (lost_to_s - lost_from_s)
    frames = [image[:, ::-1].copy() if flip else image for image in render_frames(drive, times_s)]
    options = {"crf": "23", "preset": "veryfast", "x264-params": f"keyint={gop_size}:scenecut=0:threads=1"}
    write_video(directory / "sky.mp4", frames, ("libx264", "yuv420p", options), timestamps.tolist(), FRAME_RATE)


def write_pose_log(
    directory, drive, columns=("heading", "pitch", "roll"), rate_hz=50, noise_deg=0.02, noise_m=0.01, seed=0, **changes
):
    """Write pose.csv. `changes` maps a column name to a function that is applied to it."""
    time_s = np.arange(-5, drive.duration_s + 5, 1 / rate_hz)
    rng = np.random.default_rng([drive.seed, seed])
    _, north, east, *angles = (
        _interpolate_motion(drive, time_s)
        + rng.normal(size=(6, len(time_s))) * np.repeat([noise_m, noise_deg], 3)[:, None]
    )
    table = {
        "gps_week": np.full(len(time_s), START_GPS_S // 604_800),
        "gps_seconds": START_GPS_S % 604_800 + time_s,
        "latitude": LAT_DEG + north / 111_171,
        "longitude": LON_DEG + east / 76_056,
    } | {name: angle for name, angle in zip(("heading", "pitch", "roll"), angles, strict=True) if name in columns}
    table = {name: changes.get(name, lambda values: values)(values) for name, values in table.items()}
    if "heading" in table:
        table["heading"] %= 360
    np.savetxt(
        directory / "pose.csv", np.transpose(list(table.values())), "%.9f", ",", header=",".join(table), comments=""
    )


def write_run_file(directory, drive, start_error_s=0.0, mount_deg=None, video="", extra_toml=""):
    yaw_deg, pitch_deg, roll_deg = mount_deg or drive.mount_deg
    focal_px = 124 / (np.pi / 2)
    storage = cv2.FileStorage(str(directory / "camera.yaml"), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", SIDE_PX)
    storage.write("image_height", SIDE_PX)
    storage.write("camera_matrix", np.array([[focal_px, 0, 127.5], [0, focal_px, 127.5], [0, 0, 1]]))
    storage.write("distortion_coefficients", np.zeros((4, 1)))
    storage.release()
    (directory / "run.toml").write_text(f"""
[[video]]
file = "sky.mp4"
start = "{(START + timedelta(seconds=start_error_s)).isoformat(timespec="milliseconds")}"
time_scale = "utc"
sync_accuracy_s = 0.01
{video}
[camera]
calibration = "camera.yaml"
field_of_view_deg = 180
mount = {{ yaw_deg = {yaw_deg}, pitch_deg = {pitch_deg}, roll_deg = {roll_deg} }}
[pose]
file = "pose.csv"
time_scale = "gps"
{extra_toml}
""")


def parse_start_error_s(message):
    """Return the error of the `start` that a rejection `message` suggests."""
    return (datetime.fromisoformat(re.search(r'start = "(.*)"', message)[1]) - START).total_seconds()


def apply_suggested_fix(directory, error):
    """Copy the values that the rejection `error` suggests into run.toml."""
    text = (directory / "run.toml").read_text()
    for line, key in re.findall(r"(?:^|set )((\w+) = .*)$", str(error), re.MULTILINE):
        text, replaced = re.subn(rf"^{key} = .*$", line, text, flags=re.MULTILINE)
        if not replaced:
            table = "[[video]]" if key == "clock_drift_ppm" else "[pose]"
            text = text.replace(table, f"{table}\n{line}")
    (directory / "run.toml").write_text(text)
