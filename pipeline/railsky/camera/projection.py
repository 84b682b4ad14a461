"""A lookup table from directions to image pixels, shared by all camera models and by CPU and GPU sampling."""

from dataclasses import dataclass

from railsky.core.arrays import BoolArray, FloatArray
from railsky.core.hashing import ContentHashable

# Sentinel values that sampling returns instead of a probability.
OUTSIDE_LENS = -1.0
BEHIND_VEHICLE = -2.0


@dataclass(frozen=True, eq=False)
class ProjectionTable(ContentHashable):
    """Pixel coordinates over the stereographic plane (u, v) = (x, y) / (1 + z) of unit rays in the camera frame.

    A ray is visible if z >= `min_z`, its pixel is within `bounds_px`, and the vehicle mask is false there.
    """

    table_px: FloatArray  # float32 (n, n, 2): image x, y at [v, u]
    max_radius: float  # the table spans u and v from minus to plus this value, inclusive
    min_z: float
    bounds_px: tuple[float, float, float, float]  # left, top, right, bottom of the image area inside the video frame
    vehicle_mask: BoolArray  # (height, width) of the image
