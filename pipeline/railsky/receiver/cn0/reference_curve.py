"""Estimates the antenna's open-sky C/N0 against elevation from the run's own observations."""

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray

# C/N0 = a level for each system - slope * (1 - sqrt(sin(elevation))), which is how GNSS antennas roll off.
_DEFAULT_SLOPE_DB, _MAX_SLOPE_DB = 18.0, 35.0
# A lower bound for any working antenna, so that jamming of a whole run does not become the reference.
_MIN_ZENITH_DBHZ = 42.0
_BEST_PERCENTILE, _UNDISTURBED_TOLERANCE_DB = 98, 4.0
_BIN_DEG = 5


def compute_row_medians(values: FloatArray) -> FloatArray:
    """Return each row's median without its NaN. Unlike `np.nanmedian`, an all-NaN row raises no warning."""
    ordered = np.sort(np.column_stack([values, np.full(len(values), np.nan, values.dtype)]), axis=1)
    count, rows = (~np.isnan(values)).sum(axis=1), np.arange(len(values))
    return (ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2


def estimate_open_sky_cn0_dbhz(clear_dbhz: FloatArray, elevation_deg: FloatArray, systems: np.ndarray) -> FloatArray:
    """Return the expected C/N0 (epoch, satellite), fitted to `clear_dbhz`: LOS measurements, NaN elsewhere.

    Only the run's best epochs count, so interference that lasts for most of it does not bias the fit.
    """
    roll_off = 1 - np.sqrt(np.sin(np.radians(np.clip(elevation_deg, 0, 90))))
    system_masks = [systems == letter for letter in np.unique(systems[np.isfinite(clear_dbhz).any(axis=0)])]
    slope_db, levels_dbhz = _DEFAULT_SLOPE_DB, []
    for _ in range(2):  # which epochs are best depends on the slope
        bins = []
        for in_system in system_masks:
            measured, system_roll_off = clear_dbhz[:, in_system], roll_off[:, in_system]
            undisturbed = _find_undisturbed_epochs(measured + slope_db * system_roll_off)
            bins.append(
                _compute_bin_medians(
                    measured[undisturbed], system_roll_off[undisturbed], elevation_deg[undisturbed][:, in_system]
                )
            )
        slope_db = _estimate_slope_db(bins)
        levels_dbhz = [float(np.median(bin_dbhz + slope_db * bin_roll_off)) for bin_roll_off, bin_dbhz in bins]

    best_dbhz = max(levels_dbhz, default=_MIN_ZENITH_DBHZ)
    zenith_dbhz = np.full(len(systems), best_dbhz, np.float32)
    for in_system, level_dbhz in zip(system_masks, levels_dbhz, strict=True):
        zenith_dbhz[in_system] = level_dbhz
    return zenith_dbhz + max(_MIN_ZENITH_DBHZ - best_dbhz, 0) - slope_db * roll_off


def _find_undisturbed_epochs(at_zenith_dbhz: FloatArray) -> BoolArray:
    count = np.isfinite(at_zenith_dbhz).sum(axis=1)
    level_dbhz = np.where(count >= min(count.max(), 2), compute_row_medians(at_zenith_dbhz), np.nan)
    return np.asarray(level_dbhz >= np.nanpercentile(level_dbhz, _BEST_PERCENTILE) - _UNDISTURBED_TOLERANCE_DB)


def _compute_bin_medians(
    cn0_dbhz: FloatArray, roll_off: FloatArray, elevation_deg: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return median roll-off and C/N0 per satellite and elevation bin, so that all satellites weigh alike."""
    rows, columns = np.nonzero(np.isfinite(cn0_dbhz))
    bin_index = columns * 100 + (elevation_deg[rows, columns] // _BIN_DEG).astype(int)
    order = np.lexsort((cn0_dbhz[rows, columns], bin_index))
    _, starts, counts = np.unique(bin_index[order], return_index=True, return_counts=True)
    middle = order[starts + counts // 2]
    return roll_off[rows[middle], columns[middle]], cn0_dbhz[rows[middle], columns[middle]]


def _estimate_slope_db(bins: list[tuple[FloatArray, FloatArray]]) -> float:
    """Return the Theil-Sen slope, pooled over the pairs of bins within each constellation."""
    slopes_db = [np.zeros(0)]
    for roll_off, cn0_dbhz in bins:
        difference = roll_off[:, None] - roll_off
        slopes_db.append((cn0_dbhz - cn0_dbhz[:, None])[difference > 0.1] / difference[difference > 0.1])
    pooled_db = np.concatenate(slopes_db)
    return float(np.clip(np.median(pooled_db), 0, _MAX_SLOPE_DB)) if len(pooled_db) >= 3 else _DEFAULT_SLOPE_DB
