"""FFmpeg decoders, configured to be deterministic and to report corrupt frames."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import cast

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.plane import VideoPlane

from railsky.camera.orientation import Orientation
from railsky.core.arrays import ByteArray
from railsky.readers.video.packets import CodecParameters

MAX_PIXELS = 100_000_000


def create_decoder(parameters: CodecParameters, order_only: bool = False) -> VideoCodecContext:
    """Create a single-threaded decoder. With `order_only`, only the order of the output frames is valid."""
    decoder = cast(VideoCodecContext, av.CodecContext.create(parameters.codec, "r"))
    decoder.extradata = parameters.extradata or None
    decoder.width, decoder.height = parameters.stored_size_px
    decoder.reorder_depth = parameters.reorder_depth
    decoder.colorspace, decoder.color_range = parameters.colorspace, parameters.color_range
    if parameters.pixel_format:
        decoder.pix_fmt = parameters.pixel_format
    # With FFmpeg's own threading, error reporting depends on thread timing.
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(2 * MAX_PIXELS)}
    if order_only:
        decoder.options["skip_loop_filter"] = "all"
    elif parameters.codec in ("hevc", "mjpeg"):
        # The H.264 decoder flags concealed frames; these decoders report errors only by raising them.
        decoder.options["err_detect"] = "crccheck+bitstream+buffer+explode"
    return decoder


def decode_packets(
    decoder: VideoCodecContext, payloads: Iterable[tuple[int, bytes]]
) -> Iterator[tuple[int, av.VideoFrame | None]]:
    """Decode (packet index, payload) pairs and yield (packet index, frame) in presentation order.

    A packet that the decoder rejects yields None as its frame immediately.
    """
    for sequence_index, (index, payload) in enumerate(chain(payloads, [(-1, b"")])):
        packet = None
        if index >= 0:
            # FFmpeg reads past the end of a packet, and only its own buffers are padded for that.
            packet = av.Packet(len(payload))
            packet.update(payload)
            packet.pts, packet.is_keyframe = index, sequence_index == 0
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            frames = []
            if packet is not None:
                yield index, None
        yield from ((frame.pts, frame) for frame in frames if frame.pts is not None)
    decoder.flush_buffers()


def get_plane_bytes(plane: VideoPlane, bytes_per_sample: int = 1) -> ByteArray:
    """Return a zero-copy view of `plane`, shape (height, width * bytes_per_sample)."""
    shape = plane.height, plane.width * bytes_per_sample
    return np.ndarray(shape, np.uint8, cast(memoryview, plane), strides=(plane.line_size, 1))


def read_orientation(frame: av.VideoFrame) -> Orientation:
    """Return the display orientation of `frame`, from the container's rotation or an image's EXIF data."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    # Displayed (x, y) = (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)


class IncompleteFrameDetector:
    """Detects H.265 frames that the decoder abandoned without reporting an error.

    The undecoded part keeps the buffer's previous content, such as the sky of an earlier frame. New buffers are zero in
    all planes, which is no valid YUV colour, so the last pixel serves as a sentinel: it is reset to zero before a
    buffer returns to the decoder's pool.
    """

    _MAX_RETAINED_FRAMES = 24  # reference frames that can follow one still in use; the standard's buffer holds 16

    def __init__(self) -> None:
        self._reference_frames: deque[av.VideoFrame] = deque()
        self._keyframes: deque[av.VideoFrame] = deque()  # long-term references in surveillance cameras

    def is_incomplete(self, frame: av.VideoFrame, is_reference: bool) -> bool:
        """Return whether the sentinel of `frame` is still zero. Call this once per decoded frame."""
        is_incomplete = not any(sentinel.any() for sentinel in _get_sentinels(frame))
        if not is_reference:
            _reset_sentinels(frame)
            return is_incomplete
        retained = self._keyframes if frame.key_frame else self._reference_frames
        retained.append(frame)
        if len(retained) > (2 if frame.key_frame else self._MAX_RETAINED_FRAMES):
            _reset_sentinels(retained.popleft())
        return is_incomplete

    def release_frames(self) -> None:
        """Reset the sentinels of all retained frames. Call this after flushing the decoder."""
        for retained in (self._keyframes, self._reference_frames):
            while retained:
                _reset_sentinels(retained.pop())


def _get_sentinels(frame: av.VideoFrame) -> list[ByteArray]:
    """Return views of the bottom-right pixel. Grey and RGB formats get a dummy, because zero is valid black there."""
    if len(frame.planes) == 1 or frame.format.is_rgb:
        return [np.ones(1, np.uint8)]
    sample_bytes = (frame.format.components[0].bits + 7) // 8
    return [get_plane_bytes(plane, sample_bytes)[-1, -sample_bytes:] for plane in frame.planes]


def _reset_sentinels(frame: av.VideoFrame) -> None:
    for sentinel in _get_sentinels(frame):
        sentinel[:] = 0
