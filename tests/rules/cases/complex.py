"""Complex values through ordinary operators. A row is several uses of a family, in one real export."""

import torch
import torch.nn.functional as F
from torch import fft, linalg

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
