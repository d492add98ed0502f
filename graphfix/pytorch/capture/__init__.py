"""From a PyTorch model to an ONNX model with placeholders."""
