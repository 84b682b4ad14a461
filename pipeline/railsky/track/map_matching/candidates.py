"""The candidate graph of map matching. Its shortest path is the most likely route, as in Viterbi decoding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import expand_ranges, mark_changes
from railsky.track.linear_referencing.polylines import Polylines, compute_dot, normalise_vectors
from railsky.track.linear_referencing.projection import PointProjections, project_points
from railsky.track.topology.junctions import MAX_GAP_M, Junctions
from railsky.trajectory.run_path import RunPath

SEARCH_RADIUS_M = 10.0
STEP_M = 5.0
SLACK_M = 1.0  # tolerance for a projection on the wrong side of a junction
_JUNCTION_COST = 0.1  # penalises needless track changes
_SMOOTHING_ROUNDS = 30  # about 20 m
_MIN_ALIGNMENT_COS = np.cos(np.radians(40))


@dataclass(frozen=True, eq=False)
class PathSamples:
    """The samples of a run that are matched: one per `STEP_M`, and those on both sides of each reversal."""

    distance_m: FloatArray
    ecef_m: FloatArray
    course: FloatArray  # unit vectors
    pass_index: IntArray
    trusted: BoolArray
    sigma_m: FloatArray  # as in RunPath

    @classmethod
    def from_path(cls, path: RunPath) -> PathSamples:
        """Subsample `path` and compute its course by central differences."""
        keep = mark_changes(path.distance_m // STEP_M)
        edge = mark_changes(path.pass_index)
        keep |= edge | np.roll(edge, -1)
        ecef_m, pass_index = Polylines.from_paths([path]).ecef_m[keep], path.pass_index[keep]
        steps_m = np.diff(ecef_m, axis=0) * (np.diff(pass_index) == 0)[:, None]
        course = normalise_vectors(np.pad(steps_m, ((1, 0), (0, 0))) + np.pad(steps_m, ((0, 1), (0, 0))))
        return cls(path.distance_m[keep], ecef_m, course, pass_index, path.trusted[keep], path.sigma_m[keep])

    def __len__(self) -> int:
        return len(self.distance_m)

    @cached_property
    def weight_m(self) -> FloatArray:
        """The run length that each sample represents."""
        half_m = np.diff(self.distance_m) / 2
        return np.append(half_m, 0) + np.append(0, half_m)


def compute_max_path_m(travelled_m: FloatArray) -> FloatArray:
    """Return an upper bound on the track distance covered while a noisy pose moved `travelled_m`."""
    return 1.3 * travelled_m + 3 + 2 * SLACK_M


@dataclass(frozen=True, eq=False)
class CandidateGraph:
    """Candidates are the projections of the samples onto nearby tracks. Links are the navigable transitions."""

    samples: PathSamples
    projections: PointProjections
    sign: IntArray
    source: IntArray
    target: IntArray

    @classmethod
    def build(cls, samples: PathSamples, lines: Polylines, junctions: Junctions) -> CandidateGraph:
        """Find the candidates that are aligned with the course, and link those of consecutive samples."""
        hits = project_points(lines, samples.ecef_m, SEARCH_RADIUS_M)
        alignment = compute_dot(lines.compute_tangents(hits.line, hits.at_m), samples.course[hits.point])
        has_course = samples.course[hits.point].any(axis=1)
        keep = (hits.overshoot_m <= MAX_GAP_M) & ((np.abs(alignment) > _MIN_ALIGNMENT_COS) | ~has_course)
        hits, sign = hits[keep], np.where(alignment[keep] < 0, -1, 1)
        return cls(samples, hits, sign, *_find_links(samples, hits, sign, lines, junctions))

    def compute_lateral_rate(self, lines: Polylines) -> FloatArray:
        """Return, per candidate, the lateral motion of the pose in metres per metre, smoothed along the links."""
        hits, samples, count = self.projections, self.samples, len(self.sign)
        pose_m = samples.ecef_m[hits.point]
        left = normalise_vectors(np.cross(pose_m, samples.course[hits.point]))
        lateral_m = compute_dot(pose_m - lines.interpolate_ecef_m(hits.line, hits.at_m), left)
        source, target = self.source, self.target
        rate = (lateral_m[target] - lateral_m[source]) / STEP_M
        rate[samples.pass_index[hits.point[source]] != samples.pass_index[hits.point[target]]] = 0
        ends = np.append(source, target)
        links = np.maximum(np.bincount(ends, minlength=count), 1)
        for _ in range(_SMOOTHING_ROUNDS):
            at_candidate = np.bincount(ends, weights=np.tile(rate, 2), minlength=count) / links
            rate = (at_candidate[source] + at_candidate[target]) / 2
        return at_candidate

    def find_best_route(self, cost: FloatArray, off_cost: FloatArray, jump_cost: float) -> IntArray:
        """Return the candidate of each sample on the minimum-cost route; -1 where it is off the network.

        Args:
            cost: Cost of each candidate.
            off_cost: Cost of each sample if it is off the network.
            jump_cost: Cost of leaving the network and joining it again.
        """
        matrix = self._build_matrix(cost, off_cost, jump_cost)
        predecessors = dijkstra(matrix, indices=[matrix.shape[0] - 2], return_predecessors=True)[1][0].tolist()
        route, node = [], matrix.shape[0] - 1
        for _ in range(len(self.samples)):
            route.append(node := predecessors[node])
        chosen = np.array(route[::-1])
        return np.where(chosen < len(cost), chosen, -1)

    def compute_min_marginals(self, cost: FloatArray, off_cost: FloatArray, jump_cost: float) -> FloatArray:
        """Return, per candidate, the minimum cost of a route through it. Arguments as in `find_best_route`."""
        matrix = self._build_matrix(cost, off_cost, jump_cost)
        forward_cost = dijkstra(matrix, indices=[matrix.shape[0] - 2])
        backward_cost = dijkstra(matrix.T, indices=[matrix.shape[0] - 1])
        return (forward_cost + backward_cost)[0, : len(cost)]

    def _build_matrix(self, cost: FloatArray, off_cost: FloatArray, jump_cost: float) -> csr_array:
        """Return the adjacency matrix of the candidates, an off-network node per sample, the start and the end."""
        count, last = len(cost), len(self.samples) - 1
        sample, candidate, off_nodes = self.projections.point, np.arange(count), count + np.arange(last + 1)
        start, end = off_nodes[-1] + 1, off_nodes[-1] + 2
        # Leaving or joining the network costs nothing where the track ends or diverges.
        leave_cost = jump_cost / 2 * (np.bincount(self.source, minlength=count) > 0)
        join_cost = jump_cost / 2 * (np.bincount(self.target, minlength=count) > 0)
        source = np.concatenate([self.source, candidate, np.append(start, off_nodes)[sample], [start], off_nodes])
        target = np.concatenate([self.target, np.append(off_nodes, end)[sample + 1], candidate, off_nodes, [end]])
        changes_track = self.projections.line[self.source] != self.projections.line[self.target]
        weight = np.concatenate(
            [_JUNCTION_COST * changes_track, leave_cost * (sample < last), join_cost * (sample > 0)]
        )
        weight = np.append(weight, np.zeros(last + 2)) + np.concatenate([cost, off_cost, [0, 0]])[target]
        return csr_array((weight + 1e-6, (source, target)), shape=(end + 1, end + 1))


def _find_links(
    samples: PathSamples, hits: PointProjections, sign: IntArray, lines: Polylines, junctions: Junctions
) -> tuple[IntArray, IntArray]:
    first = np.searchsorted(hits.point, np.arange(len(samples) + 2))
    max_path_m = compute_max_path_m(np.append(np.diff(samples.distance_m), 0))[hits.point]
    source, target = expand_ranges(first[hits.point + 1], first[hits.point + 2])
    keep = (hits.line[source] == hits.line[target]) & (
        np.abs(hits.at_m[target] - hits.at_m[source]) <= max_path_m[source]
    )
    links = [source[keep] * len(sign) + target[keep]]

    # Breadth-first search over junctions, since several short tracks may lie between two samples.
    junction_axis_m = lines.to_axis_m(junctions.from_line, junctions.from_m)
    origin, line, at_m, travel_sign, remaining_m = (
        np.arange(len(sign)),
        hits.line,
        hits.at_m - sign * SLACK_M,
        sign,
        max_path_m,
    )
    for _ in range(8):
        low_m, high_m = np.sort(
            [lines.to_axis_m(line, at_m), lines.to_axis_m(line, at_m + travel_sign * remaining_m)], axis=0
        )
        parent, junction = expand_ranges(
            np.searchsorted(junction_axis_m, low_m - 1e-6), np.searchsorted(junction_axis_m, high_m + 1e-6)
        )
        usable = junctions.from_sign[junction] == travel_sign[parent]
        parent, junction = parent[usable], junction[usable]
        states = np.unique(origin[parent] * len(junction_axis_m) + junction, return_index=True)[1]
        parent, junction = parent[states], junction[states]
        origin, remaining_m = origin[parent], remaining_m[parent] - np.abs(junctions.from_m[junction] - at_m[parent])
        line, at_m, travel_sign = junctions.to_line[junction], junctions.to_m[junction], junctions.to_sign[junction]
        parent, target = expand_ranges(first[hits.point[origin] + 1], first[hits.point[origin] + 2])
        ahead_m = travel_sign[parent] * (hits.at_m[target] - at_m[parent]) + SLACK_M
        keep = (hits.line[target] == line[parent]) & (sign[target] == travel_sign[parent])
        keep &= (ahead_m >= 0) & (ahead_m <= remaining_m[parent])
        links.append(origin[parent][keep] * len(sign) + target[keep])
    return np.divmod(np.unique(np.concatenate(links)), max(len(sign), 1))
