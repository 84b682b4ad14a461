"""A receiver's pseudoranges and carrier phases, on up to two frequencies per constellation."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray, IntArray

SPEED_OF_LIGHT_M_S = 299_792_458.0
L1_HZ, L2_HZ, L5_HZ = 1575.42e6, 1227.60e6, 1176.45e6
E5B_HZ, B1I_HZ, B3I_HZ = 1207.14e6, 1561.098e6, 1268.52e6


class Signal(NamedTuple):
    """A ranging signal."""

    code: str  # RINEX observation code of the pseudorange, such as "C1C"
    frequency_hz: float


@dataclass(frozen=True, eq=False)
class RangeObservations:
    """Measurements of shape (epoch, satellite, 2), the last axis being the primary and the secondary signal.

    A value that was not measured is NaN.
    """

    time_gps_s: FloatArray  # by the receiver's clock, ascending
    satellites: tuple[str, ...]
    signals: dict[str, tuple[Signal, ...]]  # one or two, by system letter
    pseudorange_m: FloatArray
    carrier_phase_m: FloatArray
    has_lost_lock: BoolArray  # the carrier may have slipped since the previous epoch
    notes: tuple[str, ...] = ()

    def select_epochs(self, epochs: BoolArray | IntArray) -> Self:
        """Return the measurements at `epochs`, a boolean mask or indices."""
        names = ("time_gps_s", "pseudorange_m", "carrier_phase_m", "has_lost_lock")
        return replace(self, **{name: getattr(self, name)[epochs] for name in names})


def compute_ionosphere_free(values_m: FloatArray, primary_hz: float, secondary_hz: float) -> FloatArray:
    """Return the combination of `values_m` (..., 2) that cancels the first-order ionospheric delay."""
    gamma = (primary_hz / secondary_hz) ** 2
    return (gamma * values_m[..., 0] - values_m[..., 1]) / (gamma - 1)


def compute_noise_amplification(primary_hz: float, secondary_hz: float) -> float:
    """Return the factor by which the ionosphere-free combination scales independent errors: 2.588 for L1 and L5."""
    gamma = (primary_hz / secondary_hz) ** 2
    return float(np.hypot(gamma, 1) / (gamma - 1))
