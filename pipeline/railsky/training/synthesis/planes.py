"""Large planes near the camera: ceilings, pale walls, bridges and reflecting glass facades.

They are rare in the photographs. Without them the network classifies smooth surfaces as sky, and stains as cloud.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from railsky.training.data.layers import RGB, overlay_obstacle
from railsky.training.data.sources import Source, sample_sources
from railsky.training.synthesis.distributions import (
    sample_angle_rad,
    sample_bernoulli,
    sample_fractal_noise,
    sample_normal,
    sample_uniform,
)
from railsky.training.synthesis.warps import (
    blur_image,
    compute_luma,
    compute_radius,
    compute_strip_coverage,
    make_grid_like,
    rotate_grid,
    sample_grid,
    unproject_grid,
)


def add_plane(layers: Tensor, grid: Tensor, textures: Sequence[Source]) -> Tensor:
    """Overlay a ceiling or a wall on `layers`, in place. In `grid`, the horizon is the unit circle."""
    upright = sample_bernoulli(layers, 0.5)
    on_plane, pixel, inset = _intersect_plane(grid, upright)
    paint = torch.where(
        upright & sample_bernoulli(layers, 0.7),
        _shade_glass(layers[:, RGB], on_plane),
        sample_surface(on_plane, textures),
    )
    paint = _add_joints(paint, on_plane, pixel, upright)
    fascia = ((sample_uniform(paint, -0.05, 0.1) - inset) / pixel).clamp(0, 1)
    paint = paint * (1 + fascia * sample_normal(paint, 0.25))
    return overlay_obstacle(layers, paint, (inset / pixel + 0.5).clamp(0, 1))


def add_bridge(layers: Tensor, grid: Tensor, textures: Sequence[Source], tunnel_probability: float = 0.55) -> Tensor:
    """Overlay a deck at unit height, its abutments and its portal, in place; some decks extend to tunnels."""
    x, y, z = unproject_grid(rotate_grid(grid, sample_angle_rad(grid)))
    right, left = sample_uniform(x, -0.6, 1.6, 2).exp().split(1, dim=1)
    reach = torch.where(x > 0, right, left) * torch.where(
        sample_bernoulli(x, 0.8), 1 + sample_uniform(x, 0, 1) ** 3 * 4, 30
    )
    on_wall, facing = x.abs() > z * reach, torch.maximum(x.abs() / reach, z).clamp(min=0.02)
    along, pixel = y / facing, math.pi / grid.shape[2] * facing**-1.5
    tunnel = sample_bernoulli(x, tunnel_probability)
    start = torch.where(tunnel, -sample_uniform(x, 0, 4).exp(), sample_uniform(x, 0, 2.6).exp() - 2)
    end = torch.where(tunnel, 50, start + sample_uniform(x, 0, 2.2).exp())
    inside = torch.cat([along, torch.where(on_wall, z, x) / facing], dim=1)
    deck = sample_surface(inside, textures)
    walls = (deck * sample_uniform(x, -0.4, 0.9).exp()).clamp(max=sample_uniform(x, 0.8, 1))
    paint = torch.where(sample_bernoulli(x, 0.5), _add_joints(deck, inside, pixel, torch.zeros_like(tunnel)), deck)
    cover = (torch.minimum(along - start, end - along) / pixel + 0.5).clamp(0, 1)
    overlay_obstacle(layers, torch.where(on_wall, walls, paint), cover)

    face = torch.cat([x, z], dim=1) * start / y.clamp(min=0.02)
    within = torch.minimum(
        1 + sample_uniform(x, 0.2, 1.2) - face[:, 1:], reach + sample_uniform(x, 0.3, 6) - face[:, :1].abs()
    )
    cover = (torch.minimum(within, start - along + pixel) / pixel + 0.5).clamp(0, 1) * (start > 0.2) * (y > 0.02)
    return overlay_obstacle(layers, sample_surface(face, textures), cover)


def _intersect_plane(grid: Tensor, upright: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each ray's coordinates on a plane at unit distance, the pixel size there, and the distance to its edge."""
    x, y, z = unproject_grid(rotate_grid(grid, sample_angle_rad(grid)))
    facing = torch.where(upright, x, z).clamp(min=0.02)
    up, along = torch.where(upright, z, x) / facing, y / facing
    end = torch.where(upright, sample_uniform(x, -0.5, 1.8).exp(), sample_uniform(x, -1.3, 1.3))
    half_width = torch.where(upright, sample_uniform(x, 0.4, 2.5), sample_uniform(x, 0, 3).exp())
    bow = sample_normal(x, 0.15) * sample_bernoulli(x, 0.3) * along.square().clamp(max=4)
    inset = torch.minimum(end + bow - up, half_width - (along - sample_normal(x, 0.6)).abs())
    inset = torch.where(upright & (x < 0.02), -1e3, inset)
    return torch.cat([along, up], dim=1), math.pi / grid.shape[2] * facing**-1.5, inset


def sample_surface(on_plane: Tensor, textures: Sequence[Source]) -> Tensor:
    """Return colours (B, 3, h, w) at plane coordinates (B, 2, h, w): plaster, paint or a photographic texture."""
    patch = sample_sources(textures, len(on_plane), on_plane.device)
    photograph = sample_grid(
        patch, (on_plane * sample_uniform(patch, -1.6, 0.9, 2).exp() + sample_uniform(patch, -1, 1, 2)).clamp(-40, 40)
    )
    grain = (photograph - patch.mean(dim=(2, 3), keepdim=True)) * sample_uniform(patch, 0.15, 1) ** 2
    light = functional.interpolate(
        sample_fractal_noise(patch, 8, 0.4), on_plane.shape[2:], mode="bilinear"
    ) * sample_uniform(patch, 0.03, 0.2)
    warmth = torch.cat(
        [sample_uniform(patch, 0.96, 1.1), sample_uniform(patch, 0.97, 1.03), sample_uniform(patch, 0.8, 1.05)], dim=1
    )
    stains = sample_fractal_noise(patch, 128, sample_uniform(patch, 0.6, 1))
    stains = sample_grid(stains / stains.std(dim=(2, 3), keepdim=True), on_plane * sample_uniform(patch, -2.5, 0).exp())
    light = light + stains * sample_uniform(patch, 0.04, 0.25) * sample_bernoulli(patch, 0.6)
    paint = (
        sample_uniform(patch, 0.15, 0.9)
        * warmth
        * torch.exp(sample_normal(patch, 0.25, 3) * sample_bernoulli(patch, 0.12))
    )
    return torch.where(sample_bernoulli(patch, 0.3), photograph, paint * (1 + 1.5 * grain)) * light.exp()


def _shade_glass(rgb: Tensor, on_plane: Tensor) -> Tensor:
    ripple = sample_normal(rgb, 0.008) * torch.sin(on_plane * sample_uniform(rgb, 15, 60, 2))
    mirrored = sample_grid(
        torch.lerp(rgb, blur_image(rgb, 8), sample_uniform(rgb, 0, 1)), ripple - make_grid_like(rgb)
    ).clamp(max=1)
    tint = torch.cat(
        [sample_uniform(rgb, 0.65, 1), sample_uniform(rgb, 0.88, 1), sample_uniform(rgb, 0.92, 1.05)], dim=1
    )
    return torch.lerp(sample_uniform(rgb, 0.15, 0.6), mirrored, sample_uniform(rgb, 0.35, 0.9)) * tint


def _add_joints(paint: Tensor, on_plane: Tensor, pixel: Tensor, upright: Tensor) -> Tensor:
    """Add panel joints and per-panel shading to all walls and half of the ceilings, and lamps to some ceilings."""
    per_unit = (sample_uniform(paint, 0.3, 2.2) + sample_normal(paint, 0.4, 2) + 0.6 * upright).exp()
    panes, step = on_plane * per_unit, pixel * per_unit
    from_joint, half_width = (panes - panes.round()).abs(), sample_uniform(paint, 0.1, 0.35, 2) ** 2
    resolved = (1.5 - 2 * step).clamp(0, 1)
    joint = torch.lerp(2 * half_width, compute_strip_coverage(from_joint, half_width, step), resolved).amax(
        dim=1, keepdim=True
    )
    probability = torch.sin((panes.floor() * sample_uniform(paint, 20, 90, 2)).sum(dim=1, keepdim=True).square() % 1000)
    panelled = upright | sample_bernoulli(paint, 0.5)
    paint = paint * (
        1 + probability * resolved.amin(dim=1, keepdim=True) * sample_uniform(paint, 0, 0.3) ** 2 * panelled
    )
    frame = compute_luma(paint) * torch.where(
        sample_bernoulli(paint, 0.75), sample_uniform(paint, 0.3, 0.8), sample_uniform(paint, 1.2, 1.6)
    )
    lamp = ((sample_uniform(paint, 0.05, 0.2) - compute_radius(panes % 1 - 0.5)) / step[:, :1]).clamp(0, 1) * (
        probability > 0.3
    )
    return torch.lerp(paint, frame, joint * panelled) + lamp * (~upright & sample_bernoulli(paint, 0.3))
