"""Working out all that a script decides by ranks, types and constants, before the exporter sees it."""

from .jit import Block, C, Graph, all_nodes

_MAX_ROUNDS = 20


def settle(graph: Graph) -> None:
    C._jit_pass_inline(graph)
    for _ in range(_MAX_ROUNDS):
        before = [node.kind() for node in all_nodes(graph)]
        _drop_guards(graph)
        _resolve_dicts(graph)
        C._jit_pass_constant_propagation_immutable_types(graph)
        C._jit_pass_constant_loop_unrolling(graph)
        C._jit_pass_remove_mutation(graph)
        C._jit_pass_peephole(graph, False)
        C._jit_pass_peephole_list_idioms(graph, True)
        C._jit_pass_dce(graph)
        if [node.kind() for node in all_nodes(graph)] == before:
            return


def _drop_guards(graph: Graph) -> None:
    for node in graph.findAllNodes("prim::If"):
        raises = list(map(_raises, node.blocks()))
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
        inputs, whole = list(maker.inputs()), maker.output()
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
                        graph.insertNode(
                            graph.create("prim::DictConstruct", [*inputs, *list(node.inputs())[1:]])
                        )
                    )
                    whole.replaceAllUsesAfterNodeWith(node, makers[-1].output().setType(whole.type()))
                    node.destroy()
                    break
                else:
                    break
            node.destroy()
