"""Per-image random variables for batches (B, channels, h, w), drawn on the batch's device without synchronisation."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def sample_uniform(batch: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """Return one uniform draw per image and channel, shape (B, channels, 1, 1)."""
    return torch.empty(len(batch), channels, 1, 1, device=batch.device).uniform_(low, high)


def sample_normal(batch: Tensor, sigma: float, channels: int = 1) -> Tensor:
    """Return one zero-mean normal draw per image and channel, shape (B, channels, 1, 1)."""
    return torch.randn(len(batch), channels, 1, 1, device=batch.device) * sigma


def sample_bernoulli(batch: Tensor, probability: float) -> Tensor:
    """Return True with `probability` for each image, shape (B, 1, 1, 1)."""
    return sample_uniform(batch, 0, 1) < probability


def sample_sign(batch: Tensor) -> Tensor:
    """Return -1 or 1 for each image, shape (B, 1, 1, 1)."""
    return sample_bernoulli(batch, 0.5) * 2.0 - 1


def sample_angle_rad(batch: Tensor) -> Tensor:
    """Return a uniform angle for each image, shape (B, 1, 1, 1)."""
    return sample_uniform(batch, 0, 2 * math.pi)


def sample_indices(batch: Tensor, probability: float) -> Tensor:
    """Return the indices of a random subset that includes each image with `probability`."""
    return torch.randperm(len(batch), device=batch.device)[: int(probability * len(batch) + torch.rand(()))]


def apply_randomly(probability: float, effect: Callable[..., Tensor], batch: Tensor, *others: Tensor) -> None:
    """Apply `effect` in place to a random subset of `batch`, passing it the same subset of `others`."""
    chosen = sample_indices(batch, probability)
    if len(chosen):
        batch[chosen] = effect(batch[chosen], *(other[chosen] for other in others))


def sample_fractal_noise(batch: Tensor, side_px: int, roughness: Tensor | float) -> Tensor:
    """Return noise (B, 1, side_px, side_px) of about unit variance; `roughness` is the gain per octave."""
    noise = torch.randn(len(batch), 1, 4, 4, device=batch.device)
    strength: Tensor | float = 1.0
    while noise.shape[-1] < side_px:
        noise, strength = functional.interpolate(noise, scale_factor=2.0, mode="bilinear"), strength * roughness
        noise += strength * torch.randn_like(noise)
    return noise
