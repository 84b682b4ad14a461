"""Establishes the invariants of `PoseLog`: complete rows in strictly increasing time."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import format_utc
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.trajectory.pose_log import ANGLE_FIELDS, PoseLog

_DUPLICATE_TOLERANCE_M = 0.05
_MAX_SPEED_M_S = 170
_TIME_OUTLIER_S = 600
_HEIGHT_RANGE_M = (-1000, 20_000)
# Invalid rows up to this count or fraction are dropped. More indicate a misread file, which is rejected.
_MAX_INVALID_ROWS, _MAX_INVALID_FRACTION = 10, 0.01


def report_damaged_lines(path: Path, intact_count: int, damaged_count: int, first_location: str) -> tuple[str, ...]:
    """Return the note on dropped damaged lines, or raise `InputError` if there are too many.

    `first_location` describes where the first damaged line is, such as "line 9".
    """
    if not intact_count:
        raise InputError(path, "has no complete row of values.", "Export or copy it again.")
    if not _is_tolerable(damaged_count, intact_count):
        cause = f"has {damaged_count:,} damaged lines, from {first_location}, and {intact_count:,} intact ones."
        raise InputError(path, cause, "Fix or remove those lines, or export the file again.")
    dropped = _format_count(damaged_count, "truncated or damaged line")
    return (f"{path.name}: dropped {dropped}, from {first_location}.",) if damaged_count else ()


def clean_pose_log(log: PoseLog) -> PoseLog:
    """Drop incomplete, outlying and duplicate rows, sort by time and wrap the angles. Each change adds a note."""
    log = _drop_rows(log, ~np.isfinite(log.time_gps_s), "without a time")
    lacks_position = ~np.isfinite(log.lat_deg + log.lon_deg) | ((log.lat_deg == 0) & (log.lon_deg == 0))
    log = _drop_rows(log, lacks_position, "without a position")
    if log.height_m is not None:  # loggers write -9999 and the like for no height
        is_plausible = (log.height_m > _HEIGHT_RANGE_M[0]) & (log.height_m < _HEIGHT_RANGE_M[1])
        log = replace(log, height_m=np.where(is_plausible, log.height_m, np.nan))
    for name in (*ANGLE_FIELDS, "height_m", "accuracy_m"):
        if (values := getattr(log, name)) is not None and np.isnan(values).all():
            log = _add_note(replace(log, **{name: None}), f"its {name.split('_')[0]} column is empty")  # type: ignore[arg-type]
    if angles := [values for name in ANGLE_FIELDS if (values := getattr(log, name)) is not None]:
        log = _drop_rows(log, np.isnan(sum(angles)), "without a full attitude")
    log = _drop_rows(log, _find_time_outliers(log.time_gps_s), "with a time far from those above and below")
    log = _drop_duplicates(_sort_by_time(log))
    if len(log.time_gps_s) < 2:
        cause = "has fewer than two rows with a time and a position."
        raise InputError(log.path, " ".join([cause, *log.notes]), "Check that it is the log of this run.")
    return replace(
        log,
        height_m=_interpolate_missing(log.height_m, log.time_gps_s),
        roll_deg=_wrap_angles(log.roll_deg, -180),
        pitch_deg=_wrap_angles(log.pitch_deg, -180),
        heading_deg=_wrap_angles(log.heading_deg, 0),
    )


def _is_tolerable(invalid_count: int, row_count: int) -> bool:
    return invalid_count <= max(min(_MAX_INVALID_ROWS, 1 + row_count // 5), _MAX_INVALID_FRACTION * row_count)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _add_note(log: PoseLog, note: str) -> PoseLog:
    return replace(log, notes=(*log.notes, f"{log.path.name}: {note}."))


def _select_rows(log: PoseLog, rows: BoolArray | IntArray) -> PoseLog:
    columns: dict[str, Any] = {field.name: getattr(log, field.name) for field in fields(log)}
    columns = {name: values[rows] for name, values in columns.items() if isinstance(values, np.ndarray)}
    return replace(log, **columns)


def _drop_rows(log: PoseLog, is_dropped: BoolArray, reason: str) -> PoseLog:
    if not is_dropped.any():
        return log
    return _add_note(_select_rows(log, ~is_dropped), f"dropped {_format_count(int(is_dropped.sum()), 'row')} {reason}")


def _compute_steps_m(log: PoseLog, rows: IntArray) -> FloatArray:
    """Return the horizontal distance from each of `rows` to the next row."""
    start_m, end_m = (convert_geodetic_to_ecef(log.lat_deg[index], log.lon_deg[index]) for index in (rows, rows + 1))
    return np.linalg.norm(end_m - start_m, axis=-1)


def _find_time_outliers(time_gps_s: FloatArray) -> BoolArray:
    """Return the single rows whose time jumps away and back, as after a corrupt digit."""
    steps_s = np.diff(time_gps_s, prepend=np.nan, append=np.nan)
    return (np.abs(steps_s[:-1]) > _TIME_OUTLIER_S) & (np.abs(steps_s[:-1] + steps_s[1:]) < _TIME_OUTLIER_S / 2)


def _sort_by_time(log: PoseLog) -> PoseLog:
    """Sort by time. Reject the log if the sorted path is discontinuous, as it is after a clock reset."""
    is_backward = np.diff(log.time_gps_s) < 0
    if not is_backward.any():
        return log
    order = np.argsort(log.time_gps_s, kind="stable")
    ordered = _select_rows(log, order)
    joins = np.flatnonzero(np.abs(np.diff(order)) != 1)
    if (_compute_steps_m(ordered, joins) > 5 + _MAX_SPEED_M_S * np.diff(ordered.time_gps_s)[joins]).any():
        before, after = map(format_utc, log.time_gps_s[is_backward.argmax() :][:2])
        cause = f"goes back in time from {before} to {after}, and its rows form no continuous path when sorted."
        raise InputError(log.path, cause, "Remove the rows with the wrong time, or export the log in UTC or GPS time.")
    return _add_note(ordered, "its rows were not in order of time and have been sorted")


def _drop_duplicates(log: PoseLog) -> PoseLog:
    """Keep the first of duplicate rows, and drop all rows that give different positions for one time."""
    is_repeat = np.diff(log.time_gps_s, prepend=-np.inf) == 0
    before = np.flatnonzero(is_repeat) - 1
    conflicts = before[_compute_steps_m(log, before) > _DUPLICATE_TOLERANCE_M]
    if not _is_tolerable(len(conflicts), len(is_repeat)):
        cause = f"has {len(conflicts):,} rows with the time of the row before but another position"
        fix = "Use the original log: its times were rounded, as a spreadsheet does, or two logs are mixed."
        raise InputError(log.path, f"{cause}, the first at {format_utc(log.time_gps_s[conflicts[0]])}.", fix)
    is_conflicting = np.isin(log.time_gps_s, log.time_gps_s[conflicts]) if len(conflicts) else np.zeros_like(is_repeat)
    log = _drop_rows(log, is_conflicting, "that give different positions for one time")
    return _drop_rows(log, is_repeat[~is_conflicting], "that repeated the row before")


def _interpolate_missing(values: FloatArray | None, time_gps_s: FloatArray) -> FloatArray | None:
    if values is None or not (missing := np.isnan(values)).any():
        return values
    return None if missing.all() else np.interp(time_gps_s, time_gps_s[~missing], values[~missing])


def _wrap_angles(values_deg: FloatArray | None, low_deg: float) -> FloatArray | None:
    """Wrap to [low_deg, low_deg + 360), leaving values within that range bit-identical."""
    return None if values_deg is None else values_deg - 360 * np.floor((values_deg - low_deg) / 360)
