"""From a seed to a mutated model and its options."""

import warnings
from contextlib import suppress
from random import Random
from typing import NamedTuple

import onnx
from onnx import helper

from . import corpus
from .mutations import MUTATIONS

OPTIONS = {
    "fold": [False],
    "opset": [10, 11, 13, 17, 18, 21],
    "target": ["onnxruntime", "onnxruntime-web", "opencv", "openvino", "tensorrt"],
    "keep_unresolved": [True],
}


class Case(NamedTuple):
    description: str
    model: bytes
    options: dict


def make_case(seed, quick=False):
    random = Random(seed)
    name, model, options = corpus.draw(random, quick)
    steps, count = [], random.choice([1, 1, 1, 2, 2, 3])
    while len(steps) < count:
        (mutation,) = random.choices([*MUTATIONS], [*MUTATIONS.values()])
        # A mutation may find nothing to change, or a tensor that an earlier one has damaged.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            mutation(model, random)
            steps.append(mutation.__name__)
    if random.random() < 0.06:
        _move_into_function(model)
        steps.append("in a function")
    chosen = {key: random.choice(values) for key, values in OPTIONS.items() if random.random() < 0.1}
    description = f"{name}; {', '.join(steps)}" + (f"; {chosen}" if chosen else "")
    return Case(description, model.SerializeToString(), options | chosen)


def _move_into_function(model):
    graph = model.graph
    inputs = [*dict.fromkeys(value.name for value in (*graph.input, *graph.initializer))]
    outputs = [value.name for value in graph.output]
    model.functions.append(
        onnx.FunctionProto(
            domain="local",
            name="Body",
            input=inputs,
            output=outputs,
            node=graph.node,
            opset_import=model.opset_import,
        )
    )
    del graph.node[:], graph.value_info[:]
    graph.node.append(helper.make_node("Body", inputs, outputs, domain="local"))
    model.opset_import.add(domain="local", version=1)
    model.ir_version = max(model.ir_version, 8)
