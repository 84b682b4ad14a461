"""Reads Applanix SBET files: headerless records of 17 little-endian doubles, with angles in radians."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from railsky.config.pose import PoseConfig
from railsky.core.arrays import BoolArray, FloatArray
from railsky.core.errors import InputError
from railsky.core.files import read_blocks, read_bytes
from railsky.geodesy.time_scales import WEEK_S
from railsky.readers.pose.attitude import apply_conventions
from railsky.readers.pose.cleaning import report_damaged_lines
from railsky.readers.pose.times import convert_to_gps_s, convert_week_seconds, resolve_time_scale
from railsky.trajectory.pose_log import POSE_LIMIT_MB, PoseLog
from railsky.trajectory.resampling import resample_maximum

_ACCURACY_LIMIT_MB = 1000
_FIELD_COUNT = 17
_RECORD_BYTES = 8 * _FIELD_COUNT
# Seconds of the week, latitude, longitude, height; roll, pitch, platform heading, wander angle.
_USED_FIELDS = [0, 1, 2, 3, 7, 8, 9, 10]
_MAX_MAGNITUDES = np.array([2 * WEEK_S, np.pi / 2, 2 * np.pi, 20_000, *[2 * np.pi + 1e-6] * 4])[:, None]


def is_sbet(head: bytes) -> bool:
    """Return whether `head`, the first bytes of a file, starts with plausible SBET records."""
    columns = _parse_records(head)
    return columns.shape[1] > 0 and bool(_is_plausible(columns)[:8].all()) and bool(columns[1].any())


def read_sbet(config: PoseConfig) -> PoseLog:
    """Read `config.file`, with the standard deviations of its smrmsg file if there is one."""
    blocks, is_truncated = [], False
    for block in read_blocks(config.file, POSE_LIMIT_MB, _RECORD_BYTES * 100_000):
        blocks.append(_parse_records(block))
        is_truncated = len(block) % _RECORD_BYTES > 0
        if (is_invalid := ~_is_plausible(blocks[-1])).any():
            record = sum(earlier.shape[1] for earlier in blocks[:-1]) + is_invalid.argmax() + 1
            raise InputError(config.file, f"is damaged or not an SBET: record {record:,} is invalid.", "Copy it again.")
    seconds, lat, lon, height_m, roll, pitch, heading, wander = np.concatenate(blocks or [_parse_records(b"")], axis=1)
    notes = report_damaged_lines(config.file, len(seconds), int(is_truncated), "its end")
    # The platform heading is relative to the wander-azimuth frame.
    angles = {"roll_deg": np.degrees(roll), "pitch_deg": np.degrees(pitch), "heading_deg": np.degrees(heading - wander)}
    attitude: dict[str, Any] = apply_conventions(angles, config)
    time_gps_s = convert_to_gps_s(convert_week_seconds(seconds, config), resolve_time_scale(config, None), config)
    log = PoseLog(config.file, time_gps_s, np.degrees(lat), np.degrees(lon), height_m.copy(), notes=notes, **attitude)
    accuracy_path = _find_accuracy_file(config.file)
    return _merge_accuracy_file(log, seconds, accuracy_path) if accuracy_path else log


def _find_accuracy_file(sbet_path: Path) -> Path | None:
    """Return smrmsg_NAME.out if it lies beside sbet_NAME.out, as POSPac writes them."""
    name, replacement_count = re.subn("sbet", "smrmsg", sbet_path.name, count=1, flags=re.IGNORECASE)
    path = sbet_path.with_name(name)
    return path if replacement_count and path.is_file() else None


def _merge_accuracy_file(log: PoseLog, seconds: FloatArray, path: Path) -> PoseLog:
    """Add the standard deviations in the smrmsg file `path` to `log`, whose rows are at `seconds` of the week.

    A record is 10 doubles: time; north, east and down in metres; three velocities; roll, pitch and heading in arcmin.
    """
    content = read_bytes(path, _ACCURACY_LIMIT_MB)
    records = np.frombuffer(content, ("<f8", 10), len(content) // 80)
    is_valid = len(content) % 80 == 0 and ((records >= 0) & (records <= 2 * WEEK_S)).all()
    if not is_valid or np.isnan(resample_maximum(seconds, records[:, 0], records[:, 1])).all():
        cause = f"is damaged, or does not cover the times of {log.path.name}."
        raise InputError(path, cause, "Copy the smrmsg file of the same POSPac solution, or move this one away.")
    time_s, north_m, east_m, *_, roll_arcmin, pitch_arcmin, heading_arcmin = records.T
    return replace(
        log,
        accuracy_m=resample_maximum(seconds, time_s, np.hypot(north_m, east_m)),
        roll_accuracy_deg=resample_maximum(seconds, time_s, roll_arcmin / 60),
        pitch_accuracy_deg=resample_maximum(seconds, time_s, pitch_arcmin / 60),
        heading_accuracy_deg=resample_maximum(seconds, time_s, heading_arcmin / 60),
        notes=(*log.notes, f"{log.path.name}: its accuracy is read from {path.name}."),
        sidecar_paths=(path,),
    )


def _parse_records(content: bytes) -> FloatArray:
    """Return the used fields, shape (8, record), ignoring a truncated last record."""
    return np.frombuffer(content, ("<f8", _FIELD_COUNT), len(content) // _RECORD_BYTES).T[_USED_FIELDS]


def _is_plausible(columns: FloatArray) -> BoolArray:
    # Text and misaligned bytes often decode to tiny numbers, which no instrument reports.
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(columns)
        is_in_range = (magnitudes <= _MAX_MAGNITUDES) & ((magnitudes > 1e-30) | (magnitudes == 0))
        return is_in_range.all(axis=0) & (columns[0] >= 0)
