"""Constant propagation in a script: all that ranks, types and constants decide, before the exporter runs."""

import re
from pathlib import PurePath

from . import jit
from .jit import Block, C, Graph, JitValue, Node

_MAX_ROUNDS = 20
_NEVER = {"aten::is_autocast_enabled", "aten::is_grad_enabled", "prim::is_nested", "prim::requires_grad"}


def propagate_constants(graph: Graph) -> list[str]:
    """Returns the place of each assert that is still open. Their conditions are the last outputs."""
    C._jit_pass_inline(graph)
    asserts: list[str] = []
    for _ in range(_MAX_ROUNDS):
        before = [node.kind() for node in jit.all_nodes(graph)]
        asserts += _lift_asserts(graph)
        _answer_questions(graph)
        _resolve_dicts(graph)
        C._jit_pass_constant_propagation_immutable_types(graph)
        C._jit_pass_constant_loop_unrolling(graph)
        C._jit_pass_remove_mutation(graph)
        C._jit_pass_peephole(graph, False)
        C._jit_pass_peephole_list_idioms(graph, True)
        C._jit_pass_dce(graph)
        if [node.kind() for node in jit.all_nodes(graph)] == before:
            break
    first = graph.return_node().inputsSize() - len(asserts)
    for index in reversed(range(len(asserts))):
        if graph.return_node().inputsAt(first + index).toIValue() is True:
            graph.eraseOutput(first + index)
            del asserts[index]
    return asserts


def _answer_questions(graph: Graph) -> None:
    """Attention layers ask whether two tensors are one, and about things that an ONNX model lacks."""
    for node in jit.all_nodes(graph):
        if node.kind() in _NEVER:
            jit.replace_by_constant(graph, node, False)
        elif node.kind() in ("aten::__is__", "aten::__isnot__") and _has_definite_tensors(node):
            are_one = node.inputsAt(0) is node.inputsAt(1)
            jit.replace_by_constant(graph, node, are_one == (node.kind() == "aten::__is__"))


def _has_definite_tensors(node: Node) -> bool:
    return all(jit.is_tensor(x) and x.node().kind() != "prim::If" for x in jit.inputs_of(node))


def _lift_asserts(graph: Graph) -> list[str]:
    """Drop each side that raises. Unless PyTorch's own layer has it, an output says that it is not taken."""
    places = []
    for node in graph.findAllNodes("prim::If"):
        raises = [block.findNode("prim::RaiseException", False) for block in jit.blocks_of(node)]
        if not any(raises) or node.input().toIValue() is not None:
            continue
        with graph.insert_point_guard(node):
            if place := _users_place(raises[0] or raises[1]):
                holds = jit.call(graph, "__not__", node.input()) if raises[0] else node.input()
                graph.registerOutput(_led_out(graph, holds, node.owningBlock()))
                places.append(place)
            node.replaceInput(0, graph.insertConstant(not raises[0]))
    for node in graph.findAllNodes("aten::warn"):
        node.destroy()
    return places


def _users_place(node: Node) -> str | None:
    found = re.search(r'File "(.*)", line (\d+)', node.sourceRange())
    if found and "/torch/nn/" in PurePath(found[1]).as_posix():
        return None
    return f"{PurePath(found[1]).name}:{found[2]}" if found else "a script"


def _led_out(graph: Graph, holds: JitValue, block: Block) -> JitValue:
    """A value of the main graph that says whether the condition held each time that its block ran."""
    while (owner := block.owningNode()) is not None:
        with graph.insert_point_guard(owner):
            true = graph.insertConstant(True)
        if owner.kind() == "prim::If":
            for side in jit.blocks_of(owner):
                side.registerOutput(holds if side is block else true)
        else:
            owner.addInput(true)
            with graph.insert_point_guard(block.returnNode()):
                so_far = block.addInputToBlock().setType(C.BoolType.get())
                block.registerOutput(jit.call(graph, "__and__", so_far, holds))
        holds, block = owner.addOutput().setType(C.BoolType.get()), owner.owningBlock()
    return holds


def _resolve_dicts(graph: Graph) -> None:
    """Follow each dict with constant keys through its reads and writes, as far as they are certain."""
    makers = graph.findAllNodes("prim::DictConstruct")
    while makers:
        maker = makers.pop(0)
        inputs, whole = jit.inputs_of(maker), maker.output()
        contents = {key.toIValue(): value for key, value in zip(inputs[::2], inputs[1::2], strict=True)}
        users = {use.user for use in whole.uses()}
        for node in [node for node in jit.all_nodes(graph) if node in users and None not in contents]:
            key = node.inputsAt(1).toIValue() if node.inputsSize() > 1 else None
            is_beside = node.owningBlock() is maker.owningBlock()
            if key is not None and node.kind() == "aten::__contains__":
                jit.replace_by_constant(graph, node, key in contents)
            elif key in contents and node.kind() in ("aten::__getitem__", "aten::get"):
                node.output().replaceAllUsesWith(contents[key])
            elif key is not None and node.kind() == "aten::_set_item" and is_beside:
                items = [*inputs, *jit.inputs_of(node)[1:]]
                with graph.insert_point_guard(node):
                    updated = jit.insert(graph, "prim::DictConstruct", items, whole.type())
                whole.replaceAllUsesAfterNodeWith(node, updated)
                makers.append(updated.node())
                node.destroy()
                break
            else:
                break
            node.destroy()
