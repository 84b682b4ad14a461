"""Per-segment metrics, aggregated from the positions in and near each segment."""

import numpy as np
import pandas as pd

from railsky.core.arrays import FloatArray, IntArray

_MIN_COLUMNS = ("availability", "worst_day_availability", "los_min", "los_median", "sky_fraction", "n_sbas")
_MAX_COLUMNS = ("pdop_p95", "protection_level_p95_m")
_COUNTS = ("n_los_min", "n_nlos_max", "n_no_fix", "los_min", "n_sbas")


def get_floats(table: pd.DataFrame, column: str) -> FloatArray:
    """Return a column as floats, with NaN for NULL."""
    return table[column].to_numpy(dtype=float, na_value=np.nan)


def compute_segment_metrics(
    positions: pd.DataFrame, count: int, segment: IntArray, row: IntArray, own_segment: IntArray, own_row: IntArray
) -> pd.DataFrame:
    """Return a row of metrics for each of `count` segments.

    Worst values are taken over the index pairs (`segment`, `row`) of positions within reach. Counts and means are taken
    over the pairs (`own_segment`, `own_row`) of positions inside a segment.
    """

    def reduce_segments(ufunc: np.ufunc, values: FloatArray) -> FloatArray:
        result = np.full(count, np.nan)
        ufunc.at(result, segment, values[row])
        return result

    def sum_segments(values: np.ndarray) -> FloatArray:
        return np.bincount(own_segment, weights=values[own_row], minlength=count).astype(float)

    def fill_unsolved(column: str, evaluated: np.ndarray) -> FloatArray:
        values = get_floats(positions, column)
        return np.where(evaluated & np.isnan(values), np.inf, values)

    n_los = get_floats(positions, "n_los")
    has_orbits = np.isfinite(n_los)
    pdop = fill_unsolved("pdop", has_orbits)
    evaluated = sum_segments(has_orbits)
    evaluated[evaluated == 0] = np.nan
    dates = positions["date"] if "date" in positions else positions["time_utc"].dt.tz_localize(None)
    day = dates.to_numpy("datetime64[D]").astype(float)
    n_runs, disagreement = _compare_runs(positions, count, segment, row)
    metrics = pd.DataFrame(
        {
            "n_positions": np.bincount(own_segment, minlength=count),
            "n_los_min": reduce_segments(np.fmin, n_los),
            "n_los_mean": sum_segments(np.nan_to_num(n_los)) / evaluated,
            "n_nlos_max": reduce_segments(np.fmax, get_floats(positions, "n_nlos")),
            "pdop_max": reduce_segments(np.fmax, pdop),
            "hdop_max": reduce_segments(np.fmax, fill_unsolved("hdop", has_orbits)),
            "n_no_fix": np.where(np.isnan(evaluated), np.nan, sum_segments(np.isinf(pdop))),
            **{column: reduce_segments(np.fmin, get_floats(positions, column)) for column in _MIN_COLUMNS},
            **{column: reduce_segments(np.fmax, fill_unsolved(column, np.array(True))) for column in _MAX_COLUMNS},
            "n_runs": n_runs,
            "first_date": _format_dates(reduce_segments(np.fmin, day)),
            "last_date": _format_dates(reduce_segments(np.fmax, day)),
            "disagreement": disagreement,
        }
    )
    return metrics.astype(dict.fromkeys(_COUNTS, "Int64"))


def _compare_runs(positions: pd.DataFrame, count: int, segment: IntArray, row: IntArray) -> tuple[IntArray, FloatArray]:
    """Return, per segment, the run count and the range of the runs' worst availabilities (NaN for a single run)."""
    run, names = pd.factorize(positions["run"])
    pair, pairs = pd.factorize(segment * len(names) + run[row])
    worst = np.full(len(pairs), np.inf)
    np.minimum.at(worst, pair, get_floats(positions, "availability")[row])
    by_segment = pd.Series(worst).groupby(pairs // max(len(names), 1))
    n_runs = by_segment.size().reindex(range(count), fill_value=0).to_numpy()
    spread = (by_segment.max() - by_segment.min()).reindex(range(count)).to_numpy()
    return n_runs, np.where(n_runs > 1, spread, np.nan)


def _format_dates(day: FloatArray) -> pd.Series:
    days, day_index = np.unique(day, return_inverse=True)
    return pd.Series(pd.to_datetime(days, unit="D").strftime("%Y-%m-%d")[day_index], dtype="str")
