"""Direction of travel as the focus of expansion of sparse optical flow on the sphere."""

import cv2
import numpy as np

from railsky.alignment.visual_odometry.stereographic import StereographicRemap
from railsky.core.arrays import BoolArray, ByteArray, FloatArray

_MAX_CORNER_COUNT = 150
_WINDOW_PX = 13
_MAX_ROUND_TRIP_PX = 0.6  # maximum forward-backward tracking error
_MIN_FLOW_DEG_S = 8.0  # cloud drift and the vehicle's rotation are slower
_MIN_FLOW_DEG = 0.6  # below this, camera vibration dominates the flow direction
_MIN_CORNER_COUNT = 6
_INLIER_THRESHOLD = np.sin(np.radians(8))
_SAMPLE_COUNT = 24
_FULL_WEIGHT_FLOW_RAD = np.radians(2.5)


class CornerTracker:
    """Pyramidal Lucas-Kanade tracker for grey stereographic images."""

    def __init__(self, remap: StereographicRemap) -> None:
        self._remap = remap
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_WINDOW_PX, _WINDOW_PX))
        self._detection_mask = cv2.erode(remap.valid.astype(np.uint8), disc, borderValue=(0,))

    def track_corners(self, before: ByteArray, after: ByteArray) -> tuple[FloatArray, FloatArray]:
        """Return the camera-frame rays, shape (corner, 3), of the same corners in `before` and in `after`."""
        corners = cv2.goodFeaturesToTrack(before, _MAX_CORNER_COUNT, 0.02, 6, mask=self._detection_mask, blockSize=5)
        if corners is None:
            return np.empty((0, 3)), np.empty((0, 3))
        forward, found = _track_points(before, after, np.asarray(corners, np.float32))
        backward, found_backward = _track_points(after, before, forward)
        kept = (found & found_backward & (np.linalg.norm(backward - corners, axis=-1) < _MAX_ROUND_TRIP_PX)).ravel()
        first, second = self._remap.unproject(np.array([corners[kept, 0], forward[kept, 0]], float))
        return first, second

    def measure_flow_deg(self, before: ByteArray, after: ByteArray) -> float:
        """Return the trimmed mean flow of the fastest corners, or 0 if there are too few."""
        flow_deg = np.sort(np.degrees(np.linalg.norm(np.subtract(*self.track_corners(before, after)), axis=1)))
        return float(flow_deg[-4 * _MIN_CORNER_COUNT : -2].mean()) if len(flow_deg) > _MIN_CORNER_COUNT else 0.0

    def estimate_direction(self, before: ByteArray, after: ByteArray, interval_s: float) -> FloatArray | None:
        """Return the camera-frame unit direction of travel, or None without a consensus of near corners."""
        first, second = self.track_corners(before, after)
        normals = np.cross(first, second)
        flow_rad = np.linalg.norm(normals, axis=1)
        is_near = flow_rad > np.radians(max(_MIN_FLOW_DEG, _MIN_FLOW_DEG_S * interval_s))
        if is_near.sum() < _MIN_CORNER_COUNT:
            return None
        weights = np.minimum(flow_rad[is_near] / _FULL_WEIGHT_FLOW_RAD, 1)
        return _estimate_focus_of_expansion(first[is_near], normals[is_near] / flow_rad[is_near, None], weights)


def _track_points(before: ByteArray, after: ByteArray, corners: FloatArray) -> tuple[FloatArray, BoolArray]:
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03)
    forward, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, corners, None, winSize=(_WINDOW_PX, _WINDOW_PX), maxLevel=3, criteria=criteria
    )
    return np.asarray(forward, np.float32), found > 0


def _estimate_focus_of_expansion(rays: FloatArray, normals: FloatArray, weights: FloatArray) -> FloatArray | None:
    """Return the consensus intersection of the great circles with these `normals`, from which `rays` diverge."""
    sampled = normals[np.linspace(0, len(normals) - 1, min(len(normals), _SAMPLE_COUNT)).astype(int)]
    intersections = np.cross(sampled[:, None], sampled[None]).reshape(-1, 3)
    intersections /= np.linalg.norm(intersections, axis=1, keepdims=True) + 1e-12
    is_diverging = intersections @ np.cross(rays, normals).T > 0
    is_inlier = is_diverging & (np.abs(intersections @ normals.T) < _INLIER_THRESHOLD)
    best = is_inlier.sum(axis=1).argmax()
    kept = (normals * weights[:, None])[is_inlier[best]]
    if len(kept) < max(_MIN_CORNER_COUNT, 0.6 * len(normals)):
        return None
    eigenvalues, eigenvectors = np.linalg.eigh(kept.T @ kept)
    if eigenvalues[1] < max(0.1, 6 * eigenvalues[0]):  # degenerate: the great circles nearly coincide
        return None
    return np.asarray(eigenvectors[:, 0] * np.sign(eigenvectors[:, 0] @ intersections[best]))
