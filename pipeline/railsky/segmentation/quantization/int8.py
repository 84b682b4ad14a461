"""Calibrates a scale for each activation, and converts the nodes to INT8 operators."""

import numpy as np
from onnx import ModelProto, NodeProto, helper

from railsky.core.arrays import ByteArray, FloatArray
from railsky.segmentation.quantization import layout
from railsky.segmentation.quantization.cross_layer_equalization import equalize_channels
from railsky.segmentation.quantization.gptq import compute_input_moments, round_weights
from railsky.segmentation.quantization.graph import Graph
from railsky.segmentation.quantization.layout import INPUT_FLOAT, INPUT_QUANTIZATION, INPUT_UINT8

_RUNTIME_DOMAIN = "com.microsoft"
# Fraction of the calibration images that an activation's range covers without clipping.
_RANGE_QUANTILE = 0.9

QuantizationParameters = list[np.ndarray]  # scale and zero point


def quantize_model(model: ModelProto, calibration_rgb: ByteArray) -> ModelProto:
    """Quantise the export of a DiscNet on images (image, h, w, 3). Upsampling and the sigmoid stay float32."""
    model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    graph, (height_px, width_px) = Graph(model), calibration_rgb.shape[1:3]
    layout.fuse_space_to_depth(graph, height_px, width_px)
    layout.fold_calibration(graph)
    layout.replace_depth_to_space(graph, height_px, width_px)
    equalize_channels(graph, calibration_rgb)
    _convert_nodes(graph, calibration_rgb)
    return graph.build_model()


def _convert_nodes(graph: Graph, calibration_rgb: ByteArray) -> None:
    """Emit each tensor in both quantised and float form; `Graph.build_model` prunes the unused one."""
    moments = compute_input_moments(graph, calibration_rgb)
    integer = [node for node in graph.nodes if node.op_type == "Conv" or _is_elementwise_binary(node, graph)]
    # Clipping to a range that starts at zero implements the ReLU.
    rectified = {relu.input[0]: relu.output[0] for relu in graph.find_nodes("Relu")}
    results = {node.name: rectified.get(node.output[0], node.output[0]) for node in integer}
    read = {name for node in integer for name in node.input if name not in graph.constants}
    parameters = _calibrate_activations(graph, sorted({*read, *results.values()}), calibration_rgb) | {
        INPUT_FLOAT: INPUT_QUANTIZATION
    }

    def get_quantized_inputs(name: str) -> list[str | np.ndarray]:
        return [INPUT_UINT8 if name == INPUT_FLOAT else f"{name}_bytes", *parameters[name]]

    nodes = list[NodeProto]()
    for node in graph.nodes:
        if result := results.get(node.name):
            if node.op_type == "Conv":
                *kernel, bias = _quantize_kernel(graph, node, moments[node.name], parameters[node.input[0]][0])
                inputs = [*get_quantized_inputs(node.input[0]), *kernel, *parameters[result], bias]
            else:
                inputs = [
                    *get_quantized_inputs(node.input[0]),
                    *get_quantized_inputs(node.input[1]),
                    *parameters[result],
                ]
            domain = "" if node.op_type == "Conv" else _RUNTIME_DOMAIN
            nodes.append(graph.make_node(f"QLinear{node.op_type}", inputs, f"{result}_bytes", domain=domain))
            nodes[-1].attribute.extend(node.attribute)
            nodes.append(graph.make_node("DequantizeLinear", get_quantized_inputs(result), result))
        elif (result := node.output[0]) not in results.values():
            nodes.append(node)
            if result in read - {INPUT_FLOAT}:
                nodes.append(graph.make_node("QuantizeLinear", [result, *parameters[result]], f"{result}_bytes"))
    graph.nodes = nodes


def _quantize_kernel(graph: Graph, conv: NodeProto, moments: FloatArray, input_scale: np.ndarray) -> list[np.ndarray]:
    """Return the int8 weights, their scale and zero point, and the int32 bias, whose range bounds the scale."""
    kernel, bias = graph.constants[conv.input[1]], graph.constants[conv.input[2]] / input_scale
    weights, scale = round_weights(kernel, moments, min_scale=(np.abs(bias) + 1) / 2**30)
    return [weights, scale, np.zeros(len(scale), np.int8), np.round(bias / scale).astype(np.int32)]


def _is_elementwise_binary(node: NodeProto, graph: Graph) -> bool:
    return node.op_type in ("Add", "Mul") and not graph.constants.keys() & set(node.input)


def _calibrate_activations(
    graph: Graph, names: list[str], calibration_rgb: ByteArray
) -> dict[str, QuantizationParameters]:
    extents = [
        [(-x.min(), x.max()) for x in values.values()] for values in graph.compute_activations(names, calibration_rgb)
    ]
    below, above = np.maximum(np.quantile(extents, _RANGE_QUANTILE, axis=0), 0).T
    scales = np.maximum(below + above, 1e-6) / 255
    return {
        name: [np.array(scale, np.float32), np.array(round(low / scale), np.uint8)]
        for name, scale, low in zip(names, scales, below, strict=True)
    }
