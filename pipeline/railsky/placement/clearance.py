"""Intervals of failing track that clearing would make suitable, ranked by the physical balises that it saves."""

from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import find_groups, mark_changes
from railsky.placement.planner import BalisePlanner
from railsky.placement.saved_track import SavedTrack
from railsky.placement.segment_graph import SegmentGraph, split_at_junctions
from railsky.rating.clearance import Side
from railsky.rating.segments.metrics import get_floats
from railsky.track.layers import build_run_layer, build_track_layer
from railsky.track.linear_referencing.polylines import convert_ecef_to_lon_lat
from railsky.track.network import Network
from railsky.track.topology.switches import Switches

# Each interval is replanned with the track within this distance, so that the cost is linear in the line's length.
_REPLAN_RADIUS_M = 5000.0
# One side is preferred unless it must be cleared more than this much lower than both would be.
_ONE_SIDE_PREFERENCE_DEG = 15.0


def rank_clearances(
    positions: pd.DataFrame,
    clearance_deg: FloatArray,
    segments: gpd.GeoDataFrame,
    network: Network | None,
    recipe: Recipe,
) -> gpd.GeoDataFrame:
    """Return the `clearance` layer, sorted by rank.

    Args:
        positions: The survey's `positions` layer.
        clearance_deg: `compute_clearance_deg` of each position, shape (position, side); inf for one that is suitable.
        segments: The survey's `segments` layer.
        network: The centreline, if there is one.
        recipe: The survey's recipe.
    """
    track = SavedTrack.from_layer(segments, network)
    table = track.segments
    segment_deg = _reduce_to_segments(track, positions, clearance_deg)
    is_failing = table["rating"].isin(["marginal", "unsuitable"]) & (table["rating"] == table["computed_rating"])
    is_clearable = (is_failing & ~table["has_gap"]).to_numpy(bool) & np.isfinite(segment_deg).any(axis=1)
    first, last = _find_intervals(table, is_clearable, 2 * recipe.solution.alert_limit_m)
    replanner, rows = _Replanner(track, recipe), []
    for start, stop in zip(first, last + 1, strict=True):
        cleared = start + np.flatnonzero(is_clearable[start:stop])
        elevation_deg = segment_deg[cleared].min(axis=0)
        side = np.nanargmax(np.nan_to_num(elevation_deg, nan=-90) - [0, 0, _ONE_SIDE_PREFERENCE_DEG])
        if np.isfinite(elevation_deg[side]):
            span = table["line"].iat[start], table["from_m"].iat[start], table["to_m"].iat[stop - 1]
            worst = cleared[get_floats(table, "availability")[cleared].argmin()]
            evidence = table["availability"].iat[worst], table["reason"].iat[worst]
            rows.append((*span, list(Side)[side], elevation_deg[side], replanner.count_saved(cleared), *evidence))
    dtypes: dict[str, Any] = {"line": int, "from_m": float, "to_m": float, "side": "str", "elevation_deg": float}
    dtypes |= {"physical_balises_saved": int, "availability": float, "reason": "str"}
    intervals = pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
    intervals["length_m"] = intervals["to_m"] - intervals["from_m"]
    if network is None:
        layer = build_run_layer(intervals, track.network.lines, list(track.network.track_id))
    else:
        layer = build_track_layer(intervals, network)
    layer = layer.sort_values(["physical_balises_saved", "length_m"], ascending=[False, True], ignore_index=True)
    return layer.assign(rank=layer.index + 1)


def _reduce_to_segments(track: SavedTrack, positions: pd.DataFrame, clearance_deg: FloatArray) -> FloatArray:
    """Return the lowest elevation of each segment's positions, with the sides relative to increasing measure."""
    table, lines = track.segments, track.network.lines
    line = pd.Index(track.network.track_id).get_indexer(pd.Index(positions[track.key]))
    at_m = get_floats(positions, "distance_m" if track.key == "run" else "track_m")
    located = np.flatnonzero(line >= 0)
    own = SegmentGraph.from_table(table.assign(pass_index=0)).find_segment(line[located], at_m[located])
    # A segment can owe its rating to a position within reach of it.
    worst = table["worst_position"].to_numpy(int, na_value=-1)
    segment, row = np.append(own, np.arange(len(table))), np.append(located, worst)
    segment, row = segment[(segment >= 0) & (row >= 0)], row[(segment >= 0) & (row >= 0)]

    start_deg, end_deg = (
        convert_ecef_to_lon_lat(lines.interpolate_ecef_m(table["line"].to_numpy(), get_floats(table, end)))
        for end in ("from_m", "to_m")
    )
    east_deg, north_deg = (end_deg - start_deg).T
    bearing_rad = np.arctan2(east_deg * np.cos(np.radians(start_deg[:, 1])), north_deg)
    is_opposed = np.cos(np.radians(get_floats(positions, "bearing_deg")[row]) - bearing_rad[segment]) < 0
    segment_deg = np.full((len(table), len(Side)), np.inf)
    with np.errstate(invalid="ignore"):  # NaN propagates: one position that cannot be cleared decides
        np.minimum.at(
            segment_deg, segment, np.where(is_opposed[:, None], clearance_deg[row][:, [1, 0, 2]], clearance_deg[row])
        )
    if "signal_rating" in positions:  # clearing does not cure a rating that the measured signal limits
        segment_deg[segment[positions["signal_rating"].notna().to_numpy()[row]]] = np.nan
    return segment_deg


def _find_intervals(segments: pd.DataFrame, is_clearable: BoolArray, bridge_m: float) -> tuple[IntArray, IntArray]:
    """Return the first and last segment of each interval. Up to `bridge_m` of suitable track does not end one."""
    rows = np.flatnonzero(is_clearable)
    obstacle_count = np.cumsum(~is_clearable & (segments["rating"] != "suitable").to_numpy())[rows]
    gap_m = get_floats(segments, "from_m")[rows] - np.roll(get_floats(segments, "to_m")[rows], 1)
    first, last = find_groups(mark_changes(segments["line"].to_numpy()[rows], obstacle_count) | (gap_m > bridge_m))
    return rows[first], rows[last]


class _Replanner:
    """Counts the physical balises of plans in which some segments of `track` are suitable."""

    def __init__(self, track: SavedTrack, recipe: Recipe) -> None:
        self._track, self._recipe = track, recipe
        line, from_m = track.segments["line"].to_numpy(), get_floats(track.segments, "from_m")
        self._starts = KDTree(track.network.lines.interpolate_ecef_m(line, from_m))
        self._junctions = track.find_junctions()
        self._switches = None if self._junctions is None else Switches(track.network, self._junctions)

    def count_saved(self, cleared: IntArray) -> int:
        """Return how many fewer physical balises are needed if the segments `cleared` become suitable."""
        neighbours = self._starts.query_ball_point(
            self._starts.data[np.append(cleared[::50], cleared[-1])], _REPLAN_RADIUS_M
        )
        before = pd.DataFrame(self._track.segments.iloc[np.unique(np.concatenate(neighbours))])
        after = before.assign(rating=before["rating"].mask(before.index.isin(cleared), "suitable"))
        return self._count_physical(before) - self._count_physical(after)

    def _count_physical(self, segments: pd.DataFrame) -> int:
        network, junctions = self._track.network, self._junctions
        pieces = segments if junctions is None else split_at_junctions(segments, junctions)
        graph = SegmentGraph.from_table(pieces, junctions, network)
        return BalisePlanner(graph, pieces, self._recipe, network.constraints, self._switches).count_physical()
