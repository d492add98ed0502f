"""Comparing what onnxruntime computes with what PyTorch does."""
