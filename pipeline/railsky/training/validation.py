"""Validation images at the network's input size, which are fast enough to score after every epoch."""

from collections.abc import Sequence

import numpy as np
import torch

from railsky.segmentation.models.sky_network import SkyNetwork
from railsky.segmentation.still_images import crop_and_resize, find_lens_circle
from railsky.training.data.samples import IGNORE, OBSTACLE, SKY, Sample
from railsky.training.metrics import LogitHistogram
from railsky.training.recipe import TrainingRecipe

_MAX_IMAGES, _BATCH = 200, 8


class ValidationSet:
    def __init__(self, samples: Sequence[Sample], recipe: TrainingRecipe, network: SkyNetwork) -> None:
        self._network = network
        images, masks = [], []
        for sample in samples[:: -(-len(samples) // _MAX_IMAGES)]:
            rgb, mask = sample.read()
            circle = find_lens_circle(rgb) if recipe.view == "disc" else None
            sky, obstacle = (
                crop_and_resize((mask == x) * np.uint8(255), circle, recipe.size_px) for x in (SKY, OBSTACLE)
            )
            images.append(crop_and_resize(rgb, circle, recipe.size_px))
            masks.append(np.select([sky > 127, obstacle > 127], [SKY, OBSTACLE], IGNORE).astype(np.uint8))
        self._rgb, self._masks = torch.from_numpy(np.stack(images)), np.stack(masks)

    @torch.no_grad()
    def compute_histogram(self) -> LogitHistogram:
        """Evaluate the network with its current weights."""
        network = self._network.eval()
        probability = [network(rgb.to(network.logit_scale.device)).cpu() for rgb in self._rgb.split(_BATCH)]
        return LogitHistogram.from_prediction(torch.cat(probability).numpy(), self._masks)
