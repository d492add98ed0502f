"""Judging the suspects as the rewrite walk comes to them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from onnx import TypeProto

from ....engine.binding import Argument
from ....errors import Refusal
from ....graph.abstract import AbstractValue
from ....graph.ir import Graph, Node, Value
from ....graph.read import declared_aval, nested_nodes
from ....graph.sizes import UNKNOWN
from ....language import Complex, Tensor
from ....passes.functions import Functions
from ....passes.vouching import Vouched
from ....standard.target import is_foreign
from ....tensors.tensor import aval_of
from ..normalise import function_key
from . import is_placeholder, suspects
from .suspect import Repair
from .trace import Trace


class Walked(NamedTuple):
    """A walk's new graph, and what stands in it for each value of the file."""

    graph: Graph
    value_map: Mapping[Value, Argument]


class Inspection:
    """The `Evidence` for one walk. `survey` is another one, to the end and without pinned sizes."""

    def __init__(
        self,
        file: Graph,
        functions: Functions,
        value_map: Mapping[Value, Argument],
        survey: Callable[[list[AbstractValue]], Walked],
        vouched: Vouched,
    ) -> None:
        self.file, self.value_map, self.survey, self.vouched = file, value_map, survey, vouched
        declared = file.source.input[:] if file.source else []
        self.inputs = [declared_aval(info.type) for info in declared]
        self.is_pinned = declared != [spec.info for spec in file.input_specs]
        self.has_fixed_axes = all(
            aval.shape is not None and all(isinstance(size, int) for size in aval.shape[1:])
            for aval in self.inputs
        )
        # A placeholder anywhere may hide sizes from any function, and the reverse.
        self.has_placeholders = bool(functions) and _has_placeholders(file, functions)
        self.plain = () if self.has_placeholders else functions
        self.suspects = suspects(file, self.plain)

    def enter(self, body: Graph) -> None:
        """Take in the body of a function call."""
        self.suspects |= suspects(body, self.plain, body.inputs if self.has_placeholders else ())

    def judge(self, node: Node) -> Repair | None:
        """Raises `Refusal`."""
        suspect = self.suspects[node]
        if suspect.was_resized(self) and not self.vouches(suspect.kind, node.label):
            raise Refusal(
                "it looks frozen by the exporter at other sizes than the file now has; convert the export as "
                f"it was, with --input-shape, or pass --vouch {suspect.kind} if the node is right"
            )
        if not self.is_pinned and suspect.is_harmless(lambda value: _aval(self.value_map.get(value))):
            return None
        if suspect.is_harmless(self.exported) or self.vouches(suspect.kind, suspect.node.label):
            return None
        return suspect.mend(self)

    def vouches(self, *names: str) -> bool:
        return self.vouched.covers(*names)

    def tensor(self, value: Value) -> Tensor:
        x = self.value_map.get(value)
        x = x.real if isinstance(x, Complex) else x
        return x if isinstance(x, Tensor) else Tensor(Value(value.name))

    def exported(self, value: Value) -> AbstractValue:
        return _aval(self._surveyed.value_map.get(value))

    @cached_property
    def has_opaque_nodes(self) -> bool:
        return any(map(is_foreign, self._surveyed.graph.all_nodes()))

    @cached_property
    def trace(self) -> Trace:
        return Trace(self._surveyed.graph, [*map(self.exported, self.file.outputs)], self.file.output_specs)

    @cached_property
    def _surveyed(self) -> Walked:
        return self.survey(self.inputs)


def _has_placeholders(file: Graph, functions: Functions) -> bool:
    return any(is_foreign(node) and function_key(node) not in functions for node in file.all_nodes()) or any(
        is_placeholder(node) for function in functions.values() for node in nested_nodes(function.node)
    )


def _aval(x: Argument) -> AbstractValue:
    if isinstance(x, Complex):
        with suppress(Refusal):
            return AbstractValue(shape=(UNKNOWN,) * x.ndim)
    if isinstance(x, list):
        return AbstractValue(container=TypeProto())
    return aval_of(x) if isinstance(x, Tensor) else AbstractValue()
