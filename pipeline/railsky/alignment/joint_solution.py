"""Joint estimation of clock and mount. A mount error can mimic a clock error, so each candidate mount has a clock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from railsky.alignment.extrinsics.directions import DirectionComparison, concatenate_rays
from railsky.alignment.extrinsics.mount_fit import (
    CONVERGENCE_RADIUS_DEG,
    MountFit,
    build_candidate_mounts,
    build_common_mount_errors,
    compute_rotation_vector_deg,
    fit_mount,
    is_mirrored,
)
from railsky.alignment.rotation_comparison import RotationComparison
from railsky.alignment.time_sync.clock_fit import ClockFit, find_far_offsets_s, fit_clock
from railsky.alignment.time_sync.offset_search import MIN_SCORE, NEAR_OFFSETS_S, ClockHypothesis, search_clock
from railsky.alignment.visual_odometry.measurements import RelativeRotations, TimedRays, VideoMeasurements
from railsky.core.arrays import FloatArray
from railsky.trajectory.motion import Trajectory

# Scores of each kind of evidence, on the scale of the clock search. Each outweighs the stated mount.
_TRAVEL_SCORE, _SUN_SCORE, _STATED_SCORE = 15.0, 14.0, 10.0
_MIN_ROTATION_COUNT = 5
_COMMON_ERROR_TOLERANCE_DEG = 7.0
_SMALL_OFFSET_S, _LARGE_OFFSET_COST = 3.0, 5.0


@dataclass(frozen=True, eq=False)
class AlignmentSolution:
    """The best clocks and mount of a run, and which discrete ambiguities the evidence resolves."""

    clocks: tuple[ClockFit | None, ...]  # by video file
    rotations: tuple[RelativeRotations, ...]
    mount: MountFit
    directions: DirectionComparison
    handedness_known: bool
    yaw_known: bool  # to the nearest quarter turn


@dataclass(frozen=True, eq=False)
class _Candidate:
    mount: FloatArray
    hypotheses: list[ClockHypothesis | None]
    evidence: float
    preference: float


def solve_alignment(
    measurements: Sequence[VideoMeasurements], trajectory: Trajectory, stated: FloatArray
) -> AlignmentSolution:
    """Select the best candidate mount with its clocks, and refine both.

    Args:
        measurements: One entry per video file.
        stated: The `vehicle_from_camera` matrix of run.toml.
    """
    mounts = build_candidate_mounts(_compare_directions(measurements, [0.0] * len(measurements), trajectory, stated))
    by_file = [
        _search_clocks([RotationComparison(m.rotations, trajectory, mount) for mount in mounts]) for m in measurements
    ]
    candidates = [
        _score_candidate(mount, [hypotheses[index] for hypotheses in by_file], measurements, trajectory, stated)
        for index, mount in enumerate(mounts)
    ]
    best = max(candidates, key=lambda candidate: candidate.evidence + candidate.preference)
    comparisons = [RotationComparison(m.rotations, trajectory, best.mount) for m in measurements]
    clocks = [fit_clock(c, h) if h else None for c, h in zip(comparisons, best.hypotheses, strict=True)]
    offsets_s = [clock.offset_only.offset_s if clock else 0.0 for clock in clocks]
    mount = fit_mount(
        [(comparison, clock.best_model) for comparison, clock in zip(comparisons, clocks, strict=True) if clock],
        _compare_directions(measurements, offsets_s, trajectory, best.mount),
    )
    contenders = [candidate for candidate in candidates if candidate.evidence > best.evidence - _STATED_SCORE]
    angles_deg = [np.linalg.norm(compute_rotation_vector_deg(best.mount, other.mount)) for other in contenders]
    # Every mount that is not excluded adds its clock offset: a mirror image can fit half a sway period away.
    for index, clock in enumerate(clocks):
        if clock:
            hypotheses = [candidate.hypotheses[index] for candidate in contenders if candidate is not best]
            peaks_s = tuple(h.offset_s for h in hypotheses if h and h.score >= MIN_SCORE)
            clocks[index] = replace(clock, other_peaks_s=clock.other_peaks_s + peaks_s)
    # Without a heading, a 180° yaw error is equivalent to the opposite facing.
    equivalent_deg = np.array([0] if trajectory.has_heading else [0, 180])
    return AlignmentSolution(
        tuple(clocks),
        tuple(m.rotations for m in measurements),
        mount,
        _compare_directions(measurements, offsets_s, trajectory, mount.vehicle_from_camera),
        handedness_known=bool(np.isfinite(angles_deg).all()),
        yaw_known=all(
            np.isinf(angle) or np.abs(angle - equivalent_deg).min() < CONVERGENCE_RADIUS_DEG for angle in angles_deg
        ),
    )


def score_directions(directions: DirectionComparison) -> float:
    """Return the evidence of travel and sun for the mount of `directions`, on the scale of the clock search."""
    return _TRAVEL_SCORE * directions.travel_agreement + _SUN_SCORE * directions.sun_track.is_consistent


def _search_clocks(comparisons: Sequence[RotationComparison]) -> list[ClockHypothesis | None]:
    """Return the best clock hypothesis of one file under each candidate mount."""
    if len(comparisons[0].time_gps_s) < _MIN_ROTATION_COUNT:
        return [None] * len(comparisons)

    def search_offsets(offsets_s: FloatArray) -> list[ClockHypothesis]:
        logged_deg = comparisons[0].compute_logged_deg(offsets_s[None])
        return [search_clock(c, logged_deg, offsets_s) for c in comparisons]

    near = search_offsets(NEAR_OFFSETS_S)
    best = int(np.argmax([h.score for h in near]))
    if near[best].score > 2 * MIN_SCORE and abs(near[best].offset_s) < _SMALL_OFFSET_S:
        return [*near]
    for index in dict.fromkeys([0, best]):
        if (offsets_s := find_far_offsets_s(comparisons[index])) is not None:
            far = search_offsets(offsets_s)
            if max(h.score for h in far) > 1.5 * near[best].score + MIN_SCORE:
                return [*far]
    return [*near]


def _score_candidate(
    mount: FloatArray,
    hypotheses: list[ClockHypothesis | None],
    measurements: Sequence[VideoMeasurements],
    trajectory: Trajectory,
    stated: FloatArray,
) -> _Candidate:
    significant = [h if h and h.score >= MIN_SCORE else None for h in hypotheses]
    score = sum(h.score - _LARGE_OFFSET_COST * (abs(h.offset_s) > _SMALL_OFFSET_S) for h in significant if h)
    offsets_s = [h.offset_s if h else 0.0 for h in significant]
    directions = _compare_directions(measurements, offsets_s, trajectory, mount)
    evidence = score + score_directions(directions)
    is_stated = np.linalg.norm(compute_rotation_vector_deg(stated, mount)) < 45
    variant_errors_deg = [compute_rotation_vector_deg(variant, mount) for variant in build_common_mount_errors(stated)]
    is_common_error = np.linalg.norm(variant_errors_deg, axis=1).min() < _COMMON_ERROR_TOLERANCE_DEG
    runs_forward = directions.along_track[1][:, 0].sum() > 0
    # Tie-breakers, in order: a common mount error, the stated handedness, mostly forward travel.
    preference = 2.0 * is_common_error + (is_mirrored(mount) == is_mirrored(stated)) + 0.5 * runs_forward
    # Another mount must exceed the stated one's score, even if that score is not significant.
    weak_score = sum(h.score for h in hypotheses if h and 0 < h.score < MIN_SCORE) / len(hypotheses)
    preference += is_stated * (_STATED_SCORE - 1 + 0.1 * score + weak_score)
    return _Candidate(mount, hypotheses, evidence, preference)


def _compare_directions(
    measurements: Sequence[VideoMeasurements], offsets_s: Sequence[float], trajectory: Trajectory, mount: FloatArray
) -> DirectionComparison:
    def correct_times(by_file: list[TimedRays]) -> TimedRays:
        return concatenate_rays([TimedRays(d.time_gps_s + s, d.rays) for d, s in zip(by_file, offsets_s, strict=True)])

    travel, sun = correct_times([m.travel for m in measurements]), correct_times([m.sun for m in measurements])
    return DirectionComparison(travel, sun, trajectory, mount)
