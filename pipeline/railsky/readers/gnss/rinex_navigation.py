"""RINEX 2, 3 and 4 navigation files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.geodesy.time_scales import WEEK_S
from railsky.gnss.broadcast import propagate_glonass, propagate_keplerian
from railsky.gnss.ephemerides import Ephemerides, OrbitSource, ParsedOrbits
from railsky.gnss.systems import MAX_URA_INDEX, MAX_URA_M, describe_unread_satellites, format_name_list
from railsky.readers.gnss.fixed_width import (
    BLANK,
    build_character_grid,
    parse_epochs_gps_s,
    parse_floats,
    parse_satellite_ids,
)
from railsky.readers.gnss.rinex_header import RinexFile, split_rinex


def _is_accuracy_unusable(fields: FloatArray) -> BoolArray:
    """URA or SISA in metres. No prediction is written as -1 (Galileo's NAPA) or as 6,144 m and more (URA index 15)."""
    return ~((fields[:, 0] >= 0) & (fields[:, 0] <= MAX_URA_M))


def _is_ura_index_unusable(fields: FloatArray) -> BoolArray:
    """The elevation-dependent and non-elevation-dependent URA indices of CNAV; -16 and 15 mean no prediction."""
    return ~np.asarray(((fields > -16) & (fields <= MAX_URA_INDEX)).all(axis=1))


def _has_integrity_flag(fields: FloatArray) -> BoolArray:
    """The data, signal and accuracy integrity flags of BeiDou-3."""
    return np.asarray(fields[:, 0] != 0)


def _is_glonass_status_unusable(fields: FloatArray) -> BoolArray:
    """The accuracy index F_T and the health flags of RINEX 3.05. Writers that lack them put 15, 1e9 or a blank."""
    accuracy_index, flags = fields.T
    is_inaccurate = (accuracy_index >= 11) & (accuracy_index <= 14)  # 64 to 512 m
    # Bit 2 is the malfunction flag. Bit 1 says that bit 0, the almanac's "healthy", is reported.
    return is_inaccurate | np.isin(flags, (0b010, 0b100, 0b101, 0b110, 0b111))


class _RecordLayout(NamedTuple):
    line_counts: tuple[int, ...]  # valid lengths of a record
    health_field: tuple[int, int]  # line and field
    quality_fields: tuple[tuple[int, int], ...]  # line and field of each input of `is_unusable`
    is_unusable: Callable[[FloatArray], BoolArray]
    health_mask: int = -1  # the bits that indicate unhealthy
    has_rates: bool = False  # of the axis and the mean motion


_LEGACY = _RecordLayout((8,), (6, 1), ((6, 0),), _is_accuracy_unusable)
_CNAV = _RecordLayout((9,), (6, 1), ((6, 0), (5, 2)), _is_ura_index_unusable, has_rates=True)
# By system and message. Only RINEX 4 names the message.
_LAYOUTS = {
    **dict.fromkeys([b"G", b"GLNAV", b"E", b"EINAV", b"EFNAV", b"C", b"CD1", b"CD2"], _LEGACY),
    **dict.fromkeys([b"R", b"RFDMA"], _RecordLayout((4, 5), (1, 3), ((4, 2), (4, 3)), _is_glonass_status_unusable)),
    b"GCNAV": _CNAV._replace(health_mask=0b110),  # the last bit is L5, flagged while pre-operational
    b"GCNV2": _CNAV._replace(line_counts=(10,)),
    **dict.fromkeys([b"CCNV1", b"CCNV2"], _RecordLayout((10,), (8, 1), ((8, 2),), _has_integrity_flag, has_rates=True)),
    b"CCNV3": _RecordLayout((9,), (7, 1), ((7, 2),), _has_integrity_flag, has_rates=True),
}
_TIME_SYSTEMS = {"G": "GPS", "E": "GAL", "R": "GLO", "C": "BDT"}
_EPOCH_SPANS_V2 = ((3, 5), (6, 8), (9, 11), (12, 14), (15, 17), (17, 22))
_EPOCH_SPANS_V3 = ((4, 8), (9, 11), (12, 14), (15, 17), (18, 20), (21, 23))
_SYSTEM_OF_RINEX_2_TYPE = {"N": "G", "G": "R", "E": "E", "L": "E", "C": "C"}
_FIELD_WIDTH = 19

# Slightly longer than the fit interval; broadcast orbits stay within 50 m of precise orbits for this long.
_KEPLER_MAX_AGE_S = 2.5 * 3600
_GLONASS_MAX_AGE_S = 3600.0
# Well above what the messages can encode, in the order of `propagate_keplerian`.
_KEPLER_LIMITS = (10, 4e4, 1e-7, 7, 2e-3, 0.3, 2e-3, 7e3, WEEK_S, 1e-4, 7, 1e-4, 2, 4e4, 7, 1e-7, 1e-8, 1e-10)
_MAX_LUNISOLAR_M_S2 = 1e-4
_KLOBUCHAR_LIMITS = (2e-7, 1e-6, 8e-6, 8e-6, 3e5, 3e6, 9e6, 9e6)
# Line and field of the clock's offset, drift and drift rate, the two group delays, and Galileo's data source.
_CLOCK_FIELDS = ((0, 1), (0, 2), (0, 3), (6, 2), (6, 3), (5, 1))


def read_rinex_navigation(path: Path, content: bytes) -> ParsedOrbits:
    """Parse the GPS, Galileo, GLONASS and BeiDou ephemerides in `content`, the bytes of `path`."""
    rinex = split_rinex(path, content)
    grid = build_character_grid([line for line in rinex.body if line and not line.isspace()], 80)
    starts, lengths, satellites, kinds, damaged_count = _find_records(rinex, grid)
    ephemeris_sets, downgraded = [], []
    for kind in sorted(set(kinds.tolist()) & set(_LAYOUTS)):
        system, layout = chr(kind[0]), _LAYOUTS[kind]
        is_complete = (kinds == kind) & np.isin(lengths, layout.line_counts)
        columns = starts[is_complete], lengths[is_complete], satellites[is_complete]
        ephemerides, names = _read_records(system, layout, rinex.version, grid, *columns)
        damaged_count += int((kinds == kind).sum()) - len(ephemerides)
        ephemeris_sets.append(ephemerides)
        downgraded += names
    notes = describe_unread_satellites(np.setdiff1d(satellites, satellites[np.isin(kinds, list(_LAYOUTS))]).tolist())
    if downgraded:
        reason = f"no accuracy prediction, an accuracy over {MAX_URA_M:g} m or an integrity flag"
        notes += (f"Records with {reason} count as unhealthy: {format_name_list(downgraded)}.",)
    return ParsedOrbits(ephemeris_sets, damaged_count, notes, _parse_klobuchar_coefficients(rinex, grid))


def _parse_klobuchar_coefficients(rinex: RinexFile, grid: ByteArray) -> FloatArray | None:
    """Return the GPS ionosphere model's alpha and beta terms from the header or, in RINEX 4, the first ION record."""
    lines = [line[2:50] for label in ("ION ALPHA", "ION BETA") for line in rinex.get_header_values(label)[:1]]
    corrections = {line[:4]: line[5:53] for line in rinex.get_header_values("IONOSPHERIC CORR")}
    lines = lines or [corrections[name] for name in ("GPSA", "GPSB") if name in corrections]
    fields = build_character_grid([line.encode("latin-1") for line in lines], 48).reshape(-1, 12)
    starts = np.flatnonzero((grid[:-3, :7] == list(b"> ION G")).all(axis=1))
    if not lines and len(starts):
        fields = grid[starts[0] + 1 : starts[0] + 4, 4:].reshape(-1, _FIELD_WIDTH)[1:9].copy()
    coefficients = _parse_scientific(fields)
    return coefficients if len(coefficients) == 8 and (np.abs(coefficients) < _KLOBUCHAR_LIMITS).all() else None


def _find_records(rinex: RinexFile, grid: ByteArray) -> tuple[IntArray, IntArray, np.ndarray, np.ndarray, int]:
    """Return each record's first line, length, satellite and kind, and the count of unidentifiable records."""
    if rinex.version == 4:
        title_rows = np.flatnonzero(grid[:, 0] == ord(">"))
        lengths = np.diff(title_rows, append=len(grid)) - 1
        is_ephemeris = (grid[title_rows, 2:5] == list(b"EPH")).all(axis=1)
        truncated_count = int((is_ephemeris & (lengths == 0)).sum())
        title_rows, lengths = (column[is_ephemeris & (lengths > 0)] for column in (title_rows, lengths))
        starts = title_rows + 1
        satellites = parse_satellite_ids(grid[starts, 0], grid[starts, 1:3])
        satellites[satellites != parse_satellite_ids(grid[title_rows, 6], grid[title_rows, 7:9])] = ""
        kinds = np.char.rstrip(grid[title_rows][:, [6, 10, 11, 12, 13]].copy().view("S5")[:, 0])
        is_unknown = satellites == ""
        return starts, lengths, satellites, np.where(is_unknown, b"", kinds), truncated_count + int(is_unknown.sum())
    starts = np.flatnonzero((grid[:, :2] != BLANK).any(axis=1))
    if rinex.version == 2:
        letter = _SYSTEM_OF_RINEX_2_TYPE.get(rinex.file_type, "S")
        satellites = parse_satellite_ids(np.full(len(starts), ord(letter), np.uint8), grid[starts, :2])
    else:
        satellites = parse_satellite_ids(grid[starts, 0], grid[starts, 1:3])
    kinds = satellites.astype("U1").astype("S1")
    return starts, np.diff(starts, append=len(grid)), satellites, kinds, int((satellites == "").sum())


def _read_records(
    system: str,
    layout: _RecordLayout,
    version: int,
    grid: ByteArray,
    starts: IntArray,
    lengths: IntArray,
    satellites: np.ndarray,
) -> tuple[Ephemerides, list[str]]:
    """Return the readable records, and the satellite of each that only its quality fields make unhealthy."""
    indent, epoch_spans = (3, _EPOCH_SPANS_V2) if version == 2 else (4, _EPOCH_SPANS_V3)
    epoch_gps_s = parse_epochs_gps_s(grid[starts], epoch_spans, _TIME_SYSTEMS[system])
    if system == "R":
        field_indices = [(line, field) for field in range(3) for line in (1, 2, 3)]
    else:
        field_indices = [divmod(index, 4) for index in range(4, 22)]
    lines, fields = np.array([*field_indices, layout.health_field]).T
    table = grid[:, indent : indent + 4 * _FIELD_WIDTH].reshape(len(grid), 4, _FIELD_WIDTH)
    parsed = _parse_scientific(table[starts[:, None] + lines, fields])
    values, health = parsed[:, :-1], parsed[:, -1]
    lines, fields = np.array(layout.quality_fields).T
    quality = _parse_scientific(table[np.minimum(starts[:, None] + lines, len(grid) - 1), fields])
    is_unusable = layout.is_unusable(np.where(lines < lengths[:, None], quality, np.nan))
    clock_terms = None
    if layout is _LEGACY:
        lines, fields = np.array(_CLOCK_FIELDS).T
        clock_terms = np.column_stack([epoch_gps_s, _parse_scientific(table[starts[:, None] + lines, fields])])
        clock_terms[:, 5:] = np.nan_to_num(clock_terms[:, 5:])  # blank where a message has no such field

    if system == "R":
        values = np.where(np.abs(values) < 1e6, values, 0 * values) * 1000
        propagate, max_age_s = partial(propagate_glonass), _GLONASS_MAX_AGE_S
        is_in_range = (np.abs(values[:, 6:]) < _MAX_LUNISOLAR_M_S2).all(axis=1)
    else:
        propagate, max_age_s = partial(propagate_keplerian, system), _KEPLER_MAX_AGE_S
        epoch_gps_s, is_in_range = _normalise_keplerian(system, layout, values, epoch_gps_s)
    is_readable = np.isfinite(values).all(axis=1) & np.isfinite(epoch_gps_s) & (np.abs(health) < 2**16)
    values[~is_in_range] = np.nan
    is_healthy = np.ceil(np.where(is_readable, np.abs(health), 0)).astype(int) & layout.health_mask == 0
    columns = satellites, epoch_gps_s, is_healthy & ~is_unusable, values, clock_terms
    ephemerides = Ephemerides(OrbitSource.BROADCAST, propagate, max_age_s, *columns)
    return ephemerides.select(is_readable), satellites[is_readable & is_healthy & is_unusable].tolist()


def _normalise_keplerian(
    system: str, layout: _RecordLayout, values: FloatArray, clock_epoch_gps_s: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """Convert `values` in place to the layout of `propagate_keplerian`. Return the epochs and a range check."""
    clock_week_s = (clock_epoch_gps_s - (14 if system == "C" else 0)) % WEEK_S
    if not layout.has_rates:
        values[:, [0, 17]] = 0
    elif system == "G":
        values[:, 8] = clock_week_s
    # Writers disagree on the week number, so the week comes from the clock's epoch.
    toe_offset_s = (values[:, 8] - clock_week_s + WEEK_S / 2) % WEEK_S - WEEK_S / 2
    is_in_range = (np.abs(values) <= _KEPLER_LIMITS).all(axis=1) & (np.abs(toe_offset_s) <= _KEPLER_MAX_AGE_S)
    return clock_epoch_gps_s + np.where(is_in_range, toe_offset_s, 0), is_in_range


def _parse_scientific(fields: ByteArray) -> FloatArray:
    """Parse Fortran floats. A misaligned exponent indicates a truncated or shifted field and gives NaN."""
    exponent_letters = fields[..., -5:-3]
    is_letter = np.isin(exponent_letters, list(b"DdEe"), kind="table")
    exponent_letters[is_letter] = ord("E")
    return np.where(is_letter[..., 0] | is_letter[..., 1], parse_floats(fields), np.nan)
