"""A mutable view of an ONNX model."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, NodeProto, helper, numpy_helper

from railsky.core.arrays import ByteArray, FloatArray


class Graph:
    def __init__(self, model: ModelProto) -> None:
        self._model, self.nodes = model, list(model.graph.node)
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        # The exporter deduplicates constants and omits zero biases. Give each convolution its own kernel and bias.
        for conv in self.find_nodes("Conv"):
            kernel, *bias = (self.constants[name] for name in conv.input[1:])
            own = {f"{conv.name}.kernel": kernel, f"{conv.name}.bias": sum(bias, np.zeros(len(kernel), np.float32))}
            self.constants |= own
            conv.input[1:] = own

    def find_nodes(self, kind: str) -> list[NodeProto]:
        """Return the nodes whose operator type is `kind`."""
        return [node for node in self.nodes if node.op_type == kind]

    def find_consumers(self, value: str) -> list[NodeProto]:
        """Return the nodes that have the tensor `value` as an input."""
        return [node for node in self.nodes if value in node.input]

    def make_node(self, kind: str, inputs: Sequence[str | np.ndarray], output: str, **attributes: Any) -> NodeProto:
        """Create a node without inserting it. Array inputs are registered as constants."""
        names = [value if isinstance(value, str) else f"{output}.{number}" for number, value in enumerate(inputs)]
        self.constants |= {name: x for name, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
        return helper.make_node(kind, names, [output], f"make_{output}", **attributes)

    def compute_activations(self, names: Sequence[str], calibration_rgb: ByteArray) -> Iterator[dict[str, FloatArray]]:
        """Yield the intermediate tensors `names` for each calibration image, without their batch axis."""
        model = self.build_model()
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        for image in calibration_rgb:
            yield {name: x[0] for name, x in zip(names, session.run(names, {"rgb": image[None]}), strict=True)}

    def build_model(self) -> ModelProto:
        """Build the ONNX model, without the nodes and constants that its output does not depend on."""
        graph, nodes = self._model.graph, list[NodeProto]()
        needed = {graph.output[0].name}
        for node in reversed(self.nodes):
            if needed & set(node.output):
                nodes.insert(0, node)
                needed.update(node.input)
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items() if name in needed]
        graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, constants)
        model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version)
        return onnx.shape_inference.infer_shapes(model)


def get_int_attributes(node: NodeProto) -> dict[str, Any]:
    """Return the integer-list attributes of `node`, which can be modified in place."""
    return {attribute.name: attribute.ints for attribute in node.attribute}
