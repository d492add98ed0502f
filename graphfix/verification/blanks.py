"""Making `GroupQueryAttention` comparable: the rows that its kernel leaves unspecified become 0."""

import onnx
from onnx import NodeProto

from ..graph.read import default_opset
from .insertion import insert_nodes

_LEAST_OPSET = 15
_SEQLENS_K, _QUERY_SEQLENS = 5, 16

_BLANKING = """g (given, lengths) => (result) {{
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    axis = Constant<value_int = {axis}>()
    shape = Shape(given)
    size = Gather(shape, axis)
    wide = Cast<to = 7>(lengths)
    {kept}
    by_sequence = Constant<value_ints = {layout}>()
    limits = Reshape(kept, by_sequence)
    by_row = Constant<value_ints = [-1, 1]>()
    rows = Range(zero, size, one)
    column = Reshape(rows, by_row)
    is_specified = Less(column, limits)
    floats = Cast<to = 1>(given)
    nothing = Constant<value_float = 0.0>()
    chosen = Where(is_specified, floats, nothing)
    result = CastLike(chosen, given)
}}"""
# A full cache drops all but a window, so it holds `window` rows again at its capacity plus 1.
_STORED = """
    total = Add(wide, one)
    window = Constant<value_int = {window}>()
    spare = Sub(size, window)
    room = Abs(spare)
    period = Add(room, one)
    beyond = Sub(total, window)
    phase = Mod(beyond, period)
    refilled = Add(window, phase)
    kept = Min(total, refilled)
"""


def blank_unspecified(model: onnx.ModelProto) -> bool:
    """Those behind `query_seqlens`, and behind the end of a windowed cache. Returns if there are any."""
    return (default_opset(model) or 0) >= _LEAST_OPSET and insert_nodes(model, "blank", _blanks, after=True)


def _blanks(node: NodeProto, prefix: str) -> list[NodeProto]:
    if (node.domain, node.op_type) != ("com.microsoft", "GroupQueryAttention"):
        return []
    attributes, inputs, added = {x.name: x.i for x in node.attribute}, dict(enumerate(node.input)), []
    for place, result in enumerate(node.output[:3]):
        if place == 0:
            lengths = inputs.get(_QUERY_SEQLENS)
            text = _BLANKING.format(axis=1, kept="kept = Identity(wide)", layout=[-1, 1, 1])
        else:
            lengths = inputs.get(_SEQLENS_K) if attributes.get("sliding_window_cache") else None
            stored = _STORED.format(window=attributes.get("local_window_size", 0))
            text = _BLANKING.format(axis=2, kept=stored, layout=[-1, 1, 1, 1])
        if result and lengths:
            names = {"lengths": lengths, "result": result}
            node.output[place] = f"{prefix}{place}/given"
            for new in onnx.parser.parse_graph(text).node:
                for values in (new.input, new.output):
                    values[:] = [names.get(name, f"{prefix}{place}/{name}") for name in values]
                added.append(new)
    return added
