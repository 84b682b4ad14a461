"""Vectorised parsing of the fixed-width text of RINEX and SP3 files."""

from collections.abc import Sequence

import numpy as np

from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.geodesy.time_scales import GPS_EPOCH, convert_calendar_to_gps_s

Span = tuple[int, int]

BLANK = ord(" ")
INVALID_BYTE = b"?"
# GPS time minus each time system that has no leap seconds. GLO and UTC have them.
_GPS_OFFSETS_S = {"GPS": 0, "GAL": 0, "QZS": 0, "IRN": 0, "BDT": 14, "BDS": 14, "TAI": -19}
TIME_SYSTEMS = (*_GPS_OFFSETS_S, "GLO", "UTC")


def split_lines(content: bytes) -> list[bytes]:
    """Split `content` into lines. NUL bytes from a storage failure become `INVALID_BYTE`, to differ from blanks."""
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\0", INVALID_BYTE).splitlines()


def build_character_grid(lines: Sequence[bytes], width: int) -> ByteArray:
    """Return the bytes of `lines`, shape (lines, width), truncated or padded with blanks."""
    grid = np.array(lines, f"S{width}").view(np.uint8).reshape(len(lines), width)
    return np.maximum(grid, BLANK, out=grid)


def is_blank(fields: ByteArray) -> BoolArray:
    """Return whether each field of `fields` (..., width) contains only blanks."""
    return np.asarray((fields == BLANK).all(axis=-1))


def parse_floats(fields: ByteArray) -> FloatArray:
    """Parse right-aligned `fields` (..., width). Blank, truncated and invalid fields give NaN."""
    texts = np.ascontiguousarray(fields).view(f"S{fields.shape[-1]}")[..., 0]
    is_filled = fields[..., -1] != BLANK
    values = np.full(texts.shape, np.nan)
    try:
        values[is_filled] = texts[is_filled].astype(float)
    except ValueError:
        values[is_filled] = [_parse_float(text) for text in texts[is_filled].tolist()]
    return np.where(np.isfinite(values), values, np.nan)


def _parse_float(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def parse_epochs_gps_s(grid: ByteArray, spans: Sequence[Span], time_system: str) -> FloatArray:
    """Return the GPS seconds of each line of `grid`, or NaN for an invalid date.

    `spans` are the column ranges of year, month, day, hour, minute and second, which are in `time_system`.
    """
    fields = np.stack([parse_floats(grid[:, start:stop]) for start, stop in spans])
    if spans[0][1] - spans[0][0] == 2:
        fields[0] += np.where(fields[0] < 80, 2000, 1900)
    is_valid = ((fields.T >= [1980, 1, 1, 0, 0, 0]) & (fields.T < [2200, 13, 32, 24, 60, 61])).all(axis=1)
    is_valid &= (fields[:5] % 1 == 0).all(axis=0)
    year, month, day, hour, minute = np.where(is_valid, fields[:5], 1).astype(np.int64)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    is_valid &= days.astype("datetime64[M]") == months
    minutes = np.where(is_valid, days + (hour * 60 + minute).astype("timedelta64[m]"), GPS_EPOCH)
    minutes_gps_s = convert_calendar_to_gps_s(minutes, "gps" if time_system in _GPS_OFFSETS_S else "utc")
    return np.where(is_valid, minutes_gps_s + _GPS_OFFSETS_S.get(time_system, 0) + fields[5], np.nan)


def parse_satellite_ids(letters: ByteArray, digits: ByteArray) -> np.ndarray:
    """Return ids such as "G07" from `letters` (n,) and `digits` (n, 2), or "" if invalid. A blank letter is GPS."""
    ids = np.column_stack([np.where(letters == BLANK, ord("G"), letters), digits]).astype(np.uint32)
    ids[ids[:, 1] == BLANK, 1] = ord("0")
    is_valid = ((ids >= list(b"A00")) & (ids <= list(b"Z99"))).all(axis=1) & (ids[:, 1:] > ord("0")).any(axis=1)
    return np.where(np.expand_dims(is_valid, 1), ids, 0).astype(np.uint32).view("U3")[:, 0]
