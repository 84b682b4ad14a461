"""Detects horizon levelling and direction lock in 360-degree video, which would apply the vehicle's attitude twice."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from railsky.alignment.bounds import MAX_VERIFIED_MOUNT_ERROR_DEG, UNBOUNDED_DEG, CameraBounds
from railsky.alignment.joint_solution import AlignmentSolution
from railsky.alignment.rotation_comparison import RotationComparison
from railsky.alignment.visual_odometry.measurements import TimedRays
from railsky.core.arrays import FloatArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError
from railsky.readers.run.recording import Recording
from railsky.trajectory.motion import Trajectory

STABILISATION = "stabilisation"
_MIN_ROTATION_COUNT, _MIN_RAY_COUNT = 6, 8
_MIN_ROTATION_DEG, _MIN_HEADING_SPREAD_DEG = 0.3, 5.0
_MAX_STABILISED_GAIN, _MAX_UNEXPLAINED_FRACTION = 0.35, 0.6
_MIN_SPEED_M_S = 2.0


class Evidence(Enum):
    """Whether the image rotates with the vehicle about some axes."""

    FOLLOWS_VEHICLE = auto()
    STABILISED = auto()
    UNDECIDED = auto()


def classify_rotations(measured_deg: FloatArray, logged_deg: FloatArray) -> Evidence:
    """Compare rotations of shape (n, axis). Stabilisation is decided from magnitudes, which need no correct clock."""
    is_finite = np.isfinite(measured_deg + logged_deg).all(axis=1)
    if is_finite.sum() < _MIN_ROTATION_COUNT:
        return Evidence.UNDECIDED
    measured, logged, residual = (
        np.linalg.norm(values[is_finite], axis=1) for values in (measured_deg, logged_deg, measured_deg - logged_deg)
    )
    largest = np.argsort(logged)[-max(len(logged) // 5, _MIN_ROTATION_COUNT) :]
    typical_deg = np.median(logged[largest])
    if np.median(residual[largest]) < _MAX_UNEXPLAINED_FRACTION * typical_deg:
        return Evidence.FOLLOWS_VEHICLE
    is_still = np.median(np.sort(measured)[-len(largest) :]) < _MAX_STABILISED_GAIN * typical_deg
    return Evidence.STABILISED if is_still and typical_deg > _MIN_ROTATION_DEG else Evidence.UNDECIDED


def classify_travel(travel_azimuth_deg: FloatArray, heading_deg: FloatArray) -> Evidence:
    """Test whether the direction of travel stays fixed in the image, or turns with `heading_deg`; shape (n,)."""
    if len(heading_deg) < _MIN_RAY_COUNT or _compute_spread_deg(heading_deg) < _MIN_HEADING_SPREAD_DEG:
        return Evidence.UNDECIDED
    if_fixed_deg, if_locked_deg = map(_compute_spread_deg, (travel_azimuth_deg, travel_azimuth_deg - heading_deg))
    if if_fixed_deg < if_locked_deg / 2:
        return Evidence.FOLLOWS_VEHICLE
    return Evidence.STABILISED if if_locked_deg < if_fixed_deg / 2 else Evidence.UNDECIDED


def _compute_spread_deg(azimuth_deg: FloatArray) -> float:
    """Return the interdecile range of axial data, for which opposite directions are equal."""
    doubled = np.exp(2j * np.radians(azimuth_deg))
    return float(np.ptp(np.percentile(np.angle(doubled * np.conj(doubled.mean()), deg=True), [10, 90]))) / 2


def check_stabilisation(
    recording: Recording, solution: AlignmentSolution, travel: Sequence[TimedRays]
) -> tuple[list[Finding], CameraBounds]:
    """Return findings, and the errors that undetected stabilisation could add. `travel` has an entry for each file.

    Raises:
        InputError: A video is direction-locked, or levelled although run.toml does not say so.
    """
    if recording.camera.view is None:
        return [], CameraBounds()
    trajectory, mount = recording.trajectory, recording.camera.vehicle_from_camera
    findings, errors_deg = [], np.zeros(3)
    for video, rotations, clock, rays in zip(
        recording.videos, solution.rotations, solution.clocks, travel, strict=True
    ):
        comparison, file = RotationComparison(rotations, trajectory, mount), video.config.file
        time_s = comparison.time_gps_s
        logged_deg = comparison.compute_logged_deg(clock.best_model.compute_error_s(time_s) if clock else 0 * time_s)
        tilt = classify_rotations(comparison.measured_deg[:, :2], logged_deg[:, :2])
        forward, right, _ = mount @ rays.rays.T
        yaw = classify_travel(
            np.degrees(np.arctan2(right, forward)), trajectory.interpolate_poses(rays.time_gps_s).heading_deg
        )
        if yaw is Evidence.UNDECIDED:
            yaw = classify_rotations(comparison.measured_deg[:, 2:], logged_deg[:, 2:])
        if yaw is Evidence.STABILISED:
            raise InputError(
                file,
                "does not turn when the vehicle does: it is direction-locked, and its yaw drifts by an unknown angle.",
                "Export it again with direction lock (or world lock) and horizon levelling off.",
            )
        if tilt is Evidence.STABILISED:
            raise InputError(
                file,
                "does not tilt when the vehicle does: it is horizon-levelled, so roll and pitch would apply twice.",
                "Export it again without stabilisation, which is more accurate, or in [camera], set\n"
                f"horizon_levelled = true\nmount = {{ yaw_deg = {recording.run.camera.mount.yaw_deg:g} }}",
            )
        is_undecided = [tilt is Evidence.UNDECIDED] * 2 + [yaw is Evidence.UNDECIDED]
        file_errors_deg = np.round(_compute_attitude_range_deg(trajectory, video.time_gps_s)) * is_undecided
        errors_deg = np.maximum(errors_deg, file_errors_deg)
        if file_errors_deg.any():
            message = (
                f"{file.name} could be stabilised, so its masks count as turned by up to {file_errors_deg.max():.0f}°. "
                "Clouds in view on a curve would verify it."
            )
            findings.append(Finding(STABILISATION, "no evidence", message))
        else:
            findings.append(Finding(STABILISATION, "passed", f"{file.name} turns as the pose log implies."))
    roll_deg, pitch_deg, yaw_deg = errors_deg.tolist()
    return findings, CameraBounds(roll_deg, pitch_deg, yaw_deg)


def add_mount_errors(bounds: CameraBounds, added: CameraBounds) -> CameraBounds:
    """Return `bounds` widened by the roll, pitch and yaw of `added`."""
    sums_deg = bounds.roll_deg + added.roll_deg, bounds.pitch_deg + added.pitch_deg, bounds.yaw_deg + added.yaw_deg
    roll_deg, pitch_deg, yaw_deg = (deg if deg <= MAX_VERIFIED_MOUNT_ERROR_DEG else UNBOUNDED_DEG for deg in sums_deg)
    return replace(bounds, roll_deg=roll_deg, pitch_deg=pitch_deg, yaw_deg=yaw_deg)


def _compute_attitude_range_deg(trajectory: Trajectory, time_gps_s: FloatArray) -> FloatArray:
    """Return the largest roll and pitch, and the range of the heading, while the vehicle moves."""
    poses = trajectory.interpolate_poses(time_gps_s)
    is_moving = poses.speed_m_s >= min(_MIN_SPEED_M_S, float(poses.speed_m_s.max()))
    heading_deg = np.unwrap(poses.heading_deg[is_moving], period=180)
    return np.array([np.abs(poses.roll_deg).max(), np.abs(poses.pitch_deg).max(), np.ptp(heading_deg)])
