"""Trying a rule on example inputs, for use in any test runner."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .api import convert
from .engine.packs import RuleSource, canonical, load_rules
from .graph.data import Array
from .language.definitions import REFERENCES
from .sessions import open_session, run_session, session_options
from .standard.additions import LAST_OPSET_OF_RETIRED, is_retired
from .verification.gaps import gap, tolerance_of

__all__ = ["check_rule"]

Example = Sequence[Any]


def check_rule(
    operator: str,
    *examples: Example,
    attributes: Mapping[str, Any] | None = None,
    constants: Collection[int] = (),
    outputs: int | Sequence[bool] = 1,
    rules: RuleSource | Iterable[RuleSource] = (),
    reference: Callable[..., Any] | None = None,
    opsets: Iterable[int] = (11, 13, 18, 23),
    dynamic: bool | Mapping[int, Collection[int]] = True,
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

    Returns the last converted model of each opset. A refusal is raised as `graphfix.UnresolvedError`.
    """
    operator = canonical(operator)
    sources = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
    if reference is None and (rule := load_rules(sources).bare(operator)):
        marks = getattr(rule.function, REFERENCES, ())
        reference = next((function for name, function in marks if canonical(name) == operator), None)
    present = [True] * outputs if isinstance(outputs, int) else list(outputs)
    names = [f"y{i}" if is_there else "" for i, is_there in enumerate(present)]
    arrays = [[None if x is None else np.asarray(x) for x in example] for example in examples]
    domain, _, op = operator.rpartition("::")
    named = {
        k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v
        for k, v in (attributes or {}).items()
    }

    def feed(example: Example) -> dict[str, Array]:
        return {f"x{i}": x for i, x in enumerate(example) if x is not None and i not in constants}

    def model(example: Example, opset: int, is_dynamic: bool, like: Mapping[str, Array]) -> onnx.ModelProto:
        inputs, weights = [], []
        for i, x in enumerate(example):
            if x is not None and i in constants:
                weights.append(numpy_helper.from_array(x, f"x{i}"))
            elif x is not None:
                free = dynamic.get(i, ()) if isinstance(dynamic, Mapping) else range(x.ndim)
                free = [axis % x.ndim for axis in free] if is_dynamic else []
                shape = [f"x{i}_{axis}" if axis in free else n for axis, n in enumerate(x.shape)]
                inputs.append(helper.make_tensor_value_info(f"x{i}", _type(x), shape))
        operands = ["" if x is None else f"x{i}" for i, x in enumerate(example)]
        node = helper.make_node(op, operands, names, domain=domain, **named)
        results = [
            helper.make_tensor_value_info(name, _type(like[name]), [None] * like[name].ndim)
            if like
            else onnx.ValueInfoProto(name=name)
            for name in filter(None, names)
        ]
        own = LAST_OPSET_OF_RETIRED if is_retired(operator, opset) else opset
        imports = [helper.make_opsetid("", own), *[helper.make_opsetid(domain, 1)] * bool(domain)]
        graph = helper.make_graph([node], "example", inputs, results, weights)
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def expected(example: Example) -> dict[str, Array]:
        if reference is None:
            return _run(model(example, opsets[-1], False, {}), feed(example))
        given = reference(*example, **(attributes or {}))
        given = given if isinstance(given, tuple | list) else [given]
        return {name: np.asarray(given[i]) for i, name in enumerate(names) if name}

    opsets, converted = list(opsets), {}
    wanted = list(map(expected, arrays))
    trials = [(0, False), *((index, bool(dynamic)) for index in range(not dynamic, len(arrays)))]
    for opset in opsets:
        done: dict[bytes, onnx.ModelProto] = {}
        for index, is_dynamic in trials:
            source = model(arrays[index], opset, is_dynamic, wanted[index])
            if (key := source.SerializeToString()) not in done:
                done[key] = convert(source, rules=sources, lower=operator, opset=opset).model
            converted[opset] = done[key]
            actual = _run(done[key], feed(arrays[index]))
            for name, x in wanted[index].items():
                if fault := _fault(actual[name], x, tolerance, steps):
                    sizes = "dynamic" if is_dynamic else "static"
                    raise AssertionError(
                        f"{operator} at opset {opset}, with {sizes} sizes, on example {index}: "
                        f"output {name[1:]} {fault}"
                    )
    return converted


def _type(x: Array) -> int:
    return helper.np_dtype_to_tensor_dtype(x.dtype)


def _run(model: onnx.ModelProto, feed: Mapping[str, Array]) -> dict[str, Array]:
    return run_session(open_session(model.SerializeToString(), session_options(1, literal=True)), feed)


def _fault(actual: Array, expected: Array, tolerance: float | None, steps: int) -> str | None:
    if actual.dtype != expected.dtype:
        return f"is {actual.dtype} in place of {expected.dtype}"
    if steps and actual.dtype.kind in "iu" and actual.shape == expected.shape:
        actual = np.where(np.abs(actual.astype(np.int64) - expected) <= steps, expected, actual)
    default = 1e-4 if expected.dtype == np.float32 else tolerance_of(expected.dtype)
    return gap(actual, expected, default if tolerance is None else tolerance)
