"""Trying a rule on example inputs, for use in any test runner."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from .api import convert
from .engine.packs import RuleSource, load_rules
from .engine.rules import RuleSet, canonical
from .errors import GraphFixError
from .frontends.torchscript.overloads import arguments_of
from .graph.abstract import AbstractValue
from .graph.data import Array
from .graph.ir import Call, Node, Value
from .graph.read import declared_aval
from .graph.sizes import UNKNOWN
from .language import Tensor
from .sessions import RunFailed, open_session, run_session, session_options
from .standard.additions import LAST_OPSET_OF_RETIRED, is_retired
from .standard.guards import failed_guard
from .standard.schemas import RULE_OPSET, schema
from .standard.vendor import lone_model, vendor_schema
from .text import dimensions
from .verification.gaps import errors_of, gap, tolerance_of
from .verification.meanings import NoKernel, by_kernel, by_reference
from .verification.nodes import comparable, misfit

__all__ = ["check_rule"]

Example: TypeAlias = Sequence[Any]
Axes: TypeAlias = bool | Mapping[int, Collection[int]]

_FLOAT32_TOLERANCE = 1e-4
"""One node has less excuse than a whole model."""


def check_rule(
    operator: str,
    *examples: Example,
    attributes: Mapping[str, Any] | None = None,
    constants: Collection[int] = (),
    outputs: int | Sequence[bool] = 1,
    rules: RuleSource | Iterable[RuleSource] = (),
    reference: Callable[..., Any] | None = None,
    opsets: Iterable[int] = (11, 13, 18, 23),
    dynamic: Axes = True,
    tolerance: float | None = None,
    steps: int = 0,
) -> dict[int, onnx.ModelProto]:
    """Convert one node of the operator, run the result, and raise `AssertionError` unless it is right.

        check_rule("com.microsoft::BiasGelu", [x, bias], [longer_x, bias], constants=[1])

    Each example lists the node's inputs: NumPy arrays, and None for one that is left out. At each opset, the
    first example is converted with static sizes. Then one model with dynamic sizes runs all the examples (or
    several do, if the examples differ in their constants, types or ranks).

    `attributes`: the node's. An array becomes a tensor.
    `constants`: the positions of the inputs that are weights. The others are inputs of the model.
    `outputs`: how many the node has, or for each whether it is present, as in `[True, False, False, True]`.
    `rules`: as for `graphfix.fix`. The built-in and installed ones are always there.
    `reference`: a NumPy function of the inputs and attributes that gives the right outputs. The default is
        the rule's own reference, or else onnxruntime's kernel.
    `dynamic`: True for every axis of every input that is no weight, False for none, or the axes by the
        input's position, as in `{0: [0, 1]}`.
    `tolerance`: the largest difference over the largest magnitude. The default is 1e-4 for float32.
    `steps`: by how much an integer output may differ, as a quantised one does where a rounding is close.

    Returns the last converted model of each opset, with the inputs x0, x1, ... and the outputs y0, y1, ...
    A refusal is raised as `graphfix.UnresolvedError`, and an example that cannot be compared as `ValueError`.
    """
    __tracebackhide__ = True
    operator, opsets = canonical(operator), list(opsets)
    if not (examples and opsets and all(isinstance(example, list | tuple) for example in examples)):
        raise TypeError(
            "give an opset and an example, which is a list of the node's inputs, such as [x, bias]"
        )
    sources = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
    known = load_rules(sources)
    used = [True] * outputs if isinstance(outputs, int) else list(outputs)
    node = _Node(operator, attributes or {}, constants, used, max(opsets))
    arrays = [[None if x is None else np.asarray(x) for x in example] for example in examples]
    expected = [node.expected(example, known, reference) for example in arrays]
    lower = [operator] * (operator in known.rules or vendor_schema(operator) is not None)
    trials = [(0, False), *((index, dynamic) for index in range(not dynamic, len(arrays)))]
    last = {}
    for opset in opsets:
        converted: dict[bytes, onnx.ModelProto] = {}
        for index, axes in trials:
            shapes = ", ".join("None" if x is None else dimensions(x.shape) for x in arrays[index])
            sizes = "dynamic" if axes else "static"
            case = f"at opset {opset}, with {sizes} sizes, on example {index} ({shapes})"
            source = node.model(arrays[index], opset, axes)
            for output in source.graph.output:  # A file says how wide a plugin's indices are.
                if getattr(expected[index].get(output.name[1:]), "dtype", None) == np.int32:
                    output.type.tensor_type.elem_type = onnx.TensorProto.INT32
            try:
                if (key := source.SerializeToString()) not in converted:
                    converted[key] = convert(source, rules=sources, lower=lower, opset=opset).model
            except GraphFixError as error:
                error.add_note(f"check_rule was {case}. Its `opsets` and `dynamic` say what is tried.")
                raise
            last[opset] = converted[key]
            feed = {x.name: arrays[index][int(x.name[1:])] for x in source.graph.input}
            if fault := _fault(last[opset], feed, expected[index], tolerance, steps):
                raise AssertionError(f"the rule for {operator} is wrong {case}: {fault}")
    return last


@dataclass
class _Node:
    operator: str
    attributes: Mapping[str, Any]
    constants: Collection[int]
    used: Sequence[bool]
    newest: int
    """The latest opset that is tried."""

    def call(self, opset: int) -> Call:
        """Without inputs. An operator of the default domain has the opset in which it means one thing."""
        domain, _, op = self.operator.rpartition("::")
        if is_retired(self.operator, opset):
            opset = LAST_OPSET_OF_RETIRED
        elif not domain:
            opset = next((n for n in range(self.newest, RULE_OPSET + 1) if schema(op, n)), opset)
        attrs = {name: _attribute(name, value) for name, value in self.attributes.items()}
        return Call(op, opset, [], attrs, len(self.used), "org.pytorch.aten" if domain == "aten" else domain)

    def model(self, example: Example, opset: int, dynamic: Axes) -> onnx.ModelProto:
        inputs = [Value("") if x is None else self._operand(i, x, dynamic) for i, x in enumerate(example)]
        return lone_model(self.call(opset).on(inputs), self.used)

    def _operand(self, index: int, x: Array, dynamic: Axes) -> Value:
        if index in self.constants:
            return Value("x", AbstractValue.of(x))
        axes = dynamic.get(index, ()) if isinstance(dynamic, Mapping) else range(x.ndim * dynamic)
        shape = (UNKNOWN if {i, i - x.ndim} & {*axes} else n for i, n in enumerate(x.shape))
        return Value("x", AbstractValue(AbstractValue.of(x).dtype, tuple(shape)))

    def expected(
        self, example: Example, rules: RuleSet, given: Callable[..., Any] | None
    ) -> dict[str, Array]:
        call = self.call(self.newest)
        node = Node(call, [], "")
        node.operator = self.operator
        operands = [None if x is None else Tensor(self._operand(i, x, False)) for i, x in enumerate(example)]
        rule, arguments = rules.find(arguments_of(node, operands))
        arguments = arguments._replace(attributes=self.attributes)
        if reference := given or (rule and rule.reference(self.operator, arguments.overload)):
            return comparable(by_reference(reference, rule, arguments, call.arity)(example))
        try:
            return comparable(by_kernel(call, self.constants, self.used)(example))
        except NoKernel as error:
            raise ValueError(
                f"there is nothing to compare {self.operator} with, as onnxruntime does not take the node "
                f"({error}). Give the rule a NumPy function, as in @rule(..., reference=function)."
            ) from error
        except RunFailed as error:
            raise ValueError(f"onnxruntime's own {self.operator} rejects an example: {error}") from error


def _attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, np.ndarray):
        return helper.make_attribute(name, numpy_helper.from_array(value))
    is_empty = isinstance(value, list | tuple) and not value
    return helper.make_attribute(name, value, attr_type=AttributeProto.INTS if is_empty else None)


def _fault(
    model: onnx.ModelProto,
    feed: Mapping[str, Any],
    expected: Mapping[str, Array],
    tolerance: float | None,
    steps: int,
) -> str | None:
    try:
        actual = run_session(open_session(model.SerializeToString(), session_options(1, literal=True)), feed)
    except RunFailed as error:
        guard = failed_guard(str(error.__cause__))
        return f"the model only {guard}" if guard else f"the model fails in onnxruntime: {error}"
    for output in model.graph.output:
        x, declared = actual[output.name], declared_aval(output.type).fixed_part
        if fault := _difference(x, expected.get(output.name[1:]), tolerance, steps):
            return f"output {output.name[1:]} {fault}"
        if declared.contradicts(AbstractValue(declared.dtype, x.shape)):
            return f"output {output.name[1:]} is declared as {declared}, but is {dimensions(x.shape)}"
    return None


def _difference(actual: Array, expected: Array | None, tolerance: float | None, steps: int) -> str | None:
    if (fault := misfit(actual, expected)) or expected is None:
        return fault
    if steps and actual.dtype.kind in "iu" and actual.shape == expected.shape:
        actual = np.where(np.abs(actual.astype(np.int64) - expected) <= steps, expected, actual)
    default = _FLOAT32_TOLERANCE if actual.dtype == np.float32 else tolerance_of(actual.dtype)
    if (fault := gap(actual, expected, default if tolerance is None else tolerance)) is None:
        return None
    if actual.shape != expected.shape:
        return fault
    worst = np.unravel_index(errors_of(actual, expected).argmax(), actual.shape)
    return f"{fault}; at {list(map(int, worst))} it is {actual[worst]!s} in place of {expected[worst]!s}"
