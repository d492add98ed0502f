"""ONNX's node tests, moved to other opsets by graphfix and by onnx.version_converter.

python -m tests.node_suite [OPSET ...]
"""

import importlib
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.case import node as node_tests
from onnx.reference import ReferenceEvaluator

import graphfix
from graphfix.sessions import frugal_options
from graphfix.standard.evaluation import RANDOM

OUTCOMES = ("right", "refused", "invalid", "broken", "not judged", "wrong")
FAULTS = ("invalid", "broken", "wrong")


def cases(*modules):
    """All of them, or those of some of ONNX's modules. An `_expanded` one only repeats a function's body."""
    with warnings.catch_warnings(action="ignore"):
        for name in modules:
            importlib.import_module(f"{node_tests.__name__}.{name}")
        found = node_tests._NodeTestCases if modules else node_tests.collect_testcases()
    standard = [case for case in found if [entry.domain for entry in case.model.opset_import] == [""]]
    return [case for case in standard if "_expanded" not in case.name]


def by_graphfix(model, opset):
    try:
        return graphfix.fix(model, opset=opset)
    except graphfix.UnresolvedError:
        return "refused"
    except graphfix.GraphFixError:
        return "invalid"


def by_version_converter(model, opset):
    try:
        moved = onnx.version_converter.convert_version(model, opset)
    except Exception:
        return "refused"
    try:
        onnx.checker.check_model(moved, full_check=True)
    except Exception:
        return "invalid"
    return moved


def outcome(case, convert, opset):
    """onnxruntime judges, but where it fails the unmoved test too, the reference implementation does."""
    with warnings.catch_warnings(action="ignore"):
        if isinstance(moved := convert(case.model, opset), str):
            return moved
        verdict = _passes(case, moved, in_runtime)
        if verdict is None or not (verdict or _passes(case, case.model, in_runtime)):
            ran, verdict = verdict is not None, _passes(case, moved, in_reference)
            if not ran and verdict is None and _runs(case):
                return "broken"
            verdict = verdict or (verdict if _passes(case, case.model, in_reference) else None)
    if not verdict and any(node.op_type in RANDOM for node in moved.graph.node):
        return "not judged"
    return {True: "right", False: "wrong", None: "not judged"}[verdict]


def in_runtime(model, feed):
    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), frugal_options()).run(None, feed, options)


def in_reference(model, feed):
    return ReferenceEvaluator(model).run(None, feed)


def _runs(case):
    return any(_passes(case, case.model, evaluate) is not None for evaluate in (in_runtime, in_reference))


def _passes(case, model, evaluate):
    """None if the model does not run."""
    inputs, expected = case.data_sets[0]
    try:
        actual = evaluate(model, {i.name: plain(x) for i, x in zip(model.graph.input, inputs, strict=True)})
    except Exception:
        return None
    return same(list(actual), plain(list(expected)), case)


def plain(x):
    if isinstance(x, list):
        return list(map(plain, x))
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x if x is None else np.asarray(x)


def same(a, b, case):
    if isinstance(b, list):
        return isinstance(a, list) and len(a) == len(b) and all(map(same, a, b, [case] * len(b)))
    if b is None or b.dtype.kind in "OU":
        return np.array_equal(a, b)
    if ((a := np.asarray(a)).shape, a.dtype) != (b.shape, b.dtype):
        return False
    if b.dtype.kind in "biu":
        return np.array_equal(a, b)
    a, wide = a.astype(np.float64), b.astype(np.float64)
    # The published bounds are for the same arithmetic. Another order of sums may differ in the last places.
    last_places = {"float16": 2**-9, "bfloat16": 2**-6}.get(b.dtype.name, 2**-20)
    scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    return np.allclose(a, wide, case.rtol, max(case.atol, last_places * scale), equal_nan=True)


def main():
    onnxruntime.set_default_logger_severity(4)
    suite, faults = cases(), 0
    print(f"{len(suite)} tests of onnx {onnx.__version__}\n| Opset | Tool | {' | '.join(OUTCOMES)} |")
    for opset in map(int, sys.argv[1:] or (11, 13, 17)):
        for tool, convert in [("graphfix", by_graphfix), ("version_converter", by_version_converter)]:
            outcomes = {case.name: outcome(case, convert, opset) for case in suite}
            counts = Counter(outcomes.values())
            print(f"| {opset} | {tool} | {' | '.join(str(counts[name]) for name in OUTCOMES)} |", flush=True)
            for name, found in outcomes.items():
                if tool == "graphfix" and found in FAULTS:
                    print(f"{found}: {name}", file=sys.stderr, flush=True)
                    faults += 1
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
