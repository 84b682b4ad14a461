"""The pose of the camera at each frame of a recording, and the uncertainty of its position."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyproj import Geod

from railsky.camera.mount import compute_enu_from_vehicle
from railsky.core.arrays import BoolArray, FloatArray
from railsky.core.diagnostics import Finding
from railsky.geodesy.directions import convert_enu_to_angles
from railsky.readers.run.recording import Recording
from railsky.store.schema import Array, Arrays
from railsky.trajectory.motion import Poses
from railsky.trajectory.quality import PoseFaults
from railsky.trajectory.run_path import RunPath

ROTATION_SCALE = 2**15  # stored rotation matrices are quantised to its inverse


@dataclass(frozen=True, eq=False)
class CheckedRecording:
    """A recording with the results of its pose and alignment checks."""

    recording: Recording
    pose_faults: PoseFaults
    facing: dict[int, int]  # by pass, for a log without heading: 1 along the course, -1 against it
    findings: tuple[Finding, ...]
    clock_error_s: FloatArray  # (2, position): minimum and maximum of true minus stated time
    sync_error_s: FloatArray  # (position,): the part of the clock error that counts towards `reach_m`
    camera_bounds: dict[str, Any]  # the stored attribute `alignment`


@dataclass(frozen=True, eq=False)
class _CameraPoses:
    poses: Poses  # of the pose log's reference point
    lat_deg: FloatArray
    lon_deg: FloatArray
    facing_known: BoolArray
    enu_from_vehicle: FloatArray


def compute_position_arrays(checked: CheckedRecording) -> Arrays:
    """Return the planned arrays with one row per selected frame. The run's hash depends on their order."""
    recording, frames = checked.recording, checked.recording.frame_plan
    time_gps_s, log = frames.time_gps_s, recording.trajectory.log
    camera = _interpolate_camera_poses(checked, time_gps_s)
    poses = camera.poses
    reach_m = poses.speed_m_s * checked.sync_error_s
    reach_m += abs(recording.run.camera.lever_arm_m[0]) * ~camera.facing_known
    reach_m += 2 * np.interp(time_gps_s, log.time_gps_s, np.nan_to_num(log.get_horizontal_sigma_m(), posinf=1e6))
    camera_from_enu = np.swapaxes(camera.enu_from_vehicle @ recording.camera.vehicle_from_camera, 1, 2)
    is_mask_video = np.array([video.config.content == "sky-mask" for video in recording.videos])
    arrays: Arrays = {
        Array.TIME_GPS_S: time_gps_s,
        Array.DISTANCE_M: poses.distance_m - poses.distance_m[0],
        Array.LAT_DEG: camera.lat_deg,
        Array.LON_DEG: camera.lon_deg,
        Array.HEIGHT_M: poses.height_m,
        Array.BEARING_DEG: poses.course_deg,
        Array.SPEED_M_S: poses.speed_m_s,
        Array.REACH_M: reach_m,
        Array.CLOCK_ERROR_MIN_S: checked.clock_error_s[0],
        Array.CLOCK_ERROR_MAX_S: checked.clock_error_s[1],
        Array.VIDEO_INDEX: frames.video_index,
        Array.PASS_INDEX: poses.pass_index,
        # Adding 0.0 turns -0.0 into 0.0, which would hash differently.
        Array.CAMERA_FROM_ENU: np.round(camera_from_enu * ROTATION_SCALE) / ROTATION_SCALE + 0.0,
        Array.FACING_KNOWN: camera.facing_known,
        Array.POSE_FLAGS: checked.pose_faults.get_flags(time_gps_s),
        Array.IS_MASK_VIDEO: is_mask_video[frames.video_index],
        Array.HAS_ORBITS: recording.orbits.covers(time_gps_s) if recording.orbits else np.zeros(len(reach_m)),
    }
    return {array: values.astype(array.dtype, copy=False) for array, values in arrays.items()}


def compute_camera_path(checked: CheckedRecording) -> RunPath:
    """Return the camera's path from the first to the last frame, sampled about every metre."""
    trajectory, frames = checked.recording.trajectory, checked.recording.frame_plan
    first_m, last_m = trajectory.interpolate_distance_m([frames.time_gps_s[0], frames.last_gps_s])
    distance_m = np.linspace(0, last_m - first_m, int(np.ceil(last_m - first_m)) + 1)
    time_gps_s = np.interp(first_m + distance_m, trajectory.distance_m, trajectory.log.time_gps_s)
    time_gps_s = np.clip(time_gps_s, frames.time_gps_s[0], frames.last_gps_s)
    camera, trusted = _interpolate_camera_poses(checked, time_gps_s), checked.pose_faults.get_flags(time_gps_s) == 0
    sigma_m = np.interp(time_gps_s, trajectory.log.time_gps_s, trajectory.log.get_horizontal_sigma_m())
    name, pass_index = checked.recording.run.name, camera.poses.pass_index
    return RunPath(name, distance_m, camera.lat_deg, camera.lon_deg, time_gps_s, pass_index, trusted, sigma_m)


def _interpolate_camera_poses(checked: CheckedRecording, time_gps_s: FloatArray) -> _CameraPoses:
    """Resolve the vehicle's facing, and apply the camera's lever arm where the facing is known."""
    trajectory = checked.recording.trajectory
    poses = trajectory.interpolate_poses(time_gps_s)
    facing_known, is_reversed = np.full(len(time_gps_s), trajectory.has_heading), np.zeros(len(time_gps_s), bool)
    if not trajectory.has_heading:
        is_reversed = (poses.pass_index - poses.pass_index[0]) % 2 == 1
        for pass_index, facing in checked.facing.items():
            in_pass = poses.pass_index == pass_index
            facing_known[in_pass], is_reversed[in_pass] = True, facing < 0
    enu_from_vehicle = compute_enu_from_vehicle(poses.heading_deg + 180 * is_reversed, poses.pitch_deg, poses.roll_deg)
    arm_enu_m = enu_from_vehicle @ np.array(checked.recording.run.camera.lever_arm_m) * facing_known[:, None]
    azimuth_deg, length_m = convert_enu_to_angles(arm_enu_m)[0], np.hypot(arm_enu_m[:, 0], arm_enu_m[:, 1])
    lon_deg, lat_deg, _ = Geod(ellps="WGS84").fwd(poses.lon_deg, poses.lat_deg, azimuth_deg, length_m)
    return _CameraPoses(poses, np.atleast_1d(lat_deg), np.atleast_1d(lon_deg), facing_known, enu_from_vehicle)
