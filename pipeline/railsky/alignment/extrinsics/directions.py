"""Compares the measured directions of travel and of the sun with those that the pose predicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from railsky.alignment.visual_odometry.measurements import TimedRays
from railsky.camera.mount import compute_enu_from_vehicle
from railsky.core.arrays import FloatArray
from railsky.gnss.sun import compute_sun_direction_enu
from railsky.trajectory.motion import Poses, Trajectory
from railsky.trajectory.rotations import is_logged

# The blob's centre is within a few degrees of the sun's, and one hour moves the sun by 14°.
_SUN_TOLERANCE_DEG = 9.0
_CANT_DEG = 4.0
MIN_RAY_COUNT = 4
_MIN_SPEED_M_S = 2.0
_MIN_INLIER_COSINE = np.cos(np.radians(15))
_MIN_LONGITUDINAL_COSINE = np.cos(np.radians(25))


def concatenate_rays(parts: Sequence[TimedRays]) -> TimedRays:
    """Return all `parts` as one series."""
    return TimedRays(np.concatenate([p.time_gps_s for p in parts]), np.concatenate([p.rays for p in parts]))


def compute_angle_deg(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the angle between unit vectors of shape (..., 3)."""
    return np.degrees(np.arccos(np.clip(np.sum(first * second, axis=-1), -1, 1)))


def estimate_travel_axis(travel: TimedRays) -> FloatArray | None:
    """Return the consensus camera-frame axis of travel, signed by the majority, or None without a consensus."""
    is_inlier = np.abs(travel.rays @ travel.rays.T) > _MIN_INLIER_COSINE
    if is_inlier.sum(axis=1).max(initial=0) < max(MIN_RAY_COUNT, 0.6 * len(is_inlier)):
        return None
    rays = travel.rays[is_inlier[is_inlier.sum(axis=1).argmax()]]
    axis = np.linalg.eigh(rays.T @ rays)[1][:, -1]
    return np.asarray(axis if np.sum(rays @ axis) >= 0 else -axis)


@dataclass(frozen=True, eq=False)
class DirectionComparison:
    """Travel and sun rays under one mount, with the clock correction already applied."""

    travel: TimedRays
    sun: TimedRays
    trajectory: Trajectory
    vehicle_from_camera: FloatArray

    @cached_property
    def along_track(self) -> tuple[FloatArray, FloatArray, Poses]:
        """Times, vehicle-frame rays and poses of the travel rays that are near the longitudinal axis."""
        time_s, rays = self.travel.time_gps_s, self.travel.rays @ self.vehicle_from_camera.T
        is_moving = self.trajectory.interpolate_poses(time_s).speed_m_s > _MIN_SPEED_M_S
        kept = is_logged(self.trajectory, time_s) & is_moving & (np.abs(rays[:, 0]) > _MIN_LONGITUDINAL_COSINE)
        return time_s[kept], rays[kept], self.trajectory.interpolate_poses(time_s[kept])

    @cached_property
    def travel_agreement(self) -> float:
        """Mean sign agreement of the measured with the logged travel direction: -1 to 1, and 0 without evidence."""
        _, rays, poses = self.along_track
        if len(rays) < MIN_RAY_COUNT or not self.trajectory.has_heading:
            return 0.0
        return float(np.mean(np.sign(rays[:, 0] * np.cos(np.radians(poses.course_deg - poses.heading_deg)))))

    @cached_property
    def facing(self) -> dict[int, int]:
        """By pass: 1 if the vehicle faces its course, -1 if it runs backward. Undecided passes are left out."""
        _, rays, poses = self.along_track
        votes = {int(index): np.sign(rays[poses.pass_index == index, 0]) for index in np.unique(poses.pass_index)}
        return {i: int(np.sign(v.sum())) for i, v in votes.items() if abs(v.sum()) >= max(3, 0.7 * len(v))}

    @cached_property
    def sun_track(self) -> SunTrack:
        time_s = self.sun.time_gps_s
        kept = is_logged(self.trajectory, time_s)
        if not self.trajectory.has_heading:
            kept &= self.trajectory.interpolate_poses(time_s).speed_m_s > _MIN_SPEED_M_S
        time_s, rays, poses = time_s[kept], self.sun.rays[kept], self.trajectory.interpolate_poses(time_s[kept])
        rays = rays @ self.vehicle_from_camera.T
        predicted_enu = compute_sun_direction_enu(time_s, poses.lat_deg, poses.lon_deg)
        attitude = compute_enu_from_vehicle(poses.heading_deg, poses.pitch_deg, poses.roll_deg).reshape(-1, 3, 3)
        if not self.trajectory.has_heading:
            # Where the facing is undecided, use the one that agrees with the sun.
            ahead = np.sum(np.einsum("nij,nj->ni", attitude, rays)[:, :2] * predicted_enu[:, :2], axis=1) >= 0
            facing = [self.facing.get(int(i), 1 if a else -1) for i, a in zip(poses.pass_index, ahead, strict=True)]
            heading_deg = poses.heading_deg + 180 * (np.array(facing) < 0)
            attitude = compute_enu_from_vehicle(heading_deg, poses.pitch_deg, poses.roll_deg).reshape(-1, 3, 3)
        return SunTrack(time_s, poses, rays, attitude, predicted_enu, 0.0 if self.trajectory.has_tilt else _CANT_DEG)


@dataclass(frozen=True, eq=False)
class SunTrack:
    """Measured and predicted unit rays to the sun, shape (detection, 3)."""

    time_gps_s: FloatArray
    poses: Poses
    measured_vehicle: FloatArray
    enu_from_vehicle: FloatArray
    predicted_enu: FloatArray
    cant_deg: float  # additional uncertainty for a log without roll

    @property
    def tolerance_deg(self) -> float:
        return _SUN_TOLERANCE_DEG + self.cant_deg

    @cached_property
    def measured_enu(self) -> FloatArray:
        return np.asarray(np.einsum("nij,nj->ni", self.enu_from_vehicle, self.measured_vehicle))

    @cached_property
    def predicted_vehicle(self) -> FloatArray:
        return np.asarray(np.einsum("nji,nj->ni", self.enu_from_vehicle, self.predicted_enu))

    @cached_property
    def error_deg(self) -> FloatArray:
        return compute_angle_deg(self.measured_enu, self.predicted_enu)

    @property
    def is_consistent(self) -> bool:
        """Whether enough detections match the prediction. The others may be reflections."""
        return bool(np.sum(self.error_deg < self.tolerance_deg) >= max(MIN_RAY_COUNT, 0.4 * len(self.error_deg)))
