"""The integer inputs that tell an attention node how many tokens it has. No random number will do."""

from collections.abc import Iterable, Sequence

from ..graph.ir import Graph
from ..standard.vendor import vendor_schema

_SHORTFALLS = {"total_sequence_length": 0, "key_total_sequence_lengths": 0, "seqlens_k": 1}
"""By onnxruntime's name of the operand, how much less it is than the number of all tokens."""
_COPYING = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def counters(graph: Graph) -> dict[str, int]:
    """The graph's inputs that are such operands, each with its shortfall."""
    found = {}
    for node in graph.all_nodes():
        signature = None if node.call.in_default_domain else vendor_schema(node.operator)
        for formal, value in signature.operands(node.call) if signature else ():
            while value.producer and value.producer.operator in _COPYING and value.producer.call.inputs:
                value = value.producer.call.inputs[0]
            if formal.name in _SHORTFALLS and value in graph.inputs:
                found[value.name] = _SHORTFALLS[formal.name]
    return found


def tokens(shapes: Iterable[Sequence[int]]) -> int:
    """For inputs of these shapes: a prompt's, or those of a lone new token and of half the cache."""
    shapes = list(shapes)
    new = next((shape[1] for shape in shapes if len(shape) in (2, 3)), 1)
    return new if new > 1 else 1 + next((shape[2] // 2 for shape in shapes if len(shape) == 4), 0)
