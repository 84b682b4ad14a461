"""The thumbnails in the store: for each 20 m of track, the frame with the least sky."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy.spatial import KDTree

from railsky.camera.rig import CameraRig
from railsky.camera.roi import RegionOfInterest
from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.readers.video.scaling import resize_image
from railsky.skymask.grid import SkyClass
from railsky.store.run import StoredRun
from railsky.store.schema import MAX_THUMBNAIL_BYTES, Array, Arrays

_INTERVAL_M, _MAX_OFFSET_M = 20, 40
_WIDTH_PX = 256
_RAY_STRIDE_PX = 2
_MAX_RAY_DISTANCE_RAD = np.radians(1.5)


def compute_thumbnail_rays(camera: CameraRig, roi: RegionOfInterest) -> FloatArray:
    """Return the rays of a thumbnail of `roi` at half resolution, shape (height, width, 3), in the camera frame."""
    width_px, height_px = (size_px // _RAY_STRIDE_PX for size_px in _get_size_px(roi))
    coarse_roi = RegionOfInterest(roi.left_px, roi.top_px, roi.width_px, roi.height_px, (width_px, height_px))
    return camera.compute_pixel_rays(coarse_roi).astype(np.float16)


def write_thumbnails(
    arrays: Arrays, images: Iterator[tuple[int, ByteArray]], distance_m: FloatArray, roi: RegionOfInterest
) -> None:
    """Encode one of `images` per interval into the chunk arrays `arrays`.

    `images` yields each row with its RGB image, after that row's mask is filled. `distance_m` has shape (row,).
    """
    selected: dict[int, tuple[int, int, ByteArray]] = {}
    for row, rgb in images:
        interval = int(distance_m[row] // _INTERVAL_M)
        sky_count = int(np.count_nonzero(arrays[Array.MASK][row, 10::4] == SkyClass.SKY.value))
        if not arrays[Array.IS_FRAME_DAMAGED][row] and (interval not in selected or sky_count < selected[interval][0]):
            selected[interval] = sky_count, row, rgb
    for sky_count, row, rgb in selected.values():
        bgr = cv2.cvtColor(resize_image(rgb, _get_size_px(roi)), cv2.COLOR_RGB2BGR)
        for quality in (40, 20, 5):
            jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1]
            if jpeg.size <= MAX_THUMBNAIL_BYTES:
                arrays[Array.THUMBNAIL_JPEG][row, : jpeg.size] = jpeg.ravel()
                arrays[Array.THUMBNAIL_SKY_CELLS][row] = sky_count
                break


def find_thumbnail_positions(run: StoredRun) -> BoolArray:
    """Return whether each position's thumbnail is shown. An interval that spans two chunks stores two and shows one."""
    is_shown = np.zeros(run.position_count, bool)
    if (sky_counts := run.read_optional(Array.THUMBNAIL_SKY_CELLS)) is not None:
        rows = np.flatnonzero(sky_counts >= 0)
        rows = rows[np.argsort(sky_counts[rows], kind="stable")]
        first_in_interval = np.unique(run.read(Array.DISTANCE_M, rows) // _INTERVAL_M, return_index=True)[1]
        is_shown[rows[first_in_interval]] = True
    return is_shown


def find_nearest_thumbnails(run: StoredRun, rows: IntArray) -> tuple[IntArray, FloatArray]:
    """Return the row of the thumbnail nearest each of `rows` and its offset in metres; -1 and NaN if none is near."""
    distance_m, candidates = run.read(Array.DISTANCE_M), np.flatnonzero(find_thumbnail_positions(run))
    _, nearest = KDTree(distance_m[candidates, None]).query(distance_m[rows, None], distance_upper_bound=_MAX_OFFSET_M)
    thumbnail_rows = np.append(candidates, -1)[nearest]
    return thumbnail_rows, np.where(thumbnail_rows >= 0, distance_m[thumbnail_rows] - distance_m[rows], np.nan)


class ThumbnailProjection:
    """Maps between directions and thumbnail pixels, given the `stored_rays` from `compute_thumbnail_rays`."""

    def __init__(self, stored_rays: FloatArray) -> None:
        rays = cv2.resize(stored_rays.astype(np.float32), None, fx=_RAY_STRIDE_PX, fy=_RAY_STRIDE_PX)
        self._rays = rays / np.linalg.norm(rays, axis=-1, keepdims=True)
        is_valid = np.isfinite(self._rays[..., 2])
        self._tree = KDTree(self._rays[is_valid], balanced_tree=False)
        # A query without a neighbour returns the index after the last point.
        self._pixels = np.vstack([np.argwhere(is_valid)[:, ::-1], [np.nan, np.nan]])

    def project(self, directions_enu: FloatArray, camera_from_enu: FloatArray) -> FloatArray:
        """Return the pixel (x, y) of each direction of shape (n, 3); NaN outside the lens."""
        _, nearest = self._tree.query(directions_enu @ camera_from_enu.T, distance_upper_bound=_MAX_RAY_DISTANCE_RAD)
        return self._pixels[nearest]

    def compute_pixel_directions_enu(self, camera_from_enu: FloatArray) -> FloatArray:
        """Return the direction of each pixel, shape (height, width, 3); NaN outside the lens."""
        return (self._rays.reshape(-1, 3) @ camera_from_enu.astype(np.float32)).reshape(self._rays.shape)


def _get_size_px(roi: RegionOfInterest) -> tuple[int, int]:
    width_px, height_px = roi.size_px
    return _WIDTH_PX, _RAY_STRIDE_PX * round(_WIDTH_PX * height_px / width_px / _RAY_STRIDE_PX)
