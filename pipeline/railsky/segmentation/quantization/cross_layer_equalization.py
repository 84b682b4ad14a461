"""Cross-layer equalisation of the ranges of channels that share one quantisation scale.

A channel is scaled up in the kernels that produce it and down in those that consume it, so the output is unchanged.
"""

import numpy as np

from railsky.core.arrays import ByteArray
from railsky.segmentation.quantization.graph import Graph

# Operators with f(s x) = s f(x) for a positive scale s per channel.
_HOMOGENEOUS_OPS = ("Relu", "Add", "Resize", "ReduceMean", "Reshape", "Gather")
_EXPONENT = 0.7  # full equalisation (1) would make the consuming kernels equally uneven
_MIN_RELATIVE_RANGE = 0.02


def equalize_channels(graph: Graph, calibration_rgb: ByteArray) -> None:
    """Rescale the kernels of `graph` in place, by the channel ranges on `calibration_rgb` (image, h, w, 3)."""
    groups, convs, constants = _find_scale_groups(graph), graph.find_nodes("Conv"), graph.constants
    read = sorted({conv.input[0] for conv in convs})
    peaks = [
        {name: np.abs(x).max(axis=(1, 2)) for name, x in one.items()}
        for one in graph.compute_activations(read, calibration_rgb)
    ]
    for group in groups:
        ranges = [np.mean([peak[name] for peak in peaks], axis=0) for name in group.intersection(read)]
        relative_range = np.max(ranges, axis=0) / np.max(ranges, initial=1e-9)
        gain = np.maximum(relative_range, _MIN_RELATIVE_RANGE)[:, None, None, None] ** -_EXPONENT
        for conv in convs:
            source, kernel, bias = conv.input
            if conv.output[0] in group:
                constants[kernel], constants[bias] = constants[kernel] * gain, constants[bias] * gain.ravel()
            if source in group:
                depthwise = constants[kernel].shape[1] == 1
                constants[kernel] = constants[kernel] / (gain if depthwise else gain.swapaxes(0, 1))


def _find_scale_groups(graph: Graph) -> list[set[str]]:
    """Return the sets of tensors that must be scaled together and that only convolutions produce and consume."""
    groups = [{conv.output[0]} for conv in graph.find_nodes("Conv")]
    for node in graph.nodes:
        inputs = set(node.input) - {"", *graph.constants}
        joined = [group for group in groups if group & inputs]
        groups = [group for group in groups if node.op_type == "Conv" or group not in joined]
        if node.op_type in _HOMOGENEOUS_OPS and inputs <= (group := set(node.output).union(*joined)):
            groups.append(group)
    return groups
