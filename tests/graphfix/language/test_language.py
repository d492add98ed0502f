"""The tensor language, against PyTorch and NumPy: the same body on constants, static and dynamic sizes."""

import operator

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import graphfix
from graphfix.language import (
    Complex,
    Tensor,
    arange,
    cached,
    cat,
    cond,
    full,
    loop,
    maximum,
    minimum,
    op,
    rule,
    scan,
    stack,
    surely,
    tensor,
    where,
)

from ...support import dims, error_of, fix, operators, parse, run

MODES = ["constant", "static", "dynamic"]


def build(body, arrays, opset=17, mode="dynamic", outputs=1):
    """A model of one node whose rule is `body`, and the inputs to run it on."""
    names = [f"x{index}" for index in range(len(arrays))]
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if mode == "dynamic" else x.shape
        )
        for name, x in zip(names, arrays, strict=True)
    ]
    constants = list(map(onnx.numpy_helper.from_array, arrays, names))
    node = helper.make_node("Body", names, [f"y{index}" for index in range(outputs)], name="/body")
    results = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = helper.make_graph(
        [node], "g", *(([], results, constants) if mode == "constant" else (inputs, results))
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    return fix(model, rules=rule("Body")(lambda *xs: body(*xs))), [] if mode == "constant" else arrays


def compute(body, *arrays, **options):
    model, inputs = build(body, list(map(np.asarray, arrays)), **options)
    return run(model, *inputs)[0]


X = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4) * 0.75
SAME_IN_PYTORCH = {
    "arithmetic": lambda x: (1 - x) * 2 / (abs(x) + 1) + -(x**2) + 2**x,
    "floor division": lambda x: x // 2 + x % -2 + 7 // (x + 0.1),
    "comparisons": lambda x: ((x <= 0) ^ (x >= 3)) | ((x == 1.5) & (x != 0)) | ~(x > -5) | (x < -8),
    "matmul": lambda x: x @ x.transpose(1, 2),
    "indexing": lambda x: x[-1, None, 1:, ..., -3:-1],
    "run-time index": lambda x: x[:, x.shape[0], : x.shape[1] : 2],
    "narrow from the end": lambda x: x.narrow(2, -2, 2) + (x > 0).sum(),
    "reshape": lambda x: x.reshape(x.shape[0], -1, 2),
    "flatten": lambda x: x.flatten(0, 1).permute(1, 0).unsqueeze(-1).squeeze(2),
    "moveaxis": lambda x: x.moveaxis(0, -1).flip(1).narrow(0, 1, 2),
    "expand": lambda x: x[:, :1].expand(2, x.shape[2], 4),
    "reductions": lambda x: x.sum(-1) + x.amax(2) * x.amin(0, keepdim=True).mean() + x.sum(),
}
SAME_IN_NUMPY = {
    "pad": (
        lambda x: x.pad(-1, 1, x.shape[0], 0.5),
        np.pad(X, [(0, 0), (0, 0), (1, 2)], constant_values=0.5),
    ),
    "pad integers": (
        lambda x: x.to(np.int64).pad(0, 1, 0),
        np.pad(X.astype(np.int64), [(1, 0), (0, 0), (0, 0)]),
    ),
    "reverse": (lambda x: x[::-1, :, 2::-2], X[::-1, :, 2::-2]),
    "take": (lambda x: x.take(arange(x.shape[0])[:, None] + arange(2), -1), X[..., [[0, 1], [1, 2]]]),
    "join": (
        lambda x: stack([cat([x, x], -1), full([2, 3, 8], 1)], 1),
        np.stack([np.tile(X, 2), np.ones((2, 3, 8), "f")], 1),
    ),
    "clamp": (lambda x: minimum(maximum(x, -1), x.shape[0]), X.clip(-1, 2)),
    "clamp integers": (lambda x: minimum(maximum(arange(x.shape[2]), 1), 2), np.array([1, 1, 2, 2])),
    "where of bool": (lambda x: where(x > 0, x > 3, x < -3), np.where(X > 0, X > 3, X < -3)),
    "negative sizes": (lambda x: tensor([(x.shape[0] - 9) // 2, (x.shape[0] - 9) % 4]), np.array([-4, 1])),
    "list of scalars": (lambda x: tensor([x[0, 0, 1], 0.5, x.shape[0]]), np.float32([-8.25, 0.5, 2])),
    "empty": (lambda x: x[:0].reshape(4, 0), np.zeros((4, 0), "f")),
    "op with keywords": (lambda x: op.Clip(op.Unsqueeze(x, axes=[-1]), max=2), X[..., None].clip(None, 2)),
    "op with two outputs": (lambda x: op.Split(x, [1, 3], axis=-1, outputs=2)[1], X[..., 1:]),
    "softmax": (lambda x: op.Softmax(x), torch.tensor(X).softmax(-1).numpy()),
    "float range": (lambda x: op.Range(x[0, 0, 0], 0, 2), np.arange(-9, 0, 2, dtype="f")),
    "complex": (
        lambda x: (2j / (Complex(x, x[0] + 1) * (1 - 2j) + x).conj() - 1).packed(0),
        (lambda z: np.stack([z.real, z.imag]))(2j / ((X + 1j * (X[0] + 1)) * (1 - 2j) + X).conj() - 1),
    ),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("opset", [10, 11, 13, 18, 28])
@pytest.mark.parametrize("name", [*SAME_IN_PYTORCH, *SAME_IN_NUMPY])
def test_one_body_serves_every_opset_and_kind_of_shape(name, opset, mode):
    body, expected = SAME_IN_NUMPY.get(name) or (
        SAME_IN_PYTORCH[name],
        SAME_IN_PYTORCH[name](torch.tensor(X)),
    )
    assert error_of(compute(body, X, opset=opset, mode=mode), expected) < 1e-6


@st.composite
def operands(draw):
    dtype = draw(st.sampled_from([np.uint8, np.int32, np.int64, np.float16, np.float32, np.float64]))
    return np.full(draw(st.sampled_from([(), (2,)])), 3, dtype)


@given(
    operands(),
    operands() | st.sampled_from([True, 2, 2.5]),
    st.sampled_from([operator.mul, operator.truediv]),
)
def test_promotion_is_pytorchs(a, b, function):
    is_array = isinstance(b, np.ndarray)
    expected = function(torch.tensor(a), torch.tensor(b) if is_array else b)
    actual = compute(function, a, b) if is_array else compute(lambda x: function(x, b), a)
    assert error_of(actual, expected) < 1e-3


def test_comparisons_with_nan_at_opset_10():
    x = np.array([np.nan, 1, np.inf], np.float32)
    result = compute(lambda x: stack([x == x, x <= 1, x >= 1, x != x]), x, opset=10)
    np.testing.assert_array_equal(result, [x == x, x <= 1, x >= 1, x != x])


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rows", [1, 3])
def test_cond(rows, mode, opset):
    def body(x):
        z, n = cond(x.shape[0] > 2, lambda: (Complex(x, x), 1), lambda: (x * 2, x.shape[1]))
        return Complex.of(z).packed() * n

    x = np.ones((rows, 2), np.float32)
    model, inputs = build(body, [x], opset, mode)
    assert operators(model)["If"] == (mode == "dynamic")
    np.testing.assert_array_equal(
        run(model, *inputs)[0], np.broadcast_to([1, 1] if rows > 2 else [4, 0], (rows, 2, 2))
    )


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("length", [0, 3, 40])
def test_loop_with_growing_and_complex_state(length, mode, opset):
    def body(x):
        def step(i, state):
            sums, z = state
            return cat([sums, sums[-1:] + x[i]]), Complex.of(z) * 1j

        sums, z = loop(x.shape[0], step, (tensor([0.0]), tensor([1.0])))
        return cat([sums, Complex.of(z).packed()[0]])

    x = np.arange(length, dtype=np.float32)
    model, inputs = build(body, [x], opset, mode)
    assert operators(model)["Loop"] == (mode == "dynamic" or length > 16)
    turned = 1j**length
    np.testing.assert_allclose(run(model, *inputs)[0], [0, *x.cumsum(), turned.real, turned.imag], atol=1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("start", "expected"), [(1, 128), (500, 500), (0.001, 1.024)])
def test_loop_until(start, expected, mode):
    result = compute(
        lambda x: loop(10, lambda i, x: x * 2, x, until=lambda x: x > 100), np.float32(start), mode=mode
    )
    assert result == pytest.approx(expected)


def test_sizes_are_compared_symbolically():
    def body(x):
        n = x.shape[0]
        assert surely(cat([x, x]).shape[0] // 2 == n) and surely(n + 1 > 0)
        assert not surely(n == x.shape[1]) and not surely(n != x.shape[1])
        return x + 1

    assert compute(body, np.zeros((2, 2), np.float32)).all()


def test_branching_on_a_run_time_value_is_refused():
    with pytest.raises(graphfix.UnresolvedError, match="known only at run time"):
        compute(lambda x: x if x.shape[0] > 1 else -x, X)


@pytest.mark.parametrize(
    ("body", "opset", "least"),
    [
        (lambda x: op.Unique(x), 10, 11),
        (lambda x: op.ImageDecoder(x.to(np.uint8).flatten()), 13, 20),
    ],
)
def test_refusal_names_the_least_opset(body, opset, least):
    with pytest.raises(graphfix.UnresolvedError, match=f"at opset {least} or later"):
        compute(body, X, opset=opset)


def test_a_rule_may_emit_an_operator_that_another_rule_lowers():
    theta = np.random.default_rng(0).normal(size=(1, 2, 3)).astype(np.float32)
    old, new = (
        compute(lambda t: op.AffineGrid(t, [1, 1, 3, 4]), theta, opset=opset, mode="static")
        for opset in (10, 20)
    )
    assert error_of(old, new) < 1e-6


def test_new_nodes_are_named_under_the_old():
    model, _ = build(lambda x: (x + 1) * (x + 2), [X])
    assert [node.name for node in model.graph.node] == ["/body/Add", "/body/Add_1", "/body/Mul"]


def test_large_constant_of_a_rule_is_left_to_run_time():
    model, _ = build(lambda x: x.sum() * (arange(3000)[:, None] * arange(3000)), [X])
    assert model.ByteSize() < 100_000


def test_tensors_outside_a_rule():
    with pytest.raises(graphfix.RuleError, match="only while a rule runs"):
        tensor(1)
    assert Tensor.__hash__ is None


def test_cached_shares_control_flow_within_its_scope():
    @cached
    def table(n):
        return loop(n, lambda i, total: total + i, tensor(0))

    def body(x):
        n = x.shape[2]
        return cond(n > 1, lambda: table(n), lambda: n) + table(n) + cond(n > 2, lambda: table(n), lambda: n)

    model, inputs = build(body, [X])
    assert operators(model)["Loop"] == 2 and run(model, *inputs)[0] == 18


@pytest.mark.parametrize("opset", [11, 17])
def test_expanding_an_axis_of_one_to_nothing(opset):
    @rule("acme::Empty")
    def empty(x: Tensor) -> Tensor:
        return -(-x).expand(1, 0, 3)

    model = fix(parse("g (float[n,1,3] x) => (float[a,b,c] y) { y = acme.Empty(x) }", opset), rules=empty)
    assert run(model, np.ones((2, 1, 3), np.float32))[0].shape == (2, 0, 3)


@pytest.mark.parametrize("target", [None, "opencv"])
def test_a_scan_of_a_static_length(target):
    @rule("acme::Running")
    def running(x: Tensor) -> Tensor:
        return scan(x.shape[0], lambda i, total: (total + x[i], total + x[i]), x[0] * 0)[1]

    model = parse("g (float[5,2] x) => (y) { y = acme.Running(x) }")
    fixed, x = graphfix.fix(model, rules=[running], target=target), np.arange(10.0, dtype="f4").reshape(5, 2)
    assert dims(fixed.graph.output[0]) == [5, 2] and ("Loop" in operators(fixed)) == (target is None)
    np.testing.assert_array_equal(run(fixed, x)[0], x.cumsum(0))
