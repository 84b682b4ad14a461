"""Minimum balise placement under a spacing limit along one route, by label-setting search with Pareto dominance.

A physical balise serves both directions of travel, and so does a virtual one where both directions allow it, so the
directions are solved jointly. A `_State` holds the furthest allowed location of the next balise for each direction and
of the next required physical balise. The furthest allowed location is always optimal, so each state has few successors.
A state is pruned if a cheaper one is at least as large in every component.
"""

import heapq
import itertools
import math
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from railsky.core.intervals import EPSILON_M, IntervalSet
from railsky.track.network import BaliseKind, Direction

DIRECTIONS = (Direction.FORWARD, Direction.REVERSE)


def get_senses(direction: Direction, kind: BaliseKind = BaliseKind.VIRTUAL) -> tuple[int, ...]:
    """Return the senses of travel that a balise serves, as indices into DIRECTIONS. A physical one serves both."""
    return (0, 1) if direction == Direction.BOTH or kind == BaliseKind.PHYSICAL else (DIRECTIONS.index(direction),)


def get_direction(senses: Sequence[int]) -> Direction:
    """Return the direction that serves `senses`; the inverse of `get_senses`."""
    return DIRECTIONS[senses[0]] if len(senses) == 1 else Direction.BOTH


@dataclass(frozen=True)
class SpacingProblem:
    """The spacing constraints of one direction of travel. Measures increase along the route for both directions."""

    worked: IntervalSet  # where trains travel in this direction; the spacing counts from the ends of each interval
    zones: IntervalSet  # allowed locations of virtual balises
    fixed_m: Sequence[float] = ()  # existing balises for this direction, sorted
    tolerance_m: float = 0.0  # subtracted from the spacing for new balises
    # Sorted intervals after facing points, in which a virtual balise needs a physical one between itself and the toe.
    legs_m: Sequence[tuple[float, float]] = ()

    def compute_limit_m(self, balise_m: float, spacing_m: float) -> float:
        """Return the furthest location of the next new balise after one at `balise_m`; inf if none is needed."""
        for interval in range(bisect_right(self.worked.ends, balise_m), len(self.worked.ends)):
            last_m, reach_m = max(balise_m, self.worked.starts[interval]), spacing_m - self.tolerance_m
            fixed_m = self.fixed_m
            while (index := bisect_right(fixed_m, last_m + reach_m + EPSILON_M)) and fixed_m[index - 1] > last_m:
                # No installation tolerance applies between two existing balises.
                last_m, reach_m = fixed_m[index - 1], spacing_m
            if last_m + reach_m < self.worked.ends[interval] - EPSILON_M:
                return last_m + spacing_m - self.tolerance_m
        return math.inf

    def find_legs(self, at_m: float) -> list[tuple[float, float]]:
        """Return those of `legs_m` that contain `at_m` or end less than the tolerance from it."""
        margin_m = self.tolerance_m - 2 * EPSILON_M
        first = bisect_left(self.legs_m, (at_m - margin_m - self._max_leg_length_m,))
        nearby = self.legs_m[first : bisect_left(self.legs_m, (at_m + margin_m,))]
        return [(start_m, end_m) for start_m, end_m in nearby if at_m < end_m + margin_m]

    @cached_property
    def _max_leg_length_m(self) -> float:
        return max((end_m - start_m for start_m, end_m in self.legs_m), default=0.0)


class PlannedBalise(NamedTuple):
    """A new balise at a route measure."""

    at_m: float
    kind: BaliseKind
    direction: Direction


class _State(NamedTuple):
    """What a partial plan leaves to do. Larger is better in every component, and the first four are limits."""

    forward_limit_m: float  # furthest location of the next balise for forward travel
    reverse_limit_m: float
    window_limit_m: float  # furthest location of the physical balise for the next window
    # A virtual balise on a reverse leg is placed before the physical one that it needs, which is then pending.
    pending_limit_m: float = math.inf
    negated_pending_start_m: float = math.inf
    confirmed_leg_count: int = 0  # forward legs that start no later than the last physical balise


_LIMIT_COUNT = 4
_Chain = tuple[PlannedBalise, "_Chain"] | None
_Cost = tuple[int, int, int, int]  # counts of breaches, physical balises, all balises and new locations
_Label = tuple[_Cost, float, int, _State, _Chain]  # cost, priority, tie-breaker, state, plan


def optimise_placement(
    directions: tuple[SpacingProblem, SpacingProblem],
    physical: IntervalSet,
    spacing_m: float,
    windows: Sequence[tuple[float, float]] = (),
    preferred_m: Mapping[BaliseKind, Sequence[float]] | None = None,
) -> list[PlannedBalise]:
    """Return the plan with the fewest physical balises, then the fewest in all, then the most preferred locations.

    Where no balise is allowed for longer than the spacing, the breach is minimised.

    Args:
        directions: The requirements of forward and of reverse travel.
        physical: Where a physical balise is allowed.
        spacing_m: The maximum spacing.
        windows: Intervals (start_m, end_m), each of which must contain a physical balise.
        preferred_m: Sorted locations for each kind of balise.
    """
    transitions = _Transitions(directions, physical, spacing_m, windows, preferred_m or {})
    tie_breaker = itertools.count()
    queue: list[_Label] = [((0, 0, 0, 0), 0, next(tie_breaker), transitions.initial_state, None)]
    pareto_front: list[_State] = []
    while True:
        (breach_count, physical_count, total_count, new_count), _, _, state, chain = heapq.heappop(queue)
        if (limit_m := min(state[:_LIMIT_COUNT])) == math.inf:
            return _unwind_chain(chain)
        if any(all(map(operator.ge, other, state, strict=True)) for other in pareto_front):
            continue
        pareto_front = [other for other in pareto_front if any(map(operator.gt, other, state, strict=True))] + [state]
        lagging = state.index(limit_m)
        successors: list[tuple[_Cost, _State, _Chain]] = []
        for balise, is_new, reached in transitions.find_successors(state, lagging):
            is_physical = balise.kind == BaliseKind.PHYSICAL
            cost = (breach_count, physical_count + is_physical, total_count + 1, new_count + is_new)
            successors.append((cost, reached, (balise, chain)))
        if not successors:
            limits_m = [*state[:2]]
            limits_m[lagging] = _skip_breach(directions[lagging], physical, limit_m, spacing_m)
            reached = state._replace(forward_limit_m=limits_m[0], reverse_limit_m=limits_m[1])
            successors.append(((breach_count + 1, physical_count, total_count, new_count), reached, chain))
        for cost, reached, link in successors:
            heapq.heappush(queue, (cost, -sum(reached[:2]), next(tie_breaker), reached, link))


class _Transitions:
    """The successor function of the search. The parameters are those of `optimise_placement`."""

    def __init__(
        self,
        directions: tuple[SpacingProblem, SpacingProblem],
        physical: IntervalSet,
        spacing_m: float,
        windows: Sequence[tuple[float, float]],
        preferred_m: Mapping[BaliseKind, Sequence[float]],
    ) -> None:
        self._directions, self._physical, self._spacing_m = directions, physical, spacing_m
        self._preferred_m = preferred_m
        self._window_starts_m, self._window_ends_m = _reduce_windows(windows, physical)
        forward, reverse = (problem.zones for problem in directions)
        self._zones = {Direction.FORWARD: forward, Direction.REVERSE: reverse, Direction.BOTH: forward & reverse}
        forward_limit_m, reverse_limit_m = (problem.compute_limit_m(-math.inf, spacing_m) for problem in directions)
        self.initial_state = _State(forward_limit_m, reverse_limit_m, self._window_ends_m[0])

    def find_successors(self, state: _State, lagging: int) -> Iterator[tuple[PlannedBalise, bool, _State]]:
        """Yield (balise, whether its location is new, state) for each balise that advances the limit `lagging`."""
        choices = [(self._physical, BaliseKind.PHYSICAL, Direction.BOTH)]
        if lagging < len(DIRECTIONS):
            choices[:0] = [
                (self._zones[served], BaliseKind.VIRTUAL, served) for served in (Direction.BOTH, DIRECTIONS[lagging])
            ]
        for allowed, kind, served in choices:
            for limit_m, is_new in _get_candidates(
                allowed, state[lagging], self._preferred_m.get(kind, ()), self._spacing_m
            ):
                is_virtual = kind == BaliseKind.VIRTUAL
                for at_m in self._find_virtual_floors(served, limit_m, state) if is_virtual else (limit_m,):
                    balise = PlannedBalise(at_m, kind, served)
                    if (reached := self._add_balise(state, balise)) is None:
                        continue
                    if reached[lagging] > state[lagging] or reached.confirmed_leg_count > state.confirmed_leg_count:
                        yield balise, is_new or at_m < limit_m, reached

    def _find_virtual_floors(self, served: Direction, at_m: float, state: _State) -> Iterator[float]:
        """Yield the last location up to `at_m` that is on no unconfirmed forward leg.

        If that is on a reverse leg, it leaves a physical balise pending, so earlier locations follow until one is not.
        """
        forward, reverse = self._directions
        while True:
            legs = forward.find_legs(at_m) if served != Direction.REVERSE else []
            if not legs or bisect_left(forward.legs_m, legs[-1]) < state.confirmed_leg_count:
                yield at_m
                if served == Direction.FORWARD or not (legs := reverse.find_legs(at_m)):
                    return
            at_m = self._zones[served].find_floor(legs[-1][0] - forward.tolerance_m)

    def _add_balise(self, state: _State, balise: PlannedBalise) -> _State | None:
        """Return the state after `balise`, or None if it needs a physical balise that cannot be placed."""
        at_m, senses, pending_start_m = balise.at_m, get_senses(balise.direction), -state.negated_pending_start_m
        forward_limit_m, reverse_limit_m = (
            max(state[sense], problem.compute_limit_m(at_m, self._spacing_m)) if sense in senses else state[sense]
            for sense, problem in enumerate(self._directions)
        )
        state = state._replace(forward_limit_m=forward_limit_m, reverse_limit_m=reverse_limit_m)
        if balise.kind == BaliseKind.PHYSICAL:
            next_window = bisect_right(self._window_starts_m, at_m + EPSILON_M)
            leg_count = bisect_left(self._directions[0].legs_m, (at_m + EPSILON_M,))
            if at_m >= pending_start_m - EPSILON_M:
                state = state._replace(pending_limit_m=math.inf, negated_pending_start_m=math.inf)
            return state._replace(
                window_limit_m=max(state.window_limit_m, self._window_ends_m[next_window]),
                confirmed_leg_count=max(state.confirmed_leg_count, leg_count),
            )
        if 1 in senses and (legs := self._directions[1].find_legs(at_m)):
            toe_m = min(state.pending_limit_m, *(end_m for _, end_m in legs))
            if at_m < pending_start_m or self._physical.find_floor(toe_m) < at_m:
                return None
            return state._replace(pending_limit_m=toe_m, negated_pending_start_m=-at_m)
        return state


def _reduce_windows(windows: Sequence[tuple[float, float]], physical: IntervalSet) -> tuple[list[float], list[float]]:
    """Return the sorted starts and ends of the feasible windows that contain no other. The last end is infinity."""
    starts_m: list[float] = []
    ends_m: list[float] = []
    for start_m, end_m in sorted(windows, key=lambda window: (window[1], -window[0])):
        if physical.find_floor(end_m) >= start_m - EPSILON_M and (not starts_m or start_m > starts_m[-1]):
            starts_m.append(start_m)
            ends_m.append(end_m)
    return starts_m, [*ends_m, math.inf]


def _get_candidates(
    allowed: IntervalSet, limit_m: float, preferred_m: Sequence[float], spacing_m: float
) -> Iterator[tuple[float, bool]]:
    """Yield (location, whether it is new): the last preferred location that is allowed, and the last allowed one."""
    first, stop = bisect_right(preferred_m, limit_m - spacing_m), bisect_right(preferred_m, limit_m + EPSILON_M)
    for at_m in itertools.islice(filter(allowed.contains, reversed(preferred_m[first:stop])), 1):
        yield at_m, False
    yield allowed.find_floor(limit_m), True


def _skip_breach(direction: SpacingProblem, physical: IntervalSet, limit_m: float, spacing_m: float) -> float:
    """Return the next limit after an interval in which no balise is allowed."""
    virtual_m = direction.zones.find_ceiling(limit_m)
    while legs := direction.find_legs(virtual_m):
        virtual_m = direction.zones.find_ceiling(legs[-1][1] + direction.tolerance_m)
    allowed_m = min(virtual_m, physical.find_ceiling(limit_m))
    fixed_m = next((at_m for at_m in direction.fixed_m if at_m > limit_m), math.inf)
    end_m = limit_m + direction.worked.get_edge_distances_m(limit_m)[1]
    if allowed_m < min(fixed_m, end_m):
        return allowed_m
    return direction.compute_limit_m(min(fixed_m, end_m), spacing_m)


def _unwind_chain(chain: _Chain) -> list[PlannedBalise]:
    placed = []
    while chain is not None:
        balise, chain = chain
        placed.append(balise)
    return sorted(placed)
