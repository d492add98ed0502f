"""All that the engine knows of standard ONNX operators."""
