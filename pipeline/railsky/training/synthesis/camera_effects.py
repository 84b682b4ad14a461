"""Lens, sensor and codec effects on RGB batches (B, 3, h, w). None of them changes the labels."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from railsky.training.synthesis.distributions import (
    apply_randomly,
    sample_angle_rad,
    sample_bernoulli,
    sample_fractal_noise,
    sample_normal,
    sample_uniform,
)
from railsky.training.synthesis.warps import blur_image, compute_luma, compute_radius, make_grid_like, sample_grid


def apply_optics(rgb: Tensor, grid: Tensor) -> Tensor:
    """Apply flare, rain, exposure and colour effects in place. In `grid`, the lens's rim is the unit circle."""
    apply_randomly(0.22, _add_flare, rgb, grid)
    apply_randomly(0.12, _add_bloom, rgb)
    apply_randomly(0.15, _add_veiling_glare, rgb)
    apply_randomly(0.03, _add_rain, rgb)
    apply_randomly(0.4, _add_vignetting, rgb, grid)
    apply_randomly(0.7, _adjust_tone, rgb)
    apply_randomly(0.08, _overexpose, rgb)
    apply_randomly(0.08, _underexpose, rgb)
    return rgb.clamp_(0, 1)


def apply_sensor(rgb: Tensor) -> Tensor:
    """Apply defocus, noise and compression in place."""
    apply_randomly(0.06, _reduce_resolution, rgb)
    apply_randomly(0.2, _defocus, rgb)
    apply_randomly(0.3, _sharpen, rgb)
    apply_randomly(0.3, _add_noise, rgb)
    apply_randomly(0.3, _compress, rgb)
    return rgb.clamp_(0, 1)


def _add_flare(rgb: Tensor, grid: Tensor) -> Tensor:
    """Add veiling glare, diffraction spikes and ghosts around the brightest region."""
    brightness = functional.adaptive_avg_pool2d(compute_luma(rgb), 16).flatten(1)
    cell = (brightness + 0.1 * torch.rand_like(brightness)).argmax(dim=1)[:, None, None].expand(-1, 2, 1)
    sun = functional.adaptive_avg_pool2d(grid, 16).flatten(2).gather(2, cell)[..., None] + sample_normal(rgb, 0.05, 2)
    distance, bearing_rad = compute_radius(grid - sun), torch.atan2(*(grid - sun).split(1, dim=1))
    spikes = torch.cos(bearing_rad * sample_uniform(rgb, 3, 16).round() + sample_angle_rad(rgb)) ** 8
    spikes *= 1 + 0.5 * torch.cos(bearing_rad * 3 + sample_angle_rad(rgb))
    veil = sample_uniform(rgb, 0.1, 0.55) / (1 + (distance / sample_uniform(rgb, 0.1, 0.7)) ** 2)
    veil += (
        spikes * sample_uniform(rgb, -0.3, 0.4).clamp(min=0) * torch.exp(-distance / sample_uniform(rgb, 0.08, 0.35))
    )
    light = veil * (1 + sample_normal(rgb, 0.06, 3))
    for _ in range(4):
        from_ghost = compute_radius(grid - sun * sample_uniform(rgb, -1.2, 1.2)) / sample_uniform(rgb, 0.1, 0.35) ** 2
        light += torch.sigmoid((1 - from_ghost) * sample_uniform(rgb, 2, 12)) * sample_uniform(rgb, 0, 0.6, 3) ** 3
    return rgb + (1 - rgb).clamp(min=0) * light.clamp(max=0.8)


def _add_bloom(rgb: Tensor) -> Tensor:
    bright = (rgb - 0.6).clamp(0, 0.6)
    spill = blur_image(bright, 4) * sample_uniform(rgb, 0, 0.5) + blur_image(bright, 32) * sample_uniform(rgb, 0, 0.8)
    return rgb + (1 - rgb).clamp(min=0) * spill


def _add_veiling_glare(rgb: Tensor) -> Tensor:
    veil = (blur_image(rgb, 32).clamp(0, 1) + sample_uniform(rgb, 0, 0.6)) * sample_uniform(rgb, 0.05, 0.35)
    return rgb + (1 - rgb).clamp(min=0) * veil


def _add_rain(rgb: Tensor) -> Tensor:
    grid = make_grid_like(rgb).expand(len(rgb), -1, -1, -1)
    wetness = functional.interpolate(torch.randn(len(rgb), 1, 40, 40, device=rgb.device), rgb.shape[2:], mode="bicubic")
    drops = torch.sigmoid((wetness - sample_uniform(rgb, 1.3, 2.2)) * 8)
    refracted = sample_grid(blur_image(rgb, 4), grid + 0.015 * wetness * sample_normal(rgb, 1, 2))
    return torch.lerp(rgb, refracted * (1 + 0.1 * (wetness - 2.2)), drops)


def _add_vignetting(rgb: Tensor, grid: Tensor) -> Tensor:
    return rgb * (1 - sample_uniform(rgb, 0, 0.45) * compute_radius(grid).clamp(max=1) ** sample_uniform(rgb, 2, 10))


def _adjust_tone(rgb: Tensor) -> Tensor:
    """Exposure, white balance, tone curve and saturation."""
    patchy = functional.interpolate(sample_fractal_noise(rgb, 8, 0.4), rgb.shape[2:], mode="bilinear") * sample_uniform(
        rgb, 0, 0.08
    )
    rgb = (rgb * torch.exp(sample_normal(rgb, 0.13) - 0.05 + patchy + sample_normal(rgb, 0.025, 3))).clamp(1e-4, 1)
    rgb = rgb ** torch.exp(sample_normal(rgb, 0.18))
    rgb = torch.lerp(compute_luma(rgb), rgb, sample_uniform(rgb, 0.55, 1.5) * ~sample_bernoulli(rgb, 0.03))
    return torch.lerp(torch.full_like(rgb[:, :, :1, :1], 0.5), rgb, sample_uniform(rgb, 0.8, 1.15))


def _overexpose(rgb: Tensor) -> Tensor:
    """Clip pale walls to white as well as the sky."""
    return rgb * sample_uniform(rgb, 1.1, 1.5)


def _underexpose(rgb: Tensor) -> Tensor:
    return (
        rgb.clamp(0, 1) ** sample_uniform(rgb, 1, 1.8)
        * sample_uniform(rgb, 0.35, 0.8)
        * (1 + sample_normal(rgb, 0.06, 3))
    )


def _apply_box_filter(rgb: Tensor) -> Tensor:
    return functional.avg_pool2d(rgb, 3, 1, 1, count_include_pad=False)


def _reduce_resolution(rgb: Tensor) -> Tensor:
    small = functional.interpolate(rgb, scale_factor=0.5 + 0.3 * torch.rand(()).item(), mode="bilinear", antialias=True)
    return functional.interpolate(small, rgb.shape[2:], mode="bilinear")


def _defocus(rgb: Tensor) -> Tensor:
    return torch.lerp(rgb, _apply_box_filter(rgb), sample_uniform(rgb, 0.2, 1))


def _sharpen(rgb: Tensor) -> Tensor:
    return rgb + (rgb - _apply_box_filter(rgb)) * sample_uniform(rgb, 0.2, 1.2)


def _add_noise(rgb: Tensor) -> Tensor:
    noise = torch.randn_like(rgb)
    return rgb + torch.lerp(noise, noise[:, :1], sample_uniform(rgb, 0, 1)) * sample_uniform(rgb, 0, 0.18) ** 2


def _compress(rgb: Tensor) -> Tensor:
    """Apply chroma subsampling and a quantised block DCT, as in JPEG and H.264."""
    block_px, (count, _, height_px, width_px) = 4 if torch.rand(()) < 0.5 else 8, rgb.shape
    luma = compute_luma(rgb)
    planes = torch.cat([luma, blur_image(rgb - luma, 2)], dim=1)
    order = torch.arange(block_px, device=rgb.device)
    cosines = torch.cos(math.pi / block_px * order[:, None] * (order + 0.5))
    cosines = cosines / cosines.norm(dim=1, keepdim=True)
    basis = torch.kron(cosines, cosines)
    blocks = functional.pixel_unshuffle(planes, block_px).view(count, 4, block_px**2, -1)
    step = (0.01 + sample_uniform(rgb, 0, 0.35) ** 2) * (1 + (order[:, None] + order).reshape(-1, 1) / block_px)
    blocks = basis.T @ (torch.round(basis @ blocks / step) * step)
    planes = functional.pixel_shuffle(blocks.view(count, -1, height_px // block_px, width_px // block_px), block_px)
    return planes[:, :1] + planes[:, 1:]
