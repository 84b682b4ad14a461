"""TLE and OMM mean elements, propagated with SGP4."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sgp4.io import compute_checksum
from skyfield.api import EarthSatellite
from skyfield.sgp4lib import theta_GMST1982

from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import GPS_EPOCH_JULIAN_DAY, convert_calendar_to_gps_s, load_timescale
from railsky.gnss.ephemerides import Ephemerides, OrbitSource, ParsedOrbits
from railsky.gnss.screening import identify_meo_system
from railsky.gnss.systems import EARTH_GM_M3_S2
from railsky.readers.gnss.omm import parse_omm

# Name and two lines, or OMM fields. Stored as text, because SGP4 objects cannot be pickled.
ElementSet = tuple[str, str, str] | dict[str, str]

MAX_AGE_S = 14 * 86_400.0
_LAST_SGP4_EPHEMERIS_TYPE = 3
_SYSTEM_NAMES = {"G": r"\bGPS\b|NAVSTAR", "E": r"GSAT0\d{3}|GALILEO", "R": r"GLONASS", "C": r"BEIDOU|COMPASS"}
_EXCLUDED_NAMES = r"R/B|\bDEB\b|ETALON|\bAKM\b"
# Validate the columns, because SGP4 accepts a shifted line without an error.
_LINE_1 = re.compile(r"1 [ \w]{5}[A-Z ] .{8} \d\d[ \d]{3}\.\d{8} [ +0-]\.\d{8}( [ +-][ \d]{5}[ +-]\d){2} . [ \d]{4}\d")
_LINE_2 = re.compile(r"2 [ \w]{5}( [ \d]{3}\.\d{4}){2} [ \d]{7}( [ \d]{3}\.\d{4}){2} [ \d]\d\.\d{8}[ \d]{5}\d")


def read_mean_elements(path: Path, content: bytes, is_omm: bool) -> ParsedOrbits:
    """Parse a TLE or OMM file. The `values` of each record are set index, catalogue number and epoch."""
    text = content.decode("utf-8-sig", errors="replace")
    parsed: list[ElementSet | None] = list(parse_omm(path, text) if is_omm else _parse_tle(text))
    element_sets: list[ElementSet] = []
    ids, values, damaged_count, other_count = [], [], 0, 0
    for elements in parsed:
        satellite = None if elements is None else _build_satellite(elements)
        if elements is None or satellite is None:
            damaged_count += 1
        elif name := _derive_satellite_id(satellite):
            if (ephemeris_type := satellite.model.ephtype) > _LAST_SGP4_EPHEMERIS_TYPE:
                cause = f"has elements of ephemeris type {ephemeris_type} (4 is SGP4-XP) for {name}."
                raise InputError(path, cause, "SGP4 cannot propagate them: give type 0, or a RINEX navigation file.")
            values.append((len(element_sets), satellite.model.satnum, _compute_epoch_gps_s(satellite)))
            element_sets.append(elements)
            ids.append(name)
        else:
            other_count += 1
    table = np.array(values, float).reshape(-1, 3)
    propagate = partial(_propagate_sgp4, tuple(element_sets))
    columns = np.array(ids, "U10"), table[:, 2], np.ones(len(ids), bool), table
    ephemerides = Ephemerides(OrbitSource.MEAN_ELEMENTS, propagate, MAX_AGE_S, *columns)
    notes = (f"Objects skipped as not GPS, Galileo, GLONASS or BeiDou: {other_count}.",) if other_count else ()
    return ParsedOrbits([ephemerides], damaged_count, notes)


def _parse_tle(text: str) -> Iterator[ElementSet | None]:
    """Yield each element set, or None for a damaged one."""
    lines = ["", *filter(None, map(str.strip, text.splitlines())), ""]
    for previous, line, following in zip(lines, lines[1:], lines[2:], strict=False):
        if line.startswith("1 "):
            is_complete = _LINE_1.fullmatch(line) and _LINE_2.fullmatch(following) and line[2:7] == following[2:7]
            name = "" if previous.startswith(("1 ", "2 ")) else previous
            is_valid = is_complete and _has_valid_checksum(line) and _has_valid_checksum(following)
            yield (name, line, following) if is_valid else None
        elif line.startswith("2 ") and not previous.startswith("1 "):
            yield None


def _has_valid_checksum(line: str) -> bool:
    return line.isascii() and str(compute_checksum(line)) == line[68]


def _build_satellite(elements: ElementSet) -> EarthSatellite | None:
    """Return None if `elements` are invalid."""
    try:
        if isinstance(elements, tuple):
            return EarthSatellite(elements[1], elements[2], elements[0], load_timescale())
        return EarthSatellite.from_omm(load_timescale(), elements)
    except ValueError, KeyError, OverflowError, TypeError:
        return None


def _derive_satellite_id(satellite: EarthSatellite) -> str:
    """Return the RINEX id if the name has a PRN, else system letter and catalogue number; "" if not GNSS."""
    name, model = " ".join((satellite.name or "").upper().split()), satellite.model
    if re.search(_EXCLUDED_NAMES, name) or not 1e-6 < model.no_kozai < 1:
        return ""
    letters = (letter for letter, pattern in _SYSTEM_NAMES.items() if re.search(pattern, name))
    axis_m = np.cbrt(EARTH_GM_M3_S2 / (model.no_kozai / 60) ** 2)
    letter = next(letters, "") or identify_meo_system(axis_m, model.ecco, model.inclo)
    if not letter:
        return ""
    prn = re.search(rf"\((?:PRN ?{letter}?|{letter})(\d\d?)\)", name)
    return f"{letter}{int(prn[1]):02}" if prn and int(prn[1]) else f"{letter}{model.satnum:05}"


def _compute_epoch_gps_s(satellite: EarthSatellite) -> float:
    days = satellite.model.jdsatepoch - GPS_EPOCH_JULIAN_DAY + satellite.model.jdsatepochF
    return float(
        convert_calendar_to_gps_s(np.datetime64("1980-01-06") + np.timedelta64(round(days * 864e8), "us"), "utc")
    )


def _propagate_sgp4(element_sets: tuple[ElementSet, ...], values: FloatArray, age_s: FloatArray) -> FloatArray:
    positions_m = np.full((len(age_s), 3), np.nan)
    order = np.argsort(values[:, 0], kind="stable")
    set_indices, starts = np.unique(values[order, 0], return_index=True)
    for set_index, rows in zip(set_indices, np.split(order, starts[1:]), strict=False):
        satellite = _build_satellite(element_sets[int(set_index)])
        assert satellite is not None
        day = np.full(len(rows), satellite.model.jdsatepoch)
        fraction = satellite.model.jdsatepochF + age_s[rows] / 86_400
        errors, teme_km, _ = satellite.model.sgp4_array(day, fraction)
        # Rotate TEME to ECEF by GMST, which avoids the nutation series. Using UTC for UT1 costs under 2 km.
        gmst_rad, _ = theta_GMST1982(day, fraction)
        x, y, z = np.where(errors == 0, teme_km.T * 1000, np.nan)
        sine, cosine = np.sin(gmst_rad), np.cos(gmst_rad)
        positions_m[rows] = np.column_stack([x * cosine + y * sine, y * cosine - x * sine, z])
    return positions_m
