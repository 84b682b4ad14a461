"""The height of the rail from the surface along a route, under a gradient limit.

Profiles have one sample per metre, and NaN where there is no data. A *run* is a section of the profile that is
smooth enough to be track. The rail follows the runs that are not the top of a bridge, a roof or a tunnel.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from railsky.core.arrays import BoolArray, FloatArray

_MIN_RUN_SAMPLES = 12
_MAX_BRIDGED_GAP_SAMPLES = 8
_MAX_STEP_M = 0.5
_NOISE_M = 0.4
_LONG_BASELINE = 40
_LEVEL_TOLERANCE_M = 1.5
_MIN_COVER_M = 4.5  # no structure over a track has a lower top
_PORTAL_SAMPLES = 150
_MAX_VIADUCT_SAMPLES = 3000

type Run = tuple[int, int]  # first sample, and one past the last


@dataclass(frozen=True, eq=False)
class SurfaceProfile:
    """Heights in metres within about 1.5 m of each position."""

    low_m: FloatArray  # the lower quartile
    high_m: FloatArray  # the upper quartile
    is_bare_earth: BoolArray  # from a terrain model, which may omit bridge decks

    def select(self, rows: slice) -> SurfaceProfile:
        return SurfaceProfile(self.low_m[rows], self.high_m[rows], self.is_bare_earth[rows])


def derive_rail_height(profile: SurfaceProfile, max_gradient: float) -> tuple[FloatArray, BoolArray]:
    """Return the rail's height in metres, and where it lies on the surface rather than being interpolated.

    `max_gradient` is a ratio. The height is NaN throughout if no part of the profile can be track.
    """
    surface_m = _fuse_deck_and_ground(profile, max_gradient)
    runs = _find_runs(surface_m, max_gradient)
    # Steeper than any run, so that no run lies above its own envelope.
    slope = max_gradient + _NOISE_M / _LONG_BASELINE
    runs = _drop_valley_floors(runs, surface_m, profile.is_bare_earth, slope)
    envelope_m = _compute_lower_envelope(np.where(_mark_runs(runs, len(surface_m)), surface_m, np.inf), slope)
    runs = [(a, b) for a, b in runs if (surface_m[a:b] - envelope_m[a:b]).max() < _LEVEL_TOLERANCE_M]
    count = len(surface_m)
    forward = _mark_runs(_drop_runs_over_tunnels(runs, surface_m), count)
    mirrored = [(count - stop, count - start) for start, stop in reversed(runs)]
    on_surface = forward & _mark_runs(_drop_runs_over_tunnels(mirrored, surface_m[::-1]), count)[::-1]
    if not on_surface.any():
        return np.full(count, np.nan), on_surface
    rail_m = np.interp(np.arange(count), np.flatnonzero(on_surface), surface_m[on_surface])
    # A rail that is too high overestimates the sky: keep it under a surface model that sags below the interpolation.
    sag_m = np.where(profile.is_bare_earth | np.isnan(surface_m), 0, rail_m - surface_m)
    return rail_m - np.clip(sag_m, 0, _LEVEL_TOLERANCE_M), on_surface


def _fuse_deck_and_ground(profile: SurfaceProfile, max_gradient: float) -> FloatArray:
    """Return the low surface, except on viaducts, under which a point cloud also has ground returns."""
    low_m, high_m = _filter_profile(profile.low_m), _filter_profile(profile.high_m)
    gap_m = high_m - low_m
    for start, stop in _find_runs(high_m, max_gradient):
        # A deck continues the track's surface; a wire, a girder or a roof never meets it.
        if (gap_m[start:stop] < _NOISE_M).sum() >= _MIN_RUN_SAMPLES and gap_m[start:stop].max() > 3:
            low_m[start:stop] = np.where(gap_m[start:stop] < _MAX_STEP_M, low_m[start:stop], high_m[start:stop])
    return low_m


def _filter_profile(heights_m: FloatArray) -> FloatArray:
    is_known = np.isfinite(heights_m)
    if not is_known.any():
        return heights_m.astype(float)
    distance, (nearest,) = ndimage.distance_transform_edt(~is_known, return_indices=True)
    filtered_m = ndimage.median_filter(heights_m[nearest].astype(float), 9, mode="nearest")
    return np.where(distance <= _MAX_BRIDGED_GAP_SAMPLES / 2, filtered_m, np.nan)


def _find_runs(heights_m: FloatArray, max_gradient: float) -> list[Run]:
    is_break = ~(np.abs(np.diff(heights_m)) <= _MAX_STEP_M + max_gradient)
    for baseline in (_LONG_BASELINE, 10):
        # A slope breaks a run along the whole baseline, unless a sharper break within it explains the rise.
        breaks_before = np.concatenate([[0], np.cumsum(is_break)])
        is_steep = np.abs(heights_m[baseline:] - heights_m[:-baseline]) > max_gradient * baseline + _NOISE_M
        starts = np.flatnonzero(is_steep & (breaks_before[baseline:] == breaks_before[:-baseline]))
        is_break[starts[:, None] + np.arange(baseline)] = True
    edges = [0, *(np.flatnonzero(is_break) + 1).tolist(), len(heights_m)]
    min_count = min(_MIN_RUN_SAMPLES, len(heights_m))
    return [(a, b) for a, b in pairwise(edges) if b - a >= min_count and np.isfinite(heights_m[a])]


def _mark_runs(runs: list[Run], count: int) -> BoolArray:
    is_marked = np.zeros(count, bool)
    for start, stop in runs:
        is_marked[start:stop] = True
    return is_marked


def _compute_lower_envelope(heights_m: FloatArray, slope: float) -> FloatArray:
    """Return the highest profile under `heights_m` that is nowhere steeper than `slope`."""
    ramp_m = slope * np.arange(len(heights_m))
    forward_m = np.minimum.accumulate(heights_m - ramp_m) + ramp_m
    return np.minimum(forward_m, np.minimum.accumulate((heights_m + ramp_m)[::-1])[::-1] - ramp_m)


def _drop_valley_floors(runs: list[Run], surface_m: FloatArray, is_bare_earth: BoolArray, slope: float) -> list[Run]:
    """Drop the runs of a terrain model that lie too far below a longer run on each side: a viaduct spans them."""
    starts, stops = np.reshape(runs, (-1, 2)).astype(int).T

    def is_valley_floor(start: int, stop: int) -> bool:
        lowest = start + int(surface_m[start:stop].argmin())
        ends = np.where(stops <= start, stops - 1, starts)
        distances = np.abs(ends - lowest)
        is_higher = surface_m[ends] - surface_m[lowest] > slope * distances + _LEVEL_TOLERANCE_M
        is_approach = is_higher & (stops - starts > stop - start) & (distances < _MAX_VIADUCT_SAMPLES)
        return bool(is_approach[stops <= start].any() and is_approach[starts >= stop].any())

    return [(a, b) for a, b in runs if not (is_bare_earth[a:b].mean() > 0.5 and is_valley_floor(a, b))]


def _drop_runs_over_tunnels(runs: list[Run], surface_m: FloatArray) -> list[Run]:
    """Drop the runs between an entrance portal and the next exit portal.

    Over a long tunnel the gradient limit alone would allow the rail to climb to a field or a street.
    """
    kept = runs[:1]
    for start, stop in runs[1:]:
        last = kept[-1][1] - 1
        cover_m = surface_m[last + 1 : start]
        is_covered = cover_m[:_PORTAL_SAMPLES] > surface_m[last] + _MIN_COVER_M
        is_in_tunnel = len(cover_m) > _PORTAL_SAMPLES and is_covered.mean() > 0.6
        has_climbed = surface_m[start] - surface_m[last] > _LEVEL_TOLERANCE_M + 0.002 * (start - last)
        if is_in_tunnel and has_climbed:
            approach_m = cover_m[-_PORTAL_SAMPLES : -2 * _MIN_RUN_SAMPLES]
            if (approach_m <= surface_m[start] + _LEVEL_TOLERANCE_M).mean() > 0.05:
                continue
        kept.append((start, stop))
    return kept
