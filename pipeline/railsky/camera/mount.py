"""Rotations between the camera, vehicle and east/north/up (ENU) frames, named `target_from_source`."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from railsky.core.arrays import FloatArray

_ENU_FROM_NED = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])
# Looking straight up with the top of the image forward, the right of the image is the vehicle's left.
_VEHICLE_FROM_ZERO_MOUNT = np.array([[0.0, -1, 0], [-1, 0, 0], [0, 0, -1]])


def _build_rotation(yaw_deg: ArrayLike, pitch_deg: ArrayLike, roll_deg: ArrayLike) -> FloatArray:
    angles_deg = np.stack(np.broadcast_arrays(yaw_deg, pitch_deg, roll_deg), axis=-1)
    matrices = Rotation.from_euler("ZYX", angles_deg.reshape(-1, 3), degrees=True).as_matrix()
    return matrices.reshape(*angles_deg.shape, 3)


def compute_enu_from_vehicle(heading_deg: ArrayLike, pitch_deg: ArrayLike, roll_deg: ArrayLike) -> FloatArray:
    """Return rotation matrices, shape (..., 3, 3). The vehicle's axes are forward, right and down."""
    return _ENU_FROM_NED @ _build_rotation(heading_deg, pitch_deg, roll_deg)


def compute_vehicle_from_camera(
    yaw_deg: float, pitch_deg: float, roll_deg: float, mirrored: bool = False
) -> FloatArray:
    """Return the 3x3 mount matrix. If `mirrored`, it is a reflection, whose inverse is still its transpose."""
    reflection = np.diag([-1.0 if mirrored else 1.0, 1, 1])
    return _build_rotation(yaw_deg, pitch_deg, roll_deg) @ _VEHICLE_FROM_ZERO_MOUNT @ reflection
