"""The path of a run, including the parts without video."""

from dataclasses import dataclass

from railsky.core.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class RunPath:
    """A run's path, sampled about every metre from its first to its last frame. All arrays have shape (sample,)."""

    name: str
    distance_m: FloatArray  # increasing; the same measure as the positions' distance_m
    lat_deg: FloatArray
    lon_deg: FloatArray
    time_gps_s: FloatArray
    pass_index: IntArray  # incremented at each reversal
    trusted: BoolArray  # false where the pose has a quality flag
    sigma_m: FloatArray  # horizontal standard deviation, as stated or by fix type; NaN where unknown
