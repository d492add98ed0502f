"""`interpolate`, whose scales the tracer takes for constants."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .built_ins import SYMBOLIC
from .graphs import C, call, inputs_of, insert, inserting_before, nodes_between
from .numbers import as_number, compute, example_of, kind_of


def interpolate(plain: Callable[..., Tensor], x: Tensor, **options: Any) -> Tensor:
    """`plain` makes the call."""
    given = options["scale_factor"]
    if given is None:
        return plain(x, **options)
    scales = list(given) if isinstance(given, list | tuple) else [given] * (x.ndim - 2)
    is_whole = any(map(kind_of, scales)) and all((kind_of(n) or type(n)) is int for n in scales)
    if options["recompute_scale_factor"] or options["mode"] == "area" or is_whole:
        # While traced, it would multiply by its scales in float32.
        lengths: Any = x.shape[2:]
        size = [SYMBOLIC["sym_int"](as_number(n) * k) for n, k in zip(lengths, scales, strict=True)]
        return plain(x, **options | {"size": size, "scale_factor": None, "recompute_scale_factor": None})
    if not any(map(kind_of, scales)):
        return plain(x, **options)
    floats, graph = (
        [compute(float, k) if kind_of(k) else float(k) for k in scales],
        C._get_tracing_state().graph(),
    )
    mark = graph.insertPoint().prev()
    result = plain(x, **options | {"scale_factor": list(map(example_of, floats))})
    (node,) = (node for node in nodes_between(mark, graph.insertPoint()) if "upsample" in node.kind())
    with inserting_before(graph, node):
        items = [
            call(graph, "Float", C._get_value_trace(k)) if kind_of(k) else graph.insertConstant(k)
            for k in floats
        ]
        *others, listed = inputs_of(node)
        node.replaceInput(len(others), insert(graph, "prim::ListConstruct", items, listed.type()))
    return result
