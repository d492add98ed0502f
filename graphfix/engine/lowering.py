"""What takes an illegal standard call's place: the call in a wider type, a lowering, or its definition."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain, groupby
from typing import TypeAlias, cast

from ..builder.builder import current
from ..errors import ModelError, Refusal, RuleError
from ..graph.abstract import AbstractValue
from ..graph.ir import Call, Node, Value
from ..language import Tensor
from ..language.definitions import RULE_COST
from ..standard.bodies import function_body
from ..standard.control import is_control_flow
from ..standard.schemas import RULE_OPSET, schema, schema_of
from ..standard.target import Target
from ..standard.versions import FIRST_FULL_OPSET, convert_version, least_opset
from ..tensors.tensor import value_of
from .binding import Argument, Arguments
from .control import lower_control
from .narrowing import narrowed
from .ranks import with_axes_merged
from .rules import Rule, RuleSet
from .search import Method, NoMethod, Search
from .walk import Walk
from .widening import FLOATS, INTEGERS, widened

CANNOT_EXPRESS = "cannot express"
_MAX_DEPTH = 40
_MAX_VISITS = 2
_ARGUMENT_BYTES = 256
_GUARDED_COST = 8
"""A chain that is right on all inputs is worth some more work."""

_Way: TypeAlias = Callable[[Call], Sequence[Argument] | None]
_Method: TypeAlias = Method[Sequence[Value]]


class Lowering:
    def __init__(self, rules: RuleSet, target: Target) -> None:
        self.rules = rules
        self.target = target
        self.search = Search()

    def __call__(self, call: Call, results: Sequence[AbstractValue]) -> Sequence[Value]:
        """The call's outputs, of which `results` are known. Raises `Refusal`."""
        if is_control_flow(call) and self.target.converted(call, results):
            return self._straight(call, results)
        # A rule may emit its own operator in another form. The same form has met the same limit.
        key = call.op, _form(call)
        self.search = search = self.search if self.search.chain else Search()
        if key in search.chain or len(search.chain) == _MAX_DEPTH or self._comes_back_again(call.op):
            return self._in_a_cycle(call, results, key)
        try:
            with current().budget.for_one_node():
                return search.solve(key, _operands(call), self._methods(call, results))
        except NoMethod as failure:
            raise _Unavailable(self._need(call, results), call.op, failure.causes) from None

    def _comes_back_again(self, op: str) -> bool:
        """Two operators may need each other in ever new forms, as Mul and MatMul do with ever more axes."""
        runs = [name for name, _ in groupby([*(name for name, _ in self._active), op])]
        return runs.count(op) > _MAX_VISITS

    @property
    def _active(self) -> list[tuple[str, object]]:
        return cast("list[tuple[str, object]]", list(self.search.chain))

    def _straight(self, call: Call, results: Sequence[AbstractValue]) -> Sequence[Value]:
        try:
            return lower_control(call, results)
        except Refusal as refusal:
            why = self.target.limit(call, results)
            raise Refusal(f"it needs {call.op}, but {why}, and that cannot be lowered: {refusal}") from None

    def _methods(self, call: Call, results: Sequence[AbstractValue]) -> list[list[_Method]]:
        """In tiers. One is tried only once all the methods of the one before have failed."""

        def method(name: Hashable, cost: int, way: _Way) -> _Method:
            return Method(
                name, cost, lambda: None if (found := way(call)) is None else _checked(found, results)
            )

        own = self._versioned_rule(call) or self.rules.bare(call.op)
        theirs, ours = list[_Method](), list[_Method]()
        by_rule = method("rule", RULE_COST, partial(self._by_rule_or_wider, results=results))
        (ours if own is None or own.is_built_in else theirs).append(by_rule)
        # Without an option that asks for them, a later opset serves the model better than these would.
        if self.target.is_restricted and not current().is_simplifying:
            for cost, may_guard in ((RULE_COST, False), (_GUARDED_COST, True)):
                narrower = partial(narrowed, results=results, may_guard=may_guard)
                ours.append(method(("narrower", may_guard), cost, narrower))
            for rule, cost in self.rules.lowerings.get(call.op, ()):
                (ours if rule.is_built_in else theirs).append(method(rule, cost, partial(_by_lowering, rule)))
        return [
            [method("floats", 0, partial(widened, results=results, options=FLOATS))],
            [method("early", 0, self._by_early_rule)],
            theirs,
            [method("ranks", 0, partial(with_axes_merged, results=results))],
            ours,
            [method("definition", RULE_COST, self._by_definition)],
        ]

    def _in_a_cycle(
        self, call: Call, results: Sequence[AbstractValue], key: tuple[str, object]
    ) -> Sequence[Value]:
        active = self._active
        self.search.blocked_by(*[key] if key in active else [x for x in active if x[0] == call.op] or active)
        cycle = dict.fromkeys(op for op, _ in active[active.index(key) if key in active else 0 :])
        if len(cycle) > 1 and all(rule and not rule.is_built_in for rule in map(self.rules.bare, cycle)):
            raise RuleError(f"the rules for {', '.join(cycle)} emit one another for ever")
        # The rule has nothing better than the call itself, which may only lack a kernel.
        is_legal = key in active and self.target.legal_form(call, results)
        if is_legal and (wide := widened(call, results, INTEGERS)):
            return _checked(wide, results)
        raise _Unavailable(self._need(call, results), call.op)

    def _by_early_rule(self, call: Call) -> Sequence[Argument] | None:
        """A rule like "Slice-early" builds what a rule emits, in the opsets that lack even that."""
        is_needed = self.target.opset < FIRST_FULL_OPSET and call.opset == RULE_OPSET
        rule = self.rules.bare(f"{call.op}-early") if is_needed else None
        if rule is None or self.target.converted(call, ()):
            return None
        return rule.apply(Arguments.of(call), call.arity)

    def _by_rule_or_wider(self, call: Call, results: Sequence[AbstractValue]) -> Sequence[Argument] | None:
        """A rule may know better for integers, such as what an empty reduction gives."""
        try:
            with current().tentatively():
                if (outputs := self._by_rule(call)) is not None:
                    return list(map(Tensor, _checked(outputs, results)))
        except Refusal:
            if wide := widened(call, results, INTEGERS):
                return wide
            raise
        return widened(call, results, INTEGERS)

    def _versioned_rule(self, call: Call) -> Rule | None:
        signature = schema_of(call)
        return self.rules.bare(f"{call.op}-{signature.since if signature else ''}")

    def _by_rule(self, call: Call) -> Sequence[Argument] | None:
        """A rule like "Softmax-11" takes that version; the operator's own takes the form that rules emit."""
        if rule := self._versioned_rule(call):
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
            return f"it needs {call.op}({operands}), but {why}"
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


def _by_lowering(rule: Rule, call: Call) -> Sequence[Argument] | None:
    form = call if call.opset == RULE_OPSET else convert_version(call, RULE_OPSET)
    try:
        outputs = form and rule.apply(Arguments.of(current().adopt(form, call)), form.arity)
    except _Unavailable:
        raise
    except Refusal as refusal:
        raise _Declined(rule.explain(refusal)) from refusal
    return None if not outputs or outputs[0] is None else outputs


def _form(call: Call) -> Hashable:
    """What a target's limits look at."""
    avals = (value.aval for value in call.inputs)
    operands = tuple((x.dtype, len(x.shape or ()), x.data is None, x.static_shape is None) for x in avals)
    return call.opset, call.arity, operands, frozenset(x.SerializeToString() for x in call.attrs.values())


def _operands(call: Call) -> Hashable:
    """What else a lowering may decline for."""
    avals = (value.aval for value in call.inputs)
    known = ((x.fixed_part.shape, x.data if (x.nbytes or 0) < _ARGUMENT_BYTES else None) for x in avals)
    return *known, *call.graphs.values()


class _Declined(Refusal):
    """A lowering is not for this form, which tells less than an operator that another one lacks."""


class _Unavailable(Refusal):
    def __init__(self, message: str, op: str, causes: Sequence[Refusal] = ()) -> None:
        super().__init__(message)
        self.op: str = op
        nested = (c.causes if isinstance(c, _Unavailable) and c.op == op else [c] for c in causes)
        self.causes: list[Refusal] = sorted(chain(*nested), key=lambda c: isinstance(c, _Declined))
        """Why its rule, its lowerings and its definition did not help."""


def root_cause(refusal: Refusal) -> Refusal | None:
    """Why a lowering failed, beyond the call itself being illegal."""
    if not isinstance(refusal, _Unavailable):
        return refusal
    if not refusal.causes:
        return None
    first, missing = refusal.causes[0], [c.op for c in refusal.causes if isinstance(c, _Unavailable)]
    others = [op for op in dict.fromkeys(missing) if not isinstance(first, _Unavailable) or op != first.op]
    return Refusal(f"{first}; other ways need {' or '.join(others)}") if others else first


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
