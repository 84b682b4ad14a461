"""Weight rounding that minimises the error of a layer's output (Frantar et al., "GPTQ", 2023).

Each weight's rounding error is compensated by the weights not yet rounded, according to the inputs' covariance.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import NodeProto

from railsky.core.arrays import ByteArray, FloatArray
from railsky.segmentation.quantization.graph import Graph, get_int_attributes

_LEVELS = 64  # either side of zero: with more, sums overflow on processors without VNNI
_DAMPING = 0.003  # relative to the inputs' mean square; regularises against the calibration set


def compute_input_moments(graph: Graph, calibration_rgb: ByteArray) -> dict[str, FloatArray]:
    """Return each convolution's second-moment matrix of its inputs, shape (group, input, input), by node name."""
    convs, moments = graph.find_nodes("Conv"), dict[str, FloatArray]()
    for values in graph.compute_activations(sorted({conv.input[0] for conv in convs}), calibration_rgb):
        for conv in convs:
            patches = _extract_patches(values[conv.input[0]], conv, graph.constants[conv.input[1]].shape[1:])
            moments[conv.name] = moments.get(conv.name, 0) + (patches @ patches.mT).astype(float)
    return moments


def _extract_patches(planes: FloatArray, conv: NodeProto, kernel_shape: tuple[int, ...]) -> FloatArray:
    """Return the convolution's input patches, shape (group, input, position)."""
    (top, left, bottom, right), (down, across) = (get_int_attributes(conv)[name] for name in ("pads", "strides"))
    padded = np.pad(planes, ((0, 0), (top, bottom), (left, right)))
    windows = sliding_window_view(padded, kernel_shape[1:], (1, 2))[:, ::down, ::across]
    return windows.transpose(0, 3, 4, 1, 2).reshape(len(planes) // kernel_shape[0], np.prod(kernel_shape), -1)


def round_weights(kernels: FloatArray, moments: FloatArray, min_scale: FloatArray) -> tuple[np.ndarray, FloatArray]:
    """Return int8 weights in the shape of `kernels`, and each output channel's scale, which is at least `min_scale`."""
    groups, inputs, _ = moments.shape
    levels = kernels.reshape(groups, -1, inputs).astype(float)
    step = np.maximum(np.abs(levels).max(axis=-1, keepdims=True) / _LEVELS, min_scale.reshape(groups, -1, 1))
    levels /= step
    mean_square = np.maximum(moments.diagonal(0, 1, 2).mean(axis=1), 1e-12)[:, None, None]
    compensation = np.linalg.cholesky(np.linalg.inv(moments / mean_square + _DAMPING * np.eye(inputs))).mT
    compensation = compensation / compensation.diagonal(0, 1, 2)[..., None]
    for index in range(inputs):
        error = levels[..., index] - levels[..., index].round().clip(-_LEVELS, _LEVELS)
        levels -= error[..., None] * compensation[:, None, index]
    return levels.round().astype(np.int8).reshape(kernels.shape), step.ravel().astype(np.float32)
