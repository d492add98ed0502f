"""onnxruntime's attention operators."""
