"""The rule that the first balise on each leg after facing points is physical."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from railsky.core.intervals import EPSILON_M, IntervalSet
from railsky.track.topology.junctions import Leg
from railsky.track.topology.switches import FacingPoints, Path, Switches

TOE_M = 0.05  # the toe itself belongs to neither leg


class Confirmation(NamedTuple):
    """A path from facing points on which a physical balise is required."""

    start: FacingPoints
    path: Path
    last_allowed: tuple[int, float]  # (line, at_m) of the last allowed location


def index_legs(legs: Iterable[Leg]) -> dict[tuple[int, int], IntervalSet]:
    """Return the intervals of `legs` by (line, sense of travel), with 0 for forward and 1 for reverse."""
    intervals = defaultdict(list)
    for line, from_m, to_m in legs:
        intervals[line, int(to_m < from_m)].append((min(from_m, to_m), max(from_m, to_m)))
    return {key: IntervalSet(found) for key, found in intervals.items()}


def find_surveyed_paths(
    switches: Switches, surveyed: Mapping[int, IntervalSet], length_m: float
) -> Iterator[tuple[FacingPoints, Path]]:
    """Yield the paths of `length_m` after facing points that lie wholly on `surveyed` track."""
    for start in switches.facing_points:
        for path in switches.find_paths(start, length_m):
            covered_m = sum(_intersect_leg(leg, surveyed).get_length_m() for leg in path)
            if covered_m > length_m - 0.01:
                yield start, path


def find_confirmations(
    switches: Switches,
    surveyed: Mapping[int, IntervalSet],
    allowed: Mapping[int, IntervalSet],
    length_m: float,
    search_m: float,
) -> Iterator[Confirmation]:
    """Yield the required physical balises, each within `length_m` of its facing points.

    Where `allowed` has no location on a path, as in a ladder of switches, the path is extended by up to `search_m`
    to the first one.
    """
    for start, path in find_surveyed_paths(switches, surveyed, length_m):
        if last_allowed := _find_first_allowed(_reverse_path(path), allowed):
            yield Confirmation(start, path, last_allowed)
            continue
        line, from_m, to_m = path[-1]
        for extension in switches.find_paths(FacingPoints(line, to_m, 1 if to_m > from_m else -1), search_m):
            for index, leg in enumerate(extension):
                if found := _find_first_allowed((leg,), allowed):
                    yield Confirmation(start, (*path, *extension[:index], leg._replace(to_m=found[1])), found)
                    break


def _reverse_path(path: Path) -> Path:
    return tuple(Leg(line, to_m, from_m) for line, from_m, to_m in reversed(path))


def _intersect_leg(leg: Leg, intervals: Mapping[int, IntervalSet]) -> IntervalSet:
    return IntervalSet([(min(leg[1:]), max(leg[1:]))]) & intervals.get(leg.line, IntervalSet())


def _find_first_allowed(path: Path, allowed: Mapping[int, IntervalSet]) -> tuple[int, float] | None:
    for leg in path:
        if (found := _intersect_leg(leg, allowed)).starts:
            return leg.line, found.starts[0] if leg.to_m > leg.from_m else found.ends[-1]
    return None


def truncate_path(path: Path, length_m: float) -> Path:
    """Return the first `length_m` of `path`."""
    legs = []
    for line, from_m, to_m in path:
        if length_m > EPSILON_M:
            legs.append(Leg(line, from_m, from_m + max(-length_m, min(to_m - from_m, length_m))))
        length_m -= abs(to_m - from_m)
    return tuple(legs)


def find_first_on_path(path: Path, locations: Mapping[tuple[int, int], list[float]]) -> float:
    """Return the distance along `path` to the first of `locations`, keyed by (line, direction); infinite if none."""
    covered_m = 0.0
    for line, from_m, to_m in path:
        sense, length_m = int(to_m < from_m), abs(to_m - from_m)
        ahead_m = [(at_m - from_m) * (1 - 2 * sense) for at_m in locations.get((line, sense), ())]
        first_m = -EPSILON_M if covered_m else TOE_M
        if on_leg := [distance_m for distance_m in ahead_m if first_m <= distance_m <= length_m + 1e-3]:
            return covered_m + min(on_leg)
        covered_m += length_m
    return float("inf")
