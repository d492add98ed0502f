import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphfix

from ...support import OPSETS, check, costly, error_of, exhaustively, export, fix, operators, parse, run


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


@costly
@given(transforms(), st.sampled_from(OPSETS), st.booleans())
def test_any_axes_lengths_and_norm(transform, opset, dynamic):
    function, shapes = transform
    inputs = [(torch.randn(shape), torch.randn(shape)) for shape in shapes]
    check(function, *inputs, opset=opset, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("n", [1, 400, 1009, 2048])
def test_error_does_not_grow_with_the_length(n, dynamic):
    check(lambda x: torch.view_as_real(torch.fft.fft(x)), torch.randn(3, n), dynamic=dynamic, tolerance=2e-6)


@pytest.mark.parametrize("bins", [5, 513, 1010])
def test_imaginary_parts_of_the_dc_and_nyquist_bins_are_ignored(bins):
    real, imag = torch.randn(2, bins), torch.randn(2, bins)
    imag[:, [0, -1]] = 1e20
    model = fix(export(lambda a, b: torch.fft.irfft(torch.complex(a, b)), real, imag))
    (result,) = run(model, real, imag)
    imag[:, [0, -1]] = 0
    assert error_of(result, torch.fft.irfft(torch.complex(real, imag))) < 1e-5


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


def both_ways(x):
    spectrum = torch.fft.rfft(x)
    mirrored = torch.fft.ifft(torch.complex(x, x.flip(0)), norm="ortho")
    return (
        torch.view_as_real(spectrum),
        torch.fft.irfft(spectrum.conj(), x.shape[-1]),
        torch.view_as_real(mirrored),
    )


def assert_as_exact_as(model, function, x, tolerance):
    for actual, expected in zip(run(model, x), function(x.double()), strict=True):
        assert error_of(actual, expected.to(x.dtype)) <= tolerance


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-11)])
@pytest.mark.parametrize("opset", [10, 18])
def test_one_dynamic_model_serves_every_length(opset, dtype, tolerance):
    model = fix(export(both_ways, torch.randn(2, 8, dtype=dtype), opset=opset))
    for n in (1, 2, 64, 257, 300, 1009, 2 * 131, 127 * 127, 3**9, 65_536, 100_003):
        assert_as_exact_as(model, both_ways, torch.randn(2, n, dtype=dtype), tolerance)


@pytest.mark.parametrize("n", [60_013, 65_536, exhaustively(100_003), 2**20])
@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
def test_long_static_transform_is_exact_and_small(name, n):
    def function(x):
        result = getattr(torch.fft, name)(x if name == "rfft" else torch.complex(x, -x.flip(0)), n)
        return (torch.view_as_real(result) if result.is_complex() else result,)

    x = torch.randn(n)
    model = fix(export(function, x, opset=11, dynamic=False))
    assert model.ByteSize() < 8e6 and not operators(model).keys() & {"If", "Loop"}
    assert_as_exact_as(model, function, x, 1e-5)


@costly
@given(
    st.sampled_from(["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]),
    st.lists(st.integers(100, 2500), min_size=2, max_size=2),
    st.none() | st.integers(100, 2500),
    st.integers(0, 2),
    st.sampled_from([None, "ortho", "forward"]),
    st.sampled_from(["real", "pair", "packed"]),
    st.booleans(),
)
def test_long_transform_along_any_axis(name, lengths, n, axis, norm, form, dynamic):
    def function(x):
        if form != "real" and name not in ("rfft", "ihfft"):
            x = (
                torch.complex(x, x * x)
                if form == "pair"
                else torch.view_as_complex(torch.stack([x, x * x], -1))
            )
        result = getattr(torch.fft, name)(x, n, axis, norm)
        return (torch.view_as_real(result.resolve_conj()) if result.is_complex() else result,)

    inputs = [torch.randn(length, 2, 3).movedim(0, axis).contiguous() for length in lengths]
    model = fix(export(function, inputs[0], opset=11, dynamic=dynamic))
    for x in inputs[: 1 + dynamic]:
        assert_as_exact_as(model, function, x, 1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("n", [8, 1024, 2 * 1009])
def test_dc_and_nyquist_bins_are_exactly_real(n, dynamic):
    x = torch.randn(3, n)
    (imag,) = run(fix(export(lambda x: torch.fft.rfft(x).imag, x, dynamic=dynamic)), x)
    assert not imag[:, [0, -1]].any()
