"""Matching of a review's ranges to positions and segments, within the rounding of kilometres."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import EPSILON_M, has_overlap, merge_intervals
from railsky.rating.segments.aggregation import Coverage
from railsky.rating.segments.metrics import get_floats

_ROUNDING_M = 0.501  # of kilometres that are given to the metre
_MAX_EXTRAPOLATION_M = 5.0

LineIntervals = list[tuple[int, float, float]]  # (line, from_m, to_m)


def locate_positions(
    positions: pd.DataFrame, rows: BoolArray, coverage: Coverage, range_m: tuple[float, float] | None = None
) -> LineIntervals:
    """Return, per line, the interval that the positions marked by `rows` span.

    Frames are metres apart, so an interval is extrapolated to an end of the run distances `range_m` that is close.
    """
    own = rows[coverage.row] & ~coverage.is_extrapolated
    distance_m = get_floats(positions, "distance_m")[coverage.row[own]]
    table = pd.DataFrame({"line": coverage.line[own], "at_m": coverage.at_m[own], "distance_m": distance_m})
    intervals: LineIntervals = []
    for _, on_line in table.sort_values("distance_m").groupby("line"):
        at_m, ends = get_floats(on_line, "at_m"), on_line.iloc[[0, -1]]
        shortfall_m = np.subtract(range_m, get_floats(ends, "distance_m")) if range_m else np.zeros(2)
        shortfall_m[np.abs(shortfall_m) > _MAX_EXTRAPOLATION_M] = 0
        ends_m = np.append(at_m, at_m[[0, -1]] + np.sign(at_m[-1] - at_m[0]) * shortfall_m).tolist()
        intervals.append((int(on_line["line"].to_numpy()[0]), min(ends_m) - EPSILON_M, max(ends_m) + EPSILON_M))
    return intervals


def is_within(
    line: IntArray, at_m: FloatArray, intervals: LineIntervals, length_m: FloatArray | float = 0
) -> BoolArray:
    """Return whether each location, with `length_m` after it, lies within the union of `intervals`."""
    mask = np.zeros(len(line), bool)
    for index, starts_m, ends_m in _merge_by_line(intervals):
        for from_m, to_m in zip(starts_m, ends_m, strict=True):
            mask |= (line == index) & (at_m >= from_m - _ROUNDING_M) & (at_m + length_m <= to_m + _ROUNDING_M)
    return mask


def _merge_by_line(intervals: LineIntervals) -> Iterator[tuple[int, FloatArray, FloatArray]]:
    table = np.array(intervals, float).reshape(-1, 3)
    for line in np.unique(table[:, 0]):
        _, from_m, to_m = table[table[:, 0] == line].T
        yield int(line), *merge_intervals(from_m, to_m, bridge_m=_ROUNDING_M)


def find_contained(segments: pd.DataFrame, intervals: LineIntervals) -> BoolArray:
    """Return whether each segment lies wholly within `intervals`."""
    from_m, to_m = get_floats(segments, "from_m"), get_floats(segments, "to_m")
    return is_within(segments["line"].to_numpy(), from_m, intervals, to_m - from_m)


def find_overlapping(segments: pd.DataFrame, intervals: LineIntervals) -> BoolArray:
    """Return whether each segment overlaps `intervals` by more than their rounding, or lies within them."""
    mask = find_contained(segments, intervals)
    from_m, to_m = get_floats(segments, "from_m") + _ROUNDING_M, get_floats(segments, "to_m") - _ROUNDING_M
    for line, starts_m, ends_m in _merge_by_line(intervals):
        mask |= (segments["line"] == line).to_numpy() & has_overlap(from_m, to_m, starts_m, ends_m)
    return mask
