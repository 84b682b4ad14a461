"""Equivalent rewrites of the first and last operators into layouts that are fast in ONNX Runtime."""

import numpy as np

from railsky.segmentation.models.disc_net import BLOCK_PX
from railsky.segmentation.models.sky_network import RGB_MEAN, RGB_STD
from railsky.segmentation.quantization.graph import Graph, get_int_attributes

INPUT_UINT8, INPUT_FLOAT = "image_bytes", "image"
INPUT_QUANTIZATION: list[np.ndarray] = [np.array(1 / RGB_STD, np.float32), np.array(RGB_MEAN, np.uint8)]
_WORD_BYTES = 4  # transposing whole words is eight times as fast as a block's rows of twelve bytes


def fuse_space_to_depth(graph: Graph, height_px: int, width_px: int) -> None:
    """Treat the 48 bytes of each block as channels, because INT8 convolutions are slow on three channels."""
    for conv in graph.find_consumers(graph.find_nodes("Conv")[0].input[0]):
        attributes, before_px = get_int_attributes(conv), -get_int_attributes(conv)["pads"][0] % BLOCK_PX
        kernel = np.pad(graph.constants[conv.input[1]], ((0, 0), (0, 0), (before_px, 0), (before_px, 0)))
        outputs, side = len(kernel), kernel.shape[2] // BLOCK_PX
        kernel = kernel.transpose(0, 2, 3, 1).reshape(outputs, side, BLOCK_PX, side, -1, _WORD_BYTES)
        graph.constants[conv.input[1]] = kernel.transpose(0, 4, 2, 5, 1, 3).reshape(outputs, -1, side, side)
        conv.input[0] = INPUT_FLOAT
        attributes["kernel_shape"][:], attributes["strides"][:] = (side, side), (1, 1)
        attributes["pads"][:] = side - 1, side - 1, 0, 0
    rows, columns = height_px // BLOCK_PX, width_px // BLOCK_PX
    graph.nodes[:0] = [
        graph.make_node("Reshape", ["rgb", np.array([rows, BLOCK_PX, -1, _WORD_BYTES])], "words"),
        graph.make_node("Transpose", ["words"], "words_by_block", perm=[0, 2, 1, 3]),
        graph.make_node("Reshape", ["words_by_block", np.array([1, rows, columns, -1])], "blocks"),
        graph.make_node("Transpose", ["blocks"], INPUT_UINT8, perm=[0, 3, 1, 2]),
        graph.make_node("DequantizeLinear", [INPUT_UINT8, *INPUT_QUANTIZATION], INPUT_FLOAT),
    ]


def fold_calibration(graph: Graph) -> None:
    """Fold the logit's scale and offset into the gain and offset heads."""
    scale, offset = graph.constants.get("logit_scale", 1), graph.constants.get("logit_offset", 0)
    gain_head, offset_head = graph.find_nodes("Conv")[-2:]
    for name in (*gain_head.input[1:], *offset_head.input[1:]):
        graph.constants[name] = graph.constants[name] * scale
    graph.constants[offset_head.input[2]] += offset
    graph.find_nodes("Sigmoid")[0].input[0] = graph.find_nodes("Squeeze")[0].output[0]


def replace_depth_to_space(graph: Graph, height_px: int, width_px: int) -> None:
    """Replace DepthToSpace by two single-axis transpositions, which take half the time."""
    (shuffle,) = graph.find_nodes("DepthToSpace")
    index = graph.nodes.index(shuffle)
    graph.nodes[index : index + 1] = [
        graph.make_node("Reshape", [shuffle.input[0], np.array([BLOCK_PX, BLOCK_PX, -1])], "planes"),
        graph.make_node("Transpose", ["planes"], "interleaved", perm=[0, 2, 1]),
        graph.make_node("Reshape", ["interleaved", np.array([BLOCK_PX, -1, width_px])], "rows"),
        graph.make_node("Transpose", ["rows"], "ordered_rows", perm=[1, 0, 2]),
        graph.make_node("Reshape", ["ordered_rows", np.array([1, 1, height_px, width_px])], shuffle.output[0]),
    ]
