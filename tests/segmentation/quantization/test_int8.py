"""The INT8 export against float32 torch, at a size other than the shipped one."""

import numpy as np
import pytest
import torch

from railsky.segmentation.export import save_model
from railsky.segmentation.models.sky_network import SkyNetwork, load_network
from railsky.segmentation.quantization.gptq import round_weights
from railsky.segmentation.segmenter import load_segmenter, read_model_card
from sky_samples import draw_street_image


def load_default_network():
    network = load_network(read_model_card())
    network.logit_scale.fill_(0.4)
    network.logit_offset.fill_(-1)
    return network


def build_network_with_dead_layers():
    """Its constants repeat and its biases are zero, which the export makes use of."""
    torch.manual_seed(0)
    network = SkyNetwork("disc-net").eval()
    network.body.whole_picture[1].bias.data.fill_(-100)
    network.body.gain.weight.data.zero_()
    return network


@pytest.mark.parametrize("make", [load_default_network, build_network_with_dead_layers])
def test_int8_matches_float_outside_the_calibration_set(make, tmp_path):
    rgb, path = np.stack([draw_street_image(seed, 192, 128)[0] for seed in range(20)]), tmp_path / "model.safetensors"
    recipe = {"network": "disc-net", "view": "frame", "size_px": rgb.shape[2:0:-1]}
    save_model(make(), path, "test", "any", recipe, rgb[:16])
    int8, floats = (load_segmenter(path, engine).predict_sky_probability(rgb[16:]) for engine in ("auto", "torch"))
    assert floats.std() > 0.1
    assert np.abs(int8 - floats).mean() < 0.01


def test_gptq_has_less_output_error_than_nearest_rounding():
    rng = np.random.default_rng(0)
    mixing, kernels = rng.normal(size=(40, 8)), rng.normal(size=(6, 40, 1, 1))
    examples, others = mixing @ rng.normal(size=(2, 8, 500)) + 0.05 * rng.normal(size=(2, 40, 500))
    levels, step = round_weights(kernels, (examples @ examples.T)[None], min_scale=np.zeros(6))
    exact = kernels.reshape(6, 40) / step[:, None]
    assert np.abs(levels).max() <= 64  # or pairs of products overflow 16 bits
    assert np.std((levels.reshape(6, 40) - exact) @ others) < 0.5 * np.std((exact.round() - exact) @ others)
