"""Reads the sidecar file that gives the capture time of each frame."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from railsky.core.arrays import FloatArray, TimeArray
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import WEEK_S, TimeScale, convert_calendar_to_gps_s
from railsky.readers.tables.numbers import parse_numbers
from railsky.readers.tables.rows import find_column, get_unit, read_table, reject_cells
from railsky.readers.tables.times import has_clock_times, parse_clock_times, parse_dates, parse_unix_times

_LIMIT_MB = 500

_GPS_SECONDS_COLUMNS = ("gps_seconds", "gps_time", "gps_tow", "tow", "seconds_of_week", "sow")
_ROS_STAMP = ("field.header.stamp", "header.stamp")  # the capture time; "%time" beside it is the receipt time
_GENERIC_TIME = ("time", "timestamp", "time_utc", "utc", "utc_time", "datetime", "frame_time", "pts_time", "t")
_TIME_COLUMNS = (*_ROS_STAMP, *_GENERIC_TIME, *_GPS_SECONDS_COLUMNS)  # in order of preference
_FILE_COLUMNS = ("file", "filename", "image", "name")
_COUNTER_COLUMNS = ("frame", "frame_number", "frame_id", "frame_index", "index")
_WEEK_COLUMNS = ("gps_week", "week")
_UNIT_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_ONE_ROW_PER_FRAME_FIX = "Give one row for each frame, in order, with its time to the millisecond or better."


@dataclass(frozen=True, eq=False)
class FrameTimes:
    """The capture times of a video's frames, shape (frame,)."""

    seconds: FloatArray  # GPS seconds if `is_absolute`, otherwise from an arbitrary origin
    is_absolute: bool
    names: tuple[str, ...] = ()  # image file names, if the file lists them


def read_frame_times(path: Path, time_scale: TimeScale, expected_interval_s: float | None = None) -> FrameTimes:
    """Read a frame-time table. The video's `expected_interval_s` determines the unit if the file states none."""
    known_names = *_TIME_COLUMNS, *_FILE_COLUMNS, *_COUNTER_COLUMNS, *_WEEK_COLUMNS, "date"
    table = read_table(path, known_names, limit_mb=_LIMIT_MB)
    if table.empty:
        raise InputError(path, "holds no frame times.", _ONE_ROW_PER_FRAME_FIX)
    name, file_column = _find_time_column(table, path), find_column(table, *_FILE_COLUMNS)
    seconds, is_absolute = _parse_seconds(table, name, path, time_scale, expected_interval_s)
    is_increasing = np.diff(seconds, prepend=-np.inf) > 0
    reject_cells(table, name, ~is_increasing, "is not later than the previous row's time", _ONE_ROW_PER_FRAME_FIX)
    names = table[file_column].str.replace(r".*[/\\]", "", regex=True) if file_column else ()
    return FrameTimes(seconds, is_absolute, tuple(names))


def _find_time_column(table: pd.DataFrame, path: Path) -> str:
    if name := find_column(table, *_TIME_COLUMNS):
        return name
    frame_counters = [[str(index) for index in range(first, first + len(table))] for first in (0, 1)]
    candidates = [name for name in table.columns if table[name].tolist() not in frame_counters and table[name].iloc[0]]
    if len(candidates) != 1:
        raise InputError(path, "has no unambiguous time column.", 'Add a header that calls it "time".')
    return str(candidates[0])


def _parse_seconds(
    table: pd.DataFrame, name: str, path: Path, time_scale: TimeScale, expected_interval_s: float | None
) -> tuple[FloatArray, bool]:
    """Return the times in the column `name`, and whether they are absolute GPS seconds."""
    if has_clock_times(table, name):
        times, date_column = parse_clock_times(table, name), find_column(table, "date")
        if times.has_zone and time_scale == "gps":
            raise InputError(path, 'has times with a zone, but time_scale is "gps".', 'Set time_scale = "utc".')
        since_midnight = times.calendar - np.datetime64(0, "us")
        if times.has_date or date_column:
            calendar = times.calendar if times.has_date else parse_dates(table, str(date_column)) + since_midnight
            return _convert_to_gps_s(calendar, time_scale), True
        return np.unwrap(since_midnight / np.timedelta64(1, "s"), period=86_400), False
    values, week_column = parse_numbers(table, name), find_column(table, *_WEEK_COLUMNS)
    is_gps_time = bool(week_column) or (name == find_column(table, *_GPS_SECONDS_COLUMNS) and values[0] > WEEK_S)
    if is_gps_time and time_scale != "gps":
        raise InputError(path, 'holds GPS time, but time_scale is "utc".', 'Set time_scale = "gps".')
    if is_gps_time:
        return values + (parse_numbers(table, week_column) * WEEK_S if week_column else 0), True
    interval = float(np.median(np.diff(values))) if len(values) > 1 else 1.0
    # At most one of the four units brings the interval within a factor of 30 of the expected one.
    units_s = [unit for unit in _UNIT_S.values() if 1 / 30 < interval * unit / (expected_interval_s or 0.1) < 30]
    unit_s = _UNIT_S.get(get_unit(table, name)) or (units_s[0] if units_s else None)
    if unit_s is None and interval > 0:
        raise InputError(path, f"has intervals of {interval:g} in an unknown unit.", 'Name the column like "time_ms".')
    # A camera's uptime in nanoseconds can be as large as Unix time in another unit.
    seconds = values * (unit_s or 1)
    unix_calendar = parse_unix_times(seconds) if seconds[0] < 1e10 else None
    return (seconds, False) if unix_calendar is None else (_convert_to_gps_s(unix_calendar, time_scale), True)


def _convert_to_gps_s(calendar: TimeArray, time_scale: TimeScale) -> FloatArray:
    return np.where(np.isnat(calendar), np.nan, convert_calendar_to_gps_s(calendar, time_scale))
