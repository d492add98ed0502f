"""The core operators through `export`: awkward values, other sizes, and the nodes that plain uses give."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import arange, randn, tensor, view_copy

import graphfix

from ..graphfix.pytorch.support import is_right, outputs_of
from ..support import operators

NAN, INF = float("nan"), float("inf")
TABLE = arange(12).view(3, 4)
LARGE = tensor([8897, 2**53 + 1, -(2**62) + 3, -7, -1, 0, 1, 3])
FLAGS = tensor([True, True, False, False])
FLOATS = tensor([0.0, -0.0, 1, -1.5, 1e-40, 1e-45, 3.4e38, -INF])


def exported(function, *inputs, opset=17, dynamic=True):
    names = [f"x{index}" for index in range(len(inputs))]
    axes = {name: list(range(x.ndim)) for name, x in zip(names, inputs, strict=True) if dynamic}
    return graphfix.export(function, inputs, input_names=names, dynamic_axes=axes, opset=opset, verify=False)


def assert_exact(model, function, *inputs):
    """Integers are equal, and floats are but for rounding."""
    expected = function(*inputs)
    expected = expected if isinstance(expected, tuple) else [expected]
    for actual, wanted in zip(outputs_of(model, *inputs), expected, strict=True):
        torch.testing.assert_close(
            torch.from_numpy(np.array(actual)), torch.as_tensor(wanted), equal_nan=True
        )


# A function, the inputs to trace it on, and others.
CASES = {
    "negative indices in two axes": (
        lambda x, y: x[arange(3), y],
        (TABLE, tensor([0, 1, 2])),
        (TABLE, tensor([-1, -1, -1])),
    ),
    "lists of negative indices": (lambda x: x[[0, -1], [-1, 0]], (TABLE,), (randn(5, 2).long(),)),
    "negative indices in one axis": (
        lambda x, y: (x[y], x[:, -2], x.take(y)),
        (TABLE, tensor([0])),
        (TABLE.T, tensor([-4, 3, -1])),
    ),
    "a mask of two axes behind a slice": (
        lambda x, mask: x[:, mask],
        (randn(2, 3, 4), TABLE > 4),
        (randn(5, 4, 3), TABLE.T % 3 == 0),
        (randn(1, 3, 4), TABLE < 0),
    ),
    "linspace": (lambda x: torch.linspace(0, 1, x.shape[0]), (randn(4),), (randn(1),), (randn(0),)),
    "a float bound on integers": (lambda x: 1 / x.clamp(min=1e-6), (arange(1, 4),), (tensor([0]),)),
    "one bound": (
        lambda x: (x.clamp(min=0), x.clamp(max=0), x.clamp(2, 1)),
        (randn(2),),
        (tensor([INF, -INF, NAN]),),
    ),
    "whole powers": (lambda x: (x**2, x**5, x**0, 3 ** (x % 50), x ** x.flip(0)), (arange(3),), (LARGE,)),
    "whole sums": (lambda x: (x.sum(), x.cumsum(0), x.prod(), x // 3, x % -5, x * x), (arange(3),), (LARGE,)),
    "whole extremes": (
        lambda x: (x.max(), *x.min(0), x.argmax(), torch.maximum(x, x + 1), x < x + 1, x.clamp(min=2**53)),
        (arange(3),),
        (LARGE,),
    ),
    "whole products": (
        lambda x: (torch.einsum("i->", x), torch.einsum("i,i", x, x), F.bilinear(x, x, torch.diag(x)[None])),
        (arange(3),),
        (LARGE,),
    ),
    "lerp": (
        lambda x, w: (x.lerp(w, w), x.lerp(w, 1), x.lerp(w, 0.25)),
        (randn(2), randn(2)),
        (tensor([1e9, INF, 3]), tensor([1, 0.75, 0.25])),
    ),
    "extremes of NaN": (
        lambda x: (x.amax(1), x.amin(), x.argmax(1), x.argmin(0, True), x.argmax()),
        (randn(2, 2),),
        (tensor([[INF, NAN, NAN], [1, -INF, 1], [0, 2, NAN]]),),
    ),
    "rounding integers": (lambda x: (x.floor(), x.ceil(), x.round(), x.trunc()), (arange(3),), (LARGE,)),
    "narrow from the end": (lambda x, y: x.narrow(0, y, 1), (randn(4), tensor(1)), (randn(5), tensor(-1))),
    "baddbmm without its addend": (
        lambda x, y: torch.baddbmm(x, y, y, beta=0),
        (randn(1, 2, 2), randn(1, 2, 2)),
        (torch.full((2, 3, 3), NAN), randn(2, 3, 3)),
    ),
    "bools": (
        lambda a, b: (
            torch.maximum(a, b),
            torch.minimum(a, b),
            a + b,
            a * b,
            a < b,
            a >= b,
            *a.max(0),
            a.sum(),
        ),
        (FLAGS[:2], FLAGS[2:]),
        (FLAGS, FLAGS.roll(1)),
    ),
    "an empty batch": (
        lambda x: (x.flatten(-2), x[..., 0].flatten(-2)),
        (randn(2, 2, 3, 4),),
        (randn(0, 2, 3, 4),),
        (randn(2, 2, 0, 5),),
    ),
    "squeeze": (
        lambda x: torch.squeeze_copy(x, (0, 2)).reshape(-1),
        (randn(1, 2, 1),),
        (randn(2, 1, 1),),
        (randn(2, 3, 4),),
    ),
    "the mean of an empty selection": (
        lambda x: (x[x > 0].mean(), x[2:].mean()),
        (randn(4).abs(),),
        (-torch.ones(2),),
    ),
    "arange": (
        lambda x: (
            arange(x.shape[0]),
            arange(x.shape[0], 0, -2),
            arange(0.5, x.shape[0], 0.3),
            arange(0.5, 5.2, 1.5, dtype=torch.int64),
        ),
        (randn(4),),
        (randn(3001),),
    ),
    "logsumexp": (
        lambda x: x.logsumexp(1),
        (randn(2, 3),),
        (tensor([[-INF, -INF], [INF, 1], [200, 201]]),),
        (randn(2, 0),),
    ),
    "one_hot": (lambda x: (F.one_hot(x), F.one_hot(x, 9)), (arange(3),), (tensor([7, 0]),)),
    "unique rows": (
        lambda x: x.unique(dim=0, return_inverse=True, return_counts=True),
        (TABLE,),
        (torch.randint(2, (40, 5)),),
    ),
    "where alone": (lambda x: torch.where(x > 4), (TABLE,), (TABLE.T,), (-TABLE,)),
    "the bits of floats": (
        lambda x: (view_copy(x, torch.int32), view_copy(x, torch.uint8), view_copy(x.double(), torch.int64)),
        (randn(3),),
        (FLOATS,),
    ),
    "floats of bits": (
        lambda x: (view_copy(x, torch.float32), view_copy(x, torch.int64)),
        (arange(2).int(),),
        (FLOATS.view(torch.int32),),
    ),
    "cross along the first axis of 3": (
        lambda x: torch.cross(x, x * x),
        (randn(2, 3),),
        (randn(3, 3),),
        (randn(3, 5),),
    ),
    "a Python bool": (torch.allclose, (TABLE, TABLE.clone()), (TABLE, TABLE + 1), (TABLE.T, TABLE.T)),
}


@pytest.mark.filterwarnings("ignore:Using torch.cross without")
@pytest.mark.parametrize("opset", [10, 11, 20])
@pytest.mark.parametrize("name", CASES)
def test_values_and_sizes_that_the_trace_did_not_see(name, opset):
    function, *trials = CASES[name]
    model = exported(function, *trials[0], opset=opset)
    for inputs in trials:
        assert_exact(model, function, *inputs)


def test_the_last_chunk_is_right_or_fails():
    def function(x):
        return x.chunk(3)[-1]

    model = exported(function, randn(6))
    assert [is_right(model, function, randn(length)) for length in (4, 5, 6, 9)][1:] == [True] * 3


PLAIN = {
    "Add": lambda x, i: x + 1,
    "ArgMax": lambda x, i: x.max(1).indices,
    "Cast": lambda x, i: x.long(),
    "Clip": lambda x, i: x.clamp(0, 6),
    "Concat": lambda x, i: torch.cat([x, x], 1),
    "Equal": lambda x, i: i == 1,
    "Floor": lambda x, i: x.floor(),
    "Gather": lambda x, i: x[:, i],
    "GatherElements": lambda x, i: x.gather(1, i),
    "LessOrEqual": lambda x, i: x <= 0,
    "Max": lambda x, i: x.clamp(min=1),
    "Pow": lambda x, i: x**3,
    "ReduceL2": lambda x, i: x.norm(dim=1),
    "ReduceMax": lambda x, i: x.max(),
    "ReduceMean": lambda x, i: x.mean(1),
    "ReduceSum": lambda x, i: x.sum(1),
    "Reshape": lambda x, i: x.view(-1, 2),
    "Slice": lambda x, i: x[:, 1:-1],
    "Tile": lambda x, i: x.repeat(2, 1),
    "Transpose": lambda x, i: x.t(),
    "Trilu": lambda x, i: x.triu(1),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_use_is_one_standard_node(name):
    is_guarded = name in ("ArgMax", "ReduceMax")  # Against an empty axis, if that is dynamic.
    model = exported(PLAIN[name], randn(3, 4), tensor([[0, 1]]), dynamic=not is_guarded)
    assert operators(model) == {name: 1}


def test_random_operators_have_their_distributions():
    def function(x):
        return (
            torch.empty_like(x).uniform_(2, 4),
            torch.empty_like(x).exponential_(2),
            torch.empty_like(x).geometric_(0.25),
            torch.empty_like(x).log_normal_(0, 0.5),
            torch.empty_like(x).cauchy_(3, 2),
            torch.randint_like(x, 3, 10),
            torch.multinomial(tensor([0.0, 1, 3]).expand(x.shape[0], 3), 1).float(),
            torch.multinomial(tensor([0.0, 1, 3]).expand(x.shape[0], 3), 2)[:, 1].float(),
            torch.randperm(x.shape[0]),
        )

    x = torch.zeros(20_000)
    *drawn, order = outputs_of(exported(function, x[:5]), x)
    assert sorted(order) == list(range(len(x))) != list(order)
    for actual, wanted in zip(drawn, function(x), strict=False):
        limits = wanted.quantile(tensor([0.1, 0.3, 0.5, 0.7, 0.9])).numpy()
        shares = [(np.asarray(y).reshape(-1, 1) <= limits).mean(0) for y in (actual, wanted)]
        np.testing.assert_allclose(*shares, atol=0.03)
