"""Scores ideal projections and fields of view against the image rotation and the sun."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from railsky.alignment.extrinsics.directions import compute_angle_deg
from railsky.alignment.joint_solution import AlignmentSolution
from railsky.alignment.robust_regression import fit_irls
from railsky.alignment.rotation_comparison import RotationComparison
from railsky.alignment.time_sync.clock_fit import ClockModel
from railsky.camera import lenses
from railsky.camera.rig import CameraRig
from railsky.core.arrays import FloatArray

# Annuli of the image, as angles from the optical axis under the stated lens.
ANNULI_DEG = ((0.0, 40.0), (35.0, 65.0), (60.0, 90.0))
_FIELDS_OF_VIEW_DEG = np.arange(100, 251, 2)
_MIN_ROTATIONS, _MIN_SUN_DETECTIONS = 8, 6
_SCALE_PRIOR_SIGMA, _CLOUD_DRIFT_SIGMA_DEG_S = 2.0, 1.0
_SCALE_SYSTEMATIC_SIGMA = 0.02
_SUN_SIGMA_DEG, _SUN_AZIMUTH_TOLERANCE_DEG = 3.0, 15.0
_RADII = np.linspace(0.01, 1, 100)  # fractions of the image circle's radius
_MAX_OFF_AXIS_DEG = 80.0  # satellites below the elevation mask do not count


@dataclass(frozen=True)
class LensModel:
    """An ideal fisheye lens that fills the image circle."""

    projection: lenses.IdealProjection
    field_of_view_deg: float

    def compute_off_axis_deg(self, radius: FloatArray) -> FloatArray:
        """Return the angle from the optical axis at each `radius`, a fraction of the image circle's."""
        lens = lenses.create_ideal_lens((2, 2), self.projection, self.field_of_view_deg, (0, 0), 1)
        return np.degrees(np.interp(radius, lens.affine[0, 0] * lens.radius, lens.angle_rad))


@dataclass(frozen=True)
class AnnulusScale:
    """Roll and pitch as measured in one of ANNULI_DEG, divided by the logged angles."""

    annulus_deg: tuple[float, float]
    scale: float
    sigma: float


@dataclass(frozen=True)
class LensCandidate:
    """A lens model with its residuals against the measurements."""

    model: LensModel | None  # None for the stated lens
    error_deg: float  # the largest angle between a ray under this model and under the stated one
    rotation_sigmas: float  # the largest normalised residual of an annulus
    sun_sigmas: float
    cost: float


def fit_annulus_scale(
    annulus_deg: tuple[float, float], comparisons: Sequence[tuple[RotationComparison, ClockModel]]
) -> AnnulusScale | None:
    """Regress the rotations measured in one annulus on the log; None if there are too few.

    Yaw is left out: about the optical axis, every lens rotates the image by the true angle.
    """
    parts = [
        np.column_stack(
            [
                c.time_gps_s,
                c.rotations.end_gps_s - c.rotations.start_gps_s,
                c.measured_deg[:, :2],
                c.compute_logged_deg(model.compute_error_s(c.time_gps_s))[:, :2],
                c.variance_deg2[:, :2],
            ]
        )
        for c, model in comparisons
    ]
    table = np.concatenate([np.empty((0, 8)), *parts])
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < _MIN_ROTATIONS:
        return None
    time_s, interval_s, measured_deg, logged_deg, variance_deg2 = np.split(table, [1, 2, 4, 6], axis=1)
    fit = fit_irls(
        lambda values: np.ravel(measured_deg - (1 + values[0]) * logged_deg - values[1:] * interval_s),
        np.array([_SCALE_PRIOR_SIGMA, _CLOUD_DRIFT_SIGMA_DEG_S, _CLOUD_DRIFT_SIGMA_DEG_S]),
        np.full(3, 0.01),
        variance_deg2.ravel(),
        np.tile(np.arange(2), len(table)),
        np.repeat(time_s, 2),
    )
    scale = 1 + float(fit.values[0])
    # Noise in the log biases the slope towards zero by at most the ratio of noise to signal (regression dilution).
    noise_deg = 1.48 * np.median(np.abs(measured_deg - scale * logged_deg - fit.values[1:] * interval_s))
    dilution = noise_deg**2 / (np.mean((scale * logged_deg) ** 2) + 1e-12)
    return AnnulusScale(annulus_deg, scale, math.hypot(fit.sigma[0], _SCALE_SYSTEMATIC_SIGMA, dilution))


def evaluate_lenses(
    camera: CameraRig, scales: Sequence[AnnulusScale], solution: AlignmentSolution
) -> list[LensCandidate]:
    """Return the residuals of the lens of `camera`, then of every ideal lens that fills the same image circle."""
    stated_deg, sun = _compute_stated_off_axis_deg(camera), _measure_sun_off_axis_deg(solution)
    models = [
        LensModel(projection, float(field_of_view_deg))
        for projection in get_args(lenses.IdealProjection)
        for field_of_view_deg in _FIELDS_OF_VIEW_DEG
        if projection != "orthographic" or field_of_view_deg <= 180
    ]
    candidates = []
    for model in (None, *models):
        true_deg = model.compute_off_axis_deg(_RADII) if model else stated_deg
        predicted = _predict_scale(np.radians(stated_deg), np.radians(true_deg))
        rotation_sigmas, cost = 0.0, 0.0
        for measured in scales:
            inside = predicted[(stated_deg >= measured.annulus_deg[0]) & (stated_deg <= measured.annulus_deg[1])]
            if len(inside):
                # The texture may lie anywhere in the annulus, so any of its predicted scales is consistent.
                residual = measured.scale - np.clip(measured.scale, inside.min(), inside.max())
                rotation_sigmas = max(rotation_sigmas, abs(residual) / measured.sigma)
                cost += float((measured.scale - inside.mean()) ** 2 / (measured.sigma**2 + inside.var()))
        sun_sigmas = 0.0 if sun is None else abs(np.interp(sun[0], stated_deg, true_deg) - sun[1]) / sun[2]
        error_deg = np.abs(stated_deg - true_deg)[np.minimum(stated_deg, true_deg) <= _MAX_OFF_AXIS_DEG].max()
        candidates.append(LensCandidate(model, float(error_deg), rotation_sigmas, sun_sigmas, cost + sun_sigmas**2))
    return candidates


def _compute_stated_off_axis_deg(camera: CameraRig) -> FloatArray:
    angles_deg = np.linspace(0, camera.field_of_view_deg / 2, 200)
    rings_px = np.array([camera.lens.project_ring_px(angle_deg) for angle_deg in angles_deg])
    radii_px = np.linalg.norm(rings_px - rings_px[0], axis=-1).mean(axis=1)
    return np.interp(_RADII, radii_px / radii_px[-1], angles_deg)


def _predict_scale(stated_rad: FloatArray, true_rad: FloatArray) -> FloatArray:
    """Return the least-squares rotation scale on each circle, from its radial and its tangential image motion."""
    radial, tangential = np.gradient(stated_rad, true_rad), np.sin(stated_rad) / np.tan(true_rad)
    return np.asarray((radial + tangential * np.cos(stated_rad)) / (1 + np.cos(stated_rad) ** 2))


def _measure_sun_off_axis_deg(solution: AlignmentSolution) -> tuple[float, float, float] | None:
    """Return the sun's measured and predicted angle from the optical axis, and the sigma of their difference."""
    sun, mount = solution.directions.sun_track, solution.mount.vehicle_from_camera
    measured, predicted = sun.measured_vehicle @ mount, sun.predicted_vehicle @ mount
    azimuth_error_deg = np.angle((measured[:, :2] @ (1, 1j)) * (predicted[:, :2] @ (1, -1j)), deg=True)
    matched = np.abs(azimuth_error_deg) < _SUN_AZIMUTH_TOLERANCE_DEG
    if matched.sum() < max(_MIN_SUN_DETECTIONS, len(matched) / 2):
        return None
    measured_deg, predicted_deg = (compute_angle_deg(rays[matched], np.eye(3)[2]) for rays in (measured, predicted))
    # The fitted mount tilts towards the sun's residual, so its uncertainty counts in full.
    sigma_deg = np.linalg.norm([_SUN_SIGMA_DEG, sun.cant_deg, solution.mount.sigma_deg[:2].max()])
    median_deg = float(np.median(measured_deg))
    return median_deg, median_deg + float(np.median(predicted_deg - measured_deg)), float(sigma_deg)
