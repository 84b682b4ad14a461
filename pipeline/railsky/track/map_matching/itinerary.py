"""A matched run as steps along tracks. Unmatched intervals are bridged where the network has a path."""

from dataclasses import dataclass

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.track.map_matching.candidates import SLACK_M, compute_max_path_m
from railsky.track.map_matching.matching import AMBIGUOUS, MATCHED, TOO_FAR, Match
from railsky.track.topology.junctions import Junctions, Leg


@dataclass(frozen=True, eq=False)
class Itinerary:
    """Consecutive steps in run distance, over each of which the track measure varies linearly."""

    start_distance_m: FloatArray
    end_distance_m: FloatArray
    line: IntArray  # -1 where the run is on no track
    from_m: FloatArray
    to_m: FloatArray
    status: IntArray
    continues: BoolArray  # on the same track as the previous step, with no junction in between

    def locate(self, distance_m: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the step index and the track measure at each run distance."""
        step = np.clip(np.searchsorted(self.start_distance_m, distance_m, side="right") - 1, 0, None)
        length_m = np.maximum(self.end_distance_m - self.start_distance_m, 1e-9)[step]
        fraction = np.clip((distance_m - self.start_distance_m[step]) / length_m, 0, 1)
        return step, self.from_m[step] + fraction * (self.to_m - self.from_m)[step]


def build_itinerary(match: Match, junctions: Junctions) -> Itinerary:
    """Convert `match` to steps, connecting matched samples on different tracks by the shortest path."""
    distance_m, at_m = match.distance_m, match.at_m.copy()
    matched = np.flatnonzero(match.status == MATCHED)
    before, after = matched[:-1], matched[1:]
    max_path_m = compute_max_path_m(distance_m[after] - distance_m[before])
    same_track = (match.line[before] == match.line[after]) & (np.abs(at_m[after] - at_m[before]) <= max_path_m)
    is_direct = same_track & (after == before + 1)

    rows = []
    for step in np.flatnonzero(~is_direct):
        start, stop = before[step], after[step]
        if same_track[step]:
            legs = [Leg(match.line[start], at_m[start], at_m[stop])]
        else:
            legs = _find_legs(match, start, stop, junctions, max_path_m[step])
        status = _find_dominant_status(match.status[start + 1 : stop], MATCHED if legs else AMBIGUOUS)
        if not legs:
            rows.append((distance_m[start], distance_m[stop], -1, 0.0, 0.0, status, False))
            continue
        at_m[start], at_m[stop] = legs[0].from_m, legs[-1].to_m
        covered_m = np.cumsum([0, *(abs(leg.to_m - leg.from_m) + 1e-6 for leg in legs)])
        edges_m = distance_m[start] + covered_m / covered_m[-1] * (distance_m[stop] - distance_m[start])
        rows += [(edges_m[index], edges_m[index + 1], *leg, status, index == 0) for index, leg in enumerate(legs)]
    ends = [(0, matched[0]), (matched[-1], len(at_m) - 1)] if len(matched) else [(0, len(at_m) - 1)]
    for start, stop in ends:
        if stop > start or len(matched) < 2:
            status = _find_dominant_status(match.status[start : stop + 1], TOO_FAR)
            rows.append((distance_m[start], distance_m[stop], -1, 0.0, 0.0, status, False))

    start, stop = before[is_direct], after[is_direct]
    columns = (distance_m[start], distance_m[stop], match.line[start], at_m[start], at_m[stop], MATCHED, True)
    table = np.concatenate([np.stack(np.broadcast_arrays(*columns), axis=1), np.array(rows, float).reshape(-1, 7)])
    start_m, end_m, line, from_m, to_m, status, continues = table[np.lexsort((table[:, 1], table[:, 0]))].T
    continues = (continues == 1) & (line == np.append(-1, line[:-1]))
    return Itinerary(start_m, end_m, line.astype(np.int64), from_m, to_m, status.astype(np.int64), continues)


def _find_legs(match: Match, start: int, stop: int, junctions: Junctions, limit_m: float) -> list[Leg]:
    ends = [start, stop]
    line, at_m, sign = match.line[ends].tolist(), match.at_m[ends].tolist(), match.sign[ends].tolist()
    source, target = (line[0], at_m[0] - sign[0] * SLACK_M, sign[0]), (line[1], at_m[1] + sign[1] * SLACK_M, sign[1])
    legs = junctions.find_shortest_path(source, target, limit_m + 0.1)
    if legs is None:
        return []
    # Remove the slack. A projection on the wrong side of its junction is clamped to the junction.
    legs[0] = legs[0]._replace(from_m=sign[0] * min(sign[0] * at_m[0], sign[0] * legs[0].to_m))
    legs[-1] = legs[-1]._replace(to_m=sign[1] * max(sign[1] * at_m[1], sign[1] * legs[-1].from_m))
    return legs


def _find_dominant_status(statuses: IntArray, default: int) -> int:
    statuses = statuses[statuses != MATCHED]
    return int(np.bincount(statuses).argmax()) if len(statuses) else default
