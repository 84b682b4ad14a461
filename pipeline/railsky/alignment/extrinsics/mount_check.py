"""Evaluates the fitted mount and handedness against the stated ones, and bounds their error."""

from dataclasses import replace

import numpy as np

from railsky.alignment.bounds import MAX_VERIFIED_MOUNT_ERROR_DEG, UNBOUNDED_DEG
from railsky.alignment.extrinsics.mount_fit import is_mirrored, suggest_mount
from railsky.alignment.joint_solution import AlignmentSolution
from railsky.camera.mount import compute_vehicle_from_camera
from railsky.config.run_file import RunFile
from railsky.core.arrays import FloatArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError

MOUNT, MIRRORING = "mount", "mirroring"
_AXES = ("roll", "pitch", "yaw")
_TOLERANCE_DEG = 3.0  # within the rating's edge margin
_CANT_DEG = 7.0


def is_significant_rotation(error_deg: FloatArray, sigma_deg: FloatArray, has_tilt: bool) -> bool:
    """Return whether a vehicle-frame rotation vector exceeds the tolerance and four sigma about any axis."""
    tilt_deg = _TOLERANCE_DEG if has_tilt else _CANT_DEG
    return bool(np.any(np.abs(error_deg) > np.hypot([tilt_deg, tilt_deg, _TOLERANCE_DEG], 4 * sigma_deg)))


def is_mount_rejected(stated: FloatArray, solution: AlignmentSolution) -> bool:
    """Return whether the evidence excludes the `stated` vehicle_from_camera matrix."""
    fit, has_tilt = solution.mount, solution.directions.trajectory.has_tilt
    return is_significant_rotation(fit.compute_error_deg(stated), fit.sigma_deg, has_tilt)


def compute_mount_bounds_deg(solution: AlignmentSolution, stated: FloatArray) -> list[float]:
    """Return the largest roll, pitch and yaw error of the `stated` mount that is not excluded."""
    bounds_deg = np.ceil(np.abs(solution.mount.compute_error_deg(stated)) + 3 * solution.mount.sigma_deg)
    is_bounded = (bounds_deg <= MAX_VERIFIED_MOUNT_ERROR_DEG) & [True, True, solution.yaw_known]
    return list(map(float, np.where(is_bounded, bounds_deg, UNBOUNDED_DEG)))


def evaluate_mount(run: RunFile, solution: AlignmentSolution, stated: FloatArray) -> list[Finding]:
    """Return the findings on mount and mirroring.

    Raises:
        InputError: The evidence excludes the `stated` mount. The message gives the one that fits.
    """
    if is_mount_rejected(stated, solution):
        raise _build_mount_error(run, solution, stated)
    bounds_deg = dict(zip(_AXES, compute_mount_bounds_deg(solution, stated), strict=True))
    bounded = [f"{bounds_deg[axis]:.0f}° in {axis}" for axis in _AXES[::-1] if bounds_deg[axis] < UNBOUNDED_DEG]
    if bounds_deg["yaw"] < UNBOUNDED_DEG:
        mount = Finding(MOUNT, "passed", f"The pictures agree with the mount to within {', '.join(bounded)}.")
    else:
        message = "Neither the sun nor the motion in the pictures shows which way the camera is turned"
        fix = "The sun in view, or objects beside the track, would verify it."
        mount = Finding(MOUNT, "no evidence", f"{message}, so every yaw counts as possible. {fix}")
    if solution.handedness_known:
        return [mount, Finding(MIRRORING, "passed", "Left and right in the pictures agree with the pose log.")]
    message = (
        "Neither the sun nor a turn tells left from right in the pictures, so the mirror image counts as possible. A "
        "curve or the sun in view would verify it."
    )
    return [mount, Finding(MIRRORING, "no evidence", message)]


def _build_mount_error(run: RunFile, solution: AlignmentSolution, vehicle_from_rig: FloatArray) -> InputError:
    # The fit is of the rig's camera, which for 360-degree video is a virtual one.
    stated = compute_vehicle_from_camera(**run.camera.mount.model_dump())
    fit = replace(solution.mount, vehicle_from_camera=solution.mount.vehicle_from_camera @ vehicle_from_rig.T @ stated)
    mount = suggest_mount(fit, stated)
    angles = f"yaw_deg = {mount.yaw_deg}, pitch_deg = {mount.pitch_deg}, roll_deg = {mount.roll_deg}"
    fix = f"In [camera], set\nmount = {{ {angles}{', mirrored = true' * mount.mirrored} }}"
    if not solution.handedness_known:
        fix += "\nThis video cannot distinguish a mirrored camera from a rotated one, so confirm which it is."
    if is_mirrored(stated) == mount.mirrored:
        error_deg = np.linalg.norm(fit.compute_error_deg(stated))
        return InputError(run.path, f"the video shows a camera rotated {error_deg:.0f}° from the stated mount.", fix)
    if not solution.directions.trajectory.has_heading:
        fix += "\nLatitude and longitude swapped in the pose log look the same, so rule that out first."
    elif solution.directions.trajectory.has_tilt and not solution.directions.sun_track.is_consistent:
        fix += "\nOn straight track a roll logged with the opposite sign looks the same (roll_sense in [pose])."
    state = "mirrored" if mount.mirrored else "not mirrored"
    return InputError(run.path, f"the video is {state}: as stated, the two sides of the track would be swapped.", fix)
