"""Referencing of positions to their runs, or to the tracks that the runs were matched to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import expand_ranges, find_groups, mark_changes
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.rating.segments.aggregation import Coverage
from railsky.rating.segments.metrics import get_floats
from railsky.track.linear_referencing.polylines import Polylines
from railsky.track.map_matching.candidates import SEARCH_RADIUS_M, STEP_M
from railsky.track.map_matching.itinerary import Itinerary
from railsky.track.map_matching.matching import AMBIGUOUS, MATCHED, STATUS_REASONS, TOO_FAR
from railsky.track.topology.junctions import MAX_GAP_M, Junctions
from railsky.trajectory.run_path import RunPath

_STATUS_REASONS = np.array(STATUS_REASONS, object)


@dataclass(frozen=True, eq=False)
class MatchedPositions:
    """The track index, the measure and the `MatchStatus` of each position."""

    line: IntArray
    at_m: FloatArray
    status: IntArray


def group_rows_by_run(positions: pd.DataFrame, paths: Sequence[RunPath]) -> list[IntArray]:
    """Return, for each of `paths`, the row indices of its positions, sorted by distance."""
    run = pd.Index([path.name for path in paths]).get_indexer(pd.Index(positions["run"]))
    if (run < 0).any():
        raise ValueError(f"`paths` lacks the runs {sorted(set(positions['run'][run < 0]))} of `positions`")
    order = np.lexsort((get_floats(positions, "distance_m"), run))
    return np.split(order, np.searchsorted(run[order], np.arange(1, len(paths))))


def build_run_coverage(positions: pd.DataFrame, rows: list[IntArray], runs: Polylines) -> Coverage:
    """Return the coverage with each run as one line. `rows` comes from `group_rows_by_run`."""
    closed, row = np.zeros(len(runs), bool), np.concatenate(rows)
    return Coverage(
        start_m=runs.start_m,
        end_m=runs.end_m,
        open_start=closed,
        open_end=closed,
        traversed_line=np.arange(len(runs)),
        traversed_from_m=runs.start_m,
        traversed_to_m=runs.end_m,
        cut_line=row[:0],
        cut_m=np.zeros(0),
        row=row,
        line=np.repeat(np.arange(len(runs)), list(map(len, rows))),
        at_m=get_floats(positions, "distance_m")[row],
        is_extrapolated=np.zeros(len(row), bool),
        match_reason=np.full(len(row), "", object),
    )


def locate_positions(
    positions: pd.DataFrame, rows: list[IntArray], itineraries: Sequence[Itinerary], lines: Polylines
) -> MatchedPositions:
    """Locate each position on the network by its run's itinerary."""
    line, status = np.zeros((2, len(positions)), np.int64)
    at_m, distance_m = np.zeros(len(positions)), get_floats(positions, "distance_m")
    for row, itinerary in zip(rows, itineraries, strict=True):
        step, at_m[row] = itinerary.locate(distance_m[row])
        line[row], status[row] = itinerary.line[step], itinerary.status[step]
    matched = np.flatnonzero(status == MATCHED)
    ecef_m = convert_geodetic_to_ecef(*(get_floats(positions, name)[matched] for name in ("lat_deg", "lon_deg")))
    offset_m = np.linalg.norm(ecef_m - lines.interpolate_ecef_m(line[matched], at_m[matched]), axis=1)
    status[matched[offset_m > SEARCH_RADIUS_M]] = TOO_FAR
    return MatchedPositions(line, at_m, status)


def select_unmatched(run_coverage: Coverage, itineraries: Sequence[Itinerary], matched: MatchedPositions) -> Coverage:
    """Return the part of `run_coverage` that is on no track. None of it counts as evidence."""
    intervals = [
        (run, itinerary.start_distance_m[step], itinerary.end_distance_m[step])
        for run, itinerary in enumerate(itineraries)
        for step in np.flatnonzero(itinerary.line < 0)
    ]
    table = np.array(intervals).reshape(-1, 3)
    run, from_m, to_m = table[table[:, 2] - table[:, 1] > STEP_M + 1].T
    keep = matched.line[run_coverage.row] < 0
    return replace(
        run_coverage,
        traversed_line=run.astype(np.int64),
        traversed_from_m=from_m,
        traversed_to_m=to_m,
        cut_line=np.tile(run.astype(np.int64), 2),
        cut_m=np.append(from_m, to_m),
        row=run_coverage.row[keep],
        line=run_coverage.line[keep],
        at_m=run_coverage.at_m[keep],
        is_extrapolated=run_coverage.is_extrapolated[keep],
        match_reason=_STATUS_REASONS[matched.status[run_coverage.row[keep]]],
    )


def build_track_coverage(
    positions: pd.DataFrame,
    rows: list[IntArray],
    itineraries: Sequence[Itinerary],
    matched: MatchedPositions,
    lines: Polylines,
    junctions: Junctions,
    max_gap_m: float,
) -> Coverage:
    """Return the coverage of the network's tracks, pooled over all runs."""
    distance_m = get_floats(positions, "distance_m")
    margin_m = np.nan_to_num(get_floats(positions, "reach_m")).max(initial=0) + max_gap_m
    located = np.flatnonzero(matched.line >= 0)
    observations: list[tuple[np.ndarray, ...]] = [
        (located, matched.line[located], matched.at_m[located], np.zeros(len(located), bool), matched.status[located])
    ]
    traversed, cuts = [], []
    for run_rows, itinerary in zip(rows, itineraries, strict=True):
        on_track = itinerary.line >= 0
        traversed.append((itinerary.line[on_track], *np.sort([itinerary.from_m, itinerary.to_m], axis=0)[:, on_track]))
        entered = np.flatnonzero(on_track[1:] & on_track[:-1] & ~itinerary.continues[1:]) + 1
        cuts.append((itinerary.line[entered], itinerary.from_m[entered]))
        cuts.append((itinerary.line[entered - 1], itinerary.to_m[entered - 1]))
        index, line, at_m, overshoot_m = _extrapolate_positions(itinerary, distance_m[run_rows], float(margin_m))
        # Beyond max_gap_m the position is on another track, so it can only lower this one's rating.
        status = np.where(overshoot_m > max_gap_m, AMBIGUOUS, matched.status[run_rows[index]])
        observations.append((run_rows[index], line, at_m, np.ones(len(index), bool), status))
    row, line, at_m, is_extrapolated, status = map(np.concatenate, zip(*observations, strict=True))
    traversed_line, traversed_from_m, traversed_to_m = map(np.concatenate, zip(*traversed, strict=True))
    cut_line, cut_m = map(np.concatenate, zip(*cuts, strict=True))
    return Coverage(
        start_m=lines.start_m,
        end_m=lines.end_m,
        open_start=_has_continuation(junctions, lines.start_m, -1),
        open_end=_has_continuation(junctions, lines.end_m, 1),
        traversed_line=traversed_line,
        traversed_from_m=traversed_from_m,
        traversed_to_m=traversed_to_m,
        cut_line=cut_line,
        cut_m=cut_m,
        row=row,
        line=line,
        at_m=at_m,
        is_extrapolated=is_extrapolated,
        match_reason=_STATUS_REASONS[status],
    )


def _extrapolate_positions(
    itinerary: Itinerary, distance_m: FloatArray, margin_m: float
) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
    """Extrapolate the positions within `margin_m` before and after each matched visit to a track onto that track.

    Returns the index into `distance_m`, the line, the measure, and the distance beyond the end of the visit.
    """
    visit = np.cumsum(~itinerary.continues | mark_changes(itinerary.status))
    sign = np.sign(itinerary.to_m - itinerary.from_m)
    moving = np.flatnonzero((itinerary.line >= 0) & (itinerary.status == MATCHED) & (sign != 0))
    first, last = (moving[ends] for ends in find_groups(mark_changes(visit[moving])))
    step = np.append(first, last)
    start_m, end_m = itinerary.start_distance_m[first], itinerary.end_distance_m[last]
    parent, index = expand_ranges(
        np.searchsorted(distance_m, np.append(start_m - margin_m, end_m)),
        np.searchsorted(distance_m, np.append(start_m, end_m + margin_m)),
    )
    overshoot_m = distance_m[index] - np.append(start_m, end_m)[parent]
    at_m = np.append(itinerary.from_m[first], itinerary.to_m[last])[parent] + sign[step[parent]] * overshoot_m
    return index, itinerary.line[step[parent]], at_m, np.abs(overshoot_m)


def _has_continuation(junctions: Junctions, end_m: FloatArray, sign: int) -> BoolArray:
    at_end = (junctions.from_sign == sign) & (np.abs(junctions.from_m - end_m[junctions.from_line]) <= MAX_GAP_M)
    return np.bincount(junctions.from_line[at_end], minlength=len(end_m)) > 0
