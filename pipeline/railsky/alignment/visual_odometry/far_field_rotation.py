"""Camera rotation between two frames by direct image alignment of clouds, sun and horizon.

Overcast sky has intensity gradients but no corners, so Gauss-Newton minimises the photometric error over a pyramid.
Each block is weighted by its inverse residual variance, which suppresses near objects with large parallax.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numba
import numpy as np

from railsky.alignment.visual_odometry.stereographic import SIDE_PX, StereographicRemap, build_pixel_grid
from railsky.core.arrays import ByteArray, FloatArray

# Image side, block side and maximum iteration count, from coarse to fine.
_LEVELS = ((SIDE_PX // 4, 4, 10), (SIDE_PX // 2, 5, 6), (SIDE_PX, 8, 4))
_NOISE_SIGMA = 0.002  # of log intensity, after smoothing
_BLOCK_ACCURACY_PX = 0.1  # noise floor from lens and scene model errors
_PRIOR_SIGMA_RAD = np.radians([10.0, 10.0, 10.0, 2.0, 2.0])
_CONVERGENCE_PX = 0.02
_STATIC_FRAME_COUNT, _STATIC_SIGMA_PX, _STATIC_GRADIENT_SCALE = 40, 16, 0.01
_MIN_SUPPORT = 1.1
_CONVERGENCE_RADIUS_RAD = np.radians(1.5)
_DRIFT_PRIORS_DEG_S = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


@dataclass(frozen=True, eq=False)
class MotionEstimate:
    """Five parameters in radians: the camera-frame rotation vector, and the cloud drift at the zenith."""

    motion: FloatArray
    information: FloatArray  # (5, 5), the inverse of the covariance
    support: float  # effective number of matching blocks
    texture: float  # the same for the weaker gradient direction, so that straight edges count as zero


class _PyramidLevel:
    """One level of the image pyramid."""

    def __init__(
        self, remap: StereographicRemap, up_camera: FloatArray, side_px: int, block_px: int, max_iterations: int
    ) -> None:
        self.remap, self.side_px, self.block_px, self.max_iterations = remap, side_px, block_px, max_iterations
        self.blocks_per_side = side_px // block_px
        self.coverage = self._downsample(remap.valid.astype(np.float32))
        self.valid = np.clip((self.coverage - 0.85) / 0.15, 0, 1)
        self.grid_px = build_pixel_grid(side_px)
        self.centres_px = (build_pixel_grid(self.blocks_per_side).reshape(-1, 2).astype(float) + 0.5) * block_px - 0.5
        self.rays = remap.unproject(self.centres_px, side_px)
        self.horizontal_axes = np.linalg.svd(up_camera[None])[2][1:]
        self.inverse_depth = np.maximum(self.rays @ up_camera, 0)[:, None]  # of a horizontal cloud layer
        self.jacobian = np.stack([self.compute_flow_px(step) for step in 1e-5 * np.eye(5)], axis=-1) / 1e-5

    def _downsample(self, image: FloatArray) -> FloatArray:
        small = cv2.resize(image, (self.side_px, self.side_px), interpolation=cv2.INTER_AREA)
        return np.asarray(cv2.GaussianBlur(small, (5, 5), 0.8))

    def build_channels(self, log_intensity: FloatArray, pattern: FloatArray | None) -> FloatArray:
        """Return four channels: log intensity, its x and y gradients, and the pixel weight."""
        image = self._downsample(log_intensity) / np.maximum(self.coverage, 1e-3)
        weight = self.valid
        if pattern is not None:  # subtraction leaves residuals at the pattern's edges
            pattern_gradient = cv2.magnitude(*_compute_gradients(self._downsample(pattern)))
            weight = weight / (1 + (pattern_gradient / _STATIC_GRADIENT_SCALE) ** 2)
        return np.asarray(cv2.merge([image, *_compute_gradients(image), weight]))

    def compute_flow_px(self, motion: FloatArray) -> FloatArray:
        drifted = self.rays + self.inverse_depth * (motion[3:] @ self.horizontal_axes)
        rotated = drifted / np.linalg.norm(drifted, axis=1, keepdims=True) @ cv2.Rodrigues(motion[:3])[0]
        return self.remap.project(rotated, self.side_px) - self.centres_px

    def linearise(self, before: FloatArray, after: FloatArray, motion: FloatArray) -> tuple[MotionEstimate, FloatArray]:
        """Return the normal equations at `motion`: the estimate with its information, and the cost gradient."""
        flow_px = self.compute_flow_px(motion).astype(np.float32).reshape(self.blocks_per_side, self.blocks_per_side, 2)
        source_px = self.grid_px + cv2.resize(flow_px, (self.side_px, self.side_px))
        warped = cv2.remap(after, source_px, None, cv2.INTER_LINEAR)
        moments = _compute_block_moments(before, np.asarray(warped), self.block_px)
        information, gradient, support, texture = _accumulate_normal_equations(moments, self.jacobian)
        return MotionEstimate(motion, information, support, texture), gradient

    def refine_motion(self, before: FloatArray, after: FloatArray, motion: FloatArray) -> MotionEstimate:
        prior = np.diag(_PRIOR_SIGMA_RAD**-2)
        for _ in range(self.max_iterations):
            result, gradient = self.linearise(before, after, motion)
            step = -np.linalg.solve(result.information + prior, gradient + prior @ motion)
            motion = motion + step
            if np.abs(step).max() * self.side_px / 2 < _CONVERGENCE_PX:
                break
        return replace(result, motion=motion)


class DirectAligner:
    """Coarse-to-fine aligner of stereographic images. `up_camera` is the camera-frame ray to the zenith."""

    def __init__(self, remap: StereographicRemap, up_camera: FloatArray) -> None:
        self._valid = remap.valid.astype(np.float32)
        self._levels = [_PyramidLevel(remap, up_camera, *level) for level in _LEVELS]

    def estimate_static_pattern(self, images: Sequence[ByteArray]) -> FloatArray:
        """Return the high-pass filtered temporal median of the log intensity, which is fixed to the camera."""
        samples = images[:: 1 + len(images) // _STATIC_FRAME_COUNT]
        median = _compute_log_intensity(np.median(samples, axis=0)) * self._valid
        blurred, coverage = (cv2.GaussianBlur(layer, (0, 0), _STATIC_SIGMA_PX) for layer in (median, self._valid))
        return np.asarray(median - blurred / np.maximum(coverage, 1e-3))

    def build_pyramid(self, grey: ByteArray, pattern: FloatArray | None) -> list[FloatArray]:
        """Return the pyramid of a grey image, with the static `pattern` subtracted if given."""
        log_intensity = (_compute_log_intensity(grey) - (0 if pattern is None else pattern)) * self._valid
        return [level.build_channels(log_intensity, pattern) for level in self._levels]

    def estimate_motion(
        self, before: list[FloatArray], after: list[FloatArray], initial: FloatArray
    ) -> MotionEstimate | None:
        """Return the motion between two pyramids, or None if too few blocks match."""
        starts = [np.zeros(5), initial] if np.abs(initial).max() > _CONVERGENCE_RADIUS_RAD else [np.zeros(5)]
        coarse = [self._levels[0].refine_motion(before[0], after[0], start) for start in starts]
        result = max(coarse, key=lambda estimate: estimate.support)
        for level, first, second in zip(self._levels[1:], before[1:], after[1:], strict=True):
            result = level.refine_motion(first, second, result.motion)
        return result if result.support >= _MIN_SUPPORT else None


@numba.njit(cache=True, nogil=True, fastmath=True)
def _compute_block_moments(before: FloatArray, after: FloatArray, block_px: int) -> FloatArray:
    """Return the weighted second moments of the gradients x, y and the residual r, shape (block, 8).

    The columns are: valid fraction, xx, xy, yy, xr, yr, rr, and the intensity variance of `before`.
    """
    side_px, blocks_per_side = len(before), len(before) // block_px
    moments, columns, sums = np.empty((blocks_per_side * blocks_per_side, 8)), np.empty(12 * SIDE_PX), np.empty(12)
    for block_row in range(blocks_per_side):
        # Accumulate along columns first, because only whole rows vectorise.
        columns[:] = 0
        for row in range(block_row * block_px, (block_row + 1) * block_px):
            first, second = before[row].ravel(), after[row].ravel()
            for column in range(side_px):
                i = 4 * column
                x, y = (first[i + 1] + second[i + 1]) * 0.5, (first[i + 2] + second[i + 2]) * 0.5
                r, b, w = (second[i] - first[i], first[i], np.float64(first[i + 3] * second[i + 3]))
                wx, wy, wr, wb = w * x, w * y, w * r, w * b
                terms = w, wx, wy, wr, wb, wx * x, wx * y, wy * y, wx * r, wy * r, wr * r, wb * b
                for term in range(12):
                    columns[term * SIDE_PX + column] += terms[term]
        for block in range(blocks_per_side):
            for term in range(12):
                sums[term] = 0
                for column in range(block_px):
                    sums[term] += columns[term * SIDE_PX + block * block_px + column]
            block_index, scale = block_row * blocks_per_side + block, 1 / max(sums[0], 1e-3 * block_px**2)
            moments[block_index, 0] = sums[0] / block_px**2
            # Subtracting each block's mean cancels exposure changes, vignetting and halos.
            for term, (first_term, second_term) in enumerate(((1, 1), (1, 2), (2, 2), (1, 3), (2, 3), (3, 3), (4, 4))):
                moments[block_index, 1 + term] = (sums[5 + term] - sums[first_term] * sums[second_term] * scale) * scale
    return moments


@numba.njit(cache=True, nogil=True, fastmath=True)
def _accumulate_normal_equations(
    moments: FloatArray, jacobian: FloatArray
) -> tuple[FloatArray, FloatArray, float, float]:
    """Return information, gradient, support and texture, with each block weighted by its match quality."""
    information, gradient, support, texture = np.zeros((5, 5)), np.zeros(5), 0.0, 0.0
    for block in range(len(moments)):
        valid_fraction, xx, xy, yy, xr, yr, residual_variance, intensity_variance = moments[block]
        residual_variance = max(residual_variance, 0.0)
        similarity = 1 - residual_variance / max(intensity_variance, 1e-7)
        if valid_fraction <= 0.2 or similarity <= 0:
            continue
        variance = _NOISE_SIGMA**2 + residual_variance + _BLOCK_ACCURACY_PX**2 * max(xx + yy, 0.0)
        weight = valid_fraction * similarity / variance
        for row in range(5):
            along_x, along_y = weight * jacobian[block, 0, row], weight * jacobian[block, 1, row]
            gradient[row] += along_x * xr + along_y * yr
            for column in range(5):
                information[row, column] += (along_x * xx + along_y * xy) * jacobian[block, 0, column]
                information[row, column] += (along_x * xy + along_y * yy) * jacobian[block, 1, column]
        support += weight * (xx + yy)
        texture += weight * ((xx + yy) / 2 - np.hypot((xx - yy) / 2, xy))
    return information, gradient, support * _BLOCK_ACCURACY_PX**2, texture * _BLOCK_ACCURACY_PX**2


def _compute_gradients(image: FloatArray) -> list[FloatArray]:
    return [np.asarray(cv2.Sobel(image, cv2.CV_32F, x, 1 - x, scale=1 / 8), np.float32) for x in (1, 0)]


def _compute_log_intensity(grey: ByteArray | FloatArray) -> FloatArray:
    """Return log intensity, in which exposure changes and dirt are additive."""
    return np.asarray(cv2.log(grey.astype(np.float32) / 128 + 0.125), np.float32)


def marginalise_cloud_drift(
    estimates: Sequence[MotionEstimate], interval_s: FloatArray, fit_drift: bool = True
) -> tuple[FloatArray, FloatArray]:
    """Return rotation vectors, shape (n, 3), and their covariances, shape (n, 3, 3), in degrees.

    Cloud drift is nearly degenerate with rotation, so its prior is chosen by the marginal likelihood of all
    `estimates`. Without `fit_drift` the tightest prior applies, and real drift appears as rotation.
    """
    information = np.array([result.information for result in estimates]).reshape(-1, 5, 5)
    eta = information @ np.array([result.motion for result in estimates]).reshape(-1, 5, 1)  # information vector
    solutions = []
    for drift_rad_s in np.radians(_DRIFT_PRIORS_DEG_S if fit_drift else _DRIFT_PRIORS_DEG_S[:1]):
        prior = np.tile(_PRIOR_SIGMA_RAD**-2, (len(estimates), 1))
        prior[:, 3:] = (drift_rad_s * interval_s[:, None]) ** -2
        covariance = np.linalg.inv(information + prior[..., None] * np.eye(5))
        estimate = covariance @ eta
        log_likelihood = np.sum(eta * estimate) + np.linalg.slogdet(covariance)[1].sum() + np.log(prior).sum()
        solutions.append((log_likelihood, estimate[:, :3, 0], covariance[:, :3, :3]))
    _, rotation_rad, covariance_rad2 = max(solutions, key=lambda solution: solution[0])
    return np.degrees(rotation_rad), np.degrees(np.degrees(covariance_rad2))
