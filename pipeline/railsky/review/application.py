"""Application of a review: track assignments before matching is used, then frame rejections, then ratings."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.diagnostics import LAPSED_REVIEW_CHECK, REVIEW_CHECK, Finding
from railsky.core.errors import ErrorCollector, InputError
from railsky.rating.position_table import invalidate_positions
from railsky.rating.segments.aggregation import RATINGS, SUITABLE, UNKNOWN, Coverage, rate_segments
from railsky.rating.segments.metrics import get_floats
from railsky.readers.track.locations import TrackIndex
from railsky.review.entries import Action, Review, ReviewEntry
from railsky.review.intervals import LineIntervals, find_contained, find_overlapping, is_within, locate_positions
from railsky.track.layers import to_text_column
from railsky.track.linear_referencing.polylines import compute_dot
from railsky.track.linear_referencing.projection import project_points
from railsky.track.map_matching.candidates import SEARCH_RADIUS_M, PathSamples
from railsky.track.map_matching.matching import MATCHED, Match
from railsky.track.network import Network
from railsky.track.topology.junctions import MAX_GAP_M
from railsky.trajectory.run_path import RunPath

# Two runs past the same obstacle differ slightly, which is not worse evidence.
_AVAILABILITY_TOLERANCE = 0.05


class Reviewer:
    """Applies `review` during track assessment, and collects a finding per entry.

    Args:
        review: Entries with their `seen_groups`.
        run_groups: The store group of each run by name, in the survey's order.
        network: The centreline, if there is one.
        recipe: The rating settings.
    """

    def __init__(self, review: Review, run_groups: Mapping[str, str], network: Network | None, recipe: Recipe) -> None:
        self._review, self._run_groups, self._network, self._recipe = review, run_groups, network, recipe
        self._track_index = TrackIndex(network) if network and review.entries else None
        self._errors = ErrorCollector()
        self._assigned_m: dict[ReviewEntry, FloatArray] = {}  # the run distances of the assigned samples
        self._seen_segments: dict[tuple[str, ...], pd.DataFrame] = {}  # rated from these runs alone
        self._notes = np.zeros(0, object)
        self.findings: list[Finding] = []
        for entry in review.entries:
            with self._errors.collect():
                self._validate_names(entry)
        self._errors.raise_if_errors()

    def assign_tracks(self, path: RunPath, match: Match) -> Match:
        """Return `match` with the samples of each assign-track entry for this run projected onto its track."""
        for entry in self._get_entries(Action.ASSIGN_TRACK):
            if entry.run not in ("", path.name) or not (network := self._network):
                continue
            samples = PathSamples.from_path(path)
            hits = project_points(network.lines, samples.ecef_m, SEARCH_RADIUS_M)
            keep = samples.trusted[hits.point] & (hits.overshoot_m <= MAX_GAP_M)
            keep &= is_within(hits.line, hits.at_m, self._find_track_intervals(replace(entry, range_m=None)))
            if entry.range_m:
                keep &= (samples.distance_m >= entry.range_m[0])[hits.point]
                keep &= (samples.distance_m <= entry.range_m[1])[hits.point]
            hits = hits[keep].select_nearest()
            alignment = compute_dot(network.lines.compute_tangents(hits.line, hits.at_m), samples.course[hits.point])
            assigned = {"line": hits.line, "at_m": hits.at_m, "offset_m": hits.offset_m, "status": MATCHED}
            match = replace(match, **{name: values.copy() for name, values in vars(match).items()})
            for name, values in (assigned | {"sign": np.where(alignment < 0, -1, 1)}).items():
                getattr(match, name)[hits.point] = values
            self._assigned_m[entry] = samples.distance_m[hits.point]
        return match

    def rate_segments(self, positions: pd.DataFrame, coverage: Coverage) -> pd.DataFrame:
        """Return the reviewed segments, with `computed_rating` and `review`. Invalidates rejected `positions` in place.

        Raises an InputError that lists every entry that matches nothing.
        """
        segments = rate_segments(positions, coverage, self._recipe)
        if not self._review.entries:
            return segments
        computed_rating = segments["rating"].to_numpy(object)
        self._notes = np.full(len(segments), "", object)
        for entry in (*self._get_entries(Action.ASSIGN_TRACK), *self._get_entries(Action.REJECT_FRAMES)):
            with self._errors.collect():
                self._apply_to_positions(entry, positions, coverage, segments)
        if any(self._get_entries(Action.REJECT_FRAMES)):
            segments = rate_segments(positions, coverage, self._recipe)

        rating, reason = (segments[column].to_numpy(object, copy=True) for column in ("rating", "reason"))
        is_changed = rating != computed_rating
        # In increasing severity, so that the worse rating decides where entries overlap.
        for entry in sorted(self._get_entries(Action.SET_RATING), key=lambda entry: RATINGS.index(entry.rating)):
            with self._errors.collect():
                applied = self._find_set_segments(entry, positions, coverage, segments)
                rating[applied], reason[applied] = entry.rating, f"set by review ({entry.format_signature()})"
                is_changed |= applied
        self._errors.raise_if_errors()
        reason[is_changed] += "; computed: " + computed_rating[is_changed]
        review = to_text_column(self._notes)
        return segments.assign(rating=rating, reason=reason, computed_rating=computed_rating, review=review)

    def _apply_to_positions(
        self, entry: ReviewEntry, positions: pd.DataFrame, coverage: Coverage, segments: pd.DataFrame
    ) -> None:
        """Record an assign-track or reject-frames entry, and invalidate the positions of the latter."""
        if not (rows := self._select_positions(entry, positions, coverage)).any():
            raise self._create_mismatch_error(entry, "matches no position of the survey")
        affected = find_overlapping(segments, locate_positions(positions, rows, coverage))
        self._record(entry, affected, "frames rejected" if entry.action == Action.REJECT_FRAMES else "track assigned")
        if entry.action == Action.REJECT_FRAMES:
            invalidate_positions(positions, rows, f"rejected by review ({entry.format_signature()})")

    def _find_set_segments(
        self, entry: ReviewEntry, positions: pd.DataFrame, coverage: Coverage, segments: pd.DataFrame
    ) -> BoolArray:
        """Record a set-rating entry, and return the mask of the segments that take its rating."""
        intervals, severity = self._find_intervals(entry, positions, coverage), RATINGS.index(entry.rating)
        contained, overlapping = find_contained(segments, intervals), find_overlapping(segments, intervals)
        if not overlapping.any():
            raise self._create_mismatch_error(entry, "matches no surveyed segment")
        if severity == SUITABLE and not contained.any():
            raise self._create_mismatch_error(entry, "covers no whole segment, which raising a rating requires")
        is_raise = severity < _get_severity(segments)
        raised, lowered = contained & is_raise, overlapping & ~is_raise
        seen_runs = self._list_seen_runs(entry)
        if raised.any() and len(seen_runs) < len(self._run_groups):
            if seen_runs not in self._seen_segments:
                seen = positions.copy()
                invalidate_positions(seen, ~positions["run"].isin(seen_runs).to_numpy(), "")
                self._seen_segments[seen_runs] = rate_segments(seen, coverage, self._recipe)
            if (raised & _has_worse_evidence(segments, self._seen_segments[seen_runs])).any():
                outcome = f"review to {entry.rating} lapsed, as a run that its author did not see is worse"
                self._record(entry, raised, outcome, LAPSED_REVIEW_CHECK)
                if lowered.any():
                    self._record(entry, lowered, f"set to {entry.rating} only where that raises nothing")
                return lowered
        self._record(entry, raised | lowered, f"set to {entry.rating}")
        return raised | lowered

    def _record(self, entry: ReviewEntry, mask: BoolArray, outcome: str, check: str = REVIEW_CHECK) -> None:
        """Add `outcome` to the findings, and to the `review` column of the segments in `mask`."""
        self._notes[mask & (self._notes != "")] += "; "
        self._notes[mask] += f"{outcome} ({entry.format_signature()})"
        message = f"{outcome.capitalize()}: {entry.format_subject()} ({entry.format_signature()})."
        self.findings.append(Finding(check, "note", message))

    def _get_entries(self, action: Action) -> Iterator[ReviewEntry]:
        return (entry for entry in self._review.entries if entry.action == action)

    def _list_seen_runs(self, entry: ReviewEntry) -> tuple[str, ...]:
        return tuple(name for name, group in self._run_groups.items() if group in (entry.seen_groups or ()))

    def _list_runs(self, entry: ReviewEntry) -> tuple[str, ...]:
        """Return the runs that `entry` refers to: the named one, else those that its author saw, else the only one."""
        if entry.run:
            return (entry.run,)
        return tuple(self._run_groups) if len(self._run_groups) == 1 else self._list_seen_runs(entry)

    def _create_mismatch_error(self, entry: ReviewEntry, cause: str) -> InputError:
        cause = f"line {entry.file_line}, {entry.action} for {entry.format_subject()}, {cause}."
        fix = "Correct or remove that row, and give the file with --review. The stored masks are reused."
        return InputError(self._review.file_name, cause, fix)

    def _validate_names(self, entry: ReviewEntry) -> None:
        runs = ", ".join(self._run_groups)
        if entry.run and entry.run not in self._run_groups:
            raise self._create_mismatch_error(entry, f"names no run of the survey, which has: {runs}")
        if self._track_index is None:
            if entry.track or entry.line or entry.range_km:
                raise self._create_mismatch_error(entry, "needs a centreline, and the survey has none")
        elif not len(self._track_index.find_tracks(entry.line, entry.track)):
            raise self._create_mismatch_error(entry, "names no track of the centreline")
        needs_run = entry.action == Action.ASSIGN_TRACK or self._is_along_run(entry)
        if needs_run and len(self._list_runs(entry)) != 1:
            raise self._create_mismatch_error(entry, f"must name the run, one of: {runs}")

    def _is_along_run(self, entry: ReviewEntry) -> bool:
        """Return whether the range of a set-rating or reject-frames entry is a run distance, not a track location."""
        if entry.range_km:
            return False
        if entry.run and entry.action == Action.REJECT_FRAMES:
            return not (entry.track and entry.range_m is None)
        return not (entry.track or entry.line)

    def _find_track_intervals(self, entry: ReviewEntry) -> LineIntervals:
        assert self._track_index
        assert self._network
        lines = self._track_index.find_tracks(entry.line, entry.track)
        if entry.range_km:
            return list(zip(*self._network.kilometres.find_intervals(lines, *entry.range_km), strict=True))
        return [(line, *(entry.range_m or (0, self._network.lines.end_m[line]))) for line in lines]

    def _select_positions(self, entry: ReviewEntry, positions: pd.DataFrame, coverage: Coverage) -> BoolArray:
        in_run = positions["run"].isin(self._list_runs(entry)).to_numpy()
        if entry.action == Action.ASSIGN_TRACK:
            assigned_m = self._assigned_m.get(entry, np.zeros(0))
            range_m = float(assigned_m.min(initial=np.inf)), float(assigned_m.max(initial=-np.inf))
        elif self._is_along_run(entry):
            range_m = entry.range_m or (-np.inf, np.inf)
        else:
            on_track = ~coverage.is_extrapolated
            on_track &= is_within(coverage.line, coverage.at_m, self._find_track_intervals(entry))
            return in_run & np.isin(np.arange(len(positions)), coverage.row[on_track])
        return in_run & positions["distance_m"].between(*range_m).to_numpy()

    def _find_intervals(self, entry: ReviewEntry, positions: pd.DataFrame, coverage: Coverage) -> LineIntervals:
        """Return the range of a set-rating entry on the lines of `coverage`."""
        if not self._is_along_run(entry):
            return self._find_track_intervals(entry)
        assert entry.range_m
        if self._network is None:
            return [(list(self._run_groups).index(self._list_runs(entry)[0]), *entry.range_m)]
        return locate_positions(positions, self._select_positions(entry, positions, coverage), coverage, entry.range_m)


def _get_severity(segments: pd.DataFrame) -> IntArray:
    return pd.Index(RATINGS).get_indexer(pd.Index(segments["rating"]))


def _has_worse_evidence(current: pd.DataFrame, seen: pd.DataFrame) -> BoolArray:
    """Compare the same segments rated from all runs and from those that an author saw."""
    severity, seen_severity = _get_severity(current), _get_severity(seen)
    drop = get_floats(seen, "availability") - get_floats(current, "availability")
    # Where the author saw no evidence, any that is less than suitable is worse.
    fills_gap = (seen_severity == UNKNOWN) & ~np.isin(severity, (SUITABLE, UNKNOWN))
    return (severity > seen_severity) | fills_gap | (drop > _AVAILABILITY_TOLERANCE)
