"""Post-training INT8 quantisation of the default network's ONNX export."""
