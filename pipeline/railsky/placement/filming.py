"""The balises that rest on geodata alone, and the segments where filming would change or confirm the plan."""

from enum import StrEnum

import numpy as np
import pandas as pd

from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray
from railsky.core.intervals import has_overlap, merge_intervals
from railsky.rating.segments.evidence import EvidenceSource

_MIN_RECOVERABLE_AVAILABILITY = 0.8  # geodata takes crowns and roofs as solid, so a camera may find more sky


class FilmingReason(StrEnum):
    """Why a segment that only geodata covers is worth filming. A planner reads the values."""

    UNKNOWN = "the geodata gives no rating"
    BALISE = "a provisional virtual balise rests on it"
    NEAR_LIMIT = "close to suitable, and geodata errs on the safe side"


def mark_provisional_plan(segments: pd.DataFrame, balises: pd.DataFrame, recipe: Recipe) -> None:
    """Add `provisional` to the layer `balises`, and `filming_reason` to the layer `segments`.

    A balise rests on the track within the alert limit and, if it is virtual, on its shortest approach.
    """
    is_provisional, supports_balise = np.zeros(len(balises), bool), np.zeros(len(segments), bool)
    is_geodata = (segments["evidence"] == EvidenceSource.GEODATA).to_numpy(bool)
    if is_geodata.any() and len(balises):
        key = "track_id" if "track_id" in segments else "run"
        rows_by_line = segments.groupby(key).indices
        for line, balise_rows in balises.groupby(key).indices.items():
            rows = np.asarray(rows_by_line.get(line, []), int)
            if len(rows := rows[is_geodata[rows]]):
                marks = _match_line(segments.iloc[rows], balises.iloc[balise_rows], recipe)
                is_provisional[balise_rows], supports_balise[rows] = marks
    balises["provisional"] = is_provisional
    is_near_limit = (segments["rating"] != "suitable") & (segments["availability"] >= _MIN_RECOVERABLE_AVAILABILITY)
    reasons = np.select([segments["rating"] == "unknown", supports_balise, is_near_limit], list(FilmingReason), "")
    segments["filming_reason"] = pd.Series(reasons, segments.index, dtype="str").where(is_geodata & (reasons != ""))


def _match_line(segments: pd.DataFrame, balises: pd.DataFrame, recipe: Recipe) -> tuple[BoolArray, BoolArray]:
    """Return which `balises` rest on `segments`, and on which of those a virtual one rests; all are on one line."""
    limit_m, at_m = recipe.solution.alert_limit_m, balises["at_m"].to_numpy(float)
    is_virtual, direction = (balises["kind"] == "virtual").to_numpy(), balises["direction"].to_numpy()
    approach_m = is_virtual * recipe.balises.recovery_min_s * segments["line_speed_kmh"].max() / 3.6
    start_m = at_m - np.maximum(limit_m, approach_m * (direction != "reverse"))
    end_m = at_m + np.maximum(limit_m, approach_m * (direction != "forward"))
    from_m, to_m = segments["from_m"].to_numpy(float), segments["to_m"].to_numpy(float)
    return (
        has_overlap(start_m, end_m, *merge_intervals(from_m, to_m)),
        has_overlap(from_m, to_m, *merge_intervals(start_m[is_virtual], end_m[is_virtual])),
    )
