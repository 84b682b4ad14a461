"""The seam of a dual fisheye: the band about 90 degrees off both axes, which both lenses image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter1d

from railsky.camera.panorama import DualFisheyeCamera
from railsky.camera.roi import RegionOfInterest
from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray

BIN_COUNT = 720  # along the seam
_OFFSETS_DEG = np.linspace(-2, 2, 9)  # across the seam
_UNSEEN_HALF_WIDTH_DEG = 4.0
_BLACK_LEVEL = 24  # added before the logarithm, so that noise in shadows is no disagreement
# In log intensity. Flare and vignetting stay below the first; sky against an obstacle exceeds it.
_MAX_DIFFERENCE, _MAX_EXPOSURE_DIFFERENCE = 0.4, 0.5
_DILATION_BIN_COUNT = 9


@dataclass(frozen=True, eq=False)
class SeamFit:
    """The camera under which the two lenses agree best at the seam."""

    camera: DualFisheyeCamera
    scale: float  # applied to both focal lengths
    correlation: float  # of the band-pass filtered images of the seam


def project_seam_px(camera: DualFisheyeCamera, roi: RegionOfInterest) -> FloatArray:
    """Return the seam's sample positions in `roi`, shape (lens, offset, BIN_COUNT, 2)."""
    along, across = np.meshgrid(np.arange(BIN_COUNT) * 2 * np.pi / BIN_COUNT, np.radians(_OFFSETS_DEG))
    rays = np.stack([np.sin(along), np.tan(across), np.cos(along)], axis=-1)
    return roi.map_frame_to_roi(camera.project_both(rays)).astype(np.float32)


def find_seam_bins(rays_camera: FloatArray) -> IntArray:
    """Return the bin along the seam of each unit ray (..., 3), or -1 for a ray that is not near the seam."""
    x, y, z = np.moveaxis(rays_camera, -1, 0)
    bins = np.round(np.arctan2(x, z) * BIN_COUNT / (2 * np.pi)).astype(int) % BIN_COUNT
    return np.where(np.abs(y) < np.sin(np.radians(_UNSEEN_HALF_WIDTH_DEG)), bins, -1)


def detect_disagreement(rgb: ByteArray, seam_px: FloatArray, is_in_view: BoolArray) -> BoolArray:
    """Return the bins, shape (BIN_COUNT,), in which the lenses differ by more than their exposure explains.

    `seam_px` is the result of `project_seam_px` for `rgb`. Only the bins `is_in_view` are compared.
    """
    front, back = _sample_log_intensity(rgb, seam_px)
    difference = cv2.blur(front - back, (3, 3))
    # One exposure difference for each offset, because vignetting grows towards each rim.
    exposure = np.median(difference[:, is_in_view], axis=1, keepdims=True)
    residual = np.abs(difference - np.clip(exposure, -_MAX_EXPOSURE_DIFFERENCE, _MAX_EXPOSURE_DIFFERENCE))
    return maximum_filter1d((residual.max(axis=0) > _MAX_DIFFERENCE) & is_in_view, _DILATION_BIN_COUNT, mode="wrap")


def fit_seam(
    camera: DualFisheyeCamera, images_rgb: Sequence[ByteArray], roi: RegionOfInterest, scales: FloatArray
) -> SeamFit:
    """Search the focal length `scales` and the four right-angle rotations of the back image by grid search."""
    fits = []
    for scale in scales.tolist():
        front, back = (replace(lens, affine=scale * lens.affine) for lens in (camera.front, camera.back))
        scaled = replace(camera, front=front, back=back, back_roll_deg=0.0)
        seam_px = project_seam_px(scaled, roi)
        strips = np.stack([_sample_log_intensity(rgb, seam_px) for rgb in images_rgb], axis=1)
        smooth = gaussian_filter(strips, 1, axes=(-1,), mode="wrap")
        detail = smooth - gaussian_filter(smooth, 6, axes=(-1,), mode="wrap")
        # Compression keeps a few high-contrast edges from deciding alone.
        front_detail, back_detail = np.tanh(detail / 0.1)
        norm = max(float(np.linalg.norm(front_detail) * np.linalg.norm(back_detail)), 1e-6)
        for roll_deg in (0, 90, 180, 270):
            correlation = np.sum(front_detail * np.roll(back_detail, -roll_deg * BIN_COUNT // 360, axis=-1)) / norm
            fits.append(SeamFit(replace(scaled, back_roll_deg=roll_deg), scale, float(correlation)))
    return max(fits, key=lambda fit: fit.correlation)


def _sample_log_intensity(rgb: ByteArray, seam_px: FloatArray) -> FloatArray:
    samples = cv2.remap(rgb, np.concatenate(seam_px), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.log(cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY) + np.float32(_BLACK_LEVEL)).reshape(seam_px.shape[:-1])
