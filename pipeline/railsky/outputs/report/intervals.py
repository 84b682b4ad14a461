"""Ranking of obstructed and unknown intervals of the line."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from railsky.outputs.report.labels import build_link, format_location, format_route

MAX_OBSTRUCTED_COUNT, MAX_UNKNOWN_COUNT = 100, 30


@dataclass(frozen=True)
class SegmentInterval:
    """Consecutive segments that are all unknown, or all marginal or unsuitable. The index is a row of the line."""

    worst_index: int
    link: str  # the URL fragment of the worst segment
    route: str
    span: str
    length_m: float
    unsuitable_m: float
    availability: float  # minimum
    length_m_by_reason: dict[str, float]  # longest first


@dataclass(frozen=True)
class RankedIntervals:
    """The worst intervals, by descending unsuitable length and then length."""

    listed: list[SegmentInterval]
    total_count: int  # including those not listed


def _format_route_and_span(start: Any, end: Any) -> tuple[str, str]:
    """Format the route and the extent of the interval between two rows of the line."""
    if start["section"] == end["section"] and start["backwards"]:
        start, end = ({**row, "backwards": False} for row in (end, start))
    edges = (start, "to" if start["backwards"] else "from"), (end, "from" if end["backwards"] else "to")
    (start_m, start_km), (end_m, end_km) = ((row[f"{edge}_m"], row.get(f"km_{edge}", np.nan)) for row, edge in edges)
    route, end_route = format_route(start), format_route(end)
    if route != end_route:
        end_route = end_route.removeprefix(f"Line {start.get('line_id')}, ")
        route += f" to {end_route[0].lower()}{end_route[1:]}"
    elif np.isnan([start_km, end_km]).all():
        return route, f"{start_m:.0f}–{end_m:.0f} m"
    if np.isnan([start_km, end_km]).any():
        return route, f"{format_location(start_m, start_km)} to {format_location(end_m, end_km)}"
    return route, f"km {start_km:.3f}–{end_km:.3f}"


def find_obstructed_intervals(line: pd.DataFrame) -> RankedIntervals:
    """Return the worst intervals of marginal or unsuitable segments."""
    return _rank_intervals(line, line["rating"].isin(("marginal", "unsuitable")), MAX_OBSTRUCTED_COUNT)


def find_unknown_intervals(line: pd.DataFrame) -> RankedIntervals:
    """Return the longest intervals of unknown segments."""
    return _rank_intervals(line, line["rating"] == "unknown", MAX_UNKNOWN_COUNT)


def find_labelled_intervals(line: pd.DataFrame, labels: pd.Series, split_by_label: bool = False) -> RankedIntervals:
    """Return the longest intervals of segments with non-null `labels`, in line order, with those as their reasons."""
    line = line.assign(reason=labels, rating="")
    if split_by_label:
        line["chain"] = ((line["chain"].diff() != 0) | (labels != labels.shift())).cumsum()
    ranked = _rank_intervals(line, labels.notna(), MAX_OBSTRUCTED_COUNT)
    return RankedIntervals(sorted(ranked.listed, key=lambda interval: interval.worst_index), ranked.total_count)


def _rank_intervals(line: pd.DataFrame, is_selected: pd.Series, max_count: int) -> RankedIntervals:
    is_start = is_selected & ~(is_selected.shift(fill_value=False) & (line["chain"].diff() == 0))
    length_m = line["to_m"] - line["from_m"]
    unsuitable_m = length_m.where(line["rating"] == "unsuitable", 0)
    parts = pd.DataFrame({"first": line.index, "last": line.index, "length_m": length_m, "unsuitable_m": unsuitable_m})
    groups = parts[is_selected].groupby(is_start.cumsum()[is_selected])
    table = groups.agg({"first": "min", "last": "max", "length_m": "sum", "unsuitable_m": "sum"})
    table = table.sort_values(["unsuitable_m", "length_m"], ascending=False, kind="stable")
    columns = pd.DataFrame(line).fillna({"reason": ""}).assign(length_m=length_m)
    bounds = table[["first", "last"]].head(max_count).to_numpy()
    return RankedIntervals([_build_interval(columns.iloc[first : last + 1]) for first, last in bounds], len(table))


def _build_interval(segments: pd.DataFrame) -> SegmentInterval:
    is_unsuitable = segments["rating"] == "unsuitable"
    candidates = segments[is_unsuitable] if is_unsuitable.any() else segments
    availability = candidates["availability"].fillna(-1)
    candidates = candidates[availability == availability.min()]
    # Among ties, prefer a segment with an image, then the middle one (inside a tunnel, not at its portal).
    indices = candidates.index[candidates["has_picture"] == candidates["has_picture"].max()]
    worst_index = int(indices[len(indices) // 2])
    route, span = _format_route_and_span(segments.iloc[0], segments.iloc[-1])
    by_reason = segments.groupby("reason", sort=False)["length_m"].sum().sort_values(ascending=False, kind="stable")
    return SegmentInterval(
        worst_index=worst_index,
        link=build_link(segments.loc[worst_index]),
        route=route,
        span=span,
        length_m=segments["length_m"].sum(),
        unsuitable_m=segments["length_m"][is_unsuitable].sum(),
        availability=segments["availability"].min(),
        length_m_by_reason={str(reason): length_m for reason, length_m in by_reason.items()},
    )
