"""What takes an illegal standard call's place: the call in a wider type, its rule, or its definition."""

from collections.abc import Sequence
from functools import partial

from ..builder.builder import current
from ..errors import ModelError, Refusal, RuleError
from ..graph.abstract import AbstractValue
from ..graph.ir import Call, Node, Value
from ..language import Tensor
from ..standard.bodies import function_body
from ..standard.schemas import RULE_OPSET, schema, schema_of
from ..standard.target import Target
from ..standard.versions import FIRST_FULL_OPSET, convert_version, least_opset
from ..tensors.tensor import value_of
from .binding import Argument, Arguments
from .rules import RuleSet
from .walk import Walk
from .widening import FLOATS, INTEGERS, widened

CANNOT_EXPRESS = "cannot express"
_MAX_DEPTH = 40


class Lowering:
    def __init__(self, rules: RuleSet, target: Target) -> None:
        self.rules = rules
        self.target = target
        self.active: list[tuple[str, object]] = []

    def __call__(self, call: Call, results: Sequence[AbstractValue]) -> Sequence[Value]:
        """The call's outputs, of which `results` are known. Raises `Refusal`."""
        # A rule may emit its own operator in another form. The same form has met the same limit.
        types = [(value.aval.dtype, len(value.aval.shape or ())) for value in call.inputs]
        key = call.op, (call.opset, call.arity, types, call.attrs)
        if key in self.active or len(self.active) == _MAX_DEPTH:
            start = self.active.index(key) if key in self.active else 0
            cycle = dict.fromkeys(op for op, _ in self.active[start:])
            if len(cycle) > 1 and any(rule and not rule.is_built_in for rule in map(self.rules.bare, cycle)):
                raise RuleError(f"the rules for {', '.join(cycle)} emit one another for ever")
            # The rule has nothing better than the call itself, which may only lack a kernel.
            is_legal = key in self.active and self.target.legal_form(call, results)
            if is_legal and (wide := widened(call, results, INTEGERS)):
                return _checked(wide, results)
            raise _Unavailable(self._need(call, results), call.op)
        causes: list[Refusal] = []
        self.active.append(key)
        try:
            # A rule may know better for integers, such as what an empty reduction gives.
            floats, integers = (partial(widened, results=results, options=x) for x in (FLOATS, INTEGERS))
            for method in (floats, self._by_early_rule, self._by_rule, self._by_definition, integers):
                try:
                    if (outputs := method(call)) is not None:
                        return _checked(outputs, results)
                except Refusal as cause:
                    causes.append(cause)
        finally:
            self.active.pop()
        raise _Unavailable(self._need(call, results), call.op, causes)

    def _by_early_rule(self, call: Call) -> Sequence[Argument] | None:
        """A rule like "Slice-early" builds what a rule emits, in the opsets that lack even that."""
        is_needed = self.target.opset < FIRST_FULL_OPSET and call.opset == RULE_OPSET
        rule = self.rules.bare(f"{call.op}-early") if is_needed else None
        if rule is None or self.target.converted(call, ()):
            return None
        return rule.apply(Arguments.of(call), call.arity)

    def _by_rule(self, call: Call) -> Sequence[Argument] | None:
        """A rule like "Softmax-11" takes that version; the operator's own takes the form that rules emit."""
        signature = schema_of(call)
        if rule := self.rules.bare(f"{call.op}-{signature.since if signature else ''}"):
            form: Call | None = call
        elif (rule := self.rules.bare(call.op)) is None:
            return None
        elif rule.edits_graph:  # It takes the form that the model came in, where there is one.
            form = convert_version(call, self.target.source_opset or self.target.opset) or call
        elif call.opset == RULE_OPSET or schema(call.op, RULE_OPSET) is None:
            form = call
        else:
            form = convert_version(call, RULE_OPSET)
        return form and rule.apply(Arguments.of(current().adopt(form, call)), form.arity)

    def _by_definition(self, call: Call) -> Sequence[Argument] | None:
        builder, origin = current(), current().name_prefix
        try:
            if (body := function_body(call, origin)) is None:
                return None
            operands = [None if value.absent else Tensor(value) for value in call.inputs]
            operands += [None] * (len(body.inputs) - len(operands))
            return _Expansion(body, builder).contents(body, operands)
        except ModelError as error:
            raise Refusal("its subgraph uses a value from outside it") from error
        finally:
            builder.name_prefix = origin

    def _need(self, call: Call, results: Sequence[AbstractValue]) -> str:
        """Why the call is needed, or, for one of the model's own, why nothing can take its place."""
        operands = ", ".join(str(value.aval) for value in call.inputs if not value.absent)
        why, opset = self.target.limit(call, results), self.target.opset
        if self.target.converted(call, results):
            if not call.graphs:
                return f"it needs {call.op}({operands}), but {why}"
            step = "pin the model's sizes with --input-shape"
            return f"it needs {call.op} for what is known only at run time, but {why}; {step}"
        if least := least_opset(call, results, opset):
            need = f"it needs {call.op}({operands}), which opset {opset} {CANNOT_EXPRESS}"
            if opset < FIRST_FULL_OPSET:  # The legaliser finds the one that serves the whole model.
                return need
            step = f"use --opset {least}" if self.target.moves else f"export the model at opset {least}"
            return f"{need}; {step} or later"
        signature = schema_of(call)
        if signature and (fault := signature.why_illegal(call)):
            return f"ONNX's {call.op} {fault}"
        return f"it needs {call.op}({operands}) of opset {call.opset}, which opset {opset} cannot express"


class _Unavailable(Refusal):
    def __init__(self, message: str, op: str, causes: Sequence[Refusal] = ()) -> None:
        super().__init__(message)
        self.op: str = op
        self.cause = next((c for c in causes if not isinstance(c, _Unavailable) or c.op != op), None)
        """Why its rule or definition did not help."""


def root_cause(refusal: Refusal) -> Refusal | None:
    """Why a lowering failed, beyond the call itself being illegal."""
    return refusal.cause if isinstance(refusal, _Unavailable) else refusal


class _Expansion(Walk[None]):
    """Emits each node of an operator's function body."""

    def initializer(self, value: Value) -> Argument:
        return Tensor(self.builder.constant(value.aval))

    def visit(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        call = node.call.on([value_of(x) if isinstance(x, Tensor) else Value("") for x in operands])
        if call.graphs or schema_of(call) is None:
            raise Refusal(f"ONNX's definition of it holds a {node.operator}")
        if call.op == "CastLike" and call.inputs[1].aval.dtype:  # As a Cast, a constant can be folded.
            return list(map(Tensor, self.builder.lower(call, [AbstractValue()])))
        return operands if call.op == "Identity" else list(map(Tensor, self.builder.emit(call)))


def _checked(outputs: Sequence[Argument], results: Sequence[AbstractValue]) -> list[Value]:
    """Many rules follow PyTorch's promotion, which need not give the type that ONNX's operator does."""
    values = [value_of(x) for x in outputs[: len(results)] if isinstance(x, Tensor)]
    if len(values) < len(results):
        raise Refusal(f"its rule does not give {len(results)} tensors")
    for value, aval in zip(values, results, strict=True):
        # One form may show that a run-time size can only be one number, where the other does not.
        if value.aval.contradicts(aval.fixed_part):
            raise Refusal(f"its rule gives {value.aval} in place of {aval}")
    return values
