import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from ...support import OPSETS, check, fix, operators, parse, run


def pairs(low, high):
    return st.tuples(*[st.integers(low, high)] * 2)


@settings(max_examples=settings().max_examples // 8)
@given(st.data(), st.sampled_from(OPSETS), st.booleans(), st.sampled_from([(), (2,)]))
def test_fold_and_unfold(data, opset, dynamic, batch):
    geometry = [data.draw(pairs(*bounds)) for bounds in [(1, 4), (1, 2), (0, 2), (1, 5)]]
    images = [torch.randn(*batch, channels, *data.draw(pairs(7, 12))) for channels in (2, 3)]
    options = {"opset": opset, "dynamic": dynamic, "force": ["im2col", "col2im"]}
    check(lambda x: F.unfold(x, *geometry), *images, tolerance=0, **options)
    inputs = [(torch.randn_like(F.unfold(x, *geometry)), x) for x in images]
    check(lambda patches, x: F.fold(patches, x.shape[-2:], *geometry) + x, *inputs, **options)


@pytest.mark.parametrize("dynamic", [False, True])
def test_fold_of_many_layers_stays_small(dynamic):
    fixed = check(lambda x: F.fold(x, (1, 99), (1, 40)), torch.randn(2, 40, 60), opset=11, dynamic=dynamic)
    assert operators(fixed).total() < 50


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bool])
def test_fold_in_other_types(dtype):
    check(lambda x: F.fold(x, (4, 5), 2), (torch.rand(1, 8, 12) * 1.5).floor().to(dtype), opset=11)


def test_standard_col2im_of_volumes_with_uneven_pads():
    text = """g(float[1,24,36] x) => (float[1,2,4,5,6] y) <int64[3] s = {4,5,6}, int64[3] k = {2,3,2}> {
        y = Col2Im<pads=[1,0,0,0,2,1], strides=[1,2,2], dilations=[1,1,2]>(x, s, k) }"""
    x = torch.randn(1, 24, 36)
    expected = ReferenceEvaluator(parse(text, 18)).run(None, {"x": x.numpy()})
    torch.testing.assert_close(run(fix(parse(text, 13)), x), expected)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("opset", [10, 13])
def test_max_unpool_of_overlapping_windows(rank, opset):
    pool, unpool = (getattr(F, f"max_{kind}{rank}d") for kind in ("pool", "unpool"))
    shapes = [(2, 3, *[7] * rank), (1, 2, *[7] * rank)]
    inputs = [pool(torch.randn(shape), 3, 2, return_indices=True) for shape in shapes]
    size = [*shapes[0][2:]]  # PyTorch cannot trace its own check of a size that comes from a shape.
    check(lambda x, indices: unpool(x, indices, 3, 2, 0, size), *inputs, opset=opset, tolerance=0)


def test_channel_shuffle():
    check(lambda x: F.channel_shuffle(x, 3), torch.randn(2, 6, 2, 3), torch.randn(1, 12, 1, 2), opset=10)
