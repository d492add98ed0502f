import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphfix

from ..support import OPSETS, check, error_of, export, fix, operators, parse, run


@st.composite
def transforms(draw):
    rank = draw(st.integers(1, 4))
    shapes = [draw(st.tuples(*[st.integers(2, 12)] * rank)) for _ in range(2)]
    dim = draw(st.lists(st.integers(-rank, rank - 1), min_size=1, unique_by=lambda axis: axis % rank))
    s = draw(st.none() | st.tuples(*[st.integers(1, 15) | st.just(-1)] * len(dim)))
    name = draw(st.sampled_from(["fftn", "ifftn", "rfftn", "irfftn"]))
    norm = draw(st.sampled_from([None, "backward", "ortho", "forward"]))
    is_complex = name != "rfftn" and draw(st.booleans())

    def function(a, b):
        result = getattr(torch.fft, name)(torch.complex(a, b) if is_complex else a + b, s, dim, norm)
        return torch.view_as_real(result) if result.is_complex() else result

    return function, shapes


@given(transforms(), st.sampled_from(OPSETS), st.booleans())
def test_any_axes_lengths_and_norm(transform, opset, dynamic):
    function, shapes = transform
    inputs = [(torch.randn(shape), torch.randn(shape)) for shape in shapes]
    check(function, *inputs, opset=opset, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("n", [1, 400, 1009, 2048])
def test_error_does_not_grow_with_the_length(n, dynamic):
    check(lambda x: torch.view_as_real(torch.fft.fft(x)), torch.randn(3, n), dynamic=dynamic, tolerance=2e-6)


def test_imaginary_parts_of_the_dc_and_nyquist_bins_are_ignored():
    real, imag = torch.randn(2, 5), torch.randn(2, 5)
    imag[:, [0, -1]] = 1e20
    check(lambda a, b: torch.fft.irfft(torch.complex(a, b)), (real, imag))


def test_integers_are_transformed_as_float32():
    check(lambda x: torch.fft.rfft(x).real, torch.randint(-9, 9, (3, 8)), opset=10)


def test_float16_is_transformed_in_float32():
    x = torch.full((1, 4096), 100.0)
    model = export(lambda x: torch.fft.irfft(torch.fft.rfft(x, norm="forward"), norm="forward"), x)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = 10
    assert error_of(run(fix(model), x.half())[0], x.half()) < 1e-3


def test_complex_output_has_a_last_axis_of_two():
    model = parse("g (float[a,b] x) => (complex64[a,c] y) { y = org.pytorch.aten.fft_rfft(x) }")
    x = torch.randn(2, 9)
    (result,) = run(fix(model), x)
    assert error_of(result, torch.view_as_real(torch.fft.rfft(x))) < 1e-5


def test_abs_neither_overflows_nor_vanishes():
    x = torch.tensor([3e30, 3e-30, 0, np.inf, 1])
    (result,) = run(fix(export(lambda x: torch.complex(x, x).abs(), x)), x)
    np.testing.assert_allclose(result, torch.complex(x, x).abs(), rtol=1e-6)


def test_equal_transforms_share_their_matrices():
    def twice(x):
        for _ in range(2):
            x = torch.fft.irfft2(torch.fft.rfft2(x), s=x.shape[-2:]).relu()
        return x

    def once(x):
        return torch.fft.irfft2(torch.fft.rfft2(x), s=x.shape[-2:]).relu()

    counts = [operators(check(f, torch.randn(2, 6, 8), torch.randn(1, 7, 5))) for f in (once, twice)]
    assert counts[0]["Cos"] == counts[1]["Cos"] > 0


def test_a_norm_that_does_not_exist_is_refused():
    model = export(lambda x: torch.fft.fft(x, norm="ortho").real, torch.randn(4))
    next(a for node in model.graph.node for a in node.attribute if a.s == b"ortho").s = b"sideways"
    with pytest.raises(graphfix.UnresolvedError, match=r"`norm` must be .*'sideways'"):
        graphfix.fix(model)
