"""Gaussian filtering in a feature space of several dimensions, on the permutohedral lattice of Adams et al. (2010)."""

import math

import numba
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from railsky.core.arrays import FloatArray, IntArray


class PermutohedralLattice:
    """Approximates `sum_j exp(-|f_i - f_j|^2 / 2) * value_j`, up to a constant factor, in linear time."""

    def __init__(self, features: FloatArray) -> None:
        """`features` has shape (points, dimensions), in units of the kernel's standard deviation."""
        point_count, vertex_count = len(features), features.shape[1] + 1
        elevated = _compute_basis(features.shape[1]) @ features.T
        # A vertex is keyed by its coordinates as a mixed-radix integer; the last coordinate is redundant.
        radices = [int(span) + 4 * vertex_count for span in np.ptp(elevated[:-1], axis=1)]
        if math.prod(radices) >= 2**62:
            raise ValueError(f"features span {radices} lattice units per axis, which overflows a 64-bit key")
        strides = np.append(np.cumprod([1, *radices[:-1]]), 0)
        keys, weights = _find_enclosing_simplices(elevated, strides)
        vertex_indices, vertex_keys = pd.factorize(keys.ravel())
        row_starts = np.arange(point_count + 1) * vertex_count
        self._interpolation = csr_array((weights.ravel(), vertex_indices, row_starts))
        lookup = pd.Index(vertex_keys).get_indexer
        self._neighbours = [
            (lookup(pd.Index(vertex_keys + step)), lookup(pd.Index(vertex_keys - step)))
            for step in vertex_count * strides - strides.sum()
        ]

    def filter_values(self, values: FloatArray) -> FloatArray:
        """Splat, blur and slice `values`, shape (points,)."""
        blurred = np.append(self._interpolation.T @ values, np.float32(0))  # a missing neighbour has index -1
        for forward, backward in self._neighbours:
            blurred[:-1] += 0.5 * (blurred[forward] + blurred[backward])
        return self._interpolation @ blurred[:-1]


def _compute_basis(dimension_count: int) -> FloatArray:
    """Return an orthogonal basis of the zero-sum hyperplane, shape (d + 1, d), scaled for a blur of unit variance."""
    basis = np.triu(np.ones((dimension_count + 1, dimension_count)))
    np.fill_diagonal(basis[1:], -np.arange(1, dimension_count + 1))
    return basis / np.linalg.norm(basis, axis=0) * math.sqrt(2 / 3) * (dimension_count + 1)


@numba.njit(cache=True, nogil=True)
def _find_enclosing_simplices(elevated: FloatArray, strides: IntArray) -> tuple[IntArray, FloatArray]:
    """Return vertex keys and barycentric weights, each (points, d + 1), for `elevated` of shape (d + 1, points)."""
    size, point_count = elevated.shape
    keys, weights = np.empty((point_count, size), np.int64), np.empty((point_count, size), np.float32)
    residual, sorted_residual = np.empty(size), np.empty(size)
    sorted_strides, stride_sum = np.empty(size, np.int64), strides.sum()
    for point in range(point_count):
        key = excess = 0
        for axis in range(size):
            cell = math.floor(elevated[axis, point] / size + 0.5)
            residual[axis] = elevated[axis, point] / size - cell
            key += cell * size * strides[axis]
            excess += cell
        for axis in range(size):
            rank = excess
            for other in range(size):
                rank += residual[other] > residual[axis] if other >= axis else residual[other] >= residual[axis]
            # Rounding can leave the hyperplane; the coordinates with the largest rounding error are moved back.
            shift = int(rank < 0) - int(rank >= size)
            key += shift * size * strides[axis]
            sorted_residual[rank + shift * size] = residual[axis] - shift
            sorted_strides[rank + shift * size] = strides[axis]
        keys[point, 0], weights[point, 0] = key, 1 + sorted_residual[-1] - sorted_residual[0]
        for vertex in range(1, size):
            rank = size - vertex
            key += stride_sum - size * sorted_strides[rank]
            keys[point, vertex], weights[point, vertex] = key, sorted_residual[rank - 1] - sorted_residual[rank]
    return keys, weights
