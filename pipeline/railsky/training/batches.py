"""The batch of each step. It depends only on the seed and the step, so resuming does not change the result."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from railsky.core.arrays import ByteArray
from railsky.training.data.layers import RGB
from railsky.training.data.sources import Source, sample_sources
from railsky.training.recipe import TrainingRecipe
from railsky.training.synthesis.augmentation import augment_batch
from railsky.training.synthesis.composition import compose_batch
from railsky.training.synthesis.distributions import sample_normal

_REPEAT_INTERVAL = 32  # steps between two uses of one batch


class Batches:
    """Indexed by step; each batch is float (B, CHANNELS, h, w). Reseeds torch, so use it within `fork_rng`."""

    def __init__(self, recipe: TrainingRecipe, sources: Sequence[Source], device: torch.device) -> None:
        self._recipe, self._sources, self._device = recipe, sources, device
        self._get_cached = lru_cache(_REPEAT_INTERVAL)(lambda index: _to_uint8(self._generate(index)))

    def __getitem__(self, step: int) -> Tensor:
        if self._recipe.fitting.showings == 1:
            return self._generate(step)
        cycle, offset = divmod(step, _REPEAT_INTERVAL)
        repeat = cycle % self._recipe.fitting.showings
        layers = self._get_cached((cycle - repeat) * _REPEAT_INTERVAL + offset).rot90(repeat + repeat // 4, (2, 3))
        layers = (layers.flip(3) if repeat % 2 else layers).contiguous() / 255
        self._set_seed(-1 - step)
        layers[:, RGB].mul_(1 + sample_normal(layers, 0.04) + sample_normal(layers, 0.015, 3)).clamp_(0, 1)
        return layers

    def sample_images(self, count: int) -> ByteArray:
        """Return at least `count` training images as uint8 (image, h, w, 3)."""
        batches = (self._generate(index) for index in range(-(-count // self._recipe.fitting.batch)))
        return torch.cat([_to_uint8(layers[:, RGB]) for layers in batches]).permute(0, 2, 3, 1).cpu().numpy().copy("C")

    def _generate(self, index: int) -> Tensor:
        recipe = self._recipe
        self._set_seed(index)
        if recipe.compose:
            layers = compose_batch(self._sources, recipe.fitting.batch, recipe.size_px, self._device)
        else:
            layers = sample_sources(self._sources, recipe.fitting.batch, self._device)
        return augment_batch(layers, recipe.augmentations, recipe.augmentation_strength)

    def _set_seed(self, index: int) -> None:
        # The CPU generator keeps only 32 bits of a seed.
        torch.manual_seed((self._recipe.seed * 1_000_003 + index + 1) % 2**32)


def _to_uint8(layers: Tensor) -> Tensor:
    return (layers * 255).round().byte()
