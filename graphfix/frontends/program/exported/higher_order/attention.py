"""`flex_attention`, as PyTorch computes it without a compiler: all scores at once, whatever the blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import TensorProto

from ...ir import ATEN_CODES, Block, Call, Operand, Operands, Variable, aten_names, variables
from .rewriter import Handler, Rewriter

_INT64 = ATEN_CODES[TensorProto.INT64]
_ELEMENTWISE = aten_names("""
    add sub rsub mul div true_divide floor_divide remainder fmod pow neg abs sign reciprocal square sqrt
    rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh atan atan2 sinh cosh erf sigmoid relu gelu
    silu softplus floor ceil round trunc clamp clamp_min clamp_max clip minimum maximum where masked_fill
    lerp isnan isinf eq ne lt le gt ge logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor bitwise_not __and__ __or__ __xor__ __lshift__ __rshift__ to _to_copy type_as clone detach
    alias contiguous ones_like zeros_like full_like
""")
_CONSTANT = ("aten::new_ones", "aten::new_zeros", "aten::new_full")


def _flex_attention(
    out: Rewriter,
    call: Call,
    query: Variable,
    key: Variable,
    value: Variable,
    score_mod: Block,
    block_mask: Sequence[Any],
    scale: Operand,
    _options: Operand,
    score_captures: Operands = (),
    mask_captures: Operands = (),
) -> Operands:
    wide = ATEN_CODES[TensorProto.DOUBLE if query.dtype == TensorProto.DOUBLE else TensorProto.FLOAT]
    q, k = (out.aten("to.dtype", x, dtype=wide) for x in (query, _for_each_head(out, key, query)))
    scores = out.aten("matmul", q, other=out.aten("transpose.int", k, dim0=2, dim1=3))
    scores = out.aten("mul.Tensor", scores, other=scale)
    positions = [_positions(out, scores, axis) for axis in range(4)]

    everywhere = _Broadcaster(out.scope, out.calls, out.handlers, out.values, {scores, *positions})
    (modified,) = everywhere.inline(score_mod, [scores, *positions, *score_captures])
    (mask,) = everywhere.inline(block_mask[-1], [*positions, *mask_captures])
    modified = out.aten("expand_as", out.aten("to.dtype", modified, dtype=wide), other=scores)
    scores = out.aten("masked_fill.Scalar", modified, mask=out.aten("logical_not", mask), value=-math.inf)

    weights = out.aten("type_as", out.aten("_safe_softmax", scores, dim=-1), other=query)
    attended = out.aten("matmul", weights, other=_for_each_head(out, value, query))
    statistics = (out.aten(name, scores, dim=[-1]) for name in ("logsumexp", "amax"))
    results = [attended, *(out.aten("div.Tensor", x, other=math.log(2)) for x in statistics)]
    for new, old in zip(results, variables(call.results), strict=False):
        new.dtype, new.sizes, new.strides = old.dtype, old.sizes, old.strides
    return results


def _for_each_head(out: Rewriter, x: Variable, query: Variable) -> Variable:
    """A head of the keys or values serves a group of the queries' heads."""
    group = out.python("floordiv", out.size(query, 1), out.size(x, 1))
    spread = out.aten("expand", out.aten("unsqueeze", x, dim=2), size=[-1, -1, group, -1, -1])
    return out.aten("flatten.using_ints", spread, start_dim=1, end_dim=2)


def _positions(out: Rewriter, scores: Variable, axis: int) -> Variable:
    positions = out.call("aten::arange", {"end": out.size(scores, axis), "dtype": _INT64}, Variable())
    for other in (other for other in range(4) if other != axis):
        positions = out.aten("unsqueeze", positions, dim=other)
    return positions


@dataclass
class _Broadcaster(Rewriter):
    """Applies a function of one score and its four positions to all of them, as `vmap` does."""

    batched: set[Variable] = field(default_factory=set)
    """These have four more axes in front than the function sees."""
    lookups: dict[Variable, tuple[Operand, Operands]] = field(default_factory=dict)
    """The table and indices behind `table[i]`, so that `table[i][j]` can be `table[i, j]`."""

    def emit(self, call: Call) -> Operands:
        operands = [x for x in call.inputs if x in self.batched]
        if not operands or call.operator in self.handlers:
            return super().emit(call)
        result, table = Variable(), call.arguments.get("self")
        if call.operator in _CONSTANT and call.arguments["size"] == []:
            return super().emit(call)
        if call.operator in ("aten::index", "aten::select") and (indices := _leading_indices(call)):
            indices = list(map(self.as_tensor, indices))
            if isinstance(table, Variable) and table in self.lookups:
                table, before = self.lookups[table]
                indices = [*before, *indices]
            if table not in self.batched and all(map(self.is_element, indices)):
                self.lookups[result] = table, indices
                self.batched.add(self.call("aten::index.Tensor", {"self": table, "indices": indices}, result))
                return [result]
        elif call.operator in _ELEMENTWISE and [x.sizes for x in variables(call.results)] == [()]:
            self.batched.add(result)
            return self.add(replace(call, results=[result], scope=self.scope))
        advice = "Use only elementwise operators there, and indexing of captured tensors."
        raise self.refusal(call, "it is within a `score_mod` or `mask_mod` of flex_attention", advice)

    def add(self, call: Call) -> Operands:
        self.calls.append(call)
        return call.results

    def as_tensor(self, index: Operand) -> Operand:
        if isinstance(index, Variable) and not index.is_number:
            return index
        return self.call("aten::scalar_tensor", {"s": index, "dtype": _INT64}, Variable(sizes=()))

    def is_element(self, x: Operand) -> bool:
        return isinstance(x, Variable) and (x in self.batched or x.sizes == ())


def _leading_indices(call: Call) -> Operands:
    if call.operator == "aten::select":
        return [call.arguments["index"]] if call.arguments["dim"] == 0 else []
    indices = call.arguments["indices"]
    return indices if isinstance(indices, list) and None not in indices else []


def _flat_apply(out: Rewriter, call: Call, _function: Operand, _tree: Operand, *flat: Operand) -> Operands:
    """Within a `score_mod`, indexing is traced as a call of this class."""
    if len(flat) < 3 or not str(flat[0]).endswith(".ModIndex"):
        raise out.refusal(call, "it calls Python code", "Export a model that does without it.")
    return out.emit(Call("aten::index", {"self": flat[1], "indices": list(flat[2:])}, call.results, "Tensor"))


HANDLERS: dict[str, Handler] = {
    "higher_order::flex_attention": _flex_attention,
    "higher_order::flat_apply": _flat_apply,
}
