"""Skies to put behind obstacles. Values may exceed 1; the camera clips them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from railsky.training.data.layers import RGB
from railsky.training.data.sources import Source, sample_sources
from railsky.training.synthesis.distributions import (
    apply_randomly,
    sample_angle_rad,
    sample_bernoulli,
    sample_fractal_noise,
    sample_indices,
    sample_normal,
    sample_sign,
    sample_uniform,
)
from railsky.training.synthesis.warps import compute_luma, compute_radius, rotate_grid, sample_grid


def sample_skies(grid: Tensor, photographs: Sequence[Source]) -> Tensor:
    """Return a sky (B, 3, h, w) for `grid` (B, 2, h, w), in which the horizon is the unit circle."""
    grid = grid / compute_radius(grid).clamp(min=1)
    skies = _sample_procedural_skies(grid)
    if photographs and len(chosen := sample_indices(grid, 0.7)):
        skies[chosen] = _sample_photographed_skies(grid[chosen], photographs)
    apply_randomly(0.35, _add_sun, skies, grid)
    return skies


def _sample_photographed_skies(grid: Tensor, photographs: Sequence[Source]) -> Tensor:
    rgb = sample_sources(photographs, len(grid), grid.device)[:, RGB]
    rgb = sample_grid(rgb, rotate_grid(grid, sample_angle_rad(rgb), sample_sign(rgb)) * sample_uniform(rgb, 0.65, 0.98))
    gain = torch.exp(sample_uniform(rgb, -0.35, 0.15) + sample_normal(rgb, 0.03, 3))
    return torch.lerp(compute_luma(rgb), rgb, sample_uniform(rgb, 0.5, 1.4)) * gain


def _sample_procedural_skies(grid: Tensor) -> Tensor:
    depth, off_zenith = sample_uniform(grid, 0.1, 0.75), compute_radius(grid)
    blue = torch.cat([1 - depth, 1 - depth * sample_uniform(grid, 0.45, 0.75), 1 - 0 * depth], 1) * sample_uniform(
        grid, 0.6, 1.1
    )
    haze = sample_uniform(grid, 0.75, 1.15) * (1 + sample_normal(grid, 0.02, 3))
    sunset = torch.cat(
        [sample_uniform(grid, 1, 1.15), sample_uniform(grid, 0.7, 0.95), sample_uniform(grid, 0.45, 0.8)], dim=1
    )
    haze = torch.where(sample_bernoulli(grid, 0.1), haze * sunset, haze)
    side = rotate_grid(grid, sample_angle_rad(grid))[:, :1] * sample_uniform(grid, 0, 0.4)
    clear = torch.lerp(blue, haze, (off_zenith**3 * sample_uniform(grid, 0.1, 0.8) + side).clamp(0, 1))

    sheet = grid / (1.5 - 0.7 * off_zenith**2) * sample_uniform(grid, 0.5, 1.6, 2)  # clouds crowd at the horizon
    noise = torch.cat([sample_fractal_noise(grid, 256, sample_uniform(grid, 0.45, 0.72)) for _ in range(2)], dim=1)
    density, shade = sample_grid(noise, sheet).split(1, dim=1)
    cover = torch.sigmoid((density + sample_uniform(grid, -3, 3)) * sample_uniform(grid, 1.5, 10))
    cloud = haze * sample_uniform(grid, 0.7, 1.15) * torch.exp(shade * sample_uniform(grid, 0, 0.45) ** 2)
    return torch.lerp(clear, cloud, cover)


def _add_sun(skies: Tensor, grid: Tensor) -> Tensor:
    distance = compute_radius(grid - sample_uniform(grid, -0.65, 0.65, 2))
    glow = sample_uniform(grid, 0.1, 0.9) / (1 + (distance / sample_uniform(grid, 0.08, 0.45)) ** 2)
    return skies + glow + 2 * torch.exp(-((distance / sample_uniform(grid, 0.015, 0.1)) ** 2))
