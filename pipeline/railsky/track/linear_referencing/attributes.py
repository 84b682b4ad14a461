"""Piecewise linear attributes of lines: speeds and kilometre labels."""

from dataclasses import dataclass

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import expand_ranges
from railsky.track.linear_referencing.polylines import Polylines

_EDGE_M = 1e-4


@dataclass(frozen=True, eq=False)
class LinearAttribute:
    """Disjoint intervals, sorted by line and measure, over each of which a value varies linearly."""

    line: IntArray
    from_m: FloatArray
    to_m: FloatArray
    from_value: FloatArray
    to_value: FloatArray

    @classmethod
    def from_rows(cls, rows: FloatArray | list[tuple[float, ...]]) -> LinearAttribute:
        """Build from rows of the five fields, in any order and direction. Rows with NaN or zero length are dropped."""
        table = np.array(rows, float).reshape(-1, 5)
        table = np.where(table[:, 1:2] > table[:, 2:3], table[:, [0, 2, 1, 4, 3]], table)
        table = table[np.isfinite(table).all(axis=1) & (table[:, 2] > table[:, 1] + _EDGE_M)]
        line, *others = table[np.lexsort((table[:, 1], table[:, 0]))].T
        return cls(line.astype(np.int64), *others)

    def __len__(self) -> int:
        return len(self.line)

    def to_rows(self) -> FloatArray:
        """Return the five fields as an array of shape (interval, 5)."""
        return np.stack([self.line, self.from_m, self.to_m, self.from_value, self.to_value], axis=1)

    def reverse_lines(self, lines: Polylines, mask: BoolArray) -> LinearAttribute:
        """Return the same attribute on `lines.reverse_lines(mask)`."""
        rows = self.to_rows()
        rows[:, 1:3] = np.where(mask[self.line, None], lines.end_m[self.line, None] - rows[:, 1:3], rows[:, 1:3])
        return self.from_rows(rows)

    def interpolate(self, lines: Polylines, line: IntArray, at_m: FloatArray, side: int = 1) -> FloatArray:
        """Return the value at each location, or NaN. At a discontinuity, `side` selects the right (+1) or left (-1)
        limit.
        """
        if not len(self):
            return np.full(len(line), np.nan)
        axis_m = lines.to_axis_m(line, at_m + side * _EDGE_M)
        span = np.searchsorted(lines.to_axis_m(self.line, self.from_m), axis_m, side="right") - 1
        is_covered = (span >= 0) & (self.line[span] == line) & (at_m <= self.to_m[span] + 2 * _EDGE_M)
        fraction = (at_m - self.from_m[span]) / (self.to_m - self.from_m)[span]
        return np.where(is_covered, self.from_value[span] + fraction * (self.to_value - self.from_value)[span], np.nan)

    def find_intervals(
        self, subset: IntArray, min_value: float, max_value: float
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return (line, from_m, to_m) of the parts of `subset` with values from `min_value` to `max_value`."""
        span = expand_ranges(np.searchsorted(self.line, subset), np.searchsorted(self.line, subset, side="right"))[1]
        first, last = self.from_value[span], self.to_value[span]
        keep = (
            (np.minimum(first, last) <= max_value + 1e-7)
            & (np.maximum(first, last) >= min_value - 1e-7)
            & (first != last)
        )
        span, first, last = span[keep], first[keep], last[keep]
        fractions = np.sort(np.clip((np.array([[min_value], [max_value]]) - first) / (last - first), 0, 1), axis=0)
        from_m, to_m = self.from_m[span] + fractions * (self.to_m - self.from_m)[span]
        return self.line[span], from_m, to_m
