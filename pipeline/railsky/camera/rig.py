"""A camera mounted on a vehicle, and its projection into regions of interest."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from railsky.camera.model import CameraModel
from railsky.camera.projection import ProjectionTable
from railsky.camera.roi import RegionOfInterest
from railsky.camera.virtual_fisheye import VirtualFisheye
from railsky.core.arrays import BoolArray, FloatArray
from railsky.core.hashing import serialize_value

# At this size, bilinear interpolation of the projection table is accurate to 0.01 px.
_TABLE_SIZE = 257


@dataclass(frozen=True, eq=False)
class CameraRig:
    """A camera model with its usable field of view, its rotation to the vehicle frame and its vehicle mask."""

    lens: CameraModel  # for the size of the video's frames
    field_of_view_deg: float
    vehicle_from_camera: FloatArray
    vehicle_mask: BoolArray | None = None  # (height, width) of the frame; true where the vehicle is
    view: VirtualFisheye | None = None  # for a 360-degree camera; the other fields then describe the virtual fisheye

    def get_disc_roi(self, side_px: int) -> RegionOfInterest:
        """Return the bounding square of the image circle, resized to `side_px`."""
        rim_px = self.lens.project_ring_px(self.field_of_view_deg / 2)
        min_px, max_px = rim_px.min(axis=0), rim_px.max(axis=0)
        # Align to chroma blocks, so that YUV 4:2:0 planes can be cropped and halved directly.
        side = 4 * int(np.ceil((max_px - min_px).max() / 4))
        left, top = (2 * np.round(((min_px + max_px + 1) - side) / 4)).astype(int).tolist()
        return RegionOfInterest(left, top, side, side, (side_px, side_px))

    def get_frame_roi(self, size_px: tuple[int, int]) -> RegionOfInterest:
        """Return the entire frame, resized to `size_px`."""
        return RegionOfInterest(0, 0, *self.lens.size_px, size_px)

    def build_projection_table(self, roi: RegionOfInterest) -> ProjectionTable:
        """Build the lookup table from camera-frame directions to the pixels of `roi`."""
        half_rad = np.radians(self.field_of_view_deg / 2)
        max_radius = float(np.tan(half_rad / 2))
        u, v = np.meshgrid(*[np.linspace(-max_radius, max_radius, _TABLE_SIZE)] * 2)
        rays = np.stack([2 * u, 2 * v, 1 - u * u - v * v], axis=-1)
        table_px = roi.map_frame_to_roi(self.lens.project(rays)).astype(np.float32)
        bounds_px, vehicle_mask = self._compute_bounds_px(roi), self._resample_vehicle_mask(roi)
        return ProjectionTable(table_px, max_radius, float(np.cos(half_rad)), bounds_px, vehicle_mask)

    def compute_pixel_rays(self, roi: RegionOfInterest) -> FloatArray:
        """Return camera-frame unit rays (height, width, 3); NaN off the image circle or frame, and on the vehicle."""
        x, y = np.meshgrid(*map(np.arange, roi.size_px))
        rays = self.lens.unproject(roi.compute_frame_grid_px())
        left, top, right, bottom = self._compute_bounds_px(roi)
        is_visible = rays[..., 2] >= np.cos(np.radians(self.field_of_view_deg / 2))
        is_visible &= ~self._resample_vehicle_mask(roi)
        is_visible &= (left <= x) & (x <= right) & (top <= y) & (y <= bottom)
        return np.where(is_visible[..., None], rays, np.nan).astype(np.float32)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the projection, mount and vehicle mask that is independent of the calibration's file format."""
        rings_px = [
            self.lens.project_ring_px(self.field_of_view_deg / 2 * fraction)[::30] for fraction in np.linspace(0, 1, 9)
        ]
        digest = hashlib.blake2b(serialize_value((self.lens.size_px, float(self.field_of_view_deg))), digest_size=16)
        for values in (np.multiply(rings_px, 1e3), self.vehicle_from_camera * 1e6):
            digest.update(np.round(values).astype("<i8").tobytes())
        if self.vehicle_mask is not None:
            digest.update(np.packbits(self.vehicle_mask).tobytes())
        if self.view:
            digest.update(self.view.fingerprint.encode())
        return digest.hexdigest()

    def _compute_bounds_px(self, roi: RegionOfInterest) -> tuple[float, float, float, float]:
        edges_px = roi.map_frame_to_roi(np.array([(0, 0), self.lens.size_px]) - 0.5)
        left, top, right, bottom = np.clip(edges_px, -0.5, np.subtract(roi.size_px, 0.5)).ravel().tolist()
        return left, top, right, bottom

    def _resample_vehicle_mask(self, roi: RegionOfInterest) -> BoolArray:
        """Crop and resize the mask to `roi`. A pixel that is partly covered counts as vehicle."""
        if self.vehicle_mask is None:
            return np.zeros(roi.size_px[::-1], bool)
        translation = np.array([[1.0, 0, -roi.left_px], [0, 1, -roi.top_px]])
        cropped = cv2.warpAffine(self.vehicle_mask.astype(np.float32), translation, (roi.width_px, roi.height_px))
        return cv2.resize(cropped, roi.size_px, interpolation=cv2.INTER_AREA) > 1e-3
