"""The augmentations of Romera et al. and of Böker et al.

Geometric ones transform a sampling grid, so any number of them cost one resampling. `strength` 1 is as published.
Romera et al.'s "variance" is taken as the standard deviation: as a variance, their jitter would be 57 grey levels.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from railsky.training.data.layers import RGB
from railsky.training.synthesis.distributions import sample_angle_rad, sample_normal, sample_sign, sample_uniform
from railsky.training.synthesis.warps import compute_luma, compute_radius, make_grid_like, rotate_grid, sample_grid


def _flip(grid: Tensor, strength: float) -> Tensor:
    return torch.cat([grid[:, :1] * sample_sign(grid), grid[:, 1:]], dim=1)


def _translate(grid: Tensor, strength: float) -> Tensor:
    x_px, y_px = sample_uniform(grid, -2.5, 2.5, 2).round().split(1, dim=1)
    return grid + torch.cat([x_px * 2 / grid.shape[3], y_px * 2 / grid.shape[2]], dim=1)


def _scale_and_crop(grid: Tensor, strength: float) -> Tensor:
    share = sample_uniform(grid, 1 - 0.5 * strength, 1)
    return grid * share + (1 - share) * sample_uniform(grid, -1, 1, 2)


def _change_aspect(grid: Tensor, strength: float) -> Tensor:
    return torch.cat([grid[:, :1] / sample_uniform(grid, 1 - 0.3 * strength, 1), grid[:, 1:]], dim=1)


def _rotate_isotropically(grid: Tensor, angle: Tensor) -> Tensor:
    aspect = grid.shape[3] / grid.shape[2]
    square = rotate_grid(torch.cat([grid[:, :1] * aspect, grid[:, 1:]], dim=1), angle)
    return torch.cat([square[:, :1] / aspect, square[:, 1:]], dim=1)


def _rotate_slightly(grid: Tensor, strength: float) -> Tensor:
    return _rotate_isotropically(grid, sample_normal(grid, 0.05 * strength))


def _rotate_and_flip(grid: Tensor, strength: float) -> Tensor:
    """Böker et al.'s rotation by any angle, with flips."""
    return _rotate_isotropically(_flip(grid, strength), sample_angle_rad(grid))


def map_equidistant_to_pinhole(grid: Tensor, focal_length: Tensor) -> Tensor:
    """Böker et al.'s equation 3, with the tangent that this direction needs in place of their arc tangent."""
    off_axis_rad = (compute_radius(grid) / focal_length).clamp(1e-6, math.pi / 2 - 0.01)
    return grid * off_axis_rad.tan() / off_axis_rad


def _distort_fisheye(grid: Tensor, strength: float) -> Tensor:
    return map_equidistant_to_pinhole(grid, sample_uniform(grid, 0.7, 3))


def _sample_factor(rgb: Tensor, strength: float) -> Tensor:
    return sample_uniform(rgb, 1 - 0.4 * strength, 1 + 0.4 * strength)


def _change_brightness(rgb: Tensor, strength: float) -> Tensor:
    return rgb * _sample_factor(rgb, strength)


def _change_contrast(rgb: Tensor, strength: float) -> Tensor:
    return torch.lerp(compute_luma(rgb).mean(dim=(2, 3), keepdim=True), rgb, _sample_factor(rgb, strength))


def _change_saturation(rgb: Tensor, strength: float) -> Tensor:
    return torch.lerp(compute_luma(rgb), rgb, _sample_factor(rgb, strength))


def _add_jitter(rgb: Tensor, strength: float) -> Tensor:
    return rgb + 0.05 * strength * torch.randn_like(rgb)


def _add_salt_pepper(rgb: Tensor, strength: float) -> Tensor:
    draw, share = torch.rand_like(rgb[:, :1]), 0.05 * strength
    return torch.where(draw < share, (draw < share / 2).float(), rgb)


Effect = Callable[[Tensor, float], Tensor]

GEOMETRIC: dict[str, Effect] = {
    "fisheye": _distort_fisheye,
    "turn": _rotate_and_flip,
    "translation": _translate,
    "rotation": _rotate_slightly,
    "aspect": _change_aspect,
    "scale-crop": _scale_and_crop,
    "flip": _flip,
}
TEXTURE: dict[str, Effect] = {
    "brightness": _change_brightness,
    "contrast": _change_contrast,
    "saturation": _change_saturation,
    "jitter": _add_jitter,
    "salt-pepper": _add_salt_pepper,
}


def augment_batch(layers: Tensor, names: Sequence[str], strength: float = 1.0) -> Tensor:
    """Apply the augmentations `names` to `layers` (B, CHANNELS, h, w). Padding is black and unlabelled."""
    if moves := [move for name, move in GEOMETRIC.items() if name in names]:
        grid = make_grid_like(layers).expand(len(layers), -1, -1, -1)
        for move in moves:
            grid = move(grid, strength)
        layers = sample_grid(layers, grid, "zeros")
    for name, change in TEXTURE.items():
        if name in names:
            layers = torch.cat([change(layers[:, RGB], strength).clamp(0, 1), layers[:, RGB.stop :]], dim=1)
    return layers
