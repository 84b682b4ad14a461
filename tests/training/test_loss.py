import pytest
import torch
from torch.nn import functional

from railsky.training.data.layers import CHANNELS, KNOWN, RGB, SKY
from railsky.training.loss import compute_sky_loss
from railsky.training.recipe import load_training_recipe


def compute_gradient(layers, logits, recipe):
    """Return the gradient of the loss with respect to each logit."""
    logits = logits.clone().requires_grad_()
    compute_sky_loss(logits, layers, load_training_recipe(recipe)[1].fitting, 0.5).backward()
    return logits.grad[0, 0]


@pytest.fixture
def wall_and_mast():
    layers = torch.zeros(1, CHANNELS, 64, 128)
    layers[:, KNOWN], layers[:, SKY, :, 64:] = 1, 1
    layers[:, SKY, :, 100] = 0
    return layers


def test_the_papers_recipes_have_plain_cross_entropy(wall_and_mast):
    logits = torch.randn(1, 1, 64, 128, generator=torch.Generator().manual_seed(0))
    expected = functional.binary_cross_entropy_with_logits(logits, wall_and_mast[:, SKY])
    for recipe in ("paper", "romera"):
        torch.testing.assert_close(
            compute_sky_loss(logits, wall_and_mast, load_training_recipe(recipe)[1].fitting, 0.5), expected
        )


def test_a_mast_weighs_more_than_a_wall(wall_and_mast):
    gradient = compute_gradient(wall_and_mast, torch.zeros(1, 1, 64, 128), "default")
    assert gradient[32, 100] > 3 * gradient[32, 10] > 0


def test_a_lamp_weighs_more_than_its_tunnel():
    layers = torch.zeros(1, CHANNELS, 64, 64)
    layers[:, KNOWN], layers[:, RGB, 30, 30] = 1, 1
    gradient = compute_gradient(layers, torch.zeros(1, 1, 64, 64), "default")
    assert gradient[30, 30] > 10 * gradient[10, 10] > 0


def test_bright_ceiling_weighs_no_more_than_a_dark_one():
    dark, bright = torch.zeros(2, 1, CHANNELS, 64, 64)
    dark[:, KNOWN], bright[:, KNOWN], bright[:, RGB] = 1, 1, 1
    gradient = compute_gradient(torch.cat([dark, bright], dim=3), torch.zeros(1, 1, 64, 128), "default")
    assert gradient[32, 96] == gradient[32, 32] > 0
