"""Recording a pattern, and finding it in a graph."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..errors import Refusal, RuleError
from ..graph.facts import Facts
from ..graph.ir import Call, Graph, Node, Value, decode
from ..language import Tensor
from ..language.builder import Builder
from ..language.operators import Variable
from ..standard.schemas import RULE_OPSET, argument, is_commutative, schema_of
from ..standard.target import Target
from ..standard.versions import changes_meaning
from .rules import Pattern

Bindings: TypeAlias = dict[str, Any]
"""For each variable a `Value`, an attribute's contents, or None for what is left out."""


class _Recorder(Builder):
    def emit(self, call: Call) -> Sequence[Value]:
        return self.add(call, [Facts()] * call.arity)


def trace(target: Callable[..., Tensor]) -> Value:
    """Run a pattern's function on variables, and return the output of the graph that it builds."""
    with _Recorder(Graph("pattern"), Target(RULE_OPSET), lambda call, results: ()).active():
        try:
            result = target(*(Variable(Value(name)) for name in inspect.signature(target).parameters))
        except Refusal as refusal:
            raise TypeError(
                "a pattern's variables have no type, shape or value; "
                "use `op`, as in op.Transpose(x, perm=order)"
            ) from refusal
    if (
        not isinstance(result, Tensor)
        or result._value.producer is None
        or result._value.producer.call.arity != 1
    ):
        raise TypeError("a pattern must end in an operator with one output")
    return result._value


class Patterns:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self.by_operator: dict[str, list[Pattern]] = {}
        for pattern in patterns:
            if pattern.target.producer is not None:
                self.by_operator.setdefault(pattern.target.producer.operator, []).append(pattern)

    def replace(self, node: Node) -> tuple[str, Value] | None:
        """The name of the first pattern that applies at this node, and the value that it built."""
        for pattern in self.by_operator.get(node.operator, ()) if node.call.arity == 1 else ():
            rule, (value,) = pattern.replacement, node.results
            for bindings in matches(pattern.target, value, {}):
                wanted = {name: x for name, x in bindings.items() if name in rule.signature.parameters}
                arguments = {name: Tensor(x) if isinstance(x, Value) else x for name, x in wanted.items()}
                try:
                    result = rule.apply([], arguments, 1)[0]
                except Refusal:
                    continue
                if result is None or (isinstance(result, Tensor) and result._value is value):
                    continue
                if not isinstance(result, Tensor) or result._value.facts.contradicts(value.facts):
                    raise RuleError(
                        f"the pattern `{rule.name}` in {rule.filename} turns {node.label} "
                        f"from {value.facts} into {result}. "
                        "A replacement must keep the type and shape; return None to decline."
                    )
                result._value.facts = result._value.facts.refined(value.facts)
                return rule.name, result._value
        return None


def matches(wanted: Any, found: Any, bound: Bindings) -> Iterator[Bindings]:
    """Each way to extend `bound` so that a part of a pattern equals a part of the graph."""
    if isinstance(wanted, Value) and wanted.producer is not None:
        node = found.producer if isinstance(found, Value) else None
        if node is not None and wanted.producer.results.index(wanted) == node.results.index(found):
            yield from _match_call(wanted.producer.call, node.call, bound)
    elif isinstance(wanted, Value) and wanted.facts.data is None:
        if wanted.name not in bound:
            yield bound | {wanted.name: found}
        elif _equal(bound[wanted.name], found):
            yield bound
    elif _equal(wanted, found):
        yield bound


def _match_call(wanted: Call, found: Call, bound: Bindings) -> Iterator[Bindings]:
    """Arguments are compared by name, so one pattern serves every opset. The rest must be defaults."""
    if wanted.op != found.op or changes_meaning(found.op, wanted.opset, found.opset):
        return
    if not _producers(wanted) <= _producers(found):  # A quick way out.
        return
    new, old = schema_of(wanted), schema_of(found)
    if new is None or old is None or old.objection(found):
        return
    if any(parameter.variadic for parameter in new.inputs):
        if len(wanted.inputs) != len(found.inputs):
            return
        names, operands = {*new.attributes, *old.attributes}, len(wanted.inputs)
    else:
        names, operands = {*new.attributes, *old.attributes, *new.positions, *old.positions}, 0
    for call in [found, found._replace(inputs=found.inputs[::-1])][: 1 + is_commutative(found.op)]:
        pairs: list[tuple[Any, Any]] = [
            (wanted.inputs[index], call.inputs[index]) for index in range(operands)
        ]
        for name in sorted(names):
            if name in old.attributes or name in old.positions:
                pairs.append((_wanted(wanted, name), argument(call, name)))
            else:  # This opset lacks the argument, and behaves as its default does.
                pairs.append((_wanted(wanted, name), new.defaults.get(name)))
        yield from _match_all(pairs, bound)


def _producers(call: Call) -> set[str]:
    return {value.producer.call.op for value in call.inputs if value.producer}


def _wanted(call: Call, name: str) -> Any:
    if name not in call.attrs:
        return argument(call, name)
    attribute = call.attrs[name]
    return Value(attribute.ref_attr_name) if attribute.ref_attr_name else decode(attribute)


def _match_all(pairs: Sequence[tuple[Any, Any]], bound: Bindings) -> Iterator[Bindings]:
    if not pairs:
        yield bound
        return
    for extended in matches(*pairs[0], bound):
        yield from _match_all(pairs[1:], extended)


def _equal(a: Any, b: Any) -> bool:
    """The same value, or constants that are equal once `a` is rounded to the float type of `b`."""
    if a is b:
        return True
    sides = [x.facts.data and x.facts.data.array() if isinstance(x, Value) else x for x in (a, b)]
    if any(side is None for side in sides):
        return False
    left, right = map(np.asarray, sides)
    if left.dtype.kind == right.dtype.kind == "f":
        left = left.astype(right.dtype)
    return bool(np.array_equal(left, right))
