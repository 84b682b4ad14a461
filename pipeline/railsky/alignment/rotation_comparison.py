"""Compares the measured camera rotations with the logged vehicle rotations, for one mount."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from railsky.alignment.visual_odometry.measurements import RelativeRotations
from railsky.core.arrays import FloatArray
from railsky.trajectory.motion import Trajectory
from railsky.trajectory.rotations import compute_logged_rotations_deg, compute_row_interval_s

# Nuisance parameters of every fit: three mount angles in degrees, the lens scale error,
# and a rate bias from cloud drift about each axis, in degrees per second.
NUISANCE_SIGMA = np.array([15, 15, 15, 0.3, 0.1, 0.1, 0.1])
NUISANCE_STEPS = np.array([1, 1, 1, 0.05, 0.01, 0.01, 0.01])
SCALE_INDEX = 3
_MIN_SIGNIFICANT_DEG = 0.5
_SWAY_INTERVAL_S, _MIN_SWAY_DEG = 0.4, 0.04


def build_rotation(rotation_vector_deg: FloatArray) -> FloatArray:
    """Return the 3x3 matrix of a rotation vector in degrees."""
    return np.asarray(Rotation.from_rotvec(rotation_vector_deg, degrees=True).as_matrix())


def _compute_differences_deg(trajectory: Trajectory, start_gps_s: FloatArray, end_gps_s: FloatArray) -> FloatArray:
    middle_s = (start_gps_s + end_gps_s) / 2
    first_half_deg = compute_logged_rotations_deg(trajectory, start_gps_s, middle_s)
    return compute_logged_rotations_deg(trajectory, middle_s, end_gps_s) - first_half_deg


def has_logged_sway(trajectory: Trajectory, time_gps_s: FloatArray) -> bool:
    """Return whether the log samples fast enough to resolve sway, and contains any during `time_gps_s`."""
    start_s = time_gps_s[:: 1 + len(time_gps_s) // 500]
    roll_deg = np.abs(_compute_differences_deg(trajectory, start_s, start_s + _SWAY_INTERVAL_S)[:, 0])
    return compute_row_interval_s(trajectory) < _SWAY_INTERVAL_S / 3 and bool(np.mean(roll_deg > _MIN_SWAY_DEG) > 0.1)


@dataclass(frozen=True, eq=False)
class RotationComparison:
    """Measured rotations and the trajectory that should explain them under `vehicle_from_camera`."""

    rotations: RelativeRotations
    trajectory: Trajectory
    vehicle_from_camera: FloatArray

    @cached_property
    def time_gps_s(self) -> FloatArray:
        return (self.rotations.start_gps_s + self.rotations.end_gps_s) / 2

    @cached_property
    def measured_deg(self) -> FloatArray:
        """Rotations about the vehicle axes, shape (n, 3); NaN where unobservable. Mirroring negates them."""
        mount = self.vehicle_from_camera
        measured_deg = np.linalg.det(mount) * self.rotations.rotation_deg @ mount.T
        # Yaw measured mostly from edges is used only together with logged roll and pitch.
        is_yaw_unreliable = self.rotations.is_edge_dominated and not self.trajectory.has_tilt
        measured_deg[~self.rotations.has_yaw | is_yaw_unreliable, 2] = np.nan
        return np.asarray(measured_deg)

    @cached_property
    def variance_deg2(self) -> FloatArray:
        mount = self.vehicle_from_camera
        return np.asarray(np.einsum("ai,nij,aj->na", mount, self.rotations.covariance_deg2, mount))

    def compute_logged_deg(self, offset_s: FloatArray) -> FloatArray:
        """Return logged rotations, shape (n, ..., 3), for clock offsets of shape (n or 1, ...); NaN if not logged."""
        shape = (-1,) + (1,) * (offset_s.ndim - 1)
        start_s, end_s = self.rotations.start_gps_s.reshape(shape), self.rotations.end_gps_s.reshape(shape)
        compute_deg = _compute_differences_deg if self.rotations.is_differential else compute_logged_rotations_deg
        return compute_deg(self.trajectory, start_s + offset_s, end_s + offset_s)

    def compute_residuals_deg(self, logged_deg: FloatArray, nuisance: FloatArray) -> FloatArray:
        """Return measured minus modelled rotations under the `nuisance` parameters, shape (3 n,)."""
        interval_s = (self.rotations.end_gps_s - self.rotations.start_gps_s)[:, None]
        expected_deg = (1 + nuisance[SCALE_INDEX]) * logged_deg + nuisance[SCALE_INDEX + 1 :] * interval_s
        correction = build_rotation(nuisance[:SCALE_INDEX])
        # The mount correction applies to whichever side has all three axes.
        if self.trajectory.has_tilt:
            # Only rotations above the noise are corrected, because noise correlated across axes would bias the mount.
            significant_deg = expected_deg * (np.abs(logged_deg) > _MIN_SIGNIFICANT_DEG)
            return np.ravel(self.measured_deg - expected_deg - significant_deg @ (correction - np.eye(3)))
        return np.ravel(self.measured_deg @ correction.T - expected_deg)
