"""The common interface of all networks: uint8 images to calibrated sky probabilities."""

import torch
from torch import Tensor, nn

from railsky.core.errors import InputError
from railsky.segmentation.model_file import TRAIN_ONE, ModelCard, read_weights

RGB_MEAN, RGB_STD = 115, 58  # ImageNet's, from 0 to 255
_DEEPLAB_ENCODERS = {
    "deeplab-mobilenetv2": "tu-mobilenetv2_100.ra_in1k",
    "deeplab-resnet50": "tu-resnet50.a1_in1k",
    "deeplab-resnet101": "tu-resnet101.a1_in1k",
}


def normalize_rgb(rgb: Tensor) -> Tensor:
    """Map levels from 0 to 255 to about zero mean and unit variance."""
    return (rgb - float(RGB_MEAN)) * (1 / RGB_STD)


def _build_body(network: str, pretrained: bool) -> nn.Module:
    """Build a module from normalised images (B, 3, h, w) to logits (B, 1, h, w). Imports are lazy, as they are slow."""
    if network == "disc-net":
        from railsky.segmentation.models.disc_net import DiscNet

        return DiscNet(pretrained)
    if network == "erfnet":
        from railsky.segmentation.models.erfnet import build_erfnet

        return build_erfnet()
    from segmentation_models_pytorch import DeepLabV3Plus

    return DeepLabV3Plus(_DEEPLAB_ENCODERS[network], encoder_weights=pretrained or None, classes=1)


class SkyNetwork(nn.Module):
    logit_scale: Tensor
    logit_offset: Tensor

    def __init__(self, network: str, pretrained: bool = False) -> None:
        """With `pretrained`, the encoder's ImageNet weights are fetched from Hugging Face."""
        super().__init__()
        self.body = _build_body(network, pretrained)
        self.register_buffer("logit_scale", torch.ones(1))
        self.register_buffer("logit_offset", torch.zeros(1))

    def forward(self, rgb: Tensor) -> Tensor:
        """uint8 (B, h, w, 3) to the sky probability, float32 (B, h, w)."""
        logits = self.body(normalize_rgb(rgb.permute(0, 3, 1, 2).to(self.logit_scale.dtype)))
        return (logits.squeeze(1).float() * self.logit_scale + self.logit_offset).sigmoid()


def load_network(card: ModelCard) -> SkyNetwork:
    """Return the network of a model file on the CPU, in evaluation mode."""
    try:
        with torch.random.fork_rng([]):  # initialising the layers draws random numbers
            network = SkyNetwork(card.network)
        network.load_state_dict({name: torch.tensor(array) for name, array in read_weights(card).items()})
    except (KeyError, RuntimeError) as error:
        raise InputError(card.path, f"holds weights that do not fit a {card.network} network.", TRAIN_ONE) from error
    return network.eval()
