"""The default network: a low-resolution encoder for context, and a guided filter for edges."""

import timm
from torch import Tensor, nn
from torch.nn import functional

BLOCK_PX = 4
_DECODER_WIDTHS = (96, 64, 48, 32, 32)


def _build_separable_block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs, bias=False),
        nn.BatchNorm2d(inputs),
        nn.ReLU(),
        nn.Conv2d(inputs, outputs, 1, bias=False),
        nn.BatchNorm2d(outputs),
    )


class DiscNet(nn.Module):
    """MobileNetV4-small at half resolution, a feature pyramid, and a learned guided filter.

    No layer runs at full resolution. For each block of 4 x 4 pixels the decoder predicts a gain and an offset per
    pixel, and the logit is gain x (a projection of the block's colours) + offset, which preserves wires one pixel
    wide. The image's sides must be multiples of 64. Attribute names are stored in model files.
    """

    channels = (32, 32, 64, 96, 128)  # of `encode`, at strides 4 to 64

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        backbone = timm.create_model("mobilenetv4_conv_small.e2400_r224_in1k", pretrained=pretrained)
        # Initialised to equal the pretrained stem applied to an image of half the size.
        stem = nn.Conv2d(3, self.channels[0], 6, BLOCK_PX, padding=2, bias=False)
        stem.weight.data = functional.interpolate(backbone.get_parameter("conv_stem.weight").data, scale_factor=2) / 4
        blocks = list(backbone.get_submodule("blocks").children())
        self.stages = nn.ModuleList([nn.Sequential(stem, backbone.get_submodule("bn1")), *blocks[:4]])

        widths, pixels = _DECODER_WIDTHS, BLOCK_PX**2
        self.whole_picture = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(self.channels[-1], 64, 1), nn.ReLU(), nn.Conv2d(64, widths[0], 1)
        )
        self.laterals = nn.ModuleList(nn.Conv2d(c, w, 1) for c, w in zip(self.channels[::-1], widths, strict=True))
        self.mixers = nn.ModuleList(
            _build_separable_block(w, v) for w, v in zip(widths, (*widths[1:], widths[-1]), strict=True)
        )
        self.guide = nn.Conv2d(3, pixels, BLOCK_PX, BLOCK_PX)
        self.guide_lateral = nn.Conv2d(pixels, widths[-1], 1)
        self.gain = nn.Conv2d(widths[-1], pixels, 1)
        self.offset = nn.Conv2d(widths[-1], pixels, 1)
        # Initialised as a guided filter on the blue channel, with one gain and one offset per block.
        self.guide.weight.data.zero_()[:, 2].view(pixels, pixels).diagonal().fill_(1)
        for head in (self.gain, self.offset):
            for parameter in head.parameters():
                parameter.data[1:] = parameter.data[0]
        self.gain.get_parameter("bias").data.fill_(1.5)

    def encode(self, image: Tensor) -> list[Tensor]:
        """Return the feature maps of normalised `image` (B, 3, h, w) at strides 4 to 64."""
        features = [image]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]

    def decode(self, image: Tensor, features: list[Tensor]) -> Tensor:
        """Return logits (B, 1, h, w) from `image` and its `features`."""
        guide = self.guide(image)
        above = self.whole_picture(features[-1])
        for level, (feature, lateral, mixer) in enumerate(zip(features[::-1], self.laterals, self.mixers, strict=True)):
            if level:
                above = functional.interpolate(above, scale_factor=2.0, mode="bilinear")
            if feature is features[0]:
                above = self.guide_lateral(guide) + above
            above = mixer(lateral(feature) + above)
        above = above.relu()
        return functional.pixel_shuffle(self.gain(above) * guide + self.offset(above), BLOCK_PX)

    def forward(self, image: Tensor) -> Tensor:
        return self.decode(image, self.encode(image))
