import itertools

import numpy as np
import pytest

from railsky.core.intervals import IntervalSet
from railsky.placement.spacing import SpacingProblem, get_senses, optimise_placement


def convert_to_intervals(allowed):
    edges = np.flatnonzero(np.diff(allowed, prepend=False, append=False)).reshape(-1, 2)
    return IntervalSet((float(start), float(stop - 1)) for start, stop in edges)


def solve_exhaustively(virtual, physical, fixed, spacing, windows, worked, legs):
    """Return the optimal cost by dynamic programming over every choice at every metre.

    A state is (last forward balise, last reverse balise, last physical balise, deadline for a physical balise).
    """
    costs = {(0, 0, -1, np.inf): (0, 0)}
    for metre in range(len(physical)):
        choices = [((False, False), (0, 0))] + [((True, True), (1, 1))] * int(physical[metre])
        choices += [
            (served, (0, 1))
            for served in ((True, False), (False, True), (True, True))
            if virtual[list(served), metre].all()
        ]
        forward_toe = max((start for start, end in legs[0] if start < metre < end), default=-1)
        reverse_toe = min((end for start, end in legs[1] if start < metre < end), default=np.inf)
        starts = [not (metre and worked[sense, metre - 1] and worked[sense, metre]) for sense in (0, 1)]
        next_costs = {}
        for (last, cost), (serves, step_cost) in itertools.product(costs.items(), choices):
            last_physical = metre if step_cost[0] else last[2]
            deadline = np.inf if step_cost[0] else min(last[3], reverse_toe) if serves[1] else last[3]
            if (
                all(starts[sense] or metre - last[sense] <= spacing for sense in (0, 1))
                and all(last_physical >= start for start, end in windows if end == metre)
                and (not serves[0] or last_physical >= forward_toe)
                and deadline > metre
            ):
                state = [
                    metre if serves[sense] or fixed[sense, metre] or starts[sense] else last[sense] for sense in (0, 1)
                ]
                is_relevant = any(start <= last_physical and metre < end for start, end in windows + legs[0])
                state = (*state, last_physical if is_relevant else -1, deadline)
                total = (cost[0] + step_cost[0], cost[1] + step_cost[1])
                next_costs[state] = min(next_costs.get(state, total), total)
        costs = next_costs
    return min(costs.values(), default=None)


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_placement_equals_an_exhaustive_search_on_random_lines(first_seed):
    feasible_count = 0
    for seed in range(first_seed, first_seed + 100):
        rng = np.random.default_rng(seed)
        length, spacing = rng.integers(10, 70), int(rng.integers(3, 10))

        def sample_mask(fraction, rng=rng, length=length):
            return np.repeat(rng.random(length) < fraction, rng.integers(1, 7, length))[:length]

        virtual, physical = np.array([sample_mask(rng.uniform(0.1, 0.8)) for _ in range(2)]), sample_mask(0.85)
        fixed = rng.random((2, length)) < rng.choice([0, 0.04])
        worked = np.array([sample_mask(rng.choice([0, 0.8, 1, 1])) for _ in range(2)])
        virtual &= worked
        fixed &= worked

        def sample_intervals(rng=rng, length=length):
            starts = rng.integers(1, length - 1, rng.integers(4)).tolist()
            return sorted((start, min(start + int(rng.integers(1, 9)), length - 1)) for start in starts)

        legs = sample_intervals(), sample_intervals()
        windows = [leg for leg in legs[0] + legs[1] if rng.random() < 0.7]
        forward, reverse = (
            SpacingProblem(
                convert_to_intervals(worked[sense]),
                convert_to_intervals(virtual[sense]),
                np.flatnonzero(fixed[sense]).tolist(),
                legs_m=legs[sense],
            )
            for sense in (0, 1)
        )
        preferred = {kind: np.flatnonzero(rng.random(length) < 0.2).tolist() for kind in ("virtual", "physical")}
        placed = optimise_placement((forward, reverse), convert_to_intervals(physical), spacing, windows, preferred)
        for balise in placed:
            allowed = physical if balise.kind == "physical" else virtual[list(get_senses(balise.direction))].all(axis=0)
            assert allowed[int(balise.at_m)]
        if (optimum := solve_exhaustively(virtual, physical, fixed, spacing, windows, worked, legs)) is None:
            continue
        feasible_count += 1
        assert (sum(balise.kind == "physical" for balise in placed), len(placed)) == optimum, seed
        physical_m = [balise.at_m for balise in placed if balise.kind == "physical"]
        for start, end in windows:
            assert any(start <= at_m <= end for at_m in physical_m)
        for sense, problem in enumerate((forward, reverse)):
            serving_m = [balise.at_m for balise in placed if sense in get_senses(balise.direction)]
            for start, end in zip(problem.worked.starts, problem.worked.ends, strict=True):
                assert (
                    np.diff(np.sort(np.clip([start, end, *serving_m, *problem.fixed_m], start, end))).max() <= spacing
                )
            for (start, end), at_m in itertools.product(legs[sense], serving_m):
                low_m, high_m = (at_m, end) if sense else (start, at_m)
                assert not start < at_m < end or any(low_m <= other_m <= high_m for other_m in physical_m)
    assert feasible_count > 60


def test_unavoidable_breach_has_balises_at_both_edges():
    problem = SpacingProblem(IntervalSet([(0, 4000)]), IntervalSet())
    placed = optimise_placement((problem, problem), IntervalSet([(0, 1200), (3100, 4000)]), 1000)
    assert [balise.at_m for balise in placed] == [1000, 1200, 3100]
