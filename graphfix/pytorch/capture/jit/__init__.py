"""Capturing by PyTorch's JIT tracer, which also takes in TorchScript."""
