"""A small model with its inputs, and the ways to write one down."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

FLOATS = ("float32", "float16", "float64")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8", "uint16", "uint32", "uint64")
NUMBERS = (*FLOATS, *INTEGERS)
TYPES = (*NUMBERS, "bool")


class Form(NamedTuple):
    name: str
    model: onnx.ModelProto
    """Its outputs have no types yet."""
    feed: dict[str, np.ndarray]


@dataclass
class Weight:
    array: np.ndarray


def const(values, dtype=None):
    return Weight(np.asarray(values, dtype))


def data(*shape, dtype="float32", low=None, high=None):
    """Seeded values of both signs, unless `low` says otherwise."""
    kind = np.dtype(dtype).kind
    random = np.random.default_rng(zlib.crc32(repr((shape, dtype, low, high)).encode()))
    if kind == "f":
        return np.asarray(random.uniform(-3 if low is None else low, high or 3, shape)).astype(dtype)
    low = low if low is not None else -9 if kind == "i" else 0
    return np.asarray(random.integers(low, 2 if kind == "b" else high or 10, shape)).astype(dtype)


def weight(*shape, **options):
    return Weight(data(*shape, **options))


def floats(*values):
    return np.array(values, np.float32)


def node(op, *operands, opset=17, outputs=1, note="", **attributes):
    """An array is an input. A `Weight`, a list or a number is a constant, and None is left out."""
    operands = [_operand(x) for x in operands]
    names = ["" if x is None else f"x{index}" for index, x in enumerate(operands)]
    wanted = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{index}" if is_wanted else "" for index, is_wanted in enumerate(wanted)]
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    words = [*map(_described, operands), *(f"{key}={_short(value)}" for key, value in attributes.items())]
    name = f"{op}-{opset}({', '.join(words)}){'' if outputs == 1 else f' -> {outputs}'} {note}"
    return _form(name.strip(), [helper.make_node(op, names, results, **attributes)], given, results, opset)


def graph(text, opset=17, **operands):
    """Nodes in ONNX's text form. The results whose names start with y are the outputs."""
    nodes = list(onnx.parser.parse_graph(f"g () => () {{ {text} }}").node)
    given = {name: _operand(x) for name, x in operands.items()}
    results = [name for step in nodes for name in step.output if name.startswith("y")]
    words = ", ".join(f"{name}: {_described(x)}" for name, x in given.items())
    name = f"{'+'.join(step.op_type for step in nodes)}-{opset}({words}) {' '.join(text.split())}"
    return _form(name, nodes, given, results, opset)


def _form(name, nodes, given, results, opset):
    feed = {key: x for key, x in given.items() if not isinstance(x, Weight)}
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for key, x in feed.items()
    ]
    weights = [numpy_helper.from_array(x.array, key) for key, x in given.items() if key not in feed]
    outputs = [onnx.ValueInfoProto(name=result) for result in results if result]
    body = helper.make_graph(nodes, "form", inputs, outputs, weights)
    return Form(
        name, helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", opset)]), feed
    )


def _operand(x):
    if x is None or isinstance(x, np.ndarray | Weight):
        return x
    array = np.asarray(x)
    return Weight(array.astype(np.float32) if array.dtype == np.float64 else array)


def _described(x):
    if isinstance(x, Weight):
        if x.array.ndim > 1 or x.array.size > 12:
            return f"const {_described(x.array)}"
        return f"const {x.array.dtype} {np.array2string(x.array, 200, 2, separator=',').replace(' ', '')}"
    return "None" if x is None else f"{x.dtype}{list(x.shape)}"


def _short(value):
    return numpy_helper.to_array(value).dtype if isinstance(value, onnx.TensorProto) else value
