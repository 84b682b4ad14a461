"""Body sway from near-field corners, for a run with featureless sky and no horizon in view.

Translation moves each corner along its epipolar great circle, so the residual from that circle measures rotation.
The estimate has a bias that persists while an object is in view. The difference of consecutive rotations cancels it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from railsky.core.arrays import FloatArray

_TRACKING_SIGMA_RAD, _TRACKING_SIGMA_FRACTION = np.radians(0.04), 0.03  # tracking error: constant, and per unit of flow
_MIN_FLOW_RAD = np.radians(0.1)  # slower corners are on the dome or the roof, or in a frozen frame
_PRIOR_SIGMA_RAD = np.radians(1.0)
_KERNEL_SCALES = (8, 4, 2, 1, 1)  # graduated non-convexity
_AXIS_ITERATIONS, _AXIS_PAIR_COUNT = 3, 100
_PAIRS_PER_HALF = 2
_MAX_SIGMA_DEG = 0.25


@dataclass(frozen=True, eq=False)
class CornerTracks:
    """Camera-frame rays, shape (corner, 3), of the same corners in two frames."""

    start_gps_s: float
    end_gps_s: float
    before: FloatArray
    after: FloatArray


@dataclass(frozen=True, eq=False)
class _RotationEstimate:
    rotation_rad: FloatArray
    covariance_rad2: FloatArray
    axis_information: FloatArray
    axis_gradient: FloatArray


def estimate_rotation_differences(
    pairs: Sequence[CornerTracks], travel_axis: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return start times, end times, rotation differences (n, 3) and their covariances (n, 3, 3), in degrees.

    Each difference is the camera-frame rotation of an interval's second half minus that of its first.
    `travel_axis` is the initial estimate of the camera-frame direction of travel.
    """
    for _ in range(_AXIS_ITERATIONS):
        travel_axis = _refine_travel_axis(pairs[:: 1 + len(pairs) // _AXIS_PAIR_COUNT], travel_axis)
    signs = np.repeat([-1, 1], _PAIRS_PER_HALF)
    times_s, rotations_rad, covariances_rad2 = [], [], []
    for first in range(0, len(pairs) - len(signs) + 1, len(signs)):
        group = pairs[first : first + len(signs)]
        durations_s = np.array([pair.end_gps_s - pair.start_gps_s for pair in group])
        span_s = group[-1].end_gps_s - group[0].start_gps_s
        estimates = [_estimate_rotation(pair, travel_axis) for pair in group]
        covariance_rad2 = np.sum([estimate.covariance_rad2 for estimate in estimates], axis=0)
        is_symmetric = span_s < 1.01 * durations_s.sum() and abs(signs @ durations_s) < 0.05 * span_s
        if is_symmetric and np.linalg.eigvalsh(covariance_rad2)[0] < np.radians(_MAX_SIGMA_DEG) ** 2:
            times_s.append((group[0].start_gps_s, group[-1].end_gps_s))
            rotations_rad.append(signs @ np.array([estimate.rotation_rad for estimate in estimates]))
            covariances_rad2.append(covariance_rad2)
    start_s, end_s = np.reshape(times_s, (-1, 2)).T
    covariance_deg2 = np.degrees(np.degrees(np.reshape(covariances_rad2, (-1, 3, 3))))
    return start_s, end_s, np.degrees(np.reshape(rotations_rad, (-1, 3))), covariance_deg2


def _refine_travel_axis(pairs: Sequence[CornerTracks], axis: FloatArray) -> FloatArray:
    estimates = [_estimate_rotation(pair, axis) for pair in pairs]
    # The large term constrains the axis to unit length.
    prior = np.eye(3) / _PRIOR_SIGMA_RAD**2 + 1e12 * np.outer(axis, axis)
    information = sum((estimate.axis_information for estimate in estimates), prior)
    axis = axis - np.linalg.solve(information, sum((estimate.axis_gradient for estimate in estimates), np.zeros(3)))
    return np.asarray(axis / np.linalg.norm(axis))


def _estimate_rotation(pair: CornerTracks, axis: FloatArray) -> _RotationEstimate:
    """Fit the rotation to the epipolar residuals by IRLS, with the Schur complement for the travel axis."""
    flow_rad = np.linalg.norm(pair.after - pair.before, axis=1)
    before, after, flow_rad = (values[flow_rad > _MIN_FLOW_RAD] for values in (pair.before, pair.after, flow_rad))
    normals = np.cross(axis, before)
    sines = np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
    epipolar_error = np.sum(normals / sines * after, axis=1)
    rotation_jacobian, axis_jacobian = np.cross(after, normals / sines), np.cross(before, after) / sines
    sigma_rad = _TRACKING_SIGMA_RAD + _TRACKING_SIGMA_FRACTION * flow_rad
    residual = epipolar_error
    for scale in _KERNEL_SCALES:
        weight = (scale * sigma_rad * (1 + (residual / (2 * scale * sigma_rad)) ** 2)) ** -2
        covariance = np.linalg.inv((rotation_jacobian.T * weight) @ rotation_jacobian + np.eye(3) / _PRIOR_SIGMA_RAD**2)
        rotation = -covariance @ (rotation_jacobian.T * weight) @ epipolar_error
        residual = epipolar_error + rotation_jacobian @ rotation
    weighted = axis_jacobian.T * weight
    cross_term = weighted @ rotation_jacobian
    schur_complement = weighted @ axis_jacobian - cross_term @ covariance @ cross_term.T
    return _RotationEstimate(rotation, covariance, schur_complement, weighted @ residual)
