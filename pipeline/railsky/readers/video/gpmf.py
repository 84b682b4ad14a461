"""Reads the GNSS samples in a GoPro video's GPMF telemetry track, and from them the time of its frames.

The format is GoPro's key-length-value encoding, described at https://github.com/gopro/gpmf-parser.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import av
import numpy as np

from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import convert_calendar_to_gps_s
from railsky.readers.video.containers import open_container

SAMPLE = np.dtype([(name, float) for name in ("video_s", "lat_deg", "lon_deg", "height_m", "dop", "fix_dimension")])
_HEADER = struct.Struct(">4scBH")  # key, type, bytes per sample, sample count
_NUMBER_TYPES = {b"s": ">i2", b"S": ">u2", b"l": ">i4", b"L": ">u4", b"f": ">f4", b"J": ">u8"}
_GPS9_SAMPLE = np.dtype([("integers", ">i4", 7), ("shorts", ">u2", 2)])
_GPS9_EPOCH = np.datetime64("2000-01-01", "us")
_FRAME_RATE_KEYS = (b"SHUT", b"CORI")  # streams with one sample for each frame
_MIN_PAYLOAD_COUNT = 3
_MAX_RESIDUAL_S, _MIN_INLIER_FRACTION = 0.3, 0.8

Stream = dict[bytes, tuple[bytes, bytes]]  # type and value by key


@dataclass(frozen=True, eq=False)
class Telemetry:
    """The GNSS data of one GoPro video."""

    start_gps_s: float  # time of the first frame
    scatter_s: float  # root mean square by which the payloads differ on `start_gps_s`
    samples: np.ndarray  # of SAMPLE; video_s counts from the first frame


def read_telemetry(path: Path, fix: str) -> Telemetry:
    """Read the telemetry of the video `path`. Raise an InputError with `fix` unless its GNSS times are consistent."""
    payloads, offsets_s = [], []
    for start_s, duration_s, content in _read_payloads(path):
        # A damaged payload is left out, which leaves a gap in the positions.
        with suppress(KeyError, ValueError, IndexError, OverflowError):
            samples, first_gps_s = _parse_payload(content, start_s, duration_s)
            # Without a fix, the time is that of the camera's own clock.
            offsets_s += [first_gps_s - samples["video_s"][0]] if samples["fix_dimension"][0] >= 2 else []
            payloads.append(samples)
    if len(offsets_s) < _MIN_PAYLOAD_COUNT:
        raise InputError(path, f"has under {_MIN_PAYLOAD_COUNT} s of GoPro telemetry with a GPS fix.", fix)
    for samples, following in pairwise(payloads):
        first_s, last_s = samples["video_s"][[0, -1]]
        if last_s >= (next_s := following["video_s"][0]) > first_s:
            samples["video_s"] = np.linspace(first_s, next_s, len(samples), endpoint=False)
    # The median, because the first payload's time can be a second early.
    start_gps_s = float(np.median(offsets_s))
    residuals_s = np.subtract(offsets_s, start_gps_s)
    is_inlier = np.abs(residuals_s) < _MAX_RESIDUAL_S
    if is_inlier.mean() < _MIN_INLIER_FRACTION:
        cause = (
            f"has GPS times that depart from its frame times by {np.ptp(residuals_s):.1f} s: it is a time-lapse or was "
            "edited, or the camera updated its leap seconds."
        )
        raise InputError(path, cause, fix)
    return Telemetry(start_gps_s, float(np.sqrt(np.mean(residuals_s[is_inlier] ** 2))), np.concatenate(payloads))


def _read_payloads(path: Path) -> Iterator[tuple[float, float, bytes]]:
    """Yield each payload's start in seconds from the first frame, its duration and its content."""
    with open_container(path) as container, suppress(av.FFmpegError):
        video = container.streams.video[0] if container.streams.video else None
        origin_s = float((video.start_time or 0) * (video.time_base or 0)) if video else 0.0
        for packet in container.demux(*container.streams.data) if container.streams.data else ():
            if packet.pts is not None and (content := bytes(packet)).startswith(b"DEVC"):
                time_base_s = float(packet.time_base or 0)
                yield packet.pts * time_base_s - origin_s, (packet.duration or 0) * time_base_s, content


def _split_entries(content: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield the key, type and value of each entry at one level of nesting."""
    offset = 0
    while offset + _HEADER.size <= len(content):
        key, value_type, sample_size, sample_count = _HEADER.unpack_from(content, offset)
        start, size = offset + _HEADER.size, sample_size * sample_count
        yield key, value_type, content[start : start + size]
        offset = start + size + -size % 4


def _parse_payload(content: bytes, start_s: float, duration_s: float) -> tuple[np.ndarray, float]:
    """Return the GNSS samples of one payload, and the GPS time of the first."""
    streams: list[Stream] = [
        {key: (value_type, value) for key, value_type, value in _split_entries(stream)}
        for device_key, _, device in _split_entries(content)
        for stream_key, _, stream in (_split_entries(device) if device_key == b"DEVC" else ())
        if stream_key == b"STRM"
    ]
    gnss = [stream for key in (b"GPS9", b"GPS5") for stream in streams if key in stream][0]  # noqa: RUF015
    if b"GPS9" in gnss:
        packed = np.frombuffer(gnss[b"GPS9"][1], _GPS9_SAMPLE)
        values = np.hstack([packed["integers"], packed["shorts"]]) / _parse_numbers(gnss, b"SCAL")
        days, seconds, dop, fix_dimension = values[:, 5:].T
        first_utc = _GPS9_EPOCH + np.timedelta64(round((days[0] * 86_400 + seconds[0]) * 1e6), "us")
    else:
        values = _parse_numbers(gnss, b"GPS5").reshape(-1, 5) / _parse_numbers(gnss, b"SCAL")
        dop, fix_dimension = _parse_numbers(gnss, b"GPSP") / 100, _parse_numbers(gnss, b"GPSF")
        first_utc = np.datetime64(datetime.strptime(gnss[b"GPSU"][1].decode(), "%y%m%d%H%M%S.%f"))
    # STMP is the camera's microsecond clock at the first sample of each stream. Older cameras have none.
    frame_streams = [stream for stream in streams if b"STMP" in stream and stream.keys() & _FRAME_RATE_KEYS]
    if frame_streams and b"STMP" in gnss:
        start_s += (_parse_numbers(gnss, b"STMP")[0] - _parse_numbers(frame_streams[0], b"STMP")[0]) / 1e6
    samples = np.empty(len(values), SAMPLE)
    samples["video_s"] = start_s + np.arange(len(values)) * duration_s / max(len(values), 1)
    samples["lat_deg"], samples["lon_deg"], samples["height_m"] = values[:, :3].T
    samples["dop"], samples["fix_dimension"] = dop, fix_dimension
    return samples, float(convert_calendar_to_gps_s(first_utc, "utc"))


def _parse_numbers(stream: Stream, key: bytes) -> FloatArray:
    value_type, value = stream[key]
    return np.frombuffer(value, _NUMBER_TYPES[value_type]).astype(float)
