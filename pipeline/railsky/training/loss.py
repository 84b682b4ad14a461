"""Pixel-weighted binary cross-entropy."""

from torch import Tensor
from torch.nn import functional

from railsky.training.data.layers import COARSE, KNOWN, RGB, SKY
from railsky.training.recipe import Fitting
from railsky.training.synthesis.warps import blur_image

_RELABEL_FROM, _RELABEL_LOGIT = 0.1, -0.5
_MAX_ROOFED_SKY, _MIN_OPEN_SKY = 0.01, 0.55  # fractions of the square image, of which the lens covers 0.79
_LAMP_WEIGHT, _ISOLATED_WEIGHT, _INTERIOR_WEIGHT = 15, 3, 3


def compute_sky_loss(logits: Tensor, layers: Tensor, fitting: Fitting, fraction_done: float) -> Tensor:
    """Return the scalar loss of `logits` (B, 1, h, w) against `layers`, after `fraction_done` of the steps."""
    sky, weight = layers[:, SKY], layers[:, KNOWN]
    if fraction_done > _RELABEL_FROM:  # Coarse sky polygons include poles and towers: ignore what the network rejects.
        weight = weight * (1 - layers[:, COARSE] * (logits < _RELABEL_LOGIT))
    losses = functional.softplus(-logits) * sky + fitting.obstacle_weight * functional.softplus(logits) * (1 - sky)
    if fitting.stress_details:
        weight = weight * _compute_detail_weight(logits.detach(), layers)
    return (weight * losses).sum() / weight.sum().clamp(min=1)


def _compute_detail_weight(logits: Tensor, layers: Tensor) -> Tensor:
    """Upweight lamps under a roof, obstacles surrounded by sky, and misclassified pixels far from any edge."""
    sky = layers[:, SKY]
    sky_fraction, local_sky = sky.mean(dim=(2, 3), keepdim=True), blur_image(sky, 16)
    # Only spots in dark surroundings: upweighting bright ceilings would make the network reject white sky.
    level = layers[:, RGB].amin(dim=1, keepdim=True)
    bright = (level > 0.5) & (blur_image(level, 32) < 0.3)
    lamps = (sky_fraction < _MAX_ROOFED_SKY) & (sky == 0) & (logits > -2) & bright
    isolated = (sky < 0.25) & ((local_sky > 0.8) | (sky_fraction > _MIN_OPEN_SKY))
    interior = ((local_sky - sky).abs() < 0.05) & (logits * (2 * sky - 1) < 0)
    return 1 + _LAMP_WEIGHT * lamps + _ISOLATED_WEIGHT * isolated + _INTERIOR_WEIGHT * interior
