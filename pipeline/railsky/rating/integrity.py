"""The compiled kernel of the replay: satellite count, PDOP and along-track protection level, 64 positions at a time.

Clocks are eliminated by centring each constellation's directions on their weighted mean, which leaves a 3x3 system
and drops an empty clock column by itself. Every inner loop runs over the 64 positions, so that it vectorises.
"""

import numba
import numpy as np

from railsky.config.recipe import SolutionSettings
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.rating.error_model import compute_k_factors
from railsky.skymask.bit_packing import LANES, BitPackedMasks

# The terms that a satellite adds to the normal equations: 1, e, n, u, ee, en, eu, nn, nu, uu.
_TERM_COUNT = 10
# Rows of the kernel's work area, which is one flat array so that the compiler can see that they do not overlap.
_SIN, _COS, _COUNT, _CLOCKS, _USED, _MAX_GROWTH = (row * LANES for row in range(6))
_MEAN, _UNWEIGHTED, _WEIGHTED, _SUBSET, _CONSTELLATION_LEVEL, _END = (row * LANES for row in (6, 10, 16, 22, 28, 29))
_MIN_DETERMINANT = np.float32(1e-7)
_ZERO, _ONE, _INFINITY = np.float32(0), np.float32(1), np.float32(np.inf)
_FAST_MATH = {"contract", "nnan", "nsz"}


def compute_normal_terms(directions_enu: FloatArray, weights: FloatArray) -> FloatArray:
    """Return each range's contributions to the unweighted and the weighted normal equations, shape (range, 20)."""
    east, north, up = directions_enu.astype(np.float32).T
    products = [east * east, east * north, east * up, north * north, north * up, up * up]
    unweighted = np.stack([np.ones_like(east), east, north, up, *products], axis=-1)
    return np.concatenate([unweighted, unweighted * weights.astype(np.float32)[:, None]], axis=-1)


def compute_protection_levels_m(
    directions: FloatArray, weights: FloatArray, systems: np.ndarray, is_used: BoolArray, settings: SolutionSettings
) -> FloatArray:
    """Return the along-track protection level of each epoch of one receiver.

    `directions` (epoch, satellite, 3) are unit vectors to the right of the track, forward and up. `is_used` selects at
    most `max_satellites` per epoch, and `systems` holds each satellite's RINEX letter.
    """
    letters, clocks = np.unique(systems, return_inverse=True)
    solved = solve_epochs(
        np.ones(1, np.uint64),  # every range looks up one cell, which is usable in the first lane
        np.zeros(LANES),
        np.concatenate([[0], np.cumsum(is_used.sum(axis=1))]),
        np.zeros(is_used.sum(), np.int64),
        clocks[np.nonzero(is_used)[1]],
        compute_normal_terms(directions[is_used], weights[is_used]),
        compute_k_factors(settings, letters.tolist()),
        settings.constrained_to_track,
    )
    return solved[3, :, 0].astype(float)


@numba.njit(inline="always")
def _invert_normal_matrix(work: FloatArray, offset: int, lane: int, is_constrained: bool) -> None:
    """Replace the symmetric matrix at `offset` with the position's covariance; all zeros mark a singular one."""
    i = offset + lane
    ee, en, eu = work[i], work[i + LANES], work[i + 2 * LANES]
    nn, nu, uu = work[i + 3 * LANES], work[i + 4 * LANES], work[i + 5 * LANES]
    if is_constrained:
        sin, cos = work[_SIN + lane], work[_COS + lane]
        adjugate = (sin * sin, sin * cos, _ZERO, cos * cos, _ZERO, _ZERO)
        determinant = ee * sin * sin + (en + en) * sin * cos + nn * cos * cos
    else:
        cofactors = (nn * uu - nu * nu, eu * nu - en * uu, en * nu - eu * nn)
        adjugate = (cofactors[0], cofactors[1], cofactors[2], ee * uu - eu * eu, en * eu - ee * nu, ee * nn - en * en)
        determinant = ee * cofactors[0] + en * cofactors[1] + eu * cofactors[2]
    scale = _ONE / determinant if determinant > _MIN_DETERMINANT else _ZERO
    work[i], work[i + LANES], work[i + 2 * LANES] = adjugate[0] * scale, adjugate[1] * scale, adjugate[2] * scale
    work[i + 3 * LANES], work[i + 4 * LANES] = adjugate[3] * scale, adjugate[4] * scale
    work[i + 5 * LANES] = adjugate[5] * scale


@numba.njit(inline="always")
def _add_centred_normal_matrix(work: FloatArray, offset: int, sums: FloatArray, first_term: int) -> None:
    """Add one constellation's normal matrix with its clock eliminated, and leave its mean direction in `_MEAN`."""
    for lane in range(LANES):
        s = first_term * LANES + lane
        inverse_weight = _ONE / sums[s] if sums[s] > 0 else _ZERO
        work[_MEAN + lane] = inverse_weight
        work[_MEAN + LANES + lane] = sums[s + LANES] * inverse_weight
        work[_MEAN + 2 * LANES + lane] = sums[s + 2 * LANES] * inverse_weight
        work[_MEAN + 3 * LANES + lane] = sums[s + 3 * LANES] * inverse_weight
    term = 0
    for row in range(1, 4):
        for column in range(row, 4):
            for lane in range(LANES):
                clock_term = sums[(first_term + row) * LANES + lane] * work[_MEAN + column * LANES + lane]
                work[offset + term * LANES + lane] += sums[(first_term + 4 + term) * LANES + lane] - clock_term
            term += 1


@numba.njit(inline="always")
def _update_max_variance_growth(work: FloatArray, terms: FloatArray, means: FloatArray) -> None:
    """Raise `_MAX_GROWTH` to the increase of the along-track variance without one satellite (a rank-one update)."""
    satellite_east, satellite_north, satellite_up, weight = terms[1], terms[2], terms[3], terms[_TERM_COUNT]
    for i in range(4 * LANES):
        work[_MEAN + i] = means[i]
    for lane in range(LANES):
        m, c = _MEAN + lane, _WEIGHTED + lane
        east, north = satellite_east - work[m + LANES], satellite_north - work[m + 2 * LANES]
        up = satellite_up - work[m + 3 * LANES]
        gain_east = work[c] * east + work[c + LANES] * north + work[c + 2 * LANES] * up
        gain_north = work[c + LANES] * east + work[c + 3 * LANES] * north + work[c + 4 * LANES] * up
        gain_up = work[c + 2 * LANES] * east + work[c + 4 * LANES] * north + work[c + 5 * LANES] * up
        remaining_weight = _ONE - weight * work[m]  # as a fraction of its constellation's
        redundancy_fraction = remaining_weight - weight * (east * gain_east + north * gain_north + up * gain_up)
        along = work[_SIN + lane] * gain_east + work[_COS + lane] * gain_north
        growth = weight * along * along / redundancy_fraction if redundancy_fraction > np.float32(1e-5) else _INFINITY
        # A constellation's only satellite determines only the clock.
        affects_position = (work[_USED + lane] > 0) & (remaining_weight > np.float32(1e-4))
        work[_MAX_GROWTH + lane] = max(work[_MAX_GROWTH + lane], growth if affects_position else _ZERO)


@numba.njit(inline="always")
def _get_along_track_variance(work: FloatArray, offset: int, lane: int) -> float:
    sin, cos, i = work[_SIN + lane], work[_COS + lane], offset + lane
    return work[i] * sin * sin + work[i + LANES] * (sin + sin) * cos + work[i + 3 * LANES] * cos * cos


@numba.njit(inline="always")
def _update_constellation_level(
    work: FloatArray, sums: FloatArray, faulty_clock: int, factors: FloatArray, is_constrained: bool
) -> None:
    """Raise `_CONSTELLATION_LEVEL` to the protection level under a fault of the whole constellation `faulty_clock`."""
    work[_SUBSET:_CONSTELLATION_LEVEL] = 0
    for clock in range(len(sums)):
        if clock != faulty_clock:
            _add_centred_normal_matrix(work, _SUBSET, sums[clock], _TERM_COUNT)
    for lane in range(LANES):
        _invert_normal_matrix(work, _SUBSET, lane, is_constrained)
        variance, k = _get_along_track_variance(work, _SUBSET, lane), np.uint32(work[_COUNT + lane])
        growth = abs(variance - _get_along_track_variance(work, _WEIGHTED, lane))
        level_m = factors[k, 2] * np.sqrt(growth) + factors[k, 3 + faulty_clock] * np.sqrt(abs(variance))
        i = _CONSTELLATION_LEVEL + lane
        work[i] = max(work[i], level_m if variance > 0 else _INFINITY)


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_FAST_MATH)
def solve_epochs(
    usable: BitPackedMasks,
    bearing_rad: FloatArray,
    starts: IntArray,
    cells: IntArray,
    clocks: IntArray,
    terms: FloatArray,
    factors: FloatArray,
    is_constrained: bool,
) -> FloatArray:
    """Return satellite count, redundancy, PDOP and protection level, shape (4, epoch, LANES), for one word of masks.

    Epoch `e` has the satellites `starts[e]:starts[e + 1]` of `cells`, `clocks` and `terms`, highest first.
    `factors` come from `compute_k_factors`, with a column for each clock.
    """
    epoch_count, clock_count, max_count = len(starts) - 1, factors.shape[1] - 3, np.float32(len(factors) - 1)
    result = np.empty((4, epoch_count, LANES), np.float32)
    work = np.zeros(_END, np.float32)
    sums = np.empty((clock_count, 2 * _TERM_COUNT * LANES), np.float32)
    means = np.empty((clock_count, 4 * LANES), np.float32)
    is_used = np.empty((256, LANES), np.float32)
    for lane in range(LANES):
        work[_SIN + lane], work[_COS + lane] = np.sin(bearing_rad[lane]), np.cos(bearing_rad[lane])

    for epoch in range(epoch_count):
        work[_COUNT:], sums[:] = 0, 0
        for entry in range(starts[epoch], starts[epoch + 1]):
            bits, flags, clock_sums = usable[cells[entry]], is_used[entry - starts[epoch]], sums[clocks[entry]]
            if not bits:
                continue
            for lane in range(LANES):
                flags[lane] = _ONE if ((bits >> np.uint64(lane)) & np.uint64(1)) != 0 else _ZERO
            for lane in range(LANES):
                flags[lane] = flags[lane] if work[_COUNT + lane] < max_count else _ZERO
                work[_COUNT + lane] += flags[lane]
            for term in range(2 * _TERM_COUNT):
                value = terms[entry, term]
                for lane in range(LANES):
                    clock_sums[term * LANES + lane] += value * flags[lane]

        for clock in range(clock_count):
            _add_centred_normal_matrix(work, _UNWEIGHTED, sums[clock], 0)
            _add_centred_normal_matrix(work, _WEIGHTED, sums[clock], _TERM_COUNT)
            for i in range(4 * LANES):
                means[clock, i] = work[_MEAN + i]
            for lane in range(LANES):
                work[_CLOCKS + lane] += _ONE if work[_MEAN + lane] > 0 else _ZERO
        for lane in range(LANES):
            _invert_normal_matrix(work, _UNWEIGHTED, lane, is_constrained)
            _invert_normal_matrix(work, _WEIGHTED, lane, is_constrained)

        for entry in range(starts[epoch], starts[epoch + 1]):
            if usable[cells[entry]]:
                for lane in range(LANES):
                    work[_USED + lane] = is_used[entry - starts[epoch], lane]
                _update_max_variance_growth(work, terms[entry], means[clocks[entry]])

        for clock in range(clock_count):
            if factors[0, 3 + clock] >= 0:
                _update_constellation_level(work, sums, clock, factors, is_constrained)

        for lane in range(LANES):
            count, p = work[_COUNT + lane], _UNWEIGHTED + lane
            redundancy = count - work[_CLOCKS + lane] - np.float32(1 if is_constrained else 3)
            trace = work[p] + work[p + 3 * LANES] + work[p + 5 * LANES]
            variance = _get_along_track_variance(work, _WEIGHTED, lane)
            k, growth = np.uint32(count), work[_MAX_GROWTH + lane]
            faulty_m = factors[k, 2] * np.sqrt(growth) + factors[k, 1] * np.sqrt(abs(variance) + growth)
            level_m = max(factors[k, 0] * np.sqrt(abs(variance)), faulty_m, work[_CONSTELLATION_LEVEL + lane])
            result[0, epoch, lane], result[1, epoch, lane] = count, redundancy
            result[2, epoch, lane] = np.sqrt(abs(trace)) if (redundancy >= 0) & (trace > 0) else _INFINITY
            bounded = (redundancy >= 1) & (variance > 0) & (growth < _INFINITY)
            result[3, epoch, lane] = level_m if bounded else _INFINITY
    return result
