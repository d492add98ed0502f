"""A script's branches and loops. One that constants decide is followed; any other becomes a block."""

from __future__ import annotations

import re
from collections.abc import Sequence
from copy import copy
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from onnx import TensorProto

from ....errors import GraphFixError
from ....frontends.program.ir import ATEN_CODES, Block, Operand, Variable, number, substituted
from ....standard.guards import RAISES
from . import graphs
from .containers import UNDECIDED, Join, is_mutable, items_of, restore
from .graphs import Node

if TYPE_CHECKING:
    from .importer import Importer

_MAX_UNROLLED = 64


class Raised(Exception):
    """The path ends in this `raise`."""

    def __init__(self, node: Node) -> None:
        self.place, self.is_pytorchs = place_of(node), is_pytorchs(node)


def is_pytorchs(node: Node) -> bool:
    return bool(re.search(r'File ".*torch[/\\]nn[/\\]', node.sourceRange()))


def place_of(node: Node) -> str:
    found = re.search(r'File "(.*)", line (\d+)', node.sourceRange())
    return f"{PurePath(found[1]).name}:{found[2]}" if found else "a script"


def undecided(node: Node) -> GraphFixError:
    return GraphFixError(
        f"{place_of(node)}: the script's {node.kind()} takes a text, a container, an optional or an `is` "
        "that only a run decides, and ONNX has no value for that; nothing was written\n"
        "Decide it by constants, or export the model's Python form."
    )


def branch(importer: Importer, node: Node, condition: Any) -> Sequence[Any]:
    blocks = graphs.blocks_of(node)
    if isinstance(condition, int):
        return importer.inline(blocks[not condition])
    shared, sides = _changed_in(importer, node), list[Block | Raised]()
    before = list(map(copy, shared))
    for block in blocks:
        try:
            sides.append(_run(importer, block, shared, before))
        except Raised as raised:
            sides.append(raised)
    match sides:
        case [Block() as then, Block() as otherwise]:
            results = (join := Join(importer.empty_list))(then.outputs, otherwise.outputs)
            for index in range(node.outputsSize()):
                importer.aliases.note(results[index], [then.outputs[index], otherwise.outputs[index]])
            _require_same_types(importer, [then, otherwise], [phi[1:] for phi in join.phis])
            news, then.outputs, otherwise.outputs = ([phi[index] for phi in join.phis] for index in range(3))
            if condition is not UNDECIDED:
                importer.branch(condition, then, otherwise, news)
            elif news or any(call.writes for side in (then, otherwise) for call in side.all_calls()):
                raise undecided(node)
        case [Block() as taken, Raised() as other] | [Raised() as other, Block() as taken]:
            if not other.is_pytorchs:  # The checks in its layers are left to the runtime's operators.
                if condition is UNDECIDED:
                    raise undecided(node)
                holds = condition if taken is sides[0] else importer.python("not_", condition)
                importer.require(holds, f"{other.place}: {RAISES}")
            importer.calls += taken.calls
            results = taken.outputs
        case [Raised() as first, _]:
            raise first
    return _settle(importer, shared, results)


def loop(importer: Importer, node: Node, count: Operand, condition: Operand, *state: Any) -> Sequence[Any]:
    """The body is followed again with more of the state as variables, until it changes nothing else."""
    (block,), shared = graphs.blocks_of(node), _changed_in(importer, node)
    if UNDECIDED in (count, condition):
        raise undecided(node)
    arguments, is_for = list(block.inputs()), next(block.outputs()).toIValue() is True and condition is True
    if is_for and isinstance(count, int) and (count <= _MAX_UNROLLED or _reads_lists(importer, node)):
        for index in range(count):
            importer.values.update(zip(arguments, (index, *state), strict=True))
            state = tuple(importer.inline(block)[1:])
        return state
    position, initial = number(TensorProto.INT64), dict[Variable, Operand]()
    current = [*state, *map(copy, shared)]
    while True:
        importer.values.update(zip(arguments, (position, *map(_own, current)), strict=False))
        body = _run(importer, block, shared, current[len(state) :])
        joined = (join := Join(importer.empty_list, initial))(current, body.outputs[1:])
        if all(isinstance(old, Variable) and old in initial for _, old, _ in join.phis):
            break
        initial.update({new: substituted(old, lambda x: initial.get(x, x)) for new, old, _ in join.phis})
        current, shared = joined, _become(importer, shared, joined[len(state) :])
    body.inputs = [position, *(old for _, old, _ in join.phis)]
    body.outputs = [body.outputs[0], *(following for _, _, following in join.phis)]
    given, results = [initial[x] for x in body.inputs[1:]], [new for new, _, _ in join.phis]
    importer.loop(count, None if is_for else condition, given, body, results)
    return _settle(importer, shared, joined)


def _require_same_types(importer: Importer, sides: Sequence[Block], pairs: Sequence[Sequence[Any]]) -> None:
    """What follows a branch has the types of the side that the example took.

    Both sides demand them, so that the calls are the same in a trace whose example takes the other.
    """
    outer = importer.calls
    for pair in pairs:
        for side, x, other in zip(sides, pair, pair[::-1], strict=True):
            are_tensors = all(isinstance(y, Variable) and not y.is_number for y in pair)
            if are_tensors and (dtype := other.dtype or x.dtype) in ATEN_CODES and x.data is None:
                importer.calls = side.calls
                importer.require_type(x, dtype)
    importer.calls = outer


def assign(importer: Importer, items: list[Any], position: Variable, new: Variable) -> None:
    """`items[position] = new`, as a branch for each item."""
    python, count = importer.python, len(items)
    is_valid = python("and_", python("ge", position, -count), python("lt", position, count))
    importer.require(is_valid, "a script: a position must be in its list")
    for index, old in enumerate(items):
        items[index] = Join(importer.empty_list)(new, old)
        condition = python("eq", python("mod", position, count), index)
        if items[index] is not new:
            importer.branch(condition, Block([], [], [new]), Block([], [], [old]), [items[index]])


def _run(importer: Importer, block: graphs.Block, shared: Sequence[Any], before: Sequence[Any]) -> Block:
    """Its outputs are followed by what the shared containers hold afterwards."""
    for container, contents in zip(shared, before, strict=True):
        restore(container, contents)
    # A branch or a loop inside may put another kind of container under a container's names.
    named = {name: x for name, x in importer.values.items() if any(x is container for container in shared)}
    try:
        body = importer.block(block)
        latest = {id(x): importer.values[name] for name, x in reversed(named.items())}
    finally:
        importer.values |= named
    body.outputs += (copy(latest.get(id(container), container)) for container in shared)
    return body


def _settle(importer: Importer, shared: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
    count = len(results) - len(shared)
    _become(importer, shared, results[count:])
    return results[:count]


def _become(importer: Importer, shared: Sequence[Any], contents: Sequence[Any]) -> list[Any]:
    """A container stays the same object under all its names, unless it has become another kind."""
    containers = [
        old if type(old) is type(new) else _own(new) for old, new in zip(shared, contents, strict=True)
    ]
    for old, container, new in zip(shared, containers, contents, strict=True):
        if container is old:
            restore(old, new)
        else:
            importer.values |= {name: container for name, x in importer.values.items() if x is old}
    return containers


def _own(x: Any) -> Any:
    return copy(x) if is_mutable(x) else x


def _changed_in(importer: Importer, node: Node) -> list[Any]:
    """The containers from outside that a node in its blocks may change."""
    inner = [child for block in graphs.blocks_of(node) for child in graphs.all_nodes(block)]
    targets = [child.inputsAt(0) for child in inner if graphs.is_mutating(child)]
    if all(map(graphs.is_tensor, targets)):
        return []
    # A target may be any container that the blocks can reach, under another name or within another.
    local = {x for block in graphs.blocks_of(node) for x in graphs.all_values(block)}
    pending = [importer.values[x] for child in inner for x in graphs.inputs_of(child) if x not in local]
    for x in pending:
        pending += items_of(x)
    return list({id(x): x for x in pending if is_mutable(x)}.values())


def _reads_lists(importer: Importer, node: Node) -> bool:
    (body,) = graphs.blocks_of(node)
    operands = (x for child in graphs.all_nodes(body) for x in graphs.inputs_of(child)[:1])
    return any(isinstance(importer.values.get(x), list) for x in operands)
