"""Evaluates a calibration, or the stated projection and field of view, against the measured lens scale."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from railsky.alignment.bounds import MAX_VERIFIED_MOUNT_ERROR_DEG, UNBOUNDED_DEG
from railsky.alignment.extrinsics.lens_fit import (
    ANNULI_DEG,
    AnnulusScale,
    LensCandidate,
    evaluate_lenses,
    fit_annulus_scale,
)
from railsky.alignment.joint_solution import AlignmentSolution
from railsky.alignment.rotation_comparison import RotationComparison
from railsky.alignment.visual_odometry.measurements import RelativeRotations, VideoMeasurements, VisualOdometer
from railsky.alignment.visual_odometry.stereographic import SIDE_PX, StereographicRemap, build_pixel_grid
from railsky.config.run_file import RunFile
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError
from railsky.readers.run.recording import Recording
from railsky.trajectory.rotations import compute_row_interval_s

LENS = "lens"
_REJECTION_SIGMAS, _BOUND_SIGMAS = 4.5, 3.0
_MAX_ROW_INTERVAL_S = 0.25  # a slower log attenuates sway, which mimics a lens scale error


def check_lens(
    recording: Recording,
    remap: StereographicRemap,
    measurements: Sequence[VideoMeasurements],
    solution: AlignmentSolution,
    threads: int,
) -> tuple[list[Finding], float]:
    """Return the findings and the largest error of a ray in degrees. A calibration is exact unless contradicted.

    Raises:
        InputError: The image rotation excludes the stated lens, and another lens fits.
    """
    if view := recording.camera.view:  # of 360-degree video
        return [], view.camera.error_deg
    trajectory, mount = recording.trajectory, solution.mount.vehicle_from_camera
    is_measurable = trajectory.has_tilt and compute_row_interval_s(trajectory) <= _MAX_ROW_INTERVAL_S

    def fit_scale(annulus_deg: tuple[float, float], rotations: Sequence[RelativeRotations]) -> AnnulusScale | None:
        comparisons = [
            (RotationComparison(of_file, trajectory, mount), clock.best_model)
            for of_file, clock in zip(rotations, solution.clocks, strict=True)
            if clock and clock.second_peak_s is None
        ]
        return fit_annulus_scale(annulus_deg, comparisons)

    if recording.run.camera.calibration:
        # The rotations of the whole image are already measured, so they decide whether the annuli are needed.
        overall = fit_scale((0, 90), solution.rotations) if is_measurable else None
        if not overall or abs(overall.scale - 1) <= _BOUND_SIGMAS * overall.sigma:
            return [], 0.0
    scales = []
    off_axis_deg = np.degrees(np.arccos(remap.unproject(build_pixel_grid(SIDE_PX))[..., 2]))
    for inner_deg, outer_deg in ANNULI_DEG if is_measurable else ():
        annulus = replace(remap, valid=remap.valid & (inner_deg <= off_axis_deg) & (off_axis_deg <= outer_deg))
        odometer = VisualOdometer(annulus, -mount[2], threads)
        scales.append(fit_scale((inner_deg, outer_deg), [odometer.remeasure_rotations(m) for m in measurements]))
    candidates = evaluate_lenses(recording.camera, list(filter(None, scales)), solution)
    finding, error_deg = _evaluate_candidates(recording.run, candidates)
    return [finding], error_deg


def _evaluate_candidates(run: RunFile, candidates: Sequence[LensCandidate]) -> tuple[Finding, float]:
    """Return the finding and the largest error of a ray, in degrees. `candidates` starts with the stated lens."""
    stated, config = candidates[0], run.camera
    possible = [lens for lens in candidates if max(lens.rotation_sigmas, lens.sun_sigmas) <= _BOUND_SIGMAS]
    best = min(possible, key=lambda lens: lens.cost, default=stated)
    if best.model and stated.rotation_sigmas > _REJECTION_SIGMAS:
        lens = f"a {config.projection} lens of {config.field_of_view_deg:g} degrees"
        fix = "Calibrate the lens or, in [camera], set"
        if config.calibration:
            lens = f"the calibration {config.calibration.name}"
            fix = "Use the calibration of this lens or, in [camera], remove calibration and set"
        raise InputError(
            run.path,
            f"the image rotation does not fit {lens}. The lens that fits best moves rays by up to "
            f"{best.error_deg:.0f}°.",
            f'{fix}\nprojection = "{best.model.projection}"\nfield_of_view_deg = {best.model.field_of_view_deg:g}',
        )
    error_deg = float(math.ceil(max((lens.error_deg for lens in possible), default=UNBOUNDED_DEG)))
    if config.calibration:
        if stated.rotation_sigmas <= _BOUND_SIGMAS:
            return Finding(LENS, "note", "The image rotation is consistent with the calibration."), 0.0
        message = f"The image rotation suggests another lens than the calibrated one, up to {error_deg:.0f}° away."
        return Finding(LENS, "note", f"{message} Check that {config.calibration.name} is of this camera."), error_deg
    fix = "A calibration file would verify it."
    if error_deg > MAX_VERIFIED_MOUNT_ERROR_DEG:
        message = f"Neither the image rotation nor the sun verifies the uncalibrated lens. {fix}"
        return Finding(LENS, "no evidence", message), error_deg
    return Finding(LENS, "note", f"The uncalibrated lens is verified only to within {error_deg:.0f}°. {fix}"), error_deg
