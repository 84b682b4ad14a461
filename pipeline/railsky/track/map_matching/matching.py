"""Map matching: the track under each sample of a run, or the reason why it is undetermined.

The error between pose and centreline is 1 to 2 m and correlated over kilometres, so a slightly smaller offset is no
evidence, however long it lasts. The route is the continuous path with the lowest offset cost. It is accepted only where
it still beats every alternative with its own offsets inflated by the pose uncertainty and a reduced jump cost, and
where it agrees with the lateral motion of the run at switches.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.spatial import KDTree

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import find_groups, mark_changes
from railsky.track.map_matching.candidates import SEARCH_RADIUS_M, STEP_M, CandidateGraph, PathSamples
from railsky.track.network import Network
from railsky.track.topology.junctions import MAX_GAP_M, Junctions
from railsky.trajectory.run_path import RunPath


class MatchStatus(IntEnum):
    """The outcome of map matching at one sample."""

    MATCHED = 0
    TOO_FAR = 1
    AMBIGUOUS = 2
    UNTRUSTED = 3


MATCHED, TOO_FAR, AMBIGUOUS, UNTRUSTED = MatchStatus
# The text that a planner reads, indexed by MatchStatus.
STATUS_REASONS = (
    "",
    "too far from the centreline",
    "cannot tell which track the run was on",
    "the pose cannot be trusted",
)

# Costs are in metres of offset times metres of run.
_FREE_OFFSET_M = 1.5
_MAX_OFFSET_COST_M = 4.0
_MIN_INFLATION_M = 1.0
_SIGMA_MULTIPLE = 3.0
# Assumed where the log states neither accuracy nor fix type: 3 sigma exceeds 3 m, the largest error that still leaves a
# residual of 1 m against the neighbouring track at 4 m spacing.
_DEFAULT_SIGMA_M = 1.1
_RESIDUAL_WINDOW_M = 1000.0
_MIN_COST_MARGIN = 20.0
_AMBIGUITY_ROUNDS = 2
_JUMP_COST, _TEST_JUMP_COST = 10_000.0, 1000.0
# Cost per metre of lateral motion beyond a rate of 1 in 100.
_LATERAL_COST, _FREE_LATERAL_RATE, _MAX_LATERAL_RATE = 4000.0, 0.01, 0.06
_NEAR_SWITCH_M = 200.0
# A longer excursion from the centreline is more likely a track that is missing from the file.
_MAX_EXCURSION_M = 250.0


@dataclass(frozen=True, eq=False)
class Match:
    """The matching result per sample. `line`, `at_m` and `sign` are valid only where `status` is MATCHED."""

    distance_m: FloatArray
    line: IntArray
    at_m: FloatArray
    sign: IntArray
    offset_m: FloatArray  # NaN off the network
    status: IntArray
    sigma_m: FloatArray  # cross-track standard deviation that the decision used


def match_run(path: RunPath, network: Network, junctions: Junctions) -> Match:
    """Match `path` to `network`. `junctions` must cover all tracks near the path."""
    samples = PathSamples.from_path(path)
    graph = CandidateGraph.build(samples, network.lines, junctions)
    hits = graph.projections
    weight_m = samples.weight_m * np.where(samples.trusted, 1, 1e-3)
    off_cost = weight_m * (_MAX_OFFSET_COST_M + 0.5)

    def compute_cost(offset_m: FloatArray, max_cost_m: float = _MAX_OFFSET_COST_M) -> FloatArray:
        # The small second term breaks ties, as between the two legs of a switch.
        capped_m = np.clip(offset_m - _FREE_OFFSET_M, 0, max_cost_m)
        return weight_m[hits.point] * (capped_m + 1e-3 * (offset_m + hits.overshoot_m))

    chosen = graph.find_best_route(compute_cost(hits.offset_m), off_cost, _JUMP_COST)
    line, at_m, sign = (np.append(column, -1)[chosen] for column in (hits.line, hits.at_m, graph.sign))
    offset_m = np.append(hits.offset_m, np.nan)[chosen]

    lateral_cost = _LATERAL_COST * weight_m[hits.point] * _compute_excess_lateral_rate(graph, network, junctions)
    on_route = _mark_route(graph, line, at_m)
    sigma_m = _estimate_sigma_m(samples, offset_m, network)
    # Likelihood ratio test: an alternative is rejected only if its squared offset exceeds the route's by (3 sigma)^2.
    # The error is correlated over kilometres, so the test does not gain power with distance.
    inflated_m = np.maximum(
        hits.offset_m + _MIN_INFLATION_M, np.hypot(hits.offset_m, _SIGMA_MULTIPLE * sigma_m[hits.point])
    )
    # The lateral cost is scaled like the jump cost, or a jump would be cheaper than the noise at one switch.
    tested_cost = (
        compute_cost(np.where(on_route, inflated_m, hits.offset_m), SEARCH_RADIUS_M)
        + lateral_cost * _TEST_JUMP_COST / _JUMP_COST
    )
    ambiguous = _find_ambiguous(graph, on_route, tested_cost, weight_m * (SEARCH_RADIUS_M + 0.5))

    by_shape = graph.find_best_route(compute_cost(hits.offset_m) + lateral_cost, 5 * off_cost, _JUMP_COST)

    links = graph.source * len(hits.point) + graph.target
    is_linked = np.isin(chosen[:-1] * len(hits.point) + chosen[1:], links) & (chosen[:-1] >= 0) & (chosen[1:] >= 0)
    far = _find_too_far(samples, offset_m, np.append(True, ~is_linked), network.max_offset_m)
    ambiguous |= ~np.append(on_route, True)[by_shape]
    # A single ambiguous sample is the crossing point of a slip.
    ambiguous &= np.append(ambiguous[1:], True) | np.append(True, ambiguous[:-1])
    # A single unambiguous sample between ambiguous ones is the point where two routes touch.
    ambiguous[1:-1] |= ambiguous[:-2] & ambiguous[2:]
    status = np.select([~samples.trusted, far, ambiguous], [UNTRUSTED, TOO_FAR, AMBIGUOUS], MATCHED)
    return Match(samples.distance_m, line, at_m, sign, offset_m, status, sigma_m)


def _find_ambiguous(graph: CandidateGraph, on_route: BoolArray, cost: FloatArray, off_cost: FloatArray) -> BoolArray:
    """Return, per sample, whether a route through another candidate costs about as little as `on_route`.

    The inflated cost of an ambiguous sample would penalise an alternative that shares the route there. The test is
    therefore repeated without the costs of the ambiguous samples found so far.
    """
    sample, ambiguous = graph.projections.point, np.zeros(len(graph.samples), bool)
    margin = min(_MIN_COST_MARGIN, graph.samples.weight_m.sum() / 2)
    for _ in range(_AMBIGUITY_ROUNDS):
        marginals = graph.compute_min_marginals(cost * ~ambiguous[sample], off_cost, _TEST_JUMP_COST)
        route_cost, alternative = np.full((2, len(ambiguous)), np.inf)
        np.minimum.at(route_cost, sample[on_route], marginals[on_route])
        np.minimum.at(alternative, sample[~on_route], marginals[~on_route])
        if not (found := (alternative < route_cost + margin) & ~ambiguous).any():
            break
        ambiguous |= found
    return ambiguous


def _estimate_sigma_m(samples: PathSamples, offset_m: FloatArray, network: Network) -> FloatArray:
    """Return, per sample, the larger of the pose's stated standard deviation and the one that the residuals imply."""
    stated_m = np.nan_to_num(samples.sigma_m, nan=_DEFAULT_SIGMA_M, posinf=SEARCH_RADIUS_M)
    stated_m = np.hypot(stated_m, network.datum_accuracy_m)
    usable = samples.trusted & (offset_m <= network.max_offset_m)
    if not usable.any():
        return stated_m
    local_m = median_filter(
        offset_m[usable], min(round(_RESIDUAL_WINDOW_M / STEP_M), int(usable.sum())), mode="nearest"
    )
    residual_m = np.maximum(local_m, np.sqrt(np.mean(offset_m[usable] ** 2)))
    residual_m = np.interp(samples.distance_m, samples.distance_m[usable], residual_m)
    # A residual refutes a smaller stated value. Above the default it is mostly a bias of antenna or centreline, which
    # the test already counts once as the route's own offset, so it is taken as a 2 sigma error.
    return np.maximum.reduce([stated_m, np.minimum(residual_m, _DEFAULT_SIGMA_M), residual_m / 2])


def _compute_excess_lateral_rate(graph: CandidateGraph, network: Network, junctions: Junctions) -> FloatArray:
    """Return each candidate's lateral rate in excess of the smallest one of its sample."""
    rate, sample = np.abs(graph.compute_lateral_rate(network.lines)), graph.projections.point
    min_rate = np.full(len(graph.samples), np.inf)
    np.minimum.at(min_rate, sample, rate)
    # Away from switches, the rate would only reflect the digitising noise of parallel tracks.
    lines = network.lines
    forks = ~mark_changes(junctions.from_line, junctions.from_m, junctions.from_sign)
    forks |= np.minimum(junctions.from_m, lines.end_m[junctions.from_line] - junctions.from_m) > MAX_GAP_M
    switches = KDTree(lines.interpolate_ecef_m(junctions.from_line[forks], junctions.from_m[forks]))
    near = np.isfinite(switches.query(graph.samples.ecef_m, distance_upper_bound=_NEAR_SWITCH_M)[0])
    return near[sample] * np.clip(rate - min_rate[sample] - _FREE_LATERAL_RATE, 0, _MAX_LATERAL_RATE)


def _mark_route(graph: CandidateGraph, line: IntArray, at_m: FloatArray) -> BoolArray:
    """Return a mask of the route's candidates, including their duplicates on the preceding or following track."""
    hits, found = graph.projections, np.zeros(len(graph.sign), bool)
    for shift in (-1, 0, 1):
        sample = np.clip(hits.point + shift, 0, len(line) - 1)
        found |= (hits.line == line[sample]) & (np.abs(hits.at_m - at_m[sample]) < SEARCH_RADIUS_M)
    return found


def _find_too_far(
    samples: PathSamples, offset_m: FloatArray, starts_route: BoolArray, max_offset_m: float
) -> BoolArray:
    """Return, per sample, whether it is too far from its track. Short excursions between close samples are accepted."""
    close = samples.trusted & (offset_m <= max_offset_m)
    distant = samples.trusted & (offset_m > max_offset_m)
    mostly_distant = uniform_filter1d(distant * 1.0, round(2 * _MAX_EXCURSION_M / STEP_M), mode="constant") > 0.5
    close &= ~mostly_distant

    first, last = find_groups(starts_route)
    route = np.cumsum(starts_route) - 1
    close_count = np.append(0, np.cumsum(close))
    is_bracketed = (close_count[1:] > close_count[first][route]) & (close_count[last + 1][route] > close_count[:-1])
    first_excursion, last_excursion = find_groups(mark_changes(close))
    excursion_m = np.repeat(
        samples.distance_m[last_excursion] - samples.distance_m[first_excursion], last_excursion - first_excursion + 1
    )
    # A run on an unmapped track is briefly close to every track that it crosses.
    close_m, distant_m = (np.bincount(route, weights=flag * samples.weight_m)[route] for flag in (close, distant))
    followed = (close_m >= _MAX_EXCURSION_M) | (close_m >= 4 * distant_m)
    return ~(followed & ~mostly_distant & (close | (is_bracketed & (excursion_m <= _MAX_EXCURSION_M))))
