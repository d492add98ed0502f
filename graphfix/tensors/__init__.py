"""Tensor arithmetic over the builder. `graphfix.language` exports the public part."""
