"""The operands that the tracer cannot make constants of: packed weights and sparse tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from ...arrays import is_sparse
from ...trees import tensors
from ..control.marks import Source
from ..packed import is_packed
from . import graphs
from .graphs import C
from .origins import Origins
from .scripted import value_of


def has_packed(args: Sequence[Any]) -> bool:
    return any(is_packed(x) for item in args for x in (item if isinstance(item, list) else [item]))


def call_with_packed(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The call's result, with a node for it in the trace."""
    with graphs.untraced():
        result, packet = func(*args, **kwargs), getattr(func, "overloadpacket", func)
        schema = getattr(packet, C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs))._schema
    if len(args) == 1:  # It only asks the weights something.
        return result
    graph, results = C._get_tracing_state().graph(), tensors(result).values()
    given = dict(zip((formal.name for formal in schema.arguments), args, strict=False)) | dict(kwargs)
    inputs = [value_of(graph, given.get(f.name, f.default_value), f.type) for f in schema.arguments]
    node = graph.insertNode(graph.create(schema.name, inputs, len(results)))
    for x, value in zip(results, graphs.outputs_of(node), strict=True):
        value.inferTypeFrom(x)
        C._set_value_trace(x, value)
    return result


class SparseTensors:
    """One that the trace has not computed is a constant, and so is a sparse result of constants."""

    def __init__(self, origins: Origins) -> None:
        self.origins = origins
        self.computed: dict[int, Tensor] = {}

    def call(self, trace: Any, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """`trace` makes the call, unless it is worked out now."""
        name, operands = getattr(func, "__name__", ""), tensors([args, kwargs]).values()
        constants = [x for x in operands if is_sparse(x) and id(x) not in self.computed]
        others = [x for x in operands if not is_sparse(x) or id(x) in self.computed]
        is_in_place = name.endswith("_") and not name.startswith("_")
        may_fold = (constants or "sparse" in name) and name != "to_dense" and not (others and is_in_place)
        if may_fold and all(self.origins.of(x).source == Source.NOTHING for x in others):
            result = graphs.plainly(func, *args, **kwargs)
            if is_sparse(result) or (constants and not others):
                return result
        for x in constants:
            C._set_value_trace(x, graphs.constant(C._get_tracing_state().graph(), x))
        result = trace(func, args, kwargs)
        self.computed |= {id(result): result} if is_sparse(result) else {}
        return result
