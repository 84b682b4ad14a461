"""Decomposition of the segment graph into routes, each of which is a one-dimensional placement problem."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from railsky.core.arrays import FloatArray, IntArray
from railsky.core.intervals import EPSILON_M, IntervalSet, find_groups, mark_changes
from railsky.placement.segment_graph import SegmentGraph

# Intervals by (line, sense of travel), with 0 for forward and 1 for reverse.
IntervalMap = Mapping[tuple[int, int], IntervalSet]


@dataclass(frozen=True, eq=False)
class Route:
    """A path of arcs, with its own measure from its start."""

    graph: SegmentGraph
    arcs: IntArray

    @cached_property
    def edges_m(self) -> FloatArray:
        """The route measures of the arc boundaries, shape (arc + 1,)."""
        return np.append(0, np.cumsum(self.graph.length_m[self.arcs // 2]))

    @cached_property
    def _legs(self) -> list[tuple[int, int, float, float, float]]:
        """(line, is reversed, from_m, to_m, route measure of its start) for each contiguous part on one line."""
        segment, backward = np.divmod(self.arcs, 2)
        line = self.graph.line[segment]
        first, last = find_groups(mark_changes(line, backward, segment - (1 - 2 * backward) * np.arange(len(segment))))
        low, high = np.minimum(segment[first], segment[last]), np.maximum(segment[first], segment[last])
        columns = (line[first], backward[first], self.graph.from_m[low], self.graph.to_m[high], self.edges_m[first])
        return list(zip(*(column.tolist() for column in columns), strict=True))

    @cached_property
    def _legs_by_line(self) -> dict[int, list[tuple[int, float, float, float]]]:
        by_line = defaultdict(list)
        for line, backward, from_m, to_m, start_m in self._legs:
            by_line[line].append((backward, from_m, to_m, start_m))
        return dict(by_line)

    def get_lines(self) -> list[int]:
        """Return the lines that the route uses."""
        return list(self._legs_by_line)

    def map_intervals(self, allowed: IntervalMap, is_opposed: int) -> IntervalSet:
        """Convert `allowed` to route measures, for travel along the route (`is_opposed` 0) or against it (1)."""
        result = []
        is_sparse = len(allowed) < len(self._legs_by_line)
        for line in {line for line, _ in allowed} if is_sparse else self._legs_by_line:
            for backward, from_m, to_m, start_m in self._legs_by_line.get(line, ()):
                on_leg = IntervalSet([(from_m, to_m)]) & allowed.get((line, backward ^ is_opposed), IntervalSet())
                for low_m, high_m in zip(on_leg.starts, on_leg.ends, strict=True):
                    near_m = to_m - high_m if backward else low_m - from_m
                    result.append((start_m + near_m, start_m + near_m + high_m - low_m))
        return IntervalSet(result)

    def find_permitted(self, is_opposed: int, before_m: float, after_m: float) -> IntervalSet:
        """Return where trains may travel along the route (0) or against it (1), extended beyond the route's ends."""
        is_permitted = self.graph.is_permitted[self.arcs ^ is_opposed]
        edges_m = np.concatenate([[-before_m], self.edges_m[1:-1], [self.edges_m[-1] + after_m]])
        bounds_m = edges_m[np.flatnonzero(np.diff(is_permitted, prepend=False, append=False))].tolist()
        return IntervalSet(zip(bounds_m[::2], bounds_m[1::2], strict=True))

    def locate(self, route_m: float) -> tuple[int, float]:
        """Return the arc at a route measure, and the measure on its line."""
        index = int(np.clip(np.searchsorted(self.edges_m, route_m - EPSILON_M) - 1, 0, len(self.arcs) - 1))
        arc, along_m = int(self.arcs[index]), route_m - self.edges_m[index]
        from_m, to_m = self.graph.from_m[arc // 2], self.graph.to_m[arc // 2]
        return arc, float(np.clip(to_m - along_m if arc % 2 else from_m + along_m, from_m, to_m))


class BaliseIndex:
    """The placed balises, as (distance from the arc's start, label) under each arc that they serve."""

    def __init__(self, graph: SegmentGraph) -> None:
        self.graph = graph
        self.by_arc: dict[int, list[tuple[float, int]]] = defaultdict(list)

    def add(self, arc: int, at_m: float, label: int) -> None:
        """Add a balise that serves `arc`, at the line measure `at_m`. Arcs against one-way working are ignored."""
        if not self.graph.is_permitted[arc]:
            return
        along_m = self.graph.to_m[arc // 2] - at_m if arc % 2 else at_m - self.graph.from_m[arc // 2]
        self.by_arc[arc].append((float(along_m), label))
        self.by_arc[arc].sort()

    def get_route_measures(self, route: Route, is_opposed: int) -> list[float]:
        """Return the sorted route measures of the balises for travel along `route` (0) or against it (1)."""
        result = []
        for index in np.flatnonzero(np.isin(route.arcs ^ is_opposed, list(self.by_arc))):
            for along_m, _ in self.by_arc[route.arcs[index] ^ is_opposed]:
                result.append(route.edges_m[index + 1] - along_m if is_opposed else route.edges_m[index] + along_m)
        return sorted(result)

    def find_next(
        self, arc: int, is_opposed: int, exact_limit_m: float, passable: Sequence[bool] | None = None
    ) -> Iterator[tuple[float, int, int | None]]:
        """Yield (distance, arc, label) of the next balise on every path from the end of `arc`.

        The label is None where a path ends without a balise.

        Args:
            arc: The start of the search.
            is_opposed: 1 to find the balises for the opposite direction, else 0.
            exact_limit_m: Longer distances may be underestimated.
            passable: Per segment, whether paths may use it.
        """
        max_distance_m: dict[int, float] = {}
        stack, is_permitted = [(0.0, arc)], self.graph.is_permitted
        while stack:
            distance_m, last = stack.pop()
            next_arcs = [
                step
                for step in self.graph.successors[last]
                if is_permitted[step ^ is_opposed] and (passable is None or passable[step // 2])
            ]
            if not next_arcs:
                yield distance_m, last, None
            for step in next_arcs:
                length_m = self.graph.length_m[step // 2]
                if balises := self.by_arc.get(step ^ is_opposed):
                    along_m, label = balises[-1] if is_opposed else balises[0]
                    yield distance_m + (length_m - along_m if is_opposed else along_m), step, label
                elif max_distance_m.get(step, -1) < min(distance_m, exact_limit_m):
                    max_distance_m[step] = distance_m
                    stack.append((distance_m + length_m, step))


class Link(NamedTuple):
    """A path between consecutive balises. A label of None is an end of the surveyed track."""

    spacing_m: float
    from_arc: int
    from_label: int | None
    to_arc: int
    to_label: int | None


def find_links(placed: BaliseIndex, spacing_m: float) -> list[Link]:
    """Return the longest path from each balise or survey end to each next one; exact up to `spacing_m`."""
    graph = placed.graph
    is_entry = graph.traffic.is_entry & graph.is_permitted
    result: dict[tuple[int, int | None, int, int | None], float] = {}
    for arc in sorted({*placed.by_arc, *np.flatnonzero(is_entry).tolist()}):
        stops: list[tuple[float, int | None]] = [(0.0, None)] if is_entry[arc] else []
        stops += placed.by_arc.get(arc, [])
        for (from_m, from_label), (to_m, to_label) in itertools.pairwise(stops):
            result[arc, from_label, arc, to_label] = to_m - from_m
        for distance_m, to_arc, to_label in placed.find_next(arc, 0, spacing_m):
            key = (arc, stops[-1][1], to_arc, to_label)
            result[key] = max(result.get(key, 0), graph.length_m[arc // 2] - stops[-1][0] + distance_m)
    return [Link(float(length_m), *key) for key, length_m in result.items()]


def find_spacing_breaches(placed: BaliseIndex, spacing_m: float) -> list[Link]:
    """Return the links that are longer than `spacing_m`."""
    return [link for link in find_links(placed, spacing_m) if link.spacing_m > spacing_m + 1e-3]


def cover_with_routes(graph: SegmentGraph, overlap_m: float) -> Iterator[tuple[Route, list[bool]]]:
    """Yield routes that cover all segments, longest first, each with a mask of the segments covered before it.

    A route meets earlier ones only at its ends, so the spacing over a junction is known when its last route is planned.
    It overlaps them by `overlap_m`, so that a branch can have its balise on the shared track.
    """
    chain_m = _compute_chain_length_m(graph)
    covered = [False] * len(graph)
    for seed in np.argsort(-chain_m, kind="stable").tolist():
        if covered[seed]:
            continue
        used = {seed}
        ahead = _extend_route(graph, 2 * seed, chain_m, covered, used)
        behind = _extend_route(graph, 2 * seed + 1, chain_m, covered, used)
        new_segments = list(used)
        for arcs in (ahead, behind):
            extra_m = 0.0
            while extra_m < overlap_m and len(next_arcs := graph.successors[arcs[-1]]) == 1:
                if not covered[next_arcs[0] // 2] or next_arcs[0] // 2 in used:
                    break
                arcs.append(next_arcs[0])
                used.add(next_arcs[0] // 2)
                extra_m += graph.length_m[next_arcs[0] // 2]
        yield Route(graph, np.array([arc ^ 1 for arc in behind[:0:-1]] + ahead)), covered
        for segment in new_segments:
            covered[segment] = True


def _extend_route(graph: SegmentGraph, arc: int, chain_m: FloatArray, covered: list[bool], used: set[int]) -> list[int]:
    arcs, successors = [arc], graph.successors
    while next_arcs := successors[arc]:
        step = next_arcs[0] if len(next_arcs) == 1 else max(next_arcs, key=lambda other: chain_m[other // 2])
        touched = [other // 2 for other in next_arcs + successors[step ^ 1] if other != arc ^ 1]
        if any(covered[segment] or segment in used for segment in touched):
            break
        if any(other // 2 in used or other == step for other in successors[step]):
            break  # it would close a loop
        arcs.append(arc := step)
        used.add(step // 2)
    return arcs


def _compute_chain_length_m(graph: SegmentGraph) -> FloatArray:
    """Return, per segment, the length of the unbranched chain that contains it."""
    out_degree = np.diff(graph.first_link)
    is_unbranched = (out_degree[graph.source] == 1) & (out_degree[graph.target ^ 1] == 1)
    links = coo_array(
        (np.ones(is_unbranched.sum()), (graph.source[is_unbranched] // 2, graph.target[is_unbranched] // 2)),
        (len(graph),) * 2,
    )
    chain = connected_components(links, directed=False)[1]
    return np.bincount(chain, weights=graph.length_m).astype(float)[chain]
