"""The records of RINEX 2, 3 and 4 observation files, and their C/N0."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.gnss.observations import Cn0Measurements
from railsky.gnss.systems import SYSTEMS, describe_unread_satellites
from railsky.readers.gnss.fixed_width import (
    INVALID_BYTE,
    TIME_SYSTEMS,
    build_character_grid,
    is_blank,
    parse_epochs_gps_s,
    parse_floats,
    parse_satellite_ids,
)
from railsky.readers.gnss.rinex_header import RinexFile, split_rinex

# Flag and satellite count of an epoch's first line. An event may leave the date blank.
_EPOCH_LINE_V2 = re.compile(rb"[ \d]{18}[. ][ \d]{7}  ([0-6])([ \d]{2}\d)")
_EPOCH_LINE_V3 = re.compile(rb">[ \d]{20}[. ][ \d]{7}  ([0-6])([ \d]{2}\d)")
_EPOCH_SPANS_V2 = ((1, 3), (4, 6), (7, 9), (10, 12), (13, 15), (15, 26))
_EPOCH_SPANS_V3 = ((2, 6), (7, 9), (10, 12), (13, 15), (16, 18), (18, 29))
# The open signals near 1,575 MHz, best first. BeiDou's B1I was band 1 in RINEX 3.02 and is band 2 since;
# B1C follows it.
_PREFERRED_STRENGTH_TYPES = {
    "C": ("S2I", "S2X", "S2Q", "S1I", "S1P", "S1X", "S1D", "S2", "S1"),
    "": ("S1C", "S1X", "S1B", "S1L", "S1S", "S1"),
}
_DEFAULT_TIME_SYSTEMS = {"R": "GLO", "C": "BDT"}
_ID_WIDTH, _FIELD_WIDTH, _VALUE_WIDTH = 3, 16, 14
_MAX_DBHZ = 70
_LAYOUT_LABELS = (b"SYS / # / OBS TYPES", b"# / TYPES OF OBSERV", b"SYS / SCALE FACTOR")
_EXPORT_FIX = "Export it again with signal strength in dB-Hz (RTKLIB: convbin -os)."


class _Layout(NamedTuple):
    types: dict[str, list[str]]  # by system letter, in the order of their fields
    scale_factors: dict[tuple[str, str], int]  # by system letter and observation type


class ObservationColumn(NamedTuple):
    """The records that have a value of one observation type."""

    rows: IntArray
    values: FloatArray  # NaN where the field is damaged
    has_lost_lock: BoolArray


class RecordGroup(NamedTuple):
    """The records of one system that share a list of observation types."""

    system: str
    layout: _Layout
    rows: IntArray  # indices into the table's records
    fields: ByteArray  # (record, observation type, character)

    @property
    def types(self) -> list[str]:
        return self.layout.types[self.system]

    def count_values(self, observation_type: str) -> int:
        """Return the number of records that have a value of `observation_type`."""
        if observation_type not in self.types:
            return 0
        return int((self.fields[:, self.types.index(observation_type), _VALUE_WIDTH - 1] != ord(" ")).sum())

    def parse_column(self, observation_type: str) -> ObservationColumn:
        """Return the values of `observation_type`, which must be one of `types`."""
        fields = self.fields[:, self.types.index(observation_type)]
        is_filled = ~is_blank(fields[:, :_VALUE_WIDTH])
        fields = fields[is_filled]
        values = parse_floats(fields[:, :_VALUE_WIDTH]) / self.layout.scale_factors.get(
            (self.system, observation_type), 1
        )
        values[fields[:, _VALUE_WIDTH - 4] != ord(".")] = np.nan
        # Bit 0 of the indicator is the loss of lock, and bit 1 an unresolved half cycle; a blank has neither set.
        return ObservationColumn(self.rows[is_filled], values, fields[:, _VALUE_WIDTH] & 0b11 != 0)


@dataclass(frozen=True, eq=False)
class ObservationTable:
    """An observation file as one record per satellite and epoch, with its values still unparsed."""

    path: Path
    time_gps_s: FloatArray  # (epoch,), NaN where the date is invalid
    epoch_index: IntArray  # (record,)
    satellite: np.ndarray  # (record,), "" where the id is invalid
    groups: list[RecordGroup]
    layouts: list[_Layout]
    damaged_count: int  # of the epochs that could not be split into records
    is_truncated: bool  # the last line has no line break


def parse_observation_table(path: Path, content: bytes) -> ObservationTable:
    """Split the observation file `content` into records. `path` names it in errors."""
    rinex = split_rinex(path, content)
    stated = "".join(line[48:51].strip() for line in rinex.get_header_values("TIME OF FIRST OBS")[:1])
    time_system = stated or _DEFAULT_TIME_SYSTEMS.get(rinex.system, "GPS")
    if time_system not in TIME_SYSTEMS:
        raise InputError(path, f"states the unknown time system {stated!r}.", "Export it again in GPS time.")

    epoch_lines: list[bytes] = []
    counts: list[int] = []
    records: list[bytes] = []
    layouts, layout_starts, damaged_count = [_parse_layout(path, rinex)], [0], 0
    for epoch_line, flag, count, block in _split_epochs(rinex):
        if flag in b"01":
            if rinex.version == 2:
                lines = _join_version_2_records(epoch_line, count, block, len(layouts[-1].types["G"]))
            else:
                lines = block if len(block) == count else [line for line in block if line.strip()]
            if lines is None or len(lines) != count or INVALID_BYTE in b"".join([epoch_line, *block]):
                damaged_count += 1
                continue
            epoch_lines.append(epoch_line)
            counts.append(count)
            records += lines
        elif any(line[60:].startswith(_LAYOUT_LABELS) for line in block):
            rinex = replace(rinex, header=rinex.header + block)
            layouts.append(_parse_layout(path, rinex))
            layout_starts.append(len(records))
        elif flag == b"?":
            damaged_count += 1

    ids = build_character_grid(records, _ID_WIDTH)
    satellite = parse_satellite_ids(ids[:, 0], ids[:, 1:])
    systems, groups = satellite.astype("U1"), []
    for layout, (start, stop) in zip(layouts, pairwise([*layout_starts, len(records)]), strict=True):
        for system in SYSTEMS.keys() & layout.types.keys():
            rows, type_count = start + np.flatnonzero(systems[start:stop] == system), len(layout.types[system])
            grid = build_character_grid([records[row] for row in rows.tolist()], _ID_WIDTH + type_count * _FIELD_WIDTH)
            fields = grid[:, _ID_WIDTH:].reshape(len(rows), type_count, _FIELD_WIDTH)
            groups.append(RecordGroup(system, layout, rows, fields))
    return ObservationTable(
        path,
        parse_epochs_gps_s(
            build_character_grid(epoch_lines, 29),
            _EPOCH_SPANS_V2 if rinex.version == 2 else _EPOCH_SPANS_V3,
            time_system,
        ),
        np.repeat(np.arange(len(counts)), counts),
        satellite,
        groups,
        layouts,
        damaged_count,
        not content.endswith((b"\n", b"\r")),
    )


def read_signal_strengths(table: ObservationTable) -> Cn0Measurements:
    """Return the C/N0 of each record's best open signal near 1,575 MHz."""
    path, epochs, satellites = table.path, table.epoch_index, table.satellite
    if not any(name.startswith("S") for group in table.groups for name in group.types):
        raise InputError(path, "holds no signal strength (no observation type starts with S).", _EXPORT_FIX)
    cn0_dbhz = np.zeros(len(satellites))
    for group in table.groups:
        for observation_type in reversed(_select_strength_types(group.system, group.types)):
            column = group.parse_column(observation_type)
            cn0_dbhz[column.rows] = column.values
    is_tracked = cn0_dbhz > 0
    if is_tracked.any() and not 10 < np.median(cn0_dbhz[is_tracked]) < _MAX_DBHZ:
        raise InputError(path, "gives signal strength in a unit other than dB-Hz.", _EXPORT_FIX)

    # A damaged value would pass for a lost satellite, so its whole epoch is dropped.
    is_intact = np.isfinite(table.time_gps_s)
    is_intact[epochs[~((cn0_dbhz >= 0) & (cn0_dbhz <= _MAX_DBHZ)) | (satellites == "")]] = False
    if len(epochs) and table.is_truncated and not is_tracked[-1]:
        is_intact[-1] = False
    damaged_count = table.damaged_count + int((~is_intact).sum())
    if not is_intact.any():
        cause = f"has no intact epoch ({damaged_count} damaged)."
        raise InputError(path, cause, "Copy or export it again.")
    notes = [f"Truncated or damaged epochs skipped: {damaged_count}."] if damaged_count else []
    for system, types in table.layouts[-1].types.items():
        best = _select_strength_types(system, types)[:1] if system in SYSTEMS else []
        if best and not best[0].startswith(("S1", "S2") if system == "C" else "S1"):
            consequence = f"so {best[0]} is used, which cannot show interference there"
            notes.append(f"{SYSTEMS[system]} has no C/N0 near 1,575 MHz, {consequence}.")
    is_kept = is_tracked & is_intact[epochs]
    unread = np.setdiff1d(satellites[is_intact[epochs]], satellites[is_kept]).tolist()
    time_gps_s = table.time_gps_s[is_intact]
    return Cn0Measurements(
        time_gps_s,
        (float(time_gps_s.min()), float(time_gps_s.max())),
        (np.cumsum(is_intact) - 1)[epochs[is_kept]],
        satellites[is_kept],
        cn0_dbhz[is_kept],
        (*notes, *describe_unread_satellites(unread)),
    )


def has_signal_strengths(table: ObservationTable) -> bool:
    """Return whether any record of a supported system has a signal strength."""
    return any(group.count_values(name) for group in table.groups for name in group.types if name.startswith("S"))


def _select_strength_types(system: str, types: list[str]) -> list[str]:
    candidates = _PREFERRED_STRENGTH_TYPES.get(system, _PREFERRED_STRENGTH_TYPES[""])
    return [name for name in candidates if name in types] or sorted(name for name in types if name[0] == "S")[:1]


def _parse_layout(path: Path, rinex: RinexFile) -> _Layout:
    """Return the observation types and scale factors. A later list of types replaces an earlier one."""
    types: dict[str, list[str]] = {}
    stated_counts: dict[str, str] = {}
    system = ""
    for line in rinex.get_header_values("# / TYPES OF OBSERV" if rinex.version == 2 else "SYS / # / OBS TYPES"):
        if line[:6].strip():
            system = "G" if rinex.version == 2 else line[0]
            types[system], stated_counts[system] = [], line[1:6].strip().lstrip("0")
        types.get(system, []).extend(line[6:].split())
    # With a type missing, every later field would be taken for its neighbour.
    if not types or any(stated_counts[system] != str(len(names)) for system, names in types.items()):
        raise InputError(path, "has no complete list of observation types in its header.", "Copy or export it again.")
    if rinex.version == 2:
        types = dict.fromkeys(SYSTEMS, types["G"])

    scale_factors: dict[tuple[str, str], int] = {}
    factor = ""
    for line in rinex.get_header_values("SYS / SCALE FACTOR"):
        names = line[10:].split()
        if line[0] != " ":
            system, factor = line[0], line[1:6].strip().lstrip("0")
            names = names or types.get(system, [])  # no list means all types
        if factor not in ("1", "10", "100", "1000"):
            raise InputError(path, f"has the SYS / SCALE FACTOR {factor!r}, not 1, 10, 100 or 1000.", _EXPORT_FIX)
        scale_factors |= {(system, name): int(factor) for name in names}
    return _Layout(types, scale_factors)


def _split_epochs(rinex: RinexFile) -> Iterator[tuple[bytes, bytes, int, list[bytes]]]:
    """Yield each epoch's first line, flag, count and further lines. What precedes the first has the flag "?"."""
    lines, match = rinex.body, (_EPOCH_LINE_V2 if rinex.version == 2 else _EPOCH_LINE_V3).match
    starts = [(index, found) for index, line in enumerate(lines) if (found := match(line))]
    if any(map(bytes.strip, lines[: starts[0][0] if starts else None])):
        yield b"", b"?", 0, []
    for (index, found), (next_index, _) in pairwise([*starts, (len(lines), None)]):
        assert found is not None
        yield lines[index], found[1], int(found[2].replace(b" ", b"0")), lines[index + 1 : next_index]


def _join_version_2_records(epoch_line: bytes, count: int, block: list[bytes], type_count: int) -> list[bytes] | None:
    """Return an epoch's records in the form of RINEX 3, or None if lines are missing or left over.

    RINEX 2 lists the satellites twelve to a line, and then their fields five to a line.
    """
    id_line_count, lines_per_record = max(count - 1, 0) // 12, -(-type_count // 5)
    end = id_line_count + count * lines_per_record
    if len(block) < end or any(map(bytes.strip, block[end:])):
        return None
    ids = b"".join(line[32:68].ljust(36) for line in [epoch_line, *block[:id_line_count]])
    fields, width = b"".join(line[:80].ljust(80) for line in block[id_line_count:end]), 80 * lines_per_record
    return [ids[3 * index : 3 * index + 3] + fields[width * index : width * (index + 1)] for index in range(count)]
