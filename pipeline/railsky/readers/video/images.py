"""Reads an image directory as a video: each file is one packet, and its name may contain its capture time."""

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from railsky.camera.orientation import Orientation
from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.core.files import read_bytes
from railsky.geodesy.time_scales import TimeScale, convert_calendar_to_gps_s
from railsky.readers.video.decoding import create_decoder, decode_packets, read_orientation
from railsky.readers.video.encoding import PixelEncoding
from railsky.readers.video.packets import PACKET, CodecParameters, Packets

_IMAGE_LIMIT_MB = 400

_CODECS = {".jpg": "mjpeg", ".jpeg": "mjpeg", ".png": "png", ".tif": "tiff", ".tiff": "tiff", ".bmp": "bmp"}
_CALENDAR_TIMESTAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_.T ]?(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
    r"(?:[.,](\d+)|[-_]?(\d{3}|\d{6}|\d{9}))?(?!\d)"
)
_UNIX_TIMESTAMP = re.compile(r"(?<![\d.])(1\d{9})(?:[.,](\d+)|[-_]?(\d{3}|\d{6}|\d{9}))?(?!\d)")
_MIN_INTERVAL_S = 0.002
_NAMES_FIX = "Name each image by its time, like 20240131_101500.250.jpg or 1706696100.250.jpg, or give frame_times."


def list_directory(directory: Path) -> list[Path]:
    """Return the non-hidden entries of `directory` in natural sort order, as cameras number their files."""
    try:
        paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(directory, f"cannot be read ({error.strerror}).", "Check its permissions.") from error
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def list_image_names(directory: Path) -> list[str]:
    """Return the names of the supported images in `directory`, in natural sort order."""
    return [path.name for path in list_directory(directory) if path.suffix.lower() in _CODECS]


def parse_filename_times(directory: Path, names: Sequence[str], time_scale: TimeScale) -> FloatArray:
    """Parse the capture time in each of `names` and return GPS seconds, shape (image,)."""
    timestamps = [_parse_timestamp(name) for name in names]
    if None in timestamps:
        raise InputError(directory, f"has no timestamp in the name {names[timestamps.index(None)]}.", _NAMES_FIX)
    time_gps_s = convert_calendar_to_gps_s(np.array(timestamps, "datetime64[us]"), time_scale)
    order = np.argsort(time_gps_s, kind="stable")
    # This also detects a frame counter after the seconds, which would be parsed as milliseconds.
    if (too_close := np.flatnonzero(np.diff(time_gps_s[order]) < _MIN_INTERVAL_S)).size:
        first, second = (names[index] for index in order[too_close[0] :][:2])
        raise InputError(directory, f"has {first} and {second}, whose timestamps are less than 2 ms apart.", _NAMES_FIX)
    return time_gps_s


def _parse_timestamp(name: str) -> datetime | None:
    with suppress(ValueError):
        if match := _CALENDAR_TIMESTAMP.search(name):
            year, month, day, hour, minute, second = map(int, match.groups()[:6])
            whole_seconds = datetime(year, month, day, hour, minute, second)
        elif match := _UNIX_TIMESTAMP.search(name):
            whole_seconds = datetime(1970, 1, 1) + timedelta(seconds=int(match[1]))
        else:
            return None
        return whole_seconds + timedelta(seconds=float("0." + (match.groups()[-2] or match.groups()[-1] or "0")))
    return None


def index_images(directory: Path, names: Sequence[str]) -> tuple[Packets, CodecParameters, PixelEncoding]:
    """Build the packet table. Size, orientation and encoding come from the first image that decodes."""
    codecs = {_CODECS[Path(name).suffix.lower()] for name in names}
    if len(codecs) > 1:
        raise InputError(directory, "holds images of several formats.", "Keep only the frames in it, in one format.")
    packets, parameters = np.zeros(len(names), PACKET), CodecParameters(codecs.pop(), (0, 0), Orientation())
    encoding = PixelEncoding()
    for index, name in enumerate(names):
        content = read_bytes(directory / name, _IMAGE_LIMIT_MB)
        packets[index] = 0, len(content), zlib.crc32(content), index, index, True, False, not content
        if content and parameters.stored_size_px == (0, 0):
            decoder = create_decoder(parameters)
            for _, frame in decode_packets(decoder, [(0, content)]):
                if frame is not None:
                    encoding = PixelEncoding(decoder.sample_aspect_ratio, frame.color_trc)
                    parameters = CodecParameters(parameters.codec, (frame.width, frame.height), read_orientation(frame))
    if parameters.stored_size_px == (0, 0):
        raise InputError(directory, "holds no image that can be decoded.", "Copy the images again.")
    return packets, parameters, encoding
