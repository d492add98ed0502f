"""Tensors above a profile's greatest rank."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import graphfix

from ...support import assert_matches, exhaustively, operators
from .high_ranks import make_case
from .support import assert_same, greatest_rank, parse, profile, run


@pytest.mark.parametrize("seeds", [range(25), exhaustively(range(25, 1000))], ids=str)
def test_random_models_of_high_rank(tmp_path, seeds):
    for seed in seeds:
        model, feeds, _ = make_case(seed)
        rank = 4 + seed % 3 // 2
        fixed = graphfix.fix(model, target=profile(tmp_path, f"max_rank = {rank}"))
        assert greatest_rank(fixed) <= rank, seed
        for x in feeds:
            assert_same(fixed, model, 1e-4, x=x)


def windows(x):
    b, c, h, w = x.shape
    y = x.permute(0, 2, 3, 1).reshape(b, h // 2, 2, w // 2, 2, c).permute(0, 1, 3, 2, 4, 5).reshape(-1, 4, c)
    y = (y @ y.transpose(1, 2)).softmax(-1) @ y
    return y.view(b, h // 2, w // 2, 2, 2, c).permute(0, 5, 1, 3, 2, 4).reshape(b, c, h, w)


def grouped_attention(x):
    return functional.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True)


KERNEL = torch.randn(3, 2, 2, 3, 3, generator=torch.Generator().manual_seed(0))
PROGRAMS = {
    "windows": windows,
    "unshuffle": lambda x: functional.pixel_unshuffle(x, 2),
    "grouped attention": grouped_attention,
    "unfold": lambda x: x.unfold(2, 2, 2).unfold(3, 2, 1).amax((-1, -2)),
    "transform": lambda x: torch.fft.irfft2(torch.fft.rfft2(x).square(), s=x.shape[2:]),
    "3-D convolution": lambda x: functional.conv3d(x.unflatten(1, (2, 2)), KERNEL, padding=1).flatten(1, 2),
}


@pytest.mark.parametrize("dynamic", [True, exhaustively(False)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_what_rules_emit(tmp_path, name, dynamic):
    function, x = PROGRAMS[name], torch.randn(2, 4, 6, 8)
    axes = {"x": {0: "b", 2: "h", 3: "w"}} if dynamic else None
    target = profile(tmp_path, "max_rank = 4\ndynamic_control = false")
    model = graphfix.export(function, x, input_names=["x"], dynamic_axes=axes, target=target, verify=False)
    assert greatest_rank(model) == 4
    for other in [x, torch.randn(3, 4, 10, 4)][: 1 + dynamic]:
        assert_matches(model, function, other)


SHUFFLE = """(float[n,8,3,5] x) => (float[n,2,6,10] y) <int64[6] a = {0,2,2,2,3,5}, int64[4] b = {0,2,6,10}> {
    split = Reshape(x, a)
    moved = Transpose <perm = [0,1,4,2,5,3]> (split)
    y = Reshape(moved, b)
}"""


@pytest.mark.parametrize("limited", ['"Transpose"', '"Transpose", "Reshape"'])
def test_a_limit_on_the_ranks_of_some_operators(tmp_path, limited):
    model = parse(SHUFFLE)
    target = profile(tmp_path, f"[[limits]]\noperators = [{limited}]\nranks = [1, 2, 3, 4, 5]")
    fixed = graphfix.fix(model, target=target)
    assert [len(node.attribute[0].ints) for node in fixed.graph.node if node.op_type == "Transpose"] == [5]
    assert operators(fixed) == {"Reshape": 2, "Transpose": 1}
    for batch in (0, 3):
        assert_same(fixed, model, x=np.random.rand(batch, 8, 3, 5).astype("f"))


def test_a_large_weight_is_stored_with_axes_merged(tmp_path):
    weight = torch.randn(8, 8, 8, 8, 8, 8)
    function, x = lambda x: (x.view(8, 1, 8, 1, 8, 1) * weight).flatten(2), torch.randn(8, 64)
    model = graphfix.export(function, x, target=profile(tmp_path, "max_rank = 4"), verify=False)
    assert greatest_rank(model) <= 4
    assert_matches(model, function, x)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "(float[1,2,3,4,5] x) => (float[2,60] y) { y = Flatten <axis = 2> (x) }",
            "the input 'x' is float32",
        ),
        (
            "(float[2,3,4,5] x) => (float[1,2,3,4,5] y) <int64[1] a = {0}> { y = Unsqueeze(x, a) }",
            "the output 'y' is float32",
        ),
    ],
)
def test_an_input_or_output_of_too_high_a_rank_is_refused(tmp_path, text, message):
    with pytest.raises(graphfix.UnresolvedError, match=f"{message}.*no tensors above rank 4"):
        graphfix.fix(parse(text), target=profile(tmp_path, "max_rank = 4"))


def test_axes_that_are_known_only_at_run_time_are_refused(tmp_path):
    model = parse("""(float[2,3,4,5] x, int64[1] axes) => (float[a,b] y) <int64[1] a = {0}> {
        high = Unsqueeze(x, a)
        total = ReduceSum(high, axes)
        y = Flatten(total)
    }""")
    with pytest.raises(graphfix.UnresolvedError, match="its axes are known only at run time"):
        graphfix.fix(model, target=profile(tmp_path, "max_rank = 4"))
    kept = graphfix.fix(model, target=profile(tmp_path, "max_rank = 4"), keep=["ReduceSum", "Flatten"])
    assert run(kept, x=np.ones((2, 3, 4, 5), "f"), axes=np.array([2]))[0].tolist() == [[3.0] * 40]
