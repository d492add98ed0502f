"""Copying a block's calls, with some replaced."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any, TypeAlias

from .....errors import DAMAGED, GraphFixError, ModelError
from ...emitter import Emitter
from ...ir import Block, Call, Operand, Operands, Variable, substituted, variables

Handler: TypeAlias = Callable[..., Operands]
"""It takes the rewriter, the call and the call's arguments, and returns the results."""


class HiddenCalls(GraphFixError):
    """Under `vmap` or autocast, the calls in a graph are not those that run, until it is traced again."""

    def __init__(self, what: str, scope: str) -> None:
        super().__init__(
            f"cannot convert {what} at {scope or '/'}: the graph does not show what it computes. "
            "Call `run_decompositions({})` on the program first."
        )


@dataclass
class Rewriter(Emitter):
    handlers: Mapping[str, Handler] = field(default_factory=dict)
    values: dict[Variable, Operand] = field(default_factory=dict)
    """What each of the old variables has become."""

    def inline(self, block: Block, arguments: Operands) -> list[Operand]:
        if not isinstance(block, Block) or len(block.inputs) != len(arguments):
            raise ModelError("a subgraph of the program does not fit its operands", DAMAGED)
        self.values.update(zip(block.inputs, arguments, strict=True))
        outer = self.scope
        for call in block.calls:
            self.scope = call.scope or outer
            results = self.emit(replace(call, arguments=self.value(call.arguments)))
            self.define(call, call.results, results)
        self.scope = outer
        return list(map(self.value, block.outputs))

    def block(self, inputs: list[Variable], body: Callable[..., Operands]) -> Block:
        """What `body` emits and returns, given the inputs."""
        outer, self.calls = self.calls, []
        outputs = list(body(*inputs))
        inner, self.calls = self.calls, outer
        return Block(inputs, inner, outputs)

    def emit(self, call: Call) -> Operands:
        if handler := self.handlers.get(call.operator):
            args = [x for name, x in call.arguments.items() if name.isdigit() or name == "self"]
            kwargs = {name: x for name, x in call.arguments.items() if not name.isdigit() and name != "self"}
            try:
                signature(handler).bind(self, call, *args, **kwargs)
            except TypeError as error:
                message = f"{call.operator} has arguments that graphfix does not know: {error}"
                raise ModelError(message) from None
            return handler(self, call, *args, **kwargs)
        if call.operator.startswith("higher_order::"):
            raise self.refusal(call, "it has no ONNX form", "Export a model that does without it.")
        return self.copy(call)

    def copy(self, call: Call) -> Operands:
        results = [[x.like() for x in r] if isinstance(r, list) else r.like() for r in call.results]
        self.calls.append(replace(call, results=results, scope=self.scope))
        return results

    def refusal(self, call: Call, reason: str, advice: str) -> GraphFixError:
        return GraphFixError(f"cannot convert {call.operator} at {self.scope or '/'}: {reason}. {advice}")

    def value(self, x: Any) -> Any:
        return substituted(x, lambda old: self.values.get(old, old))

    def define(self, call: Call, old: Operand, new: Any) -> None:
        """An importer may leave out the last results, where nothing reads them."""
        if isinstance(old, Variable):
            self.values[old] = new
        elif isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(new) >= len(old):
            for before, after in zip(old, new, strict=False):
                self.define(call, before, after)
        else:
            raise ModelError(f"{call.operator} does not give the results that the program expects", DAMAGED)


def fresh(call: Call) -> list[Variable]:
    return [x.like() for x in variables(call.results)]
