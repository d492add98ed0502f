"""Every rule that has an If or a Loop, at dynamic sizes, for targets that have neither."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import linalg, rand, randint, randn

import graphfix
from graphfix.runtimes import NotInstalled, Runtime

from ..support import error_of, exhaustively, export, operators, parse, run
from .linalg.test_linalg import flat, matrices, positive
from .plugins import references
from .sampling import detection
from .sampling.detection import custom
from .sampling.test_detection import nms, regions

CONTROL = {"If", "Loop", "Scan"}
FORCED = [
    "sort",
    "unique_dim",
    "adaptive_avg_pool1d",
    "repeat_interleave",
    "cdist",
    "linalg_cross",
    "cross",
    "index_add",
    "pow",
    "bitwise_and",
    "bitwise_right_shift",
]


class Case(NamedTuple):
    function: Callable
    inputs: Callable
    """Of a size."""
    sizes: tuple = (5, 1, 2, 37)
    """The first is the traced one."""
    bounds: dict | None = None
    opset: int = 17
    graph: str | None = None
    """In ONNX's text form, for what PyTorch does not export."""


def rows(n):
    return (rand(n % 3 + 1, n) + 0.5,)


def square(n):
    return (matrices(n % 3 + 1, n, n),)


def factorisation(function, most=12):
    return Case(function, square, (4, 2, most))


def rebuilt(a):
    u, values, vh = linalg.svd(a, full_matrices=False)
    return values, u * values[..., None, :] @ vh


def diagonalised(a):
    values, vectors = linalg.eigh(a)
    return values, vectors * values[..., None, :] @ vectors.mT


def boxes(n):
    corners = rand(n, 2) * 6
    return torch.cat([corners, corners + 2 + rand(n, 2) * 4], 1), rand(n)


def groups(n):
    return torch.tensor([4, 4, 4 * n], dtype=torch.int32)


def ctc(n):
    return (
        randn(n, 2, 4).log_softmax(2),
        randint(1, 4, (2, 2)),
        torch.tensor([n, n - 1]),
        torch.tensor([2, 1]),
    )


def aligned_regions(mode):
    attributes = {"output_height_i": 2, "output_width_i": 3, "spatial_scale_f": 0.5, "aligned_i": 1}
    function = custom(
        "mmcv::MMCVRoiAlign",
        lambda x, rois: detection.roi_align(x, rois, (2, 3), 0.5, 0, True, mode),
        sampling_ratio_i=0,
        mode_s=mode,
        **attributes,
    )
    return Case(function, lambda n: (randn(2, 3, 7 + n % 2, 9), regions(n, False)), (5, 2, 12), opset=11)


def soft_nms(boxes, scores, method=2):
    options = {"iou_threshold": 0.25, "sigma": 0.5, "min_score": 1e-6, "offset": 0}
    return tuple(
        map(torch.tensor, references.soft_nms(boxes.numpy(), scores.numpy(), method=method, **options))
    )


ROI_POOL = """(float[b,3,h,w] x, float[n,5] rois) => (float[n,3,2,3] y) {
    y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, rois) }"""
QUICK = {
    "cumprod": Case(lambda x: (x.cumprod(1), x.T.cumprod(0)), rows, (5, 1, 2, 37, 1000)),
    "cummax": Case(lambda x: (*x.cummax(1), *(9 * x).long().cummin(0)), rows),
    "searchsorted": Case(torch.searchsorted, lambda n: (rand(n).sort()[0], rand(2, n + 1))),
    "unfold": Case(lambda x: x.unfold(1, 8, 4), rows, (12, 8, 37)),
    "adaptive_avg_pool": Case(lambda x: F.adaptive_avg_pool1d(x[None], 3), rows),
    "det": Case(lambda a: linalg.det(a / 8), square, (4, 1, 5), {"x0": (None, range(1, 6), range(1, 6))}),
    "cross": Case(torch.cross, lambda n: (randn(n, 3, 3), randn(n, 3, 3)), (5, 3, 1)),
    "equal": Case(
        lambda x, y: torch.tensor(torch.equal(x, y)),
        lambda n: (x := rand(n), x[:3]),
        (5, 2, 3),
        graph="(float[n] x, float[m] y) => (bool z) { z = org.pytorch.aten.equal(x, y) }",
    ),
    "cdist": Case(torch.cdist, lambda n: (randn(n, n + 1), randn(2, 4, n + 1))),
    "multilabel": Case(F.multilabel_margin_loss, lambda n: (randn(2, n), randint(-1, n, (2, n)))),
    "roi_align": aligned_regions("max"),
}
SLOW = {
    "logcumsumexp": Case(lambda x: x.logcumsumexp(1), rows),
    "cumsum": Case(lambda x: x.cumsum(1), rows, opset=10),
    "complex_cumprod": Case(lambda x: torch.polar(x, x).cumprod(1), rows),
    "mode": Case(lambda x: (x * 4).round().mode(1)[0], rows),
    "isin": Case(torch.isin, lambda n: (randint(9, (2, n)), randint(20, (n,)))),
    "repeat_interleave": Case(torch.Tensor.repeat_interleave, lambda n: (rand(n), randint(1, 3, (n,)))),
    "unique_dim": Case(
        lambda x: torch.ops.aten.unique_dim(x, 0)[0], lambda n: (randint(2, (9, n)),), (5, 1, 3)
    ),
    "index_add": Case(
        lambda x, i, y: x.index_add(0, i, y), lambda n: (rand(4, 2), randint(4, (n,)), rand(n, 2)), opset=11
    ),
    "inv": factorisation(linalg.inv, 24),
    "solve": factorisation(lambda a: linalg.solve(a, a.flip(-1)[..., :2])),
    "lu": factorisation(lambda a: tuple(linalg.lu(a))),
    "ldl": factorisation(lambda a: linalg.ldl_factor(a)[0]),
    "cholesky": factorisation(lambda a: linalg.cholesky(positive(a))),
    "qr": factorisation(lambda a: tuple(linalg.qr(a))),
    "eigh": factorisation(diagonalised, 70),
    "svdvals": factorisation(linalg.svdvals, 70),
    "svd": Case(rebuilt, lambda n: (randn(2, n, 6),), (4, 1, 6, 40)),
    "lstsq": Case(
        lambda a, b: linalg.lstsq(a, b, driver="gelsd")[:2], lambda n: (randn(n, 3), randn(n, 2)), (5, 2, 9)
    ),
    "matrix_exp": factorisation(lambda a: linalg.matrix_exp(a / 4)),
    "vander": Case(linalg.vander, lambda n: (rand(n),), (5, 2, 37)),
    "legendre": Case(torch.special.legendre_polynomial_p, lambda n: (rand(n), randint(n, (n,)).float())),
    "igamma": Case(torch.igamma, lambda n: (9 * rand(n), 9 * rand(n))),
    "gcd": Case(torch.gcd, lambda n: (randint(999, (n,)), randint(999, (n,)))),
    "power": Case(torch.pow, lambda n: (randint(-5, 5, (n,)), randint(9, (n,)))),
    "bits": Case(
        lambda a, b: (
            torch.bitwise_and(a, b),
            torch.bitwise_and(a, 0xFF0),
            torch.bitwise_right_shift(a, b % 16),
        ),
        lambda n: tuple(randint(-(2**22), 2**22, (2, n), dtype=torch.int32)),
        opset=11,
    ),
    "ctc": Case(F.ctc_loss, ctc, (6, 4, 9), {"x0": (range(1, 10), 2, 4)}),
    "grouped_rows": Case(torch._grouped_mm, lambda n: (rand(4 * n, 4), rand(3, 4, 8), groups(n))),
    "grouped_columns": Case(torch._grouped_mm, lambda n: (rand(3, 5, 4), rand(4, 4 * n), groups(n))),
    "grouped_inner": Case(torch._grouped_mm, lambda n: (rand(5, 4 * n), rand(4 * n, 8), groups(n))),
    "roi_align_mean": aligned_regions("avg"),
    "nms_rotated": Case(
        nms(0.2), lambda n: (rand(2, n, 5) * torch.tensor([12, 12, 8, 8, 7]) + 0.5, rand(2, 3, n)), (5, 2, 37)
    ),
    "nms": Case(
        lambda *x: soft_nms(*x, method=0)[1],
        lambda n: tuple(x.double() for x in boxes(n)),
        graph="""(double[n,4] b, double[n] s) => (int64[k] y) <double t = {0.25}> {
            y = org.pytorch.aten.nms(b, s, t) }""",
    ),
    "soft_nms": Case(
        soft_nms,
        boxes,
        (5, 1, 12),
        {"b": (range(1, 13), 4)},
        graph="""(float[n,4] b, float[n] s) => (float[k,5] y, int64[k] i) {
            y, i = mmcv.SoftNonMaxSuppression
                <iou_threshold = 0.25, sigma = 0.5, min_score = 1e-6, method = 2> (b, s) }""",
    ),
    "roi_pool": Case(
        lambda x, rois: torch.from_numpy(run(parse(f"g {ROI_POOL}"), x, rois)[0]),
        lambda n: (randn(2, 3, 7 + n % 2, 9), regions(n, False)),
        graph=ROI_POOL,
    ),
}
CASES = QUICK | SLOW
IN_FLOAT32 = [name for name in CASES if name != "nms"]
"""OpenVINO and TensorRT have no float64."""
NAMES = [*QUICK, *map(exhaustively, SLOW)]


@cache
def converted(name, target):
    case = CASES[name]
    if case.graph:
        model = parse(f"g {case.graph}", case.opset)
        model.opset_import.add(domain="mmcv", version=1)
    else:
        traced = case.inputs(case.sizes[0])
        model = export(lambda *x: flat(case.function(*x)), *traced, opset=case.opset, force=FORCED)
    options = {"target": target} if target else {"lower": [*sorted(CONTROL), "MaxRoiPool"]}
    return graphfix.fix(model, input_shapes=case.bounds, **options)


def assert_right(name, results_for):
    case = CASES[name]
    examples = [case.inputs(n) for n in case.sizes]
    for inputs, results in zip(examples, results_for(examples), strict=True):
        for actual, expected in zip(results, flat(case.function(*inputs)), strict=True):
            assert error_of(actual, expected) < 1e-4


@pytest.fixture(scope="module", params=["openvino", "opencv"])
def runtime(request):
    try:
        with Runtime(request.param) as started:
            yield started
    except NotInstalled as reason:
        pytest.skip(str(reason))


def results_in(runtime, model, examples):
    names = [value.name for value in model.graph.input]
    return runtime.run(model, [dict(zip(names, map(np.asarray, x), strict=True)) for x in examples])


@pytest.mark.parametrize("name", NAMES)
def test_without_control_flow(name):
    model = converted(name, None)
    assert not CONTROL & set(operators(model))
    assert_right(name, lambda examples: [run(model, *inputs) for inputs in examples])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", IN_FLOAT32)
def test_for_tensorrt(name):
    model = converted(name, "tensorrt")
    assert_right(name, lambda examples: [run(model, *inputs) for inputs in examples])


@pytest.mark.parametrize("name", [name if name == "cumprod" else exhaustively(name) for name in IN_FLOAT32])
def test_in_a_runtime(name, runtime):
    model = converted(name, runtime.name)
    assert_right(name, lambda examples: results_in(runtime, model, examples))


@pytest.mark.parametrize("name", ["inv", *map(exhaustively, ["lu", "ldl", "cholesky", "qr", "eigh"])])
def test_a_static_factorisation_in_a_runtime(name, runtime):
    function, a = CASES[name].function, matrices(2, 24, 24)
    model = graphfix.fix(export(function, a, dynamic=False), target=runtime.name)
    for actual, expected in zip(results_in(runtime, model, [[a]])[0], flat(function(a)), strict=True):
        assert error_of(actual, expected) < 1e-4
