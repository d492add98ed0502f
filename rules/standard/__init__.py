"""ONNX's own operators, for the opsets, types and runtimes that lack them."""
