"""Demultiplexes an MP4, MKV or AVI file in one pass, so that workers can read packets without parsing the container."""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, cast

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from scipy.ndimage import maximum_filter1d

from railsky.camera.orientation import Orientation
from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.core.files import read_at_offset
from railsky.readers.video.bitstream import create_bitstream_parser
from railsky.readers.video.decoding import MAX_PIXELS, create_decoder, decode_packets, read_orientation
from railsky.readers.video.encoding import PixelEncoding
from railsky.readers.video.packets import PACKET, CodecParameters, Packets

MAX_FRAMES = 20_000_000  # a week at 30 frames a second
MAX_KEY_FRAME_GAP = 20_000

# Other formats are not opened, because playlists among them would read other files or the network.
_CONTAINERS = "mov,matroska,avi"
_MAX_REORDER_DEPTH = 32
_MAX_BLOCK_HEADER_BYTES = 12  # Matroska reports the offset of a block, whose payload follows its header
_ZEROS = bytes(64)  # longer than any alignment padding
_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".insv", ".lrv", ".360"}
_MIN_AREA_FRACTION = 0.25  # of the largest stream's pixel count; smaller streams are previews
_OTHER_CHUNK = re.compile(rb"\d\d(wb|tx|pc|sb|ix)|ix\d\d|idx1|JUNK|JUNQ")
_VIDEO_CHUNK = re.compile(rb"\d\dd[bc]")
_REMUX_FIX = "Copy it into a new file with `ffmpeg -i FILE -c copy new.mkv`, and check the time of its first frame."


@dataclass(frozen=True, eq=False)
class DemuxedStream:
    """The packet table and metadata of one video stream."""

    packets: Packets
    parameters: CodecParameters
    elapsed_s: FloatArray  # per frame, since the first frame
    declared_duration_s: float  # duration in the file's metadata; 0 if absent
    encoding: PixelEncoding
    stream_index: int  # among the file's video streams
    stream_count: int


def has_video_suffix(path: Path) -> bool:
    """Return whether `path` has the suffix of a supported container and is not hidden."""
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def demux_video(path: Path, stream_index: int | None = None) -> DemuxedStream:
    """Build the packet table of the video stream `stream_index`, counted from 0. None selects the only main stream."""
    try:
        with open_container(path) as container, path.open("rb") as file:
            selected_index = _select_stream(container, path, stream_index)
            stream, stream_count = container.streams.video[selected_index], len(container.streams.video)
            parameters = _read_codec_parameters(stream, path)
            is_avi, index_entry_count = container.format.name == "avi", len(stream.index_entries)
            packets = _build_packet_table(stream, file)
            if is_avi and len(packets) != index_entry_count:
                packets = packets[: _count_contiguous_avi_packets(packets, file, stream_count == 1)]
            first_frame = _decode_first_frame(packets, file, selected_index)
            parameters = replace(parameters, orientation=read_orientation(first_frame))
            encoding = PixelEncoding(stream.sample_aspect_ratio, stream.codec_context.color_trc)
            if encoding.is_standard_range:
                encoding = replace(encoding, transfer=first_frame.color_trc)
            if is_avi and parameters.reorder_depth:
                _reorder_timestamps(packets, parameters, file)
            time_base_s, duration_s = float(stream.time_base or 0), _read_declared_duration_s(container, stream)
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror}).", "Check the path and its permissions.") from error
    timestamps = _assign_frame_indices(packets, path)
    elapsed_s = (timestamps - timestamps[0]) * time_base_s
    return DemuxedStream(packets, parameters, elapsed_s, duration_s, encoding, selected_index, stream_count)


def open_container(path: Path) -> InputContainer:
    """Open the video file `path` for demultiplexing. Raise `InputError` if its format is not supported."""
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
    try:
        return av.open(f"file:{path}", container_options=options)
    except FileNotFoundError, PermissionError:
        raise
    except av.FFmpegError as error:
        with path.open("rb") as file:
            if file.read(8)[4:] == b"ftyp":
                raise InputError(
                    path,
                    "is an MP4 file without a readable index, which holds the frame times: it is truncated or damaged.",
                    "Copy it from the camera again, or repair it with untrunc. MKV recordings survive being cut off.",
                ) from error
        raise InputError(path, "is not an MP4, MOV, MKV or AVI video that can be opened.", _REMUX_FIX) from error


def list_candidate_streams(path: Path) -> list[int]:
    """Return the video streams of `path`, counted from 0, that could be the sky video; none if it cannot be opened."""
    with suppress(InputError, OSError), open_container(path) as container:
        return _find_candidate_streams(container)
    return []


def _find_candidate_streams(container: InputContainer) -> list[int]:
    """Return the indices of the video streams that are neither cover images nor previews."""
    pixel_counts = {
        index: stream.codec_context.width * stream.codec_context.height
        for index, stream in enumerate(container.streams.video)
        if stream.codec_context and stream.codec_context.width and not stream.disposition & Disposition.attached_pic
    }
    return [index for index, count in pixel_counts.items() if count >= _MIN_AREA_FRACTION * max(pixel_counts.values())]


def _select_stream(container: InputContainer, path: Path, stream_index: int | None) -> int:
    candidates = _find_candidate_streams(container)
    if not candidates:
        raise InputError(path, "holds no video that can be decoded.", "Give H.264, H.265 or MJPEG video.")
    if stream_index is None and len(candidates) == 1:
        return candidates[0]
    codecs = {index: stream.codec_context for index, stream in enumerate(container.streams.video)}
    sizes = {index: f"{codec.width}x{codec.height}" for index, codec in codecs.items() if codec and codec.width}
    if stream_index in sizes:
        return stream_index
    listing = ", ".join(f"{index} ({size})" for index, size in sizes.items())
    problem = "and any of them could show the sky" if stream_index is None else f"but stream = {stream_index}"
    raise InputError(
        path,
        f"has the video streams {listing}, {problem}.",
        f"Select the upward one in its [[video]] table, such as stream = {candidates[0]}. "
        f"`ffplay -vst v:{candidates[0]} FILE` shows that stream. "
        'For the two lenses of a 360-degree camera, set projection = "dual-fisheye" in [camera] instead.',
    )


def _read_codec_parameters(stream: VideoStream, path: Path) -> CodecParameters:
    codec = stream.codec_context
    if codec.width * codec.height > MAX_PIXELS:
        cause = f"has frames of {codec.width}x{codec.height}, over the limit of {MAX_PIXELS // 10**6} megapixels."
        raise InputError(path, cause, "Scale the video down.")
    size_px, pixel_settings = (codec.width, codec.height), (codec.colorspace, codec.color_range, codec.pix_fmt)
    extradata = codec.extradata or b""
    return CodecParameters(codec.name, size_px, Orientation(), extradata, codec.reorder_depth, *pixel_settings)


def _read_declared_duration_s(container: InputContainer, stream: VideoStream) -> float:
    if container.format.name == "avi":
        return float(stream.frames * (stream.time_base or 0))
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    # Matroska states only the duration of the whole file, and audio may outlast the video by a second.
    end_s = (container.duration or 0) / av.time_base - (1 if len(container.streams) > 1 else 0)
    return max(end_s - float((stream.start_time or 0) * (stream.time_base or 0)), 0)


def _build_packet_table(stream: VideoStream, file: BinaryIO) -> Packets:
    rows = np.fromiter(_read_packet_rows(stream, file), [*PACKET.descr, ("ends_in_zeros", "?")])
    # Some cameras pad most packets with zeros. In any other file, trailing zeros indicate data loss.
    if stream.codec_context.name in ("h264", "hevc", "mjpeg") and 2 * rows["ends_in_zeros"].sum() < len(rows):
        rows["is_corrupt"] |= rows["ends_in_zeros"]
    return rows[list(PACKET.names or ())].astype(PACKET)


def _read_packet_rows(stream: VideoStream, file: BinaryIO) -> Iterator[tuple[int, ...]]:
    container, codec = cast(InputContainer, stream.container), stream.codec_context
    parser, uses_dts = create_bitstream_parser(codec.name, codec.extradata or b""), container.format.name == "avi"
    # An error marks the end of the readable data; the index reports the loss.
    with suppress(av.FFmpegError, IndexError):
        for packet_index, packet in enumerate(container.demux(stream)):
            if packet_index > MAX_FRAMES:
                raise InputError(file.name, f"has more than {MAX_FRAMES:,} frames.", "Split it into several files.")
            timestamp = packet.dts if uses_dts or packet.pts is None else packet.pts
            if not packet.size or timestamp is None:
                continue
            payload = bytes(packet)
            offset = _find_payload_offset(payload, packet.pos or 0, file)
            is_keyframe, is_reference, is_corrupt = parser.parse_packet(payload, packet.is_keyframe)
            flags = is_keyframe, is_reference, is_corrupt or packet.is_corrupt or offset < 0, payload.endswith(_ZEROS)
            yield max(offset, 0), packet.size, zlib.crc32(payload), timestamp, -1 if packet.is_discard else 0, *flags


def _find_payload_offset(payload: bytes, block_offset: int, file: BinaryIO) -> int:
    """Return the file offset of `payload`, which starts at or just after `block_offset`; -1 if it is not found."""
    head = payload[:64]
    shift = read_at_offset(file, max(block_offset, 0), len(head) + _MAX_BLOCK_HEADER_BYTES).find(head)
    return block_offset + shift if shift >= 0 else -1


def _read_payloads(packets: Packets, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    for index in np.flatnonzero(~packets["is_corrupt"]).tolist():
        yield index, read_at_offset(file, packets["offset"][index], packets["size"][index])


def _decode_first_frame(packets: Packets, file: BinaryIO, stream_index: int) -> av.VideoFrame:
    """Decode the first keyframe, which verifies the codec. PyAV exposes rotation metadata only on decoded frames."""
    with open_container(Path(file.name)) as container:
        decoder = container.streams.video[stream_index].codec_context
        decoder.thread_count = 1
        for _, frame in decode_packets(decoder, _read_payloads(packets[packets["is_keyframe"]][:50], file)):
            if frame is not None:
                return frame
        raise InputError(file.name, f"has no {decoder.name} frame that can be decoded.", _REMUX_FIX)


def _reorder_timestamps(packets: Packets, parameters: CodecParameters, file: BinaryIO) -> None:
    """Convert AVI's decode-order timestamps to presentation order in place, which requires decoding the stream."""
    decoder = create_decoder(parameters, order_only=True)
    decoded = decode_packets(decoder, _read_payloads(packets, file))
    output_order = [index for index, frame in decoded if frame is not None]
    decode_order, timestamps = np.sort(output_order), packets["timestamp"].copy()
    packets["timestamp"][output_order] = timestamps[decode_order]
    is_lost = ~np.isin(np.arange(len(packets)), output_order)
    packets["is_corrupt"] |= is_lost
    # Near a lost frame or an empty chunk, the presentation times of the other frames are ambiguous.
    intervals = np.diff(timestamps, prepend=timestamps[0])
    max_shift = np.abs(decode_order - output_order).max(initial=0)
    is_ambiguous = maximum_filter1d(is_lost | (intervals > np.median(intervals)), 2 * max_shift + 1)
    packets["frame_index"][is_ambiguous & ~packets["is_keyframe"] & ~is_lost] = -1


def _assign_frame_indices(packets: Packets, path: Path) -> FloatArray:
    """Fill the column `frame_index` and return each frame's timestamp. Of duplicate timestamps, the first is kept."""
    visible = np.flatnonzero(packets["frame_index"] == 0)
    timestamps, first_indices = np.unique(packets["timestamp"][visible], return_index=True)
    if not len(timestamps):
        raise InputError(path, "has no frames.", "Check that it is the right file.")
    if (out_of_order := np.flatnonzero(first_indices < np.maximum.accumulate(first_indices) - _MAX_REORDER_DEPTH)).size:
        raise InputError(
            path,
            f"has non-monotonic timestamps near frame {out_of_order[0]}, so its frame times are ambiguous.",
            "Cut the video there, and give each part its own [[video]] table and start.",
        )
    if np.diff(np.flatnonzero(packets["is_keyframe"]), append=len(packets)).max() > MAX_KEY_FRAME_GAP:
        raise InputError(
            path,
            f"has more than {MAX_KEY_FRAME_GAP:,} frames between keyframes, so it cannot be read in chunks.",
            "Encode it again: `ffmpeg -i FILE -fps_mode passthrough -g 60 -crf 18 new.mkv`.",
        )
    packets["frame_index"] = -1
    packets["frame_index"][visible[first_indices]] = np.arange(len(timestamps))
    return timestamps.astype(float)


def _count_contiguous_avi_packets(packets: Packets, file: BinaryIO, is_only_video_stream: bool) -> int:
    """Return the number of leading packets that have only well-formed RIFF chunks between them.

    AVI derives time from the chunk count, so one undetected lost chunk would make all later frames early.
    """
    offsets, sizes = packets["offset"].tolist(), packets["size"].tolist()
    for index in range(1, len(packets)):
        offset = offsets[index - 1] + sizes[index - 1]
        while (offset := offset + offset % 2) < offsets[index] - 8:
            header = read_at_offset(file, offset, 8)
            tag, size = header[:4], int.from_bytes(header[4:], "little")
            if tag in (b"RIFF", b"LIST"):
                offset += 12
            elif _OTHER_CHUNK.fullmatch(tag) or (_VIDEO_CHUNK.fullmatch(tag) and not (size and is_only_video_stream)):
                offset += 8 + size
            else:
                return index
        if offset != offsets[index] - 8:
            return index
    return len(packets)
