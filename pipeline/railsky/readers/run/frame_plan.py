"""Selects the frames that a survey uses: the first in each whole metre travelled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from railsky.core.arrays import FloatArray, IntArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import WEEK_S, format_utc
from railsky.readers.video.index import VideoIndex
from railsky.trajectory.motion import Trajectory
from railsky.trajectory.pose_log import PoseLog

_ROLLOVER_S = 1024 * WEEK_S


@dataclass(frozen=True, eq=False)
class FramePlan:
    """The selected frames in time order; arrays have shape (position,)."""

    video_index: IntArray  # index of the [[video]] table
    frame_index: IntArray
    time_gps_s: FloatArray
    last_gps_s: float  # time of the last frame that has a pose
    findings: tuple[Finding, ...]


def plan_frames(videos: Sequence[VideoIndex], trajectory: Trajectory) -> FramePlan:
    """Select one frame per metre from the frames within the pose log. Where videos overlap, the earlier is used."""
    log, parts, findings, covered_s = trajectory.log, [], [], -np.inf
    for index, video in sorted(enumerate(videos), key=lambda entry: entry[1].time_gps_s[0]):
        time_s, name = video.time_gps_s, video.config.file.name
        has_pose = (time_s >= log.time_gps_s[0] - 1e-4) & (time_s <= log.time_gps_s[-1] + 1e-4)
        if not has_pose.any():
            raise _create_overlap_error(video, log)
        if not has_pose.all():
            message = f"{np.sum(~has_pose):,} frames of {name} lie outside {log.path.name} and were not used."
            findings.append(Finding("video and pose", "note", message))
        is_overlap = has_pose & (time_s <= covered_s + 1e-4)
        if is_overlap.any():
            message = f"{is_overlap.sum():,} frames of {name} overlap an earlier file and count once."
            findings.append(Finding("video files", "note", message))
        frames = np.flatnonzero(has_pose & ~is_overlap)
        parts.append((np.full(len(frames), index), frames, time_s[frames]))
        covered_s = max(covered_s, time_s[has_pose][-1])

    video_indices, frames, time_s = (np.concatenate(column) for column in zip(*parts, strict=True))
    distance_m = trajectory.interpolate_distance_m(time_s)
    if distance_m[-1] - distance_m[0] < 1:
        raise InputError(
            log.path,
            f"shows no travel while the video runs ({format_utc(time_s[0])} to {format_utc(time_s[-1])}).",
            "Check `start` and `time_scale` in run.toml, and that this is the log of that video.",
        )
    selected = np.flatnonzero(np.diff(np.floor(distance_m - distance_m[0]), prepend=-1))
    return FramePlan(video_indices[selected], frames[selected], time_s[selected], float(time_s[-1]), tuple(findings))


def _create_overlap_error(video: VideoIndex, log: PoseLog) -> InputError:
    first_s, last_s = log.time_gps_s[[0, -1]]
    # The range of time shifts that would make the video overlap the log.
    min_shift_s, max_shift_s = first_s - video.time_gps_s[-1], last_s - video.time_gps_s[0]
    shift_s = (min_shift_s + max_shift_s) / 2
    hours, rollovers = round(shift_s / 1800) / 2, round(shift_s / _ROLLOVER_S)
    if rollovers and abs(shift_s - rollovers * _ROLLOVER_S) < WEEK_S:
        fix = "They are 1,024 weeks apart: a receiver missed a GPS week rollover. Correct the wrong date or week."
    elif 0 < abs(hours) <= 14 and min_shift_s <= hours * 3600 <= max_shift_s and video.config.start is not None:
        zone = f"{'-' if hours > 0 else '+'}{int(abs(hours)):02}:{int(abs(hours) % 1 * 60):02}"
        start = video.config.start.isoformat(timespec="milliseconds")
        fix = f'They are {abs(hours):g} hours apart: if the camera kept local time, set start = "{start}{zone}".'
    else:
        fix = "Check the date and time of `start`, both `time_scale` keys, and that this is the log of that video."
    return InputError(
        video.config.file,
        f"runs from {format_utc(video.time_gps_s[0])} to {format_utc(video.time_gps_s[-1])}, but "
        f"{log.path.name} covers "
        f"{format_utc(first_s)} to {format_utc(last_s)}: they do not overlap.",
        fix,
    )
