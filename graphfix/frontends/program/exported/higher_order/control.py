"""Branches and loops."""

from collections.abc import Callable

from onnx import TensorProto

from ...ir import Block, Call, Operand, Operands, Variable, number
from .rewriter import Handler, Rewriter, fresh


def _cond(out: Rewriter, call: Call, test: Operand, then: Block, otherwise: Block, xs: Operands) -> Operands:
    sides = (lambda: out.inline(then, xs)), (lambda: out.inline(otherwise, xs))
    return _if(out, _truth(out, test), *sides, fresh(call))


def _while_loop(
    out: Rewriter, call: Call, test: Block, body: Block, initial: Operands, others: Operands
) -> Operands:
    def holds(state: Operands) -> Operand:
        return _truth(out, out.inline(test, [*state, *others])[0])

    def step(_index: Variable, *state: Variable) -> Operands:
        following = out.inline(body, [*state, *others])
        return [holds(following), *following]

    return _loop(out, None, holds(initial), initial, step, fresh(call))


def _scan(
    out: Rewriter, call: Call, body: Block, initial: Operands, xs: Operands, others: Operands
) -> Operands:
    def step(index: Variable, *state: Variable) -> Operands:
        return [True, *out.inline(body, [*state, *_rows(out, xs, index), *others])]

    return _loop(out, _length(out, xs), True, initial, step, fresh(call))


def _map(out: Rewriter, call: Call, body: Block, xs: Operands, others: Operands) -> Operands:
    def step(index: Variable, idle: Variable) -> Operands:
        return [True, idle, *out.inline(body, [*_rows(out, xs, index), *others])]

    # At opset 10 a Loop must have a state.
    return _loop(out, _length(out, xs), True, [0], step, [number(TensorProto.INT64), *fresh(call)])[1:]


def _associative_scan(out: Rewriter, call: Call, body: Block, xs: Operands, others: Operands) -> Operands:
    """One row after another. The first is its own result."""
    rows = [x.like(sizes=x.sizes and x.sizes[1:], strides=None) for x in fresh(call)]

    def step(index: Variable, *state: Variable) -> Operands:
        row = _rows(out, xs, index)
        sides = (lambda: out.inline(body, [*state, *row, *others])), (lambda: row)
        totals = _if(out, out.python("gt", index, 0), *sides, [x.like() for x in rows])
        return [True, *totals, *totals]

    return _loop(out, _length(out, xs), True, _rows(out, xs, 0), step, rows + fresh(call))[len(xs) :]


def _if(
    out: Rewriter,
    condition: Operand,
    then: Callable[[], Operands],
    otherwise: Callable[[], Operands],
    results: list[Variable],
) -> Operands:
    out.branch(condition, out.block([], then), out.block([], otherwise), results)
    return results


def _loop(
    out: Rewriter,
    count: Operand,
    condition: Operand,
    state: Operands,
    step: Callable[..., Operands],
    results: list[Variable],
) -> Operands:
    """The results past the state are stacked."""
    body = out.block([number(TensorProto.INT64), *(x.like() for x in results[: len(state)])], step)
    out.loop(2**63 - 1 if count is None else count, condition, state, body, results)
    return results


def _length(out: Rewriter, xs: Operands) -> Variable:
    length = out.size(xs[0], 0)
    out.require(out.python("gt", length, 0), "PyTorch does not scan or map over an empty axis")
    return length


def _rows(out: Rewriter, xs: Operands, index: Operand) -> Operands:
    return [out.aten("select.int", x, dim=0, index=index) for x in xs]


def _truth(out: Rewriter, x: Operand) -> Operand:
    if isinstance(x, Variable) and not x.is_number:
        return out.python("bool", x)
    return x


HANDLERS: dict[str, Handler] = {
    "higher_order::cond": _cond,
    "higher_order::while_loop": _while_loop,
    "higher_order::scan": _scan,
    "higher_order::map_impl": _map,
    "higher_order::associative_scan": _associative_scan,
}
