"""The index of a video: each frame's capture time and the location of its packets."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from railsky.camera.roi import RegionOfInterest
from railsky.config.run_file import VideoConfig
from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import convert_calendar_to_gps_s, format_utc
from railsky.readers.video.clip import Clip, GroupOfPictures
from railsky.readers.video.containers import DemuxedStream, demux_video, has_video_suffix
from railsky.readers.video.encoding import reject_unsupported_encoding
from railsky.readers.video.frame_times import FrameTimes, read_frame_times
from railsky.readers.video.gpmf import read_telemetry
from railsky.readers.video.images import index_images, list_image_names, parse_filename_times
from railsky.readers.video.packets import CodecParameters, Packets, compute_content_keys, find_group_starts
from railsky.readers.video.source import FrameSource

_MIN_IMAGE_COUNT = 10
_GAP_INTERVAL_RATIO = 2.5  # intervals above this multiple of the median are reported as gaps


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """The frames of one [[video]] table, indexed in presentation order."""

    config: VideoConfig
    time_gps_s: FloatArray  # (frame,), increasing
    notes: tuple[str, ...]  # complete sentences on lost or damaged data
    packets: Packets
    codec_parameters: CodecParameters
    image_names: tuple[str, ...] = ()  # file name per packet, for an image directory

    @property
    def size_px(self) -> tuple[int, int]:
        """Width and height after the display rotation."""
        return self.codec_parameters.orientation.transform_size(self.codec_parameters.stored_size_px)

    @cached_property
    def is_keyframe(self) -> BoolArray:
        """Whether each frame is a keyframe, shape (frame,)."""
        return self.packets["is_keyframe"][self._packet_indices]

    @cached_property
    def content_key(self) -> NDArray[np.uint64]:
        """A hash of all bytes that each frame's pixels depend on, shape (frame,)."""
        return compute_content_keys(self.packets, self.codec_parameters)[self._packet_indices]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the coded frames, independent of the file name and the capture times."""
        return hashlib.blake2b(self.content_key.astype("<u8").tobytes(), digest_size=16).hexdigest()

    def get_clip(self, frames: IntArray) -> FrameSource:
        """Return the frames with the strictly increasing indices `frames`, as the run's `CameraRig` describes them."""
        return self.get_stored_clip(frames)

    def get_stored_clip(self, frames: IntArray) -> FrameSource:
        """Return the frames with the strictly increasing indices `frames`, as a player shows them."""
        frames = np.asarray(frames, np.int64)
        if (np.diff(frames, prepend=-1) <= 0).any():
            raise ValueError(f"`frames` must be non-negative and strictly increasing; got {frames}.")
        packet_indices = self._packet_indices[frames]
        starts = self._group_starts[packet_indices]
        groups = tuple(
            GroupOfPictures(
                self.packets[starts[first] : packet_indices[first:end].max() + 1].copy(),
                frames[first:end],
                self.time_gps_s[frames[first:end]],
                self.image_names[starts[first]] if self.image_names else None,
            )
            for first, end in pairwise([*np.flatnonzero(np.diff(starts, prepend=-1)), len(frames)])
        )
        return Clip(self.config.file, self.codec_parameters, frames, self.time_gps_s[frames], groups)

    @cached_property
    def _packet_indices(self) -> IntArray:
        return np.argsort(self.packets["frame_index"], kind="stable")[-len(self.time_gps_s) :]

    @cached_property
    def _group_starts(self) -> IntArray:
        return find_group_starts(self.packets)


def decode_keyframes(videos: Sequence[VideoIndex], roi: RegionOfInterest, count: int) -> Iterator[ByteArray]:
    """Yield the region `roi` of about `count` stored keyframes, spaced evenly over each of `videos`."""
    for video in videos:
        keyframes = np.union1d(np.flatnonzero(video.is_keyframe), [0])
        selected = np.unique(keyframes[np.linspace(0, len(keyframes) - 1, -(-count // len(videos))).astype(int)])
        yield from (frame.rgb for frame in video.get_stored_clip(selected).read_frames(roi))


def is_video_path(path: Path) -> bool:
    """Return whether `path` is a video file or an image directory, based on file names only."""
    return len(list_image_names(path)) >= _MIN_IMAGE_COUNT if path.is_dir() else has_video_suffix(path)


def index_video(table: VideoConfig, has_one_lens: bool = True) -> VideoIndex:
    """Index the video of a [[video]] table in one pass, without decoding it. Raise `InputError` if it is unusable.

    If `has_one_lens`, any other video streams of the file are reported as unused.
    """
    notes: list[str] = []
    if table.file.is_dir():
        if table.stream is not None:
            raise InputError(table.file, "is an image directory and has no streams.", "Remove stream from [[video]].")
        names, times = _read_image_times(table)
        packets, parameters, encoding = index_images(table.file, names)
    else:
        video, names = demux_video(table.file, table.stream), ()
        packets, parameters, encoding = video.packets, video.parameters, video.encoding
        times, notes = _read_video_times(table, video)
        if has_one_lens and video.stream_count > 1:
            usage = f"only stream {video.stream_index} is used"
            notes.append(f"{table.file.name} has {video.stream_count} video streams; {usage}.")
    reject_unsupported_encoding(table.file, encoding, is_mask=table.content == "sky-mask")
    time_gps_s = _compute_time_gps_s(table, times)
    if times.is_absolute and abs(shift_s := time_gps_s[0] - times.seconds[0]) > 0.0005:
        notes.append(f"`start` moves the recorded frame times of {table.file.name} by {shift_s:+.3f} s.")
    notes += _describe_losses(table.file.name, time_gps_s, packets)
    return VideoIndex(table, time_gps_s, tuple(notes), packets, parameters, names)


def _read_image_times(table: VideoConfig) -> tuple[tuple[str, ...], FrameTimes]:
    directory, names = table.file, tuple(list_image_names(table.file))
    if not names:
        raise InputError(directory, "holds no JPEG, PNG, TIFF or BMP images.", "Give the directory of the frames.")
    if table.frame_times is None:
        time_gps_s = parse_filename_times(directory, names, table.time_scale)
        return tuple(names[index] for index in np.argsort(time_gps_s)), FrameTimes(np.sort(time_gps_s), True)
    times = read_frame_times(table.frame_times, table.time_scale)
    if not times.names:
        _check_time_count(table, len(times.seconds), len(names))
    elif missing := set(times.names) - set(names):
        cause = f"names {len(missing):,} images that are not in {directory.name}, such as {min(missing)!r}."
        raise InputError(table.frame_times, cause, "Copy them there, or remove their rows.")
    return times.names or names, times


def _read_video_times(table: VideoConfig, video: DemuxedStream) -> tuple[FrameTimes, list[str]]:
    elapsed_s, intervals_s = video.elapsed_s, np.diff(video.elapsed_s)
    median_interval_s = float(np.median(intervals_s)) if len(intervals_s) else None
    is_truncated = video.declared_duration_s - elapsed_s[-1] > _GAP_INTERVAL_RATIO * (median_interval_s or 0)
    readable = f"only {elapsed_s[-1]:.1f} s of {video.declared_duration_s:.1f} s can be read"
    notes = [f"{table.file.name} is truncated or damaged: {readable}."] if is_truncated else []
    if table.frame_times is None and table.start is None:
        telemetry = read_telemetry(table.file, "Add `start`, the time of the first frame, to its [[video]] table.")
        start_utc, scatter_s = format_utc(telemetry.start_gps_s), telemetry.scatter_s
        notes.append(
            f"{table.file.name} starts at {start_utc} by its GPS telemetry, which scatters by {scatter_s:.2f} s."
        )
        return FrameTimes(telemetry.start_gps_s + elapsed_s, True), notes
    if table.frame_times is None:
        return FrameTimes(elapsed_s, False), notes
    times = read_frame_times(table.frame_times, table.time_scale, median_interval_s)
    if is_truncated and median_interval_s and len(times.seconds) > len(elapsed_s):
        # Rows can be matched to the surviving frames only if regular timestamps reveal how many frames were lost.
        original_indices = np.append(0, np.cumsum(np.round(intervals_s / median_interval_s).astype(int)))
        declared_count = video.declared_duration_s * original_indices[-1] / elapsed_s[-1]
        if abs(declared_count - len(times.seconds)) < 2 and (np.diff(original_indices) > 0).all():
            times = replace(times, seconds=times.seconds[original_indices[original_indices < len(times.seconds)]])
    _check_time_count(table, len(times.seconds), len(elapsed_s))
    return times, notes


def _check_time_count(table: VideoConfig, time_count: int, frame_count: int) -> None:
    if time_count != frame_count:
        raise InputError(
            table.frame_times or table.file,
            f"has {time_count:,} times, but {table.file.name} has {frame_count:,} frames, so they cannot be paired.",
            "Give the file that was written with this video, with one row for each frame.",
        )


def _compute_time_gps_s(table: VideoConfig, times: FrameTimes) -> FloatArray:
    if table.start is None and not times.is_absolute:
        raise InputError(
            table.frame_times or table.file,
            "has times without a date, so the frames cannot be placed on the track.",
            "Add `start`, the date and time of the first frame, to its [[video]] table.",
        )
    start = None if table.start is None else convert_calendar_to_gps_s(np.datetime64(table.start), table.time_scale)
    elapsed_s = (times.seconds - times.seconds[0]) * (1 + table.clock_drift_ppm / 1e6)
    return (times.seconds[0] if start is None else start) + elapsed_s


def _describe_losses(name: str, time_gps_s: FloatArray, packets: Packets) -> list[str]:
    notes, intervals_s = [], np.diff(time_gps_s)
    if len(intervals_s) and (gaps := np.flatnonzero(intervals_s > _GAP_INTERVAL_RATIO * np.median(intervals_s))).size:
        longest = gaps[np.argmax(intervals_s[gaps])]
        notes.append(
            f"{name} has gaps between its frames ({len(gaps):,}); the longest is {intervals_s[longest]:.2f} s "
            f"from {format_utc(time_gps_s[longest])}."
        )
    if (corrupt_frames := packets["frame_index"][packets["is_corrupt"] & (packets["frame_index"] >= 0)]).size:
        first_utc = format_utc(time_gps_s[corrupt_frames.min()])
        notes.append(f"{name} has damaged frames ({len(corrupt_frames):,}), the first at {first_utc}.")
    return notes
