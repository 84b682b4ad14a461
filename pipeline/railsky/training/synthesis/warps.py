"""Sampling grids, with x and y from -1 to 1 along the channel axis, and operations on image batches."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def make_grid(size_px: tuple[int, int], device: torch.device) -> Tensor:
    """The pixel centres, shape (1, 2, h, w)."""
    x, y = ((torch.arange(side_px, device=device) * 2 + 1) / side_px - 1 for side_px in size_px)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]


def make_grid_like(batch: Tensor) -> Tensor:
    """Return `make_grid` for the size and device of `batch`."""
    return make_grid((batch.shape[3], batch.shape[2]), batch.device)


def compute_radius(grid: Tensor) -> Tensor:
    """Return the distance (B, 1, h, w) of each point of `grid` from the origin."""
    return torch.hypot(grid[:, :1], grid[:, 1:])


def unproject_grid(grid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the x, y and z of unit rays of an upward equidistant lens whose horizon is the unit circle."""
    off_zenith = compute_radius(grid).clamp(min=1e-4)
    off_zenith_rad = off_zenith.clamp(max=1) * (math.pi / 2)
    x, y = (grid * (off_zenith_rad.sin() / off_zenith)).split(1, dim=1)
    return x, y, off_zenith_rad.cos()


def compute_strip_coverage(distance: Tensor, half_width: Tensor, pixel: Tensor) -> Tensor:
    """Return the fraction of a pixel covered by a strip whose centre line is `distance` away."""
    return ((distance + pixel / 2).minimum(half_width) - (distance - pixel / 2).maximum(-half_width)).clamp(
        min=0
    ) / pixel


def rotate_grid(grid: Tensor, angle_rad: Tensor, mirror: Tensor | float = 1.0) -> Tensor:
    """Multiply the x of `grid` (B, 2, h, w) by `mirror`, then rotate it about the origin."""
    x, y, cos, sin = grid[:, :1] * mirror, grid[:, 1:], angle_rad.cos(), angle_rad.sin()
    return torch.cat([x * cos - y * sin, x * sin + y * cos], dim=1)


def sample_grid(batch: Tensor, grid: Tensor, padding: str = "reflection") -> Tensor:
    """Sample `batch` bilinearly at `grid` (B, 2, h, w). `padding` is `grid_sample`'s padding mode."""
    return functional.grid_sample(batch, grid.permute(0, 2, 3, 1), padding_mode=padding, align_corners=False)


def blur_image(batch: Tensor, scale_px: int) -> Tensor:
    """Remove detail finer than about `scale_px`."""
    return functional.interpolate(functional.avg_pool2d(batch, scale_px), batch.shape[2:], mode="bilinear")


def compute_luma(rgb: Tensor) -> Tensor:
    """Return the BT.601 luma (B, 1, h, w) of `rgb`."""
    return 0.299 * rgb[:, :1] + 0.587 * rgb[:, 1:2] + 0.114 * rgb[:, 2:3]
