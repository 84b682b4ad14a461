"""Satellite positions and health from any combination of ephemeris sources."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.gnss.constellation import Constellation, convert_states_to_constellation
from railsky.gnss.ephemerides import HEALTH_SOURCES, Ephemerides, OrbitSource

_MAX_HEALTH_AGE_S = 86_400.0  # longer than an orbit's validity, so that another file cannot override the flag
_MAX_REPLAY_AGE_S = 14 * 86_400.0
_CHUNK_SIZE = 8192  # keeps the propagation's arrays in the CPU cache


@dataclass(frozen=True, eq=False)
class Orbits:
    """The ephemerides of a run, with the warnings from reading them in `notes`."""

    satellites: tuple[str, ...]  # healthy and covered during at least part of the run
    notes: tuple[str, ...]
    ephemerides: tuple[Ephemerides, ...]
    ionosphere: FloatArray | None = None  # the eight GPS Klobuchar coefficients

    def compute_positions_ecef_m(self, time_gps_s: ArrayLike) -> FloatArray:
        """Return ECEF positions, shape (time, satellite, 3); NaN where a satellite is unhealthy or not covered."""
        times_s = np.atleast_1d(np.asarray(time_gps_s, float))
        set_indices, rows = np.full((2, len(self.satellites), len(times_s)), -1)
        for column, satellite in enumerate(self.satellites):
            set_indices[column], rows[column] = select_ephemerides(self.ephemerides, satellite, times_s)
            set_indices[column, is_unhealthy(self.ephemerides, satellite, times_s)] = -1
        positions_m = np.full((len(times_s), len(self.satellites), 3), np.nan)
        for index, ephemerides in enumerate(self.ephemerides):
            columns, epochs = np.nonzero(set_indices == index)
            for start in range(0, len(epochs), _CHUNK_SIZE):
                chunk = slice(start, start + _CHUNK_SIZE)
                row, time_s = rows[columns[chunk], epochs[chunk]], times_s[epochs[chunk]]
                positions_m[epochs[chunk], columns[chunk]] = ephemerides.compute_ecef_m(row, time_s)
        return positions_m

    def covers(self, time_gps_s: ArrayLike) -> BoolArray:
        """Return whether any ephemeris is valid at each time. Elsewhere the visible satellites are unknown."""
        times_s = np.atleast_1d(np.asarray(time_gps_s, float))
        return np.any([is_covered(ephemerides, times_s) for ephemerides in self.ephemerides], axis=0)

    def build_constellation(self, at_gps_s: float) -> Constellation:
        """Build mean elements of the satellites that are not unhealthy at `at_gps_s`, the reference epoch.

        The result can exceed `satellites`, because it includes satellites whose ephemerides do not cover the run. If a
        system has health records, its satellites without one are excluded: SP3, TLE and OMM files also list satellites
        that are retired or not yet in service.
        """
        at_s = np.array([at_gps_s])
        names, states = [], []
        for name in sorted(set(list_satellites(self.ephemerides)) - find_unverified_satellites(self.ephemerides)):
            (index,), row = select_ephemerides(self.ephemerides, name, at_s)
            if index < 0:
                (index,), row = select_ephemerides(self.ephemerides, name, at_s, _MAX_REPLAY_AGE_S)
            if index >= 0 and not is_unhealthy(self.ephemerides, name, at_s, np.inf)[0]:
                record = self.ephemerides[index].select(row)
                names.append(name)
                states.append(np.concatenate([*record.compute_states(), record.epoch_gps_s - at_gps_s], axis=None))
        table = np.array(states).reshape(-1, 7)
        return convert_states_to_constellation(names, table[:, :3], table[:, 3:6], table[:, 6])


def list_satellites(ephemeris_sets: Iterable[Ephemerides]) -> list[str]:
    """Return the sorted ids of all satellites in `ephemeris_sets`."""
    return sorted({name for ephemerides in ephemeris_sets for name in ephemerides.satellites.tolist()})


def find_unverified_satellites(ephemeris_sets: Sequence[Ephemerides]) -> set[str]:
    """Return the satellites that have no health record although others of their system have one."""
    verified = set(list_satellites(part for part in ephemeris_sets if part.source in HEALTH_SOURCES))
    systems = {name[0] for name in verified}
    return {name for name in list_satellites(ephemeris_sets) if name[0] in systems} - verified


def is_covered(ephemerides: Ephemerides, time_gps_s: FloatArray) -> BoolArray:
    """Return whether any record of `ephemerides` is valid at each time."""
    epochs_s = np.unique(ephemerides.epoch_gps_s)
    first = epochs_s.searchsorted(time_gps_s - ephemerides.max_age_s)
    return first < epochs_s.searchsorted(time_gps_s + ephemerides.max_age_s, "right")


def select_ephemerides(
    ephemeris_sets: Sequence[Ephemerides], satellite: str, time_gps_s: FloatArray, max_age_s: float | None = None
) -> tuple[IntArray, IntArray]:
    """Return, for each time, the index into `ephemeris_sets` (-1 for none) and the row of the best healthy record.

    Records are ranked by source, then by age. `max_age_s` overrides the validity of each set.
    """
    set_indices, rows = np.full((2, len(time_gps_s)), -1)
    min_cost = np.full(len(time_gps_s), np.inf)
    for index, ephemerides in enumerate(ephemeris_sets):
        row, age_s = ephemerides.find_nearest(satellite, time_gps_s)
        cost = ephemerides.source * _MAX_REPLAY_AGE_S + age_s
        is_better = (age_s <= (max_age_s or ephemerides.max_age_s)) & (cost < min_cost) & ephemerides.is_healthy[row]
        set_indices[is_better], rows[is_better], min_cost[is_better] = index, row[is_better], cost[is_better]
    return set_indices, rows


def is_unhealthy(
    ephemeris_sets: Sequence[Ephemerides],
    satellite: str,
    time_gps_s: FloatArray,
    max_flag_age_s: float = _MAX_HEALTH_AGE_S,
) -> BoolArray:
    """Return whether `satellite` is unhealthy at each time, by the nearest broadcast record or else almanac.

    An unhealthy flag stays valid for at least `max_flag_age_s`, and overrides a healthy record of equal age.
    """
    is_flagged = np.zeros(len(time_gps_s), bool)
    time_indices = np.arange(len(time_gps_s))
    max_ages_s = {OrbitSource.ALMANAC: _MAX_REPLAY_AGE_S, OrbitSource.BROADCAST: _MAX_HEALTH_AGE_S}
    for source, source_max_age_s in max_ages_s.items():
        min_age_s = np.full((2, len(time_gps_s)), np.inf)  # unhealthy, healthy
        for ephemerides in ephemeris_sets:
            if ephemerides.source == source:
                row, age_s = ephemerides.find_nearest(satellite, time_gps_s)
                health = ephemerides.is_healthy[row].astype(int)
                min_age_s[health, time_indices] = np.minimum(min_age_s[health, time_indices], age_s)
        is_flagged &= min_age_s[1] >= source_max_age_s  # a current healthy record overrides the previous source
        is_flagged |= (min_age_s[0] <= min_age_s[1]) & (min_age_s[0] < max(max_flag_age_s, source_max_age_s))
    return is_flagged
