"""Crops and resizes decoded frames. Planes are resized before colour conversion, which dominates the cost."""

import math
from functools import cache

import av
import cv2
import numba
import numpy as np
from numpy.typing import NDArray

from railsky.camera.orientation import Orientation
from railsky.camera.roi import RegionOfInterest
from railsky.core.arrays import ByteArray, FloatArray, IntArray
from railsky.readers.video.decoding import get_plane_bytes
from railsky.readers.video.packets import CodecParameters

# Horizontal and vertical chroma subsampling factors.
_SUBSAMPLING = {
    f"yuv{jpeg}{name}p": factors
    for jpeg in ("", "j")
    for name, factors in {"420": (2, 2), "422": (2, 1), "444": (1, 1)}.items()
}
# Luma weights of red and blue by FFmpeg's colourspace value: BT.709 and BT.2020. The default is BT.601.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}
_FULL_RANGE = 2

Box = tuple[int, ...]  # left, top, width, height


class Scaler:
    """Extracts one region of interest from decoded frames. Not thread-safe."""

    def __init__(self, parameters: CodecParameters, roi: RegionOfInterest) -> None:
        self._orientation = parameters.orientation
        self._size_px = parameters.orientation.transform_size(roi.size_px)
        self._box = _compute_stored_box(roi, parameters.orientation, parameters.stored_size_px)
        self._reformatter = av.video.reformatter.VideoReformatter()

    def extract_rgb(self, frame: av.VideoFrame) -> ByteArray:
        """Return the region of interest of `frame` in display orientation, shape (height, width, 3)."""
        if frame.format.name not in _SUBSAMPLING and not frame.format.is_rgb and not frame.format.has_palette:
            frame = self._reformatter.reformat(
                frame, format="yuv420p", src_color_range=frame.color_range, dst_color_range=frame.color_range, threads=1
            )
        if frame.format.name in _SUBSAMPLING:
            return self._orientation.transform_image(self._convert_yuv_to_rgb(frame))
        rgb = np.asarray(self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray(), np.uint8)
        return self._orientation.transform_image(resize_image(_crop_with_padding(rgb, self._box, 0), self._size_px))

    def _convert_yuv_to_rgb(self, frame: av.VideoFrame) -> ByteArray:
        is_full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
        luma, *chroma = map(get_plane_bytes, frame.planes)
        factors = _SUBSAMPLING[frame.format.name] * 2
        # A box that splits chroma samples shifts the chroma by less than one source pixel.
        chroma_box = tuple(math.ceil(pixels / factor) for pixels, factor in zip(self._box, factors, strict=True))
        planes = [resize_image(_crop_with_padding(luma, self._box, 0 if is_full_range else 16), self._size_px)]
        planes += [resize_image(_crop_with_padding(plane, chroma_box, 128), self._size_px) for plane in chroma]
        rgb_from_yuv = _compute_rgb_from_yuv(frame.colorspace, is_full_range)
        return np.asarray(cv2.transform(cv2.merge(planes), rgb_from_yuv), np.uint8)


def _compute_stored_box(roi: RegionOfInterest, orientation: Orientation, stored_size_px: tuple[int, int]) -> Box:
    frame_width, frame_height = orientation.transform_size(stored_size_px)
    left = frame_width - roi.left_px - roi.width_px if orientation.flip_x else roi.left_px
    top = frame_height - roi.top_px - roi.height_px if orientation.flip_y else roi.top_px
    return *orientation.transform_size((left, top)), *orientation.transform_size((roi.width_px, roi.height_px))


def _crop_with_padding(plane: ByteArray, box: Box, fill_value: int) -> ByteArray:
    left, top, width, height = box
    inside = plane[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside.shape[:2] == (height, width):
        return inside
    padded = np.full((height, width, *plane.shape[2:]), fill_value, np.uint8)
    padded[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return padded


def resize_image(image: ByteArray, size_px: tuple[int, int]) -> ByteArray:
    """Resize `image` to `size_px` (width, height) by area averaging, or by linear interpolation when enlarging.

    `cv2.resize` with INTER_AREA takes several times as long. Only whole rows vectorise, so the image is transposed
    between the two passes.
    """
    for row_count in size_px[::-1]:
        rows = _blend_rows(image.reshape(len(image), -1), *_compute_row_weights(len(image), row_count))
        image = np.asarray(cv2.transpose(rows.reshape(row_count, *image.shape[1:])), np.uint8)
    return image


@cache
def _compute_row_weights(source_count: int, output_count: int) -> tuple[IntArray, NDArray[np.uint16]]:
    """Return the source rows of each output row and their weights in 1/256, both of shape (output row, tap)."""
    span = max(source_count / output_count, 1)
    starts = (np.arange(output_count)[:, None] + 0.5) * source_count / output_count - span / 2
    edges = np.floor(starts) + np.arange(np.ceil(span) + 2)
    weights = np.diff(np.round(np.clip((edges - starts) / span, 0, 1) * 256))
    return np.clip(edges[:, :-1], 0, source_count - 1).astype(np.int64), weights.astype(np.uint16)


@numba.njit(cache=True, nogil=True)
def _blend_rows(plane: ByteArray, sources: IntArray, weights: NDArray[np.uint16]) -> ByteArray:
    blended, total = np.empty((len(sources), plane.shape[1]), np.uint8), np.empty(plane.shape[1], np.uint16)
    for row in range(len(blended)):
        total[:] = 128
        for tap in range(sources.shape[1]):
            source, weight = plane[sources[row, tap]], weights[row, tap]
            for column in range(len(total) if weight else 0):
                total[column] += source[column] * weight
        for column in range(len(total)):
            blended[row, column] = total[column] >> 8
    return blended


@cache
def _compute_rgb_from_yuv(colorspace: int, is_full_range: bool) -> FloatArray:
    """Return the affine transform from 8-bit YUV to RGB, shape (3, 4)."""
    red, blue = _LUMA_WEIGHTS.get(colorspace, (0.299, 0.114))
    luma = np.array([red, 1 - red - blue, blue])
    yuv_from_rgb = np.stack([luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)])
    matrix = np.linalg.inv(yuv_from_rgb) * (1 if is_full_range else 255 / np.array([219, 224, 224]))
    return np.column_stack([matrix, -matrix @ (0 if is_full_range else 16, 128, 128)]).astype(np.float32)
