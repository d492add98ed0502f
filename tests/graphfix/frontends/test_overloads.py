"""The overload that is read from a placeholder's operands is the one that TorchScript's node had."""

import warnings

import pytest
import torch
import torch.nn.functional as F

import graphfix
from graphfix.frontends import torchscript
from graphfix.frontends.torchscript.overloads import resolve

from ...support import ATEN_FALLBACK, FALLTHROUGH, export

aten = torch.ops.aten

CALLS = {
    "all.dims": lambda x: torch.all(x, (0, 1)),
    "argsort.stable": lambda x: x.argsort(dim=0, stable=True),
    "atleast_3d.Sequence": lambda x: torch.atleast_3d(x, x),
    "bernoulli.p": lambda x: torch.bernoulli(x, 0.5),
    "count_nonzero.default": lambda x: x.count_nonzero(),
    "count_nonzero.dim_IntList": lambda x: x.count_nonzero((0,)),
    "div.Tensor_mode": lambda x: x.div(x, rounding_mode=None),
    "eye.default": lambda x: torch.eye(x.shape[0], dtype=torch.float64),
    "eye.m": lambda x: torch.eye(x.shape[0], 6),
    "gradient.scalararray": lambda x: torch.gradient(x, spacing=2, dim=[0, 1]),
    "hamming_window.periodic_alpha": lambda x: torch.hamming_window(x.shape[0], False, 0.4),
    "histogram.bin_ct": lambda x: torch.histogram(x, 5),
    "histogram.bins_tensor": lambda x: torch.histogram(x, x[0]),
    "hsplit.array": lambda x: x.hsplit([2]),
    "hsplit.int": lambda x: x.hsplit(2),
    "linalg_norm.ord_str": lambda x: torch.linalg.norm(x, "nuc"),
    "norm.ScalarOpt_dtype": lambda x: aten.norm(x, 2, dtype=torch.float64),
    "normal.Tensor_float": lambda x: torch.normal(x, 2.0),
    "normal.float_float": lambda x: torch.normal(1.0, 2.0, x.shape),
    "pow.Scalar": lambda x: torch.pow(2, x),
    "prod.default": lambda x: x.prod(dtype=torch.int16),
    "prod.dim_int": lambda x: x.prod(1),
    "randint.default": lambda x: torch.randint(x.shape[0], x.shape),
    "randint.low": lambda x: torch.randint(1, x.shape[0], (3,)),
    "repeat_interleave.Tensor": lambda x: torch.repeat_interleave(x[0].long(), output_size=6),
    "repeat_interleave.self_int": lambda x: x.repeat_interleave(6),
    "scatter.value_reduce": lambda x: x.scatter(0, x.long(), 2.0, reduce="add"),
    "sort.default": lambda x: x.sort(0, True),
    "sort.stable": lambda x: x.sort(stable=True),
    "squeeze.dims": lambda x: x.squeeze((0,)),
    "std.correction": lambda x: x.std(1, correction=0),
    "std.dim": lambda x: x.std(1, False),
    "to.dtype": lambda x: x.to(torch.float64),
    "trapezoid.dx": lambda x: torch.trapezoid(x, dx=x.shape[0]),
    "trapezoid.x": lambda x: torch.trapezoid(x, x[0]),
    "upsample_nearest1d.vec": lambda x: F.interpolate(x[None], scale_factor=2.0),
    "view.default": lambda x: x[0].view(6),
}
# The exporter has no symbolic for these. Forcing one leaves an empty entry, on which later exports fail.
UNFORCED = {"count_nonzero", "gradient", "hamming_window", "histogram", "hsplit", "trapezoid"}


def traced_overloads(function, x, operator):
    with warnings.catch_warnings(action="ignore"):
        graph, _ = torch.jit._get_trace_graph(function, (x,))
    nodes = graph.findAllNodes(f"aten::{operator}")
    return {torch._C.parse_schema(node.schema()).overload_name or "default" for node in nodes}


def resolved(model, monkeypatch):
    picked = set()

    def recording(*arguments):
        picked.add(str(overload := resolve(*arguments)))
        return overload

    monkeypatch.setattr(torchscript.overloads, "resolve", recording)
    graphfix.analyze(model)
    return picked


@pytest.mark.parametrize(
    ("dynamic", "dialect"),
    [(False, FALLTHROUGH), (True, FALLTHROUGH), (True, ATEN_FALLBACK)],
    ids=["static", "dynamic", "ATen"],
)
@pytest.mark.parametrize("name", CALLS)
def test_resolves_as_torchscript_does(name, dynamic, dialect, monkeypatch):
    (operator, overload), x = name.split("."), torch.ones(4, 6)
    assert traced_overloads(CALLS[name], x, operator) == {overload}
    model = export(CALLS[name], x, dynamic=dynamic, dialect=dialect, force={operator} - UNFORCED)
    assert f"aten::{name}" in resolved(model, monkeypatch)


def test_a_vector_of_unknown_length_is_no_list(monkeypatch):
    def function(x, lengths):
        return F.ctc_loss(x, torch.ones(2, 2, dtype=torch.int64), lengths, lengths)

    model = export(function, torch.randn(4, 2, 3), torch.tensor([2, 2]))
    assert "aten::ctc_loss.Tensor" in resolved(model, monkeypatch)
