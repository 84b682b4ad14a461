"""Rejects a run during which the camera moved on its mount, by fitting the mount separately in time blocks."""

from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np

from railsky.alignment.extrinsics.directions import estimate_travel_axis
from railsky.alignment.extrinsics.mount_check import is_significant_rotation
from railsky.alignment.extrinsics.mount_fit import MountFit, align_with_travel, fit_mount
from railsky.alignment.joint_solution import AlignmentSolution, score_directions
from railsky.alignment.rotation_comparison import RotationComparison, build_rotation
from railsky.alignment.time_sync.offset_search import compute_offset_scores
from railsky.alignment.visual_odometry.measurements import TimedRays
from railsky.config.run_file import RunFile
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import format_utc

_MIN_SAMPLES_PER_BLOCK, _MAX_BLOCK_COUNT = 5, 8
_MIN_RAY_COUNT = 2
_SMALL_SAMPLE_FACTOR = 2.0  # a fit to a few rotations alone underestimates their noise
_YAW_STEP_COST = 10.0  # on the scale of the clock search


def check_mount_stability(run: RunFile, solution: AlignmentSolution) -> None:
    """Raise InputError if the mounts of two time blocks differ significantly."""
    directions, has_tilt = solution.directions, solution.directions.trajectory.has_tilt
    times_s = [directions.travel.time_gps_s, directions.sun.time_gps_s, *(r.start_gps_s for r in solution.rotations)]
    samples_s = np.unique(np.floor(np.concatenate(times_s) / 2) * 2)  # one per 2 s, as nearer ones are correlated
    if (block_count := min(len(samples_s) // _MIN_SAMPLES_PER_BLOCK, _MAX_BLOCK_COUNT)) < 2:
        return
    blocks_s = np.array_split(samples_s, block_count)
    edges_s = [-np.inf, *(block_s[0] for block_s in blocks_s[1:]), np.inf]
    fits = [_fit_block(solution, start_s, end_s) for start_s, end_s in pairwise(edges_s)]
    # Adjacent blocks come first, because they locate the shift best.
    for first, second in sorted(combinations(range(block_count), 2), key=lambda pair: pair[1] - pair[0]):
        shift_deg = fits[second].compute_error_deg(fits[first].vehicle_from_camera)
        if is_significant_rotation(shift_deg, np.hypot(fits[first].sigma_deg, fits[second].sigma_deg), has_tilt):
            raise InputError(
                run.path,
                f"the camera rotates by {np.linalg.norm(shift_deg):.0f}° on its mount between "
                f"{format_utc(blocks_s[first][0])} and {format_utc(blocks_s[second][-1])}.",
                "Split the video where the camera moved, and make each part a run with its own mount.",
            )


def _fit_block(solution: AlignmentSolution, start_gps_s: float, end_gps_s: float) -> MountFit:
    def select_rays(rays: TimedRays) -> TimedRays:
        rows = (start_gps_s <= rays.time_gps_s) & (rays.time_gps_s < end_gps_s)
        return TimedRays(rays.time_gps_s[rows], rays.rays[rows])

    directions, mount = solution.directions, solution.mount.vehicle_from_camera
    block = replace(directions, travel=select_rays(directions.travel), sun=select_rays(directions.sun))
    # A large shift is outside the fit's convergence radius, so each block selects its own initial mount.
    if (axis := estimate_travel_axis(block.travel)) is not None:
        mount = align_with_travel(mount, axis * np.copysign(1, mount[0] @ axis))
    comparisons = []
    for rotations, clock in zip(solution.rotations, solution.clocks, strict=True):
        time_gps_s = rotations.start_gps_s + (clock.offset_only.offset_s if clock else 0)
        rows = slice(*np.searchsorted(time_gps_s, [start_gps_s, end_gps_s]))
        if clock and rows.start < rows.stop:
            comparison = RotationComparison(rotations.select_rows(rows), directions.trajectory, mount)
            comparisons.append((comparison, clock.best_model))
    candidates = []
    for yaw_deg in (0, 90, 180, 270):
        rotated = build_rotation(np.array([0, 0, yaw_deg])) @ mount
        evidence = [(replace(c, vehicle_from_camera=rotated), clock) for c, clock in comparisons]
        rays = replace(block, vehicle_from_camera=rotated)
        score = score_directions(rays) - _YAW_STEP_COST * bool(yaw_deg)
        for comparison, model in evidence:
            logged_deg = comparison.compute_logged_deg(model.compute_error_s(comparison.time_gps_s)[:, None])
            score += float(compute_offset_scores(comparison, logged_deg).sum())
        candidates.append((score, evidence, rays))
    _, evidence, rays = max(candidates, key=lambda candidate: candidate[0])
    fit = fit_mount(evidence, rays, _MIN_RAY_COUNT)
    has_rays = len(rays.along_track[0]) >= _MIN_RAY_COUNT or rays.sun_track.is_consistent
    return fit if has_rays else replace(fit, sigma_deg=_SMALL_SAMPLE_FACTOR * fit.sigma_deg)
