"""The protocol through which mask extraction and alignment read frames."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from railsky.camera.roi import RegionOfInterest
from railsky.core.arrays import BoolArray, ByteArray, FloatArray


class DecodedFrame(NamedTuple):
    """One frame, cropped and resized to a region of interest."""

    rgb: ByteArray  # (height, width, 3); black if damaged, because error concealment invents content
    is_damaged: bool
    time_gps_s: float
    is_unseen: BoolArray | None = None  # (height, width): pixels that are no evidence in this frame; None if none


class FrameSource(Protocol):
    """A selection of frames that is small when pickled and opens its files only when it is read."""

    @property
    def time_gps_s(self) -> FloatArray:
        """Capture times in increasing order, shape (frame,)."""

    def read_frames(self, roi: RegionOfInterest, thread_count: int = 1) -> Iterator[DecodedFrame]:
        """Yield the region `roi` of one frame per entry of `time_gps_s`, damaged frames included.

        A frame's pixels and damage flag depend neither on `thread_count` nor on which other frames are selected.
        """
