"""A pattern declines at a malformed node, which the checker then reports."""

import pytest

import graphfix

from ...support import parse


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Transpose <perm = [1, 0, 2]> (x) y = Transpose <perm = [0, 5, 1]> (a)",
        "a = Flatten (x) y = Transpose <perm = [7, 0]> (a)",
        'y = Einsum <equation = "ij->i"> (x)',
        "y = MaxPool <kernel_shape = [2], strides = [2, 2], ceil_mode = 1> (x)",
    ],
)
def test_patterns_decline(nodes):
    with pytest.raises(graphfix.GraphFixError, match="ONNX's full checker"):
        graphfix.fix(parse(f"g (float[2,3,4] x) => (float[?,?,?] y) {{ {nodes} }}"))
