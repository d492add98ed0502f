"""Computing a call whose rank is too high for the target, on tensors with axes merged."""

from collections.abc import Sequence

from ...builder.builder import current
from ...errors import Refusal
from ...graph.abstract import AbstractValue, Avals
from ...graph.ir import Call
from ...language import Tensor
from ...standard.holding import LEAST_MAX_RANK, rank_of
from .folded import Folded
from .operators import HANDLERS, Site

__all__ = ["FOLDABLE", "HANDLERS", "Folded", "folded_call", "with_axes_merged"]

FOLDABLE = frozenset([*HANDLERS, "Constant", "If", "Loop"])


def folded_call(call: Call, operands: Sequence[Folded], results: Avals, max_rank: int) -> list[Folded]:
    """It has an operand for each input that is present. Raises `Refusal`."""
    if not all(aval.dtype for aval in results):
        raise Refusal("it is not valid, or its operands are not known")
    found = HANDLERS[call.op](Site(call, operands, results, max_rank))
    return list(map(_as_inferred, [found] if isinstance(found, Folded) else found, results))


def with_axes_merged(call: Call, results: Avals) -> Sequence[Tensor] | None:
    """For a target that limits the rank of this one operator."""
    profile = current().target.profile
    limits = profile.limits.get(call.op, ()) if profile and call.op in HANDLERS else ()
    max_rank = min((max(limit.ranks) for limit in limits if limit.ranks), default=0)
    if not LEAST_MAX_RANK <= max_rank < rank_of(call, results) or call.op == "Reshape":
        return None
    operands = [Folded.of(Tensor(value)) for value in call.inputs if not value.absent]
    return [x.whole() for x in folded_call(call, operands, results, max_rank)]


def _as_inferred(x: Folded, aval: AbstractValue) -> Folded:
    """With the sizes that the rest of the graph knows it by."""
    if aval.shape is None or len(aval.shape) != x.ndim:
        return x
    shape = [size if isinstance(size, int) else n for n, size in zip(x.shape, aval.shape, strict=True)]
    sizes = [n if isinstance(n, int) else size for n, size in zip(shape, aval.shape, strict=True)]
    return Folded(x.data, shape, sizes)
