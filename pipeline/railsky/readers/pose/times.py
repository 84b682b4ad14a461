"""Converts the time columns of a pose log to GPS seconds, resolving the time scale, the week and the date."""

import re

import numpy as np
import pandas as pd

from railsky.config.pose import PoseConfig
from railsky.core.arrays import FloatArray, TimeArray
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import GPS_EPOCH, WEEK_S, TimeScale, convert_calendar_to_gps_s
from railsky.readers.pose.columns import Columns, normalise_pose_name
from railsky.readers.tables.numbers import parse_numbers
from railsky.readers.tables.rows import create_cell_error, get_unit, reject_cells
from railsky.readers.tables.times import (
    DAY_S,
    convert_to_timedelta,
    has_clock_times,
    parse_clock_times,
    parse_dates,
    parse_unix_times,
)

_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
# The date may be local, and the log may continue past midnight.
_DATE_TOLERANCE_S = 14 * 3600
_ORDER_FIX = 'Add date_order = "dmy" or date_order = "mdy" to [pose].'
_FRACTION_UNITS_S = {r"msec|milli| ms$": 1e-3, r"usec|micro| us$": 1e-6, r" s$": 1.0}
_MILLISECOND_NAME = re.compile(r"milli|^itow$|header\.gps_week_seconds", re.IGNORECASE)
_GPS_SECONDS_RANGE = (3e8, 3e9)  # 1989 to 2075


class MissingWeekError(InputError):
    """A log has only seconds of the week. `span_s` is its first and last time since the start of its first week."""

    span_s: tuple[float, float]


class MissingTimeScaleError(InputError):
    """Neither the log nor run.toml states the time scale."""


def resolve_time_scale(config: PoseConfig, stated: TimeScale | None, evidence: str = "") -> TimeScale:
    """Reconcile the file's `stated` time scale with `config`. `evidence` describes the statement in error messages."""
    configured = config.time_scale or ("utc" if config.utc_offset else None)
    if stated and configured and stated != configured:
        raise InputError(
            config.file,
            f'is in {stated.upper()} time ({evidence}), but run.toml says "{configured}". The two differ by 18 s.',
            f'Set time_scale = "{stated}" in [pose].',
        )
    if scale := stated or configured:
        return scale
    raise MissingTimeScaleError(
        config.file,
        "does not state whether its times are UTC or GPS time. The two differ by 18 s, which is 600 m at 120 km/h.",
        'Add time_scale = "utc" or time_scale = "gps" to [pose].',
    )


def convert_to_gps_s(calendar: TimeArray, scale: TimeScale, config: PoseConfig, has_zone: bool = False) -> FloatArray:
    """Convert `calendar` in `scale` to GPS seconds, subtracting `config.utc_offset`. NaT becomes NaN."""
    if config.utc_offset and has_zone:
        raise InputError(config.file, "gives its own time zone.", "Remove utc_offset from [pose].")
    if config.utc_offset:
        hours, minutes = config.utc_offset[1:].split(":")
        calendar = calendar - np.timedelta64(int(config.utc_offset[0] + "1") * (int(hours) * 60 + int(minutes)), "m")
    return convert_calendar_to_gps_s(calendar, scale)


def convert_week_seconds(
    seconds: FloatArray, config: PoseConfig, weeks: FloatArray | None = None, first_date: np.datetime64 | None = None
) -> TimeArray:
    """Convert seconds of the GPS week to calendar times.

    The week comes from `weeks`, `config.gps_week`, `config.first_date` or `first_date`, in that order. Without any of
    them, raise `MissingWeekError`.
    """
    if weeks is not None:
        return GPS_EPOCH + convert_to_timedelta(_resolve_week_rollover(weeks, config) * WEEK_S + seconds)
    seconds = _unwrap_rollovers(seconds, WEEK_S)
    if config.gps_week is not None:
        return GPS_EPOCH + convert_to_timedelta(config.gps_week * WEEK_S + seconds)
    first_s = _get_first_finite(seconds)
    weekday = _WEEKDAYS[int(first_s // DAY_S) % 7]
    day = np.datetime64(config.first_date) if config.first_date else first_date
    if day is None:
        error = MissingWeekError(
            config.file,
            f"has only seconds of the GPS week (it starts on a {weekday}), and not the week.",
            'Add the date of its first row to [pose], such as date = "2020-06-25", or gps_week.',
        )
        error.span_s = first_s, _get_first_finite(seconds[::-1])
        raise error
    noon_s = (day - GPS_EPOCH) / np.timedelta64(1, "s") + DAY_S / 2
    week_start_s = round((noon_s - first_s) / WEEK_S) * WEEK_S
    if abs(week_start_s + first_s - noon_s) > DAY_S / 2 + _DATE_TOLERANCE_S:
        cause = f"starts on a {weekday} by its seconds of the week, but {day.astype('datetime64[D]')} is not one."
        raise InputError(config.file, cause, "Correct the date, or give gps_week in [pose].")
    return GPS_EPOCH + convert_to_timedelta(week_start_s + seconds)


def _convert_day_seconds(seconds: FloatArray, config: PoseConfig) -> TimeArray:
    if config.first_date is None:
        fix = 'Add the date of its first row to [pose], such as date = "2020-06-25".'
        raise InputError(config.file, "has times of day but no date.", fix)
    return np.datetime64(config.first_date) + convert_to_timedelta(_unwrap_rollovers(seconds, DAY_S))


def _get_first_finite(values: FloatArray) -> float:
    return float(np.nan_to_num(values[np.isfinite(values).argmax()]))


def _unwrap_rollovers(seconds: FloatArray, period_s: int) -> FloatArray:
    """Remove the rollovers of a counter with period `period_s`, skipping NaN."""
    is_valid = np.isfinite(seconds)
    steps_s = np.diff(seconds[is_valid], prepend=_get_first_finite(seconds))
    unwrapped = seconds.copy()
    unwrapped[is_valid] += period_s * (np.cumsum(steps_s < -period_s / 2) - np.cumsum(steps_s > period_s * 0.9))
    return unwrapped


def _resolve_week_rollover(weeks: FloatArray, config: PoseConfig) -> FloatArray:
    first = _get_first_finite(np.where(weeks > 0, weeks, np.nan))
    if config.gps_week is not None and (config.gps_week - first) % 1024:
        cause = f"starts in GPS week {first:.0f}, but run.toml has gps_week = {config.gps_week}."
        raise InputError(config.file, cause, "Remove gps_week from [pose], or correct it.")
    if config.gps_week is not None:
        return config.gps_week + (weeks - first + 512) % 1024 - 512
    if first < 1024:
        cause = f"gives GPS week {first:.0f}, which rolls over every 1,024 weeks."
        raise InputError(config.file, cause, f"Add the full week to [pose], such as gps_week = {first + 2048:.0f}.")
    return np.where(weeks > 0, weeks, np.nan)  # receivers write week 0 until they know the time


def read_times_gps_s(rows: pd.DataFrame, columns: Columns, config: PoseConfig) -> FloatArray:
    """Return each row's time in GPS seconds, shape (row,), with NaN where it is missing."""
    name = columns.get("gps_seconds") or columns.get("time") or columns["date"]
    label = f"{name} {get_unit(rows, name)}".casefold()
    stated: TimeScale | None = "utc" if "utc" in label else "gps" if re.search(r"gpst\b", label) else None
    evidence, has_zone = f'its column is "{name}"', False
    if has_clock_times(rows, name):
        # A calendar "GPS time" is often UTC from a GPS receiver, so that name does not determine the scale.
        calendar, has_zone = _read_clock_times(rows, name, columns, config)
        stated, evidence = ("utc", "its times have a zone") if has_zone else (stated, evidence)
    elif _has_gps_seconds(rows, name, columns, config):
        calendar = _read_gps_seconds(rows, name, columns, config)
        stated = stated or ("gps" if re.search("gps|itow", label) else None)
    else:
        calendar = _read_unix_times(rows, name)
    if "time_fraction" in columns:
        calendar = calendar + convert_to_timedelta(_read_fraction_s(rows, columns["time_fraction"], calendar))
    return convert_to_gps_s(calendar, resolve_time_scale(config, stated, evidence), config, has_zone)


def _read_fraction_s(rows: pd.DataFrame, name: str, calendar: TimeArray) -> FloatArray:
    """Read the sub-second part of a time stamp that is split over two columns, as ROS writes it."""
    label = f"{normalise_pose_name(name)} {get_unit(rows, name)}"
    unit_s = next((unit_s for pattern, unit_s in _FRACTION_UNITS_S.items() if re.search(pattern, label)), 1e-9)
    fraction_s = parse_numbers(rows, name) * unit_s
    has_fraction = ~np.isnat(calendar) & (calendar != calendar.astype("datetime64[s]"))
    fix = "Check columns.time and columns.time_fraction in [pose]."
    reject_cells(rows, name, (np.abs(fraction_s) >= 1) | has_fraction, "is not a fraction to add to whole seconds", fix)
    return fraction_s


def _get_date_order(rows: pd.DataFrame, name: str, config: PoseConfig) -> str | None:
    letters = re.sub(r"(.)\1+", r"\1", re.sub("[^a-z]", "", get_unit(rows, name)))[:3]
    return config.date_order or (letters if letters in ("dmy", "mdy") else None)


def _read_dates(rows: pd.DataFrame, columns: Columns, config: PoseConfig) -> TimeArray:
    return parse_dates(rows, columns["date"], _get_date_order(rows, columns["date"], config), _ORDER_FIX)


def _read_clock_times(rows: pd.DataFrame, name: str, columns: Columns, config: PoseConfig) -> tuple[TimeArray, bool]:
    times = parse_clock_times(rows, name, _get_date_order(rows, name, config), _ORDER_FIX)
    if times.has_date:
        return times.calendar, times.has_zone
    time_of_day = times.calendar - np.datetime64("1970-01-01")
    if "date" in columns:
        return _read_dates(rows, columns, config) + time_of_day, times.has_zone
    return _convert_day_seconds(time_of_day / np.timedelta64(1, "s"), config), times.has_zone


def _has_gps_seconds(rows: pd.DataFrame, name: str, columns: Columns, config: PoseConfig) -> bool:
    if "gps_seconds" in columns:
        return True
    is_gps = "gps" in normalise_pose_name(name)
    is_small = float(np.nanmax(parse_numbers(rows.iloc[:1000], name), initial=0)) < 2 * WEEK_S
    has_week = "gps_week" in columns or config.gps_week is not None
    return is_gps or (is_small and (has_week or normalise_pose_name(name) == "utctime"))


def _read_gps_seconds(rows: pd.DataFrame, name: str, columns: Columns, config: PoseConfig) -> TimeArray:
    seconds = parse_numbers(rows, name)
    weeks = parse_numbers(rows, columns["gps_week"]) if "gps_week" in columns else None
    if weeks is not None:
        is_invalid = (weeks < 0) | (weeks > 4000) | (weeks % 1 > 0)
        reject_cells(rows, columns["gps_week"], is_invalid, "is not a GPS week", "Fix that line.")
    median = float(np.nanmedian(seconds)) if np.isfinite(seconds).any() else 0.0
    # NovAtel's binary header counts milliseconds, and its ROS driver still calls them seconds.
    is_labelled_ms = get_unit(rows, name) == "ms" or _MILLISECOND_NAME.search(name)
    is_ms_range = weeks is not None and 2 * WEEK_S < median < 1000 * WEEK_S and not (seconds % 1 > 0).any()
    if is_ms_range or (is_labelled_ms and not (seconds % 1 > 0).any()):
        seconds, median = seconds / 1000, median / 1000
    low, high = _GPS_SECONDS_RANGE if median > _GPS_SECONDS_RANGE[0] else (0, 2 * WEEK_S)
    problem = "is not a count of GPS seconds, of the week or since 1980"
    reject_cells(rows, name, (seconds < low) | (seconds > high), problem, "Fix it, or name another column in [pose].")
    if low:
        return GPS_EPOCH + convert_to_timedelta(seconds)
    dates = _read_dates(rows, columns, config) if "date" in columns and weeks is None else None
    first_date = None if dates is None or np.isnat(dates).all() else dates[np.isnat(dates).argmin()]
    if dates is not None and np.nanmax(seconds, initial=0) <= DAY_S and "gps_seconds" not in columns:
        return dates + convert_to_timedelta(seconds)  # on a Sunday, seconds of the week equal seconds of the day
    return convert_week_seconds(seconds, config, weeks, first_date)


def _read_unix_times(rows: pd.DataFrame, name: str) -> TimeArray:
    values = parse_numbers(rows, name)
    values[values == 0] = np.nan  # the time before the logger's clock was set
    if (calendar := parse_unix_times(values)) is not None:
        return calendar
    row = int(np.nan_to_num(np.abs(values - values[len(values) // 2])).argmax())
    fix = (
        f'If these are seconds of the GPS week, add columns = {{ gps_seconds = "{name}" }} to [pose]. '
        "In a spreadsheet, format dates as yyyy-mm-dd hh:mm:ss.000 before saving."
    )
    raise create_cell_error(rows, name, row, "is neither a date and time nor Unix time", fix)
