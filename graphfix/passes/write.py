"""Write: put the graph back into the model's skeleton, with the target's opset and IR version."""

from collections import Counter

import onnx

from ..diagnostics import Statistics
from ..graph.ir import Call, Graph, Node
from ..graph.read import default_opset, nested_nodes
from ..graph.write import write_back
from ..standard.schemas import schema
from ..standard.target import is_extension
from .context import Context
from .read import operator_counts
from .targeting import hints, set_opset_imports


def write(context: Context) -> None:
    model = context.model
    model.ir_version = context.target.ir_version or model.ir_version
    write_back(model, context.graph)
    set_opset_imports(model, context.graph, context.target)
    context.frontend.finish(context)
    operators, extensions = Counter(operator_counts(context.graph)), _extensions(model, context.graph)
    nodes = sum(1 for _ in nested_nodes(model.graph.node))
    operators["Constant"] += nodes - operators.total()  # Below IR 4, new weights are written as nodes.
    context.diagnostics += [
        Statistics(nodes_after=nodes, operators_after=dict(+operators), ir_version=model.ir_version),
        Statistics(extensions=extensions),
        *hints(context, extensions),
    ]


def _extensions(model: onnx.ModelProto, graph: Graph) -> dict[str, int]:
    """The nodes in a function count once."""
    nodes, opset = graph.all_nodes(), default_opset(model) or 0
    for proto in (proto for function in model.functions for proto in nested_nodes(function.node)):
        attributes = {attribute.name: attribute for attribute in proto.attribute}
        call = Call(proto.op_type, opset, [], attributes, domain=proto.domain)
        nodes.append(Node(call, [], proto.name))
    own = {(function.domain, function.name) for function in model.functions}
    found = (n.operator for n in nodes if is_extension(n.call) and (n.call.domain, n.call.op) not in own)
    # A move to a later opset can make one standard.
    return {name: n for name, n in Counter(found).most_common() if schema(name, opset) is None}
