"""Evaluation of one balise location: the verdict, its reason, and the nearest acceptable location."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from railsky.config.recipe import Recipe
from railsky.core.intervals import EMPTY, IntervalSet
from railsky.placement.planner import BalisePlanner
from railsky.placement.reasons import Verdict, VerdictReason
from railsky.placement.saved_track import SavedTrack
from railsky.placement.segment_graph import SegmentGraph, split_at_junctions
from railsky.placement.spacing import DIRECTIONS
from railsky.placement.track_confirmation import index_legs
from railsky.placement.zones import AssumeOpen, compute_clearances
from railsky.track.network import BaliseKind
from railsky.track.topology.junctions import Junctions
from railsky.track.topology.switches import Switches

# Exported kilometres have five decimals, so a location copied from a zone's edge may be this far outside it.
_ROUNDING_M = 0.011


class BaliseEvaluator:
    """Evaluates balise locations on a saved survey under the rules of a recipe."""

    def __init__(self, track: SavedTrack, recipe: Recipe, junctions: Junctions | None) -> None:
        """`junctions` must include those near every location to evaluate; None without a centreline."""
        self.track, self.recipe = track, recipe
        self.segments = track.segments if junctions is None else split_at_junctions(track.segments, junctions)
        self.graph = SegmentGraph.from_table(self.segments, junctions, track.network)
        switches = None if junctions is None else Switches(track.network, junctions)
        self.planner = BalisePlanner(self.graph, self.segments, recipe, track.network.constraints, switches)
        self._clearances = compute_clearances(self.graph, self.segments, recipe)
        self._allowed: dict[tuple[int, BaliseKind, tuple[int, ...], AssumeOpen], IntervalSet] = {}

    def evaluate(self, kind: BaliseKind, senses: Sequence[int], line: int, at_m: float) -> tuple[Verdict, str]:
        """Return the verdict and its reason for a balise that serves `senses` (0 forward, 1 reverse).

        The physical balises that confirm the track after facing points must have been added to `planner`.
        """
        if not (senses := self.filter_permitted(senses, line, at_m)):
            return Verdict.NOT_ACCEPTABLE, VerdictReason.AGAINST_ONE_WAY

        def is_allowed(kind: BaliseKind, assumption: AssumeOpen = AssumeOpen.NOTHING) -> bool:
            allowed = self._get_allowed(line, kind, senses, assumption)
            return allowed.find_floor(at_m + _ROUNDING_M) >= at_m - _ROUNDING_M

        if kind == BaliseKind.PHYSICAL and is_allowed(kind):
            could_be_virtual = is_allowed(BaliseKind.VIRTUAL) and not self.planner.follows_facing_points(line, at_m)
            return Verdict.ACCEPTABLE, VerdictReason.PHYSICAL_IN_ZONE if could_be_virtual else VerdictReason.PHYSICAL
        if not is_allowed(kind):
            for zone in self.track.network.constraints.excluded:
                if zone.line == line and zone.excludes_kind(kind) and zone.from_m < at_m < zone.to_m:
                    return Verdict.NOT_ACCEPTABLE, VerdictReason.EXCLUDED_ZONE + (
                        f": {zone.reason}" if zone.reason else ""
                    )
            if self.planner.in_switch.get(line, EMPTY).contains(at_m):
                return Verdict.NOT_ACCEPTABLE, VerdictReason.IN_SWITCH
        if kind == BaliseKind.PHYSICAL:
            return Verdict.ACCEPTABLE, VerdictReason.PHYSICAL_UNSURVEYED
        if any(self.planner.precedes_confirmation(line, at_m, sense) for sense in senses):
            return Verdict.NOT_ACCEPTABLE, VerdictReason.AFTER_FACING_POINTS
        if is_allowed(kind):
            return Verdict.ACCEPTABLE, VerdictReason.IN_ZONE
        if (segment := self.find_segment(line, at_m)) < 0:
            return Verdict.UNKNOWN, VerdictReason.UNSURVEYED
        rating, cause = self.segments[["rating", "reason"]].iloc[segment]
        if is_allowed(kind, AssumeOpen.BRANCHES):
            return Verdict.UNKNOWN, VerdictReason.NEAR_UNSURVEYED_BRANCH
        if is_allowed(kind, AssumeOpen.EVERYTHING):
            reason = VerdictReason.UNKNOWN_TRACK if rating == "unknown" else VerdictReason.NEAR_UNKNOWN
            return Verdict.UNKNOWN, reason.format(cause=cause)
        if rating != "suitable":
            reason = VerdictReason.UNKNOWN_NEAR_POOR if rating == "unknown" else VerdictReason.POOR_TRACK
            return Verdict.NOT_ACCEPTABLE, reason.format(rating=rating, cause=cause)
        return Verdict.NOT_ACCEPTABLE, self._explain_clearance(segment, senses, at_m)

    def filter_permitted(self, senses: Sequence[int], line: int, at_m: float) -> tuple[int, ...]:
        """Return those of `senses` in which trains may pass a location."""
        return self.graph.filter_permitted(self.find_segment(line, at_m), senses)

    def find_segment(self, line: int, at_m: float) -> int:
        """Return the index of the segment that contains a location, or -1."""
        return int(self.graph.find_segment(np.array([line]), np.array([at_m]))[0])

    def find_nearest(
        self, kind: BaliseKind, senses: Sequence[int], line: int, at_m: float
    ) -> tuple[int, float, float] | None:
        """Return (line, measure, track distance) of the nearest acceptable location for the same trains, or None."""
        senses = self.filter_permitted(senses, line, at_m) or senses
        best = self._find_nearest_on_line(line, kind, senses, at_m, 0.0)
        if (segment := self.find_segment(line, at_m)) >= 0:
            # Entries are (distance, arc, whether the arc's line is oriented against the start line).
            ahead_m, behind_m = self.graph.to_m[segment] - at_m, at_m - self.graph.from_m[segment]
            queue = sorted([(ahead_m, 2 * segment, 0), (behind_m, 2 * segment + 1, 0)])
            visited: set[int] = set()
            while queue and queue[0][0] < best[0]:
                distance_m, arc, is_reversed = heapq.heappop(queue)
                for step in set(self.graph.successors[arc]) - visited:
                    visited.add(step)
                    next_reversed, next_line = is_reversed ^ ((arc ^ step) & 1), int(self.graph.line[step // 2])
                    if next_line != self.graph.line[arc // 2]:
                        entry_m = (self.graph.to_m if step % 2 else self.graph.from_m)[step // 2]
                        next_senses = [sense ^ next_reversed for sense in senses]
                        best = min(best, self._find_nearest_on_line(next_line, kind, next_senses, entry_m, distance_m))
                    heapq.heappush(queue, (distance_m + self.graph.length_m[step // 2], step, next_reversed))
        return (best[1], best[2], best[0]) if best[0] < math.inf else None

    def _find_nearest_on_line(
        self, line: int, kind: BaliseKind, senses: Sequence[int], at_m: float, covered_m: float
    ) -> tuple[float, int, float]:
        intervals = self._get_allowed(line, kind, senses)
        if kind == BaliseKind.VIRTUAL:
            unconfirmed = index_legs(leg for path in self.planner.find_unconfirmed_paths([line]) for leg in path)
            for sense in senses:
                intervals = intervals.subtract(unconfirmed.get((line, sense), EMPTY).shrink(-_ROUNDING_M))
        candidates_m = intervals.find_floor(at_m), intervals.find_ceiling(at_m)
        return min((covered_m + abs(to_m - at_m), line, to_m) for to_m in candidates_m)

    def _get_allowed(
        self, line: int, kind: BaliseKind, senses: Sequence[int], assumption: AssumeOpen = AssumeOpen.NOTHING
    ) -> IntervalSet:
        key = (line, kind, tuple(senses), assumption)
        if key not in self._allowed:
            allowed = (
                self.planner.physical if kind == BaliseKind.PHYSICAL else self.planner.get_virtual_zones(assumption)
            )
            self._allowed[key] = allowed.get((line, senses[0]), EMPTY) & allowed.get((line, senses[-1]), EMPTY)
        return self._allowed[key]

    def _explain_clearance(self, segment: int, senses: Sequence[int], at_m: float) -> str:
        along_m = (abs(at_m - self.graph.from_m[segment]), abs(self.graph.to_m[segment] - at_m))
        if any(self._clearances.margin_m[2 * segment + sense] > along_m[sense] for sense in (0, 1)):
            return VerdictReason.NEAR_POOR.format(limit_m=self.recipe.solution.alert_limit_m)
        shortfall_m = {sense: self._clearances.recovery_m[2 * segment + sense] - along_m[sense] for sense in senses}
        shortfalls = [
            f"{metres:.0f} m more for {DIRECTIONS[sense]} travel" for sense, metres in shortfall_m.items() if metres > 0
        ]
        return VerdictReason.NOT_RECOVERED.format(shortfall=" and ".join(shortfalls))
