"""The directed connectivity graph of the surveyed segments."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import EPSILON_M, expand_ranges, find_groups, mark_changes
from railsky.rating.segments.metrics import get_floats
from railsky.track.network import Network
from railsky.track.topology.junctions import MAX_GAP_M, Junctions

_JUNCTION_TOLERANCE_M = 2e-3


def split_at_junctions(segments: pd.DataFrame, junctions: Junctions) -> pd.DataFrame:
    """Split `segments` (sorted by `line` and `from_m`) at every junction, including those that no run used."""
    cuts = (
        pd.DataFrame({"line": junctions.from_line, "from_m": junctions.from_m}).drop_duplicates().sort_values("from_m")
    )
    starts = segments[["line", "from_m", "to_m"]].assign(row=np.arange(len(segments)), start_m=segments["from_m"])
    cuts = pd.merge_asof(cuts, starts.sort_values("from_m"), on="from_m", by="line")
    cuts = cuts[
        (cuts["from_m"] > cuts["start_m"] + _JUNCTION_TOLERANCE_M / 2)
        & (cuts["from_m"] < cuts["to_m"] - _JUNCTION_TOLERANCE_M / 2)
    ]
    pieces = pd.concat([starts, cuts]).sort_values(["row", "from_m"])
    row, from_m, to_m = pieces["row"].to_numpy(int), get_floats(pieces, "from_m"), get_floats(pieces, "to_m")
    to_m = np.where(np.roll(mark_changes(row), -1), to_m, np.roll(from_m, -1))
    return segments.iloc[row].assign(from_m=from_m, to_m=to_m).reset_index(drop=True)


def _has_surveyed_duplicate(junctions: Junctions, surveyed: BoolArray) -> BoolArray:
    """Return, per junction, whether it or its duplicate is surveyed. Overlapping lines connect at both ends."""
    order = np.lexsort((junctions.to_m, junctions.to_sign, junctions.from_line, junctions.to_line))
    starts = mark_changes(junctions.to_line[order], junctions.from_line[order], junctions.to_sign[order])
    group = np.empty(len(order), np.int64)
    group[order] = np.cumsum(starts | (np.diff(junctions.to_m[order], prepend=0) > MAX_GAP_M)) - 1
    return np.bincount(group, weights=surveyed)[group] > 0


@dataclass(frozen=True, eq=False)
class SegmentGraph:
    """Segments sorted by line and measure. Arc 2 s traverses segment s forward, and arc 2 s + 1 in reverse."""

    line: IntArray
    from_m: FloatArray
    to_m: FloatArray
    source: IntArray  # (link,) arc indices, sorted
    target: IntArray
    branch_entries: IntArray  # arcs that are also reachable from an unsurveyed branch
    branch_is_permitted: BoolArray  # per branch entry, whether trains may arrive over that branch
    is_permitted: BoolArray  # (arc,); false against one-way working

    @classmethod
    def from_table(
        cls, segments: pd.DataFrame, junctions: Junctions | None = None, network: Network | None = None
    ) -> SegmentGraph:
        """Link adjacent segments of a line, unless a run reverses between them, and segments that meet at a junction.

        With `junctions`, `segments` must come from `split_at_junctions`. `network` supplies one-way working.
        """
        line, from_m, to_m = (segments[column].to_numpy() for column in ("line", "from_m", "to_m"))
        part = get_floats(segments, "pass_index") if junctions is None else line
        before = np.flatnonzero(
            ~mark_changes(line, part)[1:] & (np.abs(from_m[1:] - to_m[:-1]) < _JUNCTION_TOLERANCE_M)
        )
        source: list[IntArray] = [2 * before, 2 * before + 3]
        target: list[IntArray] = [2 * before + 2, 2 * before + 1]
        graph = cls(
            line, from_m, to_m, before[:0], before[:0], before[:0], np.zeros(0, bool), np.ones(2 * len(line), bool)
        )
        if junctions is not None and network is not None:
            leaving = graph._find_arc(junctions.from_line, junctions.from_m, -junctions.from_sign)
            entering = graph._find_arc(junctions.to_line, junctions.to_m, junctions.to_sign)
            surveyed = (leaving >= 0) & (entering >= 0)
            source.append(leaving[surveyed] ^ 1)
            target.append(entering[surveyed])
            is_branch = (entering >= 0) & ~_has_surveyed_duplicate(junctions, surveyed)
            approach_m = junctions.from_m - junctions.from_sign * MAX_GAP_M
            is_worked = network.permits_travel(junctions.from_line, approach_m, junctions.from_sign)
            # At trailing points, the line that is joined is an approach too, and may be unsurveyed behind the switch.
            behind_m = junctions.to_m - junctions.to_sign * MAX_GAP_M
            is_through = (entering >= 0) & (behind_m > network.lines.start_m[junctions.to_line])
            is_through &= behind_m < network.lines.end_m[junctions.to_line]
            is_through &= graph._find_arc(junctions.to_line, junctions.to_m, -junctions.to_sign) < 0
            is_through_worked = network.permits_travel(junctions.to_line, behind_m, junctions.to_sign)
            # A segment in which one-way working begins permits what either of its parts does.
            probes_m = [np.repeat(from_m + fraction * (to_m - from_m), 2) for fraction in (0.1, 0.9)]
            sign = np.tile([1, -1], len(line))
            first, last = (network.permits_travel(line.repeat(2), at_m, sign) for at_m in probes_m)
            graph = replace(
                graph,
                branch_entries=np.append(entering[is_branch], entering[is_through]),
                branch_is_permitted=np.append(is_worked[is_branch], is_through_worked[is_through]),
                is_permitted=first | last,
            )
        links = np.unique(np.concatenate(source) * 2 * len(line) + np.concatenate(target))
        link_source, link_target = np.divmod(links, max(2 * len(line), 1))
        return replace(graph, source=link_source, target=link_target)

    def __len__(self) -> int:
        return len(self.line)

    @cached_property
    def length_m(self) -> FloatArray:
        """The length of each segment."""
        return self.to_m - self.from_m

    @cached_property
    def traffic(self) -> SegmentGraph:
        """The subgraph of the links and branch entries that one-way working permits."""
        if self.is_permitted.all() and self.branch_is_permitted.all():
            return self
        link = self.is_permitted[self.source] & self.is_permitted[self.target]
        entry = self.branch_is_permitted & self.is_permitted[self.branch_entries]
        return replace(
            self,
            source=self.source[link],
            target=self.target[link],
            branch_entries=self.branch_entries[entry],
            branch_is_permitted=entry[entry],
        )

    def filter_permitted(self, segment: int, senses: Iterable[int]) -> tuple[int, ...]:
        """Return those of `senses` in which trains may traverse `segment`; all of them for segment -1."""
        return tuple(sense for sense in senses if segment < 0 or self.is_permitted[2 * segment + sense])

    @cached_property
    def first_link(self) -> IntArray:
        """The CSR row pointers: the links from arc a are `first_link[a]:first_link[a + 1]`."""
        return np.searchsorted(self.source, np.arange(2 * len(self) + 1))

    @cached_property
    def is_entry(self) -> BoolArray:
        """Per arc, whether it is reachable only from unsurveyed track."""
        return np.bincount(self.target, minlength=2 * len(self)) == 0

    @cached_property
    def is_branch_entry(self) -> BoolArray:
        """Per arc, whether it is reachable both from surveyed track and from an unsurveyed branch."""
        return (np.bincount(self.branch_entries, minlength=2 * len(self)) > 0) & ~self.is_entry

    @cached_property
    def successors(self) -> list[list[int]]:
        """The adjacency list of the arcs."""
        first, target = self.first_link.tolist(), self.target.tolist()
        return [target[first[arc] : first[arc + 1]] for arc in range(2 * len(self))]

    def to_axis_m(self, line: IntArray, at_m: FloatArray) -> FloatArray:
        """Map locations to one axis on which the lines do not overlap."""
        bound_m = np.abs(self.to_m).max(initial=0) + 10
        return line * 3 * bound_m + np.clip(at_m, -bound_m, bound_m)

    def find_segment(self, line: IntArray, at_m: FloatArray) -> IntArray:
        """Return the index of the segment that contains each location, or -1."""
        axis_m = self.to_axis_m(line, at_m)
        segment = np.searchsorted(self.to_axis_m(self.line, self.from_m), axis_m + 1e-5, side="right") - 1
        return np.where(axis_m <= np.append(self.to_axis_m(self.line, self.to_m), -np.inf)[segment] + 1e-5, segment, -1)

    def _find_arc(self, line: IntArray, at_m: FloatArray, sign: IntArray) -> IntArray:
        """Return the arc that starts at each location in direction `sign`, or -1."""
        segment = self.find_segment(line, at_m + sign * _JUNCTION_TOLERANCE_M / 2)
        edge_m = np.where(sign > 0, np.append(self.from_m, np.inf)[segment], np.append(self.to_m, np.inf)[segment])
        return np.where(np.abs(edge_m - at_m) < _JUNCTION_TOLERANCE_M, 2 * segment + (sign < 0), -1)

    def propagate_maximum(
        self, initial: FloatArray, transfer: Callable[[FloatArray, IntArray], FloatArray]
    ) -> FloatArray:
        """Return, per arc, the maximum value at its start over all approaches, by fixed-point iteration from `initial`.

        `transfer(values, arcs)` maps values at the start of `arcs` to values at their end, and must be bounded.
        """
        value = initial.astype(float)
        arcs = np.arange(len(value))
        while len(arcs):
            parent, link = expand_ranges(self.first_link[arcs], self.first_link[arcs + 1])
            incoming, target = transfer(value[arcs], arcs)[parent], self.target[link]
            is_larger = incoming > value[target]
            np.maximum.at(value, target[is_larger], incoming[is_larger])
            arcs = np.unique(target[is_larger])
        return value

    def join_intervals(self, from_m: FloatArray, to_m: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
        """Merge one interval per segment (empty if `to_m < from_m`) into arrays (line, from_m, to_m)."""
        keep = np.flatnonzero(to_m >= from_m)
        line, from_m, to_m = self.line[keep], from_m[keep], to_m[keep]
        first, last = find_groups(mark_changes(line) | (from_m > np.append(-np.inf, to_m[:-1]) + _JUNCTION_TOLERANCE_M))
        has_length = to_m[last] > from_m[first] + EPSILON_M
        return line[first][has_length], from_m[first][has_length], to_m[last][has_length]
