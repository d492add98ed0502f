"""Transforms that take in what surrounds them: right, and without the work that nothing reads."""

import math

import numpy as np
import onnx
import pytest
import torch

import graphfix

from ... import spectral_layers as layers
from ...support import dynamo_export, exhaustively, export, fix, operators, run
from .programs import program


def assert_right(model, function, x, note=""):
    """Beside the input's scale, since what is left of a result may be nothing but rounding."""
    with torch.no_grad():
        expected = function(x)
    expected = expected if isinstance(expected, tuple) else (expected,)
    for actual, wanted in zip(run(model, x), expected, strict=True):
        assert actual.shape == wanted.shape, note
        scale = max(np.abs(wanted.numpy()).max(initial=0), 1)
        tolerance = 1e-5 if x.dtype == torch.float32 else 1e-10
        assert np.abs(actual - wanted.numpy()).max(initial=0) <= tolerance * scale, note


def check_program(seed, sizes):
    source, function, shape = program(seed)
    torch.manual_seed(seed)
    examples = []
    for _ in range(4):
        try:
            function(x := torch.randn(shape(), dtype=torch.float64))
        except (RuntimeError, IndexError):  # A slice has left nothing.
            continue
        examples.append(x)
    if not examples:
        pytest.skip("PyTorch takes none of the inputs")
    options = {} if sizes == "static" else {"dynamic_axes": {"x": [*range(examples[0].ndim)]}}
    options["lower"] = ["If", "Loop"] if sizes == "loop-free" else []
    model = graphfix.export(function, examples[0], opset=[11, 13, 18][seed % 3], verify=False, **options)
    for x in examples[: 1 if sizes == "static" else None]:
        assert_right(model, function, x, f"{source}\non {x.shape}")


def seeds(sizes, first, quick, all_):
    cases = [(sizes, seed) for seed in range(first, first + all_)]
    return [*cases[:quick], *(exhaustively(*case) for case in cases[quick:])]


@pytest.mark.parametrize(
    ("sizes", "seed"),
    [*seeds("static", 0, 20, 300), *seeds("loop-free", 300, 6, 100), *seeds("dynamic", 400, 1, 60)],
)
def test_random_surroundings(sizes, seed):
    check_program(seed, sizes)


def test_a_slice_that_is_read_both_whole_and_in_part():
    def function(x):
        spectrum = torch.fft.rfft(x).real
        low = spectrum[:, :8]
        return (low[:, 2:6] + spectrum[:, 10:14])[:, :2], low.sin()

    x = torch.randn(3, 128, generator=torch.Generator().manual_seed(0))
    assert_right(graphfix.export(function, x, verify=False), function, x)


def test_a_slice_that_leaves_no_bins():
    def function(x):
        return torch.view_as_real(torch.fft.rfft2(x)[:, 3:6, 2:5])

    model = graphfix.export(function, torch.randn(2, 8, 10), dynamic_axes={"x": [1, 2]}, verify=False)
    for sides in (8, 10), (2, 9), (7, 1), (1, 1):
        assert_right(model, function, torch.randn(2, *sides))


def largest_inner_tensor(model):
    """Its elements, among those that come of the input, but for the views and the bias at either end."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    sizes = {x.name: math.prod(d.dim_value for d in x.type.tensor_type.shape.dim) for x in graph.value_info}
    reached, ends = {graph.input[0].name}, {x.name for x in (*graph.input, *graph.output)}
    for node in graph.node:
        reached.update(node.output if reached.intersection(node.input) else ())
        if node.op_type in ("Reshape", "Add") and ends.intersection([node.input[0], *node.output]):
            sizes[node.input[0]] = sizes[node.output[0]] = 0
    return max(sizes.get(name, 0) for name in reached)


OPERATORS = [
    (layers.Operator1d, (2, 3, 1024)),
    (layers.Operator2d, (2, 3, 64, 50)),
    exhaustively(layers.Operator3d, (1, 3, 20, 24, 32)),
    (layers.CentredOperator, (2, 3, 63, 64)),
]


@pytest.mark.parametrize(("layer", "shape"), OPERATORS)
def test_an_operator_never_builds_the_whole_spectrum(layer, shape):
    layer, x = layer(3, 3), torch.randn(shape)
    model = graphfix.export(layer, x, opset=13, verify=False)
    assert_right(model, layer, x)
    assert largest_inner_tensor(model) < x.numel() / 4


@pytest.mark.parametrize(
    ("layer", "rank", "least"),
    [
        (layers.Operator2d, 2, 3),
        exhaustively(layers.Operator3d, 3, 3),
        exhaustively(layers.CentredOperator, 2, 6),
    ],
)
def test_a_dynamic_operator_needs_no_planner_and_its_corners_may_overlap(layer, rank, least):
    layer, axes = layer(3, 3), {"x": [0, *range(2, 2 + rank)]}
    model = graphfix.export(layer, torch.randn(2, 3, *[8] * rank), dynamic_axes=axes, verify=False)
    assert not operators(model).keys() & {"If", "Loop"}
    for height in (least, least + 1, least + 2, 40):
        assert_right(model, layer, torch.randn(1, 3, *[height] * (rank - 1), height + 1))


@pytest.mark.parametrize(
    ("layer", "shape", "transposes"),
    [
        (layers.TokenMixing(), (2, 9, 256), 2),
        (layers.GlobalFilter(6, 7, 4), (2, 6, 7, 4), 0),
        (layers.LongConvolution(3, 300), (2, 3, 300), 2),
        (layers.FourierUnit(3).eval(), (2, 3, 10, 9), 0),
        (layers.AdaptiveOperator(8, 2, 0.5), (2, 12, 12, 8), 1),
    ],
)
def test_published_layers(layer, shape, transposes):
    model = graphfix.export(layer, x := torch.randn(shape), verify=False)
    assert_right(model, layer, x)
    assert operators(model)["Transpose"] <= transposes


def test_a_filtered_spectrum_stays_in_the_order_of_the_stages():
    layer, x = layers.LongConvolution(2, 512), torch.randn(3, 2, 512)
    fused, plain = (operators(graphfix.export(layer, x, verify=False, fold=fold)) for fold in (True, False))
    assert (fused["Gather"], fused["Transpose"]) == (1, 2) and plain["Transpose"] > 2


def test_a_filter_may_be_one_number_at_run_time():
    def function(x, gain):
        return torch.fft.irfft(torch.fft.rfft(x) * gain)

    x, gain = torch.randn(3, 1024), torch.randn(513)
    model = graphfix.export(function, (x, gain), dynamic_axes={"gain": [0]}, verify=False)
    for given in gain, gain[:1]:
        np.testing.assert_allclose(run(model, x, given)[0], function(x, given), atol=1e-4)


@pytest.mark.parametrize("read", [lambda z: z, lambda z: z[:, 3:], lambda z: z.abs()])
def test_a_spectrum_that_is_read_twice_is_computed_once(read):
    def once(x):
        return read(torch.fft.rfft(x))

    def twice(x):
        z = torch.fft.rfft(x)
        return read(z), z[:, :4]

    x = torch.randn(3, 1024)
    counts = [operators(graphfix.export(f, x))["MatMul"] for f in (once, twice)]
    assert counts[0] == counts[1]


def test_ignored_imaginary_parts_stay_ignored_in_a_block():
    def function(x):
        z = torch.zeros(2, 9, dtype=torch.cfloat)
        z[:, :2], z[:, -2:] = torch.complex(x[:, :2], x[:, 2:4]), torch.complex(x[:, 4:6], x[:, 6:])
        return torch.fft.irfft(z)

    x, loud = torch.randn(2, 8), torch.zeros(8)
    loud[[2, 7]] = 1e20
    model = graphfix.export(function, x)
    np.testing.assert_array_equal(run(model, x + loud)[0], run(model, x)[0])


def corners_by_real_views(x):
    """PyTorch's own exporters cannot assign to a complex tensor."""
    z = torch.view_as_real(torch.fft.rfft2(x))
    kept = torch.zeros(*x.shape[:-1], x.shape[-1] // 2 + 1, 2)
    kept[:, :, :3, :2] = z[:, :, :3, :2] * 2
    kept[:, :, -3:, :2] = z[:, :, -3:, :2].flip(1)
    return torch.fft.irfft2(torch.view_as_complex(kept), s=x.shape[2:])


@pytest.mark.parametrize("dynamic", [False, exhaustively([0, 2, 3])])
def test_a_file_with_placeholders_is_pruned(dynamic):
    x = torch.randn(2, 3, 48, 40)
    model = fix(export(corners_by_real_views, x, dynamic=dynamic, opset=13))
    assert not operators(model).keys() & {"ScatterND", "If", "Loop"}
    for example in [x, torch.randn(1, 3, 4, 3), torch.randn(1, 3, 2, 2)] if dynamic else [x]:
        assert_right(model, corners_by_real_views, example)


@pytest.mark.exhaustive
def test_the_dynamo_exporters_graphs_are_pruned():
    x = torch.randn(2, 3, 48, 40)
    model = fix(dynamo_export(corners_by_real_views, x), lower=["DFT"])
    assert_right(model, corners_by_real_views, x)
    assert largest_inner_tensor(model) < x.numel() / 4
    layer, x = layers.LongConvolution(3, 512), torch.randn(2, 3, 512)
    model = fix(dynamo_export(layer, x), lower=["DFT"])
    assert_right(model, layer, x)
    assert operators(model)["Transpose"] == 2 and not operators(model)["Pad"]


def test_constant_factors_go_into_the_matrices():
    def function(x):
        return torch.fft.irfft2(torch.fft.rfft2(x * 3) / 7) * 0.5

    model = graphfix.export(function, x := torch.randn(2, 6, 8), verify=False)
    assert_right(model, function, x)
    assert operators(model).keys() == {"MatMul", "Reshape"}
