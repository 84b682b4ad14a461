"""Unweighted dilution of precision, with one receiver clock for each constellation present."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from railsky.core.arrays import BoolArray, FloatArray
from railsky.gnss.systems import SYSTEMS

# A smaller determinant is rounding error, and corresponds to a DOP above 10,000.
_MIN_DETERMINANT = 1e-12


def compute_dop(
    directions_enu: FloatArray, is_used: BoolArray, systems: Iterable[str], bearing_deg: ArrayLike
) -> dict[str, FloatArray]:
    """Return `gdop`, `pdop`, `hdop`, `vdop` and `along_dop` (along `bearing_deg`) per position; NaN if singular.

    `directions_enu` (position, satellite, 3) may be NaN where `is_used` (position, satellite) is false. `systems` gives
    each satellite's id or system letter. GDOP includes one clock: that of the first present among GPS, Galileo, GLONASS
    and BeiDou.
    """
    letters = np.array([name[0] for name in systems], "U1")
    design = np.where(is_used[..., None], directions_enu, 0).astype(float, copy=False)
    normal = design.swapaxes(-1, -2) @ design
    redundancy = is_used.sum(-1) - 3
    clock_count, clock_mean = np.ones(redundancy.shape), np.zeros((*redundancy.shape, 3))
    # Eliminating a clock (Schur complement) subtracts the mean direction from the rows of its constellation.
    for letter in reversed(dict.fromkeys([*SYSTEMS, *letters])):
        is_member = letters == letter
        if not is_member.any():
            continue
        count = is_used[..., is_member].sum(-1)
        total = is_member.astype(float) @ design
        mean = total / np.maximum(count, 1)[..., None]
        normal -= total[..., :, None] * mean[..., None, :]
        is_present = count > 0
        redundancy -= is_present
        clock_count = np.where(is_present, count, clock_count)
        clock_mean = np.where(is_present[..., None], mean, clock_mean)

    cofactors = np.cross(normal[..., [1, 2, 0], :], normal[..., [2, 0, 1], :])
    determinant = (normal[..., 0, :] * cofactors[..., 0, :]).sum(-1)
    is_solvable = (redundancy >= 0) & (determinant > _MIN_DETERMINANT)
    covariance = cofactors / np.where(is_solvable, determinant, np.nan)[..., None, None]
    east, north, up = (covariance[..., axis, axis] for axis in range(3))
    clock = 1 / clock_count + np.einsum("...i,...ij,...j", clock_mean, covariance, clock_mean)
    sine, cosine = np.sin(np.radians(bearing_deg)), np.cos(np.radians(bearing_deg))
    return {
        "gdop": np.sqrt(east + north + up + clock),
        "pdop": np.sqrt(east + north + up),
        "hdop": np.sqrt(east + north),
        "vdop": np.sqrt(up),
        "along_dop": np.sqrt(east * sine**2 + north * cosine**2 + 2 * covariance[..., 0, 1] * sine * cosine),
    }
