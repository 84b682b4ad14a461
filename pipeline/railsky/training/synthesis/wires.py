"""Procedural catenary, so that the network does not take every straight line for the edge of a facade."""

import math

import torch
from torch import Tensor

from railsky.training.data.layers import RGB, overlay_obstacle
from railsky.training.synthesis.distributions import sample_angle_rad, sample_bernoulli, sample_normal, sample_uniform
from railsky.training.synthesis.warps import compute_strip_coverage, rotate_grid, unproject_grid


def add_wires(layers: Tensor, grid: Tensor) -> Tensor:
    """Overlay wires, a mast and its arm on `layers`, in place. x is along the track; sizes are angular."""
    x, y, z = unproject_grid(rotate_grid(grid, sample_angle_rad(grid)))
    pixel_rad = math.pi / grid.shape[2] * sample_uniform(x, 1, 1.6)

    def draw_strip(distance: Tensor, half_width: Tensor) -> Tensor:
        return compute_strip_coverage(distance.abs(), half_width, pixel_rad)

    clear, lean_rad, nearness = torch.ones_like(x), sample_normal(x, 0.3), torch.hypot(y, z)
    for spread_rad, probability in ((0.0, 0.9), (0.05, 0.75), (0.6, 0.4), (0.6, 0.25)):
        own_rad, half_width = (
            lean_rad + sample_normal(x, spread_rad),
            sample_uniform(x, -7, -4.8).exp() * sample_bernoulli(x, probability),
        )
        clear *= 1 - draw_strip(y * own_rad.cos() - z * own_rad.sin(), half_width * nearness)

    ahead, top, masted = sample_normal(x, 1.0), sample_uniform(x, 0.5, 1.4), sample_bernoulli(x, 0.6)
    away = (1 + ahead**2).sqrt()
    upright = draw_strip((x - ahead * y) / away, sample_uniform(x, 0.015, 0.06) / away * torch.hypot(x, y))
    clear *= 1 - upright * ((top * y - z) / pixel_rad + 0.5).clamp(0, 1) * masted
    arm = draw_strip((x * top - ahead * z) / torch.hypot(top, ahead), sample_uniform(x, 0.004, 0.022) / away)
    clear *= 1 - arm * (y * top < z) * (y > z * sample_uniform(x, -0.8, 0.1)) * masted
    metal = sample_uniform(x, 0.2, 0.88) ** 2 * (1 + sample_normal(x, 0.06, 3))
    return overlay_obstacle(layers, metal.expand_as(layers[:, RGB]), 1 - clear)
