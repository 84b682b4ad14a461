"""The image statistics of a run as series along the track."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import median_filter

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.masking.imagery.statistics import IMAGE_SKETCH, SCALARS, SKETCH_PERIOD


@dataclass(frozen=True, eq=False)
class StatisticSeries:
    """The statistics, shape (frame, len(STATISTICS)), of processed frames in order. Index it by statistic name."""

    statistics: FloatArray
    time_gps_s: FloatArray
    distance_m: FloatArray  # non-decreasing

    def __getitem__(self, name: str) -> FloatArray:
        return self.statistics[:, SCALARS.index(name)]

    def __len__(self) -> int:
        return len(self.statistics)

    @cached_property
    def frame_difference(self) -> FloatArray:
        """RMS grey-level difference from each frame to the next. The last is infinite, as its successor is unknown."""
        return np.append(self.compute_differences(IMAGE_SKETCH), np.inf)

    def compute_differences(self, sketch: slice) -> FloatArray:
        """Return the distances between consecutive sketches, shape (frame - 1,)."""
        return compute_distance(self.statistics[1:, sketch], self.statistics[:-1, sketch])

    def dilate_mask(self, mask: BoolArray, radius_m: float) -> BoolArray:
        """Return the frames within `radius_m` of a frame in `mask`."""
        positions_m = self.distance_m[mask]
        start = np.searchsorted(positions_m, self.distance_m - radius_m)
        return np.searchsorted(positions_m, self.distance_m + radius_m, "right") > start


def compute_distance(first: FloatArray, second: FloatArray) -> FloatArray:
    """Estimate the RMS difference of two images from their sketches. The estimate saturates at about 9."""
    difference = (first - second + SKETCH_PERIOD / 2) % SKETCH_PERIOD - SKETCH_PERIOD / 2
    return np.sqrt(np.mean(difference**2, axis=-1))


def find_intervals(mask: BoolArray) -> IntArray:
    """Return the start and exclusive end index of each run of True in `mask`, shape (n, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def filter_majority(mask: BoolArray, window_size: int) -> BoolArray:
    """Return the majority value of `mask` in a centred window of `window_size` frames."""
    return median_filter(mask.astype(np.uint8), window_size, mode="mirror").astype(bool)
