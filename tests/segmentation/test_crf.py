import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist
from scipy.special import softmax

from railsky.segmentation.crf import refine_with_crf
from railsky.segmentation.permutohedral import PermutohedralLattice


def infer_exactly(rgb, sky_probability):
    """Algorithm 1 of Krähenbühl and Koltun, with the full kernel matrix and both labels."""
    features = np.dstack([*np.indices(sky_probability.shape), rgb]).reshape(-1, 5) / 13
    kernel = np.exp(-cdist(features, features, "sqeuclidean") / 2)
    kernel /= np.sqrt(np.outer(kernel.sum(0), kernel.sum(0)))
    prior = marginals = np.column_stack([1 - sky_probability.ravel(), sky_probability.ravel()])
    for _ in range(5):
        marginals = softmax(np.log(prior) - 10 * (kernel @ marginals)[:, ::-1], axis=1)
    return marginals[:, 1].reshape(sky_probability.shape)


@pytest.mark.parametrize("seed", range(4))
def test_crf_matches_exact_mean_field_inference(seed):
    rng = np.random.default_rng(seed)
    field = gaussian_filter(rng.normal(size=(32, 44)), 4)
    is_sky = field > np.median(field)
    rgb = (np.where(is_sky[..., None], (150, 180, 220), (110, 130, 140)) + rng.normal(0, 6, (32, 44, 3))).astype(
        np.uint8
    )
    prior = np.clip(0.3 + 0.4 * np.roll(is_sky, 2, axis=0) + rng.normal(0, 0.15, is_sky.shape), 0.02, 0.98)
    expected, actual = infer_exactly(rgb, prior), refine_with_crf(rgb, prior)
    assert np.mean((expected > 0.5) != (prior > 0.5)) > 0.1
    assert np.mean((actual > 0.5) != (expected > 0.5)) < 0.003
    assert np.abs(actual - expected).mean() < 0.003


@pytest.mark.parametrize("dimension_count", [1, 2, 3])
def test_lattice_approximates_a_gaussian_of_unit_variance(dimension_count):
    features = np.random.default_rng(0).uniform(-3, 3, (1500, dimension_count))
    values, lattice = np.sin(features[:, 0]), PermutohedralLattice(features)
    actual = lattice.filter_values(values) / lattice.filter_values(np.ones(1500))

    def compute_error(sigma):
        kernel = np.exp(-cdist(features, features, "sqeuclidean") / (2 * sigma**2))
        return np.abs(kernel @ values / kernel.sum(1) - actual).mean()

    assert compute_error(1) < min(0.02, compute_error(0.85), compute_error(1.15))


def test_lattice_rejects_features_that_overflow_its_keys():
    with pytest.raises(ValueError, match="64-bit"):
        PermutohedralLattice(np.array([[0.0] * 5, [1e6] * 5]))
