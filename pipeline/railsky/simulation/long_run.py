"""A long full-resolution run for benchmarks, at the rendering cost of one minute.

The packets of one rendered lap are repeated. The curves repeat too but have a non-zero total turn, so each lap has a
new heading and all sky masks differ. The sky is uniform haze, which is independent of heading.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np

from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.simulation.camera import render_frames, write_video
from railsky.simulation.drive import Drive
from railsky.simulation.runs import VIDEO_NAME, compute_frame_times_s, write_auxiliary_files
from railsky.simulation.scene import Scene
from railsky.simulation.scenery import build_scene
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec

_SPEED_M_S, _LAP_S = 30.0, 60.0
_LAP_M = _SPEED_M_S * _LAP_S
_LAP_CURVES = ((0, 0), (150, 5), (330, 5), (520, -3), (800, -4), (950, 0), (1200, 0), (1330, 4.3), (1620, 2))
_LAP_FEATURES = (
    Feature("trees", 0, 330),
    Feature("buildings", 330, 700),
    Feature("overbridge", 720, 732),
    Feature("trees", 1000, 1250, {"sides": (1,), "height_m": 22}),
    Feature("buildings", 1000, 1250, {"sides": (-1,)}),
    Feature("trees", 1250, 1400, {"crown": "leafless"}),
    Feature("catenary", 0, _LAP_M),
)
_RENDERED_RIG = Rig(size_px=(640, 512), frames_per_s=30.0)
_OUTPUT_RIG = replace(_RENDERED_RIG, size_px=(1280, 1024))
_ENCODER_OPTIONS = {"b": "9M", "maxrate": "12M", "bufsize": "9M", "bf": "0"}


def write_long_run(directory: Path, duration_s: float = 600.0, seed: int = 0) -> Path:
    """Write a 1280x1024 run at 30 frames/s, 30 m/s and 9 Mbit/s, of which 60 % is among trees and buildings.

    It has no truth.csv. Runs of any `duration_s` with the same `seed` show the same line.
    """
    directory.mkdir(parents=True, exist_ok=True)
    laps = range(-1, int(duration_s / _LAP_S) + 2)
    curves = tuple((lap * _LAP_M + along_m, curvature) for lap in laps for along_m, curvature in _LAP_CURVES)
    journey = MotionProfile(speeds=((0, _SPEED_M_S), (duration_s, _SPEED_M_S)), curves=curves)
    spec = RunSpec(journey=journey, rig=_OUTPUT_RIG, weather="hazy", seed=seed, centreline=True)
    drive = Drive(journey, spec.rig.height_m)
    frame_times_s = compute_frame_times_s(spec)
    lap_times_s = frame_times_s[frame_times_s < _LAP_S]
    scene = _build_periodic_scene(journey, seed)
    frames = render_frames(replace(spec, rig=_RENDERED_RIG), scene, drive.compute_states(lap_times_s))
    with TemporaryDirectory(dir=directory) as temporary_directory:
        write_video(Path(temporary_directory, VIDEO_NAME), map(_upscale_frame, frames), lap_times_s, _ENCODER_OPTIONS)
        _repeat_video(Path(temporary_directory, VIDEO_NAME), directory / VIDEO_NAME, duration_s)
    write_auxiliary_files(directory, spec, drive)
    return directory


def is_beside_features(kinds: tuple[str, ...], distance_m: FloatArray) -> BoolArray:
    """Return which run distances of a long run are beside a feature of one of `kinds`."""
    in_lap_m = distance_m % _LAP_M
    features = [feature for feature in _LAP_FEATURES if feature.kind in kinds]
    return np.any([(feature.from_m <= in_lap_m) & (in_lap_m < feature.to_m) for feature in features], axis=0)


def _build_periodic_scene(journey: MotionProfile, seed: int) -> Scene:
    """Build the first lap between two copies of itself, so that its last frame continues into its first."""
    speeds = ((0, _SPEED_M_S), (3 * _LAP_S, _SPEED_M_S))
    line = Drive(replace(journey, speeds=speeds, start_m=-_LAP_M), 0).line
    laps = (
        [replace(feature, from_m=feature.from_m + shift_m, to_m=feature.to_m + shift_m) for feature in _LAP_FEATURES]
        for shift_m in (-_LAP_M, 0, _LAP_M)
    )
    return Scene(np.concatenate([build_scene(lap, line, seed).solids for lap in laps]))


def _upscale_frame(rgb: ByteArray) -> ByteArray:
    return np.asarray(cv2.resize(rgb, _OUTPUT_RIG.size_px, interpolation=cv2.INTER_CUBIC), np.uint8)


def _repeat_video(lap: Path, path: Path, duration_s: float) -> None:
    with av.open(path, "w") as output:
        for start_s in np.arange(0, duration_s, _LAP_S):
            with av.open(lap) as source:
                if not output.streams.video:
                    output.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(video=0):
                    if packet.pts is not None and start_s + packet.pts * packet.time_base < duration_s:
                        packet.pts = packet.dts = packet.pts + round(start_s / packet.time_base)
                        packet.stream = output.streams.video[0]
                        output.mux(packet)
