"""Parses the H.264 and H.265 header fields that describe a packet's reference structure, without decoding it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_H264_PROFILES_WITH_CHROMA_FORMAT = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
_START_CODE = b"\0\0\1"
_ZERO_RUN = bytes(8)
# H.264 values of nal_unit_type.
_NON_IDR_SLICE, _IDR_SLICE, _SEQUENCE_PARAMETER_SET = 1, 5, 7


class PacketInfo(NamedTuple):
    """The role of one packet in inter-frame prediction, and whether it is known to be corrupt."""

    is_keyframe: bool
    is_reference: bool = True
    is_corrupt: bool = False


class BitstreamParser:
    """Base parser, for codecs whose headers are not parsed: it trusts the container's keyframe flag."""

    def parse_packet(self, packet: bytes, has_keyframe_flag: bool) -> PacketInfo:
        """Classify `packet`. Parsers are stateful, so call this once per packet in decode order."""
        return PacketInfo(has_keyframe_flag)


def create_bitstream_parser(codec: str, extradata: bytes) -> BitstreamParser:
    """Return a parser for the FFmpeg codec name `codec`, initialised from the stream's `extradata`."""
    parsers = {"h264": _H264Parser, "hevc": _H265Parser}
    return parsers[codec](extradata) if codec in parsers else _JpegParser() if codec == "mjpeg" else BitstreamParser()


class _JpegParser(BitstreamParser):
    def parse_packet(self, packet: bytes, has_keyframe_flag: bool) -> PacketInfo:
        return PacketInfo(is_keyframe=True, is_reference=False)


class _H264Parser(BitstreamParser):
    """Detects lost reference frames, which decoders conceal silently, from gaps in the slices' `frame_num`."""

    def __init__(self, extradata: bytes) -> None:
        is_mp4_format = len(extradata) > 8 and extradata[0] == 1
        self._length_bytes = (extradata[4] & 3) + 1 if is_mp4_format else 0
        self._frame_num_bits = 0  # 0 if gaps in frame_num do not imply a loss
        self._last_reference_frame_num: int | None = None
        with suppress(ValueError):
            for unit in [extradata[8:]] if is_mp4_format else _split_nal_units(extradata, 0):
                if unit[0] & 31 == _SEQUENCE_PARAMETER_SET:
                    self._read_sequence_parameters(_BitReader(unit[1:]))

    def parse_packet(self, packet: bytes, has_keyframe_flag: bool) -> PacketInfo:
        try:
            slices = []
            for unit in _split_nal_units(packet, self._length_bytes):
                if unit[0] & 31 == _SEQUENCE_PARAMETER_SET:
                    self._read_sequence_parameters(_BitReader(unit[1:]))
                elif unit[0] & 31 in (_NON_IDR_SLICE, _IDR_SLICE):
                    slices.append(unit[:16])
            return self._parse_slice_header(slices[0], has_keyframe_flag)
        except ValueError, IndexError:
            return PacketInfo(is_keyframe=False, is_corrupt=True)

    def _parse_slice_header(self, first_slice: bytes, has_keyframe_flag: bool) -> PacketInfo:
        is_idr, is_reference = first_slice[0] & 31 == _IDR_SLICE, bool(first_slice[0] & 0x60)
        bits = _BitReader(first_slice[1:])
        first_macroblock, slice_type, _parameter_set = (bits.read_exp_golomb() for _ in range(3))
        # Containers also flag the start of a gradual decoder refresh, which yields no complete frame.
        is_keyframe = is_idr or (has_keyframe_flag and slice_type % 5 == 2)
        frame_num, last_frame_num = bits.read_bits(self._frame_num_bits), self._last_reference_frame_num
        step = 0 if last_frame_num is None else (frame_num - last_frame_num) % (1 << self._frame_num_bits)
        follows_loss = not is_keyframe and step > 1
        if is_reference:
            self._last_reference_frame_num = frame_num
        return PacketInfo(is_keyframe, is_reference or follows_loss, is_corrupt=follows_loss or first_macroblock != 0)

    def _read_sequence_parameters(self, bits: _BitReader) -> None:
        profile, _constraints_and_level, _identifier = bits.read_bits(8), bits.read_bits(16), bits.read_exp_golomb()
        has_separate_planes = False
        if profile in _H264_PROFILES_WITH_CHROMA_FORMAT:
            is_444 = bits.read_exp_golomb() == 3
            has_separate_planes = is_444 and bool(bits.read_bits(1))
            _luma_depth, _chroma_depth, _lossless = bits.read_exp_golomb(), bits.read_exp_golomb(), bits.read_bits(1)
            for scaling_list in range((12 if is_444 else 8) * bits.read_bits(1)):
                if bits.read_bits(1):
                    _skip_scaling_list(bits, 16 if scaling_list < 6 else 64)
        frame_num_bits, pic_order_cnt_type = bits.read_exp_golomb() + 4, bits.read_exp_golomb()
        if pic_order_cnt_type == 0:
            bits.read_exp_golomb()
        elif pic_order_cnt_type == 1:
            bits.read_bits(1), bits.read_exp_golomb(), bits.read_exp_golomb()
            for _ in range(bits.read_exp_golomb()):
                bits.read_exp_golomb()
        _reference_count, gaps_allowed = bits.read_exp_golomb(), bits.read_bits(1)
        self._frame_num_bits = 0 if gaps_allowed or has_separate_planes or frame_num_bits > 16 else frame_num_bits


class _H265Parser(BitstreamParser):
    def __init__(self, extradata: bytes) -> None:
        is_mp4_format = len(extradata) > 22 and extradata[0] == 1
        self._length_bytes = (extradata[21] & 3) + 1 if is_mp4_format else 0
        # Only frames of the top temporal layer can be skipped; a count of 0 means unspecified.
        self._temporal_layer_count = extradata[21] >> 3 & 7 if is_mp4_format else 0

    def parse_packet(self, packet: bytes, has_keyframe_flag: bool) -> PacketInfo:
        try:
            headers = [(unit[0] >> 1 & 63, unit[1] & 7) for unit in _split_nal_units(packet, self._length_bytes)]
            unit_type, layer = next(header for header in headers if header[0] < 32)
        except ValueError, IndexError, StopIteration:
            return PacketInfo(is_keyframe=False, is_corrupt=True)
        # Types 16 to 21 are random access points; even types up to 14 are sub-layer non-reference frames.
        is_discardable = unit_type <= 14 and unit_type % 2 == 0 and layer == self._temporal_layer_count
        return PacketInfo(is_keyframe=16 <= unit_type <= 21, is_reference=not is_discardable)


def _split_nal_units(packet: bytes, length_bytes: int) -> Iterator[bytes]:
    """Yield the first 512 bytes of each NAL unit, length-prefixed or (if `length_bytes` is 0) in Annex B format."""
    for padded in _split_length_prefixed(packet, length_bytes) if length_bytes else packet.split(_START_CODE)[1:]:
        unit = padded.rstrip(b"\0")
        # Encoders escape zero runs, so this one comes from a storage or copy error. Decoders accept it as data.
        if _ZERO_RUN in unit:
            raise ValueError("a NAL unit contains a run of zero bytes")
        if unit:
            yield unit[:512]


def _split_length_prefixed(packet: bytes, length_bytes: int) -> Iterator[bytes]:
    offset = length_bytes
    while offset < len(packet):
        end = offset + int.from_bytes(packet[offset - length_bytes : offset])
        if end > len(packet):
            raise ValueError("a NAL unit extends past the end of its packet")
        yield packet[offset:end]
        offset = end + length_bytes


class _BitReader:
    """Big-endian bit reader that removes emulation prevention bytes."""

    def __init__(self, escaped: bytes) -> None:
        content = escaped.replace(b"\0\0\3", b"\0\0")
        self._value, self._remaining_bits = int.from_bytes(content), 8 * len(content)

    def read_bits(self, count: int) -> int:
        if count > self._remaining_bits:
            raise ValueError("a NAL unit header is truncated")
        self._remaining_bits -= count
        value, self._value = divmod(self._value, 1 << self._remaining_bits)
        return value

    def read_exp_golomb(self) -> int:
        return self.read_bits(2 * (self._remaining_bits - self._value.bit_length()) + 1) - 1


def _skip_scaling_list(bits: _BitReader, length: int) -> None:
    scale = 8
    for _ in range(length):
        code = bits.read_exp_golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if scale == 0:
            return
