"""Applies the alignment bounds of a run to its ratings: what is not excluded counts as possible."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from railsky.alignment.bounds import MAX_VERIFIED_MOUNT_ERROR_DEG, CameraBounds
from railsky.alignment.mask_polarity import HORIZON_BAND_DEG, ZENITH_FROM_DEG, classify_polarity
from railsky.alignment.stored_bounds import StoredBounds, read_bounds
from railsky.alignment.time_sync.sky_signals import SkyProfile, apply_sky_signals
from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.diagnostics import Finding
from railsky.core.intervals import has_overlap, merge_intervals
from railsky.rating.horizon import bound_tilt_deg
from railsky.rating.positions import RunRatings, compute_grade
from railsky.rating.segments.reasons import SegmentReason
from railsky.rating.worst_case import DirectionErrors
from railsky.skymask.grid import SkyClass
from railsky.store.run import StoredRun
from railsky.store.schema import Array

_ABSORBED_FRACTION, _MAX_ABSORBED_DEG = 0.6, 3.0  # of the recipe's edge margin
# Errors are rounded up to these, so that a chunk needs few replays. Beyond the last, no position can pass.
_ERROR_STEPS_DEG = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30])
_OFFSET_SAMPLES = 17
_STRAIGHT_POSITIONS, _STRAIGHT_DEG = 51, 0.5
_POLARITY_SAMPLES = 200


class AlignmentReason(StrEnum):
    """Why a position's rating is not verified. A planner reads the values."""

    CLOCK = "no video under a clock error that is not excluded"
    POLARITY = "the sky mask video may be inverted"
    LENS = "the lens is not calibrated, and its possible error would lower the rating"
    MOUNT = "the camera's mount is unverified, and its possible error would lower the rating"
    MIRRORING = "the video may be mirrored, which would lower the rating"


@dataclass(frozen=True, eq=False)
class PositionBounds:
    """The alignment errors that are possible at each position. Arrays have shape (position,)."""

    stored: StoredBounds  # adjusted by the sky signals and by the horizon in the masks
    valid: BoolArray
    grade: IntArray  # of the nominal rating; 0 for an invalid position
    clock_reach_m: FloatArray  # the distance travelled within the clock bounds
    errors: DirectionErrors  # `error_deg` is infinite where it is too large for any position to pass
    error_reason: np.ndarray  # names the dominant error
    findings: tuple[Finding, ...]


@dataclass(frozen=True, eq=False)
class Verification:
    """The result of `verify_positions`. Arrays have shape (position,)."""

    reach_m: FloatArray
    unverified_reach_m: FloatArray  # how far a frame may be from its stated location; may be infinite
    reason: np.ndarray  # why the position's rating is not evidence; "" if it is
    findings: tuple[Finding, ...]


def bound_alignment_errors(
    run: StoredRun,
    ratings: RunRatings,
    valid: BoolArray,
    profile: SkyProfile,
    other_profiles: Sequence[SkyProfile],
    recipe: Recipe,
    geodata_error_s: FloatArray | None = None,
) -> PositionBounds:
    """Return the alignment errors of a run with a camera that its checks did not exclude.

    Args:
        valid: Shape (position,); the position has no quality flag.
        profile, other_profiles: The sky along this run and the others, which can bound a clock that frames could not.
        geodata_error_s: Shape (2, position); the clock bounds that geodata gives, likewise.
    """
    bounds = read_bounds(run)
    if geodata_error_s is not None:
        including_stated_s = np.stack([np.minimum(geodata_error_s[0], 0), np.maximum(geodata_error_s[1], 0)])
        error_s = np.where(np.isinf(bounds.clock_error_s), including_stated_s, bounds.clock_error_s)
        bounds = replace(bounds, clock_error_s=error_s)
    bounds, findings = apply_sky_signals(bounds, profile, other_profiles)
    camera = _tighten_tilt_bounds(run, bounds.camera, ratings["lowest_sky_deg"], valid, recipe)
    bounds, clock_reach_m = replace(bounds, camera=camera), _compute_clock_reach_m(run, bounds)
    grade = np.where(valid, compute_grade(ratings["availability"], recipe), 0)
    is_candidate = _find_candidates(grade, clock_reach_m)
    has_wide_clock = _find_unverified_clock(run, bounds, clock_reach_m) & is_candidate
    error_deg, reason = _compute_direction_error_deg(run, bounds, has_wide_clock, recipe)
    error_deg = np.append(_ERROR_STEPS_DEG, np.inf)[np.searchsorted(_ERROR_STEPS_DEG, error_deg)]
    yaw_error_deg = max(0, math.ceil(camera.yaw_deg - _get_absorbed_deg(recipe)))
    may_be_mirrored = not camera.mirroring_excluded
    needs_replay = is_candidate & np.isfinite(error_deg) & ((error_deg > 0) | (yaw_error_deg > 0) | may_be_mirrored)
    errors = DirectionErrors(needs_replay, error_deg, may_be_mirrored, yaw_error_deg)
    return PositionBounds(bounds, valid, grade, clock_reach_m, errors, reason, findings)


def verify_positions(
    run: StoredRun, bounds: PositionBounds, worst_availability: FloatArray, recipe: Recipe
) -> Verification:
    """Find the positions whose rating could be lower within `bounds`.

    `worst_availability` is the result of `replay_worst_case` under `bounds.errors`, shape (position,).
    """
    stored, grade, clock_reach_m = bounds.stored, bounds.grade, bounds.clock_reach_m
    distance_m, max_gap_m = run.read(Array.DISTANCE_M), recipe.segments.max_gap_m
    is_candidate = _find_candidates(grade, clock_reach_m)
    is_lower = np.isinf(bounds.errors.error_deg) | (compute_grade(worst_availability, recipe) < grade)
    reason = np.where(is_candidate & is_lower, bounds.error_reason, "").astype(object)
    if not stored.camera.inversion_excluded:
        reason[(grade > 0) & _find_possibly_inverted(run, stored.video_index)] = AlignmentReason.POLARITY.value
    # Segments tolerate max_gap_m without a valid position, so each unverified interval must be longer than that.
    reason = _spread_reasons(reason, distance_m, grade > 0, np.maximum(stored.reach_m, max_gap_m / 2 + 1))
    is_near_gap = _find_near_gaps(distance_m, bounds.valid, stored.video_index, clock_reach_m, max_gap_m)
    reason[(reason == "") & is_candidate & is_near_gap] = AlignmentReason.CLOCK.value
    unverified_reach_m = stored.reach_m + np.where(_find_unverified_clock(run, stored, clock_reach_m), clock_reach_m, 0)
    findings = bounds.findings + _summarise_reasons(reason, unverified_reach_m, stored.camera)
    return Verification(stored.reach_m, unverified_reach_m, reason, findings)


def _find_candidates(grade: IntArray, clock_reach_m: FloatArray) -> BoolArray:
    """Exclude positions with an unbounded clock: the segment rating never makes those suitable."""
    return (grade > 0) & np.isfinite(clock_reach_m)


def _find_unverified_clock(run: StoredRun, bounds: StoredBounds, clock_reach_m: FloatArray) -> BoolArray:
    error_m = np.abs(bounds.clock_error_s).max(axis=0) * run.read(Array.SPEED_M_S)
    return (error_m > bounds.reach_m + 0.01) | np.isinf(clock_reach_m)


def _compute_clock_reach_m(run: StoredRun, bounds: StoredBounds) -> FloatArray:
    """Return how far the train travels within each position's clock bounds."""
    time_gps_s, distance_m = run.read(Array.TIME_GPS_S), run.read(Array.DISTANCE_M)
    travel_m = np.abs(np.interp(time_gps_s + bounds.clock_error_s, time_gps_s, distance_m) - distance_m)
    # Past the ends of the run the interpolation stops, and the position's own speed is used instead.
    at_own_speed_m = np.abs(bounds.clock_error_s) * np.maximum(run.read(Array.SPEED_M_S), 1e-3)
    return np.asarray(np.maximum(travel_m, at_own_speed_m).max(axis=0))


def _tighten_tilt_bounds(
    run: StoredRun, camera: CameraBounds, lowest_sky_deg: FloatArray, valid: BoolArray, recipe: Recipe
) -> CameraBounds:
    """Tighten roll and pitch by the horizon in the masks, because image motion constrains roll weakly."""
    roll_deg, pitch_deg = camera.roll_deg, camera.pitch_deg
    bearing_deg = np.unwrap(run.read(Array.BEARING_DEG), period=360)
    turn_deg = maximum_filter1d(bearing_deg, _STRAIGHT_POSITIONS) - minimum_filter1d(bearing_deg, _STRAIGHT_POSITIONS)
    # Cant that the log does not state also moves the horizon, except on straight track.
    cant_deg = np.where(run.attrs["has_tilt"] | (turn_deg < _STRAIGHT_DEG), 0, recipe.mask.unknown_cant_deg)
    lowest_sky_deg = lowest_sky_deg + np.outer(cant_deg, (0, 1, 0, 1)) + camera.lens_deg
    # A reversal swaps the sides of the vehicle against those of the track.
    is_reversed = run.read(Array.PASS_INDEX) % 2 == 1
    for selected in (valid & is_reversed, valid & ~is_reversed):
        roll_deg, pitch_deg = np.minimum((roll_deg, pitch_deg), bound_tilt_deg(lowest_sky_deg[selected]))
    return replace(camera, roll_deg=float(roll_deg), pitch_deg=float(pitch_deg))


def _get_absorbed_deg(recipe: Recipe) -> float:
    return min(_MAX_ABSORBED_DEG, _ABSORBED_FRACTION * recipe.mask.edge_margin_deg)


def _compute_direction_error_deg(
    run: StoredRun, bounds: StoredBounds, has_wide_clock: BoolArray, recipe: Recipe
) -> tuple[FloatArray, np.ndarray]:
    """Return each position's direction error beyond what the edge margin absorbs, and the reason that names it."""
    camera = bounds.camera
    tilt_deg, absorbed_deg = max(camera.roll_deg, camera.pitch_deg), _get_absorbed_deg(recipe)
    # A frame with the wrong time was resampled with the attitude of another moment.
    attitude_deg = np.zeros(len(has_wide_clock))
    if has_wide_clock.any():
        time_gps_s, camera_from_enu = run.read(Array.TIME_GPS_S), run.read(Array.CAMERA_FROM_ENU).astype(float)
        min_error_s, max_error_s = bounds.clock_error_s[:, has_wide_clock]
        for error_s in np.linspace(min_error_s, max_error_s, _OFFSET_SAMPLES):
            other_rows = np.searchsorted(time_gps_s[:-1], time_gps_s[has_wide_clock] + error_s)
            trace = np.einsum("nij,nij->n", camera_from_enu[has_wide_clock], camera_from_enu[other_rows])
            angle_deg = np.degrees(np.arccos(np.clip((trace - 1) / 2, -1, 1)))
            attitude_deg[has_wide_clock] = np.maximum(attitude_deg[has_wide_clock], angle_deg)
    error_deg = np.maximum(np.hypot(tilt_deg, attitude_deg) + camera.lens_deg - absorbed_deg, 0)
    reason = np.select(
        [
            np.full(len(error_deg), camera.lens_deg > absorbed_deg),
            (error_deg > 0) & (attitude_deg > tilt_deg),
            (error_deg > 0) | (camera.yaw_deg > absorbed_deg),
        ],
        [AlignmentReason.LENS, SegmentReason.CLOCK_UNVERIFIED.value, AlignmentReason.MOUNT],
        AlignmentReason.MIRRORING,
    )
    return error_deg, reason


def _find_possibly_inverted(run: StoredRun, video_index: IntArray) -> BoolArray:
    """Return the positions of sky-mask videos whose stored masks do not show that white was sky."""
    possibly_inverted = run.read(Array.IS_MASK_VIDEO).copy()
    for index in np.unique(video_index[possibly_inverted]):
        rows = np.flatnonzero(possibly_inverted & (video_index == index))
        sky_classes = run.read(Array.MASK, rows[:: 1 + len(rows) // _POLARITY_SAMPLES])
        sky, seen = (
            (sky_classes == SkyClass.SKY.value).sum(axis=2),
            (sky_classes != SkyClass.NOT_SEEN.value).sum(axis=2),
        )
        lowest_row = int(np.argmax(seen.sum(axis=0) > seen.sum(axis=0).max() / 2))
        zenith_white, horizon_white = (
            sky[:, band].sum(axis=1) / np.maximum(seen[:, band].sum(axis=1), 1)
            for band in (slice(ZENITH_FROM_DEG, None), slice(lowest_row + HORIZON_BAND_DEG))
        )
        possibly_inverted[rows] = classify_polarity(zenith_white, horizon_white) != "upright"
    return possibly_inverted


def _spread_reasons(
    reason: np.ndarray, distance_m: FloatArray, may_change: BoolArray, reach_m: FloatArray
) -> np.ndarray:
    """Copy each non-empty reason to the `may_change` positions within its `reach_m`."""
    sources = np.flatnonzero(reason != "")
    if not len(sources):
        return reason
    nearest = sources[np.searchsorted((distance_m[sources][1:] + distance_m[sources][:-1]) / 2, distance_m)]
    return np.where(may_change & (np.abs(distance_m - distance_m[nearest]) <= reach_m[nearest]), reason[nearest], "")


def _find_near_gaps(
    distance_m: FloatArray, valid: BoolArray, video_index: IntArray, clock_reach_m: FloatArray, max_gap_m: float
) -> BoolArray:
    """Return the positions whose track may not have been filmed: a gap or an end of their file is in clock reach.

    A reach of up to `max_gap_m` is tolerated, like a gap of that length.
    """
    if not valid.any():
        return valid
    valid_m = distance_m[valid]
    is_break = np.r_[True, (np.diff(valid_m) > max_gap_m) | (np.diff(video_index[valid]) != 0), True]
    edges_m = valid_m[is_break[:-1] | is_break[1:]]
    reach_m = clock_reach_m - max_gap_m / 2  # each valid position covers half a tolerated gap on either side
    near_edge = has_overlap(distance_m - reach_m, distance_m + reach_m, *merge_intervals(edges_m, edges_m))
    return near_edge & (clock_reach_m > max_gap_m)


def _summarise_reasons(reason: np.ndarray, unverified_reach_m: FloatArray, camera: CameraBounds) -> tuple[Finding, ...]:
    tilt, yaw = (
        f"bounded to {bound_deg:.0f}°" if bound_deg <= MAX_VERIFIED_MOUNT_ERROR_DEG else "unbounded"
        for bound_deg in (max(camera.roll_deg, camera.pitch_deg), camera.yaw_deg)
    )
    fixes = {
        AlignmentReason.POLARITY: "Frames with an open zenith above a visible skyline would verify it.",
        AlignmentReason.LENS: "A calibration file would verify it.",
        AlignmentReason.MIRRORING: "A curve or the sun in view would verify it.",
        AlignmentReason.MOUNT: (
            f"Its tilt is {tilt} and its yaw is {yaw}. "
            "Curves with logged roll and pitch, objects beside the track and an open horizon would verify it."
        ),
    }
    messages = [
        f"{count:,} of {len(reason):,} positions are no evidence: {cause}. {fix}"
        for cause, fix in fixes.items()
        if (count := np.sum(reason == cause))
    ]
    if count := np.isinf(unverified_reach_m).sum():
        messages.append(
            f"{count:,} of {len(reason):,} positions have an unverified clock, so none of them is suitable."
        )
    return tuple(Finding("alignment bounds", "note", message) for message in messages)
