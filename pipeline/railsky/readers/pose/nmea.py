"""Reads NMEA logs. Heading comes only from HDT, THS and PASHR, never from the course in RMC or VTG."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from railsky.config.pose import PoseConfig
from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.core.files import read_bytes
from railsky.geodesy.time_scales import convert_calendar_to_gps_s, convert_gps_s_to_calendar
from railsky.readers.gnss.nmea import NmeaLog, read_nmea
from railsky.readers.pose.attitude import apply_conventions
from railsky.readers.pose.quality import GGA_QUALITY
from railsky.readers.pose.times import resolve_time_scale
from railsky.readers.tables.times import DAY_S
from railsky.trajectory.pose_log import ANGLE_FIELDS, Fix, PoseLog
from railsky.trajectory.resampling import resample_maximum

NMEA_LIMIT_MB = 1000

Epoch = dict[str, float]  # keyed by PoseLog field

# The mode letter of RMC, GLL and GNS. Any other letter stands for a manual, simulated or missing fix.
_MODES = {"R": Fix.FIXED, "F": Fix.FLOAT, "P": Fix.DIFFERENTIAL, "D": Fix.DIFFERENTIAL, "A": Fix.SINGLE}
_MODES |= {"E": Fix.DEAD_RECKONED}
_DEGREES_AND_MINUTES = re.compile(r"([0-9]{1,3})([0-5][0-9]\.[0-9]+)")
_ATTITUDE_QUALITY = ("roll_accuracy_deg", "pitch_accuracy_deg", "heading_accuracy_deg", "is_unaided", "is_unaligned")


def read_nmea_pose(config: PoseConfig) -> PoseLog:
    """Merge the sentences of each epoch in `config.file` into one row. GGA takes precedence over other sentences."""
    resolve_time_scale(config, "utc", "as all NMEA is")
    log, shift_s = _read_sentences(config)
    epochs: defaultdict[float, Epoch] = defaultdict(dict)
    for time_gps_s, _, kind, fields in log:
        epoch, stated = epochs[time_gps_s], _PARSERS[kind](fields + [""] * 12)
        fixes = [fix for fix in (epoch.get("fix"), stated.get("fix")) if fix]
        for name, value in stated.items():
            if not math.isnan(value) and (name not in epoch or kind == "GGA"):
                epoch[name] = value
        if fixes and min(fixes) <= Fix.DEAD_RECKONED:  # any sentence can invalidate the fix
            epoch["fix"] = min(fixes)
    rows = {time_gps_s: epoch for time_gps_s, epoch in epochs.items() if "fix" in epoch}
    row_time_gps_s = np.array(list(rows))
    names = {"lat_deg", "lon_deg", "fix"}.union(*rows.values())
    columns: dict[str, Any] = {name: np.array([epoch.get(name, np.nan) for epoch in rows.values()]) for name in names}
    columns |= _resample_attitude(epochs, row_time_gps_s)
    columns |= apply_conventions({name: columns[name] for name in ANGLE_FIELDS if name in columns}, config)
    fix = columns["fix"] = columns["fix"].astype(np.uint8)
    if "is_unaided" in columns:
        fix[(columns.pop("is_unaided") == 1) & (fix != Fix.NONE)] = Fix.DEAD_RECKONED
    if "is_unaligned" in columns:
        columns["is_unaligned"] = columns["is_unaligned"] == 1
    undated = [f"Sentences without a valid time dropped: {log.undated_count}."] if log.undated_count else []
    notes = tuple(f"{config.file.name}: {note}" for note in (*log.notes, *undated))
    return PoseLog(config.file, row_time_gps_s + shift_s, notes=notes, **columns)


def _resample_attitude(epochs: dict[float, Epoch], time_gps_s: FloatArray) -> dict[str, FloatArray]:
    """Resample attitude and its quality to the position epochs `time_gps_s`, as PASHR has time stamps of its own."""
    sample_time_s = np.array(sorted(epochs))
    columns = {}
    for name in {*ANGLE_FIELDS, *_ATTITUDE_QUALITY} & set().union(*epochs.values()):
        samples = np.array([epochs[time_s].get(name, np.nan) for time_s in sample_time_s.tolist()])
        columns[name] = resample_maximum(time_gps_s, sample_time_s, samples)
        if name in ANGLE_FIELDS:
            is_valid = ~np.isnan(samples)
            unwrapped_deg = np.unwrap(samples[is_valid], period=360)
            angle_deg = np.interp(time_gps_s, sample_time_s[is_valid], unwrapped_deg, np.nan, np.nan)
            columns[name] = np.where(np.isnan(columns[name]), np.nan, angle_deg)
    return columns


def _read_sentences(config: PoseConfig) -> tuple[NmeaLog, float]:
    """Return the sentences, and the shift in seconds that makes an undated log start on `config.first_date`."""
    content = read_bytes(config.file, NMEA_LIMIT_MB)
    has_dates = re.search(rb"\$[A-Z]{2}(RMC|ZDA),", content)
    if config.first_date is None:
        if not has_dates:
            fix = 'Add the UTC date of its first sentence to [pose], such as date = "2020-06-25".'
            raise InputError(config.file, "has no RMC or ZDA sentence, and so no date.", fix)
        return read_nmea(config.file, content, _PARSERS), 0.0
    day = np.datetime64(config.first_date)
    log = read_nmea(config.file, content, _PARSERS, float(convert_calendar_to_gps_s(day, "utc")) + DAY_S / 2)
    if has_dates:
        return log, 0.0
    first_day = convert_gps_s_to_calendar(np.nanmin(log.epochs_gps_s)).astype("datetime64[D]")
    return log, float((day - first_day) / np.timedelta64(1, "s"))


def _parse_float(text: str) -> float:
    try:
        return value if math.isfinite(value := float(text)) else math.nan
    except ValueError:
        return math.nan


def _parse_degrees(text: str, hemisphere: str, letters: tuple[str, str], limit_deg: int) -> float:
    match = _DEGREES_AND_MINUTES.fullmatch(text)
    degrees = int(match[1]) + float(match[2]) / 60 if match and hemisphere in letters else math.nan
    return math.nan if degrees > limit_deg else degrees if hemisphere == letters[0] else -degrees


def _parse_position(fields: list[str], fix: Fix) -> Epoch:
    """Parse latitude and longitude. Without a fix they are ignored, as receivers repeat the last position."""
    lat_deg = _parse_degrees(fields[0], fields[1], ("N", "S"), 90)
    lon_deg = _parse_degrees(fields[2], fields[3], ("E", "W"), 180)
    return {"fix": fix} if fix == Fix.NONE else {"fix": fix, "lat_deg": lat_deg, "lon_deg": lon_deg}


def _parse_mode(letters: str, status: str = "A") -> Fix:
    """Return the best fix in the mode `letters` (one per constellation in GNS; none before NMEA 2.3)."""
    best = max((_MODES.get(letter, Fix.NONE) for letter in letters), default=Fix.NOT_STATED)
    return best if status == "A" or best == Fix.DEAD_RECKONED else Fix.NONE


def _parse_height(altitude: str, geoid_separation: str) -> Epoch:
    return {"height_m": _parse_float(altitude) + _parse_float(geoid_separation or "0")}


def _parse_gga(fields: list[str]) -> Epoch:
    fix = GGA_QUALITY.get(int(fields[5]), Fix.NONE) if re.fullmatch("[0-9]", fields[5]) else Fix.NONE
    return _parse_position(fields[1:], fix) | _parse_height(fields[8], fields[10]) | {"hdop": _parse_float(fields[7])}


def _parse_gns(fields: list[str]) -> Epoch:
    position = _parse_position(fields[1:], _parse_mode(fields[5] or "N"))
    return position | _parse_height(fields[8], fields[9]) | {"hdop": _parse_float(fields[7])}


def _parse_sigma(text: str) -> float:
    """Receivers write 0 where they have no estimate."""
    return sigma if (sigma := _parse_float(text)) > 0 else math.nan


def _parse_gst(fields: list[str]) -> Epoch:
    """The axes of the error ellipse give the same horizontal deviation as north and east, which may be empty."""
    from_axes_m, from_north_east_m = (math.hypot(*map(_parse_sigma, pair)) for pair in (fields[2:4], fields[5:7]))
    return {"accuracy_m": from_axes_m if math.isnan(from_north_east_m) else from_north_east_m}


def _parse_pashr(fields: list[str]) -> Epoch:
    """Vendors encode the last two flags differently, but 0 always means no GNSS aiding or no inertial alignment."""
    if fields[2] != "T":
        return {}
    angles = map(_parse_float, (fields[3], fields[4], fields[1]))
    quality = *map(_parse_sigma, fields[6:9]), float(fields[9] == "0"), float(fields[10] == "0")
    return dict(zip((*ANGLE_FIELDS, *_ATTITUDE_QUALITY), (*angles, *quality), strict=True))


_PARSERS: dict[str, Callable[[list[str]], Epoch]] = {
    "GGA": _parse_gga,
    "GNS": _parse_gns,
    "RMC": lambda fields: _parse_position(fields[2:], _parse_mode(fields[11], fields[1])),
    "GLL": lambda fields: _parse_position(fields, _parse_mode(fields[6], fields[5])),
    "GST": _parse_gst,
    "HDT": lambda fields: {"heading_deg": _parse_float(fields[0])},
    "THS": lambda fields: {"heading_deg": _parse_float(fields[0])} if fields[1] in ("A", "E") else {},
    "SHR": _parse_pashr,
}
