"""The balise planner: zones and an optimal plan for the surveyed track."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple, get_type_hints

import numpy as np
import pandas as pd

from railsky.config.recipe import Recipe
from railsky.core.arrays import FloatArray
from railsky.core.intervals import EMPTY, IntervalSet
from railsky.placement.engineering_data import compute_engineering_data
from railsky.placement.reasons import BaliseReason
from railsky.placement.routes import BaliseIndex, IntervalMap, Route, cover_with_routes
from railsky.placement.segment_graph import SegmentGraph
from railsky.placement.spacing import (
    DIRECTIONS,
    PlannedBalise,
    SpacingProblem,
    get_direction,
    get_senses,
    optimise_placement,
)
from railsky.placement.track_confirmation import (
    TOE_M,
    Confirmation,
    find_confirmations,
    find_first_on_path,
    find_surveyed_paths,
    index_legs,
    truncate_path,
)
from railsky.placement.zones import AssumeOpen, compute_clearances
from railsky.track.network import BaliseKind, Direction, PlacementConstraints
from railsky.track.topology.switches import FacingPoints, Path, Switches

# A physical balise gets the reason of the first assumption under which it is not needed.
_REASON_BY_ASSUMPTION = {
    AssumeOpen.UNKNOWN_TRACK: BaliseReason.UNKNOWN_TRACK,
    AssumeOpen.BEYOND_SURVEY: BaliseReason.SURVEY_END,
    AssumeOpen.BRANCHES: BaliseReason.UNSURVEYED_BRANCH,
    AssumeOpen.BEYOND_SURVEY | AssumeOpen.BRANCHES: BaliseReason.UNSURVEYED_BRANCH,
    AssumeOpen.EVERYTHING: BaliseReason.UNKNOWN_TRACK,
}


class _Row(NamedTuple):
    name: str
    kind: BaliseKind
    direction: Direction
    line: int
    at_m: float
    fixed: bool
    reason: str
    approach_margin_m: float


class BalisePlanner:
    """Zones and balises on a segment graph.

    Args:
        graph: The surveyed track.
        segments: A row per segment of `graph`.
        recipe: The rules.
        constraints: Fixed balises and excluded zones.
        switches: The network's switches; None without a centreline.
    """

    def __init__(
        self,
        graph: SegmentGraph,
        segments: pd.DataFrame,
        recipe: Recipe,
        constraints: PlacementConstraints,
        switches: Switches | None = None,
    ) -> None:
        self.graph, self.segments, self.recipe = graph, segments, recipe
        self.constraints, self.switches = constraints, switches
        self.spacing_m, self._tolerance_m = recipe.balises.max_spacing_m, recipe.balises.installation_tolerance_m
        self.placed = BaliseIndex(graph)
        self.rejected_labels: list[int] = []  # index labels of the rejected fixed balises in the plan's table
        self._rows: list[_Row] = []
        self._physical_m: dict[tuple[int, int], list[float]] = defaultdict(list)
        switch_legs = switches.find_legs(recipe.balises.switch_length_m) if switches else ()
        self.in_switch = _group_by_line((line, *sorted(ends_m)) for line, *ends_m in switch_legs)
        self.get_virtual_zones = cache(self._find_zones)
        self._surveyed = self._join_by_line(graph.from_m, graph.to_m)
        physical = self._subtract_exclusions(BaliseKind.PHYSICAL, self._surveyed)
        self.physical = {(line, sense): intervals for line, intervals in physical.items() for sense in (0, 1)}
        reasons = segments["reason"].where(segments["rating"] != "suitable")
        self._segment_reasons = reasons.to_numpy(dtype=object, na_value="")

    def build_zone_table(self) -> pd.DataFrame:
        """Return the virtual balise zones, with `line`, `direction`, `from_m` and `to_m`."""
        rows = [
            (line, DIRECTIONS[sense], from_m, to_m)
            for (line, sense), intervals in sorted(self.get_virtual_zones(AssumeOpen.NOTHING).items())
            for from_m, to_m in zip(intervals.starts, intervals.ends, strict=True)
        ]
        return _build_table(rows, {"line": int, "direction": "str", "from_m": float, "to_m": float})

    def place_balises(self, previous: Mapping[BaliseKind, IntervalMap] | None = None) -> pd.DataFrame:
        """Return the plan, and record the balises that count for the spacing in `placed`.

        Args:
            previous: By kind, the locations of an earlier plan. Of the optimal plans, the one with the most of them
                is chosen.
        """
        self._plan_routes(previous or {}, with_reasons=True)
        table = _build_table(self._rows, get_type_hints(_Row) | {"kind": "str", "direction": "str"})
        table = table.join(compute_engineering_data(table["kind"], self.placed, self.segments, self.recipe))
        table.loc[table["reason"] == BaliseReason.TRACK_CONFIRMATION, "group_size"] = 2
        return table.sort_values(["line", "at_m", "direction"])

    def count_physical(self) -> int:
        """Return the physical balise count of the plan, without computing its reasons or engineering data."""
        self._plan_routes({}, with_reasons=False)
        return sum(row.kind == BaliseKind.PHYSICAL for row in self._rows)

    def add_physical(self, line: int, at_m: float) -> None:
        """Record a physical balise, so that it confirms the track for both directions of travel."""
        for sense in (0, 1):
            self._physical_m[line, sense].append(at_m)

    def follows_facing_points(self, line: int, at_m: float) -> bool:
        """Return whether a physical balise at this location can confirm the track after facing points."""
        legs = index_legs(leg for path in self._confirmable_paths.get(line, ()) for leg in path)
        return any(legs.get((line, sense), EMPTY).contains(at_m) for sense in (0, 1))

    def find_unconfirmed_paths(self, lines: Iterable[int]) -> set[Path]:
        """Return the paths from facing points over any of `lines`, each up to its first recorded physical balise."""
        paths = {path for line in lines for path in self._confirmable_paths.get(line, ())}
        return {truncate_path(path, self._find_confirmation_m(path)) for path in paths}

    def precedes_confirmation(self, line: int, at_m: float, sense: int) -> bool:
        """Return whether a location is shortly after facing points, with no recorded physical balise in between."""
        return any(
            find_first_on_path(path, {(line, sense): [at_m]}) < find_first_on_path(path, self._physical_m)
            for path in self._paths_by_line.get(line, ())
        )

    def find_unconfirmed(self) -> list[tuple[FacingPoints, int]]:
        """Return (facing points, line that the path reaches) of each surveyed leg without a physical balise in time."""
        if self.switches is None:
            return []
        paths = find_surveyed_paths(self.switches, self._surveyed, self.recipe.balises.track_confirmation_m)
        unconfirmed = ((start, path[-1].line) for start, path in paths if np.isinf(self._find_confirmation_m(path)))
        return list(dict.fromkeys(unconfirmed))

    def _find_confirmation_m(self, path: Path) -> float:
        return find_first_on_path(path, self._physical_m)

    @cached_property
    def _paths_by_line(self) -> dict[int, list[Path]]:
        """The paths after facing points on which the first balise must be physical, under each line that they use."""
        switches, length_m = self.switches, self.recipe.balises.track_confirmation_m
        if switches is None:
            return {}
        return _index_paths(path for start in switches.facing_points for path in switches.find_paths(start, length_m))

    @cached_property
    def _confirmations(self) -> dict[int, list[Confirmation]]:
        """The required physical balises, under the line of the last location that each can have."""
        by_line = defaultdict(list)
        if self.switches is not None:
            allowed = {line: intervals.shrink(self._tolerance_m) for (line, _), intervals in self.physical.items()}
            length_m = self.recipe.balises.track_confirmation_m - self._tolerance_m
            for required in find_confirmations(self.switches, self._surveyed, allowed, length_m, self.spacing_m):
                by_line[required.last_allowed[0]].append(required)
        return by_line

    @cached_property
    def _confirmable_paths(self) -> dict[int, list[Path]]:
        """`_paths_by_line`, with the paths that are extended to the first allowed location of a physical balise."""
        extended = (required.path for confirmations in self._confirmations.values() for required in confirmations)
        return _index_paths({*itertools.chain(*self._paths_by_line.values()), *extended})

    def _find_zones(self, assumption: AssumeOpen) -> IntervalMap:
        first_m, last_m = compute_clearances(self.graph, self.segments, self.recipe, assumption).compute_allowed_m()
        start_m, end_m = self.graph.from_m, self.graph.to_m
        bounds = ((start_m + first_m[::2], start_m + last_m[::2]), (end_m - last_m[1::2], end_m - first_m[1::2]))
        return {
            (line, sense): intervals
            for sense, per_segment in enumerate(bounds)
            for line, intervals in self._subtract_exclusions(
                BaliseKind.VIRTUAL, self._join_by_line(*per_segment)
            ).items()
        }

    def _join_by_line(self, from_m: FloatArray, to_m: FloatArray) -> dict[int, IntervalSet]:
        return _group_by_line(
            zip(*(column.tolist() for column in self.graph.join_intervals(from_m, to_m)), strict=True)
        )

    def _subtract_exclusions(self, kind: BaliseKind, by_line: dict[int, IntervalSet]) -> dict[int, IntervalSet]:
        """Subtract the switches and the zones that exclude `kind`."""
        zones = (zone for zone in self.constraints.excluded if zone.excludes_kind(kind))
        excluded = _group_by_line((zone.line, zone.from_m, zone.to_m) for zone in zones)
        return {
            line: intervals.subtract(excluded.get(line, EMPTY)).subtract(self.in_switch.get(line, EMPTY))
            for line, intervals in by_line.items()
        }

    def _plan_routes(self, previous: Mapping[BaliseKind, IntervalMap], with_reasons: bool) -> None:
        self._add_fixed()
        for route, covered in cover_with_routes(self.graph, self.spacing_m):
            self._plan_route(route, covered, previous, with_reasons)

    def _add_fixed(self) -> None:
        fixed, zones = self.constraints.fixed, self.get_virtual_zones(AssumeOpen.NOTHING)
        for balise in fixed:
            if balise.kind == BaliseKind.PHYSICAL:
                self.add_physical(balise.line, balise.at_m)
        lines, measures_m = np.array([balise.line for balise in fixed], int), [balise.at_m for balise in fixed]
        for balise, segment in zip(fixed, self.graph.find_segment(lines, np.array(measures_m)).tolist(), strict=True):
            if segment < 0:
                continue
            rejected, margins_m = [], []
            listed = get_senses(balise.direction, balise.kind)
            senses = self.graph.filter_permitted(segment, listed) or listed
            for sense in senses:
                if balise.kind == BaliseKind.VIRTUAL:
                    intervals = zones.get((balise.line, sense), EMPTY)
                    in_zone = intervals.contains(balise.at_m)
                    if not in_zone or self.precedes_confirmation(balise.line, balise.at_m, sense):
                        rejected.append(DIRECTIONS[sense])
                        continue
                    margins_m.append(intervals.get_edge_distances_m(balise.at_m)[sense])
                self.placed.add(2 * segment + sense, balise.at_m, len(self._rows))
            reason: str = BaliseReason.FIXED
            if rejected:
                reason = BaliseReason.FIXED_NOT_COUNTED.format(directions=" and ".join(rejected))
                self.rejected_labels.append(len(self._rows))
            served = balise._replace(direction=get_direction(senses if balise.kind == BaliseKind.VIRTUAL else listed))
            self._rows.append(_Row(*served, True, reason, min(margins_m, default=np.nan)))

    def _take_windows(self, route: Route) -> list[tuple[float, float]]:
        """Remove the confirmations that `route` can serve, and return those still needed in route metres."""
        windows = []
        for line in route.get_lines():
            for required in list(self._confirmations.get(line, ())):
                point = IntervalSet([(required.last_allowed[1],) * 2])
                if located := route.map_intervals({(line, 0): point, (line, 1): point}, 0).starts:
                    self._confirmations[line].remove(required)
                    if np.isinf(self._find_confirmation_m(required.path)):
                        legs = _group_by_line((leg.line, *sorted(leg[1:])) for leg in required.path)
                        on_route = route.map_intervals({(key, sense): legs[key] for key in legs for sense in (0, 1)}, 0)
                        before_m, after_m = on_route.get_edge_distances_m(located[0])
                        windows.append((located[0] - before_m, located[0] + after_m))
        return windows

    def _plan_route(
        self, route: Route, covered: list[bool], previous: Mapping[BaliseKind, IntervalMap], with_reasons: bool
    ) -> None:
        problems = []
        unconfirmed = [index_legs(path) for path in self.find_unconfirmed_paths(route.get_lines())]
        for sense in (0, 1):
            behind = self.placed.find_next(route.arcs[0] ^ 1, sense ^ 1, self.spacing_m, covered)
            ahead = self.placed.find_next(route.arcs[-1], sense, self.spacing_m, covered)
            before_m, after_m = (max((distance_m for distance_m, *_ in side), default=0) for side in (behind, ahead))
            worked = route.find_permitted(sense, before_m, after_m)
            on_route = (route.map_intervals(legs, sense) for legs in unconfirmed)
            bounds_m = {leg_m for legs in on_route for leg_m in zip(legs.starts, legs.ends, strict=True)}
            legs_m = sorted(
                (start_m, end_m - TOE_M) if sense else (start_m + TOE_M, end_m) for start_m, end_m in bounds_m
            )
            fixed_m = self.placed.get_route_measures(route, sense)
            problems.append(SpacingProblem(worked, EMPTY, fixed_m, self._tolerance_m, legs_m))
        physical, windows = route.map_intervals(self.physical, 0).shrink(self._tolerance_m), self._take_windows(route)

        def build_problem(sense: int, assumption: AssumeOpen) -> SpacingProblem:
            zones = route.map_intervals(self.get_virtual_zones(assumption), sense)
            return replace(problems[sense], zones=zones.shrink(self._tolerance_m))

        actual = build_problem(0, AssumeOpen.NOTHING), build_problem(1, AssumeOpen.NOTHING)
        preferred_m = {kind: route.map_intervals(locations, 0).starts for kind, locations in previous.items()}
        planned = optimise_placement(actual, physical, self.spacing_m, windows, preferred_m)
        physical_m, in_window = _get_physical_m(planned), IntervalSet(windows)
        reasons = {at_m: BaliseReason.TRACK_CONFIRMATION for at_m in physical_m if in_window.contains(at_m)}
        confirming_count = len(reasons)
        if not with_reasons:
            reasons = dict.fromkeys(physical_m, BaliseReason.NO_ZONE)
        for assumption, reason in _REASON_BY_ASSUMPTION.items():
            if len(reasons) < len(physical_m):
                assumed = build_problem(0, assumption), build_problem(1, assumption)
                required_m = _get_physical_m(optimise_placement(assumed, physical, self.spacing_m, windows))
                # The confirming balises are needed under every assumption, so they are paired first.
                required_m.sort(key=lambda at_m: not in_window.contains(at_m))
                free_m = [at_m for at_m in physical_m if not in_window.contains(at_m)]
                reasons = dict.fromkeys(_find_redundant_m(free_m, required_m[confirming_count:]), reason) | reasons
        zones = [route.map_intervals(self.get_virtual_zones(AssumeOpen.NOTHING), sense) for sense in (0, 1)]
        for balise in planned:
            arc, at_m = route.locate(balise.at_m)
            line, senses = int(self.graph.line[arc // 2]), get_senses(balise.direction)
            for sense in senses:
                self.placed.add(arc ^ sense, at_m, len(self._rows))
            if balise.kind == BaliseKind.PHYSICAL:
                self.add_physical(line, at_m)
                text, margin_m = reasons.get(balise.at_m) or self._explain_physical(route, actual, balise.at_m), np.nan
            else:
                text = BaliseReason.IN_ZONE
                margin_m = min(zones[sense].get_edge_distances_m(balise.at_m)[sense] for sense in senses)
            direction = get_direction([(arc ^ sense) % 2 for sense in senses])
            self._rows.append(_Row("", balise.kind, direction, line, at_m, False, text, margin_m))

    def _explain_physical(self, route: Route, directions: tuple[SpacingProblem, SpacingProblem], at_m: float) -> str:
        gaps = [
            (max(problem.zones.find_floor(at_m), 0), min(problem.zones.find_ceiling(at_m), route.edges_m[-1]))
            for problem in directions
            if problem.worked.contains(at_m)
        ]
        from_m, to_m = max(gaps, key=lambda gap: gap[1] - gap[0], default=(at_m, at_m))
        inside = route.arcs[slice(*np.searchsorted(route.edges_m, [from_m, to_m]))] // 2
        reasons = Counter(reason for reason in self._segment_reasons[inside] if reason).most_common(1)
        return BaliseReason.NO_ZONE.format(length_m=to_m - from_m) + "".join(f": {reason}" for reason, _ in reasons)


def _group_by_line(intervals: Iterable[tuple[Any, ...]]) -> dict[int, IntervalSet]:
    """Group (line, from_m, to_m) by line."""
    by_line = defaultdict(list)
    for line, from_m, to_m in intervals:
        by_line[line].append((from_m, to_m))
    return {line: IntervalSet(intervals) for line, intervals in by_line.items()}


def _index_paths(paths: Iterable[Path]) -> dict[int, list[Path]]:
    """Group `paths` under each line that they use."""
    by_line = defaultdict(list)
    for path in paths:
        for line in {leg.line for leg in path}:
            by_line[line].append(path)
    return by_line


def _get_physical_m(planned: list[PlannedBalise]) -> list[float]:
    return [balise.at_m for balise in planned if balise.kind == BaliseKind.PHYSICAL]


def _find_redundant_m(physical_m: list[float], required_m: list[float]) -> list[float]:
    """Return the locations that remain after each of `required_m` is greedily paired with its nearest."""
    remaining_m = np.array(physical_m)
    for at_m in required_m[: len(remaining_m)]:
        remaining_m = np.delete(remaining_m, np.abs(remaining_m - at_m).argmin())
    return list(remaining_m.tolist())


def _build_table(rows: Iterable[tuple[Any, ...]], columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)
