import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from ...support import check, error_of, export, fix, operators, parse, run, script
from .detection import custom

UPSAMPLES = [f"upsample_{kind}" for kind in ("nearest1d", "nearest2d", "nearest3d", "linear1d")]
UPSAMPLES += [f"upsample_{kind}" for kind in ("bilinear2d", "bicubic2d", "trilinear3d")]
PADDINGS = ["zeros", "border", "reflection"]
GRID_MODES = [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")]


def sizes(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


@settings(max_examples=settings().max_examples // 4)
@given(st.data(), st.sampled_from(GRID_MODES), st.sampled_from(PADDINGS), st.booleans(), st.booleans())
def test_grid_sample(data, kind, padding, aligned, dynamic):
    (rank, mode), opset = kind, data.draw(st.sampled_from([10, 11, 16, 20]))
    dtype = data.draw(st.sampled_from([torch.float32, torch.float32, torch.float64]))
    inputs = [
        (
            torch.randn(batch, 2, *data.draw(sizes(rank, 1, 6)), dtype=dtype),
            torch.randn(batch, *data.draw(sizes(rank, 3, 5)), rank, dtype=dtype) * spread,
        )
        for batch, spread in [(2, 1), (1, 4)]
    ]
    fixed = check(
        lambda x, grid: F.grid_sample(x, grid, mode, padding, aligned),
        *inputs,
        opset=opset,
        dynamic=dynamic,
        force=["grid_sampler"],
        tolerance=2e-5 if dtype == torch.float32 else 1e-13,
    )
    assert ("GridSample" in operators(fixed)) == (dtype == torch.float32 and opset >= (16, 20)[rank - 2])


@pytest.mark.parametrize("opset", [11, 16])
@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_grid_sample_far_outside_and_on_ties(opset, padding):
    across = torch.tensor([-1e30, -1e10, -1.25, -1, -0.5, 0, 0.5, 1, 1.25, 1e10, 1e30])
    inputs = torch.randn(1, 2, 4, 4), torch.cartesian_prod(across, across)[None, None]
    for mode in "nearest", "bilinear":
        sample = lambda x, grid, mode=mode: F.grid_sample(x, grid, mode, padding, False)  # noqa: E731
        check(sample, inputs, opset=opset, force=["grid_sampler"])


def test_grid_sample_keeps_an_infinite_pixel_to_its_neighbours():
    x = torch.randn(1, 1, 5, 5)
    x[0, 0, 0, 0] = np.inf
    check(
        lambda x, grid: F.grid_sample(x, grid, align_corners=False), (x, torch.randn(1, 20, 20, 2)), opset=11
    )


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", PADDINGS)
def test_grid_sample_reads_within_bounds_at_a_nan(mode, padding):
    x, grid = torch.rand(1, 1, 3, 3), torch.tensor([[[[np.nan, 0], [np.inf, -np.inf], [0.2, 0.1]]]])
    model = export(lambda x, grid: F.grid_sample(x, grid, mode, padding, False), x, grid, opset=11)
    assert (
        error_of(run(fix(model), x, grid)[0][..., 2], F.grid_sample(x, grid, mode, padding, False)[..., 2])
        < 1e-5
    )


@pytest.mark.parametrize("opset", [11, 20])
def test_grid_sample_of_float16_is_computed_in_float32(opset):
    """PyTorch's CPU kernel rounds even the positions to float16, so it is no reference."""
    inputs = torch.randn(1, 2, 3, 90, 70).half(), torch.randn(1, 3, 4, 5, 3).half()
    fixed = fix(export(lambda x, grid: F.grid_sample(x, grid, align_corners=False), *inputs, opset=opset))
    expected = F.grid_sample(*(x.float() for x in inputs), align_corners=False).half()
    assert error_of(run(fixed, *inputs)[0], expected) < 1e-3


def test_grid_sample_of_an_empty_batch():
    inputs = [(torch.randn(batch, 2, 3, 4), torch.randn(batch, 5, 1, 2)) for batch in (2, 0)]
    check(lambda x, grid: F.grid_sample(x, grid, align_corners=True), *inputs, opset=11, dynamic=[0])


@pytest.mark.parametrize("domain", ["mmcv", "mmdeploy"])
def test_mmcv_grid_sampler(domain):
    def reference(x, grid):
        return F.grid_sample(torch.tensor(x), torch.tensor(grid), "bicubic", "border", False).numpy()

    attributes = {"interpolation_mode_i": 2, "padding_mode_i": 1, "align_corners_i": 0}
    function = custom(f"{domain}::grid_sampler", reference, **attributes)
    check(function, (torch.randn(2, 3, 5, 4), torch.randn(2, 3, 6, 2)), opset=11)


RESIZES = [(rank, mode, False) for rank in (1, 2, 3) for mode in ("nearest", "nearest-exact")]
RESIZES += [(1, "linear", False), (2, "bilinear", False), (3, "trilinear", False), (2, "bicubic", False)]
RESIZES += [(2, mode, True) for mode in ("bilinear", "bicubic", "lanczos")]
SCALES = st.sampled_from([0.35, 0.5, 0.7, 5 / 6, 1.0, 1.1, 1.5, 2.0, 2.1, 3.0])


@pytest.mark.parametrize(("rank", "mode", "antialias"), RESIZES)
@settings(max_examples=settings().max_examples // 12)
@given(st.data(), st.sampled_from([10, 11, 13, 18]), st.booleans())
def test_interpolate(rank, mode, antialias, data, opset, dynamic):
    """Antialiasing to a width of 1 is tested apart."""
    options = data.draw(
        st.fixed_dictionaries({"size": sizes(rank, 1 + antialias, 24)})
        | st.fixed_dictionaries(
            {"scale_factor": st.tuples(*[SCALES] * rank), "recompute_scale_factor": st.booleans()}
        )
    )
    if not mode.startswith("nearest"):
        options |= {"align_corners": mode != "lanczos" and data.draw(st.booleans()), "antialias": antialias}
    inputs = [
        torch.randn(batch, 2, *data.draw(sizes(rank, 6 if antialias else 3, 20))) for batch in (1, 2, 0)
    ]
    if options.get("recompute_scale_factor"):  # A trace computes those sizes in float32.
        options["scale_factor"] = tuple(round(scale * 2) / 2 for scale in options["scale_factor"])
    check(
        lambda x: F.interpolate(x, mode=mode, **options),
        *inputs,
        opset=opset,
        dynamic=dynamic,
        force=UPSAMPLES,
    )


@pytest.mark.parametrize(("mode", "opset"), [("nearest", 10), ("nearest-exact", 11), ("bilinear", 11)])
def test_a_whole_factor_is_one_resize(mode, opset):
    function = lambda x: F.interpolate(x, scale_factor=2, mode=mode)  # noqa: E731
    fixed = check(function, torch.randn(1, 2, 3, 4), opset=opset, dynamic=False, force=UPSAMPLES)
    assert operators(fixed) == {"Resize": 1}


def test_a_scale_is_read_as_it_was_written():
    function = lambda x: F.interpolate(x, scale_factor=(0.7, 5 / 6), mode="nearest-exact")  # noqa: E731
    check(function, torch.randn(1, 1, 10, 6), torch.randn(1, 1, 170, 600), tolerance=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_antialiasing_keeps_infinity_and_nan_in_their_windows(dynamic):
    x = torch.randn(1, 3, 31, 41)
    x[0, 0, 0, 0], x[0, 1, 30, 40], x[0, 2, 13, 15] = np.inf, -np.inf, np.nan
    check(lambda x: F.interpolate(x, (7, 9), mode="bilinear", antialias=True), x, dynamic=dynamic)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float16, 1e-3)])
@pytest.mark.parametrize("mode", ["nearest-exact", "bilinear", "bicubic"])
@pytest.mark.parametrize("opset", [10, 13])
def test_interpolate_in_other_types(dtype, tolerance, mode, opset):
    x = torch.randn(1, 2, 7, 9).to(dtype)
    check(
        lambda x: F.interpolate(x, (5, 13), mode=mode), x, opset=opset, force=UPSAMPLES, tolerance=tolerance
    )


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(3, 50), (23, 11)])
def test_antialiasing_of_bytes(mode, size):
    inputs = [torch.randint(256, shape, dtype=torch.uint8) for shape in [(1, 3, 64, 37), (2, 1, 23, 90)]]
    check(lambda x: F.interpolate(x, size, mode=mode, antialias=True), *inputs, opset=11, tolerance=0)


def test_antialiasing_to_one_column():
    """PyTorch's CPU kernel repeats the first row here, so the reference takes one axis at a time."""
    x, options = torch.randn(1, 2, 9, 5), {"mode": "bicubic", "antialias": True}
    fixed = fix(export(lambda x: F.interpolate(x, (4, 1), **options), x))
    expected = F.interpolate(F.interpolate(x, (4, 5), **options), (4, 1), **options)
    assert error_of(run(fixed, x)[0], expected) < 1e-5


def test_scripted_interpolate():
    def function(x):
        return F.interpolate(x, scale_factor=0.7, mode="bicubic", antialias=True)

    check(script(function), torch.randn(1, 2, 10, 13), torch.randn(2, 1, 20, 9), force=["__interpolate"])


@pytest.mark.parametrize(
    "attributes",
    [
        'mode="cubic", antialias=1',
        'mode="cubic", antialias=1, exclude_outside=1, cubic_coeff_a=-0.5',
        'mode="linear", antialias=1, coordinate_transformation_mode="align_corners"',
        'mode="linear", coordinate_transformation_mode="pytorch_half_pixel"',
        'mode="nearest"',
        'mode="nearest", nearest_mode="ceil", coordinate_transformation_mode="asymmetric"',
    ],
)
@pytest.mark.parametrize("operand", ["float[2] s = {0.4, 1.5}", "int64[2] s = {4, 12}"])
def test_standard_resize_at_an_old_opset(attributes, operand):
    node = f"Resize<axes=[2, 3], {attributes}>(x, , {', ' * operand.startswith('int')}s)"
    text = f"g(float[1,2,11,8] x) => (float[1,2,4,12] y) <{operand}> {{ y = {node} }}"
    x = torch.randn(1, 2, 11, 8).numpy()
    (expected,) = ReferenceEvaluator(parse(text, 19)).run(None, {"x": x})
    assert error_of(run(fix(parse(text, 13)), x)[0], expected) < 1e-5
