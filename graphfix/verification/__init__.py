"""Running a model in onnxruntime, and looking inside it. None of this needs PyTorch."""
