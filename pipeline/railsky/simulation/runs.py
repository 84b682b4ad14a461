"""Writing of a simulated run's input files and its ground truth."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from railsky.core.arrays import FloatArray
from railsky.geodesy.time_scales import WEEK_S
from railsky.simulation.camera import render_frames, write_calibration, write_video
from railsky.simulation.centreline import build_centreline
from railsky.simulation.drive import LOG_MARGIN_S, RAIL_HEIGHT_M, Drive
from railsky.simulation.ranges import simulate_ranges
from railsky.simulation.satellites import (
    compute_satellite_directions_enu,
    simulate_cn0_dbhz,
    write_navigation,
    write_observations,
)
from railsky.simulation.scene import Scene
from railsky.simulation.scenery import build_scene, label_zones
from railsky.simulation.shading import Sky
from railsky.simulation.spec import RunSpec
from railsky.simulation.truth import build_truth_table, compute_line_of_sight

RUN_FILE_HEADER = "# A simulated run written by railsky. Nothing in this folder was measured."
VIDEO_NAME = "sky.mp4"
_POSE_RATE_HZ = 50
_POSE_AND_ORBIT_TABLES = '\n[pose]\nfile = "pose.csv"\ntime_scale = "gps"\n\n[orbits]\nfiles = ["orbits.rnx"]\n'
_OBSERVATIONS_TABLE = '\n[observations]\nfiles = ["signal.rnx"]\n'


def write_run(directory: Path, spec: RunSpec, atlas: FloatArray | None = None, sky: Sky | None = None) -> Path:
    """Write run.toml, the files that it names and truth.csv to `directory`, which is returned.

    `atlas` (from `texture_atlas`) and `sky` replace the procedural textures and sky.
    """
    directory.mkdir(parents=True, exist_ok=True)
    drive = Drive(spec.journey, spec.rig.height_m)
    scene = build_scene(spec.scenery, drive.line, spec.seed, spec.snow)
    frame_times_s = compute_frame_times_s(spec)
    from_s, to_s = spec.lost_s or (np.inf, np.inf)
    is_lost = (from_s <= frame_times_s) & (frame_times_s < to_s)
    frames = render_frames(spec, scene, drive.compute_states(frame_times_s[~is_lost]), atlas, sky)
    write_video(directory / VIDEO_NAME, frames, frame_times_s[~is_lost])
    states = drive.compute_states(frame_times_s[:: spec.truth_stride])
    zone_names = np.where(is_lost[:: spec.truth_stride], "no video", label_zones(spec.scenery, states.along_m))
    truth = build_truth_table(scene, states, zone_names.tolist())
    truth.set_index(truth.index * spec.truth_stride).to_csv(directory / "truth.csv")
    if spec.observations:
        write_signal(directory / "signal.rnx", spec, scene, drive)
    write_auxiliary_files(directory, spec, drive)
    return directory


def compute_frame_times_s(spec: RunSpec) -> FloatArray:
    """Return the time of each frame since the first, including lost frames."""
    return np.arange(round(spec.journey.speeds[-1][0] * spec.rig.frames_per_s)) / spec.rig.frames_per_s


def write_receiver_run(directory: Path, spec: RunSpec, rate_hz: float) -> Path:
    """Write a run under open sky with only a pose log, orbits and observations to `directory`, which is returned."""
    directory.mkdir(parents=True, exist_ok=True)
    drive = Drive(spec.journey, spec.rig.height_m)
    write_signal(directory / "signal.rnx", spec, None, drive, rate_hz)
    write_navigation(directory / "orbits.rnx", drive.start_gps_s, drive.start_gps_s + drive.duration_s)
    _build_pose_table(drive, spec.seed).to_csv(directory / "pose.csv", index=False)
    text = f"{RUN_FILE_HEADER}\nsimulated = true\n{_POSE_AND_ORBIT_TABLES}{_OBSERVATIONS_TABLE}"
    (directory / "run.toml").write_text(text, encoding="utf-8")
    return directory


def write_signal(path: Path, spec: RunSpec, scene: Scene | None, drive: Drive, rate_hz: float = 5) -> None:
    """Write the observations of every satellite along `drive` as a RINEX file. Without `scene` the sky is open."""
    states = drive.compute_states(np.arange(-1, drive.duration_s + 1, 1 / rate_hz))
    directions_enu = compute_satellite_directions_enu(states)
    from_m, to_m = spec.jammed_m or (np.inf, np.inf)
    is_jammed = (from_m <= states.along_m) & (states.along_m <= to_m)
    los = compute_line_of_sight(scene, states, directions_enu) if scene else directions_enu[..., 2] > 0
    ranges = simulate_ranges(states, spec.ranges, spec.seed) if spec.ranges else {}
    time_tags_gps_s = states.time_gps_s + (spec.ranges.clock_offset_s if spec.ranges else 0)
    write_observations(path, time_tags_gps_s, simulate_cn0_dbhz(directions_enu, los, is_jammed, spec.seed), **ranges)


def write_auxiliary_files(directory: Path, spec: RunSpec, drive: Drive) -> None:
    """Write the calibration, orbits, pose log and centreline, then run.toml, which marks the run as complete."""
    write_calibration(directory / "camera.yaml", spec.rig)
    write_navigation(directory / "orbits.rnx", drive.start_gps_s, drive.start_gps_s + drive.duration_s)
    _build_pose_table(drive, spec.seed).to_csv(directory / "pose.csv", index=False)
    if spec.centreline:
        along_m = drive.compute_states(compute_frame_times_s(spec)).along_m
        centreline = build_centreline(drive, float(along_m.min()), float(along_m.max()), spec.double_track)
        (directory / "track.geojson").write_text(json.dumps(centreline), encoding="utf-8")
    (directory / "run.toml").write_text(_format_run_file(spec), encoding="utf-8")


def _build_pose_table(drive: Drive, seed: int) -> pd.DataFrame:
    """Return the pose log with the white noise of a survey-grade INS: 0.01 m and 0.01°."""
    states = drive.compute_states(np.arange(-LOG_MARGIN_S, drive.duration_s + LOG_MARGIN_S, 1 / _POSE_RATE_HZ))
    noise = np.random.default_rng(seed).normal(0, 0.01, (len(states.along_m), 6))
    position_m = states.position_m + noise[:, :3]
    lat_deg, lon_deg = drive.convert_to_geodetic(position_m)
    week, time_of_week_s = np.divmod(states.time_gps_s.round(3), WEEK_S)
    return pd.DataFrame(
        {
            "gps_week": week.astype(int),
            "gps_seconds": time_of_week_s.round(3),
            "latitude": lat_deg.round(9),
            "longitude": lon_deg.round(9),
            "height": (RAIL_HEIGHT_M + position_m[:, 2]).round(3),
            "roll": (states.roll_deg + noise[:, 3]).round(3),
            "pitch": (states.pitch_deg + noise[:, 4]).round(3),
            "heading": ((states.heading_deg + noise[:, 5]) % 360).round(3),
        }
    )


def _format_run_file(spec: RunSpec) -> str:
    rig, (yaw_deg, pitch_deg, roll_deg) = spec.rig, spec.rig.mount_deg
    return f"""{RUN_FILE_HEADER}
simulated = true

[[video]]
file = "{VIDEO_NAME}"
start = "{np.datetime64(spec.journey.start_utc, "ms")}"
time_scale = "utc"
sync_accuracy_s = {rig.sync_accuracy_s}
content = "{rig.content}"

[camera]
calibration = "camera.yaml"
field_of_view_deg = {rig.field_of_view_deg}
mount = {{ yaw_deg = {yaw_deg}, pitch_deg = {pitch_deg}, roll_deg = {roll_deg} }}
{_POSE_AND_ORBIT_TABLES}{_OBSERVATIONS_TABLE * spec.observations}"""
