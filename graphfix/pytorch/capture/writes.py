"""Turning writes in place into new values. The exporter loses a write that goes through a view."""

import torch

from . import jit
from .jit import Block, C, Graph, JitValue, Node

_RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "ravel", "unflatten"}
_RESHAPES |= {"squeeze", "unsqueeze"}
_COPIES_IF_NEEDED = {"contiguous", "to", "resolve_conj", "resolve_neg"}
_SELF_INVERSE = {"transpose", "swapaxes", "swapdims", "t", "mT", "numpy_T", "conj", "_conj", "mH", "matrix_H"}
_INVERSES = {"view_as_real": "view_as_complex", "view_as_complex": "view_as_real"}
_VIEWS_IN_PLACE = {"squeeze_", "unsqueeze_", "transpose_", "t_", "detach_"}
_METADATA_WRITES = {*_VIEWS_IN_PLACE, "requires_grad_", "resize_"}

# The exporter's passes take `index_put` apart, and lose its operands. They do not know this synonym.
_PURE_FORMS = {"index_put": "_index_put_impl", "zero": "zeros_like"}


def mark_copies(graph: Graph) -> None:
    """Clone the result of each `reshape` or `contiguous` that copied, so that it does not count as a view."""
    for node in jit.all_nodes(graph):
        if _name(node) in _RESHAPES | _COPIES_IF_NEEDED and jit.viewed_input(node.output()) and _copied(node):
            with jit.inserting_before(graph, node):
                node.replaceInput(0, jit.call(graph, "clone", node.inputsAt(0), like=node.inputsAt(0)))


def remove_writes(graph: Graph) -> None:
    """The exporter is left only those writes that a scripted branch or loop makes to an outer tensor."""
    for node in jit.all_nodes(graph):
        if _name(node) in _VIEWS_IN_PLACE:
            node.inputsAt(0).replaceAllUsesAfterNodeWith(node, node.output())
            _make_pure(graph, node)
        elif (target := _target(node)) is not None:
            node.outputsAt(0).replaceAllUsesWith(target)
    writes = [(node, target) for node in jit.all_nodes(graph) if (target := _target(node)) is not None]
    roots = ((_root(target), node.owningBlock()) for node, target in writes)
    outer = {root for root, block in roots if not _is_local(root, block, graph)}
    for block in dict.fromkeys(node.owningBlock() for node, _ in writes):
        _Memory(graph, outer).rewrite(block)
    for node in graph.findAllNodes("aten::index_put"):
        _make_pure(graph, node)


def _make_pure(graph: Graph, node: Node) -> None:
    with jit.inserting_before(graph, node):
        node.output().replaceAllUsesWith(_pure_call(graph, node, node.output()))
    node.destroy()


class _Memory:
    """The latest contents of each tensor in a block. A view is taken again after each write to its root."""

    def __init__(self, graph: Graph, untouchable: set[JitValue]) -> None:
        self.graph, self.untouchable = graph, untouchable
        self.contents: dict[JitValue, dict[JitValue, JitValue]] = {}
        """For each root that was written to, the latest of itself and of the views that were read since."""

    def rewrite(self, block: Block) -> None:
        for node in [*block.nodes(), block.returnNode()]:
            target = _target(node)
            if target is not None and _root(target) in self.untouchable:
                target = None
            with jit.inserting_before(self.graph, node):
                self.update(node, block)
                if target is not None:
                    self.write(target, _pure_call(self.graph, node, target))
            if target is not None:
                node.destroy()

    def update(self, node: Node, block: Block) -> None:
        """A view in this block stays on the old tensor, as the recipe for taking it again."""
        recipe = node.owningBlock() is block and _takes_views(node)
        for index, value in list(enumerate(jit.inputs_of(node)))[recipe:]:
            if value.node().owningBlock() is block:
                node.replaceInput(index, self.read(value))
        for inner in jit.blocks_of(node):
            for child in (*inner.nodes(), inner.returnNode()):
                self.update(child, block)

    def read(self, value: JitValue) -> JitValue:
        if (latest := self.contents.get(_root(value))) is None:
            return value
        if value not in latest:
            latest[value] = self.take_again(value, self.read(jit.viewed_input(value)))
        return latest[value]

    def write(self, target: JitValue, new: JitValue) -> None:
        latest = {target: new}
        while (parent := jit.viewed_input(target)) is not None:
            target, new = parent, self.put_back(target, new, self.read(parent))
            latest[target] = new
        self.contents[target] = latest

    def take_again(self, view: JitValue, parent: JitValue) -> JitValue:
        original = jit.viewed_input(view)

        def clone(value: JitValue) -> JitValue:
            node = value.node()
            first = parent if node.inputsAt(0) is original else clone(node.inputsAt(0))  # A list of views.
            copy = self.graph.createClone(node, lambda x: first if x is node.inputsAt(0) else x)
            return self.graph.insertNode(copy).outputsAt(value.offset())

        return clone(view)

    def put_back(self, view: JitValue, new: JitValue, parent: JitValue) -> JitValue:
        """The parent with this view of it replaced."""
        name, arguments = _name(view.node()), jit.inputs_of(view.node())[1:]

        def aten(operator: str, *operands: object, like: JitValue = parent) -> JitValue:
            return jit.call(self.graph, operator, *operands, like=like)

        if name in ("slice", "select", "diagonal"):
            return aten(f"{name}_scatter", parent, new, *arguments)
        if name in _SELF_INVERSE:
            return aten(name, new, *arguments)
        if name == "real" and jit.dtype_of(view) != jit.dtype_of(parent):
            return aten("complex", new, aten("imag", parent, like=new))
        if name == "imag":
            return aten("complex", aten("real", parent, like=new), new)
        if name in _INVERSES:
            return aten(_INVERSES[name], new)
        if name in {*_RESHAPES, *_COPIES_IF_NEEDED, "alias", "detach", "real"}:
            return aten("reshape_as", new, parent)
        # Any other view: take it of the elements' own numbers, which says where each belongs.
        flat = jit.call(self.graph, "arange", jit.call(self.graph, "numel", parent))
        numbers = aten("reshape_as", flat.setType(jit.tensor_type(torch.int64, [None])), parent)
        places = self.take_again(view, numbers.setType(parent.type().with_dtype(torch.int64)))
        return aten("put", parent, places.setType(view.type().with_dtype(torch.int64)), new)


def _pure_call(graph: Graph, node: Node, like: JitValue) -> JitValue:
    """What the node would leave in its target, by the operator's form that writes nothing."""
    name, pairs = _name(node), list(zip(jit.schema_of(node).arguments, jit.inputs_of(node), strict=True))
    pure = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    given = [(formal, value) for formal, value in pairs if not (formal.kwarg_only and formal.alias_info)]
    wanted = [str(formal.type) for formal, _ in given]
    pure = _PURE_FORMS.get(pure, pure)
    for schema in C._jit_get_schemas_for_operator(f"aten::{pure}"):
        rest = schema.arguments[len(given) :]
        same = [str(formal.type) for formal in schema.arguments[: len(given)]] == wanted
        if same and all(formal.has_default_value() for formal in rest) and not schema.is_mutable:
            inputs = [*(value for _, value in given), *(graph.insertConstant(f.default_value) for f in rest)]
            result = jit.insert(graph, f"aten::{pure}", inputs, like.type())
            return _in_type_of(graph, result, like, [value for _, value in given])
    target = jit.written_input(node)  # Such as `uniform_`, which the exporter knows.
    copy = jit.call(graph, "clone", target, like=like)
    on_copy = graph.createClone(node, lambda value: copy if value is target else value)
    return graph.insertNode(on_copy).output()


def _in_type_of(graph: Graph, result: JitValue, target: JitValue, operands: list[JitValue]) -> JitValue:
    """In place, `half += float` stays half."""
    arithmetic = _name(result.node()) not in ("copy", "fill", "masked_fill", "_index_put_impl")
    types = {
        dtype for x in operands if (dtype := jit.dtype_of(x)) and dtype.is_floating_point and x.type().dim()
    }
    if not arithmetic or not (dtype := jit.dtype_of(target)) or dtype.is_complex or types <= {dtype}:
        return result
    result.setType(target.type().with_dtype(max(types, key=lambda dtype: torch.finfo(dtype).bits)))
    return jit.call(graph, "type_as", result, target, like=target)


def _copied(node: Node) -> bool:
    before, after = node.inputsAt(0), node.output()
    if not (before.isCompleteTensor() and after.isCompleteTensor()):
        return False
    sizes, strides = before.type().sizes(), before.type().strides()
    if _name(node) in _COPIES_IF_NEEDED:
        asked = _name(node) == "to" and node.namedInput("copy").toIValue()
        return asked or (jit.dtype_of(before), strides) != (jit.dtype_of(after), after.type().strides())
    try:
        torch.empty_strided(sizes, strides, device="meta").view(after.type().sizes())
    except (RuntimeError, ValueError):
        return True
    return False


def _target(node: Node) -> JitValue | None:
    return None if _name(node) in _METADATA_WRITES else jit.written_input(node)


def _takes_views(node: Node) -> bool:
    users = (use.user for value in jit.outputs_of(node) for use in value.uses())
    makers = [node, *(user for user in users if user.kind() == "prim::ListUnpack")]
    return any(jit.viewed_input(value) is not None for maker in makers for value in jit.outputs_of(maker))


def _root(value: JitValue) -> JitValue:
    while (parent := jit.viewed_input(value)) is not None:
        value = parent
    return value


def _is_local(root: JitValue, block: Block, graph: Graph) -> bool:
    """A loop's variable, a branch's result or a list's item may be another name for an outer tensor."""
    maker = root.node()
    if maker.owningBlock() is not block or jit.blocks_of(maker) or maker.kind() == "aten::__getitem__":
        return False
    return maker.kind() != "prim::Param" or block is graph.block()


def _name(node: Node) -> str:
    return str(node.kind()).removeprefix("aten::")
