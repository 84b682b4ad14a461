"""ERFNet (Romera et al., 2018), with one output for sky. The sides of an image must be multiples of 8."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Downsampler(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs - inputs, 3, stride=2, padding=1)
        self.norm = nn.BatchNorm2d(outputs, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(torch.cat([self.convolution(x), functional.max_pool2d(x, 2)], dim=1)).relu()


class _NonBottleneck1d(nn.Module):
    """A residual pair of 3 x 3 convolutions, each factorised into 3 x 1 and 1 x 3; the second is dilated."""

    def __init__(self, width: int, dropout: float = 0.0, dilation: int = 1) -> None:
        super().__init__()

        def build_factorized_conv(step: int) -> list[nn.Module]:
            return [
                nn.Conv2d(width, width, (3, 1), padding=(step, 0), dilation=(step, 1)),
                nn.ReLU(),
                nn.Conv2d(width, width, (1, 3), padding=(0, step), dilation=(1, step)),
                nn.BatchNorm2d(width, eps=1e-3),
            ]

        self.residual = nn.Sequential(
            *build_factorized_conv(1), nn.ReLU(), *build_factorized_conv(dilation), nn.Dropout2d(dropout)
        )

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.residual(x)).relu()


def _build_upsampler(inputs: int, outputs: int) -> list[nn.Module]:
    return [
        nn.ConvTranspose2d(inputs, outputs, 3, stride=2, padding=1, output_padding=1),
        nn.BatchNorm2d(outputs, eps=1e-3),
        nn.ReLU(),
        _NonBottleneck1d(outputs),
        _NonBottleneck1d(outputs),
    ]


def build_erfnet() -> nn.Module:
    """Build the network, from normalised images (B, 3, h, w) to logits (B, 1, h, w)."""
    return nn.Sequential(
        _Downsampler(3, 16),
        _Downsampler(16, 64),
        *(_NonBottleneck1d(64, 0.03) for _ in range(5)),
        _Downsampler(64, 128),
        *(_NonBottleneck1d(128, 0.3, dilation) for dilation in (2, 4, 8, 16) * 2),
        *_build_upsampler(128, 64),
        *_build_upsampler(64, 16),
        nn.ConvTranspose2d(16, 1, 2, stride=2),
    )
