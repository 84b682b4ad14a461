"""The errors of clock, mount and lens that the alignment checks could not exclude."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from railsky.core.arrays import FloatArray

UNBOUNDED_DEG = 180.0
# A clock bound further than this beyond sync_accuracy_s is reported as "no evidence".
MAX_VERIFIED_CLOCK_ERROR_S = 0.45
# A mount bound above this is that of the fit's prior, not of the data.
MAX_VERIFIED_MOUNT_ERROR_DEG = 20.0
# The largest drift of a working camera clock: 29.97 frames per second taken as 30.
MAX_PLAUSIBLE_DRIFT = 1.001e-3


@dataclass(frozen=True)
class ClockBounds:
    """Bounds on true minus stated time for one video file, linear between the knots `time_gps_s`."""

    time_gps_s: tuple[float, ...]
    min_error_s: tuple[float, ...]
    max_error_s: tuple[float, ...]

    @classmethod
    def from_accuracy(cls, accuracy_s: float) -> Self:
        """Return constant bounds of ±`accuracy_s`, which may be infinite."""
        return cls((0.0,), (-accuracy_s,), (accuracy_s,))

    def interpolate_error_s(self, time_gps_s: FloatArray) -> FloatArray:
        """Return the minimum and maximum error at stated times of shape (n,), as shape (2, n)."""
        return np.stack([np.interp(time_gps_s, self.time_gps_s, x) for x in (self.min_error_s, self.max_error_s)])


@dataclass(frozen=True)
class CameraBounds:
    """Bounds on the direction of a ray in a sky mask. The defaults take the stated values as exact.

    Attributes:
        roll_deg, pitch_deg, yaw_deg: Largest mount error about each vehicle axis; UNBOUNDED_DEG without evidence.
        lens_deg: Largest angle by which a lens model that is not excluded moves a ray.
        mirroring_excluded: Left and right were shown not to be swapped.
        inversion_excluded: White was shown to be sky in every sky-mask video.
    """

    roll_deg: float = 0.0
    pitch_deg: float = 0.0
    yaw_deg: float = 0.0
    lens_deg: float = 0.0
    mirroring_excluded: bool = True
    inversion_excluded: bool = True

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Its keys belong to the store's format and do not follow the field names."""
        return {
            "mount_error_deg": [self.roll_deg, self.pitch_deg, self.yaw_deg],
            "lens_error_deg": self.lens_deg,
            "mirroring_excluded": self.mirroring_excluded,
            "inversion_excluded": self.inversion_excluded,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_json`."""
        roll_deg, pitch_deg, yaw_deg = stored["mount_error_deg"]
        flags = stored["mirroring_excluded"], stored["inversion_excluded"]
        return cls(roll_deg, pitch_deg, yaw_deg, stored["lens_error_deg"], *flags)
