"""Tensors that share memory, as views, strides and writes in place show it. ONNX has only values."""
