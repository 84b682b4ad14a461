"""Decodes the sampled frames of a video, and measures rotation, direction of travel and the sun in them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from railsky.alignment.visual_odometry.far_field_rotation import DirectAligner, MotionEstimate, marginalise_cloud_drift
from railsky.alignment.visual_odometry.focus_of_expansion import CornerTracker
from railsky.alignment.visual_odometry.frame_selection import MAX_SAMPLE_INTERVAL_S, SampledFrames
from railsky.alignment.visual_odometry.near_field_rotation import CornerTracks, estimate_rotation_differences
from railsky.alignment.visual_odometry.stereographic import StereographicRemap
from railsky.alignment.visual_odometry.sun_detection import detect_sun
from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.readers.video.index import VideoIndex

_MIN_TEXTURE_FRACTION, _RELIABLE_TEXTURE = 0.11, 3.0
_INTER_FRAME_LAG_S = 0.07  # inter-coded frames lag behind faint gradients, and never lead


@dataclass(frozen=True, eq=False)
class RelativeRotations:
    """Camera-frame rotations between n pairs of frames, at the video's stated times."""

    start_gps_s: FloatArray
    end_gps_s: FloatArray
    rotation_deg: FloatArray  # (n, 3)
    covariance_deg2: FloatArray  # (n, 3, 3)
    has_yaw: BoolArray  # false where only edges matched (the aperture problem)
    is_reliable: BoolArray  # enough texture matched to exclude a chance match
    between_keyframes: bool = False
    is_differential: bool = False  # each row is the rotation of the interval's second half minus that of its first

    @property
    def is_edge_dominated(self) -> bool:
        """Whether most matches are skylines or wires, whose parallax can bias a clock fit."""
        return not self.is_differential and bool(self.has_yaw.sum() < len(self.has_yaw) / 2)

    def select_rows(self, rows: slice) -> RelativeRotations:
        """Return the rotations in `rows`."""
        arrays: dict[str, Any] = {name: x[rows] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(self, **arrays)


@dataclass(frozen=True, eq=False)
class TimedRays:
    """Camera-frame unit rays, and the times of their frames."""

    time_gps_s: FloatArray
    rays: FloatArray  # (n, 3), camera frame


@dataclass(frozen=True, eq=False)
class FlowMagnitudes:
    """Optical flow of near objects between pairs of frames; shape (n,)."""

    start_gps_s: FloatArray
    end_gps_s: FloatArray
    flow_deg: FloatArray


@dataclass(frozen=True, eq=False)
class VideoMeasurements:
    """The visual odometry of one video file."""

    rotations: RelativeRotations
    travel: TimedRays
    sun: TimedRays
    images: dict[float, ByteArray]  # the stereographic images of the samples, by time


class VisualOdometer:
    """Measures videos through `remap` on `thread_count` threads. `up_camera` is the camera-frame ray to the zenith."""

    def __init__(self, remap: StereographicRemap, up_camera: FloatArray, thread_count: int) -> None:
        self._remap, self._tracker, self._aligner = remap, CornerTracker(remap), DirectAligner(remap, up_camera)
        self._thread_count = thread_count

    def _map_in_threads[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with ThreadPoolExecutor(self._thread_count) as pool:
            return list(pool.map(function, list(items)))

    def _decode_images(self, video: VideoIndex, frames: IntArray) -> Iterator[tuple[int, ByteArray, ByteArray]]:
        """Yield the index, decoded image and grey stereographic image of each undamaged frame."""
        decoded_frames = video.get_clip(frames).read_frames(self._remap.roi, self._thread_count)
        for frame, decoded in zip(frames.tolist(), decoded_frames, strict=True):
            if not decoded.is_damaged:
                grey = np.asarray(cv2.cvtColor(decoded.rgb, cv2.COLOR_RGB2GRAY), np.uint8)
                yield frame, decoded.rgb, self._remap.warp_image(grey)

    def _measure_pairs[Result](
        self, video: VideoIndex, frames: IntArray, measure: Callable[[ByteArray, ByteArray], Result]
    ) -> list[tuple[float, float, Result]]:
        """Return start time, end time and `measure` for consecutive frames less than 1 s apart."""
        timed = ((video.time_gps_s[frame], grey) for frame, _, grey in self._decode_images(video, frames))
        pairs = {
            (start_s, end_s): (before, after)
            for (start_s, before), (end_s, after) in pairwise(timed)
            if end_s - start_s < 1
        }
        results = self._map_in_threads(lambda images: measure(*images), pairs.values())
        return [(*span_s, result) for span_s, result in zip(pairs, results, strict=True)]

    def measure_video(self, video: VideoIndex, selection: SampledFrames) -> VideoMeasurements:
        """Measure far-field rotation, direction of travel and the sun in the `selection` of frames."""
        time_s, is_mask = video.time_gps_s, video.config.content == "sky-mask"
        samples = set(selection.samples.tolist())
        sample_time_by_flow_frame = dict(zip(selection.flow_frames.tolist(), time_s[selection.samples], strict=True))
        images: dict[float, ByteArray] = {}
        travel: dict[float, FloatArray | None] = {}
        sun: dict[float, FloatArray | None] = {}
        frames = np.union1d(selection.samples, selection.flow_frames[selection.flow_frames >= 0])
        for frame, rgb, grey in self._decode_images(video, frames):
            if (before_s := sample_time_by_flow_frame.get(frame, np.nan)) in images:
                travel[before_s] = self._tracker.estimate_direction(images[before_s], grey, time_s[frame] - before_s)
            if frame in samples:
                images[time_s[frame]] = grey
                sun[time_s[frame]] = None if is_mask else detect_sun(self._remap, self._remap.warp_image(rgb))
        between_keyframes = not is_mask and not video.is_keyframe[selection.samples].all()
        rotations = self._measure_rotations(images, None, between_keyframes)
        return VideoMeasurements(rotations, _collect_rays(travel), _collect_rays(sun), images)

    def measure_flow(self, video: VideoIndex, frames: IntArray) -> FlowMagnitudes:
        """Measure the near-field flow between consecutive `frames`."""
        return FlowMagnitudes(
            *np.reshape(self._measure_pairs(video, frames, self._tracker.measure_flow_deg), (-1, 3)).T
        )

    def measure_rotation_differences(
        self, video: VideoIndex, batches: list[IntArray], travel_axis: FloatArray, min_count: int
    ) -> RelativeRotations:
        """Measure near-field rotation differences in successive `batches` of frames, until there are `min_count`."""
        tracks: dict[float, CornerTracks] = {}
        for frames in filter(len, batches):
            for start_s, end_s, rays in self._measure_pairs(video, frames, self._tracker.track_corners):
                tracks.setdefault(start_s, CornerTracks(start_s, end_s, *rays))
            differences = estimate_rotation_differences([tracks[start_s] for start_s in sorted(tracks)], travel_axis)
            if len(differences[0]) >= min_count:
                break
        all_true = np.ones(len(differences[0]), bool)
        return RelativeRotations(*differences, has_yaw=all_true, is_reliable=~all_true, is_differential=True)

    def remeasure_rotations(self, measured: VideoMeasurements) -> RelativeRotations:
        """Return the rotations between the frames of `measured`, using only the valid region of this remap.

        Cloud drift is not fitted, because it would absorb the radial error of a wrong lens.
        """
        return self._measure_rotations(measured.images, None, measured.rotations.between_keyframes, fit_drift=False)

    def remeasure_without_static_pattern(self, measured: VideoMeasurements) -> RelativeRotations | None:
        """Measure again with the static pattern subtracted. This is a fallback, as the pattern may be the sky."""
        if not measured.images:
            return None
        pattern = self._aligner.estimate_static_pattern(list(measured.images.values()))
        return self._measure_rotations(measured.images, pattern, measured.rotations.between_keyframes)

    def _measure_rotations(
        self,
        images: dict[float, ByteArray],
        pattern: FloatArray | None,
        between_keyframes: bool,
        fit_drift: bool = True,
    ) -> RelativeRotations:
        times_s = np.array(list(images))
        windows = np.split(times_s, np.flatnonzero(np.diff(times_s) > MAX_SAMPLE_INTERVAL_S) + 1)
        by_window = self._map_in_threads(
            lambda window: self._align_sequence({time_s: images[time_s] for time_s in window}, pattern), windows
        )
        estimates = {span_s: estimate for window in by_window for span_s, estimate in window.items()}
        start_s, end_s = np.array(list(estimates)).reshape(-1, 2).T - _INTER_FRAME_LAG_S * between_keyframes
        support, texture = np.reshape([(e.support, e.texture) for e in estimates.values()], (-1, 2)).T
        rotations = marginalise_cloud_drift(list(estimates.values()), end_s - start_s, fit_drift)
        has_yaw = texture > _MIN_TEXTURE_FRACTION * support
        is_reliable = has_yaw & (texture > _RELIABLE_TEXTURE)
        return RelativeRotations(start_s, end_s, *rotations, has_yaw, is_reliable, between_keyframes)

    def _align_sequence(
        self, images: dict[float, ByteArray], pattern: FloatArray | None
    ) -> dict[tuple[float, float], MotionEstimate]:
        """Align consecutive frames, starting each search from the previous rate of rotation."""
        estimates: dict[tuple[float, float], MotionEstimate] = {}
        rate: FloatArray = np.zeros(5)
        pyramids = ((time_s, self._aligner.build_pyramid(grey, pattern)) for time_s, grey in images.items())
        for (before_s, before), (after_s, after) in pairwise(pyramids):
            interval_s, estimate = after_s - before_s, None
            # Identical frames are a freeze, not a measurement of zero rotation.
            if not np.array_equal(images[before_s], images[after_s]):
                estimate = self._aligner.estimate_motion(before, after, rate * interval_s)
            if estimate:
                estimates[before_s, after_s] = estimate
            rate = estimate.motion / interval_s if estimate else np.zeros(5)
        return estimates


def _collect_rays(rays: dict[float, FloatArray | None]) -> TimedRays:
    found = {time_s: ray for time_s, ray in rays.items() if ray is not None}
    return TimedRays(np.array(list(found), float), np.array(list(found.values()), float).reshape(-1, 3))
