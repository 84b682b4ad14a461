"""The labelling network: a frozen DINOv2 decides what is sky, and a small U-Net refines the edges to the pixel."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from railsky.core.arrays import ByteArray, FloatArray
from railsky.segmentation.models.sky_network import normalize_rgb

_BLOCK_COUNT = 4  # evenly spaced transformer blocks whose outputs the head reads
_WIDTHS = (16, 32, 48, 96)  # of the U-Net at strides 1, 2 and 4, and of the semantic features


def _build_block(in_channels: int, out_channels: int, kernel_px: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel_px, stride, kernel_px // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU())


def _upsample(features: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(features, like.shape[2:], mode="bilinear")


class TeacherNetwork(nn.Module):
    """Maps normalised images (B, 3, side_px, side_px) to logits. `backbone` names a vision transformer in timm."""

    def __init__(self, backbone: str, side_px: int) -> None:
        super().__init__()
        self.backbone = timm.create_model(backbone, pretrained=True, img_size=side_px).requires_grad_(False)
        depth = len(list(self.backbone.get_submodule("blocks").children()))
        channels = self.backbone.get_parameter("cls_token").shape[-1]
        self._block_indices = [depth * (index + 1) // _BLOCK_COUNT - 1 for index in range(_BLOCK_COUNT)]
        self.context = nn.Sequential(
            nn.Dropout2d(0.15),
            _build_block(channels * _BLOCK_COUNT, 256, 1),
            _build_block(256, _WIDTHS[3]),
        )
        self.encoders = nn.ModuleList(
            _build_block(inputs, outputs, stride=stride)
            for inputs, outputs, stride in zip((3, *_WIDTHS), _WIDTHS, (1, 2, 2), strict=False)
        )
        self.decoders = nn.ModuleList(_build_block(_WIDTHS[i] + _WIDTHS[i + 1], _WIDTHS[i]) for i in (2, 1, 0))
        self.coarse_head, self.edge_head = nn.Conv2d(_WIDTHS[3], 1, 1), nn.Conv2d(_WIDTHS[0], 1, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        tokens = self.backbone.forward_intermediates(  # type: ignore[operator]
            image, indices=self._block_indices, norm=True, intermediates_only=True
        )
        features = context = self.context(torch.cat(tokens, dim=1).contiguous(memory_format=torch.channels_last))
        skips = [image]
        for encoder in self.encoders:
            skips.append(encoder(skips[-1]))
        for decoder, skip in zip(self.decoders, skips[::-1], strict=False):
            features = decoder(torch.cat([_upsample(features, skip).to(skip.dtype), skip], dim=1))
        return _upsample(self.coarse_head(context), image) + self.edge_head(features)

    @torch.no_grad()
    def predict(self, rgb: ByteArray) -> FloatArray:
        """Return the sky probability (B, h, w) of uint8 images (B, h, w, 3), averaged over four orientations."""
        device = self.edge_head.weight.device
        image = normalize_rgb(torch.tensor(rgb, device=device).permute(0, 3, 1, 2))
        with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
            logits = self.eval()(torch.cat([image.rot90(turns, (2, 3)) for turns in range(4)])).float()
        views = [view.rot90(-turns, (2, 3)) for turns, view in enumerate(logits.sigmoid().chunk(4))]
        return torch.stack(views).mean(dim=0)[:, 0].cpu().numpy()
