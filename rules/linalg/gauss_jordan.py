"""A shortcut for large square systems: one Loop of a few small nodes, and a test of its result."""

from typing import NamedTuple

from graphfix.language import Dim, Tensor, arange, cat, full, linear, loop, maximum, op, tensor

from ..elementwise.complex import AnyTensor
from ..tensors.layout import transpose
from .products import matmul
from .stacks import at, each, leading, like, limits, real_type, size


class _State(NamedTuple):
    columns: AnyTensor
    """Those of a that are left and those of b, one to a row. The others have a number for each equation."""
    free: Tensor
    """1 until it has been the pivot's."""
    step: Tensor
    """The step at which it was."""
    pivots: AnyTensor


def eliminate(a: AnyTensor, b: AnyTensor | None) -> tuple[AnyTensor, Tensor]:
    """The x of a x = b by Gauss and Jordan, in PyTorch's layout, and whether it is as good as LU's.

    The pivots are LU's, but no rows are swapped. A zero pivot or an overflow just fails the test. Without `b`
    it is the inverse. A column of the identity stays as it is until its row is the pivot's, so it joins then.
    """
    n, dtype = a.shape[-1], real_type(a)
    places, zeros = arange(n), full([*a.shape[:-2], 1, n], 0, dtype)

    def clear_first(_: Dim, state: _State) -> _State:
        column, rest = at(state.columns, tensor([0]), -2), each(state.columns, lambda half: half[..., 1:, :])
        candidates = column * state.free
        chosen = (places == op.ArgMax(size(candidates), axis=a.ndim - 1)).to(dtype)
        rest = _joined(rest, chosen) if b is None else rest
        pivot, row = (matmul(x, transpose(chosen)) for x in (candidates, rest))
        columns, free = rest - matmul(row, column / pivot - chosen), state.free - chosen
        return _State(columns, free, state.step + free, state.pivots + pivot * chosen)

    columns = transpose(a) if b is None else _joined(transpose(a), transpose(b))
    columns, _, step, pivots = loop(
        n, clear_first, _State(columns, zeros + 1, zeros, like(zeros, a)), unroll=0
    )
    order = (places[:, None] == step.to(places.dtype)).to(dtype)
    x = matmul(order, transpose(leading(columns, n if b is None else b.shape[-1], -2) / pivots))
    x, b = (matmul(x, order), (places[:, None] == places).to(dtype)) if b is None else (x, b)
    return x, _is_solution(a, x, b)


@linear("top", "bottom")
def _joined(top: Tensor, bottom: Tensor) -> Tensor:
    return cat([top, bottom], -2)


def _is_solution(a: AnyTensor, x: AnyTensor, b: AnyTensor) -> Tensor:
    """Whether it is exact for a matrix that is off by a few roundings, each on the scale of its own row."""
    roundings = (tensor(a.shape[-1], real_type(a)) / 8 + 16) * float(limits(a).eps)
    scale = size(a) @ size(x) + size(a).amax(-1, keepdim=True) * size(x).amax(-2, keepdim=True)
    allowed = maximum(scale * roundings, float(limits(a).tiny))
    passes = size(matmul(a, x) - b) / allowed < 1
    return (~(passes & (allowed < float(limits(a).max)))).to("float32").sum() < 0.5
