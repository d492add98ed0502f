"""An archive's program as a graph of placeholders, with its guards, its weights and its names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, helper

from ...errors import GraphFixError
from ...graph.read import nested_nodes
from ...graph.weights import Blob
from ...graph.write import Names
from ..program.exported.conditions import assertions, axis_names
from ..program.exported.higher_order import lowered
from ..program.exported.state import with_new_values
from ..program.ir import Block, Operand, Variable
from ..program.naming import default_names
from ..program.translation import translate
from .archive import Archive
from .importer import import_graph
from .schemas import is_custom
from .signature import Signature, guards, ranges
from .weights import View, Weights


class Assembled(NamedTuple):
    graph: onnx.GraphProto
    blobs: list[Blob]
    """The contents of its initializers, which are only declared."""
    opaque: list[str]
    """The operators that are taken not to write in place, for want of their schemas."""


def assemble(archive: Archive) -> Assembled:
    program, stored = archive.program(), Weights(archive)
    block = import_graph(program.field("graph_module").field("graph"))
    signature = Signature(program, block, stored)
    block.calls[:0] = assertions(signature.arguments, ranges(program), guards(program))
    arguments = [x for x in signature.arguments if x.sizes is not None]
    given = [x.variable for x in arguments]
    block, changed = _functional(block, given, signature)
    weights = {x: signature.weights[x] for x in block.inputs[len(given) :]}
    state = [x for x in changed if x in weights]
    _check_apart(state, weights)

    names = Names(())
    paths = [*(x.path for x in arguments), *(("module", weights[x][0]) for x in state)]
    named = dict(zip([*given, *state], map(names.unique, default_names(paths, "input")), strict=True))
    results = [*signature.results.values(), *(("new", f"{named[x]}_out") for x in changed)]
    kept = {
        path: x
        for path, x in zip(results, block.outputs, strict=True)
        if isinstance(x, Variable | int | float)
    }
    if not kept:
        raise GraphFixError("the program returns no tensor. Return tensors, or containers of them.")
    wishes = default_names(list(kept), "output", paths)
    outputs = [names.unique(f"{name}_out" if name in names.taken else name) for name in wishes]
    named |= {x: names.unique(name or "weight") for x, (name, _) in weights.items() if x not in named}

    graph = translate(Block([*named], block.calls, [*kept.values()]), [*named.values()], outputs)
    axes = dict(zip(given, axis_names(arguments, [*named.values()], {}), strict=True))
    blobs, read = [], {name for node in nested_nodes(graph.node) for name in node.input}
    for x, declared in zip(named, graph.input, strict=True):
        dtype, shape = declared.type.tensor_type.elem_type, _shape(x, axes.get(x, {}), declared)
        declared.CopyFrom(helper.make_tensor_value_info(declared.name, dtype, shape))
        if x in weights and (declared.name in read or x in state):
            graph.initializer.append(TensorProto(name=declared.name, data_type=dtype, dims=shape))
            blobs.append(stored.blob(*weights[x]))
    del graph.input[len(paths) :]
    is_functional = "TRAINING" not in (x.text() for x in program.field("verifiers").items())
    opaque = dict.fromkeys(
        call.operator for call in block.all_calls() if is_custom(call) and not is_functional
    )
    return Assembled(graph, blobs, list(opaque))


def _functional(
    block: Block, given: Sequence[Variable], signature: Signature
) -> tuple[Block, list[Variable]]:
    """It takes the arguments and each tied weight once. It gives the results, and then the new values."""
    firsts: dict[View, Variable] = {}
    same = {x: firsts.setdefault(view, x) for x, (_, view) in signature.weights.items()}
    idle: dict[Variable, Operand] = dict.fromkeys(x for x in block.inputs if x not in same and x not in given)
    outputs = [block.outputs[index] for index in (*signature.results, *signature.targets)]
    targets = {i: same.get(x, x) for i, x in enumerate(signature.targets.values(), len(signature.results))}
    whole = replace(block, inputs=[*given, *firsts.values()], outputs=outputs)
    return with_new_values(lowered(whole, idle | same), targets)


def _check_apart(state: Sequence[Variable], weights: Mapping[Variable, tuple[str, View]]) -> None:
    for name, view in map(weights.__getitem__, state):
        if shared := [other for other, x in weights.values() if x != view and x.overlaps(view)]:
            raise GraphFixError(
                f"the program overwrites {name!r}, which shares its memory with {shared[0]!r}. "
                "Give each a `clone()` of its own, and export it again."
            )


def _shape(x: Variable, axes: Mapping[int, str], declared: onnx.ValueInfoProto) -> list[Any]:
    """A complex tensor has become pairs."""
    sizes = [axes.get(axis, size) for axis, size in enumerate(x.sizes or ())]
    return sizes if declared.type.tensor_type.elem_type == x.dtype else [*sizes, 2]
