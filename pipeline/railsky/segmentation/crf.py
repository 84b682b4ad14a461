"""The fully connected CRF of Krähenbühl and Koltun, with the parameters of Böker et al."""

import numpy as np

from railsky.core.arrays import ByteArray, FloatArray

_SIGMA_PX = _SIGMA_COLOUR = 13
# The paper states neither of these.
_WEIGHT, _ITERATIONS = 10, 5


def refine_with_crf(rgb: ByteArray, sky_probability: FloatArray) -> FloatArray:
    """Return the float32 sky probability (h, w) after mean-field inference on the image `rgb` (h, w, 3).

    The pairwise term is a Potts model with one symmetrically normalised bilateral kernel.
    """
    # Imported here because numba, pandas and SciPy are slow to load and only the CRF needs them.
    from scipy.special import logit

    from railsky.segmentation.permutohedral import PermutohedralLattice

    rows, columns = np.indices(sky_probability.shape) / _SIGMA_PX
    lattice = PermutohedralLattice(np.dstack([columns, rows, rgb / _SIGMA_COLOUR]).reshape(-1, 5))
    unary_logit = logit(np.clip(sky_probability.ravel(), 1e-5, 1 - 1e-5)).astype(np.float32)
    normaliser = lattice.filter_values(np.ones_like(unary_logit)) ** -0.5
    # With two labels, only the difference Q(sky) - Q(not sky) = tanh(logit / 2) has to be filtered.
    difference = np.tanh(unary_logit / 2)
    for _ in range(_ITERATIONS):
        message = normaliser * lattice.filter_values(normaliser * difference)
        difference = np.tanh((unary_logit + _WEIGHT * message) / 2)
    return ((1 + difference) / 2).reshape(sky_probability.shape)
