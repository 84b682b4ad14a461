"""Detects the format of a pose log and dispatches to its reader."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from railsky.config.pose import PoseConfig
from railsky.config.run_values import has_gopro_telemetry
from railsky.core.errors import InputError
from railsky.core.files import read_head
from railsky.geodesy.time_scales import WEEK_S, format_utc
from railsky.readers.gnss.formats import detect_format, reject_binary_log
from railsky.readers.pose.cleaning import clean_pose_log
from railsky.readers.pose.gopro import read_gopro_pose
from railsky.readers.pose.gpx import is_gpx, read_gpx
from railsky.readers.pose.nmea import read_nmea_pose
from railsky.readers.pose.novatel import is_novatel, read_novatel
from railsky.readers.pose.rtklib import is_rtklib, read_rtklib
from railsky.readers.pose.sbet import is_sbet, read_sbet
from railsky.readers.pose.tabular import read_pose_table
from railsky.readers.pose.times import MissingWeekError
from railsky.trajectory.pose_log import POSE_LIMIT_MB, PoseLog

_READERS: dict[str, Callable[[PoseConfig], PoseLog]] = {
    "table": read_pose_table,
    "sbet": read_sbet,
    "rtklib": read_rtklib,
    "novatel": read_novatel,
    "nmea": read_nmea_pose,
    "gpx": read_gpx,
    "gopro": read_gopro_pose,
}
_MAX_LEAP_S = 20  # the log's seconds may be UTC
_FIELDS_BY_COLUMN = {"height": "height_m", "accuracy": "accuracy_m", "fix": "fix", "hdop": "hdop"}
_FIELDS_BY_COLUMN |= {angle: f"{angle}_deg" for angle in ("roll", "pitch", "heading")}
_FIELDS_BY_COLUMN |= {f"accuracy_{angle}": f"{angle}_accuracy_deg" for angle in ("roll", "pitch", "heading")}
_TABLE_ONLY_KEYS = ("crs", "coordinate_unit", "angle_unit", "utc_offset", "heading_north", "quaternion_frames")


def read_pose(config: PoseConfig, video_spans_gps_s: Sequence[tuple[float, float]] = ()) -> PoseLog:
    """Read and validate the log in `config.file`.

    A log with only seconds of the week takes the one week in which it overlaps all of `video_spans_gps_s`, the first
    and last frame time of each video.
    """
    file_format = config.format or detect_pose_format(config.file)
    if file_format not in ("table", "rtklib", "gpx"):
        _reject_table_only_keys(config, file_format)
    try:
        log = _READERS[file_format](config)
    except MissingWeekError as error:
        week = _infer_gps_week(error, video_spans_gps_s)
        log = _READERS[file_format](config.model_copy(update={"gps_week": week}))
        log = replace(log, notes=(*log.notes, f"{config.file.name}: GPS week {week} is taken from the video's date."))
    ignored: dict[str, Any] = {
        field: None for column, field in _FIELDS_BY_COLUMN.items() if getattr(config.columns, column) is False
    }
    return clean_pose_log(replace(log, **ignored))


def _infer_gps_week(error: MissingWeekError, video_spans_gps_s: Sequence[tuple[float, float]]) -> int:
    if not video_spans_gps_s:
        raise error
    first_s, last_s = error.span_s
    earliest = max(math.ceil((start_s - last_s - _MAX_LEAP_S) / WEEK_S) for start_s, _ in video_spans_gps_s)
    latest = min(math.floor((end_s - first_s + _MAX_LEAP_S) / WEEK_S) for _, end_s in video_spans_gps_s)
    if earliest != latest:
        overlap = "no week" if earliest > latest else "several weeks"
        start_utc = format_utc(video_spans_gps_s[0][0])
        cause = f"{error.cause} It overlaps the video, which starts at {start_utc}, in {overlap}."
        raise InputError(error.source, cause, f"Check the video's start and time zone. {error.fix}") from None
    return earliest


def detect_pose_format(path: Path) -> str:
    """Return the format of `path`, detected from its first bytes. Any unrecognised text is a "table"."""
    if has_gopro_telemetry(path):
        return "gopro"
    head = read_head(path, POSE_LIMIT_MB)
    if head.startswith(b"\x1f\x8b\x08"):
        raise InputError(path, "is gzip-compressed.", "End its name with .gz, or decompress it.")
    if is_sbet(head):
        return "sbet"
    if is_gpx(head):
        return "gpx"
    if is_rtklib(head):
        return "rtklib"
    if is_novatel(head):
        return "novatel"
    if (gnss_format := detect_format(head)) not in (None, "NMEA"):
        raise InputError(path, f"is in the {gnss_format} format, without poses.", "Give the trajectory in [pose].")
    if gnss_format:
        return "nmea"
    reject_unsupported_format(path, head)
    return "table"


def _reject_table_only_keys(config: PoseConfig, file_format: str) -> None:
    """Reject keys that apply only to tables, which would otherwise be ignored silently."""
    keys = [key for key in _TABLE_ONLY_KEYS if getattr(config, key) is not None]
    keys += [f"columns.{quantity}" for quantity, column in config.columns if column]
    keys += ["ignore_columns"] if config.ignore_columns else []
    if keys:
        cause = f"is in the {file_format} format, which defines its own columns and units."
        raise InputError(config.file, cause, f"Remove {', '.join(keys)} from [pose].")


_EXPORT = "Export the trajectory as CSV with time, latitude, longitude and, if it has them, attitude and accuracy."
# Name, signature and fix. These signatures are unambiguous at the start of a file.
_FILE_SIGNATURES = (
    ("a ROS 1 bag", rb"#ROSBAG V", "Export the pose topic with `rostopic echo -b FILE -p TOPIC > pose.csv`."),
    ("an MCAP file (ROS 2 bag)", rb"\x89MCAP", "Export the pose topic as CSV with a header row."),
    ("an SQLite database (ROS 2 bag or GeoPackage)", rb"SQLite format 3\0", _EXPORT),
    ("an Applanix POS raw log", rb"\$(GRP|MSG)", "Process it to an SBET with POSPac."),
    ("a PX4 ULog file", rb"ULog\x01\x12\x35", _EXPORT),
    ("a Garmin FIT file", rb".{8}\.FIT", "Export it as GPX."),
    ("an HDF5 file", rb"\x89HDF", _EXPORT),
    ("a MATLAB file", rb"MATLAB \d\.\d MAT-file", _EXPORT),
    ("a Parquet file", rb"PAR1\x15", _EXPORT),
    ("a KML file", rb"\s*<.*?<kml\b|\s*<kml\b", _EXPORT),
    ("an XML file other than GPX", rb"\s*<\?xml", _EXPORT),
    ("a JSON or GeoJSON file", rb'\s*(\[\s*)?\{\s*"', _EXPORT),
)
_CONTROL_BYTE = re.compile(rb"[\x01-\x08\x0e-\x19]")
_MIN_CONTROL_FRACTION = 0.02  # of control bytes; random data has 0.08
_ARCHIVE_OR_UTF16 = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xff\xfe", b"\xfe\xff")


class UnsupportedFormatError(InputError):
    """The file is in a recognised format that railsky cannot read."""


def reject_unsupported_format(path: Path, head: bytes) -> None:
    """Raise `InputError` if `head`, the first bytes of `path`, is binary or has the signature of another format."""
    head = head.removeprefix(b"\xef\xbb\xbf")
    if head.startswith(_ARCHIVE_OR_UTF16):
        return  # the table reader explains how to save a spreadsheet
    for name, signature, fix in _FILE_SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            raise UnsupportedFormatError(path, f"is {name}, which railsky does not read.", fix)
    try:
        reject_binary_log(path, head)
    except InputError as error:
        raise UnsupportedFormatError(path, error.cause, error.fix) from None
    if len(_CONTROL_BYTE.findall(head)) > max(_MIN_CONTROL_FRACTION * len(head.replace(b"\0", b"")), 8):
        raise InputError(path, "is a binary file in an unknown format; the only binary format read is SBET.", _EXPORT)
