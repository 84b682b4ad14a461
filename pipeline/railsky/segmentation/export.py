"""Exports a torch network as a model file."""

import copy
import logging
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch

from railsky.core.arrays import ByteArray
from railsky.segmentation.model_file import write_model
from railsky.segmentation.models.sky_network import SkyNetwork
from railsky.segmentation.quantization.int8 import quantize_model


def save_model(
    network: SkyNetwork,
    path: Path,
    name: str,
    terms: str,
    recipe: dict[str, Any],
    calibration_rgb: ByteArray | None = None,
) -> None:
    """Write a model file. `recipe` has at least `network`, `view` and `size_px`.

    With `calibration_rgb`, uint8 (image, h, w, 3), the ONNX graph is quantised to INT8.
    """
    network = copy.deepcopy(network).cpu().eval()
    # Kernels are stored as float16. The export uses the rounded values, so both engines have the same weights.
    weights = {key: value.half() if value.ndim > 1 else value for key, value in network.state_dict().items()}
    network.load_state_dict(weights)
    arrays = {key: value.contiguous().numpy() for key, value in weights.items()}
    graph = _export_onnx(network, *recipe["size_px"])
    if calibration_rgb is not None:
        graph = quantize_model(graph, calibration_rgb)
    write_model(path, name, terms, recipe, arrays, graph.SerializeToString())


def _export_onnx(network: SkyNetwork, width_px: int, height_px: int) -> onnx.ModelProto:
    example = torch.zeros(1, height_px, width_px, 3, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network, (example,), input_names=["rgb"], output_names=["sky_probability"], opset_version=18, verbose=False
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]  # stack traces, with the paths of the machine that trained it
    return model
