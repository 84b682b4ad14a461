"""GPS almanacs in the YUMA and SEM formats."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from railsky.geodesy.time_scales import WEEK_S
from railsky.gnss.broadcast import propagate_keplerian
from railsky.gnss.ephemerides import Ephemerides, OrbitSource, ParsedOrbits
from railsky.gnss.systems import MAX_URA_INDEX, describe_unread_satellites

# The time of applicability is up to 3.5 days after the upload. The orbit would last longer than the health flag.
MAX_AGE_S = 7 * 86_400.0
_ROLLOVER_WEEKS = 1024
_MAX_GPS_PRN = 32
_SEM_REFERENCE_INCLINATION_SEMICIRCLES = 0.3
_SEM_VALUES_PER_LINE = [1, 1, 1, 3, 3, 3, 1, 1]
_YUMA_TITLE = re.compile(r"\*+ *week +(\d{1,4}) +almanac for PRN-?(\d{1,3}) *\*+", re.IGNORECASE)
# Label prefixes, in the order of the fields of `_Almanac`.
_YUMA_LABELS = ("id", "health", "week", "mean anom", "eccentricity", "sqrt", "time of appl", "right ascen",
                "orbital incl", "argument of perigee", "rate of right ascen")  # fmt: skip
# Columns of `propagate_keplerian` that take the orbital elements of `_Almanac`. The corrections stay 0.
_KEPLER_COLUMNS = [3, 5, 7, 8, 10, 12, 14, 15]


class _Almanac(NamedTuple):
    prn: float
    health: float  # 0 is healthy
    week: float
    mean_anomaly_rad: float
    eccentricity: float
    sqrt_semi_major_axis: float  # m^0.5
    time_of_applicability_s: float
    node_longitude_rad: float  # at the start of the week
    inclination_rad: float
    perigee_argument_rad: float
    node_rate_rad_s: float


def read_almanac(content: bytes, near_gps_s: float, is_sem: bool) -> ParsedOrbits:
    """Parse a SEM or YUMA file. A week below 1,024 is resolved to the rollover period nearest to `near_gps_s`."""
    text = "\n".join(" ".join(line.split()) for line in content.decode("utf-8-sig", errors="replace").splitlines())
    parsed = list(_parse_sem(text) if is_sem else _parse_yuma(text))
    table = np.array([entry for entry in parsed if entry and _is_in_range(entry)]).reshape(-1, len(_Almanac._fields))
    columns = _Almanac(*table.T)
    prn = table[:, 0].astype(int)
    rollovers = np.round((near_gps_s / WEEK_S - columns.week) / _ROLLOVER_WEEKS) * (columns.week < _ROLLOVER_WEEKS)
    epoch_gps_s = (columns.week + rollovers * _ROLLOVER_WEEKS) * WEEK_S + columns.time_of_applicability_s
    values = np.zeros((len(table), 18))
    values[:, _KEPLER_COLUMNS] = table[:, 3:]
    satellites = np.array([f"G{value:02}" for value in prn], "U3")
    propagate = partial(propagate_keplerian, "G")
    is_healthy = table[:, 1] == 0
    ephemerides = Ephemerides(OrbitSource.ALMANAC, propagate, MAX_AGE_S, satellites, epoch_gps_s, is_healthy, values)
    notes = describe_unread_satellites(f"PRN {value}" for value in prn[prn > _MAX_GPS_PRN])
    return ParsedOrbits([ephemerides.select(prn <= _MAX_GPS_PRN)], len(parsed) - len(table), notes)


def _is_in_range(entry: _Almanac) -> bool:
    is_dated = 0 <= entry.week < 10_000 and 0 <= entry.time_of_applicability_s < WEEK_S
    return is_dated and entry.prn in range(1, 256) and bool(np.isfinite(entry).all())


def _parse_yuma(text: str) -> Iterator[_Almanac | None]:
    """Yield each record, or None for a damaged one. A record must agree with the week and PRN in its title."""
    preamble, *parts = _YUMA_TITLE.split(text)
    if "eccentricity" in preamble.lower():
        yield None
    for week, prn, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        pairs = [line.lower().partition(":")[::2] for line in body.splitlines()]
        values_by_label = [[value for label, value in pairs if label.startswith(prefix)] for prefix in _YUMA_LABELS]
        try:
            entry = _Almanac(*(float(value) for [value] in values_by_label))
        except ValueError:
            yield None
        else:
            yield entry if entry.prn == int(prn) and (entry.week - int(week)) % _ROLLOVER_WEEKS == 0 else None


def _parse_sem(text: str) -> Iterator[_Almanac | None]:
    """Yield each record, or None for one that is damaged or that the header counts but the file lacks."""
    header, _, rest = text.strip().partition("\n")
    reference_time, _, body = rest.strip().partition("\n")
    week, time_of_applicability_s = map(float, reference_time.split())
    blocks = re.split(r"\n\n+", body.strip())
    yield from [None] * (int(header.split()[0]) - len(blocks))
    for block in blocks:
        try:
            rows = [[float(word) for word in line.split()] for line in block.splitlines()]
        except ValueError:
            rows = []
        if list(map(len, rows)) != _SEM_VALUES_PER_LINE:
            yield None
            continue
        [prn], _, [ura_index], (eccentricity, inclination_offset, node_rate), *_ = rows
        (sqrt_axis, node, perigee), (mean_anomaly, _, _), [health], _ = rows[4:]
        yield _Almanac(
            prn,
            health or ura_index > MAX_URA_INDEX,
            week,
            np.pi * mean_anomaly,
            eccentricity,
            sqrt_axis,
            time_of_applicability_s,
            np.pi * node,
            np.pi * (_SEM_REFERENCE_INCLINATION_SEMICIRCLES + inclination_offset),
            np.pi * perigee,
            np.pi * node_rate,
        )
