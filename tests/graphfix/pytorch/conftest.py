"""Switching off one of the two captures."""

from unittest import mock

import pytest

from graphfix.pytorch.capture import order


@pytest.fixture
def without_jit():
    missing = RuntimeError("TorchScript is gone")
    with (
        mock.patch("torch._C._create_graph_by_tracing", side_effect=missing, create=True),
        mock.patch("torch.jit.trace", side_effect=missing, create=True),
        mock.patch("torch.jit.script", side_effect=missing, create=True),
    ):
        yield


@pytest.fixture
def only_jit():
    with mock.patch.object(order, "best", lambda convert, first, *_: convert(first)):
        yield
