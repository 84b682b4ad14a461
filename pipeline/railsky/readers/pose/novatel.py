"""Reads NovAtel's ASCII logs INSPVAX, INSPVA, INSPVAS and BESTPOS, skipping all other receiver output."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from railsky.config.pose import PoseConfig
from railsky.core.errors import InputError
from railsky.core.files import read_head
from railsky.geodesy.time_scales import WEEK_S
from railsky.readers.pose.quality import read_attitude_sigmas_deg, read_position_sigma_m
from railsky.readers.pose.tabular import parse_pose_rows
from railsky.readers.tables.layout import TableLayout
from railsky.readers.tables.numbers import parse_numbers
from railsky.readers.tables.rows import attach_layout, get_damaged_lines, read_line_blocks
from railsky.trajectory.pose_log import POSE_LIMIT_MB, PoseLog
from railsky.trajectory.resampling import resample_maximum

# Field index of each quantity, counting the header's fields. Logs are in order of preference.
_HEADER = {"time_status": 4, "gps_week": 5, "gps_seconds": 6}
_POSITION = {"fix": 11, "latitude": 12, "longitude": 13, "height": 14}
_INSPVAX = {"ins_status": 10, "roll": 19, "pitch": 20, "heading": 21, "accuracy_north": 22, "accuracy_east": 23}
_INSPVAX |= {"accuracy_roll": 28, "accuracy_pitch": 29, "accuracy_heading": 30}
_INSPVA = {"gps_week": 0, "gps_seconds": 1, "latitude": 2, "longitude": 3, "height": 4}
_INSPVA |= {"roll": 8, "pitch": 9, "heading": 10, "ins_status": 11}
_INSSTDEV = {"accuracy_north": 0, "accuracy_east": 1, "accuracy_roll": 6, "accuracy_pitch": 7, "accuracy_heading": 8}
_FIELDS = {
    b"#INSPVAXA,": _HEADER | _POSITION | _INSPVAX,
    b"#INSPVAA,": _HEADER | {quantity: 10 + index for quantity, index in _INSPVA.items()},
    b"%INSPVASA,": {quantity: 3 + index for quantity, index in _INSPVA.items()},
    b"#BESTPOSA,": _HEADER | _POSITION | {"status": 10, "accuracy_north": 17, "accuracy_east": 18},
}
# INSPVA states no accuracy; these logs state it alongside.
_ACCURACY_FIELDS = {
    b"#INSSTDEVA,": _HEADER | {quantity: 10 + index for quantity, index in _INSSTDEV.items()},
    b"%INSSTDEVSA,": {"gps_week": 1, "gps_seconds": 2} | {quantity: 3 + index for quantity, index in _INSSTDEV.items()},
    b"#BESTPOSA,": _FIELDS[b"#BESTPOSA,"],
}
_MAX_ACCURACY_GAP_S = 10.5  # accuracy is commonly logged at 1 Hz or less, and changes slowly
_ALL_ONES = 0xFFFF_FFFF


def is_novatel(head: bytes) -> bool:
    """Return whether `head`, the first bytes of a file, contains a supported NovAtel log."""
    return any(prefix in head for prefix in _FIELDS)


def read_novatel(config: PoseConfig) -> PoseLog:
    """Read the most complete log type in `config.file`, adding accuracy from another log type if it has none."""
    # An INS log can begin some minutes after the position logs, once the system is aligned.
    head = read_head(config.file, POSE_LIMIT_MB, 1 << 24)
    prefix = next((prefix for prefix in _FIELDS if prefix in head), None)
    if prefix is None:
        raise InputError(config.file, "has no INSPVAXA, INSPVAA, INSPVASA or BESTPOSA log.", "Convert it to ASCII.")
    rows = _read_log_rows(config, prefix, _FIELDS[prefix])
    log = parse_pose_rows(rows, {quantity: quantity for quantity in _FIELDS[prefix]}, config)
    accuracy_prefix = next((prefix for prefix in _ACCURACY_FIELDS if prefix in head), None)
    if log.accuracy_m is None and accuracy_prefix:
        return _merge_accuracy_log(log, config, accuracy_prefix)
    return log


def _merge_accuracy_log(log: PoseLog, config: PoseConfig, prefix: bytes) -> PoseLog:
    """Give each row of `log` the larger of the standard deviations logged just before and after it."""
    rows = _read_log_rows(config, prefix, _ACCURACY_FIELDS[prefix])
    columns = {quantity: quantity for quantity in _ACCURACY_FIELDS[prefix]}
    sample_time_s = parse_numbers(rows, "gps_week") * WEEK_S + parse_numbers(rows, "gps_seconds")
    sigmas = read_attitude_sigmas_deg(rows, columns, config) | {"accuracy_m": read_position_sigma_m(rows, columns)}
    fields: dict[str, Any] = {
        name: resample_maximum(log.time_gps_s, sample_time_s, values, _MAX_ACCURACY_GAP_S)
        for name, values in sigmas.items()
        if values is not None
    }
    if "heading_accuracy_deg" in fields:
        fields["is_unaligned"] = None
    if damaged_count := len(get_damaged_lines(rows)):
        note = f"{config.file.name}: dropped {damaged_count:,} truncated or damaged {prefix[1:-1].decode()} logs."
        fields["notes"] = (*log.notes, note)
    return replace(log, **fields)


def _read_log_rows(config: PoseConfig, prefix: bytes, indices: dict[str, int]) -> pd.DataFrame:
    """Return the fields at `indices` of each log that begins with `start`, indexed by line number."""
    layout = TableLayout.from_names(config.file, indices)
    parts, damaged = [], list[int]()
    for logs in _read_valid_logs(layout, prefix, max(indices.values()), damaged):
        fields = pc.split_pattern(pa.array(logs.values(), pa.large_string()), ",")
        cells = pa.table({name: pc.list_element(fields, index) for name, index in indices.items()})
        parts.append(cells.to_pandas().set_axis(np.fromiter(logs, int)))
    return attach_layout(pd.concat(parts), layout, damaged)


def _read_valid_logs(
    layout: TableLayout, prefix: bytes, max_index: int, damaged: list[int]
) -> Iterator[dict[int, bytes]]:
    """Yield blocks of logs keyed by line number, and append the lines that fail the CRC to `damaged`."""
    line_number = 0
    for block in read_line_blocks(layout, POSE_LIMIT_MB):
        logs = {}
        for line_number, line in enumerate(block.splitlines(), line_number + 1):  # noqa: B020
            if (offset := line.find(prefix)) < 0:
                continue
            damaged += [line_number] * (line.count(prefix) - 1)  # logs whose line break was lost
            log, _, checksum = line[offset + 1 :].partition(b"*")
            # NovAtel's CRC is zlib's without the inversions at either end.
            expected_checksum = b"%08x" % (zlib.crc32(log, _ALL_ONES) ^ _ALL_ONES)
            if checksum[:8].lower() == expected_checksum and log.count(b",") >= max_index - 1:
                logs[line_number] = log.replace(b";", b",")
            else:
                damaged.append(line_number)
        yield logs
