"""Working out all that a script decides by ranks, types and constants, before the exporter sees it."""

from .jit import Block, C, Graph, Value, all_nodes, blocks_of, inputs_of, is_tensor

_MAX_ROUNDS = 20
_NEVER = {"aten::is_autocast_enabled", "aten::is_grad_enabled", "prim::is_nested", "prim::requires_grad"}


def settle(graph: Graph) -> None:
    C._jit_pass_inline(graph)
    for _ in range(_MAX_ROUNDS):
        before = [node.kind() for node in all_nodes(graph)]
        _drop_guards(graph)
        _answer_questions(graph)
        _resolve_dicts(graph)
        C._jit_pass_constant_propagation_immutable_types(graph)
        C._jit_pass_constant_loop_unrolling(graph)
        C._jit_pass_remove_mutation(graph)
        C._jit_pass_peephole(graph, False)
        C._jit_pass_peephole_list_idioms(graph, True)
        C._jit_pass_dce(graph)
        if [node.kind() for node in all_nodes(graph)] == before:
            return


def _answer_questions(graph: Graph) -> None:
    """Attention layers ask whether two tensors are one, and about things that an ONNX model lacks."""
    for node in all_nodes(graph):
        if node.kind() in _NEVER:
            answer = False
        elif node.kind() in ("aten::__is__", "aten::__isnot__") and all(map(_is_settled, inputs_of(node))):
            answer = (node.inputsAt(0) is node.inputsAt(1)) == (node.kind() == "aten::__is__")
        else:
            continue
        with graph.insert_point_guard(node):
            node.output().replaceAllUsesWith(graph.insertConstant(answer))


def _is_settled(value: Value) -> bool:
    return is_tensor(value) and value.node().kind() != "prim::If"


def _drop_guards(graph: Graph) -> None:
    for node in graph.findAllNodes("prim::If"):
        raises = list(map(_raises, blocks_of(node)))
        if any(raises):
            with graph.insert_point_guard(node):
                node.replaceInput(0, graph.insertConstant(not raises[0]))
    for node in graph.findAllNodes("aten::warn"):
        node.destroy()


def _raises(block: Block) -> bool:
    return any(node.kind() == "prim::RaiseException" for node in block.nodes())


def _resolve_dicts(graph: Graph) -> None:
    """Follow each dict with constant keys through its reads and writes, as far as they are certain."""
    makers = graph.findAllNodes("prim::DictConstruct")
    while makers:
        maker = makers.pop(0)
        inputs, whole = inputs_of(maker), maker.output()
        contents = {key.toIValue(): value for key, value in zip(inputs[::2], inputs[1::2], strict=True)}
        users = {use.user for use in whole.uses()}
        for node in [node for node in all_nodes(graph) if node in users and None not in contents]:
            key = node.inputsAt(1).toIValue() if node.inputsSize() > 1 else None
            with graph.insert_point_guard(node):
                if key is not None and node.kind() == "aten::__contains__":
                    node.output().replaceAllUsesWith(graph.insertConstant(key in contents))
                elif key in contents and node.kind() in ("aten::__getitem__", "aten::get"):
                    node.output().replaceAllUsesWith(contents[key])
                elif (
                    key is not None
                    and node.kind() == "aten::_set_item"
                    and node.owningBlock() is maker.owningBlock()
                ):
                    makers.append(
                        graph.insertNode(graph.create("prim::DictConstruct", [*inputs, *inputs_of(node)[1:]]))
                    )
                    whole.replaceAllUsesAfterNodeWith(node, makers[-1].output().setType(whole.type()))
                    node.destroy()
                    break
                else:
                    break
            node.destroy()
