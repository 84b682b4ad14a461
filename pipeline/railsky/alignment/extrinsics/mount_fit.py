"""Generates candidate mounts, refines one by IRLS, and converts the result to the angles of run.toml."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from railsky.alignment.extrinsics.directions import MIN_RAY_COUNT, DirectionComparison, estimate_travel_axis
from railsky.alignment.robust_regression import fit_irls
from railsky.alignment.rotation_comparison import (
    NUISANCE_SIGMA,
    NUISANCE_STEPS,
    SCALE_INDEX,
    RotationComparison,
    build_rotation,
)
from railsky.alignment.time_sync.clock_fit import ClockModel
from railsky.camera.mount import compute_vehicle_from_camera
from railsky.config.run_file import Mount
from railsky.core.arrays import FloatArray
from railsky.geodesy.directions import wrap_angle_deg

CONVERGENCE_RADIUS_DEG = 12.0
_MIRROR = np.diag([-1.0, 1, 1])
_TRAVEL_SIGMA_DEG, _MAX_INDEPENDENT_TRAVEL_RAYS = 3.0, 10
_SUN_SIGMA_DEG = 4.0
_LENS_SIGMA_DEG = 0.5
_TILT_CHANGE_SIGMAS = 3.0  # evidence needed to change the stated pitch and roll


@dataclass(frozen=True, eq=False)
class MountFit:
    """An estimated mount and its uncertainty."""

    vehicle_from_camera: FloatArray
    sigma_deg: FloatArray  # about the vehicle's forward, right and down

    def compute_error_deg(self, other: FloatArray) -> FloatArray:
        """Return the vehicle-frame rotation vector from `other` to this mount; infinite if one is mirrored."""
        return compute_rotation_vector_deg(other, self.vehicle_from_camera)


def is_mirrored(mount: FloatArray) -> bool:
    """Return whether the 3x3 matrix `mount` includes a reflection."""
    return bool(np.linalg.det(mount) < 0)


def compute_rotation_vector_deg(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the vehicle-frame rotation vector from mount `first` to `second`; infinite if one is mirrored."""
    if is_mirrored(first) != is_mirrored(second):
        return np.full(3, np.inf)
    return np.asarray(Rotation.from_matrix(second @ first.T).as_rotvec(degrees=True))


def build_candidate_mounts(stated: DirectionComparison) -> list[FloatArray]:
    """Return mounts of both handednesses, aligned both ways with the measured travel axis or else in 90° yaw steps."""
    axis, mounts = estimate_travel_axis(stated.travel), []
    for mount in (stated.vehicle_from_camera, stated.vehicle_from_camera @ _MIRROR):
        if axis is not None:
            mounts += [align_with_travel(mount, sign * axis) for sign in (1, -1)]
            continue
        mounts += [_build_yaw(yaw_deg) @ mount for yaw_deg in (0, 90, 180, 270)]
    return mounts


def fit_mount(
    comparisons: Sequence[tuple[RotationComparison, ClockModel]],
    directions: DirectionComparison,
    min_ray_count: int = MIN_RAY_COUNT,
) -> MountFit:
    """Refine the mount that `comparisons` and `directions` share, from rotations, travel rays and the sun."""
    # Rotations about a single axis do not constrain the mount.
    logged = [
        (c, c.compute_logged_deg(clock.compute_error_s(c.time_gps_s)))
        for c, clock in comparisons
        if c.trajectory.has_tilt
    ]
    travel_s, travel, _ = directions.along_track
    if len(travel) < min_ray_count:
        travel_s, travel = travel_s[:0], travel[:0]
    sun = directions.sun_track
    matched = (sun.error_deg < sun.tolerance_deg) & sun.is_consistent

    def compute_residuals_deg(nuisance: FloatArray) -> FloatArray:
        correction = build_rotation(nuisance[:SCALE_INDEX])
        # Roll is unobservable from the direction of travel.
        travel_rad = (travel @ build_rotation(nuisance[:SCALE_INDEX] * (0, 1, 1)).T)[:, 1:]
        sun_rad = np.cross(sun.measured_vehicle[matched] @ correction.T, sun.predicted_vehicle[matched])
        rotation_deg = [comparison.compute_residuals_deg(logged_deg, nuisance) for comparison, logged_deg in logged]
        return np.concatenate([*rotation_deg, np.degrees(travel_rad).ravel(), np.degrees(sun_rad).ravel()])

    # Errors are correlated within a group: all sun rays count as one measurement, and travel rays as a few.
    parts = [(c.time_gps_s, c.variance_deg2, 0) for c, _ in logged]
    travel_variance = _TRAVEL_SIGMA_DEG**2 * max(1, len(travel) / _MAX_INDEPENDENT_TRAVEL_RAYS)
    parts.append((travel_s, np.full((len(travel), 2), travel_variance), 3))
    parts.append((sun.time_gps_s[matched], np.full((matched.sum(), 3), _SUN_SIGMA_DEG**2 * matched.sum()), 5))
    fit = fit_irls(
        compute_residuals_deg,
        NUISANCE_SIGMA,
        NUISANCE_STEPS,
        np.concatenate([variance.ravel() for _, variance, _ in parts]),
        np.concatenate([np.tile(group + np.arange(variance.shape[1]), len(variance)) for _, variance, group in parts]),
        np.concatenate([np.repeat(time_s, variance.shape[1]) for time_s, variance, _ in parts]),
    )
    mount = build_rotation(fit.values[:SCALE_INDEX]) @ directions.vehicle_from_camera
    return MountFit(mount, np.hypot(fit.sigma[:SCALE_INDEX], _LENS_SIGMA_DEG))


def build_common_mount_errors(stated: FloatArray) -> list[FloatArray]:
    """Return `stated` with the camera or the image rotated in 90° steps, each with and without mirroring."""
    return _build_yaw_variants(stated) + [
        stated @ _build_yaw(yaw_deg) @ flip for yaw_deg in (90, 180, 270) for flip in (np.eye(3), _MIRROR)
    ]


def _build_yaw_variants(stated: FloatArray) -> list[FloatArray]:
    return [_build_yaw(yaw_deg) @ mount for yaw_deg in (0, 90, 180, 270) for mount in (stated, stated @ _MIRROR)]


def suggest_mount(fit: MountFit, stated: FloatArray) -> Mount:
    """Return the mount for run.toml. A variant of `stated` is preferred if it fits, as its angles are more precise."""
    variants = build_common_mount_errors(stated)
    errors_deg = np.abs([fit.compute_error_deg(mount) for mount in variants])
    changes_tilt = np.arange(len(variants)) >= len(_build_yaw_variants(stated))
    best = int(np.argmin(np.sum((errors_deg / fit.sigma_deg) ** 2, axis=1) + _TILT_CHANGE_SIGMAS**2 * changes_tilt))
    mount = variants[best] if np.all(errors_deg[best] < np.hypot(2.0, 3 * fit.sigma_deg)) else fit.vehicle_from_camera
    mirrored = is_mirrored(mount)
    rotation = Rotation.from_matrix(mount @ compute_vehicle_from_camera(0, 0, 0, mirrored).T)
    angles_deg = rotation.as_euler("ZYX", degrees=True)
    yaw_deg, pitch_deg, roll_deg = np.round(-wrap_angle_deg(-np.round(angles_deg, 1)), 1) + 0.0
    return Mount(yaw_deg=yaw_deg, pitch_deg=pitch_deg, roll_deg=roll_deg, mirrored=mirrored)


def _build_yaw(yaw_deg: float) -> FloatArray:
    return build_rotation(np.array([0, 0, yaw_deg]))


def align_with_travel(mount: FloatArray, ray: FloatArray) -> FloatArray:
    """Return `mount` rotated in yaw, and in pitch if far off, so that the camera-frame `ray` points forward."""
    forward, right, down = mount @ ray
    dip_deg = np.degrees(np.arcsin(down))
    pitch_correction = build_rotation(np.array([0, dip_deg if abs(dip_deg) > CONVERGENCE_RADIUS_DEG else 0, 0]))
    return pitch_correction @ _build_yaw(-np.degrees(np.arctan2(right, forward))) @ mount
