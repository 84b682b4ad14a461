"""Fisheye lens models, each reduced to a lookup table of image radius against off-axis angle."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike

from railsky.camera.model import CameraModel, Size
from railsky.camera.orientation import Orientation
from railsky.core.arrays import FloatArray

IdealProjection = Literal["equidistant", "equisolid", "stereographic", "orthographic"]
# Steps of a tenth of a degree keep the table within 0.01 px of the formula.
_ANGLES_RAD = np.radians(np.linspace(0, 150, 1501))
_IDEAL_RADIUS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "equidistant": lambda angle_rad: angle_rad,
    "equisolid": lambda angle_rad: 2 * np.sin(angle_rad / 2),
    "stereographic": lambda angle_rad: 2 * np.tan(angle_rad / 2),
    "orthographic": np.sin,
}


@dataclass(frozen=True, eq=False)
class FisheyeLens(CameraModel):
    """A radially symmetric lens with optional tangential distortion.

    A ray at `angle_rad` from the optical axis maps to `radius` in the normalised image plane. A 2x2 affine matrix and
    the principal point `centre_px` map that plane to pixels.
    """

    size_px: Size  # width, height
    centre_px: FloatArray
    affine: FloatArray  # (2, 2)
    angle_rad: FloatArray  # strictly increasing from 0
    radius: FloatArray  # strictly increasing from 0
    # Tangential distortion (p1, p2), and the radius before radial distortion on which it acts.
    tangential: tuple[FloatArray, FloatArray] | None = None

    @property
    def max_field_of_view_deg(self) -> float:
        """The full field of view within which the model is invertible."""
        return float(2 * np.degrees(self.angle_rad[-1]))

    def project(self, rays_camera: ArrayLike) -> FloatArray:
        """Return the pixels (..., 2) of rays (..., 3). Beyond the table, the radius is extrapolated linearly."""
        rays = np.asarray(rays_camera, float)
        radial_distance, radial_unit = _convert_to_polar(rays[..., :2])
        angle_rad = np.arctan2(radial_distance, rays[..., 2])
        radius = _interpolate_linear(angle_rad, self.angle_rad, self.radius)
        plane_xy = radius[..., None] * radial_unit + self._compute_tangential_shift(angle_rad, radial_unit)
        return plane_xy @ self.affine.T + self.centre_px

    def unproject(self, pixels: ArrayLike) -> FloatArray:
        """Return the unit rays (..., 3) of `pixels` (..., 2). Tangential distortion is inverted iteratively."""
        plane_xy = (np.asarray(pixels, float) - self.centre_px) @ np.linalg.inv(self.affine).T
        radius, radial_unit = _convert_to_polar(plane_xy)
        angle_rad = _interpolate_linear(radius, self.radius, self.angle_rad)
        for _ in range(12 if self.tangential else 0):
            radius, radial_unit = _convert_to_polar(plane_xy - self._compute_tangential_shift(angle_rad, radial_unit))
            angle_rad = _interpolate_linear(radius, self.radius, self.angle_rad)
        angle_rad = np.minimum(angle_rad, np.pi)[..., None]
        return np.concatenate([np.sin(angle_rad) * radial_unit, np.cos(angle_rad)], axis=-1)

    def rescale(self, size_px: Size) -> FisheyeLens:
        """Return the lens for frames resized to `size_px`."""
        scale = np.divide(size_px, self.size_px)
        centre_px = (self.centre_px + 0.5) * scale - 0.5
        return replace(self, size_px=size_px, centre_px=centre_px, affine=scale[:, None] * self.affine)

    def reorient(self, orientation: Orientation) -> FisheyeLens:
        """Return the lens for frames transformed by `orientation`. The camera axes follow the new frame axes."""
        rotation, size_px = orientation.matrix, orientation.transform_size(self.size_px)
        centre_px = rotation @ (self.centre_px - np.subtract(self.size_px, 1) / 2) + np.subtract(size_px, 1) / 2
        tangential = self.tangential and ((rotation @ self.tangential[0][::-1])[::-1], self.tangential[1])
        return FisheyeLens(
            size_px, centre_px, rotation @ self.affine @ rotation.T, self.angle_rad, self.radius, tangential
        )

    def _compute_tangential_shift(self, angle_rad: FloatArray, radial_unit: FloatArray) -> FloatArray | float:
        if self.tangential is None:
            return 0.0
        (p1, p2), undistorted_radius = self.tangential
        x, y = radial_unit[..., 0], radial_unit[..., 1]
        shift = np.stack([2 * p1 * x * y + p2 * (1 + 2 * x * x), p1 * (1 + 2 * y * y) + 2 * p2 * x * y], axis=-1)
        return np.interp(angle_rad, self.angle_rad, undistorted_radius)[..., None] ** 2 * shift


def create_kannala_brandt_lens(size_px: Size, camera_matrix: ArrayLike, coefficients: ArrayLike) -> FisheyeLens:
    """Create OpenCV's fisheye model (equidistant in Kalibr and ROS) with `coefficients` k1 to k4."""
    radius = _ANGLES_RAD * polyval(_ANGLES_RAD**2, np.append(1, coefficients))
    return _create_lens(size_px, camera_matrix, radius)


def create_unified_lens(
    size_px: Size, camera_matrix: ArrayLike, xi: float, coefficients: ArrayLike = (0, 0, 0, 0)
) -> FisheyeLens:
    """Create Mei's unified model with the mirror parameter `xi` and `coefficients` k1, k2, p1, p2."""
    k1, k2, p1, p2 = np.asarray(coefficients, float)
    undistorted = _divide_by_depth(np.sin(_ANGLES_RAD), np.cos(_ANGLES_RAD) + xi)
    lens = _create_lens(size_px, camera_matrix, undistorted * (1 + k1 * undistorted**2 + k2 * undistorted**4))
    return replace(lens, tangential=(np.array([p1, p2]), undistorted[: len(lens.radius)])) if p1 or p2 else lens


def create_eucm_lens(size_px: Size, camera_matrix: ArrayLike, alpha: float, beta: float) -> FisheyeLens:
    """Create an extended unified camera model (EUCM)."""
    radial_distance, z = np.sin(_ANGLES_RAD), np.cos(_ANGLES_RAD)
    depth = alpha * np.sqrt(abs(beta) * radial_distance**2 + z**2) + (1 - alpha) * z
    return _create_lens(size_px, camera_matrix, _divide_by_depth(radial_distance, depth))


def create_double_sphere_lens(size_px: Size, camera_matrix: ArrayLike, xi: float, alpha: float) -> FisheyeLens:
    """Create a double sphere model."""
    radial_distance, z = np.sin(_ANGLES_RAD), np.cos(_ANGLES_RAD) + xi
    depth = alpha * np.hypot(radial_distance, z) + (1 - alpha) * z
    return _create_lens(size_px, camera_matrix, _divide_by_depth(radial_distance, depth))


def create_scaramuzza_lens(
    size_px: Size, centre_px: ArrayLike, affine: ArrayLike, polynomial: ArrayLike
) -> FisheyeLens:
    """Create OCamCalib's model. `polynomial`, lowest power first, gives a ray's z from its radius in pixels."""
    coefficients = np.asarray(polynomial, float)
    radius = np.linspace(0, 4 * abs(coefficients[0]), 2001)
    angle_rad = np.arctan2(radius, polyval(radius, coefficients))
    count = _count_increasing(angle_rad)
    return FisheyeLens(
        size_px, np.asarray(centre_px, float), np.asarray(affine, float), angle_rad[:count], radius[:count]
    )


def create_ideal_lens(
    size_px: Size, projection: IdealProjection, field_of_view_deg: float, centre_px: ArrayLike, radius_px: float
) -> FisheyeLens:
    """Create a distortion-free lens whose `field_of_view_deg` fills the circle of `radius_px` about `centre_px`."""
    compute_radius = _IDEAL_RADIUS[projection]
    focal_px = radius_px / float(compute_radius(np.radians(field_of_view_deg / 2)))
    x_px, y_px = np.asarray(centre_px, float)
    return _create_lens(size_px, build_camera_matrix(focal_px, focal_px, x_px, y_px), compute_radius(_ANGLES_RAD))


def build_camera_matrix(fx: float, fy: float, cx: float, cy: float) -> FloatArray:
    """Return the 3x3 intrinsic matrix for focal lengths and a principal point in pixels."""
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def _create_lens(size_px: Size, camera_matrix: ArrayLike, radius: FloatArray) -> FisheyeLens:
    matrix, count = np.asarray(camera_matrix, float).reshape(3, 3), _count_increasing(radius)
    return FisheyeLens(size_px, matrix[:2, 2], matrix[:2, :2], _ANGLES_RAD[:count], radius[:count])


def _divide_by_depth(radial_distance: FloatArray, depth: FloatArray) -> FloatArray:
    return radial_distance / np.where(depth > 1e-3, depth, np.nan)


def _count_increasing(values: FloatArray) -> int:
    """Return the length of the strictly increasing prefix. Polynomials are not monotonic beyond their fitted range."""
    return int(np.argmin(np.append(np.diff(values) > 0, False))) + 1


def _convert_to_polar(plane_xy: FloatArray) -> tuple[FloatArray, FloatArray]:
    length = np.hypot(plane_xy[..., 0], plane_xy[..., 1])
    on_axis = (length == 0)[..., None]
    return length, np.where(on_axis, (1.0, 0.0), plane_xy) / np.where(on_axis, 1, length[..., None])


def _interpolate_linear(x: FloatArray, table_x: FloatArray, table_y: FloatArray) -> FloatArray:
    """Interpolate the table, and extrapolate proportionally beyond its end."""
    return np.where(x > table_x[-1], x * table_y[-1] / table_x[-1], np.interp(x, table_x, table_y))
