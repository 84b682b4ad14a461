"""Track assessment: from rated positions to rated segments, zones and a balise plan."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import geopandas as gpd
import numpy as np
import pandas as pd

from railsky.config.recipe import Recipe
from railsky.core.arrays import IntArray
from railsky.core.diagnostics import Finding
from railsky.core.intervals import IntervalSet
from railsky.placement.engineering_data import name_balises
from railsky.placement.planner import BalisePlanner
from railsky.placement.routes import IntervalMap, find_spacing_breaches
from railsky.placement.segment_graph import SegmentGraph, split_at_junctions
from railsky.rating.segments.aggregation import Coverage, rate_segments
from railsky.rating.segments.coverage import (
    build_run_coverage,
    build_track_coverage,
    group_rows_by_run,
    locate_positions,
    select_unmatched,
)
from railsky.track.layers import build_run_layer, build_track_layer, to_text_column
from railsky.track.linear_referencing.polylines import Polylines
from railsky.track.linear_referencing.projection import find_lines_near
from railsky.track.map_matching.itinerary import build_itinerary
from railsky.track.map_matching.matching import AMBIGUOUS, MATCHED, STATUS_REASONS, TOO_FAR, Match, match_run
from railsky.track.network import BaliseKind, Network, PlacementConstraints
from railsky.track.topology.junctions import find_junctions
from railsky.track.topology.switches import Switches
from railsky.trajectory.run_path import RunPath

__all__ = ["RunPath", "TrackAssessment", "assess_track"]

_DETOUR_M = 1000.0  # search radius for tracks around a run, which covers a lost pose in a curved tunnel


@dataclass(frozen=True, eq=False)
class TrackAssessment:
    """The output layers in EPSG:4326, and the diagnostics."""

    positions: gpd.GeoDataFrame
    segments: gpd.GeoDataFrame
    balise_zones: gpd.GeoDataFrame
    balises: gpd.GeoDataFrame
    findings: tuple[Finding, ...]
    physical_only_count: int  # physical balises that the same rules need without virtual ones


class Reviewer(Protocol):
    """The steps at which a planner's review changes an assessment."""

    def assign_tracks(self, path: RunPath, match: Match) -> Match:
        """Return the match of `path` with the review's track assignments."""

    def rate_segments(self, positions: pd.DataFrame, coverage: Coverage) -> pd.DataFrame:
        """Return the reviewed segments. May invalidate `positions` in place."""


def assess_track(
    positions: pd.DataFrame,
    paths: Sequence[RunPath],
    network: Network | None,
    recipe: Recipe,
    previous_balises: pd.DataFrame | None = None,
    reviewer: Reviewer | None = None,
) -> TrackAssessment:
    """Rate segments and plan balises along each run, or along `network` with all runs pooled.

    Args:
        positions: The rated positions of all runs.
        paths: The path of every run in `positions`.
        network: The centreline, if there is one.
        recipe: The rating and placement settings.
        previous_balises: An earlier `balises` layer, whose locations are kept wherever that costs no balise.
        reviewer: The planner's review, if there is one.
    """
    rate_coverage = reviewer.rate_segments if reviewer else partial(rate_segments, recipe=recipe)
    runs, rows = Polylines.from_paths(paths), group_rows_by_run(positions, paths)
    run_coverage = build_run_coverage(positions, rows, runs)
    build_layer = partial(build_run_layer, runs=runs, names=[path.name for path in paths])
    if network is None:
        segments = rate_coverage(positions, run_coverage)
        segments["line_speed_kmh"] = recipe.balises.line_speed_kmh
        segments["pass_index"] = _compute_pass_index(segments, paths, runs)
        planner = BalisePlanner(SegmentGraph.from_table(segments), segments, recipe, PlacementConstraints())
        previous = _locate_previous(previous_balises, "run", (path.name for path in paths))
        layer = build_layer(segments).drop(columns=["km_from", "km_to"])
        plan = _plan_balises(planner, build_layer, previous)
        return TrackAssessment(_build_position_layer(positions), layer, *plan, _count_physical_only(planner))

    junctions = find_junctions(network.lines, find_lines_near(network.lines, runs.ecef_m[::100], _DETOUR_M))
    matches = [match_run(path, network, junctions) for path in paths]
    if reviewer:
        matches = list(map(reviewer.assign_tracks, paths, matches, strict=True))
    itineraries = [build_itinerary(match, junctions) for match in matches]
    matched = locate_positions(positions, rows, itineraries, network.lines)
    coverage = build_track_coverage(
        positions, rows, itineraries, matched, network.lines, junctions, recipe.segments.max_gap_m
    )
    segments = rate_coverage(positions, coverage)
    located, is_matched = _build_position_layer(positions), matched.status == MATCHED
    located["track_id"] = to_text_column(np.where(is_matched, network.track_id[matched.line], "")).array
    located["track_m"] = np.where(is_matched, matched.at_m, np.nan)
    segments["line_speed_kmh"] = _get_line_speed_kmh(segments, network, recipe)
    pieces, switches = split_at_junctions(segments, junctions), Switches(network, junctions)
    planner = BalisePlanner(
        SegmentGraph.from_table(pieces, junctions, network), pieces, recipe, network.constraints, switches
    )
    previous = _locate_previous(previous_balises, "track_id", network.track_id)
    zones, balises, findings = _plan_balises(planner, partial(build_track_layer, network=network), previous)
    unmatched = rate_segments(positions, select_unmatched(run_coverage, itineraries, matched), recipe)
    layer = pd.concat([build_track_layer(segments, network), build_layer(unmatched)], ignore_index=True)
    notes = [Finding("centreline", "note", note) for note in network.notes]
    notes += [_summarise_match(path, match, network) for path, match in zip(paths, matches, strict=True)]
    return TrackAssessment(located, layer, zones, balises, (*notes, *findings), _count_physical_only(planner))


def _build_position_layer(positions: pd.DataFrame) -> gpd.GeoDataFrame:
    points = gpd.points_from_xy(positions["lon_deg"], positions["lat_deg"], crs=4326)
    return gpd.GeoDataFrame(positions.drop(columns=["lat_deg", "lon_deg"]), geometry=points)


def _plan_balises(
    planner: BalisePlanner,
    layer: Callable[[pd.DataFrame], gpd.GeoDataFrame],
    previous: Mapping[BaliseKind, IntervalMap],
) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame, tuple[Finding, ...]]:
    table, findings = planner.place_balises(previous), []
    balises = layer(table.assign(is_counted=~table.index.isin(planner.rejected_labels)))
    balises["name"] = pd.Series(name_balises(balises), dtype="str")
    if breaches := find_spacing_breaches(planner.placed, planner.spacing_m):
        max_spacing_m = max(breach.spacing_m for breach in breaches)
        message = f"Excluded zones and switches leave up to {max_spacing_m:.0f} m between balises, over the"
        findings.append(Finding("balise spacing", "note", f"{message} {planner.spacing_m:g} m allowed."))
    if unconfirmed := planner.find_unconfirmed():
        limit_m = planner.recipe.balises.track_confirmation_m
        message = f"On {len(unconfirmed)} legs after facing points, excluded zones and switches leave no room for a"
        findings.append(Finding("balise spacing", "note", f"{message} physical balise within {limit_m:g} m."))
    if rejected := balises["name"][~balises.pop("is_counted")].tolist():
        message = "These fixed virtual balises are not acceptable where they are, so the spacing is kept without them"
        findings.append(Finding("fixed balises", "note", f"{message}: {', '.join(rejected[:20])}."))
    return layer(planner.build_zone_table()), balises, tuple(findings)


def _count_physical_only(planner: BalisePlanner) -> int:
    """Return the physical balise count of the optimal plan if no track were suitable."""
    segments = planner.segments.assign(rating="unsuitable")
    baseline = BalisePlanner(planner.graph, segments, planner.recipe, planner.constraints, planner.switches)
    return baseline.count_physical()


def _locate_previous(balises: pd.DataFrame | None, key: str, names: Iterable[str]) -> dict[BaliseKind, IntervalMap]:
    """Return an earlier plan's locations by kind, on the lines that `names` lists and its column `key` names."""
    located: dict[BaliseKind, dict[tuple[int, int], IntervalSet]] = {kind: {} for kind in BaliseKind}
    if balises is not None and key in balises:
        lines = {name: line for line, name in enumerate(names)}
        for (kind, name), at_m in balises.groupby(["kind", key])["at_m"]:
            if name in lines:
                points = IntervalSet(zip(at_m, at_m, strict=True))
                located[BaliseKind(str(kind))] |= {(lines[name], sense): points for sense in (0, 1)}
    return dict(located)


def _compute_pass_index(segments: pd.DataFrame, paths: Sequence[RunPath], runs: Polylines) -> pd.arrays.IntegerArray:
    """Return each segment's pass index; NULL where the run reverses within it."""
    passes: IntArray = np.concatenate([path.pass_index for path in paths]).astype(np.int64)
    line = segments["line"].to_numpy()
    start_m, end_m = (runs.to_axis_m(line, segments[end].to_numpy()) for end in ("from_m", "to_m"))
    first = passes[np.searchsorted(runs.vertex_axis_m, start_m, side="right") - 1]
    return pd.arrays.IntegerArray(first, mask=first != passes[np.searchsorted(runs.vertex_axis_m, end_m)])


def _get_line_speed_kmh(segments: pd.DataFrame, network: Network, recipe: Recipe) -> np.ndarray:
    line = segments["line"].to_numpy()
    ends = (("from_m", 1), ("to_m", -1))
    speeds = [network.speeds_kmh.interpolate(network.lines, line, segments[end].to_numpy(), side) for end, side in ends]
    return np.nan_to_num(speeds, nan=recipe.balises.line_speed_kmh).max(axis=0)


def _summarise_match(path: RunPath, match: Match, network: Network) -> Finding:
    fraction = np.bincount(match.status, minlength=len(STATUS_REASONS)) / len(match.status)
    message = f'{fraction[MATCHED]:.0%} of the run "{path.name}" is matched to the centreline'
    if fraction[MATCHED]:
        message += f", typically {np.median(match.offset_m[match.status == MATCHED]):.1f} m beside it"
    reasons = [f"{text} ({value:.0%})" for text, value in zip(STATUS_REASONS, fraction, strict=True) if text and value]
    message += f". The rest is unknown: {'; '.join(reasons)}." if reasons else "."
    if fraction[AMBIGUOUS] > 0.1:
        sigma_m = np.median(match.sigma_m[match.status == AMBIGUOUS])
        message += (
            f" Pose and centreline are good to {sigma_m:.1f} m there (1 sigma, from the log's accuracy and the"
            " residuals), too coarse to exclude another track. Use a pose log that states a better accuracy, or a"
            " more exact centreline."
        )
    if np.mean((match.status == TOO_FAR) & (match.offset_m > network.max_offset_m)) > 0.1:
        message += (
            f" Much of it keeps over {network.max_offset_m:g} m from the nearest track. If no track is missing from"
            " the centreline and it is only drawn roughly, raise max_offset_m in a track file."
        )
    return Finding("track matching", "note" if reasons else "passed", message)
