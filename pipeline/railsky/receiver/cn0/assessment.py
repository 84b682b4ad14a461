"""Detects interference by comparing sky masks with measured C/N0. This can only lower a rating."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.gnss.observations import Observations
from railsky.receiver.cn0.epochs import EpochTable, build_epoch_table, find_nearest_index, is_logging
from railsky.receiver.cn0.reference_curve import compute_row_medians, estimate_open_sky_cn0_dbhz

# Deficits against the open-sky curve: of one satellite, and of the median of all LOS satellites.
_WEAK_DB = 8.0
_INTERFERENCE_END_DB, _INTERFERENCE_DB, _STRONG_INTERFERENCE_DB = 3.0, 5.0, 10.0
_MIN_SATELLITE_COUNT = 3  # LOS satellites needed to classify an epoch
_MIN_WEAK_FRACTION = 1 / 3
_MIN_TRACKED_EPOCHS = 3
_MAX_STATE_AGE_S = 60.0
_MAX_METRIC_AGE_S = 5.0


class _SignalState(IntEnum):
    """Ordered by severity."""

    NONE = 0
    CLEAN = 1
    WEAK = 2
    INTERFERENCE = 3
    MISSING = 4
    STRONG_INTERFERENCE = 5
    LOST = 6


_RATING_BY_STATE = {
    _SignalState.WEAK: ("marginal", "several satellites weak or lost although the sky is clear"),
    _SignalState.INTERFERENCE: ("marginal", "interference: all satellites weaker than under open sky"),
    _SignalState.MISSING: (
        "unknown",
        "the receiver logged nothing although the sky is clear: interference or a logging gap",
    ),
    _SignalState.STRONG_INTERFERENCE: (
        "unsuitable",
        "strong interference: all satellites far weaker than under open sky",
    ),
    _SignalState.LOST: ("unsuitable", "most satellites lost although the sky is clear: interference is likely"),
}


@dataclass(frozen=True)
class SignalAssessment:
    """The result of `assess_signal`."""

    columns: dict[str, np.ndarray]  # per position; metrics are NaN where the signal was not assessed
    agreement: dict[str, float]  # over the run; NaN where nothing could be compared


def assess_signal(
    observations: Observations,
    time_gps_s: FloatArray,
    satellites: Sequence[str],
    elevation_deg: FloatArray,
    los: BoolArray,
    valid: BoolArray,
) -> SignalAssessment:
    """Classify the signal at each position of one run.

    `time_gps_s` (ascending) and `valid` have shape (position,). `elevation_deg` (NaN below the elevation mask) and
    `los` have shape (position, satellite), in the order of `satellites`.
    """
    metrics = {
        name: np.full(len(time_gps_s), np.nan) for name in ("n_tracked", "n_reflected", "n_weak", "cn0_deficit_db")
    }
    states = np.zeros(len(time_gps_s), int)
    agreement = _compute_agreement(*np.zeros((4, 0), bool))
    common_systems = {name[0] for name in satellites} & {name[0] for name in observations.satellites}
    if common_systems and len(time_gps_s) and len(observations.time_gps_s):
        epochs = build_epoch_table(observations, time_gps_s, satellites, elevation_deg, los, valid)
        if epochs.cn0_dbhz.size:
            by_epoch, epoch_states, agreement = _classify_epochs(epochs, common_systems)
            covered = valid & is_logging(observations, time_gps_s, min(epochs.interval_s, 1.0))
            nearest = find_nearest_index(epochs.time_gps_s, time_gps_s)
            near = covered & (np.abs(epochs.time_gps_s[nearest] - time_gps_s) <= _MAX_METRIC_AGE_S)
            metrics = {
                name: np.where(near & ~epochs.is_missing[nearest], by_epoch[name][nearest], np.nan) for name in metrics
            }
            in_view = covered & (los.sum(axis=1) >= _MIN_SATELLITE_COUNT)
            states = np.where(
                in_view, _select_worse_neighbour(epochs.time_gps_s, epoch_states, time_gps_s), _SignalState.NONE
            )

    ratings, reasons = np.array([_RATING_BY_STATE.get(state, (None, "")) for state in _SignalState], object).T
    valid_count = max(int(valid.sum()), 1)
    agreement["assessed_share"] = float(np.isfinite(metrics["n_tracked"]).sum() / valid_count)
    agreement["lowered_share"] = float((states > _SignalState.CLEAN).sum() / valid_count)
    return SignalAssessment(metrics | {"signal_rating": ratings[states], "signal_reason": reasons[states]}, agreement)


def _classify_epochs(
    epochs: EpochTable, observed_systems: set[str]
) -> tuple[dict[str, FloatArray], IntArray, dict[str, float]]:
    tracked = np.isfinite(epochs.cn0_dbhz) & (epochs.elevation_deg > 0)
    expected = _find_expected_satellites(epochs, tracked, observed_systems)
    is_reference = epochs.clear & ~epochs.is_reacquiring & (expected | tracked)
    measured_dbhz = np.where(is_reference, epochs.cn0_dbhz, np.nan)
    curve_dbhz = estimate_open_sky_cn0_dbhz(measured_dbhz, epochs.elevation_deg, epochs.systems)
    deficit_db = curve_dbhz - measured_dbhz
    lost = is_reference & ~tracked
    reference_count, n_weak = is_reference.sum(axis=1), (lost | (deficit_db >= _WEAK_DB)).sum(axis=1)
    median_deficit_db = compute_row_medians(np.where(lost, np.inf, deficit_db))

    is_classified = reference_count >= _MIN_SATELLITE_COUNT
    conditions = {
        _SignalState.NONE: ~is_classified,
        _SignalState.MISSING: epochs.is_missing,
        _SignalState.LOST: np.isinf(median_deficit_db),
        _SignalState.STRONG_INTERFERENCE: median_deficit_db >= _STRONG_INTERFERENCE_DB,
        _SignalState.INTERFERENCE: _apply_hysteresis(
            median_deficit_db >= _INTERFERENCE_END_DB, is_classified & (median_deficit_db >= _INTERFERENCE_DB)
        ),
        _SignalState.WEAK: n_weak >= np.maximum(_MIN_WEAK_FRACTION * reference_count, _MIN_SATELLITE_COUNT),
    }
    states = np.select(list(conditions.values()), list(conditions), _SignalState.CLEAN)
    metrics: dict[str, np.ndarray] = {
        "n_tracked": tracked.sum(axis=1),
        "n_reflected": (tracked & epochs.blocked).sum(axis=1),
        "n_weak": n_weak,
        "cn0_deficit_db": compute_row_medians(deficit_db),
    }
    is_logged = ~epochs.is_missing[:, None]
    strong = curve_dbhz - epochs.cn0_dbhz < _WEAK_DB
    return (
        metrics,
        states,
        _compute_agreement(is_reference & is_logged, epochs.blocked & expected & is_logged, tracked, strong),
    )


def _find_expected_satellites(epochs: EpochTable, tracked: BoolArray, observed_systems: set[str]) -> BoolArray:
    """Return where a satellite should be tracked: it is tracked at other epochs, and others are at its elevation."""
    if not tracked.any():
        return np.broadcast_to(np.isin(epochs.systems, list(observed_systems)), tracked.shape)
    counts = tracked.sum(axis=0)
    known = counts >= min(_MIN_TRACKED_EPOCHS, int(counts.max()))
    return np.asarray(known & (epochs.elevation_deg >= epochs.elevation_deg[tracked].min() - 1))


def _apply_hysteresis(above_low: BoolArray, above_high: BoolArray) -> BoolArray:
    """Return the runs of `above_low` that contain an epoch of `above_high`, so that noise does not split them."""
    run_index = np.cumsum(~above_low)
    return above_low & np.isin(run_index, run_index[above_high])


def _select_worse_neighbour(epoch_gps_s: FloatArray, states: IntArray, time_gps_s: FloatArray) -> IntArray:
    """Return the worse of the states before and after each time, since nothing was measured between them."""
    classified_s = np.concatenate([[-np.inf], epoch_gps_s[states > _SignalState.NONE], [np.inf]])
    classified = np.pad(states[states > _SignalState.NONE], 1)
    after = classified_s.searchsorted(time_gps_s)
    sides = np.stack([after - 1, after])
    return np.where(
        np.abs(classified_s[sides] - time_gps_s) <= _MAX_STATE_AGE_S, classified[sides], _SignalState.NONE
    ).max(axis=0)


def _compute_agreement(clear: BoolArray, blocked: BoolArray, tracked: BoolArray, strong: BoolArray) -> dict[str, float]:
    def compute_fraction(part: BoolArray, whole: BoolArray) -> float:
        return float((part & whole).sum() / whole.sum()) if whole.any() else np.nan

    return {
        "compared": float((clear | blocked).sum()),
        "agreement": compute_fraction(clear == strong, clear | blocked),
        "clear_strong": compute_fraction(strong, clear),
        "clear_lost": compute_fraction(~tracked, clear),
        "blocked_tracked": compute_fraction(tracked, blocked),
        "blocked_strong": compute_fraction(strong, blocked),
    }
