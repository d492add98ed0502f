"""The bodies of a model's local functions, as graphs."""

import onnx

from ..frontends.torchscript.normalise import function_key, normalise
from ..graph.ir import Graph, Node
from ..graph.read import read_function

Functions = dict[tuple[str, str, str], onnx.FunctionProto]


class Bodies:
    """Each call has a body of its own, which is the same in every walk."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self._read: dict[Node, Graph] = {}

    def function(self, node: Node) -> onnx.FunctionProto | None:
        return self.functions.get(function_key(node)) if self.functions else None

    def body(self, call: Node) -> Graph:
        if call not in self._read:
            body = self._read[call] = read_function(self.functions[function_key(call)], call.call, call.label)
            normalise(body, body.inputs, self.functions)
        return self._read[call]
