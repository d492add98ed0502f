"""An operator without a rule is replaced by the operators that PyTorch makes it of."""

import builtins
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch._ops import OpOverload

from ....diagnostics import Decomposed, Diagnostics, Hint
from ....frontends.program.emitter import Emitter
from ....frontends.program.functional import functional_name
from ....frontends.program.ir import ATEN_CODES, Block, Call, Operand, Variable, substituted, variables
from ....frontends.program.memory.strides import without_strides
from ....frontends.program.memory.writes import without_writes
from ....passes.context import Settings
from ....standard.target import Target, in_runtime_domain
from ....text import gist
from ...arrays import torch_type
from ...runner import repeatable
from ..trace import Restriction

_OURS = ("python", "prim", "graphfix", "onnx")
_DTYPES = {code: torch_type(dtype) for dtype, code in ATEN_CODES.items()}


class _Opaque(Exception):
    """The operator is not made of others that have rules."""


def decomposed(
    block: Block, settings: Settings, diagnostics: Diagnostics, restrictions: list[Restriction]
) -> Block:
    """What cannot be decomposed stays, to be refused by its name."""
    decomposer = _Decomposer(settings)
    block = decomposer.resolved(without_strides(block))
    diagnostics += map(Decomposed, decomposer.done)
    diagnostics += (Hint(f"{name} cannot be decomposed: {why}") for name, why in decomposer.failures.items())
    tried = dict.fromkeys(overload._schema.name for overload, *_ in decomposer.bodies)
    restrictions += map(_restriction, tried)
    return block


@dataclass
class _Decomposer:
    settings: Settings
    done: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    bodies: dict[tuple[OpOverload, str, Hashable], Block | None] = field(default_factory=dict)
    """By operator and arguments, since layers repeat."""
    producers: dict[Variable, Call] = field(default_factory=dict)
    active: list[OpOverload] = field(default_factory=list)
    """Those that are being decomposed. A decomposition may lead back to its own operator."""

    def resolved(self, block: Block) -> Block:
        """An ATen operator that writes in place is judged by its functional form."""
        if any(map(self.lacks_rule, block.all_calls())):
            block = self.copy(block, {})
        if self.active:
            return block
        block = without_writes(block)
        return self.copy(block, {}) if any(map(self.lacks_rule, block.all_calls())) else block

    def lacks_rule(self, call: Call) -> bool:
        name = functional_name(call.operator) if call.writes else call.operator
        domain, served = name.partition("::")[0], self.settings.rules.rules.get(name, {})
        if "" in served or call.overload in served or (served and not call.overload):
            return False
        if domain in _OURS or in_runtime_domain(domain) or (domain == "aten" and call.writes):
            return False
        return not Target(0, self.settings.target.keep).keeps(name)

    def copy(self, block: Block, values: dict[Variable, Operand], scope: str | None = None) -> Block:
        """With new variables, and with each call that lacks a rule replaced. `values` replace variables."""

        def read(operand: Any) -> Any:
            return substituted(operand, lambda x: values.get(x, x))

        def renew(x: Variable) -> Variable:
            values[x] = new = x.like()
            return new

        def inner(block: Block) -> Block:
            return self.copy(replace(block, inputs=list(map(renew, block.inputs))), values, scope)

        calls: list[Call] = []
        for old in block.calls:
            arguments = {
                name: inner(x) if isinstance(x, Block) else read(x) for name, x in old.arguments.items()
            }
            call = replace(old, arguments=arguments, scope=old.scope if scope is None else scope)
            if self.lacks_rule(call) and (body := self.body(call)):
                given: dict[Variable, Operand] = dict(zip(body.inputs, _distinct_inputs(call), strict=True))
                body = self.copy(body, given, call.scope)
                calls += body.calls
                outputs = iter(body.outputs)
                for result in call.results:
                    is_whole = isinstance(result, Variable) and len(call.results) == 1 and _gives_list(call)
                    values |= {x: list(outputs) if is_whole else next(outputs) for x in variables(result)}
                self.done += [] if self.active else [call.operator]
            else:
                calls.append(call := replace(call, results=substituted(call.results, renew)))
                self.producers |= dict.fromkeys(variables(call.results), call)
        return Block(block.inputs, calls, read(block.outputs))

    def body(self, call: Call) -> Block | None:
        """It takes the call's variables, and all its calls have rules."""
        if (overload := _overload(call)) is None or overload in self.active:
            return None
        described = substituted(call.arguments, lambda x: (x.dtype, x.sizes, x.is_number, self.example(x)))
        key = overload, repr(described), tuple(map(_distinct_inputs(call).index, call.inputs))
        if key not in self.bodies:
            self.active.append(overload)
            self.bodies[key] = next(self.attempts(call, overload), None)
            self.active.pop()
        return self.bodies[key]

    def attempts(self, call: Call, overload: OpOverload) -> Iterator[Block]:
        """An axis of 1 may have to be fixed, so that it broadcasts."""
        why = None
        for function, least in product(_decompositions(overload), (0, 2)):
            try:
                body = self.resolved(self.traced(call, overload, function, least))
                if missing := [inner.operator for inner in body.all_calls() if self.lacks_rule(inner)]:
                    raise _Opaque(f"it calls {missing[0]}, which has no rule")
            except Exception as error:  # It is other people's code, on tensors without contents.
                why = why or gist(error)
            else:
                yield body
        if why and len(self.active) == 1:
            self.failures[call.operator] = why

    def traced(self, call: Call, overload: OpOverload, function: Callable[..., Any], least: int) -> Block:
        """Sizes from `least` up are symbolic. The examples have no contents, so none can be frozen."""
        from .recording import Recorder

        recorder, inputs = Recorder({}), _distinct_inputs(call)

        def fake(x: Variable) -> Any:
            if x.sizes is None:
                raise _Opaque("the rank of an operand is not known")
            dtype = torch_type(x.dtype)
            if x.is_number and dtype == torch.int64 and (example := self.example(x)) is not None:
                return int(example)
            return recorder.symbols.tensor([2 if n is None else n for n in x.sizes], dtype)

        def run(*fakes: Any) -> list[Any]:
            given = {
                x: y.item() if x.is_number and isinstance(y, torch.Tensor) else y
                for x, y in zip(inputs, fakes, strict=True)
            }
            args, kwargs = _spelt(overload, substituted(call.arguments, given.__getitem__))
            with torch._C.DisableTorchFunction():  # A mode would be shown a kernel's call as the operator's.
                result = function(*args, **kwargs)
            if result is NotImplemented:
                raise _Opaque("PyTorch has no decomposition for these arguments")
            return [] if result is None else torch.utils._pytree.tree_leaves(result)

        axes = [[axis for axis, n in enumerate(x.sizes or ()) if n is None or n >= least] for x in inputs]
        with repeatable(0):
            recorder.record(run, list(map(fake, inputs)), axes)
        reason, raises = _restriction(call.operator).reason, f"{call.operator}: it raises otherwise"
        body = recorder.block(lambda guard: raises if guard.is_check else reason)
        return replace(body, calls=[*_fixed_axes(inputs, body.inputs, least, reason), *body.calls])

    def example(self, x: Operand) -> Any:
        """What a number was on the example, if it follows from sizes."""
        if not isinstance(x, Variable):
            return x
        if x.data is not None and not x.data.ndim:
            return x.data.item()
        if x.sizes == () and (call := self.producers.get(x)):
            domain, name = call.operator.split("::")
            first, *rest = list[Any](call.arguments.values()) or [None]
            with suppress(Exception):  # An operand is not known, or is no number.
                if name in ("size", "sym_size"):
                    return first.sizes[rest[0]]
                if name in ("numel", "sym_numel"):
                    return math.prod(first.sizes)
                known = substituted(call.arguments, self.example)
                if domain == "python":
                    module = next(m for m in (operator, math, builtins) if hasattr(m, name))
                    return getattr(module, name)(*known.values())
                args, kwargs = _spelt(overload := _overload(call), substituted(call.arguments, self.scalar))
                return overload(*args, **kwargs).item()
        return None

    def scalar(self, x: Variable) -> Any:
        return self.example(x) if x.is_number else torch.tensor(self.example(x))


def _restriction(name: str) -> Restriction:
    cure = "Write a rule for the operator, or make the axis static."
    return Restriction(name, "it has no rule, and PyTorch's decomposition depends on sizes", cure)


def _decompositions(overload: Any) -> Iterator[Callable[..., Any]]:
    """A kernel that is not in Python would read the tensors' memory, so it is not tried."""
    from torch._decomp import decomposition_table

    if overload._can_decompose():
        yield overload.decompose
    if overload in decomposition_table:
        yield decomposition_table[overload]
    for key in ("CPU", "CompositeExplicitAutograd"):
        if f"{overload.name().replace('::', '/')}/{key}" in torch.library._impls:
            yield partial(overload._op_dk, getattr(torch.DispatchKey, key))
            return


def _overload(call: Call) -> Any:
    domain, _, name = call.operator.partition("::")
    with suppress(AttributeError, RuntimeError):
        return getattr(getattr(getattr(torch.ops, domain), name), call.overload or "default")
    return None


def _spelt(overload: OpOverload, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """As Python passes them. All are given, since a decomposition may have other names and defaults."""
    args, kwargs = [], {}
    for formal in overload._schema.arguments:
        x, kind = arguments.get(formal.name, formal.default_value), str(formal.real_type)
        if "ScalarType" in kind and isinstance(x, int):
            x = _DTYPES[x]
        elif any(name in kind for name in ("Layout", "MemoryFormat", "Device")):
            if formal.kwarg_only and formal.has_default_value():
                continue
            x = torch.device("cpu") if "Device" in kind else None
        if formal.kwarg_only:
            kwargs[formal.name] = x
        else:
            args.append(x)
    return args, kwargs


def _distinct_inputs(call: Call) -> list[Variable]:
    return list(dict.fromkeys(call.inputs))


def _gives_list(call: Call) -> bool:
    return isinstance(_overload(call)._schema.returns[0].type, torch.ListType)


def _fixed_axes(given: Sequence[Variable], inputs: Sequence[Variable], least: int, reason: str) -> list[Call]:
    out = Emitter()
    for x, input in zip(given, inputs, strict=True):
        for axis, size in enumerate(x.sizes or ()):
            if size is not None and size < least:
                out.require(out.python("eq", out.size(input, axis), size), reason)
    return out.calls
