"""Carrier-to-noise density (C/N0) measured by a receiver during a run."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from railsky.core.arrays import FloatArray, IntArray
from railsky.gnss.ranges import RangeObservations


@dataclass(frozen=True, eq=False)
class Observations:
    """C/N0 of the open signal near 1,575 MHz (GPS L1 C/A, Galileo E1, GLONASS G1, BeiDou B1I or B1C)."""

    time_gps_s: FloatArray  # ascending
    satellites: tuple[str, ...]
    cn0_dbhz: FloatArray  # (time, satellite), NaN where not tracked
    notes: tuple[str, ...] = ()
    spans_gps_s: tuple[tuple[float, float], ...] = ()  # logging interval of each file; empty means the entire run
    ranges: RangeObservations | None = None


@dataclass(frozen=True, eq=False)
class Cn0Measurements:
    """The C/N0 values of one file in sparse form. An epoch without values had no tracked satellite."""

    epochs_gps_s: FloatArray
    span_gps_s: tuple[float, float]  # logging interval
    epoch_indices: IntArray  # one per measurement, like `satellites` and `cn0_dbhz`
    satellites: NDArray[np.str_]
    cn0_dbhz: FloatArray
    notes: tuple[str, ...]
