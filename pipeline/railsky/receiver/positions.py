"""Transfers sightlines from a survey's positions to the receiver's epochs, and the epochs' verdicts back."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from railsky.core.arrays import BoolArray, FloatArray
from railsky.receiver.cn0.epochs import find_nearest_index
from railsky.receiver.code_minus_carrier import compute_interval_s
from railsky.receiver.residuals import RangeResiduals
from railsky.receiver.validation import Sightlines

_MAX_POSITION_GAP_M = 5.0
_MAX_EPOCH_REACH_S = 30.0
# From the least to the most severe: the best rating that the epoch allows, and why.
_VERDICTS = (
    (None, ""),
    ("marginal", "reflected signals: a satellite in clear sky had a range error beyond the error model"),
    ("marginal", "reflected signals: with all tracked satellites the position error exceeded its protection level"),
    ("marginal", "the measured position error exceeded its protection level"),
    (
        "unsuitable",
        "reflected signals: with all tracked satellites the position error exceeded the alert limit unnoticed",
    ),
    ("unsuitable", "the measured position error exceeded its protection level and the alert limit"),
)


def interpolate_sightlines(
    residuals: RangeResiduals,
    time_gps_s: FloatArray,
    distance_m: FloatArray,
    satellites: Sequence[str],
    at_positions: Sightlines,
) -> Sightlines:
    """Return the classes on which the positions before and after each epoch agree.

    `at_positions` has the shape (position, `satellites`), and neither class where a position has no valid mask.
    """
    following = time_gps_s.searchsorted(residuals.time_gps_s)
    before, after = np.clip([following - 1, following], 0, len(time_gps_s) - 1)
    is_covered = (before < after) & (distance_m[after] - distance_m[before] <= _MAX_POSITION_GAP_M)
    columns = pd.Index(satellites).get_indexer(pd.Index(residuals.satellites))
    is_known = is_covered[:, None] & (columns >= 0)
    return Sightlines(*(is_known & (each[before] & each[after])[:, columns] for each in at_positions))


def apply_epoch_verdicts(
    positions: pd.DataFrame, epochs: pd.DataFrame, epoch_gps_s: FloatArray, time_gps_s: FloatArray, alert_limit_m: float
) -> tuple[pd.DataFrame, str]:
    """Return `positions` with the measured errors and with `signal_rating` lowered by `epochs`, and a summary.

    An epoch's verdict holds as far as the neighbouring epochs, since what lies between was not measured.
    """
    severity = np.zeros(len(epochs), int)
    severity[epochs["n_range_faults"] > 0] = 1
    for prefix, misleading, hazardous in (("all_tracked_", 2, 4), ("", 3, 5)):
        is_hazardous = epochs[f"{prefix}along_track_error_m"].abs() > alert_limit_m
        severity = np.maximum(severity, epochs[f"{prefix}misleading"] * np.where(is_hazardous, hazardous, misleading))
    severity = np.asarray(severity)

    reach_s = min(compute_interval_s(epoch_gps_s), _MAX_EPOCH_REACH_S)
    # At a standstill no frame is used, so the range starts at the position in which the train then stands.
    last_before = np.maximum(time_gps_s.searchsorted(epoch_gps_s, "right") - 1, 0)
    starts = np.minimum(time_gps_s.searchsorted(epoch_gps_s - reach_s), last_before)
    stops = np.maximum(time_gps_s.searchsorted(epoch_gps_s + reach_s), last_before + 1)
    is_inside = (epoch_gps_s > time_gps_s[0] - reach_s) & (epoch_gps_s < time_gps_s[-1] + reach_s)
    worst = np.zeros(len(time_gps_s), int)
    for level in range(1, len(_VERDICTS)):
        is_flagged = is_inside & (severity == level)
        worst[_cover_ranges(starts[is_flagged], stops[is_flagged], len(worst))] = level

    nearest = find_nearest_index(epoch_gps_s, time_gps_s)
    is_measured = np.abs(epoch_gps_s[nearest] - time_gps_s) <= reach_s
    ratings, reasons = np.array(_VERDICTS, object).T
    names = ("along_track_error_m", "protection_level_m", "all_tracked_along_track_error_m")
    errors = {name: np.where(is_measured, epochs[name].to_numpy()[nearest], np.nan) for name in names}
    positions = positions.assign(**errors)
    rank = pd.Index(["marginal", "unknown", "unsuitable"]).get_indexer
    is_worse = rank(pd.Index(ratings[worst])) > rank(pd.Index(positions["signal_rating"]))
    for column, values in (("signal_rating", ratings), ("signal_reason", reasons)):
        positions[column] = positions[column].astype(object).mask(is_worse, pd.Series(values[worst], positions.index))
    return positions, _summarise_epochs(epochs[is_inside], int(np.count_nonzero(worst)))


def _summarise_epochs(epochs: pd.DataFrame, lowered_count: int) -> str:
    sentences = [f"The receiver's ranges cover {len(epochs):,} epochs."]
    for prefix, solution in (
        ("", "With line-of-sight satellites only"),
        ("all_tracked_", "With all tracked satellites"),
    ):
        if len(error_m := epochs[f"{prefix}along_track_error_m"].abs().dropna()):
            misleading_count = epochs[f"{prefix}misleading"].sum()
            sentences.append(
                f"{solution}{' and fault exclusion' * bool(prefix)}, 95 % of the along-track errors are within "
                f"{error_m.quantile(0.95):.1f} m, and {misleading_count:,} exceed their protection level."
            )
    if fault_count := (epochs["n_range_faults"] > 0).sum():
        sentences.append(f"In {fault_count:,} epochs a satellite in clear sky had a range error beyond the model.")
    if lowered_count:
        sentences.append(f"{lowered_count:,} positions therefore cannot be suitable.")
    return " ".join(sentences)


def _cover_ranges(starts: np.ndarray, stops: np.ndarray, length: int) -> BoolArray:
    """Return which of `length` indices lie in any of the half-open ranges."""
    steps = np.bincount(starts, minlength=length + 1) - np.bincount(stops, minlength=length + 1)
    return np.cumsum(steps)[:length] > 0
