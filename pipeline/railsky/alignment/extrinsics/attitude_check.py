"""Rejects logged attitude that contradicts the video under every clock and mount."""

from dataclasses import replace

import numpy as np

from railsky.alignment.extrinsics.mount_check import is_mount_rejected
from railsky.alignment.joint_solution import AlignmentSolution
from railsky.alignment.rotation_comparison import RotationComparison
from railsky.alignment.time_sync.clock_fit import ClockFit
from railsky.alignment.time_sync.offset_search import MIN_SCORE, compute_offset_scores
from railsky.config.run_file import RunFile
from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.trajectory.motion import Trajectory, build_trajectory

_MIN_ROTATION_COUNT = 8
_MIN_LARGE_ROTATION_DEG, _MIN_MISMATCH_DEG = 0.6, 1.0
_MIN_ROTATION_DEG = 0.15
_SIGN_COST = 10.0  # on the scale of the clock search
_SIGN_CONVENTIONS = "The heading must grow clockwise, the pitch with the nose up and the roll with the right side down."


def evaluate_attitude(run: RunFile, solution: AlignmentSolution, stated: FloatArray) -> None:
    """Raise InputError if a logged angle has the wrong sign, unit or offset. `stated` is the mount of run.toml."""
    trajectory = solution.directions.trajectory
    if trajectory.has_tilt:
        _reject_reversed_tilt(run, solution, stated)
    if _is_heading_reversed(solution):
        cause = "its heading says that the vehicle runs one way, but its roll and the video say the other."
        fix = f"The signs of roll and pitch seem to be reversed. {_SIGN_CONVENTIONS}"
        if np.linalg.norm(solution.mount.compute_error_deg(stated)) < 90:
            offset_deg = (run.pose.heading_offset_deg + 180) % 360
            fix = f"The heading points backward. In [pose], set\nheading_offset_deg = {offset_deg:g}"
        raise InputError(run.pose.file, cause, fix)
    # A fitted mount absorbs errors of the log, so the stated one is used unless it is rejected.
    mount = solution.mount.vehicle_from_camera if is_mount_rejected(stated, solution) else stated
    for config, rotations, clock in zip(run.video, solution.rotations, solution.clocks, strict=True):
        if clock and clock.jump:
            continue
        comparison = RotationComparison(rotations, trajectory, mount)
        logged_deg, rows = comparison.compute_logged_deg(_compute_offsets_s(comparison, clock)), rotations.is_reliable
        columns = (comparison.measured_deg[rows].T, logged_deg[rows].T, np.sqrt(comparison.variance_deg2[rows].T))
        # Course over ground is too noisy for this test.
        is_logged = trajectory.has_tilt, trajectory.has_tilt, trajectory.has_heading
        if any(has_column and _is_contradicted(*axis) for has_column, *axis in zip(is_logged, *columns, strict=True)):
            raise InputError(
                run.pose.file,
                f"its angles cannot be matched to the rotations in {config.file.name} by any clock or mount.",
                "Check that both files are of the same drive, and the unit and sense of each angle. "
                f"{_SIGN_CONVENTIONS} To go without an angle, set it to false in [pose] columns.",
            )


def _compute_offsets_s(comparison: RotationComparison, clock: ClockFit | None) -> FloatArray:
    return clock.best_model.compute_error_s(comparison.time_gps_s) if clock else 0 * comparison.time_gps_s


def _is_heading_reversed(solution: AlignmentSolution) -> bool:
    return solution.directions.travel_agreement < -0.6


def _reject_reversed_tilt(run: RunFile, solution: AlignmentSolution, stated: FloatArray) -> None:
    """Reject a sign error in roll or pitch, which would otherwise be reported as a mirrored video."""
    log = solution.directions.trajectory.log
    assert log.roll_deg is not None
    assert log.pitch_deg is not None

    def compute_score(mount: FloatArray, trajectory: Trajectory) -> float:
        total = 0.0
        for rotations, clock in zip(solution.rotations, solution.clocks, strict=True):
            if len(rotations.start_gps_s):
                comparison = RotationComparison(rotations, trajectory, mount)
                logged_deg = comparison.compute_logged_deg(np.outer(_compute_offsets_s(comparison, clock), (0, 1)))
                total += float(compute_offset_scores(comparison, logged_deg).sum(axis=0).max())
        return total

    mounts = [stated] if _is_heading_reversed(solution) else [stated, solution.mount.vehicle_from_camera]
    logged_score = max(compute_score(mount, solution.directions.trajectory) for mount in mounts)
    scores = {}
    for signs in ((-1, 1), (1, -1), (-1, -1)):
        reversed_log = replace(log, roll_deg=signs[0] * log.roll_deg, pitch_deg=signs[1] * log.pitch_deg)
        scores[signs] = compute_score(stated, build_trajectory(reversed_log)) - _SIGN_COST * signs.count(-1)
    signs = max(scores, key=scores.__getitem__)
    if scores[signs] > max(MIN_SCORE, 1.1 * logged_score):
        opposite_senses = {
            "roll": "left-down" if run.pose.roll_sense == "right-down" else "right-down",
            "pitch": "nose-down" if run.pose.pitch_sense == "nose-up" else "nose-up",
        }
        angles = [angle for angle, sign in zip(opposite_senses, signs, strict=True) if sign < 0]
        raise InputError(
            run.pose.file,
            f"its {' and its '.join(angles)} must have the opposite sign to fit the video.",
            "\n".join(["In [pose], set", *(f'{angle}_sense = "{opposite_senses[angle]}"' for angle in angles)]),
        )


def _is_contradicted(measured_deg: FloatArray, logged_deg: FloatArray, sigma_deg: FloatArray) -> bool:
    """Return whether most significant measured rotations about one axis disagree with the log.

    Only measured rotations count, because dirt on the dome can suppress a rotation but cannot create one.
    """
    magnitude_deg = np.where(np.isfinite(logged_deg) & (np.abs(measured_deg) > 5 * sigma_deg), np.abs(measured_deg), 0)
    is_mismatched = np.abs(measured_deg - logged_deg) > np.maximum(_MIN_MISMATCH_DEG, 0.7 * magnitude_deg)
    is_negated = np.abs(measured_deg + logged_deg) < 0.3 * magnitude_deg
    return any(
        np.sum(wrong & counted) >= max(_MIN_ROTATION_COUNT, 0.7 * counted.sum())
        for wrong, counted in (
            (is_mismatched, magnitude_deg > _MIN_LARGE_ROTATION_DEG),
            (is_negated, magnitude_deg > _MIN_ROTATION_DEG),
        )
    )
