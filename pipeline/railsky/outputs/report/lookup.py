"""`railsky inspect`: resolution of a location to its segment and the nearest position."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from railsky.core.errors import InputError
from railsky.outputs.result import Survey
from railsky.track.network import Network

_COINCIDENCE_TOLERANCE_M = 1.0
_MAX_LISTED_NAMES = 20


@dataclass(frozen=True, eq=False)
class Location:
    """A location along a track, or along the run if `track` is None. Indices are rows of `Survey.positions`."""

    at_m: float
    run: str | None
    track: str | None
    position_index: int | None  # None in a gap between positions
    nearest_valid_m: float  # the nearest valid position, in the same metres as `at_m`; NaN if there is none
    segment: pd.Series | None


def find_location(survey: Survey, at_m: float, run: str | None = None, track: str | None = None) -> Location:
    """Resolve `at_m` along `track`, or along the run if `track` is None.

    Of several passes, the position with the lowest availability is selected.
    """
    positions = _select_positions(survey, run, track)
    distances_m = positions["distance_m" if track is None else "track_m"]
    tolerance_m = survey.recipe.segments.length_m
    segment = _find_segment(survey, "track_id", track, at_m) if track is not None else None
    if segment is None and not distances_m.min() - tolerance_m <= at_m <= distances_m.max() + tolerance_m:
        fix = f"Give --at between {distances_m.min():.0f} and {distances_m.max():.0f}, in metres."
        raise InputError(survey.directory, f"has no position near {at_m:g} m.", fix)
    offsets_m = (distances_m - at_m).abs()
    nearest_offsets_m = offsets_m[offsets_m.groupby([positions["run"], positions["pass_index"]]).idxmin()]
    candidates = nearest_offsets_m.index[nearest_offsets_m <= nearest_offsets_m.min() + _COINCIDENCE_TOLERANCE_M]
    index = int(positions.loc[candidates, "availability"].fillna(math.inf).idxmin())
    if track is None:
        run = positions["run"].iloc[0]
        segment = _find_run_segment(survey, positions, at_m)
    valid_offsets_m = offsets_m[positions["valid"]]
    return Location(
        at_m=at_m,
        run=run,
        track=track,
        position_index=index if nearest_offsets_m.min() <= survey.recipe.segments.max_gap_m / 2 else None,
        nearest_valid_m=distances_m[positions["valid"]].iloc[valid_offsets_m.argmin()]
        if len(valid_offsets_m)
        else math.nan,
        segment=segment,
    )


def convert_kilometre(
    survey: Survey, network: Network | None, label: float | str, track: str | None
) -> tuple[str, float]:
    """Return the surveyed track and the true metres at `label`, such as 12.45 or "12+450", on `track` if given."""
    km = _parse_kilometre(label)
    if network is None or not len(network.kilometres):
        fix = "Give --at in metres, or survey with a centreline that has kilometres."
        raise InputError(survey.directory, "has no kilometre labels.", fix)
    segments = survey.segments
    if track is not None:
        segments = _filter_rows(survey, segments, "track_id", track)
    lines = np.flatnonzero(pd.Index(network.track_id).isin(segments["track_id"]))
    matches: list[tuple[str, float]] = []
    for line, at_m, _ in zip(*network.kilometres.find_intervals(lines, km, km), strict=True):
        name = network.track_id[line]
        # Both intervals that meet at a kilometre post contain its label.
        is_repeat = any(name == other and abs(at_m - other_m) < _COINCIDENCE_TOLERANCE_M for other, other_m in matches)
        if not is_repeat and _find_segment(survey, "track_id", name, at_m) is not None:
            matches.append((name, float(at_m)))
    if not matches:
        labels = segments[["km_from", "km_to"]].stack().dropna()
        fix = f"Give --km between {labels.min():.3f} and {labels.max():.3f}." if len(labels) else "Give --at in metres."
        raise InputError(survey.directory, f"has no surveyed track at km {km:g}.", fix)
    tracks = pd.Series([name for name, _ in matches])
    if tracks.nunique() > 1:
        fix = f"Give --track one of: {_format_names(tracks)}."
        raise InputError(survey.directory, f"has several tracks at km {km:g}.", fix)
    if len(matches) > 1:
        cause = f"has km {km:g} {len(matches)} times on track {str(tracks[0])!r}, because its kilometres overlap."
        choices = " or ".join(f"--at {at_m:.1f}" for _, at_m in matches)
        raise InputError(survey.directory, cause, f"Give --track with {choices}, in true metres.")
    return matches[0]


def _parse_kilometre(label: float | str) -> float:
    km, has_metres, metres = str(label).replace(",", ".").partition("+")
    try:
        return float(km) + math.copysign(float(metres) if has_metres else 0, float(km)) / 1000
    except ValueError:
        raise InputError("--km", f"is {label!r}, which is not a kilometre.", "Write 12.45 or 12+450.") from None


def _select_positions(survey: Survey, run: str | None, track: str | None) -> pd.DataFrame:
    positions: pd.DataFrame = survey.positions
    if track is not None and not survey.has_centreline:
        raise InputError(survey.directory, "was surveyed without a centreline.", "Leave out --track.")
    for column, name in (("run", run), ("track_id", track)):
        if name is not None:
            positions = _filter_rows(survey, positions, column, name)
    if track is None and positions["run"].nunique() > 1:
        fix = f"Give --run one of: {_format_names(positions['run'])}."
        if survey.has_centreline:
            fix += f" Or give --track one of: {_format_names(positions['track_id'])}."
        raise InputError(survey.directory, "contains several runs.", fix)
    return positions


def _filter_rows(survey: Survey, table: pd.DataFrame, column: str, name: str) -> pd.DataFrame:
    option = column.removesuffix("_id")
    if not (is_selected := table[column] == name).any():
        fix = f"Give --{option} one of: {_format_names(table[column])}."
        raise InputError(survey.directory, f"has no position on {option} {name!r}.", fix)
    return table[is_selected]


def _find_segment(survey: Survey, column: str, name: str, at_m: float) -> pd.Series | None:
    segments = survey.segments
    matches = segments[(segments[column] == name) & (segments["from_m"] <= at_m) & (at_m <= segments["to_m"])]
    return matches.iloc[-1] if len(matches) else None


def _find_run_segment(survey: Survey, positions: pd.DataFrame, distance_m: float) -> pd.Series | None:
    """Return the segment at `distance_m` of the run of `positions`, which may lie on a track of the centreline."""
    segment = _find_segment(survey, "run", positions["run"].iloc[0], distance_m)
    if segment is not None or not survey.has_centreline:
        return segment
    following = np.searchsorted(positions["distance_m"], distance_m)
    neighbours = positions.iloc[max(following - 1, 0) : following + 1]
    nearest = neighbours.iloc[(neighbours["distance_m"] - distance_m).abs().argmin()]
    neighbours = neighbours[neighbours["track_id"] == nearest["track_id"]]
    if neighbours.empty:
        return None
    track_m = float(np.interp(distance_m, neighbours["distance_m"], neighbours["track_m"]))
    return _find_segment(survey, "track_id", nearest["track_id"], track_m)


def _format_names(column: pd.Series) -> str:
    names = column.dropna().unique().tolist()
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (", ..." if len(names) > _MAX_LISTED_NAMES else "")
