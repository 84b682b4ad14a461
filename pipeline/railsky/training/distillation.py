"""Feature distillation: the encoder learns to predict DINOv2's features, which separate glass and plaster from sky."""

from collections.abc import Sequence

import timm
from torch import Tensor, nn
from torch.nn import functional

_BACKBONE, _PATCH_PX, _FEATURE_COUNT = "vit_small_patch14_dinov2.lvd142m", 14, 384
_FIRST_LEVEL, _STRIDE_PX, _HIDDEN_CHANNELS = 2, 16, 256


class DistillationHead(nn.Module):
    """An auxiliary head on encoder features with `channels`, for images of `size_px`. It is not exported."""

    def __init__(self, channels: Sequence[int], size_px: tuple[int, int]) -> None:
        super().__init__()
        self._shape = (size_px[1] // _STRIDE_PX, size_px[0] // _STRIDE_PX)
        self._input_shape = tuple(count * _PATCH_PX for count in self._shape)
        self.backbone = timm.create_model(_BACKBONE, pretrained=True, img_size=self._input_shape).requires_grad_(False)
        self.laterals = nn.ModuleList(nn.Conv2d(width, _HIDDEN_CHANNELS, 1) for width in channels[_FIRST_LEVEL:])
        self.head = nn.Sequential(
            nn.BatchNorm2d(_HIDDEN_CHANNELS), nn.GELU(), nn.Conv2d(_HIDDEN_CHANNELS, _FEATURE_COUNT, 1)
        )

    def forward(self, image: Tensor, features: Sequence[Tensor]) -> Tensor:
        """Return the mean cosine distance between predicted and true features of normalised `image` (B, 3, h, w)."""
        resized = functional.interpolate(image, self._input_shape, mode="bilinear")
        tokens = self.backbone.forward_features(resized)[:, 1:]  # type: ignore[operator]
        target = tokens.unflatten(1, self._shape).permute(0, 3, 1, 2)
        levels = zip(self.laterals, features[_FIRST_LEVEL:], strict=True)
        merged = sum(functional.interpolate(lateral(x), self._shape, mode="bilinear") for lateral, x in levels)
        return 1 - functional.cosine_similarity(self.head(merged).float(), target.float()).mean()
