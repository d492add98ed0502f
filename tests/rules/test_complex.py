"""Complex values through ordinary operators. A row is several uses of a family, in one real export."""

import pytest
import torch
import torch.nn.functional as F
from torch import fft, linalg

import graphfix

from ..support import assert_matches, check, error_of, export, fix, operators, parse, run, script, session

SHAPES = [(2, 3, 4), (3, 5, 7)]
parts = torch.view_as_real


def outputs(values):
    return tuple(parts(y.resolve_conj()) if y.is_complex() else y for y in values)


def on_complex(case):
    """A real function, of a case that takes two complex values and a real one."""
    return lambda x, y: outputs(case(torch.complex(x, y), torch.complex(y.flip(0), x.flip(2) * 0.5), x))


def inputs(shapes, dtype=torch.float32):
    return [(torch.randn(shape, dtype=dtype), torch.randn(shape, dtype=dtype)) for shape in shapes]


def ints(*values):
    return torch.tensor(values)


CASES = {
    "sums": lambda z, w, x: [
        z + 1,
        2.1 - z,
        x - z,
        z[0] + x,
        torch.add(z, w[:, :1], alpha=0.3),
        torch.rsub(z, x, alpha=2),
    ],
    "products": lambda z, w, x: [
        z * w[0],
        z * (x > 0),
        2 / z,
        x / w,
        z[0, 0, 0] / w,
        z.square(),
        torch.addcmul(z, w, z, value=0.1),
    ],
    "scatters": lambda z, w, x: [
        z.scatter(2, x[..., :3].argsort(2), w),
        z.index_copy(1, ints(2, 0), w[:, :2]),
        z.index_fill(2, ints(-1, 1), w[0, 0, 0]),
        z.slice_scatter(w[:, 1::2], 1, 1, None, 2),
        z.select_scatter(w[..., 0], -1, -2),
        z.masked_scatter(x[0] > 0, w),
    ],
    "diagonals and blocks": lambda z, w, x: [
        z.diag_embed(1),
        z.diag_embed(-2, 2, 0),
        z[0, 0].diag(),
        z[0].diag(1),
        z[0].trace(),
        torch.block_diag(z[0], x[1], w[0, 0]),
        torch.atleast_3d(z[0, 0]),
        F.pixel_shuffle(F.pixel_unshuffle(z[:, :2, :4], 2).flip(0), 2),
    ],
    "differences": lambda z, w, x: [z.diff(2, 1, w), z.diff(), z.lerp(w, 0.3), x.hypot(z.imag)],
    "polar form": lambda z, w, x: [
        z.angle(),
        x.angle(),
        z.sgn(),
        x.sgn(),
        torch.polar(z.abs(), x[0]),
        z.conj_physical(),
    ],
    "exp and log": lambda z, w, x: [z.exp(), z.log(), z.log2(), z.log10(), z.sqrt()],
    "pow of a number": lambda z, w, x: [z**n for n in (-2, -1, -0.5, 0, 0.3, 0.5, 1, 2, 3, 4)],
    "pow": lambda z, w, x: [2.1**z, (-2) ** z, z**x, z ** w[0], x**w],
    "trigonometry": lambda z, w, x: [z.sin(), z.cos(), z.tan(), z.sinh(), z.cosh(), z.tanh()],
    "comparisons": lambda z, w, x: [z == w, z == z[:1], z != 0, z * (x > 0) == 0, z == x, z.isnan()],
    "reductions": lambda z, w, x: [
        z.sum(),
        z.sum((0, -1), True),
        z.mean(),
        z.mean(1),
        z.mean((0, 2), True),
        z.cumsum(-2),
    ],
    "reductions to a type": lambda z, w, x: [
        z.sum(dtype=torch.cdouble),
        z.mean(dtype=torch.cdouble),
        z.cumsum(1, dtype=torch.cdouble),
    ],
    "norms": lambda z, w, x: [
        *(linalg.vector_norm(z, order, 1) for order in (0, 1, 2, 3, -1.5, torch.inf, -torch.inf)),
        *(
            z.norm(),
            z.norm(1, (0, 2), True),
            linalg.norm(z),
            linalg.norm(z, 1, -1),
            linalg.norm(z, "fro", (1, 2)),
        ),
    ],
    "where": lambda z, w, x: [
        torch.where(x > 0, z, w[0]),
        torch.where(x > 0, z, 0.1),
        torch.where(x[0] > 0, x, z),
    ],
    "casts": lambda z, w, x: [
        z.cdouble(),
        z.to("cpu", torch.cdouble),
        z.cpu(),
        z.to(x),
        z.type_as(x),
        x.type_as(z),
        (z * (x > 0)).bool(),
    ],
    "new values": lambda z, w, x: [
        *(
            torch.zeros_like(z),
            torch.ones_like(z, dtype=torch.int32),
            torch.full_like(z, 0.1),
            z.clone(),
            z.detach(),
        ),
        *(
            z.new_zeros(x.shape[1:]),
            z.new_ones(2),
            z.new_full((2,), 3),
            torch.zeros_like(x, dtype=torch.cfloat),
        ),
    ],
    "slices": lambda z, w, x: [
        z[-1],
        z[:, 1:-1:2],
        z[..., None],
        z[:, x.shape[0] - 1],
        z[..., : x.shape[1]],
        z.narrow(1, -2, 2),
        z.narrow(2, x.shape[0], 2),
    ],
    "indices": lambda z, w, x: [
        z[[1, -1, 0]],
        z[ints(0, 1)[:, None], ints(2, -1, 0)],
        z[x > 0],
        z[x[..., 0] > 0],
        z[x > 99],
    ],
    "indices after a colon": lambda z, w, x: [
        z[:, [0, 2]],
        z[[0, 1], :, [1, -2]],
        z[:, x[0] > 0],
        z[:, ints(0, 1)[:, None], ints(2, 1)],
    ],
    "gathers": lambda z, w, x: [
        *(z.index_select(1, ints(2, 0)), z.gather(1, (x[:, :2, 1:] > 0).long()), z.take(ints(5, -1))),
        *(
            z.take_along_dim((x[:1] > 0).long(), 2),
            z.masked_select(x[0] > 0),
            z.masked_fill(x > 0, w[0, 0, 0]),
        ),
    ],
    "diagonals": lambda z, w, x: [
        z.diagonal(),
        z.diagonal(1, 2, 1),
        z.diagonal(-1, -2, -1),
        z.diagonal(9),
        z.tril(),
        z.tril(-1),
        z.triu(2),
    ],
    "splits": lambda z, w, x: [
        *z[:2].unbind(),
        *z[..., :4].split(3, -1),
        *z[:, :3].split([1, 2], 1),
        *z.split(99),
        *z.tensor_split(3, 2),
        *z[:, :2].hsplit(2),
    ],
    "reshapes": lambda z, w, x: [
        *(
            z.view(x.shape[0], -1),
            z.reshape(-1, z.shape[1]),
            z.flatten(1),
            z.flatten().view_as(x),
            x.flatten().reshape_as(z),
        ),
        *(
            z.flatten(1).unflatten(1, (-1, x.shape[1])),
            z.unsqueeze(-2),
            z[:, None].squeeze(1),
            z.ravel(),
            z / z.numel(),
        ),
    ],
    "expansions": lambda z, w, x: [
        z.expand(2, -1, -1, -1),
        z[0].expand_as(x),
        x[0].expand_as(z),
        z[0].broadcast_to(x.shape),
        *torch.broadcast_tensors(z[0], x),
    ],
    "transposes": lambda z, w, x: [
        z.permute(2, 0, -2),
        z.swapaxes(0, 2),
        z[0].t(),
        z[0].T,
        z[0].H,
        z.mT.contiguous(),
        z.mH,
        z.movedim(0, -1),
        z.movedim((0, 1), (2, 0)),
    ],
    "flips and rolls": lambda z, w, x: [
        z.flip(0, -1),
        z.fliplr(),
        z.flipud(),
        z.roll(-9, 1),
        z.roll((1, x.shape[1]), (0, 2)),
        z.roll((1, 2), (1, 1)),
    ],
    "shifts": lambda z, w, x: [
        fft.fftshift(z),
        fft.ifftshift(z),
        fft.fftshift(x, -1),
        fft.ifftshift(x, (1, 2)),
    ],
    "repeats": lambda z, w, x: [
        *(z.repeat(2, 1, x.shape[0], 2), z.tile(2), z.repeat_interleave(2, 1), z.repeat_interleave(2)),
        z.repeat_interleave((x[0, 0] > 0).long() * 2 + (x[1, 0] > 0).long(), 2),
    ],
    "pads": lambda z, w, x: (
        [
            F.pad(z, widths, mode)
            for mode in ("constant", "reflect", "replicate", "circular")
            for widths in ((2, 1), (-1, 2, 1, -1), (x.shape[0], 0))
            if len(widths) == 2 or mode != "circular"
        ]
        + [F.pad(z[None], (-1, 2, 1, -1), "circular")]
    ),
    "joins": lambda z, w, x: [
        torch.cat([z, x, w], -1),
        torch.concat([z, w]),
        torch.stack([z, w, x], -1),
        torch.stack([z]),
    ],
    "stacks": lambda z, w, x: [
        join([a, b])
        for join in (torch.hstack, torch.vstack, torch.dstack, torch.column_stack)
        for a, b in ((z, w), (z[0, 0], x[0, 0]))
    ],
    "matrices": lambda z, w, x: [
        z @ w.mH,
        z @ w[0, 0],
        z.bmm(w.mT),
        z[0].mm(w[0].T),
        z[0].mv(w[0, 0]),
        F.linear(z, w[0], w[0, :, 0]),
        torch.baddbmm(z[..., :1], z, w.mT, beta=2, alpha=0.1),
    ],
    "vectors": lambda z, w, x: [
        z[0, 0].dot(w[0, 0]),
        z[0, 0].vdot(w[0, 0]),
        z[0, 0].outer(x[0, :, 0]),
        torch.tensordot(z, w, ([0, 2], [0, -1])),
    ],
    "einsum": lambda z, w, x: [
        *(
            torch.einsum("bix,iox->box", z, w.transpose(0, 1)),
            torch.einsum("...i, ...i", z, w[0]),
            torch.einsum("aBc->c", z),
        ),
        *(
            torch.einsum("abc,abd,ae->ecd", z, w[:1], z[:, 0]),
            torch.einsum("aii->ia", z @ w.mT),
            torch.einsum("ba,Ab", z[0], w[0].T),
        ),
        torch.einsum("...c,->c", z, w[0, 0, 0]),
    ],
}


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


def test_einsum_is_one_node_where_the_opset_has_it():
    function = on_complex(lambda z, w, x: [torch.einsum("abc,abd->acd", z, w)])
    assert operators(check(function, *inputs(SHAPES), opset=12))["Einsum"] == 4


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
