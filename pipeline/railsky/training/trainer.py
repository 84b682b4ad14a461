"""Optimisation steps and checkpoints."""

import math
from pathlib import Path

import torch
from timm.optim import Muon
from torch import Tensor, nn
from torch.optim import Optimizer

from railsky.core.files import write_atomically
from railsky.segmentation.models.disc_net import DiscNet
from railsky.segmentation.models.sky_network import normalize_rgb
from railsky.training.data.layers import RGB
from railsky.training.distillation import DistillationHead
from railsky.training.loss import compute_sky_loss
from railsky.training.recipe import Fitting, TrainingRecipe

_WARM_UP_FRACTION = 0.03


def compute_learning_rate(fitting: Fitting, fraction_done: float) -> float:
    """Return the learning rate after `fraction_done` (0 to 1) of the steps."""
    if fitting.schedule == "cosine":
        factor = min(0.02 + fraction_done / _WARM_UP_FRACTION, (1 + math.cos(math.pi * fraction_done)) / 2)
    elif fitting.schedule == "exponential":
        factor = 0.03**fraction_done
    else:
        factor = 0.5 ** (fraction_done * fitting.epochs // 5)
    return fitting.learning_rate * factor


class Trainer:
    """Trains `body`, which maps normalised images (B, 3, h, w) to logits (B, 1, h, w), on `device`."""

    def __init__(self, body: nn.Module, recipe: TrainingRecipe, device: torch.device) -> None:
        self._fitting, self._device, self._on_gpu = recipe.fitting, device, device.type == "cuda"
        self._body, self._modules = body, nn.ModuleDict({"body": body})
        if recipe.fitting.teacher_weight:
            self._modules["distillation"] = DistillationHead(DiscNet.channels, recipe.size_px)
        self._modules.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._parameters = [parameter for parameter in self._modules.parameters() if parameter.requires_grad]
        self._norms = [module for module in self._modules.modules() if isinstance(module, nn.BatchNorm2d)]
        self._optimisers = _build_optimisers(self._parameters, recipe.fitting, self._on_gpu)
        self._stateful: list[nn.Module | Optimizer] = [self._modules, *self._optimisers]
        self.step_count, self.best_epoch, self.best_score = 0, 0, -1.0
        self.best_weights: dict[str, Tensor] = {}

    def step(self, layers: Tensor, fraction_done: float) -> Tensor:
        """Take one step on the batch `layers` (B, CHANNELS, h, w), and return its segmentation loss."""
        self._modules.train()
        for norm in self._norms:  # Running statistics average over more batches as the weights converge.
            norm.momentum = max(0.1 * (1 - fraction_done), 10 / max(self.step_count, 100))
        image = normalize_rgb((layers[:, RGB] * 255).round()).contiguous(memory_format=torch.channels_last)
        with torch.autocast("cuda", torch.bfloat16, enabled=self._on_gpu):
            if isinstance(self._body, DiscNet) and "distillation" in self._modules:
                features = self._body.encode(image)
                logits, feature_loss = (
                    self._body.decode(image, features),
                    self._modules["distillation"](image, features),
                )
            else:
                logits, feature_loss = self._body(image), 0.0
        loss = compute_sky_loss(logits.float(), layers, self._fitting, fraction_done)
        self._modules.zero_grad()
        (loss + self._fitting.teacher_weight * feature_loss).backward()
        nn.utils.clip_grad_norm_(self._parameters, 2.0)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = compute_learning_rate(self._fitting, fraction_done)
            optimiser.step()
        self.step_count += 1
        return loss.detach()

    def record_score(self, epoch: int, score: float) -> None:
        """Keep a copy of the weights if `score` is the best so far."""
        if score > self.best_score:
            self.best_epoch, self.best_score = epoch, score
            self.best_weights = {name: value.clone() for name, value in self._body.state_dict().items()}

    def save_checkpoint(self, path: Path) -> None:
        """Write the weights, the optimisers' state and the progress."""
        progress = (self.step_count, self.best_epoch, float(self.best_score), self.best_weights)
        with write_atomically(path) as scratch, scratch.open("wb") as stream:
            torch.save((progress, [part.state_dict() for part in self._stateful]), stream)

    def load_checkpoint(self, path: Path) -> None:
        """Restore what `save_checkpoint` wrote. No code in the file is executed."""
        progress, states = torch.load(path, self._device, weights_only=True)
        self.step_count, self.best_epoch, self.best_score, self.best_weights = progress
        for part, state in zip(self._stateful, states, strict=True):
            part.load_state_dict(state)


def _build_optimisers(parameters: list[nn.Parameter], fitting: Fitting, on_gpu: bool) -> list[Optimizer]:
    """Muon updates the kernels that mix many channels, and Adam all other parameters."""
    kernels = [x for x in parameters if fitting.optimiser == "muon" and x.ndim == 4 and min(x.shape[:2]) > 16]
    adam = torch.optim.Adam(
        [x for x in parameters if not any(x is kernel for kernel in kernels)],
        weight_decay=fitting.weight_decay,
        amsgrad=fitting.optimiser == "amsgrad",
        decoupled_weight_decay=fitting.optimiser in ("adamw", "muon"),
        fused=on_gpu,
    )
    if not kernels:
        return [adam]
    return [adam, Muon(kernels, weight_decay=fitting.weight_decay, nesterov=True, normalize_spatial=False)]
