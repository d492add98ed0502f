"""Inferred sizes get folded into the model, so a wrong one is a wrong number."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import graphfix

from ...support import check, dims, export, fix, operators, parse, run

STEPS = {
    "conv": lambda x: F.conv2d(x[:, :1], torch.ones(2, 1, 3, 2), None, (2, 1), (2, 1), (2, 1)),
    "transposed conv": lambda x: F.conv_transpose2d(x[:, :1], torch.ones(1, 2, 3, 3), None, 2, 1, (1, 0)),
    "pool": lambda x: F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2),
    "pool, rounding up": lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
    "pad": lambda x: F.pad(x, (1, x.shape[2], 0, 2)),
    "slice": lambda x: torch.cat([x[:, :, 1:-1:2], x[:, :, -3:], x[:, :, : x.shape[3]]], 2),
    "flip": lambda x: x.flip(2),
    "reshape": lambda x: x.reshape(x.shape[0], 1, -1, x.shape[2]),
    "flatten": lambda x: x.flatten(1, 2)[:, None],
    "repeat": lambda x: x.repeat(1, 1, 2, 1).transpose(2, 3),
    "expand": lambda x: x.mean(3, keepdim=True).expand(-1, -1, -1, x.shape[2] // 2 + 1),
    "resize": lambda x: F.interpolate(x, scale_factor=(2, 1.7)),
    "broadcast": lambda x: x[:, :, :1, :1] + torch.arange(x.shape[3] + 2)[:, None] + torch.ones(x.shape[2]),
    "matmul": lambda x: x @ x.transpose(2, 3),
}


@given(
    st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4),
    st.sampled_from([11, 13, 18]),
    st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(3, 9), st.integers(3, 9)),
    st.booleans(),
)
def test_folded_sizes_are_those_of_the_run(steps, opset, shape, pinned):
    def function(x):
        seen = []
        for step in steps:
            x = STEPS[step](x)
            seen += [x.shape[axis] for axis in range(4)]
        return torch.stack(seen), torch.rot90(x, 2, (2, 3))

    model = export(function, torch.ones(1, 2, 6, 7), opset=opset)
    fixed = graphfix.fix(model, input_shapes={"x0": shape} if pinned else None)
    unfolded = graphfix.fix(model, fold=False)
    # Left on, the optimiser of onnxruntime folds a wrong size after a pool that rounds up.
    results = [run(each, torch.ones(shape), optimise=False) for each in (fixed, unfolded)]
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_axes_of_one_name_are_not_taken_to_be_equal():
    model = parse("""g (float[n,n] x) => (int64[1] y) {
        h = Shape<end=1>(x)  w = Shape<start=1>(x)  y = Sub(h, w) }""")
    assert run(fix(model), np.ones((5, 3), np.float32))[0] == 2


def test_stale_value_info_is_not_believed():
    model = parse("""g (float[n] x) => (int64[1] y, float[4] z) <float[4] r> {
        r = Relu(x)  y = Shape(r)  z = Neg(r) }""")
    fixed = fix(model)
    assert run(fixed, np.ones(7, np.float32))[0] == 7
    assert dims(fixed.graph.output[1]) == ["n"] and not fixed.graph.value_info


@pytest.mark.parametrize("dynamic", [False, True])
def test_unknown_rank_is_lawful_until_a_rule_needs_it(dynamic):
    x = torch.randn(1, 4, 6)
    harmless = export(lambda x: torch.rot90(x).sum() * x.squeeze(0), x, dynamic=dynamic)
    assert operators(fix(harmless))["If"] == dynamic
    needed = export(lambda x: torch.fft.fft(x.squeeze(0)).real, x)
    with pytest.raises(graphfix.UnresolvedError, match=r"rank of .* is not known.*`input_shapes`"):
        graphfix.fix(needed)
    assert dims(fix(needed, input_shapes={"x0": (1, None, None)}).graph.output[0]) == ["x0_1", "x0_2"]


def test_output_shapes_are_true_and_keep_the_users_names():
    axes = {"x0": {0: "batch", 1: "time"}, "y": {1: "frames"}}
    model = export(
        lambda x: torch.fft.rfft(x.unfold(1, 8, 4)).real,
        torch.randn(2, 40),
        output_names=["y"],
        dynamic_axes=axes,
    )
    assert dims(fix(model).graph.output[0]) == ["batch", "frames", 5]
    assert dims(fix(model, input_shapes={"x0": (3, 16)}).graph.output[0]) == [3, 3, 5]


@pytest.mark.parametrize(
    "node",
    [
        "s = Constant<value_floats=[0.7]>() r = Resize<axes=[2]>(x, , s)",
        "w = Constant<value=float[1,1,3] {1,1,1}>() "
        'r = ConvTranspose<auto_pad="SAME_UPPER", strides=[2], output_padding=[1]>(x, w)',
        'r = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[2], dilations=[3]>(x)',
        "a = Constant<value_ints=[-1]>() b = Constant<value_ints=[9223372036854775807]>() "
        "r = Slice(x, a, b, a, a)",
    ],
)
def test_sizes_that_runtimes_compute_their_own_way_are_not_folded_wrongly(node):
    model, x = (
        parse(f"g (float[1,1,10] x) => (int64[3] y) {{ {node} y = Shape(r) }}", 18),
        np.ones((1, 1, 10), "f"),
    )
    np.testing.assert_array_equal(run(fix(model), x, optimise=False), run(model, x, optimise=False))


@pytest.mark.parametrize("opset", [11, 13])
def test_a_merged_shape_keeps_a_length_that_onnx_can_infer(opset):
    def function(x):
        return F.interpolate(x, size=torch.fft.rfft2(x).abs().shape[2:], mode="bilinear")

    check(function, torch.randn(1, 2, 6, 8), torch.randn(2, 1, 5, 11), opset=opset)
