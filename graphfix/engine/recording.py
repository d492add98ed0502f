"""Recording a pattern's function as a small graph, and making that into parts that match any opset's form."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from ..builder.builder import Builder, current
from ..errors import Refusal
from ..graph.abstract import AbstractValue
from ..graph.ir import Call, Graph, Node, Value
from ..language import Tensor
from ..language.patterns import MARKS
from ..standard.schemas import RULE_OPSET, Schema, argument, is_commutative, schema, schema_of
from ..standard.target import Target
from ..standard.versions import ATTRIBUTE_NAMES, changes_meaning, convert_version
from ..standard.work import WorkBudget
from ..tensors.operators import OTHER_ATTRIBUTES, Variable
from ..tensors.tensor import value_of
from . import parts
from .parts import CONSTANT, Match, Part, all_of, kind_of

_INFERENCE_BY_DEFAULT_SINCE = 7  # Before it, the attributes that have since gone had other defaults.
_MAX_SEARCHED_OPERANDS = 64
"""With two starred variables, a wider node does not match: trying each cut would take quadratic time."""


class _Recorder(Builder):
    def __init__(self) -> None:
        super().__init__(Graph("pattern"), Target(RULE_OPSET), lambda call, results: (), None, WorkBudget())

    def emit(self, call: Call) -> Sequence[Value]:
        return self.add(call, [AbstractValue()] * call.arity)


@lru_cache(maxsize=1024)
def trace(target: Callable[..., Tensor]) -> Value:
    """Run a pattern's function on variables, and return the output of the graph that it builds."""
    variables = {
        OTHER_ATTRIBUTES if parameter.kind is parameter.VAR_KEYWORD else name: Variable(Value(name))
        for name, parameter in inspect.signature(target).parameters.items()
    }
    with _Recorder().active():
        try:
            result = target(**variables)
        except Refusal as refusal:
            raise TypeError(
                "a pattern's variables have no type, shape or value; "
                "use `op`, as in op.Transpose(x, perm=order)"
            ) from refusal
    if not isinstance(result, Tensor) or CONSTANT in (part_of(value_of(result)).kinds or [CONSTANT]):
        raise TypeError("a pattern must end in one output of an operator")
    return value_of(result)


@lru_cache(maxsize=4096)
def part_of(value: Value) -> Part:
    if (node := value.producer) is None:
        if value.aval.data or value.absent:
            return parts.literal(None if value.absent else value)
        return parts.variable(value.name)
    if node.call.domain != MARKS:
        operation = _Operation(node.call, list(node.results).index(value))
        return Part(operation.matches, frozenset([node.operator]), operation.fits)
    inner = list(map(part_of, node.call.inputs))
    match node.call.op:
        case "filled":
            return parts.filled(float(Tensor(node.call.inputs[0])))
        case "operator":
            return parts.named(inner[0], inner[1], describe=kind_of)
        case mark:
            part: Part = getattr(parts, mark)(*inner)
            return part


class _Plan(NamedTuple):
    """What an operator's arguments must match in one opset."""

    schema: Schema
    operands: list[tuple[int, Part]]
    attributes: list[tuple[str, Any, Part]]
    """With the default of each. An argument that the opset lacks behaves as an attribute that is left out."""


class _Operation:
    """Arguments are compared by name, so one pattern serves every opset. The rest must be defaults."""

    def __init__(self, wanted: Call, index: int) -> None:
        self.wanted, self.index = wanted, index
        is_variadic = (new := schema_of(wanted)) and any(parameter.variadic for parameter in new.inputs)
        self.listed = wanted.inputs if is_variadic else None
        self.commutes = is_commutative(wanted.op)
        self.plan = cache(self._plan)

    def fits(self, node: Node, kinds: frozenset[str]) -> bool:
        call = node.call
        if (node.operator, call.arity) != (self.wanted.op, self.wanted.arity):
            return False
        if (plan := self.plan(call.opset)) is None:
            return changes_meaning(call.op, RULE_OPSET, call.opset)
        required = [part for index, part in plan.operands if plan.schema.inputs[index].required]
        return all(p.kinds is None or p.kinds & kinds for p in (*required, *map(part_of, self.listed or ())))

    def matches(self, found: Any, match: Match) -> Iterable[Match]:
        node = found.producer if isinstance(found, Value) else None
        if node is None or node.operator != self.wanted.op or node.call.arity != self.wanted.arity:
            return []
        call = node.call
        if (plan := self.plan(call.opset)) is None and (converted := convert_version(call, RULE_OPSET)):
            call, plan = current().adopt(converted, call), self.plan(RULE_OPSET)
        if plan is None or node.results[self.index] is not found:
            return []
        start, matches = Match(match.variables, (*match.nodes, node), match.private), list[Match]()
        for inputs in (call.inputs, call.inputs[::-1]) if self.commutes else (call.inputs,):
            if self.listed is not None:
                matches += _cuts(self.listed, inputs, start)
            elif (pairs := _paired(plan.operands, inputs)) is not None:
                matches += all_of(pairs, [start])
        if not matches or plan.schema.why_illegal(call):
            return []
        given = call.attributes()
        attributes = [(part, given.pop(name, default)) for name, default, part in plan.attributes]
        matches = all_of(attributes, matches)
        return [m.binding(given) for m in matches] if OTHER_ATTRIBUTES in self.wanted.attrs else matches

    def _plan(self, opset: int) -> _Plan | None:
        wanted, new, old = self.wanted, schema_of(self.wanted), schema(self.wanted.op, opset)
        if new is None or old is None or changes_meaning(wanted.op, wanted.opset, opset):
            return None
        is_open = OTHER_ATTRIBUTES in wanted.attrs
        names = [*(new.positions if self.listed is None else ())]
        names += [name for name in new.attributes if name in wanted.attrs or not is_open]
        asked = {_former_name(name, new, old) or name: _argument(wanted, name) for name in names}
        gone = {*old.attributes, *(old.positions if self.listed is None else ())} - {*asked, *new.attributes}
        if gone and opset < _INFERENCE_BY_DEFAULT_SINCE:
            return None
        asked |= {name: parts.literal(old.defaults.get(name)) for name in sorted(gone)}
        defaults = {name: (old if name in old.attributes else new).defaults.get(name) for name in asked}
        operands = [(old.positions[name], part) for name, part in asked.items() if name in old.positions]
        others = [(name, defaults[name], part) for name, part in asked.items() if name not in old.positions]
        return _Plan(old, operands, others)


def _paired(operands: Sequence[tuple[int, Part]], inputs: Sequence[Value]) -> list[tuple[Part, Any]] | None:
    """Each part with its input, or None as soon as an input is of the wrong kind."""
    pairs = []
    for index, part in operands:
        value = inputs[index] if index < len(inputs) and inputs[index].name else None
        if value is not None and part.kinds is not None and kind_of(value) not in part.kinds:
            return None
        pairs.append((part, value))
    return pairs


def _argument(wanted: Call, name: str) -> Part:
    if name in wanted.attrs and (variable := wanted.attrs[name].ref_attr_name):
        return parts.variable(variable)
    given = argument(wanted, name)
    return part_of(given) if isinstance(given, Value) else parts.literal(given)


def _former_name(name: str, new: Schema, old: Schema) -> str | None:
    """An input may have been an attribute, or have had another name in the same place."""
    for candidate in (name, ATTRIBUTE_NAMES.get(name)):
        if candidate in old.attributes or candidate in old.positions:
            return candidate
    in_its_place = old.input(new.positions[name]) if name in new.positions else None
    return in_its_place.name if in_its_place and in_its_place.name not in new.positions else None


def _cuts(wanted: Sequence[Value], found: Sequence[Value], match: Match) -> Iterator[Match]:
    """Each way to share out the operands of a variadic operator. A starred variable takes a run of them."""
    if not wanted or not wanted[0].name.startswith("*"):
        if wanted and found:
            for extended in part_of(wanted[0]).matches(found[0], match):
                yield from _cuts(wanted[1:], found[1:], extended)
        elif not wanted and not found:
            yield match
        return
    longest = len(found) - sum(not value.name.startswith("*") for value in wanted)
    is_last = not any(value.name.startswith("*") for value in wanted[1:])
    if longest < 0 or not (is_last or longest <= _MAX_SEARCHED_OPERANDS):
        return
    for length in [longest] if is_last else range(longest + 1):
        for extended in parts.variable(wanted[0].name[1:]).matches(list(found[:length]), match):
            yield from _cuts(wanted[1:], found[length:], extended)
