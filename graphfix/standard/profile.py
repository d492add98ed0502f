"""What one runtime takes, and why it would refuse a call."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..graph.abstract import AbstractValue, Avals
from ..graph.data import numpy_dtype
from ..graph.facts import NO_FACTS
from ..graph.flow import reads_values
from ..graph.ir import Call, Value
from ..graph.sizes import least
from .schemas import Schema, argument


@dataclass(frozen=True, kw_only=True)
class Limit:
    """Conditions on the nodes of one operator. None sets none."""

    opsets: range | None = None
    dtypes: frozenset[int] | None = None
    without_dtypes: frozenset[int] = frozenset()
    argument_dtypes: Mapping[str, frozenset[int]] = field(default_factory=dict)
    ranks: frozenset[int] | None = None
    unchanged_axes: frozenset[int] = frozenset()
    from_sizes: frozenset[str] = frozenset()
    attributes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    least: Mapping[str, float] = field(default_factory=dict)
    greatest: Mapping[str, float] = field(default_factory=dict)
    constant: frozenset[str] = frozenset()
    static: Mapping[str, Collection[int]] = field(default_factory=dict)
    """The axes of each input whose sizes must be known. None listed means all."""
    single: frozenset[str] = frozenset()
    empty: bool = True
    absent: frozenset[str] = frozenset()
    present: frozenset[str] = frozenset()
    unless: "Limit | None" = None

    @property
    def arguments(self) -> set[str]:
        """The names of the inputs, outputs and attributes that it is about."""
        named = {
            *self.attributes,
            *self.constant,
            *self.from_sizes,
            *self.static,
            *self.single,
            *self.absent,
            *self.present,
        }
        named |= {*self.argument_dtypes, *self.least, *self.greatest}
        return named | (self.unless.arguments if self.unless else set())

    def breaches(
        self, call: Call, signature: Schema, results: Avals, unused: Collection[int]
    ) -> Iterator[str]:
        """Each fault of the call, which lacks the `unused` outputs, to follow "does not take X"."""
        if self.unless and not any(self.unless.breaches(call, signature, results, unused)):
            return
        data = _data(call, signature, results)
        if self.opsets is not None and call.opset not in self.opsets:
            yield f"at opset {call.opset}"
        unlisted = self.dtypes is not None and data.dtype not in self.dtypes
        if data.dtype and (unlisted or data.dtype in self.without_dtypes):
            yield f"of {type_name(data.dtype)}"
        if self.argument_dtypes:
            typed = [(parameter, value.aval) for parameter, value in signature.operands(call)]
            for parameter, aval in (*typed, *zip(signature.outputs, results, strict=False)):
                if aval.dtype and aval.dtype not in self.argument_dtypes.get(parameter.name, [aval.dtype]):
                    yield f"with `{parameter.name}` of {type_name(aval.dtype)}"
        if self.ranks is not None and data.shape is not None and len(data.shape) not in self.ranks:
            yield f"of rank {len(data.shape)}"
        for axis in sorted(self.unchanged_axes) if results else ():
            before, after = (x.shape[axis : axis + 1] if x.shape else None for x in (data, results[0]))
            if before is None or before != after:
                yield f"that may change axis {axis}"
        for name in sorted(self.from_sizes):
            if isinstance(given := argument(call, name, signature), Value) and reads_values(given):
                yield f"with `{name}` that depends on the inputs' values"
        for name, allowed in self.attributes.items():
            given = argument(call, name, signature) if name in signature.attributes else None
            items = given if isinstance(given, list) else [given]
            if given is not None and not all(item in allowed for item in items):
                yield f"with {name}={given!r}"
        for name, bound in self.least.items():
            if not extremes(argument(call, name, signature))[0] >= bound:
                yield f"with `{name}` that may be below {bound}"
        for name, bound in self.greatest.items():
            if not extremes(argument(call, name, signature))[1] <= bound:
                yield f"with `{name}` that may be above {bound}"
        for name in sorted(self.constant):
            if isinstance(given := argument(call, name, signature), Value) and given.aval.data is None:
                yield f"with `{name}` computed at run time"
        for parameter, value in signature.operands(call) if self.static else ():
            if parameter.name in self.static and not _is_static(value.aval, self.static[parameter.name]):
                yield f"with run-time sizes in `{parameter.name}`"
        for name in sorted(self.single):
            if isinstance(given := argument(call, name, signature), Value) and set(given.aval.shape or ()) - {
                1
            }:
                yield f"with several elements in `{name}`"
        if not self.empty and any(0 in (x.shape or ()) for x in (data, *results)):
            yield "of an empty tensor"
        present = {parameter.name for parameter, _ in signature.operands(call)} | set(call.attrs)
        present |= {x.name for index, x in enumerate(signature.outputs[: call.arity]) if index not in unused}
        yield from (f"with `{name}`" for name in sorted(self.absent & present))
        yield from (f"without `{name}`" for name in sorted(self.present - present))


@dataclass(frozen=True, kw_only=True)
class Profile:
    name: str
    tested_on: str = ""
    runtime: str | None = None
    """The one in which a result is verified."""
    opsets: range
    ir_version: int | None = None
    functions: bool = True
    dynamic_control: bool = True
    tiles_attention: bool = True
    domains: frozenset[str] = frozenset()
    dtypes: frozenset[int] | None = None
    computes_in: Mapping[int, int] = field(default_factory=dict)
    """For a type that it takes, the narrower one in which it really holds the values."""
    rounds_integers: frozenset[str] = frozenset()
    """The operators that take integers through float32."""
    max_rank: int | None = None
    interface: frozenset[int] | None = None
    """The types of tensor that a caller can pass and get, if it can no others, nor sequences."""
    operators: frozenset[str] | None = None
    vendor_operators: frozenset[str] = frozenset()
    without: frozenset[str] = frozenset()
    slow: frozenset[str] = frozenset()
    limits: Mapping[str, Sequence[Limit]] = field(default_factory=dict)
    misfuses: Sequence[Sequence[str]] = ()
    """Chains of operators that it fuses wrongly."""
    workarounds: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Each with the operators that need it."""

    @cached_property
    def named(self) -> frozenset[str]:
        return self.vendor_operators.union(self.operators or ())

    def has(self, operator: str) -> bool:
        domain = operator.rpartition("::")[0]
        by_default = domain in self.domains if domain else self.operators is None
        return operator not in self.without and (by_default or operator in self.named)

    def why_illegal(self, call: Call, signature: Schema, results: Sequence[AbstractValue]) -> str | None:
        """Why the runtime would refuse a standard call in the model's opset, or None."""
        if not self.has(call.op):
            return f"{self.name} has no {call.op}"
        return self.breach(call.op, call, signature, results)

    def breach(
        self, operator: str, call: Call, signature: Schema, results: Avals, unused: Collection[int] = ()
    ) -> str | None:
        """Why it would refuse this call of an operator that it has, or None."""
        for aval in (*(value.aval for value in call.inputs), *results):
            if self.dtypes is not None and aval.dtype and aval.dtype not in self.dtypes:
                return f"{self.name} has no {type_name(aval.dtype)}"
        limits = self.limits.get(operator, ())
        breach = next(
            (text for limit in limits for text in limit.breaches(call, signature, results, unused)), None
        )
        return breach and f"{self.name} does not take {operator} {breach}"


def type_name(dtype: int) -> str:
    return "string" if numpy_dtype(dtype).kind == "O" else numpy_dtype(dtype).name


def extremes(given: Any) -> tuple[float, float]:
    """Bounds on the elements of an operand or an attribute. One that is left out has no elements."""
    if not isinstance(given, Value):
        items = [x for x in (given if isinstance(given, list) else [given]) if isinstance(x, int | float)]
        return min(items, default=math.inf), max(items, default=-math.inf)
    if (elements := given.aval.elements) is not None:
        highest = (math.inf if high is None else high for high in map(NO_FACTS.greatest, elements.flat))
        return min(map(least, elements.flat), default=math.inf), max(highest, default=-math.inf)
    if given.aval.data is None or numpy_dtype(given.aval.dtype).kind in "Oc":
        return -math.inf, math.inf
    array = given.aval.data.array().astype(float)
    return array.min(initial=math.inf), array.max(initial=-math.inf)


def _is_static(aval: AbstractValue, axes: Collection[int]) -> bool:
    if aval.shape is None:
        return False
    named = [i for i in range(len(aval.shape)) if not axes or i in axes or i - len(aval.shape) in axes]
    return all(isinstance(aval.shape[i], int) for i in named)


def _data(call: Call, signature: Schema, results: Sequence[AbstractValue]) -> AbstractValue:
    """The first operand that may have several types, or else the result."""
    free = (value.aval for parameter, value in signature.operands(call) if len(parameter.dtypes) > 1)
    return next(free, results[0] if results else AbstractValue())
