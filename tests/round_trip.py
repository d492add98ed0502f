"""Every model of ONNX's backend tests through graphfix, with and without folding.

python -m tests.round_trip [FOLDER ...]    # also the .onnx files in these folders
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case import node as node_tests
from onnx.backend.test.case.test_case import TestCase

import graphfix
from graphfix.graph.read import nested_nodes
from graphfix.standard.evaluation import RANDOM

from . import node_suite

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
GOOD = {"equal", "unchanged", "same outputs"}


def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return node_tests.collect_testcases()


def file_cases(folder=DATA):
    """With the inputs that are stored beside a model, or else random ones."""
    for path in sorted(Path(folder).rglob("*.onnx")):
        model, stored = onnx.load(path), sorted(path.parent.glob("test_data_set_0/input_*.pb"))
        weights = {tensor.name for tensor in model.graph.initializer}
        free = [info for info in model.graph.input if info.name not in weights]
        inputs = list(map(onnx.load_tensor, stored) if stored else map(_random, free))
        name = path.parent.name if path.stem == "model" else path.stem
        yield TestCase(name, name, None, None, model, [(inputs, [])], "file", 1e-3, 1e-7)


def without_folding(case):
    fixed = _fixed(case.model, fold=False)
    return fixed if isinstance(fixed, str) else "equal" if fixed == case.model else "DIFFERS"


def with_folding(case):
    """The model before is the judge of the model after, in onnxruntime or else in ONNX's reference."""
    if isinstance(fixed := _fixed(case.model), str):
        return fixed
    if fixed == case.model:
        return "unchanged"
    if interface(fixed) != interface(case.model):
        return "INTERFACE DIFFERS"
    weights = {tensor.name for tensor in case.model.graph.initializer}
    names = [info.name for info in case.model.graph.input if info.name not in weights]
    feed = dict(zip(names, map(node_suite.plain, case.data_sets[0][0]), strict=False))
    for evaluate in (node_suite.in_runtime, node_suite.in_reference):
        try:
            with warnings.catch_warnings(action="ignore"):
                before = evaluate(case.model, feed)
        except Exception:
            continue
        if node_suite.same(list(evaluate(fixed, feed)), node_suite.plain(list(before)), case):
            return "same outputs"
        return "random" if any(n.op_type in RANDOM for n in nested_nodes(fixed.graph.node)) else "WRONG"
    return "nothing runs it"


def interface(model):
    return list(model.graph.input), list(model.graph.output), model.ir_version, list(model.opset_import)


def _fixed(model, **options):
    try:
        with warnings.catch_warnings(action="ignore"):
            return graphfix.fix(model, **options)
    except graphfix.GraphFixError as error:
        return f"REFUSED: {error}"


def _random(info):
    shape = [dim.dim_value or 1 for dim in info.type.tensor_type.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
    return np.random.default_rng(0).random(shape).astype(dtype)


def main(folders):
    onnxruntime.set_default_logger_severity(4)
    cases = [*node_cases(), *(case for folder in (DATA, *folders) for case in file_cases(folder))]
    for judge in (without_folding, with_folding):
        outcomes = [judge(case) for case in cases]
        for case, outcome in zip(cases, outcomes, strict=True):
            if outcome not in GOOD:
                print(f"{case.name}: {outcome}", file=sys.stderr)
        print(
            f"{len(cases)} models {judge.__name__}:", dict(Counter(text.split(":")[0] for text in outcomes))
        )


if __name__ == "__main__":
    main(sys.argv[1:])
