"""Track topology from geometry: junctions where lines end or share a vertex at a navigable angle."""

import heapq
import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import expand_ranges, mark_changes
from railsky.track.linear_referencing.polylines import Polylines, compute_dot, normalise_vectors
from railsky.track.linear_referencing.projection import project_points

MAX_GAP_M = 2.0  # ends within this distance connect; parallel tracks are further apart
_SNAP_M = 0.25
_SWITCH_COS = np.cos(np.radians(35))  # digitised switches often have a much larger angle than real ones
_SLIP_COS = np.cos(np.radians(12))


class Leg(NamedTuple):
    """A directed interval of one line."""

    line: int
    from_m: float
    to_m: float


@dataclass(frozen=True, eq=False)
class Junctions:
    """Directed transitions between lines, sorted by `from_line` and `from_m`. Sign +1 means increasing measure."""

    from_line: IntArray
    from_m: FloatArray
    from_sign: IntArray
    to_line: IntArray
    to_m: FloatArray
    to_sign: IntArray

    @cached_property
    def by_line(self) -> dict[int, list[tuple[float, int, int, float, int]]]:
        """The other five fields of each junction, grouped by `from_line`."""
        grouped: dict[int, list[tuple[float, int, int, float, int]]] = {}
        columns = (self.from_m, self.from_sign, self.to_line, self.to_m, self.to_sign)
        for line, *junction in zip(self.from_line.tolist(), *(column.tolist() for column in columns), strict=True):
            grouped.setdefault(line, []).append(tuple(junction))
        return grouped

    def find_shortest_path(
        self, start: tuple[int, float, int], end: tuple[int, float, int], max_length_m: float
    ) -> list[Leg] | None:
        """Return the shortest path without reversal, by Dijkstra's algorithm; None if it exceeds `max_length_m`.

        `start` and `end` are (line, measure, sign).
        """
        queue: list[tuple[float, bool, int, float, int, list[Leg]]] = [(0.0, False, *start, [])]
        visited = set()
        while queue:
            length_m, arrived, line, at_m, sign, legs = heapq.heappop(queue)
            if length_m > max_length_m:
                break
            if arrived:
                return legs
            if (line, at_m, sign) in visited:
                continue
            visited.add((line, at_m, sign))
            outgoing = self.by_line.get(line, ())
            stops = [(from_m, False, *target) for from_m, from_sign, *target in outgoing if from_sign == sign]
            if (line, sign) == (end[0], end[2]):
                stops.append((end[1], True, *end))
            for stop_m, arrives, *target in stops:
                if (ahead_m := sign * (stop_m - at_m)) >= -1e-6:
                    # A 1 mm penalty per transition excludes zero-length detours over a branch.
                    entry = (length_m + ahead_m + 1e-3, arrives, *target, [*legs, Leg(line, at_m, stop_m)])
                    heapq.heappush(queue, entry)  # type: ignore[misc]
        return None


def find_junctions(lines: Polylines, subset: IntArray) -> Junctions:
    """Find the junctions at the ends and shared vertices of the lines in `subset`."""
    vertex = _find_node_vertices(lines, subset)
    node_line, node_m = lines.vertex_line[vertex], lines.measure_m[vertex]
    hits = project_points(lines, lines.ecef_m[vertex], MAX_GAP_M)
    hits = hits[(hits.line != node_line[hits.point]) | (np.abs(hits.at_m - node_m[hits.point]) > 4 * MAX_GAP_M)]
    # Near a switch the other leg is within range too, so only the nearest lines connect.
    hits = hits[hits.offset_m <= hits.compute_min_offset_m() + 0.02]
    other_m = _snap_to_vertex(lines, hits.line, hits.at_m)
    is_end_to_end = np.bincount(hits.point, minlength=len(vertex))[hits.point] == 1
    line, at_m = node_line[hits.point], node_m[hits.point]
    is_end_to_end &= _is_end(lines, line, at_m) & _is_end(lines, hits.line, other_m)

    rows = []
    for sign, other_sign in itertools.product((1, -1), repeat=2):
        arriving = -_compute_departure(lines, line, at_m, -sign)
        cosine = compute_dot(arriving, _compute_departure(lines, hits.line, other_m, other_sign))
        columns = np.broadcast_arrays(line, at_m, sign, hits.line, other_m, other_sign, cosine)
        rows.append(np.stack(columns, axis=1)[cosine > np.where(is_end_to_end, 0.01, _SWITCH_COS)])
    transitions = _add_reverses(np.concatenate(rows))
    # Lines that both continue and cross at an angle are a flyover or a diamond, even if they share a vertex.
    line, (at_m, signs, cosine) = transitions[:, 0].astype(np.int64), transitions[:, [1, 2, 6]].T
    arrival = np.cumsum(mark_changes(line, at_m, signs)) - 1
    max_cosine = np.zeros(len(transitions))
    np.maximum.at(max_cosine, arrival, cosine)
    is_sole_exit = (at_m == np.where(signs > 0, lines.end_m[line], 0)) & (cosine > max_cosine[arrival] - 0.01)
    table = _add_reverses(transitions[is_sole_exit | (cosine > _SLIP_COS), :6]).T
    integers = table.astype(np.int64)
    return Junctions(integers[0], table[1], integers[2], integers[3], table[4], integers[5])


def _add_reverses(transitions: FloatArray) -> FloatArray:
    """Return the sorted unique rows and their reverses. Rows start with the six fields of `Junctions`."""
    reverses = transitions.copy()
    reverses[:, :6] = transitions[:, [3, 4, 5, 0, 1, 2]] * [1, 1, -1, 1, 1, -1]
    return np.unique(np.concatenate([transitions, reverses]), axis=0)


def _find_node_vertices(lines: Polylines, subset: IntArray) -> IntArray:
    vertex = expand_ranges(lines.first[subset], lines.first[subset + 1])[1]
    pairs = vertex[KDTree(lines.ecef_m[vertex], balanced_tree=False).query_pairs(0.02, output_type="ndarray")]
    shared = pairs[lines.vertex_line[pairs[:, 0]] != lines.vertex_line[pairs[:, 1]]]
    return np.unique(np.concatenate([lines.first[subset], lines.first[subset + 1] - 1, shared.ravel()]))


def _snap_to_vertex(lines: Polylines, line: IntArray, at_m: FloatArray) -> FloatArray:
    """Snap measures to a nearby vertex, so that a junction has the same measures when found from either line."""
    after = np.searchsorted(lines.vertex_axis_m, lines.to_axis_m(line, at_m))
    after = np.clip(after, lines.first[line] + 1, lines.first[line + 1] - 1)
    before_m, after_m = lines.measure_m[after - 1], lines.measure_m[after]
    vertex_m = np.where(at_m - before_m < after_m - at_m, before_m, after_m)
    at_m = np.where(np.abs(vertex_m - at_m) <= _SNAP_M, vertex_m, at_m)
    end_m = np.where(at_m < lines.end_m[line] / 2, 0, lines.end_m[line])
    return np.where(np.abs(end_m - at_m) <= _SNAP_M, end_m, at_m)


def _is_end(lines: Polylines, line: IntArray, at_m: FloatArray) -> BoolArray:
    return (at_m == lines.start_m[line]) | (at_m == lines.end_m[line])


def _compute_departure(lines: Polylines, line: IntArray, at_m: FloatArray, sign: int) -> FloatArray:
    """Return the unit vector in which a line leaves each location; zero where it ends there."""
    chord_m = lines.interpolate_ecef_m(line, at_m + sign * 5.0) - lines.interpolate_ecef_m(line, at_m)
    return normalise_vectors(chord_m) * (np.linalg.norm(chord_m, axis=1, keepdims=True) > 1e-3)
