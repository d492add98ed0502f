"""Functionalisation: each write in place becomes a new value, of its target and of all that shares it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ....errors import GraphFixError
from ..functional import pure, unrolled
from ..ir import Block, Call, Operand, Variable, substituted, variables
from .contents import Memory, ReshapedInside
from .views import VIEWS


class _Inner(NamedTuple):
    """A side of a branch, or the body of a loop."""

    block: Block
    memory: Memory
    """At its end."""
    returned: list[Operand]
    """The tensors that its outputs are."""
    written: list[Variable]
    """The tensors from outside whose contents it changes."""
    reshaped: set[Variable]
    """Those whose shape it changes."""

    def giving(self, tensors: Sequence[Variable], place: int) -> Block:
        """With their contents among its outputs. In a loop, that is before those that it stacks."""
        old, new = self.block.outputs, (self.memory.contents.get(x, x) for x in tensors)
        return replace(self.block, outputs=[*old[:place], *new, *old[place:]])


def without_writes(block: Block) -> Block:
    if not any(call.writes for call in block.all_calls()):
        return block
    return _rewritten(Memory(), block)


def _rewritten(memory: Memory, block: Block) -> Block:
    for whole in block.calls:
        memory.out.scope, memory.out.place = whole.scope, whole.place
        for call in unrolled(whole):
            control = {"prim::If": _branch, "prim::Loop": _loop}.get(call.operator)
            (control or (_write if call.writes else Memory.compute))(memory, call)
    return Block(block.inputs, memory.out.calls, memory.read(block.outputs))


def _write(memory: Memory, original: Call) -> None:
    targets = [memory.named(x) for x in variables([original.arguments[name] for name in original.writes])]
    call, is_in_place = pure(original)
    if call.operator in VIEWS:  # Such as `squeeze_`, which changes no element.
        memory.compute(replace(call, results=[result := next(variables(call.results), targets[0].like())]))
        memory.rebind(targets[0], result)
        return
    given = list(variables(call.results)) if is_in_place else []
    memory.same |= zip(given, targets, strict=False)
    sources = variables(call.arguments.get("src") if call.operator == "aten::copy" else None)
    if any(memory.coincide(targets[0], memory.named(x)) for x in sources):
        return  # The last step of `x[i] += 1`.
    new = [x.like() for x in (*given, *targets[len(given) :])]
    results = new if is_in_place else [*call.results, *new]
    memory.out.calls.append(replace(call, arguments=memory.read(call.arguments), results=results))
    is_out = original.writes[0] not in call.arguments
    for target, value in zip(targets, new, strict=True):
        if call.operator in ("aten::resize", "aten::resize_as"):
            if target in memory.layouts.views or not memory.layouts.is_contiguous(target):
                raise _refusal("resizes a view, which shows the memory around it", "Resize a `clone()`")
            memory.resize(target, value)
            continue
        if is_out and target.strides and value.strides and target.sizes != value.sizes:
            memory.resize(target, value)
        memory.store(memory.named(target), value)


def _branch(memory: Memory, call: Call) -> None:
    condition, count = memory.read(call.arguments["condition"]), len(call.results)
    sides = [_inside(memory, block, {}) for block in call.blocks]
    written = list(dict.fromkeys(x for side in sides for x in side.written))
    operands = [condition, *(side.giving(written, count) for side in sides)]
    _leave(memory, replace(call, arguments=dict(zip(call.arguments, operands, strict=True))), written, count)
    for result, *options in zip(call.results, *(side.returned for side in sides), strict=True):
        memory.may_be(result, options)
    memory.reshaped.update(*(side.reshaped for side in sides))


def _loop(memory: Memory, call: Call) -> None:
    (body,), given = call.blocks, dict[str, Any](call.arguments)
    header = {name: memory.read(given[name]) for name in ("count", "condition")}
    initial, local = memory.read(given["state"]), set(body.defines()) - set(body.inputs)
    # A first pass shows which of the state is only ever written in place.
    places = list(zip(body.inputs[1:], given["state"], _inside(memory, body, {}).returned[1:], strict=False))
    for argument, first, following in places:
        root = memory.layouts.root(following) if isinstance(following, Variable) else None
        later = [None, *memory.doubles[root] - local] if root and root in local else [following]
        memory.may_be(argument, [first] if following is argument else [first, *later])
    # A second shows which outer tensors it writes to. Those become state too.
    _, _, _, written, reshaped = _inside(memory, body, {})
    if reshaped:
        raise ReshapedInside
    carried = {x: x.like() for x in written}
    block = _inside(memory, body, carried).giving(written, 1 + len(initial))
    arguments: dict[str, Operand] = {
        "state": [*initial, *(memory.contents.get(x, x) for x in written)],
        "body": replace(block, inputs=[*body.inputs, *carried.values()]),
    }
    _leave(memory, replace(call, arguments=header | arguments), written, len(initial))
    for result, (argument, first, following) in zip(call.results, places, strict=False):
        memory.may_be(result, [first] if argument in memory.same else [first, following])


def _inside(outer: Memory, block: Block, carried: Mapping[Variable, Variable]) -> _Inner:
    memory, before = outer.fork(), outer.contents | dict(carried)
    memory.contents |= carried
    rewritten = _rewritten(memory, block)
    local = {*block.defines(), *rewritten.defines()}
    reshaped = (memory.same.keys() - outer.same.keys() | memory.reshaped - outer.reshaped) - local
    written = [x for x, value in memory.contents.items() if x not in local and value is not before.get(x)]
    return _Inner(rewritten, memory, substituted(block.outputs, memory.named), written, reshaped)


def _leave(memory: Memory, call: Call, written: Sequence[Variable], place: int) -> None:
    """Adds a branch or a loop, with a further result for each tensor that it writes to."""
    old, new = call.results, {x: x.like() for x in written}
    memory.out.calls.append(replace(call, results=[*old[:place], *new.values(), *old[place:]]))
    memory.contents |= new


def _refusal(what: str, cure: str) -> GraphFixError:
    return GraphFixError(f"the model {what}; nothing was written\n{cure} instead.")
