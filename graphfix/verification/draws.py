"""Making a random model comparable: each draw becomes a fixed function of the element's position.

That needs no pairing of one model's random nodes with another's, or with PyTorch's calls.
"""

from collections.abc import Mapping, MutableSequence
from functools import cache
from itertools import count
from typing import Any, Literal

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..graph.data import Array
from ..graph.ir import DEFAULT_DOMAINS
from ..graph.read import all_nodes, bodies_of, nested_graphs
from ..sessions import open_session, session_options
from ..standard.evaluation import RANDOM

Distribution = Literal["uniform", "normal", "gumbel"]

_PERIOD = 4093  # A prime, so that rows differ.


@cache
def draws(distribution: Distribution) -> Array:
    """The element at a flat position gets the draw at that position, modulo their number."""
    return np.asarray(getattr(np.random.default_rng(0), distribution)(size=_PERIOD), np.float32)


def fix_draws(model: onnx.ModelProto) -> bool:
    """Returns whether it had any."""
    if not any(map(_draws, all_nodes(model))):
        return False
    types, serials = _types(onnx.shape_inference.infer_shapes(model).graph), count()

    def replace(nodes: MutableSequence[NodeProto]) -> None:
        for index, node in reversed(list(enumerate(nodes))):
            for body in bodies_of(node):
                replace(body.node)
            if _draws(node):
                fixed = _Fixed(node, f"graphfix/draw/{next(serials)}/", types).nodes
                del nodes[index]
                for new in reversed(fixed):
                    nodes.insert(index, new)

    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        replace(nodes)
    return True


def _draws(node: NodeProto) -> bool:
    is_idle = node.op_type == "Dropout" and not any(node.input[2:])
    return node.op_type in RANDOM and node.domain in DEFAULT_DOMAINS and not is_idle


def _types(main: onnx.GraphProto) -> dict[str, int]:
    types: dict[str, int] = {}
    for graph in nested_graphs(main):
        types |= {x.name: x.data_type for x in graph.initializer}
        types |= {
            x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)
        }
    return types


@cache
def _bernoulli_test() -> str:
    """onnxruntime runs ONNX's function body for it, which has been known to give 1 with the chance of 0."""
    text = '<ir_version: 8, opset_import: ["": 15]> g (float p) => (float y) { y = Bernoulli(p) }'
    session = open_session(onnx.parser.parse_model(text).SerializeToString(), session_options())
    return "Less" if session.run(None, {"p": np.ones((), np.float32)})[0] else "Greater"


class _Fixed:
    """The nodes that take a random one's place, in forms that every opset from 9 has."""

    def __init__(self, node: NodeProto, prefix: str, types: Mapping[str, int]) -> None:
        self.nodes: list[NodeProto] = []
        self.prefix = prefix
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute if not a.ref_attr_name}
        x = node.input[0] if node.input else ""
        own = TensorProto.INT32 if node.op_type == "Multinomial" else types.get(x) or TensorProto.FLOAT
        shape = self.op("Shape", x) if x else self.constant(attributes.get("shape", []), np.int64)
        if node.op_type.startswith("RandomUniform"):
            low, high = attributes.get("low", 0), attributes.get("high", 1)
            result = self.drawn(low + (high - low) * draws("uniform"), shape)
        elif node.op_type.startswith("RandomNormal"):
            mean, scale = attributes.get("mean", 0), attributes.get("scale", 1)
            result = self.drawn(mean + scale * draws("normal"), shape)
        elif node.op_type == "Bernoulli":
            result = self.op(_bernoulli_test(), self.drawn(draws("uniform"), shape), self.single(x))
        elif node.op_type == "Multinomial":
            result = self.multinomial(x, attributes.get("sample_size", 1))
        else:
            result = self.dropout(node, shape, own)
        self.nodes.append(
            helper.make_node("Cast", [result], node.output[:1], to=attributes.get("dtype", own))
        )

    def multinomial(self, logits: str, samples: int) -> str:
        """The largest logit after Gumbel noise."""
        rows = self.op("Reshape", self.single(logits), self.constant([0, 1, -1], np.int64))
        shape = self.op("Mul", self.op("Shape", rows), self.constant([1, samples, 1], np.int64))
        return self.op("ArgMax", self.op("Add", rows, self.drawn(draws("gumbel"), shape)), axis=2, keepdims=0)

    def dropout(self, node: NodeProto, shape: str, dtype: int) -> str:
        x, ratio, training = node.input
        dropped = self.op("Mul", self.single(ratio or self.constant(0.5)), self.single(training))
        chance = self.op("Sub", self.constant(1), dropped)
        kept = self.op("Less", self.drawn(draws("uniform"), shape), chance)
        self.nodes += [helper.make_node("Identity", [kept], [mask]) for mask in node.output[1:] if mask]
        return self.op("Mul", x, self.op("Cast", self.op("Div", self.single(kept), chance), to=dtype))

    def drawn(self, table: Array, shape: str) -> str:
        """Reshape misreads a length of 0, so that is 1 until the end. onnxruntime drops an Expand to 0."""
        is_empty = self.op("Equal", shape, self.constant(0, np.int64))
        full = self.op("Add", shape, self.op("Cast", is_empty, to=TensorProto.INT64))
        ones = self.op("ConstantOfShape", full, value=numpy_helper.from_array(np.ones(1, np.float32)))
        places = self.op("NonZero", self.op("Reshape", ones, self.constant([-1], np.int64)))
        period = self.constant(_PERIOD, np.int64)
        places = self.op("Sub", places, self.op("Mul", self.op("Div", places, period), period))
        values = self.op("Reshape", self.op("Gather", self.constant(table), places), full)
        return self.op("Tile", values, self.op("Div", shape, full))

    def single(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name
