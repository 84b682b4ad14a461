"""Facing points, and the paths that diverge from them."""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from railsky.core.intervals import EPSILON_M, find_groups, mark_changes
from railsky.track.linear_referencing.polylines import Polylines
from railsky.track.network import Network
from railsky.track.topology.junctions import MAX_GAP_M, Junctions, Leg

Path = tuple[Leg, ...]

_PROBE_M = 3 * MAX_GAP_M  # reaches past all junctions that count as one switch


class FacingPoints(NamedTuple):
    """The toe of a switch, and the direction of travel (+1 with increasing measure) in which the route diverges."""

    line: int
    at_m: float
    sign: int


def find_facing_points(lines: Polylines, junctions: Junctions) -> list[FacingPoints]:
    """Return every location and direction with several successors. Junctions within `MAX_GAP_M` count as one."""
    order = np.lexsort((junctions.from_sign * junctions.from_m, junctions.from_sign, junctions.from_line))
    line, at_m, sign = junctions.from_line[order], junctions.from_m[order], junctions.from_sign[order]
    target = 2 * junctions.to_line[order] + (junctions.to_sign[order] < 0)
    continues = np.abs(np.where(sign > 0, lines.end_m[line], lines.start_m[line]) - at_m) > MAX_GAP_M
    first, last = find_groups(mark_changes(line, sign) | (np.abs(np.diff(at_m, prepend=0)) > MAX_GAP_M))
    return [
        FacingPoints(int(line[start]), float(at_m[start]), int(sign[start]))
        for start, stop in zip(first, last, strict=True)
        if len(set(target[start : stop + 1])) + continues[stop] > 1
    ]


def find_paths(lines: Polylines, junctions: Junctions, start: FacingPoints, length_m: float) -> Iterator[Path]:
    """Yield the paths of `length_m` from `start`; a path is shorter only where its track ends.

    Each junction is visited once, by the shortest path to it, so the cost stays linear where tracks meet repeatedly.
    """
    queue: list[tuple[float, int, float, int, Path]] = [(0.0, *start, ())]
    visited = set()
    while queue:
        covered_m, line, at_m, sign, legs = heapq.heappop(queue)
        if (line, at_m, sign) in visited:
            continue
        visited.add((line, at_m, sign))
        end_m = float((lines.end_m if sign > 0 else lines.start_m)[line])
        remaining_m, is_dead_end = length_m - covered_m, True
        for from_m, from_sign, *target in junctions.by_line.get(line, ()):
            ahead_m = sign * (from_m - at_m)
            if from_sign == sign and (EPSILON_M if legs else -EPSILON_M) < ahead_m < remaining_m:
                heapq.heappush(queue, (covered_m + ahead_m, *target, (*legs, Leg(line, at_m, from_m))))  # type: ignore[misc]
                is_dead_end &= abs(end_m - from_m) > MAX_GAP_M
        if abs(end_m - at_m) >= remaining_m:
            yield (*legs, Leg(line, at_m, at_m + sign * remaining_m))
        elif is_dead_end:
            yield (*legs, Leg(line, at_m, end_m))


class Switches:
    """The switches of a network, as paths from each toe."""

    def __init__(self, network: Network, junctions: Junctions) -> None:
        self._network, self._junctions = network, junctions
        self._toes = find_facing_points(network.lines, junctions)
        # On one-way track, some switches are only ever trailed or offer no choice of route.
        self.facing_points = [toe for toe in self._toes if not len(network.one_way) or self._offers_choice(toe)]

    def find_paths(self, start: FacingPoints, length_m: float) -> list[Path]:
        """Return the paths of `length_m` from `start`, each up to its first leg against one-way working."""
        paths = self._find_all_paths(start, length_m)
        if len(self._network.one_way):
            paths = [tuple(itertools.takewhile(self._is_permitted, path)) for path in paths]
        return [path for path in paths if path]

    def find_legs(self, length_m: float) -> set[Leg]:
        """Return the track within `length_m` after the toe of any switch, whichever way it is worked."""
        return {leg for toe in self._toes for path in self._find_all_paths(toe, length_m) for leg in path}

    def _find_all_paths(self, start: FacingPoints, length_m: float) -> list[Path]:
        paths = find_paths(self._network.lines, self._junctions, start, length_m)
        return [tuple(leg for leg in path if abs(leg.to_m - leg.from_m) > EPSILON_M) for path in paths]

    def _is_permitted(self, leg: Leg) -> bool:
        midpoint_m, sign = (leg.from_m + leg.to_m) / 2, 1 if leg.to_m > leg.from_m else -1
        return bool(self._network.permits_travel(np.array([leg.line]), np.array([midpoint_m]), sign)[0])

    def _offers_choice(self, toe: FacingPoints) -> bool:
        approach = Leg(toe.line, toe.at_m - toe.sign * _PROBE_M, toe.at_m)
        paths = self._find_all_paths(toe, _PROBE_M)
        return self._is_permitted(approach) and sum(all(map(self._is_permitted, path)) for path in paths) > 1
