"""The dialect and the habits of PyTorch's TorchScript exporter."""
