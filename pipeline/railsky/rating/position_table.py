"""The table of rated positions, in which a position with a quality flag or an unverified rating is invalid."""

from collections.abc import Sequence
from typing import TypedDict, cast

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.quality_flags import QualityFlag, describe_flags
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.rating.positions import MaskRatings, PositionReason, RunRatings
from railsky.rating.replay import REPLAY_METRICS
from railsky.rating.survey_time import SurveyTimeMetrics

_MASK_METRICS = [*REPLAY_METRICS, "sky_fraction", "n_sbas"]
_SURVEY_TIME_DTYPES = {
    **dict.fromkeys(SurveyTimeMetrics.__annotations__, "float64"),
    **dict.fromkeys(("n_los", "n_nlos"), "Int64"),
    **dict.fromkeys(("los_satellites", "nlos_satellites"), "str"),
}
_MAX_ROOFED_SKY_FRACTION = 0.05
_INCOMPLETE_CHUNK_RADIUS_M = 10.0


class PositionColumns(TypedDict):
    """The columns of the table that do not depend on ratings. Arrays have shape (position,)."""

    run: str
    time_utc: pd.DatetimeIndex
    evidence: str
    date: pd.Index | str  # ISO 8601
    distance_m: FloatArray
    lat_deg: FloatArray
    lon_deg: FloatArray
    bearing_deg: FloatArray
    speed_m_s: FloatArray
    pass_index: IntArray
    reach_m: FloatArray
    unverified_reach_m: FloatArray
    has_picture: BoolArray


def clear_fix_flag_under_roofs(flags: IntArray, ratings: MaskRatings) -> IntArray:
    """Return `flags` without a sole POSE_FIX where no sky is visible: there a mask can only lower the rating."""
    is_roofed = (ratings["sky_fraction"] < _MAX_ROOFED_SKY_FRACTION) & (ratings["availability"] == 0)
    return np.where((flags == QualityFlag.POSE_FIX) & is_roofed & ~ratings["unseen"], 0, flags)


def build_position_table(
    columns: PositionColumns, ratings: RunRatings, flags: IntArray, unverified_reason: np.ndarray, has_orbits: BoolArray
) -> pd.DataFrame:
    """Return `columns` with `valid`, and with those of `MaskRatings` and `SurveyTimeMetrics`, null where flagged.

    Args:
        flags: The `QualityFlag` bits of each position.
        unverified_reason: Why a position's rating is not verified; empty if it is.
        has_orbits: Whether the orbit files cover each position's time.
    """
    table, rated = pd.DataFrame(dict(columns)), cast(dict[str, np.ndarray], ratings)
    # An unseen position stays valid: it always makes its segment unknown, which an invalid one might not.
    is_unverified = (unverified_reason != "") & ~ratings["unseen"]
    valid = (flags == 0) & ~is_unverified
    unique_flags, inverse = np.unique(flags, return_inverse=True)
    flag_reason = np.array([describe_flags(int(bits)) for bits in unique_flags], object)[inverse]
    table["valid"], table["unseen"] = valid, ratings["unseen"] & valid
    table["reason"] = np.select([is_unverified, valid], [unverified_reason, ratings["reason"]], flag_reason)

    # A low-confidence mask rates no track, but the LOS test needs only each satellite's own probability.
    has_line_of_sight = ((flags == 0) | (flags == QualityFlag.LOW_CONFIDENCE)) & has_orbits
    for name, dtype in _SURVEY_TIME_DTYPES.items():
        table[name] = pd.Series(rated.get(name), index=table.index, dtype=dtype).where(has_line_of_sight)
    return table.assign(**{name: np.where(flags == 0, rated[name], np.nan) for name in _MASK_METRICS})


def invalidate_near_incomplete_chunks(table: pd.DataFrame, is_complete: Sequence[BoolArray], recipe: Recipe) -> None:
    """Keep another run or pass from raising the rating of track whose worst evidence may have been lost.

    Modifies `table`, the positions of all runs. `is_complete` holds one array of shape (position,) per run.
    """
    if not (is_lost := ~np.concatenate(is_complete)).any():
        return
    ecef_m = convert_geodetic_to_ecef(table["lat_deg"], table["lon_deg"])
    distance_m, _ = KDTree(ecef_m[is_lost]).query(ecef_m, distance_upper_bound=_INCOMPLETE_CHUNK_RADIUS_M)
    rows = np.isfinite(distance_m) & (table["availability"].to_numpy() >= recipe.segments.marginal_from)
    invalidate_positions(table, rows, PositionReason.NEAR_INCOMPLETE_CHUNK.value)


def invalidate_positions(table: pd.DataFrame, rows: BoolArray, reason: str) -> None:
    """Mark `rows` of `table` as no evidence, in place."""
    table.loc[rows, ["valid", "unseen"]] = False
    table.loc[rows, "reason"] = reason
    table.loc[rows, _MASK_METRICS] = np.nan
