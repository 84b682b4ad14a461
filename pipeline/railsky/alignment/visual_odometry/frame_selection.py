"""Selects the frames for the alignment checks within a decoding budget, where the pose log shows most rotation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.ndimage import binary_dilation

from railsky.core.arrays import FloatArray, IntArray
from railsky.readers.video.index import VideoIndex
from railsky.trajectory.motion import Trajectory
from railsky.trajectory.rotations import compute_logged_rotations_deg

MAX_SAMPLE_INTERVAL_S = 4.0
_WINDOW_S = 40.0
_MAX_KEYFRAME_INTERVAL_S = 2.7
_MIN_KEYFRAME_COUNT, _MIN_SAMPLE_COUNT = 8, 16
# Cost is in decoded frames. A survey costs about seven per frame of the video.
_SAMPLE_COST, _MASK_FRAME_COST = 35, 0.3
_BUDGET_PER_FRAME = 0.2
_BUDGET_RANGE = (3600, 9000)
# Baseline between a sample and its flow frame. Skyline corners are more distant than those on a wall.
_BASELINE_M, _MASK_BASELINE_M, _MAX_BASELINE_M = 1.1, 3.0, 4.0
_MAX_FLOW_S = 0.3
_SAMPLES_PER_PASS, _TARGET_FLOW_FRAME_COUNT = 10, 40
_SWAY_WINDOW_COUNT, _SWAY_WINDOW_S, _SWAY_FIRST_S, _SWAY_STEP_S = 3, 14.0, 10.0, 0.085


@dataclass(frozen=True, eq=False)
class SampledFrames:
    """Frame indices of one video file; shape (sample,)."""

    samples: IntArray  # ascending; rotation is measured between neighbours up to MAX_SAMPLE_INTERVAL_S apart
    flow_frames: IntArray  # a frame shortly after each sample, for optical flow; -1 if there is none


def select_frames(videos: Sequence[VideoIndex], trajectory: Trajectory) -> list[SampledFrames]:
    """Return the sampled frames of each video. The budget is divided in proportion to frame count."""
    frame_count = sum(len(video.time_gps_s) for video in videos)
    budget = float(np.clip(_BUDGET_PER_FRAME * frame_count, *_BUDGET_RANGE))
    selections = []
    for video in videos:
        samples = _sample_regularly(video)
        selected = _fit_to_budget(budget * len(video.time_gps_s) / frame_count, samples, video, trajectory)
        if not trajectory.has_heading:
            selected = _cover_every_pass(selected, samples, video, trajectory)
        selections.append(SampledFrames(selected, _select_flow_frames(selected, video, trajectory)))
    return selections


def select_sway_frames(time_gps_s: FloatArray, near_field_gps_s: FloatArray) -> list[IntArray]:
    """Return closely spaced frames from the window with most near-field detections in each third of a file.

    The first of the two batches holds the start of each window, which suffices if sway is visible throughout.
    """
    selected, early = np.zeros((2, len(time_gps_s)), bool)
    for first_s, last_s in pairwise(np.linspace(time_gps_s[0], time_gps_s[-1], _SWAY_WINDOW_COUNT + 1)):
        starts_s = np.arange(first_s, max(last_s - _SWAY_WINDOW_S, first_s) + 1)
        begin, end = np.searchsorted(near_field_gps_s, [starts_s, starts_s + _SWAY_WINDOW_S])
        start_s = starts_s[np.argmax(end - begin)]
        selected |= (start_s <= time_gps_s) & (time_gps_s <= start_s + _SWAY_WINDOW_S)
        early |= (start_s <= time_gps_s) & (time_gps_s <= start_s + _SWAY_FIRST_S)
    frames = np.flatnonzero(selected)[:: max(1, round(_SWAY_STEP_S / np.median(np.diff(time_gps_s))))]
    late = ~early[frames]
    # The batches share their boundary frames, so that no frame pair is lost.
    return [frames[~late], frames[binary_dilation(late)]]


def _sample_regularly(video: VideoIndex) -> IntArray:
    """Return key frames if they are frequent enough, because inter-coded frames lag behind faint sky."""
    time_s = video.time_gps_s - video.time_gps_s[0]
    is_mask = video.config.content == "sky-mask"  # has only edges, which change quickly
    interval_s = float(np.clip(time_s[-1] / 60, 0.5, 1.0 if is_mask else 2.0))
    frames = np.flatnonzero(video.is_keyframe)
    if is_mask or len(frames) < _MIN_KEYFRAME_COUNT or np.median(np.diff(time_s[frames])) > _MAX_KEYFRAME_INTERVAL_S:
        frames, interval_s = np.arange(len(time_s)), interval_s if is_mask else min(2 * interval_s, 2.0)
    return frames[np.unique(np.floor(time_s[frames] / interval_s + 0.01), return_index=True)[1]]


def _fit_to_budget(budget: float, samples: IntArray, video: VideoIndex, trajectory: Trajectory) -> IntArray:
    """Keep the most informative window of each interval. Intervals are shortest at the ends, where drift is largest."""
    since_keyframe = np.arange(len(video.is_keyframe))
    since_keyframe = since_keyframe - np.maximum.accumulate(since_keyframe * video.is_keyframe)
    decoded_count = np.minimum(since_keyframe[samples], np.diff(samples, prepend=0))
    cost = np.sum(_SAMPLE_COST + decoded_count * (_MASK_FRAME_COST if video.config.content == "sky-mask" else 1))
    time_s = video.time_gps_s[samples]
    if cost <= budget or len(samples) <= _MIN_SAMPLE_COUNT:
        return samples
    max_count = max(int(len(samples) * budget / cost), _MIN_SAMPLE_COUNT)
    window = min(int(np.searchsorted(time_s, time_s[0] + _WINDOW_S)), max(max_count // 3, _MIN_SAMPLE_COUNT // 2))
    window = max(window, 2)
    rates_deg_s = np.nan_to_num(
        compute_logged_rotations_deg(trajectory, time_s[:-1], time_s[1:]) / np.diff(time_s)[:, None]
    )
    # A clock error is observable where the angular rate changes. The cap limits outliers in the log.
    rate_change = np.minimum(np.sum(np.diff(rates_deg_s, axis=0) ** 2, axis=1), 0.25)
    window_score = np.convolve(np.pad(rate_change, 1), np.ones(window), "valid")
    uniform = np.linspace(0, 1, max_count // window + 1)
    edges = np.round((uniform + (1 - np.cos(np.pi * uniform)) / 2) / 2 * len(samples)).astype(int)
    selected = np.zeros(len(samples), bool)
    for first, end in pairwise(edges):
        first = min(first, len(samples) - window)
        start = first + int(window_score[first : max(end - window, first) + 1].argmax())
        selected[start : start + window] = True
    return samples[selected]


def _cover_every_pass(selected: IntArray, samples: IntArray, video: VideoIndex, trajectory: Trajectory) -> IntArray:
    """Add samples so that the vehicle's facing can be estimated on every pass."""
    poses = trajectory.interpolate_poses(video.time_gps_s[samples])
    moving = poses.speed_m_s > 2
    for pass_index in np.unique(poses.pass_index[moving]):
        in_pass = samples[moving & (poses.pass_index == pass_index)]
        if np.isin(in_pass, selected).sum() < _SAMPLES_PER_PASS:
            selected = np.union1d(selected, in_pass[np.linspace(0, len(in_pass) - 1, _SAMPLES_PER_PASS).astype(int)])
    return selected


def _select_flow_frames(samples: IntArray, video: VideoIndex, trajectory: Trajectory) -> IntArray:
    time_gps_s, baseline_m = video.time_gps_s, _MASK_BASELINE_M if video.config.content == "sky-mask" else _BASELINE_M
    speed_m_s = trajectory.interpolate_poses(time_gps_s[samples]).speed_m_s
    target_interval_s = np.minimum(baseline_m / np.maximum(speed_m_s, 0.1), _MAX_FLOW_S)
    flow_frames = np.maximum(np.searchsorted(time_gps_s, time_gps_s[samples] + target_interval_s) - 1, samples + 1)
    flow_frames = np.minimum(flow_frames, len(time_gps_s) - 1)
    interval_s = time_gps_s[flow_frames] - time_gps_s[samples]
    usable = (flow_frames > samples) & (interval_s < 2 * _MAX_FLOW_S) & (interval_s * speed_m_s < _MAX_BASELINE_M)
    if trajectory.has_heading:  # then one direction of travel serves the whole run
        usable &= np.cumsum(usable) % max(1, int(usable.sum()) // _TARGET_FLOW_FRAME_COUNT) == 0
    return np.where(usable, flow_frames, -1)
