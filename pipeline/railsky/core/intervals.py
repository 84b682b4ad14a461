"""Operations on index ranges and on intervals of metres."""

import math
from bisect import bisect_right
from collections.abc import Iterable

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray, IntArray

# Distances that differ by less than this are equal.
EPSILON_M = 1e-6


def expand_ranges(first: IntArray | int, stop: IntArray) -> tuple[IntArray, IntArray]:
    """Return (range index, element) for every element of each half-open range [first, stop)."""
    counts = np.maximum(stop - first, 0)
    range_index = np.repeat(np.arange(len(counts)), counts)
    return range_index, np.arange(len(range_index)) - (np.cumsum(counts) - counts - first)[range_index]


def find_groups(starts_group: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the first and last index of each group of consecutive items, given a mask of the group starts."""
    first = np.flatnonzero(starts_group)
    return first, np.append(first[1:], len(starts_group))[: len(first)] - 1


def mark_changes(*columns: np.ndarray) -> BoolArray:
    """Return a mask of the first item and of each item that differs from its predecessor in any column."""
    changed = np.ones(len(columns[0]), bool)
    changed[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return changed


def merge_intervals(start: FloatArray, end: FloatArray, bridge_m: float = EPSILON_M) -> tuple[FloatArray, FloatArray]:
    """Return the starts and ends of the union, sorted. Gaps up to `bridge_m` are closed."""
    order = np.argsort(start, kind="stable")
    start, end = start[order], np.maximum.accumulate(end[order])
    first, last = find_groups(start > np.append(-np.inf, end[:-1]) + bridge_m)
    return start[first], end[last]


def has_overlap(start: FloatArray, end: FloatArray, others_start: FloatArray, others_end: FloatArray) -> BoolArray:
    """Return whether each interval overlaps any of the others, which must be disjoint and sorted."""
    following = np.searchsorted(others_end, start + EPSILON_M, side="right")
    return np.append(others_start, np.inf)[following] < end - EPSILON_M


class IntervalSet:
    """A union of closed intervals, in metres, held as sorted disjoint `starts` and `ends`."""

    def __init__(self, intervals: Iterable[tuple[float, float]] = ()) -> None:
        self.starts: list[float] = []
        self.ends: list[float] = []
        for start, end in sorted(intervals):
            if self.ends and start <= self.ends[-1] + EPSILON_M:
                self.ends[-1] = max(self.ends[-1], end)
            else:
                self.starts.append(start)
                self.ends.append(end)

    def find_floor(self, limit_m: float) -> float:
        """Return the largest member up to `limit_m`; -inf if there is none."""
        index = bisect_right(self.starts, limit_m + EPSILON_M) - 1
        return max(min(self.ends[index], limit_m), self.starts[index]) if index >= 0 else -math.inf

    def find_ceiling(self, limit_m: float) -> float:
        """Return the smallest member from `limit_m` on; inf if there is none."""
        index = bisect_right(self.ends, limit_m - EPSILON_M)
        return max(self.starts[index], limit_m) if index < len(self.starts) else math.inf

    def contains(self, at_m: float) -> bool:
        """Return whether `at_m` is a member, within `EPSILON_M`."""
        return self.find_floor(at_m) >= at_m - EPSILON_M

    def get_length_m(self) -> float:
        """Return the total length."""
        return sum(self.ends) - sum(self.starts)

    def get_edge_distances_m(self, at_m: float) -> tuple[float, float]:
        """Return the distances to the start and to the end of the interval that holds `at_m`."""
        index = bisect_right(self.starts, at_m + EPSILON_M) - 1
        return at_m - self.starts[index], self.ends[index] - at_m

    def shrink(self, margin_m: float) -> IntervalSet:
        """Return the locations that are at least `margin_m` from every edge."""
        intervals = ((start + margin_m, end - margin_m) for start, end in zip(self.starts, self.ends, strict=True))
        return IntervalSet((start, end) for start, end in intervals if start <= end)

    def __and__(self, other: IntervalSet) -> IntervalSet:
        shared = []
        for start, end in zip(self.starts, self.ends, strict=True):
            for index in range(bisect_right(other.ends, start - EPSILON_M), bisect_right(other.starts, end)):
                shared.append((max(start, other.starts[index]), min(end, other.ends[index])))
        return IntervalSet(shared)

    def subtract(self, other: IntervalSet) -> IntervalSet:
        """Return the closure of the set difference with `other`."""
        if not other.starts:
            return self
        left = self & IntervalSet(zip([-math.inf, *other.ends], [*other.starts, math.inf], strict=True))
        return IntervalSet((start, end) for start, end in zip(left.starts, left.ends, strict=True) if end > start)


EMPTY = IntervalSet()
