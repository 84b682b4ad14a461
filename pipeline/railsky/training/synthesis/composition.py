"""Composes training images from a sky, one or two layers of obstacles and a camera model."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from railsky.training.data.layers import CLEAR, COARSE, KNOWN, RGB, SKY, overlay_obstacle
from railsky.training.data.sources import Source, sample_sources, select_sources
from railsky.training.synthesis.augmentation import map_equidistant_to_pinhole
from railsky.training.synthesis.camera_effects import apply_optics, apply_sensor
from railsky.training.synthesis.distributions import (
    apply_randomly,
    sample_angle_rad,
    sample_bernoulli,
    sample_normal,
    sample_sign,
    sample_uniform,
)
from railsky.training.synthesis.planes import add_bridge, add_plane, sample_surface
from railsky.training.synthesis.skies import sample_skies
from railsky.training.synthesis.warps import (
    blur_image,
    compute_luma,
    compute_radius,
    make_grid,
    make_grid_like,
    rotate_grid,
    sample_grid,
)
from railsky.training.synthesis.wires import add_wires

_PERSPECTIVE_FRACTION = 0.14  # of the fisheye images
_PERSPECTIVE_SCALE = 0.65  # keeps the corners of a perspective image inside the lens circle
_SURROUND_WEIGHT, _MIN_SKY_LUMA = 0.1, 0.1


def compose_batch(sources: Sequence[Source], count: int, size_px: tuple[int, int], device: torch.device) -> Tensor:
    """Return layers of shape (count, CHANNELS, h, w), from 0 to 1."""
    fisheyes, streets, skies, textures = (
        select_sources(sources, kind) for kind in ("fisheye", "street", "open-sky", "texture")
    )
    pixels = make_grid(size_px, device)
    fisheye_weight, street_weight = (sum(source.share for source in group) for group in (fisheyes, streets))
    street_count = int((torch.rand(count) < street_weight / (street_weight + fisheye_weight)).sum())
    perspective_count = int((torch.rand(count - street_count) < _PERSPECTIVE_FRACTION).sum())
    parts = []
    if street_count:
        parts.append(_warp_street(sample_sources(streets, street_count, device), pixels))
    if perspective_count:
        grid = pixels.expand(perspective_count, -1, -1, -1) * _PERSPECTIVE_SCALE
        parts.append((_compose_perspective(grid, fisheyes, skies, textures), grid))
    if upward_count := count - street_count - perspective_count:
        grid = _sample_lens_grid(pixels.expand(upward_count, -1, -1, -1))
        parts.append((_compose_upward(grid, fisheyes, skies, textures), grid))
    layers, grid = (torch.cat(column) for column in zip(*parts, strict=True))
    apply_randomly(0.35, _brighten_obstacles, layers)
    apply_randomly(0.14, _overexpose_sky, layers)
    apply_randomly(0.3, add_wires, layers, grid)
    layers[:, RGB] = apply_optics(layers[:, RGB], grid)
    # A night sky is indistinguishable from a tunnel, so dark sky is left out of the loss.
    layers[:, KNOWN] *= 1 - layers[:, SKY] * (compute_luma(layers[:, RGB]) < _MIN_SKY_LUMA)
    _add_surround(layers, grid)
    layers[:, RGB] = apply_sensor(layers[:, RGB])
    return layers.clamp_(0, 1)


def _compose_upward(
    grid: Tensor, fisheyes: Sequence[Source], skies: Sequence[Source], textures: Sequence[Source]
) -> Tensor:
    def sample_layer(at: Tensor) -> Tensor:
        return _warp_fisheye(sample_sources(fisheyes, len(at), at.device), at)

    def make_open_sky(layers: Tensor, at: Tensor) -> Tensor:
        layers = _replace_sky(torch.ones_like(layers), at, skies)
        # If an open sky never held an obstacle, the network would classify a single bridge as cloud.
        apply_randomly(0.5, partial(add_bridge, textures=textures, tunnel_probability=0), layers, at)
        return layers

    layers = sample_layer(grid)
    apply_randomly(0.25, partial(_replace_sky, skies=skies), layers, grid)
    apply_randomly(0.22, lambda back, at: _overlay_layer(back, sample_layer(at)), layers, grid)
    apply_randomly(0.1, make_open_sky, layers, grid)
    apply_randomly(0.12, partial(add_plane, textures=textures), layers, grid)
    apply_randomly(0.06, partial(add_bridge, textures=textures), layers, grid)
    return layers


def _compose_perspective(
    grid: Tensor, fisheyes: Sequence[Source], skies: Sequence[Source], textures: Sequence[Source]
) -> Tensor:
    """Pinhole views towards the horizon. A 360-degree or tilted camera sees the ground, which no source shows."""
    x, y = (grid / _PERSPECTIVE_SCALE).split(1, dim=1)
    scale = sample_uniform(grid, -0.6, 0.4).exp()
    right, up = x * scale, (sample_uniform(grid, -0.1, 0.6) - y) * scale * sample_uniform(grid, 0.6, 1.1)
    radius = (1 - torch.atan2(up.abs(), (1 + right**2).sqrt()) / (math.pi / 2)) * 0.985

    def sample_layer(source_radius: Tensor, azimuth_rad: Tensor) -> Tensor:
        azimuth_rad = azimuth_rad + sample_angle_rad(azimuth_rad)
        at = torch.cat([azimuth_rad.cos(), azimuth_rad.sin()], dim=1) * source_radius
        return sample_grid(sample_sources(fisheyes, len(at), at.device), at)

    layers = sample_layer(radius, right.atan())
    apply_randomly(0.3, partial(_replace_sky, skies=skies), layers, grid)
    apply_randomly(0.4, lambda back, *at: _overlay_layer(back, sample_layer(*at)), layers, radius, right.atan())
    # Below the horizon, the ground replaces the mirrored sky and most of the mirrored obstacles.
    ground = sample_surface(torch.cat([right, torch.ones_like(up)], dim=1) / (up.abs() + 0.1), textures)
    alpha = (up < 0) * torch.maximum(layers[:, CLEAR], (up < -right.abs() * sample_uniform(grid, 0, 0.6)).float())
    layers[:, SKY] *= up >= 0
    return overlay_obstacle(layers, ground, alpha)


def _sample_lens_grid(pixels: Tensor) -> Tensor:
    """Lens coordinates of `pixels`, with the rim as the unit circle. One lens in six overfills the image."""
    scale = torch.where(sample_bernoulli(pixels, 0.16), sample_uniform(pixels, 0.6, 1), 1 + sample_normal(pixels, 0.03))
    return (pixels + sample_normal(pixels, 0.012, 2)) * scale


def _warp_fisheye(layers: Tensor, grid: Tensor) -> Tensor:
    """Randomise the heading and the lens projection, and magnify one side with a Möbius transformation."""
    grid = rotate_grid(grid, sample_angle_rad(layers), sample_sign(layers))
    grid = grid / compute_radius(grid).clamp(min=1)
    grid = grid * (1 + (0.06 + sample_normal(layers, 0.14)).clamp(max=0.36) * (1 - compute_radius(grid) ** 2))
    point = torch.complex(*grid.split(1, dim=1))
    shift = torch.polar(sample_uniform(layers, 0, 0.68) ** 2, sample_angle_rad(layers))
    point = (point + shift) / (1 + shift.conj() * point)
    return sample_grid(
        layers, torch.cat([point.real, point.imag], dim=1) * (0.99 - sample_uniform(layers, 0, 0.7) ** 4)
    )


def _warp_street(layers: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Half of the perspective photographs stay upright; the others are rotated and given fisheye distortion."""
    upright, scale = sample_bernoulli(layers, 0.5), sample_uniform(layers, 0.5, 1)
    grid = torch.where(upright, pixels * _PERSPECTIVE_SCALE, _sample_lens_grid(pixels.expand(len(layers), -1, -1, -1)))
    distorted = map_equidistant_to_pinhole(grid / compute_radius(grid).clamp(min=1), sample_uniform(layers, 1, 3))
    angle_rad = torch.where(upright, sample_normal(layers, 0.06), sample_angle_rad(layers))
    offset = torch.cat(
        [sample_uniform(layers, -1, 1) * (1 - scale), scale - 1 - sample_uniform(layers, 0, 0.5) * ~upright], dim=1
    )
    at = rotate_grid(torch.where(upright, pixels, distorted), angle_rad, sample_sign(layers)) * scale + offset
    return sample_grid(layers, at), grid


def _relight(rgb: Tensor, background: Tensor) -> Tensor:
    """Randomise the illumination of obstacles; some also reflect `background` or change hue."""
    rgb = torch.where(sample_bernoulli(rgb, 0.08), rgb.flip(1), rgb)
    rgb = rgb * (1 + sample_uniform(rgb, 0.15, 0.7) * sample_bernoulli(rgb, 0.15))
    rgb = torch.lerp(compute_luma(rgb), rgb, sample_uniform(rgb, 0.4, 1.3))
    rgb = rgb * torch.exp(sample_normal(rgb, 0.17) - 0.05 + sample_normal(rgb, 0.04, 3))
    reflection = blur_image(background.clamp(max=1), 4).flip(3) * sample_uniform(rgb, 0.7, 1)
    return torch.lerp(rgb, reflection, sample_uniform(rgb, 0.1, 0.45) * sample_bernoulli(rgb, 0.15))


def _replace_sky(layers: Tensor, grid: Tensor, skies: Sequence[Source]) -> Tensor:
    sky = sample_skies(grid, skies)
    layers[:, RGB] = torch.lerp(_relight(layers[:, RGB], sky), sky, layers[:, CLEAR])
    layers[:, COARSE] = 0  # obstacles that the polygon included are removed with the old sky
    return layers


def _overlay_layer(back: Tensor, front: Tensor) -> Tensor:
    back[:, RGB] = torch.lerp(_relight(front[:, RGB], back[:, RGB]), back[:, RGB], front[:, CLEAR])
    back[:, KNOWN] = front[:, KNOWN] * torch.lerp(front[:, KNOWN], back[:, KNOWN], front[:, SKY])
    for channel in (SKY, CLEAR, COARSE):
        back[:, channel] *= front[:, CLEAR if channel is CLEAR else SKY]
    return back


def _brighten_obstacles(layers: Tensor) -> Tensor:
    """Local tone mapping and sunlight make walls and foliage as bright as the sky."""
    rgb = layers[:, RGB].clamp(1e-3, 1)
    bright = (rgb ** sample_uniform(rgb, 0.5, 1) * sample_uniform(rgb, 0.95, 1.3)).clamp(max=1)
    layers[:, RGB] = torch.lerp(bright, layers[:, RGB], layers[:, CLEAR])
    return layers


def _overexpose_sky(layers: Tensor) -> Tensor:
    """A camera that exposes for the obstacles clips the sky to cyan or white."""
    bright = (layers[:, RGB] * sample_uniform(layers, 0.1, 1.1).exp()).clamp(max=sample_uniform(layers, 0.9, 1.3))
    layers[:, RGB] = torch.lerp(layers[:, RGB], bright, layers[:, CLEAR])
    return layers


def _add_surround(layers: Tensor, grid: Tensor) -> None:
    """Add a dark rim, a black, grey or white surround, and black bands where the sensor crops the lens circle."""
    radius = compute_radius(grid)
    inside = ((1 - radius) / (sample_uniform(layers, 0.05, 0.5) ** 3 * 0.25 + 0.004) + 0.5).clamp(0, 1)
    surround = torch.where(sample_bernoulli(layers, 0.3), 1, sample_uniform(layers, -0.1, 0.14).clamp(min=0))
    surround = torch.where(
        radius < 1 + sample_uniform(layers, -0.02, 0.025), sample_uniform(layers, 0.05, 0.4), surround
    )
    x, y = make_grid_like(layers).abs().split(1, dim=1)
    on_sensor = (y < sample_uniform(layers, 0.55, 5)) & (x < sample_uniform(layers, 0.75, 8))
    layers[:, RGB] = torch.lerp(surround, layers[:, RGB], inside) * on_sensor
    visible = (inside > 0.5) & on_sensor
    layers[:, SKY] *= visible
    layers[:, KNOWN] = torch.where(visible, layers[:, KNOWN], _SURROUND_WEIGHT)
