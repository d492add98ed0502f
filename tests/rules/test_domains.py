"""Where PyTorch raises on an index or a size, the model fails. Beside that edge, it is right."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import linalg, randn, tensor

import graphfix

from ..support import assert_matches, export, run

FORCED = """
addmm amax avg_pool2d baddbmm bmm constant_pad_nd cross_entropy_loss expand gather im2col index
index_add index_copy index_fill index_put linalg_cross max_pool2d narrow nll_loss_nd pad repeat_interleave
scaled_dot_product_attention scatter scatter_add scatter_reduce select stft sum take unfold
adaptive_avg_pool2d adaptive_max_pool2d
""".split()  # noqa: SIM905

parts = torch.view_as_real


def converted(function, *inputs, opset=13, dynamic=True):
    return graphfix.convert(export(function, *inputs, opset=opset, dynamic=dynamic, force=FORCED))


def assert_same_domain(function, trials, opset):
    """The first is traced. PyTorch must take some of the others, and raise on some."""
    model, raised = converted(function, *trials[0], opset=opset).model, 0
    for inputs in trials:
        try:
            function(*inputs)
        except (RuntimeError, IndexError, ValueError):
            raised += 1
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                run(model, *inputs)
        else:
            assert_matches(model, function, *inputs, tolerance=1e-4)
    assert 0 < raised < len(trials)


ROWS = tensor([0, 1])

INDEXED = {
    "index": lambda x, i: x[:, i],
    "index of two axes": lambda x, i: x[ROWS, i],
    "index_put": lambda x, i: x.index_put((ROWS, i), x[:2, 0]),
    "index_put that adds": lambda x, i: x.index_put((ROWS, i), x[:2, 0], accumulate=True),
    "take": lambda x, i: x[0].take(i),
    "put": lambda x, i: x[0].put(i, x[:2, 0], accumulate=True),
    "select": lambda x, i: x.select(1, i[1]),
    "select_scatter": lambda x, i: x.select_scatter(x[:, 0] * 2, 1, i[1]),
    "narrow": lambda x, i: x.narrow(1, i[1], 2),
    "scatter": lambda x, i: x.scatter(1, i[:, None], x * 2),
    "scatter_add": lambda x, i: x.scatter_add(1, i[:, None], x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(1, i[:, None], x * 2, "amax"),
    "index_add": lambda x, i: x.index_add(1, i, x[:, :2]),
    "index_fill": lambda x, i: x.index_fill(1, i, 7),
    "max_unpool": lambda x, i: torch.ops.aten.max_unpool2d(x[None, :1, :2], i[None, None], [2, 2]),
    "nll_loss": lambda x, i: F.nll_loss(x[:2], i, ignore_index=-2),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:2], i),
    "ctc_loss": lambda x, i: F.ctc_loss(x.T[:, None].expand(4, 2, 3), ROWS + 1, i, ROWS * 0 + 1),
    "multi_margin_loss": lambda x, i: F.multi_margin_loss(x[:2], i),
    "multilabel_margin_loss": lambda x, i: F.multilabel_margin_loss(x[0], torch.cat([i, i * 0 - 1])),
}


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", INDEXED)
def test_an_index_out_of_range_fails(name, opset):
    x = randn(3, 4)
    places = [2, 3, 4, 5, -1, -2, -4, -5, -8, 2**32 + 2]
    assert_same_domain(INDEXED[name], [(x, tensor([1, place])) for place in places], opset)


def test_a_point_does_not_spill_into_the_next_row_at_opset_10():
    x = randn(3, 4)
    assert_same_domain(lambda x, i: x[ROWS, i], [(x, tensor([i, 1])) for i in (2, 4, -1, -5)], 10)
    assert_same_domain(lambda x, i: x.gather(1, i[:, None]), [(x, tensor([i, 1])) for i in (2, 3, 4, -5)], 10)


def lengths(*sizes, lead=()):
    return [(randn(*lead, size),) for size in sizes]


def pairs(first, *seconds):
    return [(randn(first), randn(second)) for second in seconds]


def inverse_stft(x, length=None):
    spectrum = torch.complex(x, x).expand(5, -1)
    return torch.istft(spectrum, 8, 4, window=tensor([0.0, 1, 2, 3, 4, 3, 2, 0]), length=length)


SIZED = {
    "unfold": (lambda x: x.unfold(0, 4, 2), lengths(8, 4, 3, 0)),
    "stft": (lambda x: parts(torch.stft(x, 8, center=False, return_complex=True)), lengths(16, 8, 7)),
    "centred stft": (lambda x: parts(torch.stft(x, 8, return_complex=True)), lengths(16, 5, 4, 3)),
    "istft's bins": (
        lambda x: torch.istft(torch.complex(x, x).T, 8, window=torch.ones(8)),
        lengths(5, 8, 4, 6, lead=[3]),
    ),
    "istft's envelope": (lambda x: inverse_stft(x, 36), lengths(12, 10, 9, 2)),
    "rfft": (lambda x: parts(torch.fft.rfft(x)), lengths(4, 1, 0)),
    "irfft": (torch.fft.irfft, lengths(4, 2, 1, 0)),
    "view_as_complex": (lambda x: torch.view_as_complex(x).abs(), lengths(2, 1, 4, lead=[3])),
    "reflect": (lambda x: F.pad(x, (1, 3), "reflect"), lengths(6, 4, 3, 2, lead=[1])),
    "circular": (lambda x: F.pad(x, (1, 3), "circular"), lengths(6, 3, 2, lead=[1])),
    "crop": (lambda x: F.pad(x, (-3, 2)), lengths(6, 3, 2)),
    "select": (lambda x: x.select(0, -3), lengths(6, 3, 2)),
    "narrow": (lambda x: x.narrow(0, -3, 2), lengths(6, 3, 2, 1)),
    "hsplit": (lambda x: torch.hsplit(x, 2), lengths(6, 2, 5)),
    "amax": (lambda x: x.amax(0), lengths(6, 1, 0)),
    "adaptive mean": (lambda x: F.adaptive_avg_pool2d(x, 2), lengths(6, 1, 0, lead=[1, 3])),
    "adaptive maximum": (lambda x: F.adaptive_max_pool2d(x, 2), lengths(6, 1, 0, lead=[1, 3])),
    "global maximum": (lambda x: F.adaptive_max_pool2d(x, 1), lengths(6, 1, 0, lead=[1, 3])),
    "pool": (lambda x: F.avg_pool2d(x, 3, 2), lengths(6, 3, 2, lead=[1, 3])),
    "im2col": (lambda x: F.unfold(x, 3), lengths(6, 3, 2, lead=[1, 3])),
    "channel_shuffle": (lambda x: F.channel_shuffle(x[None, :, None], 2), lengths(6, 2, 5)),
    "rms_norm": (lambda x: F.rms_norm(x, [4]), lengths(4, 5)),
    "cross": (lambda x: linalg.cross(x, x * x), lengths(3, 4)),
    "gradient": (lambda x: torch.gradient(x, edge_order=2), lengths(5, 3, 2)),
    "mask": (lambda x, y: x[y > -9], pairs(4, 4, 3, 1)),
    "assigning by mask": (lambda x, y: x.index_put((y > 0,), tensor(1.0)), pairs(4, 4, 1)),
    "slice_scatter": (lambda x, y: x.slice_scatter(y, 0, 1, 3), pairs(5, 2, 1, 3)),
    "index_add": (lambda x, y: x.index_add(0, tensor([1]), y), pairs(4, 1, 3)),
    "expand": (lambda x, y: x.expand(y.shape[0]), pairs(3, 3, 1)),
    "sum_to_size": (lambda x, y: x.sum_to_size(y.shape[0]), pairs(4, 4, 1, 2)),
    "targets": (lambda x, y: F.nll_loss(x, (y > 9).long()), pairs((3, 2), 3, 2)),
    "bmm": (torch.bmm, pairs((2, 3, 3), (2, 3, 1), (1, 3, 1))),
    "addmm": (lambda x, y: torch.addmm(x, y, x.T @ x), pairs((3, 2), (3, 2), (1, 2))),
    "solve": (lambda a, b: linalg.solve_triangular(a, b, upper=True), pairs((3, 3), (3, 2), (1, 2))),
    "inner": (torch.inner, pairs(3, 3, 1)),
    "cdist": (torch.cdist, pairs((2, 3), (2, 3), (2, 1))),
    "attention's mask": (
        lambda mask, x: F.scaled_dot_product_attention(x, x, x, mask),
        pairs((3, 3), (3, 2), (1, 2)),
    ),
    "grid_sample": (
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        pairs((2, 1, 3, 3), (2, 2, 2, 2), (1, 2, 2, 2), (2, 2, 2, 3)),
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SIZED)
def test_a_size_that_pytorch_rejects_fails(name):
    function, trials = SIZED[name]
    assert_same_domain(function, trials, 13)
    assert not converted(function, *trials[0], dynamic=False).report.domain or name == "targets"


VALUED = {
    "bincount": (torch.bincount, [1, 2], [0, 0], [2, -1]),
    "repeat_interleave": (torch.repeat_interleave, [1, 2], [0, 0], [2, -1]),
    "quantile": (lambda q: torch.quantile(torch.arange(5.0), q), [0.3], [1.0], [-0.25]),
    "histc": (lambda x: torch.histc(x, 3), [1.0, 2], [0.0, np.nan, 1], [0, np.inf]),
    "matrix_rank": (linalg.matrix_rank, [[1.0, 2], [2, 4]], [[1, np.nan], [0, 1]]),
}


@pytest.mark.parametrize("name", VALUED)
def test_a_value_that_pytorch_rejects_fails(name):
    function, *values = VALUED[name]
    assert_same_domain(function, [(tensor(x),) for x in values], 13)


def test_a_long_static_istft_has_no_guard():
    assert not converted(inverse_stft, randn(40_000), dynamic=False).report.domain


@pytest.mark.parametrize(
    ("function", "good", "beyond"),
    [
        (lambda x: x.cumprod(0), [1e-30, 1e-30, 0, -2, np.inf] * 4, [1e-30, 1e30, 1e30, 1e-30, 1] * 4),
        (lambda x: x.cumprod(0), [1e30, 1e30, 2, np.nan, 1] * 4, [1e30, 1e-30, 1e-30, 1e30, 1] * 4),
        (linalg.matrix_exp, [[0.0, 1e9], [0, 0]], [[0.0, 1e12], [0, 0]]),
    ],
)
def test_a_limit_of_a_method_is_guarded(function, good, beyond):
    model = converted(function, tensor(good), dynamic=False).model
    assert_matches(model, function, tensor(good))
    with pytest.raises(Exception, match="guard: holds for"):
        run(model, tensor(beyond))


def test_rotations_that_have_not_converged_fail(monkeypatch):
    from graphfix_rules.linalg import jacobi

    monkeypatch.setitem(jacobi._SWEEPS, 4, (1, 1))
    for function in (linalg.svdvals, linalg.eigvalsh):
        with pytest.raises(Exception, match="must converge"):
            run(converted(function, randn(4, 4), dynamic=False).model, randn(4, 4))


def test_a_sum_of_large_integers_is_exact():
    x = tensor([[2**60 + 1, 2, 3], [5, -(2**55), 1]])
    model = converted(lambda x: (x.sum(), x.sum(1, keepdim=True)), x).model
    assert [y.tolist() for y in run(model, x)] == [x.sum().item(), x.sum(1, keepdim=True).tolist()]
