"""The format-independent representation of a pose log."""

from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

import numpy as np

from railsky.core.arrays import BoolArray, ByteArray, FloatArray

POSE_LIMIT_MB = 4000  # ten hours at 200 Hz with 40 columns are about 3,000
ANGLE_FIELDS = ("roll_deg", "pitch_deg", "heading_deg")


class Fix(IntEnum):
    """The type of GNSS solution, ordered from worst to best after NOT_STATED."""

    NOT_STATED = 0
    NONE = 1
    DEAD_RECKONED = 2
    SINGLE = 3
    DIFFERENTIAL = 4
    FLOAT = 5
    FIXED = 6


# Typical horizontal standard deviation of each solution type on a train, for rows that state none.
_SIGMA_BY_FIX_M = {Fix.SINGLE: 3.0, Fix.DIFFERENTIAL: 1.0, Fix.FLOAT: 0.5, Fix.FIXED: 0.05}


@dataclass(frozen=True, eq=False)
class PoseLog:
    """Columns of shape (row,), in strictly increasing time with finite WGS 84 positions; None if not logged."""

    path: Path
    time_gps_s: FloatArray
    lat_deg: FloatArray
    lon_deg: FloatArray
    height_m: FloatArray | None = None
    roll_deg: FloatArray | None = None
    pitch_deg: FloatArray | None = None
    heading_deg: FloatArray | None = None  # of the vehicle's body, never the course over ground
    accuracy_m: FloatArray | None = None  # stated horizontal standard deviation; NaN in rows that state none
    fix: ByteArray | None = None  # values of Fix
    notes: tuple[str, ...] = ()  # warnings, such as dropped rows
    columns: dict[str, str] = field(default_factory=dict)  # the file's name for each key of [pose] columns in use
    # Stated standard deviations; NaN in rows that state none.
    roll_accuracy_deg: FloatArray | None = None
    pitch_accuracy_deg: FloatArray | None = None
    heading_accuracy_deg: FloatArray | None = None
    is_unaligned: BoolArray | None = None  # the inertial system reports that its attitude has not converged
    hdop: FloatArray | None = None
    sidecar_paths: tuple[Path, ...] = ()  # further files that were read, such as an SBET's smrmsg file

    def get_attitude_sigma_deg(self) -> FloatArray | None:
        """Return the root sum square of the stated deviations of the angles in use, shape (row,), or None."""
        pairs = (
            (self.roll_deg, self.roll_accuracy_deg),
            (self.pitch_deg, self.pitch_accuracy_deg),
            (self.heading_deg, self.heading_accuracy_deg),
        )
        sigmas_deg = [sigma for angle, sigma in pairs if angle is not None and sigma is not None]
        if not sigmas_deg or (is_missing := np.isnan(sigmas_deg).all(axis=0)).all():
            return None
        return np.where(is_missing, np.nan, np.sqrt(np.nansum(np.square(sigmas_deg), axis=0)))

    def get_horizontal_sigma_m(self) -> FloatArray:
        """Return each row's stated standard deviation, else that of its fix type, else NaN. Shape (row,)."""
        sigma_m = np.full(len(self.time_gps_s), np.nan)
        if self.fix is not None:
            sigma_m = np.array([_SIGMA_BY_FIX_M.get(fix, np.nan) for fix in Fix])[self.fix]
        return sigma_m if self.accuracy_m is None else np.where(np.isnan(self.accuracy_m), sigma_m, self.accuracy_m)
