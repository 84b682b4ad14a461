"""The simulated constellation and its C/N0, written as RINEX 3 files."""

from pathlib import Path

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray
from railsky.geodesy.time_scales import WEEK_S, convert_gps_s_to_calendar
from railsky.geodesy.wgs84 import compute_look_directions_enu
from railsky.gnss.constellation import build_nominal_constellation
from railsky.gnss.systems import EARTH_RATE_RAD_S
from railsky.simulation.drive import RAIL_HEIGHT_M, VehicleStates

# The reference epoch of the nominal slots is the start of GPS week 2300.
CONSTELLATION, EPOCH_GPS_S = build_nominal_constellation(), 2300.0 * WEEK_S
SATELLITES = CONSTELLATION.satellites
_RECORD_INTERVAL_S = 7200
_MIN_CN0_DBHZ, _JAMMING_DB, _REFLECTION_LOSS_DB = 22.0, 17.0, 15.0


def compute_satellite_directions_enu(states: VehicleStates) -> FloatArray:
    """Return unit vectors to the satellites, shape (state, satellite, 3)."""
    positions_ecef_m = CONSTELLATION.compute_positions_ecef_m(states.time_gps_s - EPOCH_GPS_S)
    return compute_look_directions_enu(positions_ecef_m, states.lat_deg, states.lon_deg, RAIL_HEIGHT_M)


def write_navigation(path: Path, start_gps_s: float, end_gps_s: float) -> None:
    """Write broadcast ephemerides every two hours, covering `start_gps_s` to `end_gps_s`."""
    lines = _format_header("N: GNSS NAV DATA", [])
    for step in range(int(start_gps_s // _RECORD_INTERVAL_S), int(end_gps_s // _RECORD_INTERVAL_S) + 2):
        for name, elements in zip(SATELLITES, CONSTELLATION.elements, strict=True):
            lines += _format_navigation_record(name, elements, step * _RECORD_INTERVAL_S)
    path.write_text("\n".join([*lines, ""]), encoding="utf-8")


def _format_navigation_record(name: str, elements: FloatArray, time_gps_s: int) -> list[str]:
    axis_m, _, inclination, node, node_drift, _, _, anomaly, motion = elements
    (week, time_of_week_s), elapsed_s = divmod(time_gps_s, WEEK_S), time_gps_s - EPOCH_GPS_S
    # The broadcast longitude of the ascending node refers to Greenwich at the start of the week.
    node += (node_drift - EARTH_RATE_RAD_S) * elapsed_s + EARTH_RATE_RAD_S * time_of_week_s
    node, anomaly = (np.array([node, anomaly + motion * elapsed_s]) + np.pi) % (2 * np.pi) - np.pi
    issue, is_gps = time_of_week_s // _RECORD_INTERVAL_S, name[0] == "G"
    rows = [
        (0, 0, 0),
        (issue, 0, 0, anomaly),
        (0, 0, 0, np.sqrt(axis_m)),
        (time_of_week_s, 0, node, 0),
        (inclination, 0, 0, node_drift),
        (0, 1 if is_gps else 517, week, 0),
        (2.0, 0, 0, issue) if is_gps else (3.12, 0, 0, 0),
        (time_of_week_s, 4) if is_gps else (time_of_week_s,),
    ]
    prefixes = [f"{name} {convert_gps_s_to_calendar(time_gps_s, 'gps').item():%Y %m %d %H %M %S}", *["    "] * 7]
    return [prefix + "".join(f"{value:19.12E}" for value in row) for prefix, row in zip(prefixes, rows, strict=True)]


def simulate_cn0_dbhz(directions_enu: FloatArray, los: BoolArray, is_jammed: BoolArray, seed: int) -> FloatArray:
    """Return C/N0, shape (epoch, satellite), NaN if not tracked. Some NLOS satellites are tracked by reflection."""
    rng, up = np.random.default_rng(seed), directions_enu[..., 2]
    cn0_dbhz = 37 + 13 * up + rng.normal(0, 1, len(SATELLITES)) + rng.normal(0, 0.6, up.shape)
    cn0_dbhz -= _REFLECTION_LOSS_DB * ~los + _JAMMING_DB * is_jammed[:, None]
    is_reflected = (rng.random(len(SATELLITES)) < 0.3) & (los.sum(axis=1, keepdims=True) >= 3)
    return np.where((los | is_reflected) & (up > 0.08) & (cn0_dbhz > _MIN_CN0_DBHZ), cn0_dbhz, np.nan)


def write_observations(path: Path, time_gps_s: FloatArray, cn0_dbhz: FloatArray, **measurements: FloatArray) -> None:
    """Write `cn0_dbhz` (epoch, satellite) as S1C and `measurements` by RINEX type, omitting satellites without C/N0."""
    measurements["S1C"] = cn0_dbhz
    epochs = convert_gps_s_to_calendar(time_gps_s, "gps").tolist()
    second = epochs[0].second + epochs[0].microsecond / 1e6
    first = "".join(f"{part:6}" for part in epochs[0].timetuple()[:5]) + f"{second:13.7f}     GPS"
    types = [(f"{letter}{len(measurements):5} {' '.join(measurements)}", "SYS / # / OBS TYPES") for letter in "GE"]
    lines = _format_header("OBSERVATION DATA", [*types, ("DBHZ", "SIGNAL STRENGTH UNIT"), (first, "TIME OF FIRST OBS")])
    template = "{}" + "  ".join(["{:14.3f}"] * len(measurements))
    for epoch, row in zip(epochs, np.stack([*measurements.values()], axis=-1), strict=True):
        tracked = np.flatnonzero(np.isfinite(row[:, -1]))
        lines.append(f"> {epoch:%Y %m %d %H %M}{epoch.second + epoch.microsecond / 1e6:11.7f}  0{len(tracked):3}")
        lines += [template.format(SATELLITES[index], *row[index].tolist()) for index in tracked]
    path.write_text("\n".join([*lines, ""]), encoding="utf-8")


def _format_header(kind: str, extra_rows: list[tuple[str, str]]) -> list[str]:
    rows = [
        (f"{3.04:9.2f}{'':11}{kind:20}M: MIXED", "RINEX VERSION / TYPE"),
        ("railsky", "PGM / RUN BY / DATE"),
        ("SIMULATED: these are not the real satellites", "COMMENT"),
    ]
    return [f"{content:60}{label}" for content, label in [*rows, *extra_rows, ("", "END OF HEADER")]]
