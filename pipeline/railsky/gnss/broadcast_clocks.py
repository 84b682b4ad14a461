"""Satellite positions and clocks at the time of transmission, from one broadcast record each."""

from typing import NamedTuple

import numpy as np

from railsky.core.arrays import FloatArray, IntArray
from railsky.gnss.ephemerides import Ephemerides
from railsky.gnss.kepler import solve_kepler_equation
from railsky.gnss.orbits import Orbits, is_unhealthy
from railsky.gnss.ranges import B1I_HZ, E5B_HZ, L1_HZ, SPEED_OF_LIGHT_M_S, Signal
from railsky.gnss.systems import EARTH_GM_M3_S2

# Galileo's elements are fitted forward from their epoch; those of GPS and BeiDou are centred on it.
_AGE_LIMITS_S = {"G": (-7200, 7200), "E": (-1800, 10_800), "C": (-7200, 7200)}
_GALILEO_FNAV_CLOCK_BIT = 1 << 8


class SatelliteStates(NamedTuple):
    """One satellite at several times; NaN where it has no current, healthy record."""

    position_ecef_m: FloatArray  # (time, 3), in the Earth-fixed frame of the time of transmission
    clock_m: FloatArray  # (time, signal): clock offset with relativity and group delay, to add to a pseudorange


def has_broadcast_clocks(orbits: Orbits) -> bool:
    """Return whether `orbits` holds any record with clock terms."""
    return any(records.clock_terms is not None for records in orbits.ephemerides)


def compute_satellite_states(
    orbits: Orbits, satellite: str, signals: tuple[Signal, ...], satellite_time_gps_s: FloatArray
) -> SatelliteStates:
    """Return the states of `satellite` when its own clock read `satellite_time_gps_s`.

    That time is the receiver's time tag minus the pseudorange's travel time, which is free of the receiver's clock.
    """
    position_ecef_m = np.full((len(satellite_time_gps_s), 3), np.nan)
    clock_m = np.full((len(satellite_time_gps_s), len(signals)), np.nan)
    best_cost = np.where(is_unhealthy(orbits.ephemerides, satellite, satellite_time_gps_s), -1, np.inf)
    for all_records in orbits.ephemerides:
        if all_records.clock_terms is None:
            continue
        is_usable = (all_records.satellites == satellite) & np.isfinite(all_records.clock_terms).all(axis=1)
        is_fnav = _is_fnav(all_records.clock_terms) & (satellite[0] == "E")
        # F/NAV lacks the E5b group delay, so it serves only where I/NAV is missing.
        for is_selected, penalty in ((~is_fnav, 0), (is_fnav, 1e6)):
            if not len(records := all_records.select(is_usable & is_selected & all_records.is_healthy)):
                continue
            rows, cost = _select_records(records, satellite[0], satellite_time_gps_s)
            is_better = cost + penalty < best_cost
            best_cost[is_better] = cost[is_better] + penalty
            position_ecef_m[is_better], clock_m[is_better] = _evaluate_records(
                records, rows[is_better], signals, satellite_time_gps_s[is_better]
            )
    return SatelliteStates(position_ecef_m, clock_m)


def _is_fnav(clock_terms: FloatArray) -> np.ndarray:
    return np.nan_to_num(clock_terms[:, 6]).astype(int) & _GALILEO_FNAV_CLOCK_BIT != 0


def _select_records(records: Ephemerides, system: str, time_gps_s: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the best row of one satellite's sorted `records` for each time, and its cost (infinite if stale)."""
    following = records.epoch_gps_s.searchsorted(time_gps_s)
    candidates = np.clip([following - 1, following], 0, len(records) - 1)
    age_s = time_gps_s - records.epoch_gps_s[candidates]
    min_age_s, max_age_s = _AGE_LIMITS_S[system]
    cost = np.abs(age_s) + (max_age_s * (age_s < 0) if system == "E" else 0)
    cost[(age_s < min_age_s) | (age_s > max_age_s)] = np.inf
    return np.where(cost[1] <= cost[0], candidates[1], candidates[0]), cost.min(axis=0)


def _evaluate_records(
    records: Ephemerides, rows: IntArray, signals: tuple[Signal, ...], satellite_time_gps_s: FloatArray
) -> SatelliteStates:
    assert records.clock_terms is not None
    terms = records.clock_terms[rows]
    clock_age_s = satellite_time_gps_s - terms[:, 0]
    clock_s = terms[:, 1] + clock_age_s * (terms[:, 2] + clock_age_s * terms[:, 3])
    time_gps_s = satellite_time_gps_s - clock_s

    extra_motion, anomaly, eccentricity, root_axis = records.values[:, [2, 3, 5, 7]][rows].T
    motion = np.sqrt(EARTH_GM_M3_S2) / root_axis**3 + extra_motion
    true_anomaly, radius = solve_kepler_equation(
        anomaly + motion * (time_gps_s - records.epoch_gps_s[rows]), eccentricity
    )
    sin_eccentric_anomaly = radius * np.sin(true_anomaly) / np.sqrt(1 - eccentricity**2)
    clock_s -= 2 * np.sqrt(EARTH_GM_M3_S2) * root_axis * eccentricity * sin_eccentric_anomaly / SPEED_OF_LIGHT_M_S**2

    system = records.satellites[0][0]
    delays_s = np.stack([_compute_group_delay_s(system, terms, signal.frequency_hz) for signal in signals], axis=-1)
    clock_m = SPEED_OF_LIGHT_M_S * (clock_s[:, None] - delays_s)
    return SatelliteStates(records.compute_ecef_m(rows, time_gps_s), clock_m)


def _compute_group_delay_s(system: str, clock_terms: FloatArray, frequency_hz: float) -> FloatArray:
    """Return a signal's delay against the combination to which the broadcast clock refers."""
    first_s, second_s = clock_terms[:, 4], clock_terms[:, 5]
    if system == "C":  # TGD1 for B1I and TGD2 for B2I; the clock refers to B3I
        return {B1I_HZ: first_s, E5B_HZ: second_s}.get(frequency_hz, np.zeros_like(first_s))
    gamma = (L1_HZ / frequency_hz) ** 2
    if system == "G":  # TGD
        return gamma * first_s
    # BGD(E1, E5a) and BGD(E1, E5b); the F/NAV clock refers to the first pair, the I/NAV clock to the second.
    e1_s = np.where(_is_fnav(clock_terms), first_s, second_s)
    return e1_s + (gamma - 1) * (second_s if frequency_hz == E5B_HZ else first_s)
