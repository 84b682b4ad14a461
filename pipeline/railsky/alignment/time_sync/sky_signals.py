"""Clock evidence from outside a run's video: its receiver's C/N0 and lost fixes, and other runs on the same track."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from railsky.alignment.geodata_check import read_ecef_m
from railsky.alignment.stored_bounds import StoredBounds, read_bounds
from railsky.alignment.time_sync.signal_fit import SignalSource, SkySignal, bound_clock_by_signal, combine_clock_bounds
from railsky.core.arrays import FloatArray, IntArray
from railsky.core.diagnostics import Finding
from railsky.core.quality_flags import POSE_FLAGS, QualityFlag
from railsky.store.records import read_stored_observations
from railsky.store.run import StoredRun
from railsky.store.schema import Array

_STRONG_DBHZ = 35.0
_CN0_LAG_S = 1.0  # C/N0 is an average, and tracking resumes late
_FIX_LAG_S = 3.0  # a receiver coasts before it reports a lost fix; a slow recovery widens the correlation peak itself
_MATCH_RADIUS_M = 6.0  # includes the adjacent track, which passes under the same bridges


@dataclass(frozen=True, eq=False)
class SkyProfile:
    """The open sky along one stored run. Arrays have shape (position,)."""

    run: StoredRun
    sky_fraction: FloatArray
    flags: IntArray  # `QualityFlag` bits

    @cached_property
    def ecef_m(self) -> FloatArray:
        """The stated locations on the ellipsoid, shape (position, 3)."""
        return read_ecef_m(self.run)

    @cached_property
    def location_error_m(self) -> FloatArray:
        """How far each mask may be from its stated location; infinite without a visual bound on the clock."""
        bounds, speed_m_s = read_bounds(self.run), np.maximum(self.run.read(Array.SPEED_M_S), 1e-3)
        return np.asarray(bounds.reach_m + np.abs(bounds.clock_error_s).max(axis=0) * speed_m_s)


def apply_sky_signals(
    bounds: StoredBounds, profile: SkyProfile, other_profiles: Sequence[SkyProfile]
) -> tuple[StoredBounds, tuple[Finding, ...]]:
    """Return `bounds` with the clock bounds that the signals supply or contradict, and notes on both."""
    signals = [*_read_receiver_signals(profile), *_read_other_run_signals(profile, other_profiles)]
    time_gps_s, error_s = profile.run.read(Array.TIME_GPS_S), bounds.clock_error_s.copy()
    # A pose fault does not change how much sky a frame shows.
    sky_fraction = np.where(profile.flags & ~np.uint16(POSE_FLAGS) == 0, profile.sky_fraction, np.nan)
    messages = []
    for index in np.unique(bounds.video_index):
        rows = bounds.video_index == index
        by_signal_s = [bound_clock_by_signal(time_gps_s[rows], sky_fraction[rows], signal) for signal in signals]
        error_s[:, rows], is_contradicted = combine_clock_bounds(error_s[:, rows], by_signal_s)
        changed = rows & (error_s != bounds.clock_error_s).any(axis=0)
        if not changed.any():
            continue
        used = dict.fromkeys(s.source for s, x in zip(signals, by_signal_s, strict=True) if np.isfinite(x).any())
        sources = " and ".join(used)
        effect = "contradict the clock of" if is_contradicted else "time"
        fix = " Frames were probably lost without a gap in the timestamps; give frame_times, or cut the video there."
        messages.append(
            f"{sources[0].upper()}{sources[1:]} {effect} {changed.sum():,} positions of video {index + 1}: their true "
            f"time is the stated one plus {error_s[0, changed].min():+.1f} to {error_s[1, changed].max():+.1f} s."
            + fix
            * is_contradicted
        )
    return replace(bounds, clock_error_s=error_s), tuple(Finding("clock offset", "note", text) for text in messages)


def _read_receiver_signals(profile: SkyProfile) -> Iterator[SkySignal]:
    observations = read_stored_observations(profile.run)
    if observations and len(epochs_s := observations.time_gps_s) > 1:
        strong_count = np.sum(observations.cn0_dbhz >= _STRONG_DBHZ, axis=1).astype(float)
        lag_s = _CN0_LAG_S + np.median(np.diff(epochs_s))
        yield SkySignal(SignalSource.CN0, epochs_s, strong_count, np.full(len(epochs_s), lag_s))
    has_fix = profile.flags & (QualityFlag.POSE_FIX | QualityFlag.POSE_GAP).value == 0
    if not has_fix.all():
        time_gps_s = profile.run.read(Array.TIME_GPS_S)
        yield SkySignal(SignalSource.FIX, time_gps_s, has_fix.astype(float), np.full(len(has_fix), _FIX_LAG_S))


def _read_other_run_signals(profile: SkyProfile, other_profiles: Sequence[SkyProfile]) -> Iterator[SkySignal]:
    """Yield the sky that each other camera run saw at this run's logged locations."""
    for other in (other for other in other_profiles if other.run.has(Array.CAMERA_FROM_ENU)):
        # A lost fix is normal under the blockages that are matched.
        usable = (other.flags & ~np.uint16(QualityFlag.POSE_FIX) == 0) & np.isfinite(other.location_error_m)
        distance_m, nearest = KDTree(other.ecef_m[usable]).query(profile.ecef_m, distance_upper_bound=_MATCH_RADIUS_M)
        if np.isfinite(distance_m).any():
            # KDTree gives an unmatched point the index one past the end.
            values = np.append(other.sky_fraction[usable], np.nan)[nearest]
            error_m = np.append(other.location_error_m[usable], 0)[nearest] + _MATCH_RADIUS_M
            uncertainty_s = error_m / np.maximum(profile.run.read(Array.SPEED_M_S), 0.1)
            yield SkySignal(SignalSource.OTHER_RUN, profile.run.read(Array.TIME_GPS_S), values, uncertainty_s)
