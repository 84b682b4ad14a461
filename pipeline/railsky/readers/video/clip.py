"""The frame source for a video file or an image directory."""

import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from av.video.codeccontext import VideoCodecContext

from railsky.camera.roi import RegionOfInterest
from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.core.files import read_at_offset
from railsky.readers.video.decoding import IncompleteFrameDetector, create_decoder, decode_packets
from railsky.readers.video.packets import CodecParameters, Packets
from railsky.readers.video.scaling import Scaler
from railsky.readers.video.source import DecodedFrame


@dataclass(frozen=True, eq=False)
class GroupOfPictures:
    """The packets from a keyframe up to the last selected frame, which decode independently of all others."""

    packets: Packets
    frames: IntArray  # indices of the selected frames, increasing
    time_gps_s: FloatArray  # of the selected frames
    image_name: str | None = None  # set for an image directory


@dataclass(frozen=True, eq=False)
class Clip:
    """A `FrameSource` for the frames with indices `frames` of a video file or an image directory."""

    path: Path
    codec_parameters: CodecParameters
    frames: IntArray
    time_gps_s: FloatArray
    groups: tuple[GroupOfPictures, ...]

    def __len__(self) -> int:
        return len(self.frames)

    def read_frames(self, roi: RegionOfInterest, thread_count: int = 1) -> Iterator[DecodedFrame]:
        """Yield the region `roi` of each frame in order. Each thread decodes one group of pictures at a time."""
        if thread_count <= 1:
            decoder = _GroupDecoder(self, roi)
            for group in self.groups:
                yield from decoder.decode_group(group)
            return
        with ThreadPoolExecutor(thread_count) as pool:
            pending: deque[Future[list[DecodedFrame]]] = deque()
            for group in self.groups:
                pending.append(pool.submit(list, _GroupDecoder(self, roi).decode_group(group)))
                if len(pending) > thread_count:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()


class _GroupDecoder:
    """Decodes groups of pictures and propagates damage from reference frames. Not thread-safe."""

    def __init__(self, clip: Clip, roi: RegionOfInterest) -> None:
        self._path, self._parameters = clip.path, clip.codec_parameters
        self._roi, self._scaler = roi, Scaler(clip.codec_parameters, roi)
        self._decoder: VideoCodecContext | None = None

    def decode_group(self, group: GroupOfPictures) -> Iterator[DecodedFrame]:
        packets, is_selected = group.packets, np.isin(group.packets["frame_index"], group.frames)
        # The leading frames of an open GOP lack their references here, and no later frame depends on them.
        propagates_damage = packets["is_reference"] & (packets["timestamp"] >= packets["timestamp"][0])
        has_failed = packets["is_corrupt"].copy()
        has_failed[0] |= not packets["is_keyframe"][0]
        is_pending = (is_selected | propagates_damage) & ~has_failed
        is_needed = (is_selected | packets["is_reference"]) & ~has_failed
        output_queue = deque(sorted(np.flatnonzero(is_selected).tolist(), key=packets["frame_index"].__getitem__))
        times_gps_s = iter(group.time_gps_s.tolist())
        images_rgb: dict[int, ByteArray] = {}

        def pop_frame() -> DecodedFrame:
            index = output_queue.popleft()
            rgb, is_lost = images_rgb.pop(index, None), (has_failed | is_pending)[: index + 1]
            if rgb is None or is_lost[index] or (is_lost & propagates_damage[: index + 1]).any():
                return DecodedFrame(np.zeros((*self._roi.size_px[::-1], 3), np.uint8), True, next(times_gps_s))
            return DecodedFrame(rgb, False, next(times_gps_s))

        decoder, self._decoder = self._decoder or create_decoder(self._parameters), None
        detector = IncompleteFrameDetector() if self._parameters.codec == "hevc" else None
        payloads = _read_verified_payloads(self._path / (group.image_name or ""), packets, is_needed)
        for index, frame in decode_packets(decoder, payloads):
            is_pending[index] = False
            if frame is None or frame.is_corrupt or (frame.width, frame.height) != self._parameters.stored_size_px:
                has_failed[index] = True
            elif is_selected[index]:
                images_rgb[index] = self._scaler.extract_rgb(frame)
            if detector and frame is not None:
                has_failed[index] |= detector.is_incomplete(frame, packets["is_reference"][index])
            # A B-frame is output before its forward reference, which may still turn out to be damaged.
            while output_queue and not is_pending[: output_queue[0] + 1].any():
                yield pop_frame()
        while output_queue:
            yield pop_frame()
        if detector:
            detector.release_frames()
        # A decoder may retain concealed data after an error, so only an error-free one is reused.
        if not (has_failed | is_pending).any():
            self._decoder = decoder


def _read_verified_payloads(path: Path, packets: Packets, is_needed: BoolArray) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open("rb") as file:
            for index in np.flatnonzero(is_needed).tolist():
                payload = read_at_offset(file, packets["offset"][index], packets["size"][index])
                if zlib.crc32(payload) != packets["crc"][index]:
                    raise InputError(path, "changed while it was being read.", "Wait until it is written or copied.")
                yield index, payload
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror}).", "Check the path and its permissions.") from error
