"""A module that tests a type by identity. It has a file to itself, since shadows go by module."""

import pytest
import torch

from graphfix import GraphFixWarning

from .support import check


def test_int_is_not_shadowed_if_another_path_would_notice():
    def scaled(x, kind=int):
        count = int(x.shape[0] * 1.5)
        if x.sum() > 0:
            return x * count
        return x * count * (2 if kind is int else 3) / len(x)

    with pytest.warns(GraphFixWarning, match=r"int\(\), taken from a dynamic size") as caught:
        check(scaled, torch.ones(3, 2), -torch.ones(3, 2), axes=[0], verify=False)
    assert len(caught) == 1
