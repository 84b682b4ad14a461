"""Reads RTKLIB .pos solutions: a text table below header lines that start with %."""

import re

from railsky.config.pose import PoseConfig
from railsky.core.errors import InputError
from railsky.readers.pose.quality import RTKLIB_QUALITY
from railsky.readers.pose.tabular import read_pose_table
from railsky.readers.tables.layout import WHITESPACE, TableLayout, read_head_lines, split_line, split_name
from railsky.trajectory.pose_log import POSE_LIMIT_MB, PoseLog

_HEADER = re.compile(r"%\s+(GPST|UTC|JST)[\s,;]+(latitude|x-ecef|e-baseline)\(")
# Map to the generic column names. "Q" is not generic: in Inertial Explorer it has another meaning.
_RENAMED = {"Q": "fix type", "ns": "satellites"}


def is_rtklib(head: bytes) -> bool:
    """Return whether `head`, the first bytes of a file, contains an RTKLIB column header."""
    return bool(_HEADER.search(head.decode("ascii", errors="replace")))


def read_rtklib(config: PoseConfig) -> PoseLog:
    """Read the geodetic or ECEF solution in `config.file`, in the time scale that its header states."""
    lines = read_head_lines(config.file, POSE_LIMIT_MB)
    index, header = next(((i, match) for i, line in enumerate(lines) if (match := _HEADER.match(line))), (0, None))
    if header is None:
        raise InputError(config.file, "has no RTKLIB header line.", 'Write it with "Output Header" on.')
    scale, coordinates = header.groups()
    if coordinates == "e-baseline":
        raise InputError(config.file, "holds baselines, not positions.", "Write it as Lat/Lon/Height.")
    if any("=Tokyo" in line for line in lines[:index]):
        raise InputError(config.file, "is in the Tokyo datum.", "Write it in WGS84.")
    if scale == "JST":
        config = config.model_copy(update={"utc_offset": "+09:00"})
    layout = _build_layout(config, lines, index, "GPST" if scale == "GPST" else "UTC")
    return read_pose_table(config, layout, RTKLIB_QUALITY)


def _build_layout(config: PoseConfig, lines: list[str], header: int, scale: str) -> TableLayout:
    """Build the layout. One header name covers two time fields, or three fields of a sexagesimal angle."""
    separator = next((mark for mark in ",;" if mark in lines[header]), WHITESPACE)
    has_date = any(re.match(r"\s*\d{4}/", line) for line in lines[header + 1 :][:10])
    names = [_RENAMED.get(name, name) for name in split_line(lines[header][1:], separator)[1:]]
    units = [split_name(name)[1] for name in names]
    spans = [3 if unit == "d'\"" else 1 for unit in units]
    if separator != WHITESPACE and 3 in spans:
        raise InputError(config.file, "has degrees, minutes and seconds in separate cells.", "Write it as ddd.ddddddd.")
    time = ["week", scale] if not has_date else ["date", scale] if separator == WHITESPACE else [scale]
    units, spans = [""] * len(time) + units, [1] * len(time) + spans
    return TableLayout(config.file, separator, (*time, *names), tuple(units), tuple(spans), header + 2, "", ".")
