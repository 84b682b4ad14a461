"""The simulated camera: lens model, frame rendering and video encoding."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from railsky.camera.mount import compute_enu_from_vehicle, compute_vehicle_from_camera
from railsky.core.arrays import ByteArray, FloatArray
from railsky.gnss.sun import compute_sun_direction_enu
from railsky.simulation.drive import VehicleStates
from railsky.simulation.materials import build_texture_atlas
from railsky.simulation.scene import Scene
from railsky.simulation.shading import Sky, generate_procedural_sky, shade_geometry
from railsky.simulation.spec import Rig, RunSpec
from railsky.simulation.tracing import Rays, trace_rays

TICKS_PER_S = 90_000
KEY_FRAME_INTERVAL = 30


def build_camera_matrix(rig: Rig) -> FloatArray:
    """Return the intrinsics (3, 3) of an image circle that nearly fills the frame and is slightly off centre."""
    max_angle_rad = np.radians(rig.field_of_view_deg / 2)
    focal_px = 0.485 * min(rig.size_px) / (max_angle_rad + rig.distortion * max_angle_rad**3)
    x_px, y_px = np.multiply(rig.size_px, (0.506, 0.496)) - 0.5
    return np.array([[focal_px, 0, x_px], [0, focal_px, y_px], [0, 0, 1]])


def write_calibration(path: Path, rig: Rig) -> None:
    """Write the calibration of `rig` as OpenCV YAML with four fisheye coefficients."""
    storage = cv2.FileStorage("calibration.yaml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("image_width", rig.size_px[0])
    storage.write("image_height", rig.size_px[1])
    storage.write("camera_matrix", build_camera_matrix(rig))
    storage.write("distortion_coefficients", np.array([[rig.distortion], [0], [0], [0]], float))
    path.write_text(storage.releaseAndGetString(), encoding="utf-8")


def compute_lens_rays(rig: Rig) -> FloatArray:
    """Return unit rays (height, width, 3), NaN outside the image circle. Independent of the lens models under test."""
    matrix = build_camera_matrix(rig)
    row, column = np.indices(rig.size_px[::-1])
    x, y = (column - matrix[0, 2]) / matrix[0, 0], (row - matrix[1, 2]) / matrix[1, 1]
    angles = np.linspace(0, np.radians(rig.field_of_view_deg / 2), 2000)
    off_axis = np.interp(np.hypot(x, y), angles + rig.distortion * angles**3, angles, right=np.nan)
    azimuth = np.arctan2(y, x)
    return np.dstack([np.sin(off_axis) * np.cos(azimuth), np.sin(off_axis) * np.sin(azimuth), np.cos(off_axis)])


def render_frames(
    spec: RunSpec, scene: Scene, states: VehicleStates, atlas: FloatArray | None = None, sky: Sky | None = None
) -> Iterator[ByteArray]:
    """Yield an RGB frame for each state. `atlas` and `sky` replace the procedural textures and sky."""
    rays, atlas = Rays(compute_lens_rays(spec.rig)), build_texture_atlas(spec.seed) if atlas is None else atlas
    enu_from_camera = compute_enu_from_vehicle(states.heading_deg, states.pitch_deg, states.roll_deg)
    enu_from_camera = enu_from_camera @ compute_vehicle_from_camera(*spec.rig.mount_deg)
    suns_enu = compute_sun_direction_enu(states.time_gps_s, states.lat_deg, states.lon_deg)
    base_sky = sky or generate_procedural_sky(spec.weather, suns_enu[0], spec.seed)

    def render_frame(index: int) -> ByteArray:
        geometry = trace_rays(scene, states.position_m[index], enu_from_camera[index], rays)
        if spec.rig.content == "sky-mask":
            return np.dstack([np.round(255 * geometry.sky).astype(np.uint8)] * 3)
        return shade_geometry(geometry, atlas, base_sky.replace_sun(suns_enu[index]), seed=index)

    return map_in_threads(render_frame, len(enu_from_camera))


def map_in_threads[Result](function: Callable[[int], Result], count: int) -> Iterator[Result]:
    """Yield `function(index)` for each index below `count`, in order, with a bounded number of pending results."""
    thread_count = min(os.process_cpu_count() or 1, 8)
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[Result]] = deque()
        for index in range(count):
            pending.append(pool.submit(function, index))
            if len(pending) > 4 * thread_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def write_video(
    path: Path, frames: Iterable[ByteArray], frame_times_s: FloatArray, options: dict[str, str] | None = None
) -> None:
    """Encode RGB `frames` as H.264 with the presentation times `frame_times_s`. `options` are passed to libx264."""
    rate = Fraction(1 / float(np.median(np.diff(frame_times_s)))).limit_denominator(1001)
    default_options = {"preset": "superfast", "g": str(KEY_FRAME_INTERVAL), "sc_threshold": "0", "threads": "1"}
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, default_options | (options or {"crf": "21"}))
        stream.time_base = stream.codec_context.time_base = Fraction(1, TICKS_PER_S)
        for index, (rgb, time_s) in enumerate(zip(frames, frame_times_s, strict=True)):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = rgb.shape[:2]
            planes = np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), np.uint8)
            frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
            frame.pts, frame.time_base = round(time_s * TICKS_PER_S), Fraction(1, TICKS_PER_S)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
