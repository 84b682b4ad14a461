"""Plausibility screening of ephemerides against orbital shells and adjacent records."""

from typing import NamedTuple

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray
from railsky.gnss.constellation import convert_states_to_constellation
from railsky.gnss.ephemerides import Ephemerides, OrbitSource


class _OrbitalShell(NamedTuple):
    system: str
    axis_km: float
    max_eccentricity: float
    inclination_deg: tuple[float, float]


_MEO_SHELLS = (
    _OrbitalShell("G", 26_560, 0.05, (50, 60)),
    _OrbitalShell("E", 29_600, 0.02, (52, 60)),
    _OrbitalShell("R", 25_510, 0.02, (61, 68)),
    _OrbitalShell("C", 27_906, 0.05, (50, 60)),
    _OrbitalShell("E", 27_978, 0.2, (46, 54)),  # the two Galileo satellites of a faulty launch
)
_SHELLS = (*_MEO_SHELLS, _OrbitalShell("C", 42_164, 0.03, (45, 65)), _OrbitalShell("C", 42_164, 0.02, (0, 8)))
_AXIS_TOLERANCE_KM = 500  # allows for a new satellite drifting to its slot
_NEIGHBOUR_COUNT = 3
_MAX_GAP_FACTOR = 6  # times `max_age_s`
# Maximum distance between two records at the midpoint of their epochs: a constant plus a term in (gap in hours)^2.
_TOLERANCE_M, _TOLERANCE_M_H2 = 500, 100


def identify_meo_system(axis_m: float, eccentricity: float, inclination_rad: float) -> str:
    """Return the letter of the system whose medium Earth orbit matches these elements, or ""."""
    elements = np.array([[axis_m, eccentricity, inclination_rad]])
    return next((shell.system for shell in _MEO_SHELLS if _is_in_shell(shell, elements)[0]), "")


def _is_in_shell(shell: _OrbitalShell, elements: FloatArray) -> BoolArray:
    axis_m, eccentricity, inclination_rad = elements.T[:3]
    min_rad, max_rad = np.radians(shell.inclination_deg)
    is_inclined = (inclination_rad >= min_rad) & (inclination_rad <= max_rad)
    has_axis = np.abs(axis_m / 1000 - shell.axis_km) < _AXIS_TOLERANCE_KM
    return has_axis & (eccentricity < shell.max_eccentricity) & is_inclined


def reject_implausible_ephemerides(ephemerides: Ephemerides) -> tuple[Ephemerides, list[str]]:
    """Return the accepted records, sorted, and the satellite id of each rejected record.

    Unhealthy records are always accepted: they are never propagated, and their flag must override other files.
    """
    ephemerides = ephemerides.sort()
    with np.errstate(all="ignore"):
        position_m, velocity_m_s = ephemerides.compute_states()
        elements = convert_states_to_constellation((), position_m, velocity_m_s, np.zeros(len(ephemerides))).elements
    systems = ephemerides.satellites.astype("U1")
    is_plausible = np.any([(systems == shell.system) & _is_in_shell(shell, elements) for shell in _SHELLS], axis=0)
    if ephemerides.source == OrbitSource.BROADCAST:
        is_plausible[is_plausible] = _is_consistent(ephemerides.select(is_plausible), position_m[is_plausible])
        # A majority of failures indicates a faulty writer, whose remaining records pass only by chance.
        if is_plausible[ephemerides.is_healthy].sum() < ephemerides.is_healthy.sum() / 2:
            is_plausible[:] = False
    keep = is_plausible | ~ephemerides.is_healthy
    return ephemerides.select(keep), ephemerides.satellites[~keep].tolist()


def _is_consistent(ephemerides: Ephemerides, position_m: FloatArray) -> BoolArray:
    """Return whether each record is consistent with the others in the file.

    A record fails if two of these hold: a neighbour contradicts it, none confirms it, another satellite has its state.
    """
    if not len(ephemerides):
        return np.ones(0, bool)
    # Merged files contain duplicates, which must not confirm each other.
    states = np.column_stack([ephemerides.epoch_gps_s, np.round(position_m / 100)])
    state_ids = np.unique(states, axis=0, return_inverse=True)[1]
    record_ids = np.unique(ephemerides.satellites, return_inverse=True)[1] * len(ephemerides) + state_ids
    _, unique_rows, inverse = np.unique(record_ids, return_index=True, return_inverse=True)
    ephemerides, state_ids = ephemerides.select(unique_rows), state_ids[unique_rows]
    is_shared = np.bincount(state_ids)[state_ids] > 1

    first = np.tile(np.arange(len(ephemerides)), _NEIGHBOUR_COUNT)
    second = first + np.repeat(np.arange(1, _NEIGHBOUR_COUNT + 1), len(ephemerides))
    first, second = first[second < len(ephemerides)], second[second < len(ephemerides)]
    gap_s = ephemerides.epoch_gps_s[second] - ephemerides.epoch_gps_s[first]
    is_adjacent = ephemerides.satellites[first] == ephemerides.satellites[second]
    is_adjacent &= gap_s <= _MAX_GAP_FACTOR * ephemerides.max_age_s
    first, second, gap_s = first[is_adjacent], second[is_adjacent], gap_s[is_adjacent]
    midpoint_gps_s = ephemerides.epoch_gps_s[first] + gap_s / 2
    residual_m = ephemerides.compute_ecef_m(first, midpoint_gps_s) - ephemerides.compute_ecef_m(second, midpoint_gps_s)
    is_matching = np.linalg.norm(residual_m, axis=1) < _TOLERANCE_M + _TOLERANCE_M_H2 * (gap_s / 3600) ** 2

    is_confirmed, is_contradicted = np.zeros((2, len(ephemerides)), bool)
    for rows in (first, second):
        is_confirmed[rows[is_matching & (gap_s > 0)]] = True
    is_reliable = is_confirmed | ephemerides.is_healthy
    for rows, other_rows in ((first, second), (second, first)):
        is_contradicted[rows[~is_matching & is_reliable[other_rows]]] = True
    failure_count = is_contradicted.astype(int) + is_shared + ~is_confirmed
    return (failure_count < 2)[inverse]
