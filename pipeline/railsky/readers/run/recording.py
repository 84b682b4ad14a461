"""Opens all files of a run."""

from dataclasses import dataclass, replace
from pathlib import Path

from railsky.camera.rig import CameraRig
from railsky.config.run_file import RunFile, read_run_file
from railsky.core.diagnostics import Finding
from railsky.core.errors import ErrorCollector, InputError
from railsky.gnss.observations import Observations
from railsky.gnss.orbits import Orbits
from railsky.readers.gnss.observation_files import read_observations
from railsky.readers.gnss.orbit_files import read_orbits
from railsky.readers.pose.files import read_pose
from railsky.readers.run.camera import open_camera
from railsky.readers.run.frame_plan import FramePlan, plan_frames
from railsky.readers.video.index import VideoIndex, index_video
from railsky.readers.video.panoramic import PanoramicVideo, index_panoramic_video
from railsky.trajectory.motion import Trajectory, build_trajectory


@dataclass(frozen=True, eq=False)
class Recording:
    """The parsed inputs of one run, with the findings from reading them."""

    run: RunFile
    videos: tuple[VideoIndex, ...]
    camera: CameraRig
    trajectory: Trajectory
    frame_plan: FramePlan
    orbits: Orbits | None
    observations: Observations | None
    findings: tuple[Finding, ...]


def open_recording(path: Path) -> Recording:
    """Read every file of the run at `path`. Independent input errors are collected and raised together."""
    run, collector = read_run_file(path), ErrorCollector()
    videos: list[VideoIndex] = []
    trajectory = plan = orbits = observations = None
    for config in run.video:
        with collector.collect():
            videos.append(
                index_panoramic_video(config, run.camera.projection) if run.camera.is_panoramic else index_video(config)
            )
    with collector.collect():
        video_spans_gps_s = [(video.time_gps_s[0], video.time_gps_s[-1]) for video in videos]
        log = read_pose(run.pose, video_spans_gps_s)
        # A camera levels by its accelerometer, which curves mislead, so its tilt is unknown rather than zero.
        trajectory = build_trajectory(
            replace(log, roll_deg=None, pitch_deg=None) if run.camera.horizon_levelled else log
        )
    if len(videos) == len(run.video):
        with collector.collect():
            camera, findings = open_camera(run, videos)
        if trajectory:
            with collector.collect():
                plan = plan_frames(videos, trajectory)
    if run.observations.files and not run.orbits.files:
        cause = "names observations but no orbits, so the directions of the measured signals are unknown."
        collector.errors.append(InputError(run.path, cause, "Add that day's navigation file to [orbits] files."))
    if trajectory:
        start_s, end_s = (plan.time_gps_s if plan else trajectory.log.time_gps_s)[[0, -1]]
        with collector.collect():
            orbits = read_orbits(run.orbits.files, start_s, end_s) if run.orbits.files else None
        with collector.collect():
            files = run.observations.files
            observations = read_observations(files, start_s, end_s) if files else None
    collector.raise_if_errors()
    assert trajectory
    assert plan
    videos = [replace(video, view=camera.view) if isinstance(video, PanoramicVideo) else video for video in videos]

    notes = {
        "video files": [note for video in videos for note in video.notes],
        "observations": observations.notes if observations else (),
        "pose log": trajectory.log.notes,
        "orbits": orbits.notes if orbits else ["No orbit files were given, so there are no figures at survey time."],
    }
    findings += [*plan.findings, *(Finding(check, "note", note) for check in notes for note in notes[check])]
    return Recording(run, tuple(videos), camera, trajectory, plan, orbits, observations, tuple(findings))
