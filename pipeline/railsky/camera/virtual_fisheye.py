"""Presents a 360-degree camera as an upward fisheye, so that later stages need not know the camera's kind."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from railsky.camera import seam
from railsky.camera.lenses import create_ideal_lens
from railsky.camera.panorama import DualFisheyeCamera, PanoramicCamera
from railsky.camera.roi import RegionOfInterest
from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.core.hashing import compute_fingerprint

# Reaches 8 degrees below the vehicle's horizon, so that the true horizon stays in view under cant.
FIELD_OF_VIEW_DEG = 196.0
_SIDE_PX = 1024  # nominal: frames are resampled directly to each region of interest
LENS = create_ideal_lens(
    (_SIDE_PX,) * 2, "equidistant", FIELD_OF_VIEW_DEG, [(_SIDE_PX - 1) / 2] * 2, _SIDE_PX / 2 - 0.1
)
_SUPERSAMPLING = 2


@dataclass(frozen=True, eq=False)
class VirtualFisheye:
    """The view of `LENS` into the frames of `camera`. Copies compare equal, so that workers can cache its tables."""

    camera: PanoramicCamera
    camera_from_virtual: FloatArray  # (3, 3)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the mapping from virtual pixels to stored pixels."""
        roi = RegionOfInterest(0, 0, *LENS.size_px, (14, 14))
        source_px = self.camera.project(self.compute_rays(roi))
        return compute_fingerprint(self.camera.size_px, np.round(source_px * 100).astype("<i8"))

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VirtualFisheye) and self.fingerprint == other.fingerprint

    def compute_rays(self, roi: RegionOfInterest) -> FloatArray:
        """Return the ray in the frame of `camera` of each pixel of the virtual `roi`, shape (height, width, 3)."""
        return LENS.unproject(roi.compute_frame_grid_px()) @ self.camera_from_virtual.T

    def resample_mask(self, mask: BoolArray) -> BoolArray:
        """Resample a `mask` of the stored frame to the virtual frame. A pixel that is partly covered is true."""
        resampler = Resampler(self, RegionOfInterest(0, 0, *LENS.size_px, LENS.size_px), supersampling=1)
        roi = resampler.source_roi
        rows = mask[roi.top_px : roi.top_px + roi.height_px].astype(np.float32)
        covered = cv2.resize(rows, roi.size_px, interpolation=cv2.INTER_AREA) > 1e-3
        return resampler.resample_image(covered.astype(np.uint8) * np.uint8(255)) > 0


class Resampler:
    """Resamples stored frames to one region of interest of the virtual fisheye.

    Only the rows in view are read. To avoid aliasing, the decoder reduces them by area averaging to `supersampling`
    times the output's angular resolution; they are remapped at that resolution and averaged again.

    Attributes:
        source_roi: The region to decode.
    """

    def __init__(self, view: VirtualFisheye, roi: RegionOfInterest, supersampling: int = _SUPERSAMPLING) -> None:
        camera, self._size_px = view.camera, roi.size_px
        fine_roi = roi.resize((supersampling * roi.size_px[0], supersampling * roi.size_px[1]))
        source_px = camera.project(view.compute_rays(fine_roi))
        pixels_per_deg = fine_roi.size_px[1] * _SIDE_PX / roi.height_px / FIELD_OF_VIEW_DEG
        rows_px = source_px[..., 1][_find_disc(fine_roi)]
        self.source_roi = _select_rows(camera, rows_px, min(pixels_per_deg * 180 / camera.size_px[1], 1))
        table_px = self.source_roi.map_frame_to_roi(source_px).astype(np.float32)
        # Columns wrap round the sphere, but rows do not.
        table_px[..., 1] = np.clip(table_px[..., 1], 0, self.source_roi.size_px[1] - 1)
        self._table_px, self._disc = table_px, _find_disc(roi).astype(np.uint8)
        self._seam_px = None
        if isinstance(camera, DualFisheyeCamera):
            self._seam_px = seam.project_seam_px(camera, self.source_roi)
            self._seam_bins = np.where(self._disc, seam.find_seam_bins(view.compute_rays(roi)), -1)
            seam_rows_px = self._seam_px[..., 1]
            is_decoded = (seam_rows_px >= -0.5) & (seam_rows_px <= self.source_roi.size_px[1] - 0.5)
            self._is_bin_decoded = is_decoded.all(axis=(0, 1))

    def resample_image(self, image: ByteArray) -> ByteArray:
        """Return the virtual image for an `image` decoded for `source_roi`. It is black outside the image circle."""
        fine = cv2.remap(image, self._table_px, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        reduced = cv2.resize(fine, self._size_px, interpolation=cv2.INTER_AREA)
        return np.asarray(cv2.copyTo(reduced, self._disc), np.uint8)

    def find_unseen_pixels(self, rgb: ByteArray) -> BoolArray | None:
        """Return the virtual pixels on which two lenses disagree in `rgb`, or None if there are none."""
        if self._seam_px is None or not self._is_bin_decoded.any():
            return None
        disagrees = seam.detect_disagreement(rgb, self._seam_px, self._is_bin_decoded)
        return np.append(disagrees, False)[self._seam_bins] if disagrees.any() else None


@lru_cache(maxsize=4)
def get_resampler(view: VirtualFisheye, roi: RegionOfInterest) -> Resampler:
    """Return a cached `Resampler`; building its tables takes as long as decoding several frames."""
    return Resampler(view, roi)


def _find_disc(roi: RegionOfInterest) -> BoolArray:
    return np.linalg.norm(roi.compute_frame_grid_px() - LENS.centre_px, axis=-1) <= _SIDE_PX / 2 + 2


def _select_rows(camera: PanoramicCamera, rows_px: FloatArray, scale: float) -> RegionOfInterest:
    """Return the full-width band that contains `rows_px`, aligned to chroma blocks and resized by `scale`."""
    width, height = camera.size_px
    margin_px = 2 / scale
    top = max(2 * int((rows_px.min() - margin_px) // 2), 0)
    bottom = min(2 * int(np.ceil((rows_px.max() + margin_px) / 2)), height)
    return RegionOfInterest(0, top, width, bottom - top, (2 * round(width * scale / 2), round((bottom - top) * scale)))
