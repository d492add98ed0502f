"""Malformed standard nodes are not lowered, and the message names the argument."""

import pytest

import graphfix

from ...support import parse


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("MaxPool <kernel_shape = [2, 2]> (x)", "`kernel_shape` must have length 1"),
        ("AveragePool <kernel_shape = [2], strides = [0]> (x)", "`strides` must be at least 1"),
        ("AveragePool <kernel_shape = [2], pads = [1]> (x)", "`pads` must have length 2"),
        ("LpPool <kernel_shape = [2], p = 0> (x)", "`p` must be at least 1"),
        ("GatherElements (x, places)", "`indices` must have the rank of `x`"),
        ("GatherND (x, places)", "`indices` must not index more axes"),
        ("Trilu (places)", "`x` must have rank 2 or more"),
        ('Einsum <equation = "ijk->l"> (x)', "each letter of the result in `equation`"),
    ],
)
def test_a_misuse_is_refused_by_name(node, cause):
    model = parse(f"g (float[2,3,4] x, float[3] row, int64[4] places) => (float[?] y) {{ y = {node} }}", 21)
    with pytest.raises(graphfix.UnresolvedError, match=cause):
        graphfix.fix(model, lower=[node.split()[0]])
