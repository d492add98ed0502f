"""Shortcuts that other libraries choose by a size, to the same result. A trace goes without them."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from unittest import mock

import torch


@contextmanager
def without_shortcuts() -> Iterator[None]:
    with _one_attention(), _plain_einsum():
        yield


def _one_attention() -> AbstractContextManager[object]:
    """transformers has a shortcut for one query, which would be an If in each layer. Compilers skip it."""
    module = sys.modules.get("transformers.integrations.sdpa_attention")
    if not hasattr(module, "pack_gqa"):
        return nullcontext()
    return mock.patch.object(module, "is_torchdynamo_compiling", lambda: True, create=True)


def _plain_einsum() -> AbstractContextManager[object]:
    """tensorly can look up the order of an einsum by the operands' sizes, which would freeze them all."""
    module = sys.modules.get("tensorly.backend.pytorch_backend")
    if module is None:
        return nullcontext()
    return mock.patch.object(module.PyTorchBackend, "einsum", staticmethod(torch.einsum))
