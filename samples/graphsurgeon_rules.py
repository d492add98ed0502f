"""A rule in onnx-graphsurgeon's style.

graphfix samples/rot90_and_scale.onnx out.onnx --rules samples/graphsurgeon_rules.py
"""

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.language import Refusal, rule


@rule("Rot90AndScale")
def rot90_and_scale(graph: gs.Graph) -> None:
    """Turn NCHW images by k quarter turns, and scale them."""
    (node,) = graph.nodes
    (x,) = node.inputs
    if node.attrs["clockwise"] not in ("yes", "no"):
        raise Refusal('`clockwise` must be "yes" or "no"')
    turns = node.attrs["k"] if node.attrs["clockwise"] == "yes" else -node.attrs["k"]
    scale = np.array(node.attrs["scale"], x.dtype)
    graph.opset = 13  # What the nodes below are written for.
    for _ in range(turns % 4):
        (x,) = graph.layer(op="Transpose", inputs=[x], outputs=["swapped"], attrs={"perm": [0, 1, 3, 2]})
        (x,) = graph.layer(op="Slice", inputs=[x, [-1], [-(2**63)], [3], [-1]], outputs=["flipped"])
    graph.outputs = graph.layer(op="Mul", inputs=[x, scale], outputs=["scaled"])
