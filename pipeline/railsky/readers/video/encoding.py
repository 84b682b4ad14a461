"""Rejects pixel shapes and transfer functions that the lens models and the segmentation do not support."""

from dataclasses import dataclass
from pathlib import Path

from av import AVRational

from railsky.core.errors import InputError

# Keyed by ITU-T H.273 code point. Decoded as standard dynamic range, these give a low-contrast image.
_UNSUPPORTED_TRANSFERS = {9: "logarithmic", 10: "logarithmic", 16: "PQ (HDR)", 18: "HLG (HDR)"}
_MAX_ASPECT_ERROR = 0.005  # moves the rim of a 180 degree lens by under half a degree
_ENCODE = "-fps_mode passthrough -crf 18 new.mkv"
_RESAMPLE = '"scale=trunc(iw*sar/2)*2:ih,setsar=1"'
_TONE_MAP = "scale=out_transfer=bt709:out_primaries=bt709:out_color_matrix=bt709:intent=perceptual,format=yuv420p"


@dataclass(frozen=True)
class PixelEncoding:
    """The sample aspect ratio and transfer function in a video's metadata."""

    aspect_ratio: AVRational | None = None  # pixel width / height; 0 or None if unspecified
    transfer: int = 2  # the H.273 code point; 2 is unspecified

    @property
    def is_standard_range(self) -> bool:
        """Whether the transfer function is neither HDR nor logarithmic."""
        return self.transfer not in _UNSUPPORTED_TRANSFERS


def reject_unsupported_encoding(path: Path, encoding: PixelEncoding, is_mask: bool) -> None:
    """Raise `InputError` for non-square pixels and, unless the video is a mask, for HDR or logarithmic transfer."""
    if (ratio := encoding.aspect_ratio) and abs(float(ratio) - 1) > _MAX_ASPECT_ERROR:
        raise InputError(
            path,
            f"has non-square pixels (sample aspect ratio {ratio.numerator}:{ratio.denominator}), so it is unknown "
            "whether the lens describes the stored or the displayed image.",
            f"For the displayed image, resample it: `ffmpeg -i FILE -vf {_RESAMPLE} {_ENCODE}`. "
            "If the calibration was made on the stored pixels, use `-vf setsar=1` instead.",
        )
    if not encoding.is_standard_range and not is_mask:
        raise InputError(
            path,
            f"has the {_UNSUPPORTED_TRANSFERS[encoding.transfer]} transfer function; the segmentation and the image "
            "quality checks need standard dynamic range.",
            f"Record with HDR off, or tone-map it with FFmpeg 8 or later: `ffmpeg -i FILE -vf {_TONE_MAP} {_ENCODE}`.",
        )
