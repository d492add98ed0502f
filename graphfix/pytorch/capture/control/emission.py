"""The tree as one block, with an `If` for each branch that has both sides, and a `Loop` for each loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from ....frontends.program.emitter import Emitter
from ....frontends.program.ir import (
    GUARDS,
    Block,
    Call,
    Operand,
    Variable,
    positional,
    substituted,
    variables,
)
from ....graph.data import numpy_dtype
from ..jit.rows import LEAST_OPSET_FOR_LISTS
from .environment import Path
from .grafting import Tree
from .marks import Row
from .tree import Aliases, Branch, Collection, Loop, Scope, Test, reads, signature

Annotate = Callable[[Scope, Test, Sequence[Scope]], Sequence[Call]]
"""The calls before a test, such as its guard. It is told the test's scope, and the inner ones that stay."""


def emit(tree: Tree, outputs: Sequence[Path], annotate: Annotate, decided: Mapping[int, bool]) -> Block:
    """A branch that is `decided`, by its key, keeps that side alone."""
    emission = _Emission(tree, annotate, decided)
    block = emission.block(tree.root, outputs)
    block.inputs = [*tree.inputs, *(x for x, _ in tree.weights.values())]
    return pruned(emission.renamed(block, keeps_examples=True))


class _Carried(NamedTuple):
    """A part of a loop's state: before the loop, at the start and the end of a step, and afterwards."""

    initial: Operand
    argument: Variable
    following: Operand
    result: Variable


class _Emission:
    def __init__(self, tree: Tree, annotate: Annotate, decided: Mapping[int, bool]) -> None:
        self.aliases, self.opset = Aliases(tree.aliases), tree.opset
        self.annotate, self.decided = annotate, decided

    def block(self, scope: Scope, paths: Sequence[Path]) -> Block:
        out = Emitter()
        for item in scope.items:
            if isinstance(item, Call):
                out.calls.append(item)
                out.scope = item.scope
                continue
            inner = item.scopes
            if isinstance(item, Branch) and self.decided.get(item.reading.key) in item.sides:
                inner = [item.sides[self.decided[item.reading.key]]]
            out.calls += self.annotate(scope, item, inner)
            if isinstance(item, Loop):
                self._loop(out, item)
            elif isinstance(item, Branch):
                self._branch(out, item, inner)
        return Block([], out.calls, [scope.results[path] for path in paths])

    def renamed(self, block: Block, keeps_examples: bool = False) -> Block:
        """What follows compares the sizes and strides of a call's operands and results, so a call that was
        traced on another example may keep its operands, as aliases."""
        out = Emitter()

        def own(x: Variable) -> Operand:
            known = self.aliases(x)
            is_tensor = isinstance(known, Variable) and x.sizes and x.rank == known.rank and x.data is None
            if not (keeps_examples and is_tensor) or (x.sizes, x.strides) == (known.sizes, known.strides):
                return known  # type: ignore[no-any-return]
            return out.call("aten::alias", {"self": known}, x.like())

        def operand(call: Call, name: str) -> Any:
            if isinstance(x := call.arguments[name], Block):
                return self.renamed(x, keeps_examples)
            # A write may change the shape of the tensor itself, and not of an alias.
            is_filled = name == "out" and _sizes(x) == _sizes(call.results)
            return substituted(
                x, self.aliases if (name in call.writes and not is_filled) or call.blocks else own
            )

        for call in block.calls:
            out.scope = call.scope
            arguments = {name: operand(call, name) for name in call.arguments}
            out.calls.append(replace(call, arguments=arguments))
        return Block(block.inputs, out.calls, substituted(block.outputs, self.aliases))

    def _branch(self, out: Emitter, branch: Branch, sides: Sequence[Scope]) -> None:
        ordered = sides if len(sides) == 1 else [branch.sides[True], branch.sides[False]]
        blocks, results = (
            [self.block(side, list(branch.results)) for side in ordered],
            branch.results.values(),
        )
        if len(blocks) == 1 or len({signature(pruned(self.renamed(x)), self.aliases) for x in blocks}) == 1:
            out.calls += blocks[0].calls
            self.aliases.update(zip(results, blocks[0].outputs, strict=True))
            return
        differing = []
        for result, a, b in zip(results, *(block.outputs for block in blocks), strict=True):
            if self.aliases(a) is self.aliases(b):
                self.aliases[result] = a
            else:
                differing.append((self._either(result, a, b), a, b))
        news, blocks[0].outputs, blocks[1].outputs = ([row[index] for row in differing] for index in range(3))
        out.branch(branch.witness, blocks[0], blocks[1], news)

    def _either(self, result: Variable, *options: Any) -> Variable:
        """The example's rank holds only if both sides have it."""
        if len({self.aliases(x).rank for x in options}) == 1:
            return result
        self.aliases[result] = unranked = Variable(result.dtype)
        return unranked

    def _loop(self, out: Emitter, loop: Loop) -> None:
        if loop.body is None:
            self.aliases.update((x, loop.initial[path]) for path, x in loop.results.items())
            for collection in loop.collections.values():
                self.aliases[collection.result] = _start(out, collection)
            return
        body, carried = self.block(loop.body, [*loop.results, ()]), list[_Carried]()
        again, is_while = body.outputs.pop(), loop.witness.dtype == TensorProto.BOOL
        for (path, result), following in zip(loop.results.items(), body.outputs, strict=True):
            if self.aliases(following) is loop.inputs[path]:  # It is only written in place.
                self.aliases[loop.inputs[path]] = self.aliases[result] = loop.initial[path]
            else:
                carried.append(_Carried(loop.initial[path], loop.inputs[path], following, result))
        inner, after, rows = Emitter(out.scope, body.calls), Emitter(out.scope), dict[Variable, Operand]()
        for collection in loop.collections.values():
            item = loop.body.results[collection.path, Row]
            if collection.axis is None:
                rows[collection.result] = item
            elif self.opset >= LEAST_OPSET_FOR_LISTS:
                carried.append(_listed(out, inner, after, collection, item))
            else:
                carried.append(_accumulated(out, inner, collection, item, loop.inputs[()]))
        body.inputs = [loop.inputs[()], *(x.argument for x in carried)]
        body.outputs = [again if is_while else True, *(x.following for x in carried), *rows.values()]
        count, condition = (None, loop.witness) if is_while else (loop.witness, None)
        out.loop(count, condition, [x.initial for x in carried], body, [*(x.result for x in carried), *rows])
        out.calls += after.calls


def _sizes(operand: Any) -> list[object]:
    return [x.sizes for x in variables(operand)]


def _listed(
    before: Emitter, body: Emitter, after: Emitter, collection: Collection, item: Operand
) -> _Carried:
    """The pieces of a `cat` may differ in length, so they go into a sequence."""
    first = collection.start or before.call("prim::ListConstruct", {}, Variable(collection.result.dtype))
    items, result, attributes = Variable(), Variable(), {"axis": collection.axis, "stacks": 0}
    after.calls.append(
        Call("graphfix::Join", positional([result]), [collection.result], attributes=attributes)
    )
    return _Carried(
        first, items, body.call("graphfix::Append", positional([items, item]), Variable()), result
    )


def _accumulated(
    before: Emitter, body: Emitter, collection: Collection, item: Operand, index: Variable
) -> _Carried:
    """Without sequences, each step copies all the earlier pieces."""
    so_far, longer = collection.result.like(), Emitter(body.scope)
    following = longer.call("aten::cat", {"tensors": [so_far, item], "dim": collection.axis}, so_far.like())
    if collection.start:
        body.calls += longer.calls
    else:
        sides = Block([], [], [item]), Block([], longer.calls, [following])
        body.branch(body.python("eq", index, 0), *sides, [following := so_far.like()])
    return _Carried(_start(before, collection), so_far, following, collection.result)


def _start(out: Emitter, collection: Collection) -> Variable:
    """What it is without a step."""
    whole = collection.result
    if collection.start and collection.axis is not None:
        return out.call("aten::cat", {"tensors": collection.start, "dim": collection.axis}, whole.like())
    nothing = np.zeros([0] * (whole.rank or 0), numpy_dtype(whole.dtype))
    return Variable(whole.dtype, nothing.shape, data=nothing)


def pruned(block: Block) -> Block:
    """Without the calls, and the results of branches, that nothing reads."""
    live, calls = set(variables(block.outputs)), []
    for call in reversed(block.calls):
        if call.operator == "prim::If":
            kept = [index for index, x in enumerate(call.results) if not live.isdisjoint(variables(x))]
            sides: dict[str, Operand] = {
                name: pruned(replace(x, outputs=[x.outputs[index] for index in kept]))
                for name, x in call.arguments.items()
                if isinstance(x, Block)
            }
            call = replace(call, arguments=call.arguments | sides, results=[call.results[i] for i in kept])
        elif call.operator == "prim::Loop":
            call = replace(call, arguments=call.arguments | {"body": pruned(call.blocks[0])})
        has_effect = any(inner.writes or inner.operator in GUARDS for inner in call.all_calls())
        if has_effect or not live.isdisjoint(variables(call.results)):
            calls.append(call)
            live.update(reads(call))
    return replace(block, calls=calls[::-1])
