"""Writing calls."""

from dataclasses import dataclass, field

from .ir import ASSERT, Block, Call, Operand, Operands, Variable, number, positional


@dataclass
class Emitter:
    """Its results are of unknown types and sizes, which legalising infers."""

    scope: str = ""
    calls: list[Call] = field(default_factory=list)
    place: str = field(default="", kw_only=True)

    def aten(self, name: str, x: Operand, /, **arguments: Operand) -> Variable:
        """`name` is as `sum.dim_IntList`, and `x` is the argument `self`."""
        return self.call(f"aten::{name}", {"self": x, **arguments}, Variable())

    def size(self, x: Operand, axis: int) -> Variable:
        return self.call("aten::sym_size.int", {"self": x, "dim": axis}, number())

    def python(self, name: str, *numbers: Operand) -> Variable:
        return self.call(f"python::{name}", positional(numbers), number())

    def require(self, condition: Operand, reason: str) -> None:
        arguments = {"condition": condition}
        self.calls.append(Call(ASSERT, arguments, scope=self.scope, attributes={"reason": reason}))

    def branch(self, condition: Operand, then: Block, otherwise: Block, results: list[Variable]) -> None:
        arguments = {"condition": condition, "then": then, "otherwise": otherwise}
        self.calls.append(Call("prim::If", arguments, results, scope=self.scope))

    def loop(
        self, count: Operand, condition: Operand, state: Operands, body: Block, results: list[Variable]
    ) -> None:
        arguments = {"count": count, "condition": condition, "state": list(state), "body": body}
        self.calls.append(Call("prim::Loop", arguments, results, scope=self.scope))

    def call(self, name: str, arguments: dict[str, Operand], result: Variable) -> Variable:
        operator, _, overload = name.partition(".")
        self.calls.append(
            Call(operator, arguments, [result], overload or "default", self.scope, place=self.place)
        )
        return result
