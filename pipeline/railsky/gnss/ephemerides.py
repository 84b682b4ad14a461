"""The common representation of ephemerides from all orbit formats."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from railsky.core.arrays import BoolArray, FloatArray, IntArray


class OrbitSource(IntEnum):
    """The origin of an ephemeris. The lowest value takes precedence where several cover a satellite."""

    PRECISE = 0
    BROADCAST = 1
    ALMANAC = 2
    MEAN_ELEMENTS = 3


HEALTH_SOURCES = (OrbitSource.BROADCAST, OrbitSource.ALMANAC)  # the sources with a health flag


@dataclass(frozen=True, eq=False)
class Ephemerides:
    """Ephemeris records of one kind, each valid for one satellite within `max_age_s` of its epoch."""

    source: OrbitSource
    propagate: Callable[[FloatArray, FloatArray], FloatArray]  # values (n, k), age_s (n,) -> ECEF metres (n, 3)
    max_age_s: float
    satellites: NDArray[np.str_]
    epoch_gps_s: FloatArray
    is_healthy: BoolArray
    values: FloatArray
    # Of legacy messages: clock epoch in GPS seconds, offset, drift, drift rate, two group delays and data source.
    clock_terms: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.satellites)

    def select(self, rows: BoolArray | IntArray) -> Self:
        """Return the records at `rows`, a boolean mask or indices."""
        columns = ("satellites", "epoch_gps_s", "is_healthy", "values", "clock_terms")
        return replace(self, **{name: array[rows] for name in columns if (array := getattr(self, name)) is not None})

    def sort(self) -> Self:
        """Return a copy sorted by satellite, then epoch, with unhealthy records first."""
        return self.select(np.lexsort((self.is_healthy, self.epoch_gps_s, self.satellites)))

    def compute_ecef_m(self, rows: IntArray, time_gps_s: FloatArray) -> FloatArray:
        """Propagate each of `rows` to the corresponding `time_gps_s`; shape (n, 3)."""
        return self.propagate(self.values[rows], time_gps_s - self.epoch_gps_s[rows])

    def compute_states(self) -> tuple[FloatArray, FloatArray]:
        """Return the ECEF position (m) and velocity (m/s) of each record at its epoch, by central differences."""
        before_m, after_m = (self.propagate(self.values, np.full(len(self), step_s)) for step_s in (-0.5, 0.5))
        return (before_m + after_m) / 2, after_m - before_m

    def find_nearest(self, satellite: str, time_gps_s: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the row of `satellite` nearest to each time, and its age in seconds (inf if there is none).

        The records must be sorted.
        """
        start, stop = self.satellites.searchsorted(satellite, "left"), self.satellites.searchsorted(satellite, "right")
        if start == stop:
            return np.zeros(len(time_gps_s), int), np.full(len(time_gps_s), np.inf)
        epochs_s, first_rows = np.unique(self.epoch_gps_s[start:stop], return_index=True)
        nearest = np.searchsorted((epochs_s[1:] + epochs_s[:-1]) / 2, time_gps_s, "right")
        return start + first_rows[nearest], np.abs(time_gps_s - epochs_s[nearest])


@dataclass(frozen=True)
class ParsedOrbits:
    """The ephemerides of one file before plausibility screening."""

    ephemerides: list[Ephemerides]
    damaged_count: int  # records that could not be parsed
    notes: tuple[str, ...] = ()
    ionosphere: FloatArray | None = None  # the eight GPS Klobuchar coefficients
