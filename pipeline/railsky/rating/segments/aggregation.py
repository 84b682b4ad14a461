"""Division of track into segments, each rated by its worst evidence."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from railsky.config.recipe import Recipe, SegmentSettings
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import EPSILON_M, expand_ranges, has_overlap, mark_changes, merge_intervals
from railsky.rating.segments.evidence import compute_evidence_columns, find_geodata_positions
from railsky.rating.segments.metrics import compute_segment_metrics, get_floats
from railsky.rating.segments.reasons import SegmentReason
from railsky.rating.segments.unverified_clock import find_clock_dependent

# In increasing severity. A segment takes the highest severity of its evidence.
RATINGS = ("suitable", "marginal", "unknown", "unsuitable")
SUITABLE, MARGINAL, UNKNOWN, UNSUITABLE = range(4)

# Indexed by severity; the last entry serves index -1.
_DEFAULT_REASONS = (
    SegmentReason.ENOUGH_SKY,
    SegmentReason.LITTLE_SKY_AT_TIMES,
    SegmentReason.SKY_NOT_SEEN,
    SegmentReason.LITTLE_SKY,
    SegmentReason.NO_USABLE_FRAME,
)
_MIN_LENGTH_M = 1e-3
_MAX_POSE_JUMP_M = 50.0


@dataclass(frozen=True, eq=False)
class Coverage:
    """Positions referenced to lines, which are either runs or centreline tracks."""

    # Per line. An open end connects to further track, so a gap that reaches it has unknown length.
    start_m: FloatArray
    end_m: FloatArray
    open_start: BoolArray
    open_end: BoolArray
    # Per interval that a run traversed.
    traversed_line: IntArray
    traversed_from_m: FloatArray
    traversed_to_m: FloatArray
    # Per location where a run left or joined a line, which becomes a segment boundary.
    cut_line: IntArray
    cut_m: FloatArray
    # Per observation. A position near a junction is also extrapolated onto the track on its other side.
    row: IntArray
    line: IntArray
    at_m: FloatArray
    is_extrapolated: BoolArray
    match_reason: NDArray[np.object_]  # why the position may belong to another line; "" if it does not


def rate_segments(positions: pd.DataFrame, coverage: Coverage, recipe: Recipe) -> pd.DataFrame:
    """Return a row per segment, sorted by `line` (an index into the lines of `coverage`) and `from_m`."""
    settings, reach_m = recipe.segments, np.nan_to_num(get_floats(positions, "reach_m"))
    severity, reasons, valid = _rate_positions(positions, settings)
    before_start_m = coverage.start_m[coverage.line] - coverage.at_m
    outside_m = np.maximum(before_start_m, coverage.at_m - coverage.end_m[coverage.line])
    pad_m = reach_m.max(initial=0) + outside_m.max(initial=0) + 2 * settings.max_gap_m
    offset_m = np.cumsum(coverage.end_m - coverage.start_m + 2 * pad_m) - coverage.end_m
    line_offset_m = offset_m[coverage.traversed_line]
    traversed = merge_intervals(line_offset_m + coverage.traversed_from_m, line_offset_m + coverage.traversed_to_m)
    line, from_m, to_m = _split_segments(coverage, offset_m, traversed, settings.length_m)
    start, end = offset_m[line] + from_m, offset_m[line] + to_m

    axis_m = offset_m[coverage.line] + coverage.at_m
    order = np.argsort(axis_m, kind="stable")
    axis_m, row, observed_line = axis_m[order], coverage.row[order], coverage.line[order]
    is_extrapolated, match_reason = coverage.is_extrapolated[order], coverage.match_reason[order]
    matched = match_reason == ""
    usable = valid[row] & matched
    has_gap = has_overlap(start, end, *_find_gaps(coverage, offset_m, axis_m[usable], observed_line[usable], settings))

    # An unmatched position gives no coverage, but still lowers the rating of covered track within its reach.
    near = np.flatnonzero((valid | (severity == UNKNOWN))[row] & (matched | is_extrapolated))
    parent, segment = expand_ranges(
        np.searchsorted(end, axis_m[near] - reach_m[row[near]] - EPSILON_M * (reach_m[row[near]] > 0), side="right"),
        np.searchsorted(start, axis_m[near] + reach_m[row[near]], side="right"),
    )
    applies = matched[near][parent] | ~has_gap[segment]
    parent, segment = parent[applies], segment[applies]
    own = np.flatnonzero(usable & ~is_extrapolated)
    own_segment = np.searchsorted(start, axis_m[own] + EPSILON_M, side="right") - 1
    inside = axis_m[own] <= np.append(end, -np.inf)[own_segment] + _MIN_LENGTH_M
    own, own_segment = own[inside], own_segment[inside]
    # A segment shorter than the frame spacing may contain no position, and uses those on both sides.
    empty = np.flatnonzero(~has_gap & (np.bincount(own_segment, minlength=len(start)) == 0))
    following = np.searchsorted(axis_m[usable], start[empty])
    empty_index, neighbour = expand_ranges(np.maximum(following - 1, 0), np.minimum(following + 1, usable.sum()))
    close = np.abs(axis_m[usable][neighbour] - start[empty][empty_index]) <= settings.max_gap_m
    pair_segment = np.concatenate([segment, own_segment, empty[empty_index][close]])
    pair_row = np.concatenate([row[near][parent], row[own], row[usable][neighbour][close]])

    is_blockage = (severity == UNKNOWN) | (get_floats(positions, "availability") < recipe.balises.blockage_below)
    clock_severity = np.where(valid, severity + len(RATINGS) * is_blockage, -1)
    dependent = find_clock_dependent(positions, clock_severity, settings.max_gap_m)
    # Where geodata ends, it must not make filmed track unknown: filming is how such track gets its rating.
    is_geodata = find_geodata_positions(positions)
    filmed = usable & ~dependent[row] & ~is_geodata[row]
    is_filmed = ~has_overlap(
        start, end, *_find_gaps(coverage, offset_m, axis_m[filmed], observed_line[filmed], settings)
    )
    is_filmed &= np.bincount(pair_segment[~is_geodata[pair_row]], minlength=len(start)) > 0
    is_superseded = (is_geodata & (get_floats(positions, "unseen") == 1))[pair_row] & is_filmed[pair_segment]
    pair_segment, pair_row = pair_segment[~is_superseded], pair_row[~is_superseded]

    worst = _find_worst_rows(pair_segment, pair_row, severity, get_floats(positions, "availability"), len(start))
    worst_severity = np.append(severity, UNKNOWN)[worst]
    has_gap |= worst < 0
    by_gap = has_gap & (worst_severity < UNSUITABLE)
    reason = np.append(reasons, "")[worst]
    rejection_reasons = np.where(valid[row], match_reason, reasons[row])[~is_extrapolated]
    reason[by_gap] = _find_gap_reasons(
        start[by_gap], end[by_gap], axis_m[~is_extrapolated], rejection_reasons, traversed
    )

    # A clock-dependent position still lowers its segment, but does not count as coverage of it.
    if dependent.any():
        verified = usable & ~dependent[row]
        gaps = _find_gaps(coverage, offset_m, axis_m[verified], observed_line[verified], settings)
        unverified = has_overlap(start, end, *gaps) & ~has_gap
        reason[unverified & (worst_severity < UNKNOWN)] = SegmentReason.CLOCK_UNVERIFIED
        has_gap |= unverified
        by_gap = has_gap & (worst_severity < UNSUITABLE)
    table = pd.DataFrame(
        {
            "line": line,
            "from_m": from_m,
            "to_m": to_m,
            "rating": np.array(RATINGS)[np.where(by_gap, UNKNOWN, worst_severity)],
            "reason": reason.astype(str),
            "has_gap": has_gap,
            "worst_position": pd.arrays.IntegerArray(worst, mask=worst < 0),
            **compute_evidence_columns(is_geodata, is_filmed, pair_segment, pair_row, np.array(RATINGS), severity),
        }
    )
    table["computed_rating"] = table["rating"]  # a review may change the latter
    counted = valid[pair_row]
    pairs = pair_segment[counted], pair_row[counted]
    metrics = compute_segment_metrics(positions, len(table), *pairs, own_segment, row[own])
    return pd.concat([table, metrics], axis=1)


def _rate_positions(
    positions: pd.DataFrame, settings: SegmentSettings
) -> tuple[IntArray, NDArray[np.object_], BoolArray]:
    """Return each position's index in RATINGS (-1 for none), its reason, and whether it is valid."""
    availability = get_floats(positions, "availability")
    valid = (get_floats(positions, "valid") == 1) & np.isfinite(availability)
    conditions = [~valid, availability >= settings.suitable_from, availability >= settings.marginal_from]
    severity = np.select(conditions, [-1, SUITABLE, MARGINAL], UNSUITABLE)
    severity[get_floats(positions, "unseen") == 1] = UNKNOWN
    reasons = _get_texts(positions, "reason")
    if "signal_rating" in positions:
        allowed = pd.Index(RATINGS).get_indexer(pd.Index(_get_texts(positions, "signal_rating")))
        lowered = valid & (allowed > severity)
        severity[lowered], reasons[lowered] = allowed[lowered], _get_texts(positions, "signal_reason")[lowered]
    defaults = np.array(_DEFAULT_REASONS, object)[severity]
    return severity, np.where((reasons == "") | (severity == SUITABLE), defaults, reasons), valid


def _get_texts(positions: pd.DataFrame, column: str) -> NDArray[np.object_]:
    return positions[column].to_numpy(dtype=object, na_value="", copy=True)


def _split_segments(
    coverage: Coverage, offset_m: FloatArray, traversed: tuple[FloatArray, FloatArray], length_m: float
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return (line, from_m, to_m) of every segment that a run traversed at least in part."""
    parent, step = expand_ranges(
        np.floor((coverage.traversed_from_m + _MIN_LENGTH_M) / length_m).astype(np.int64),
        np.ceil((coverage.traversed_to_m - _MIN_LENGTH_M) / length_m).astype(np.int64),
    )
    line = coverage.traversed_line[parent]
    from_m = np.maximum(step * length_m, coverage.start_m[line])
    to_m = np.minimum((step + 1) * length_m, coverage.end_m[line])
    cuts = np.argsort(offset_m[coverage.cut_line] + coverage.cut_m)
    cut_axis_m = (offset_m[coverage.cut_line] + coverage.cut_m)[cuts]
    covering, cut = expand_ranges(
        np.searchsorted(cut_axis_m, offset_m[line] + from_m + _MIN_LENGTH_M),
        np.searchsorted(cut_axis_m, offset_m[line] + to_m - _MIN_LENGTH_M),
    )
    line, to_m = np.append(line, line[covering]), np.append(to_m, to_m[covering])
    from_m = np.append(from_m, coverage.cut_m[cuts[cut]])
    keep = np.unique(offset_m[line] + from_m, return_index=True)[1]
    line, from_m, to_m = line[keep], from_m[keep], to_m[keep]
    to_m[:-1] = np.where(line[1:] == line[:-1], np.minimum(to_m[:-1], from_m[1:]), to_m[:-1])
    keep = np.flatnonzero((to_m > from_m) & has_overlap(offset_m[line] + from_m, offset_m[line] + to_m, *traversed))
    return line[keep], from_m[keep], to_m[keep]


def _find_gaps(
    coverage: Coverage, offset_m: FloatArray, axis_m: FloatArray, line: IntArray, settings: SegmentSettings
) -> tuple[FloatArray, FloatArray]:
    """Return the intervals longer than `max_gap_m` without a valid position, in axis coordinates."""
    lines = np.arange(len(offset_m))
    far_m = 1.5 * settings.max_gap_m
    starts = offset_m + coverage.start_m - far_m * coverage.open_start
    ends = offset_m + coverage.end_m + far_m * coverage.open_end
    axis_m, line = np.concatenate([axis_m, starts, ends]), np.concatenate([line, lines, lines])
    order = np.argsort(axis_m, kind="stable")
    axis_m, line = axis_m[order], line[order]
    gap = np.flatnonzero((np.diff(axis_m) > settings.max_gap_m + EPSILON_M) & (np.diff(line) == 0))
    return axis_m[gap] + _MIN_LENGTH_M, axis_m[gap + 1] - _MIN_LENGTH_M


def _find_worst_rows(
    segment: IntArray, row: IntArray, severity: IntArray, availability: FloatArray, count: int
) -> IntArray:
    """Return, per segment, the row with the highest severity and then the lowest availability; -1 if it has none."""
    ranked = np.lexsort((-np.arange(len(severity)), -np.nan_to_num(availability), severity))
    rank = np.empty(len(ranked), np.int64)
    rank[ranked] = np.arange(len(ranked))
    max_rank = np.full(count, -1)
    np.maximum.at(max_rank, segment, rank[row])
    return np.append(ranked, -1)[max_rank]


def _find_gap_reasons(
    start: FloatArray,
    end: FloatArray,
    axis_m: FloatArray,
    rejection_reasons: NDArray[np.object_],
    traversed: tuple[FloatArray, FloatArray],
) -> NDArray[np.object_]:
    """Return the most frequent reason among each segment's rejected positions, or else why it has no positions.

    `rejection_reasons` is "" for a valid position.
    """
    interval = np.searchsorted(traversed[0], start + _MIN_LENGTH_M, side="right") - 1
    covering = np.append(traversed[1], -np.inf)[interval] >= end - _MIN_LENGTH_M
    reasons = np.where(covering, SegmentReason.NO_VIDEO, SegmentReason.PARTLY_SURVEYED).astype(object)
    # A gap may overlap a segment by less than the frame spacing.
    first, stop = np.searchsorted(axis_m, start - 2), np.searchsorted(axis_m, end + 2)
    # A pose jump leaves a gap between two rejected positions although the video is continuous.
    bounds = np.concatenate([[-np.inf], np.where(rejection_reasons == "", np.nan, axis_m), [np.inf]])
    is_jump = (first == stop) & (bounds[first + 1] - bounds[first] <= _MAX_POSE_JUMP_M)
    parent, rejected = expand_ranges(first - is_jump, stop + is_jump)
    parent, rejected = parent[rejection_reasons[rejected] != ""], rejected[rejection_reasons[rejected] != ""]
    codes, labels = pd.factorize(rejection_reasons[rejected])
    pairs, votes = np.unique(parent * len(labels) + codes, return_counts=True)
    segment, code = np.divmod(pairs, max(len(labels), 1))
    order = np.lexsort((-votes, segment))
    most_frequent = order[mark_changes(segment[order])]
    reasons[segment[most_frequent]] = np.asarray(labels, object)[code[most_frequent]]
    return reasons
