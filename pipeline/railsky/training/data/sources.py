"""Decoded training images, grouped by origin and sampled by weight."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Source:
    layers: Tensor  # uint8 (image, CHANNELS, h, w); RGB only for the kind "texture"
    kind: str  # as in a recipe, or "texture"; rendered images are "fisheye"
    share: float  # sampling weight
    key: str  # content hash


def select_sources(sources: Sequence[Source], *kinds: str) -> list[Source]:
    """Return the sources of the given kinds."""
    return [source for source in sources if source.kind in kinds]


def sample_sources(sources: Sequence[Source], count: int, device: torch.device) -> Tensor:
    """Draw `count` images from `sources` of one image size, in random order: float (count, channels, h, w), 0 to 1."""
    choices = torch.multinomial(torch.tensor([float(source.share) for source in sources]), count, replacement=True)
    groups = [
        source.layers[torch.randint(len(source.layers), (size,), device=source.layers.device)].to(device)
        for source, size in zip(sources, choices.bincount(minlength=len(sources)).tolist(), strict=True)
    ]
    return torch.cat(groups)[torch.randperm(count, device=device)] / 255
