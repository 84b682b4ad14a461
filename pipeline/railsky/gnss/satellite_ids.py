"""Assignment of RINEX ids to TLE and OMM satellites, so that a satellite in several files counts once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from railsky.gnss.ephemerides import Ephemerides, OrbitSource

# SGP4 errors grow by a few kilometres a day; adjacent satellites of a plane are thousands of kilometres apart.
_MAX_MATCH_DISTANCE_M = 200_000


def assign_satellite_ids(ephemeris_sets: Sequence[Ephemerides], at_gps_s: float) -> list[Ephemerides]:
    """Return `ephemeris_sets` with one id per catalogue number in the TLE and OMM sets.

    The id is that of the satellite that another source has at the same position near `at_gps_s`, else the PRN in the
    object name, else the system letter and the catalogue number.
    """
    catalogued = [ephemerides for ephemerides in ephemeris_sets if ephemerides.source == OrbitSource.MEAN_ELEMENTS]
    others = [ephemerides for ephemerides in ephemeris_sets if ephemerides.source != OrbitSource.MEAN_ELEMENTS]
    if not catalogued:
        return others
    # Sort by age, because PRNs are reassigned between satellites.
    candidates = sorted(
        (abs(ephemerides.epoch_gps_s[row] - at_gps_s), int(ephemerides.values[row, 1]), index, row)
        for index, ephemerides in enumerate(catalogued)
        for row in range(len(ephemerides))
    )
    nearest: dict[int, Ephemerides] = {}
    for _, catalogue_number, index, row in candidates:
        if catalogue_number not in nearest:
            nearest[catalogue_number] = catalogued[index].select(np.array([row]))

    ids, used_ids = _match_by_position(nearest, others, at_gps_s)
    for _, catalogue_number, index, row in candidates:
        name = str(catalogued[index].satellites[row])
        if catalogue_number not in ids and len(name) == 3 and name not in used_ids:
            ids[catalogue_number] = name
            used_ids.add(name)
    for catalogue_number, ephemerides in nearest.items():
        ids.setdefault(catalogue_number, f"{ephemerides.satellites[0][0]}{catalogue_number:05}")
    for ephemerides in catalogued:
        satellites = np.array([ids[int(catalogue_number)] for catalogue_number in ephemerides.values[:, 1]], "U10")
        others.append(replace(ephemerides, satellites=satellites).sort())
    return others


def _match_by_position(
    by_catalogue_number: dict[int, Ephemerides], others: Sequence[Ephemerides], at_gps_s: float
) -> tuple[dict[int, str], set[str]]:
    """Match greedily by distance. Return the ids by catalogue number, and every id that was compared."""
    names, times_gps_s, positions_m = [], [], []
    for ephemerides in others:
        for name in np.unique(ephemerides.satellites).tolist():
            row, _ = ephemerides.find_nearest(name, np.array([at_gps_s]))
            names.append(name)
            times_gps_s.append(ephemerides.epoch_gps_s[row[0]])
            with np.errstate(all="ignore"):
                positions_m.append(ephemerides.compute_ecef_m(row, ephemerides.epoch_gps_s[row])[0])
    pairs, compared_ids = [], set()
    for catalogue_number, ephemerides in by_catalogue_number.items():
        is_current = np.abs(np.array(times_gps_s) - ephemerides.epoch_gps_s[0]) < ephemerides.max_age_s
        indices = [index for index in np.flatnonzero(is_current) if names[index][0] == ephemerides.satellites[0][0]]
        if indices:
            predicted_m = ephemerides.compute_ecef_m(np.zeros(len(indices), int), np.array(times_gps_s)[indices])
            distances_m = np.linalg.norm(predicted_m - np.array(positions_m)[indices], axis=1)
            is_close = distances_m < _MAX_MATCH_DISTANCE_M
            pairs += [(distances_m[i], catalogue_number, names[indices[i]]) for i in np.flatnonzero(is_close)]
            compared_ids |= {names[index] for index in indices}
    ids: dict[int, str] = {}
    for _, catalogue_number, name in sorted(pairs):
        if catalogue_number not in ids and name not in ids.values():
            ids[catalogue_number] = name
    return ids, compared_ids
