"""Positions whose rating depends on a clock offset that the alignment checks could not exclude."""

import numpy as np
import pandas as pd

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import EPSILON_M, has_overlap, merge_intervals
from railsky.rating.segments.metrics import get_floats


def find_clock_dependent(positions: pd.DataFrame, severity: IntArray, max_gap_m: float) -> BoolArray:
    """Return, per position, whether the track at its stated location may be worse than its frame shows.

    That holds if its own run has a position of higher severity, a gap or an end within `unverified_reach_m`. Other runs
    are not consulted: they cannot show where this run's frames were taken. A NaN reach is infinite, and an infinite
    reach always includes an end, because the frames may then show any other track.

    Args:
        positions: Table with `run`, `distance_m`, `reach_m` and, optionally, `unverified_reach_m`.
        severity: Shape (position,); higher is worse, and negative marks a position that is not valid.
        max_gap_m: Longest distance between consecutive valid positions that is not a gap.
    """
    dependent = np.zeros(len(positions), bool)
    if "unverified_reach_m" not in positions:
        return dependent
    reach_m = get_floats(positions, "unverified_reach_m")
    reach_m = np.where(np.isnan(reach_m), np.inf, reach_m)
    unverified = reach_m > np.nan_to_num(get_floats(positions, "reach_m")) + EPSILON_M
    # A shorter interval of dependent positions would be tolerated like any gap of up to max_gap_m.
    reach_m = np.where(unverified, np.maximum(reach_m, max_gap_m), 0) + 10 * EPSILON_M
    distance_m, run = get_floats(positions, "distance_m"), pd.factorize(positions["run"])[0]
    valid = np.flatnonzero(severity >= 0)
    valid = valid[np.lexsort((distance_m[valid], run[valid]))]
    for rows in np.split(valid, np.flatnonzero(np.diff(run[valid])) + 1):
        if unverified[rows].any():
            dependent[rows] = _has_worse_in_reach(distance_m[rows], reach_m[rows], severity[rows], max_gap_m)
    return dependent & unverified


def _has_worse_in_reach(distance_m: FloatArray, reach_m: FloatArray, severity: IntArray, max_gap_m: float) -> BoolArray:
    """Evaluate one run's valid positions, given in increasing `distance_m`."""
    borders_gap = np.diff(distance_m, prepend=-np.inf, append=np.inf) > max_gap_m + EPSILON_M
    borders_gap = borders_gap[:-1] | borders_gap[1:]
    found = np.zeros(len(distance_m), bool)
    for level in np.unique(severity):
        rows, worse = severity == level, borders_gap | (severity > level)
        at_m, worse_m = distance_m[rows], distance_m[worse]
        # The reach varies with speed, so both count: that of the position, and that of the worse frame.
        found[rows] = has_overlap(at_m - reach_m[rows], at_m + reach_m[rows], worse_m, worse_m)
        found[rows] |= has_overlap(at_m, at_m, *merge_intervals(worse_m - reach_m[worse], worse_m + reach_m[worse]))
    return found
