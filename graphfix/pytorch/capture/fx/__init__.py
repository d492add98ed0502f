"""Graphs from torch.export and `make_fx`."""
