"""Change detection between two surveys of the same track, and its effect on the balises.

Segments are paired spatially, so the surveys need not share a centreline, a direction or a starting point.
"""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import find_groups, mark_changes
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.placement.reasons import BaliseReason
from railsky.placement.spacing import DIRECTIONS, get_senses
from railsky.rating.segments.metrics import get_floats
from railsky.track.linear_referencing.polylines import Polylines, compute_dot
from railsky.track.linear_referencing.projection import PointProjections, project_points
from railsky.track.network import BaliseKind

WORSE, BETTER, UNCHANGED, NOT_RESURVEYED, NEWLY_RATED = "worse", "better", "unchanged", "not resurveyed", "newly rated"
CHANGES = (WORSE, BETTER, UNCHANGED, NOT_RESURVEYED, NEWLY_RATED)
_GRADES = {"suitable": 0.0, "marginal": 1.0, "unsuitable": 2.0}
_MAX_OFFSET_M = 3.0  # below the track spacing
_SAME_CENTRELINE_M = 0.1
_AVAILABILITY_STEP = 0.2  # also counts as a change within one rating, as it alters the recovery distance
_KEY_COLUMNS = ("run", "track_id", "line_id")


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare_surveys`."""

    changes: gpd.GeoDataFrame  # intervals of the old survey, then those that only the new one rates
    balises: gpd.GeoDataFrame  # every balise of the old survey, with `status`, `touched` and `note`
    kilometres: dict[str, float]  # total length for each of CHANGES


def compare_surveys(
    old_segments: gpd.GeoDataFrame,
    old_balises: gpd.GeoDataFrame,
    new_segments: gpd.GeoDataFrame,
    new_zones: gpd.GeoDataFrame,
    new_recipe: Recipe,
) -> Comparison:
    """Compare the layers of two surveys. Track that is missing or unknown in the new one is "not resurveyed"."""
    old, new = _Survey(old_segments), _Survey(new_segments)
    old_pairs, new_pairs = _find_pairs(old, new), _find_pairs(new, old)
    worst_new, is_covered = _find_worst_paired(old, new, *old_pairs)
    worst_old, _ = _find_worst_paired(new, old, *new_pairs)
    # Segment boundaries differ between surveys, so one obstacle edge can fall into different segments. A change
    # therefore counts only against the worst of all paired segments.
    better = _is_worse(old, np.arange(len(old.table)), new, worst_new) & is_covered
    worsened = np.append(_is_worse(new, np.arange(len(new.table)), old, worst_old), False)
    at_midpoint, _ = _find_worst_paired(old, new, *(column[old_pairs[0] % 3 == 1] for column in old_pairs))
    worse = worsened[at_midpoint]
    change = np.select([~old.rated, worse, better, is_covered], ["", WORSE, BETTER, UNCHANGED], NOT_RESURVEYED)
    change[~old.rated & ~is_covered] = NOT_RESURVEYED
    reported = np.where(worse, at_midpoint, np.where(change == NOT_RESURVEYED, -1, worst_new))
    reported[(change == UNCHANGED) & (np.append(new.grade, np.nan)[reported] != old.grade)] = -1
    old_at_midpoint, _ = _find_worst_paired(new, old, *(column[new_pairs[0] % 3 == 1] for column in new_pairs))
    added = np.flatnonzero(new.rated & (old_at_midpoint < 0))
    keep = np.flatnonzero(change != "")
    changed = _merge_changes(old.table.iloc[keep], change[keep], old.get_metrics(keep), new.get_metrics(reported[keep]))
    metrics = old.get_metrics(np.full_like(added, -1)), new.get_metrics(added)
    newly_rated = _merge_changes(new.table.iloc[added], np.full(len(added), NEWLY_RATED), *metrics)
    intervals = pd.concat([changed, newly_rated], ignore_index=True)
    kilometres = {name: float(intervals["length_m"][intervals["change"] == name].sum() / 1000) for name in CHANGES}
    balises = _evaluate_balises(old_balises, old, new, change, intervals, new_zones, new_recipe)
    return Comparison(intervals, balises, kilometres)


class _Survey:
    def __init__(self, segments: gpd.GeoDataFrame) -> None:
        self.table = segments.reset_index(drop=True)
        self.lines = _to_polylines(self.table)
        self.grade = self.table["rating"].map(_GRADES).to_numpy(dtype=float)
        self.rated: BoolArray = np.isfinite(self.grade)
        self.availability = get_floats(self.table, "availability")
        self.track = _get_labels(self.table, "track_id")

    def get_metrics(self, rows: IntArray) -> pd.DataFrame:
        """Return the rating, availability and reason of `rows`; NULL for row -1."""
        return self.table[["rating", "availability", "reason"]].reindex(rows).reset_index(drop=True)


def _to_polylines(layer: gpd.GeoDataFrame) -> Polylines:
    return Polylines.from_shapes(layer.geometry.to_numpy())


def _get_labels(table: pd.DataFrame, column: str) -> np.ndarray:
    return table[column].to_numpy(dtype=object, na_value="") if column in table else np.full(len(table), "", object)


def _find_pairs(survey: _Survey, other: _Survey) -> tuple[IntArray, IntArray]:
    """Return index pairs of probe points (three per segment of `survey`) and adjacent segments of `other`."""
    segment = np.repeat(np.arange(len(survey.table)), 3)
    at_m = survey.lines.end_m[segment] * np.tile([0.02, 0.5, 0.98], len(survey.table))
    probes_ecef_m = survey.lines.interpolate_ecef_m(segment, at_m)
    hits, _ = _project_parallel(other.lines, probes_ecef_m, survey.lines.compute_tangents(segment, at_m))
    # Where both surveys name the tracks, only tracks with the same name are paired.
    track, other_track = survey.track[segment[hits.point]], other.track[hits.line]
    same_name = (track == other_track) & (track != "")
    shares_centreline = (same_name & (hits.offset_m < _SAME_CENTRELINE_M)).any()
    nearest = (hits.offset_m <= hits.compute_min_offset_m() + _SAME_CENTRELINE_M) | (other_track == "")
    keep = same_name | ((track == "") | (other_track == "") if shares_centreline else nearest)
    return hits.point[keep], hits.line[keep]


def _project_parallel(
    lines: Polylines, ecef_m: FloatArray, heading: FloatArray, max_overshoot_m: float = 0.1
) -> tuple[PointProjections, BoolArray]:
    """Return the projections onto lines that are parallel to `heading`, and a mask of the antiparallel ones."""
    hits = project_points(lines, ecef_m, _MAX_OFFSET_M)
    alignment = compute_dot(lines.compute_tangents(hits.line, hits.at_m), heading[hits.point])
    keep = (np.abs(alignment) > 0.95) & (hits.overshoot_m <= max_overshoot_m)
    return hits[keep], alignment[keep] < 0


def _find_worst_paired(survey: _Survey, other: _Survey, probe: IntArray, row: IntArray) -> tuple[IntArray, BoolArray]:
    """Return, per segment of `survey`, the worst paired segment of `other` (or -1), and whether it is fully paired."""
    probe, row = probe[other.rated[row]], row[other.rated[row]]
    order = np.lexsort((other.availability[row], -other.grade[row], probe // 3))
    order = order[mark_changes(probe[order] // 3)]
    worst = np.full(len(survey.table), -1)
    worst[probe[order] // 3] = row[order]
    return worst, np.bincount(np.unique(probe) // 3, minlength=len(survey.table)) == 3


def _is_worse(survey: _Survey, rows: IntArray, other: _Survey, other_rows: IntArray) -> BoolArray:
    steps = survey.grade[rows] - np.append(other.grade, np.nan)[other_rows]
    drop = np.append(other.availability, np.nan)[other_rows] - survey.availability[rows]
    return (steps > 0) | ((steps == 0) & (drop >= _AVAILABILITY_STEP))


def _merge_changes(
    segments: pd.DataFrame, change: np.ndarray, old: pd.DataFrame, new: pd.DataFrame
) -> gpd.GeoDataFrame:
    """Merge adjacent segments with the same change into one row."""
    from_m, to_m = get_floats(segments, "from_m"), get_floats(segments, "to_m")
    new_rating = np.where(change == UNCHANGED, "", _get_labels(new, "rating"))
    keys = [change, _get_labels(old, "rating"), new_rating, *(_get_labels(segments, name) for name in _KEY_COLUMNS)]
    starts = mark_changes(*keys) | (np.abs(from_m - np.roll(to_m, 1)) > 0.01)
    (first, last), interval = find_groups(starts), np.cumsum(starts) - 1
    table = segments[[name for name in _KEY_COLUMNS if name in segments]].iloc[first].reset_index(drop=True)
    table = table.assign(from_m=from_m[first], to_m=to_m[last], length_m=to_m[last] - from_m[first])
    if "km_from" in segments:
        table = table.assign(km_from=get_floats(segments, "km_from")[first], km_to=get_floats(segments, "km_to")[last])
    table["change"] = pd.Series(change[first], dtype="str")
    for prefix, metrics in (("old", old), ("new", new)):
        worst = np.lexsort((get_floats(metrics, "availability"), interval))[first]
        table = table.join(metrics.iloc[worst].reset_index(drop=True).add_prefix(f"{prefix}_"))
    degrees, row = shapely.get_coordinates(segments["geometry"].to_numpy(), return_index=True)
    return gpd.GeoDataFrame(
        table, geometry=shapely.linestrings(degrees, indices=interval[row]) if len(row) else [], crs=4326
    )


def _evaluate_balises(
    balises: gpd.GeoDataFrame,
    old: _Survey,
    new: _Survey,
    change: np.ndarray,
    intervals: gpd.GeoDataFrame,
    zones: gpd.GeoDataFrame,
    recipe: Recipe,
) -> gpd.GeoDataFrame:
    balises = balises.reset_index(drop=True)
    ecef_m = convert_geodetic_to_ecef(balises.geometry.y.to_numpy(), balises.geometry.x.to_numpy())
    on_old = project_points(old.lines, ecef_m, 1.0)
    on_old = on_old[
        (old.track[on_old.line] == _get_labels(balises, "track_id")[on_old.point])
        & (_get_labels(old.table, "run")[on_old.line] == _get_labels(balises, "run")[on_old.point])
    ]
    at_m = get_floats(balises, "at_m")[on_old.point]
    on_old = on_old[
        (get_floats(old.table, "from_m")[on_old.line] <= at_m + 0.01)
        & (at_m <= get_floats(old.table, "to_m")[on_old.line] + 0.01)
    ].select_nearest()
    heading, resurveyed = np.zeros_like(ecef_m), np.zeros(len(balises), bool)
    heading[on_old.point] = old.lines.compute_tangents(on_old.line, on_old.at_m)
    resurveyed[on_old.point] = change[on_old.line] != NOT_RESURVEYED
    hits, opposite = _project_parallel(_to_polylines(zones), ecef_m, heading, max_overshoot_m=0.01)
    # Near a switch the other leg is within range too, and its zones do not apply.
    nearest = project_points(new.lines, ecef_m, _MAX_OFFSET_M).select_nearest()
    nearest_m = np.zeros(len(balises))
    nearest_m[nearest.point] = nearest.offset_m
    is_own = hits.offset_m <= nearest_m[hits.point] + _SAME_CENTRELINE_M
    is_own |= _get_labels(zones, "track_id")[hits.line] == ""
    hits, opposite = hits[is_own], opposite[is_own]
    in_zone = np.zeros((len(balises), 2), bool)
    in_zone[hits.point, (opposite ^ (_get_labels(zones, "direction")[hits.line] == DIRECTIONS[1])).astype(int)] = True
    allowed = np.array([in_zone[row, get_senses(name)].all() for row, name in enumerate(balises["direction"])], bool)
    allowed &= resurveyed & (_get_labels(balises, "reason") != BaliseReason.TRACK_CONFIRMATION)

    speed_kmh = float(np.nanmax(get_floats(old.table, "line_speed_kmh"), initial=recipe.balises.line_speed_kmh))
    reach_m = max(speed_kmh / 3.6 * recipe.balises.recovery_max_s, recipe.solution.alert_limit_m) + 10
    if not (new.track != "").any():
        # Without a centreline the new zones ignore junctions, so they say nothing about an approach over a branch.
        missed = intervals[intervals["change"] == NOT_RESURVEYED]
        near = project_points(_to_polylines(missed), ecef_m, reach_m)
        on_branch = _get_labels(missed, "track_id")[near.line] != _get_labels(balises, "track_id")[near.point]
        allowed[near.point[on_branch]] = False
        allowed &= _get_labels(balises, "reason") != BaliseReason.UNSURVEYED_BRANCH
    virtual = (balises["kind"] == BaliseKind.VIRTUAL).to_numpy(dtype=bool)
    conditions = [virtual & allowed, allowed, ~virtual, ~resurveyed]
    outcomes = ["confirmed", "could be virtual", "unaffected", NOT_RESURVEYED]
    status, note = np.select(conditions, outcomes, "not confirmed").astype(object), np.full(len(balises), "", object)
    note[status == "not confirmed"] = "outside the new survey's zones, though no track near it got worse"
    for kind, rows, outcome in (WORSE, virtual & ~allowed, "no longer acceptable"), (BETTER, allowed & ~virtual, None):
        changed = intervals[intervals["change"] == kind]
        near = project_points(_to_polylines(changed), ecef_m[rows], reach_m).select_nearest()
        row = np.flatnonzero(rows)[near.point]
        reasons = changed["new_reason"].to_numpy()[near.line]
        note[row] = [
            f"the track {distance_m:.0f} m away got {kind}: {reason}"
            for distance_m, reason in zip(near.offset_m, reasons, strict=True)
        ]
        status[row] = outcome or status[row]
    affected = ~np.isin(status, ["confirmed", "unaffected"]) & ((status != "could be virtual") | (note != ""))
    return balises.assign(status=status, touched=affected, note=note)
