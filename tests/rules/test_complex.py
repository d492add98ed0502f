"""Complex values through ordinary operators: the rows of `cases/complex.py`, and single cases."""

import pytest
import torch
import torch.nn.functional as F

import graphfix

from ..support import assert_matches, check, error_of, export, fix, operators, parse, run, script, session
from .cases.complex import CASES, SHAPES, inputs, ints, on_complex, parts


@pytest.mark.parametrize(
    ("opset", "dynamic", "dtype", "tolerance"),
    [
        (11, False, torch.float32, 1e-5),
        (11, True, torch.float32, 1e-5),
        (18, True, torch.float32, 1e-5),
        (18, False, torch.float64, 1e-11),
        (11, True, torch.float64, 1e-11),
    ],
    ids=["11-static", "11-dynamic", "18-dynamic", "18-static-float64", "11-dynamic-float64"],
)
@pytest.mark.parametrize("name", CASES)
def test_matches_pytorch(name, opset, dynamic, dtype, tolerance):
    check(on_complex(CASES[name]), *inputs(SHAPES, dtype), opset=opset, dynamic=dynamic, tolerance=tolerance)


@pytest.mark.parametrize("dynamic", [False, True])
def test_shifts_at_opset_10(dynamic):
    shapes = [*SHAPES, (1, 1, 2), (2, 0, 3)]
    check(on_complex(CASES["shifts"]), *inputs(shapes), opset=10, dynamic=dynamic)


def test_adding_scatters():
    def case(z, w, x):
        return [z.scatter_add(1, (x > 0).long(), w), z.index_add(2, ints(1, 1, 0), w[..., :3], alpha=2)]

    check(on_complex(case), *inputs(SHAPES), opset=16)
    check(on_complex(case), *inputs(SHAPES), opset=11)


def test_einsum_of_two_complex_operands_is_one_product():
    function = on_complex(lambda z, w, x: [torch.einsum("abc,abd->acd", z, w)])
    assert operators(check(function, *inputs(SHAPES), opset=12))["MatMul"] == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_atan2_placeholder(dtype):
    assert operators(export(torch.atan2, *inputs(SHAPES)[0], force=["atan2"])) == {"atan2": 1}
    tolerance = 1e-5 if dtype == torch.float32 else 1e-11
    check(torch.atan2, *inputs(SHAPES, dtype), opset=11, force=["atan2"], tolerance=tolerance)


def test_operators_that_export_only_as_forced_placeholders():
    def case(z, w, x):
        return [
            F.pad(z, (1, 2), value=0.1),
            z.masked_fill(x > 0, 0.1),
            z.rsqrt(),
            z.roll(5),
            z[None, :, None].squeeze((0, 2)),
        ]

    force = ["pad", "masked_fill", "rsqrt", "roll", "squeeze"]
    check(on_complex(case), *inputs(SHAPES, torch.float64), opset=11, force=force, tolerance=1e-11)


def test_squeeze_of_a_dynamic_axis_is_decided_at_run_time():
    function = on_complex(lambda z, w, x: [z.squeeze(0).real.sum(0), z.squeeze().imag.sum(0)])
    # The exporter drops a squeeze whose axis is not 1 in the trace.
    fixed = fix(export(function, *inputs([(1, 3, 4)])[0]))
    for x, y in inputs([(1, 3, 4), (2, 1, 4)]):
        actual = session(fixed).run(None, {"x0": x.numpy(), "x1": y.numpy()})
        assert all(error_of(a, b) < 1e-5 for a, b in zip(actual, function(x, y), strict=True))


@pytest.mark.parametrize(
    "cut", [lambda z: z.unbind(2), lambda z: z.split(2, 2), lambda z: z.split([1, 3], 2)]
)
def test_another_number_of_pieces_fails_rather_than_drops_some(cut):
    model = export(on_complex(lambda z, w, x: [sum(p.sum() for p in cut(z))]), *inputs(SHAPES)[0])
    with pytest.raises(Exception, match="Reshape"):
        run(fix(model), *inputs(SHAPES)[1])
    with pytest.raises(graphfix.UnresolvedError, match="do not make up axis 2"):
        graphfix.fix(model, input_shapes={"x0": SHAPES[1], "x1": SHAPES[1]})


@pytest.mark.parametrize("opset", [11, 18])
def test_constant_chunk(opset):
    """The exporter fails on a complex `chunk`, so the node is written out."""
    text = """g (float[n, 2] x) => (float[a, 2] p, float[b, 2] q) {
        z = org.pytorch.aten.view_as_complex(x)
        p, q = prim.ConstantChunk <chunks = 2, dim = 0> (z)
    }"""
    model = parse(text, opset)
    model.opset_import.add(domain="prim", version=1)
    for length in (2, 5, 8):
        assert_matches(fix(model), lambda x: x.chunk(2), torch.randn(length, 2))


class Moves(torch.nn.Module):
    def forward(self, x, y):
        z = torch.complex(x, y)
        return (
            parts(z.permute(1, 0, 2)),
            parts(z.reshape(-1, x.size(1))),
            parts(z[0]),
            parts(z[:, 1:]),
            parts(z[:, [0, 1]]),
            parts(z.unsqueeze(1)),
            parts(torch.cat([z, x], 1)),
            parts(torch.stack([z, z])),
            parts(z.expand(2, -1, -1, -1)),
            parts(z.flatten(1)),
            parts(z[x > 0]),
            parts(z.repeat(1, 2, 1)),
            parts(z.roll(1, 1)),
            parts(z.flip(1)),
            parts(z.gather(1, (x > 0).long())),
        )


class Computes(torch.nn.Module):
    def forward(self, x, y):
        z = torch.complex(x, y)
        return (
            parts(z.sum(1)),
            parts(z.mean()),
            parts(z.cumsum(1)),
            parts(torch.where(x > 0, z, z.exp())),
            parts(z.masked_fill(x > 0, 2)),
            parts(z @ z.transpose(1, 2)),
            parts(z.sqrt()),
            parts(z.log()),
            parts(z.sin()),
            parts(z**2),
            parts(z**x),
            parts(z * z.numel()),
            parts(torch.mm(z[0], z[1].permute(1, 0))),
        )


class Splits(torch.nn.Module):
    def forward(self, x, y):
        z = torch.complex(x, y)
        a, b = z.split([1, 3], 2)
        return (
            parts(a),
            parts(b),
            parts(z.split(3, 2)[1]),
            parts(z.unbind(1)[-1]),
            parts(z.chunk(2, 2)[1]),
            parts(torch.cat(z.split(1, 2), 1)),
            parts(z.tril()),
            parts(torch.einsum("abc,abd->acd", z, z)),
        )


class Pads(torch.nn.Module):
    def forward(self, x, y):
        z = torch.complex(x, y)
        return (
            parts(F.pad(z, (1, 2))),
            parts(F.pad(z, (2, 1), "reflect")),
            parts(F.pad(z, (2, 1), "replicate")),
        )


@pytest.mark.parametrize(
    ("module", "opset", "dynamic", "standard"),
    [
        *((Moves, opset, True, "Transpose Reshape Gather Slice Concat Expand Tile") for opset in (11, 18)),
        *((Computes, opset, True, "ReduceSum ReduceMean Where MatMul Exp Gemm") for opset in (11, 18)),
        *((Pads, opset, True, "Pad") for opset in (11, 18)),
        (Splits, 18, False, "SplitToSequence SequenceAt Trilu Einsum"),
    ],
)
def test_standard_operators_of_a_scripted_model(module, opset, dynamic, standard):
    traced, other = inputs(SHAPES)
    model = export(script(module()), *traced, opset=opset, dynamic=dynamic)
    assert set(standard.split()) <= set(operators(model))
    assert_matches(fix(model), module(), *(other if dynamic else traced))


def test_scripted_list_of_complex_values():
    class Appends(torch.nn.Module):
        def forward(self, x, y):
            values = [torch.complex(x, y)]
            values += [torch.complex(y, x)]
            return parts(torch.stack(values))

    traced, other = inputs(SHAPES)
    model = export(script(Appends()), *traced)
    assert {"SequenceInsert", "ConcatFromSequence"} <= set(operators(model))
    assert_matches(fix(model), Appends(), *other)


def test_scripted_variance_is_refused():
    """The exporter writes it with z * z, where a complex value needs |z|²."""

    class Spread(torch.nn.Module):
        def forward(self, x, y):
            return torch.complex(x, y).var(1, unbiased=False)

    with pytest.raises(graphfix.UnresolvedError, match="multiplies a complex value by itself"):
        graphfix.fix(export(script(Spread()), *inputs(SHAPES)[0]))
