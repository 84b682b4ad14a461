"""Videos of 360-degree cameras, whose frames are presented as those of a virtual upward fisheye."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from railsky.camera.roi import RegionOfInterest
from railsky.camera.virtual_fisheye import VirtualFisheye, get_resampler
from railsky.config.run_file import VideoConfig
from railsky.core.arrays import FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.readers.video.containers import list_candidate_streams
from railsky.readers.video.index import VideoIndex, index_video
from railsky.readers.video.source import DecodedFrame, FrameSource

_MAX_STREAM_OFFSET_S = 0.005


@dataclass(frozen=True, eq=False)
class SideBySideSource:
    """A `FrameSource` that joins two simultaneous streams. A region of interest must span the width of both."""

    left: FrameSource
    right: FrameSource

    @property
    def time_gps_s(self) -> FloatArray:
        return self.left.time_gps_s

    def read_frames(self, roi: RegionOfInterest, thread_count: int = 1) -> Iterator[DecodedFrame]:
        """Yield the joined frames. A frame is damaged if either half is."""
        half_roi = replace(roi, width_px=roi.width_px // 2, size_px=(roi.size_px[0] // 2, roi.size_px[1]))
        halves = (source.read_frames(half_roi, thread_count) for source in (self.left, self.right))
        for left, right in zip(*halves, strict=True):
            rgb, is_damaged = np.hstack([left.rgb, right.rgb]), left.is_damaged or right.is_damaged
            yield DecodedFrame(np.zeros_like(rgb) if is_damaged else rgb, is_damaged, left.time_gps_s)


@dataclass(frozen=True, eq=False)
class VirtualFisheyeSource:
    """A `FrameSource` that resamples the frames of `stored` to `view`."""

    stored: FrameSource
    view: VirtualFisheye

    @property
    def time_gps_s(self) -> FloatArray:
        return self.stored.time_gps_s

    def read_frames(self, roi: RegionOfInterest, thread_count: int = 1) -> Iterator[DecodedFrame]:
        """Yield the region `roi` of each virtual frame."""
        resampler = get_resampler(self.view, roi)
        for frame in self.stored.read_frames(resampler.source_roi, thread_count):
            rgb, is_unseen = resampler.resample_image(frame.rgb), resampler.find_unseen_pixels(frame.rgb)
            yield frame._replace(rgb=rgb, is_unseen=is_unseen)


@dataclass(frozen=True, eq=False)
class PanoramicVideo(VideoIndex):
    """The index of a 360-degree video. Its clips show the stored frames until `view` is set."""

    back_stream: VideoIndex | None = None  # placed to the right of this index's own stream
    view: VirtualFisheye | None = None

    @property
    def size_px(self) -> tuple[int, int]:
        """Width and height of the stored frames, with both streams side by side."""
        width, height = super().size_px
        return (2 * width if self.back_stream else width), height

    @cached_property
    def content_key(self) -> NDArray[np.uint64]:
        """A hash of all bytes that each frame's pixels depend on, shape (frame,)."""
        keys = super().content_key
        return keys * np.uint64(3) + self.back_stream.content_key if self.back_stream else keys

    def get_stored_clip(self, frames: IntArray) -> FrameSource:
        """Return the `frames` as stored, with both streams side by side."""
        clip = super().get_stored_clip(frames)
        return SideBySideSource(clip, self.back_stream.get_stored_clip(frames)) if self.back_stream else clip

    def get_clip(self, frames: IntArray) -> FrameSource:
        """Return the `frames` as the virtual fisheye sees them."""
        stored = self.get_stored_clip(frames)
        return VirtualFisheyeSource(stored, self.view) if self.view else stored


def index_panoramic_video(config: VideoConfig, projection: str | None) -> PanoramicVideo:
    """Index a 360-degree video. Of two dual fisheye streams, `config.stream` or else the first is the front lens."""
    streams = list_candidate_streams(config.file) if config.file.is_file() else []
    if projection != "dual-fisheye" or len(streams) != 2 or config.stream not in (None, *streams):
        return _convert_to_panoramic(index_video(config))
    streams.sort(key=lambda stream: stream != config.stream)
    front, back = (index_video(config.model_copy(update={"stream": stream}), has_one_lens=False) for stream in streams)
    if front.size_px != back.size_px:
        cause = "has streams of {}x{} and {}x{}, which are not two lenses.".format(*front.size_px, *back.size_px)
        raise InputError(config.file, cause, "Export it as equirectangular video with the camera maker's software.")
    frame_counts = len(front.time_gps_s), len(back.time_gps_s)
    if frame_counts[0] != frame_counts[1] or np.abs(front.time_gps_s - back.time_gps_s).max() > _MAX_STREAM_OFFSET_S:
        cause = "has two streams whose frames are not simultaneous ({:,} and {:,} frames).".format(*frame_counts)
        raise InputError(config.file, cause, "Copy it from the camera again, or export it as equirectangular video.")
    return _convert_to_panoramic(replace(front, notes=tuple(dict.fromkeys(front.notes + back.notes))), back)


def _convert_to_panoramic(video: VideoIndex, back_stream: VideoIndex | None = None) -> PanoramicVideo:
    values = {field.name: getattr(video, field.name) for field in fields(video)}
    return PanoramicVideo(**values, back_stream=back_stream)
