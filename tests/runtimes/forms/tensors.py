"""Operators that move, pick and reduce elements."""

from itertools import product

import numpy as np
from onnx import numpy_helper

from .form import NUMBERS, TYPES, const, data, floats, node, weight

_END = 2**63 - 1
_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")


def _moves(x):
    """One call of each operator that only moves the elements of a 2×3×4 tensor."""
    yield node("Reshape", x, [4, -1])
    yield node("Transpose", x, perm=[2, 0, 1])
    yield node("Concat", x, x[::-1].copy(), axis=-2)
    yield node("Split", x, [1, 3], axis=2, outputs=2)
    yield node("Slice", x, [1, -1], [3, 0], [1, 2], [1, -2])
    yield node("Gather", x, np.array([[2, 0]]), axis=1)
    yield node("GatherElements", x, data(2, 3, 2, dtype="int64", low=0, high=4), axis=2)
    yield node("GatherND", x, np.array([[1, 2], [0, 1]]))
    yield node("ScatterND", x, np.array([[1, 2], [0, 1]]), x[0, :2].copy())
    yield node("ScatterElements", x, np.array([[[1, 0, 2, 1]], [[0, 0, 2, 1]]]), x[::-1, :1].copy(), axis=1)
    yield node("Expand", x, [2, 1, 1, 1])
    yield node("Tile", x, [2, 1, 3])
    yield node("Pad", x, [0, 1, 0, 0, 0, 2], const(1, x.dtype))
    yield node("Trilu", x, 1)
    yield node("Flatten", x, axis=2)
    yield node("Unsqueeze", x, [-1, 0])
    yield node("Shape", x)
    yield node("Size", x)
    yield node("NonZero", x)
    yield node("Compress", x, np.array([True, False, True]), axis=1)
    yield node("DepthToSpace", x.reshape(1, 4, 2, -1), blocksize=2)
    yield node("SpaceToDepth", x.reshape(1, 2, 2, -1), blocksize=2)


def layout():
    for dtype in TYPES:
        yield from _moves(data(2, 3, 4, dtype=dtype))
        value = numpy_helper.from_array(np.ones(1, dtype))
        yield node("ConstantOfShape", np.array([2, 3]), value=value)
    x, empty = data(2, 3, 4), data(2, 0, 4)
    yield from (
        node("ConstantOfShape", np.array(shape, np.int64), note=str(shape)) for shape in ([], [0], [2])
    )
    for shape in [0, -1], [0, 0, 2, 2], [24], [1, 2, 1, 3, 1, 2, 2]:
        yield from (node("Reshape", x, make(shape)) for make in (list, np.array))
    yield node("Reshape", data(1, 1), const([], np.int64))
    yield node("Reshape", data(), [1, 1])
    yield from (node("Reshape", empty, shape, allowzero=1) for shape in ([0, 8], [4, 2, 0]))
    yield node("Reshape", x, [6, 4], allowzero=1)
    for axes in [0], [-1], [0, 2, 3], np.array([2]), None:
        yield node("Squeeze", data(1, 3, 1, 1), axes)
    yield node("Squeeze", data(1), [0])
    yield from (node("Unsqueeze", y, axes) for y, axes in [(data(), [0]), (x, [3, 1]), (x, np.array([1]))])
    yield from (node("Flatten", x, axis=axis) for axis in (0, 1, 3, -1))
    yield node("Flatten", data(3), axis=1)
    yield from (node("Transpose", y) for y in (x, empty, data(3), data(2, 1, 2, 3, 2, 1, 2)))
    yield node("Transpose", data(2, 2, 3, 2, 2, 3, 2, 2), perm=[7, 0, 5, 2, 1, 4, 3, 6])
    yield from (
        node("Shape", x, **span)
        for span in [{"start": 1}, {"end": -1}, {"start": 2, "end": 1}, {"start": -9}]
    )
    yield from (node(op, y) for op in ("Shape", "Size", "Identity") for y in (data(), empty))
    yield node("NonZero", empty)
    yield node("NonZero", np.zeros((2, 3), "f"), note="none")
    for parts in (x,), (x, empty), (empty, x, empty), (empty, empty), (x, weight(2, 0, 4)):
        yield node("Concat", *parts, axis=1)
    yield node("Split", x, axis=-1, outputs=2)
    yield node("Split", x, np.array([1, 2]), axis=1, outputs=2)
    yield node("Split", x, [0, 3], axis=1, outputs=2)
    yield from (node("Split", data(2, n), axis=1, num_outputs=3, outputs=3, opset=18) for n in (6, 7))
    spans = [
        (1, 99, 1),
        (-99, 2, 1),
        (0, _END, 2),
        (3, 1, 1),
        (4, 9, 1),
        (-1, -_END, -1),
        (9, -9, -2),
        (1, 3, -1),
    ]
    for (start, end, step), make in product([*spans, (_END, -_END - 1, -1), (2, 0, -1)], (list, np.array)):
        yield node("Slice", x, make([start]), make([end]), [-1], [step], note=f"{start}:{end}")
    yield node("Slice", x, [1, 1], [2, 3])
    yield node("Slice", x, *(np.array(v) for v in ([1], [3], [2], [1])))
    yield node("Slice", x, *(const(v, np.int32) for v in ([1], [3], [2])))
    yield node("Slice", empty, [1], [3], [2])
    yield node("Slice", data(2, 2, 2, 2, 3, 2, 3), [1, 1], [3, 3], [4, 6])
    for y, shape in (
        (x, [1]),
        (data(), [2, 3]),
        (data(3, 1), [2, 1, 4]),
        (data(1), [0]),
        (empty, [2, 1, 1, 1]),
    ):
        yield from (node("Expand", y, make(shape)) for make in (list, np.array))
    yield node("Expand", data(2, 1, 2, 1, 2, 1, 2), [3, 1, 2, 1, 2, 1])
    yield from (node("Tile", y, n) for y, n in [(x, np.array([1, 2, 2])), (x, [1, 0, 1]), (data(3), [2])])
    for upper, k, y in product((0, 1), (None, -1, 9, np.array(1)), (x, data(4, 3))):
        yield node("Trilu", y, *([] if k is None else [k]), upper=upper)
    yield node("Trilu", floats(np.inf, np.nan, -np.inf, 1).reshape(2, 2), note="infinite")
    yield from (node("DepthToSpace", data(2, 8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    yield node("SpaceToDepth", data(2, 3, 4, 6), blocksize=2)
    yield from (node("EyeLike", data(3, 4), **options) for options in [{}, {"k": 1}, {"k": -1, "dtype": 7}])
    yield node("CenterCropPad", x, [3, 2], axes=[0, -1], opset=18)
    yield node("ReverseSequence", x, np.array([3, 1]), batch_axis=0, time_axis=1)
    yield node("ReverseSequence", x, np.array([2, 1, 2]))
    for dtype, span in product(
        ("float32", "float64", "int32", "int64", "int16"), [(1, 8, 3), (5, 0, -2), (3, 3, 1)]
    ):
        yield node("Range", *(np.array(v, dtype) for v in span), note=str(span))
    yield node("Range", 0.0, np.array(1, "f"), 0.3)


def pads():
    for mode, rank in product(("constant", "reflect", "edge", "wrap"), range(1, 7)):
        x = data(*[2, 2, 2, 3, 3, 4][-rank:])
        for before, after in (2, 1), (-1, 1):
            widths = [0] * (rank - 1)
            yield node("Pad", x, [*widths, before, *widths, after], mode=mode, opset=19)
        yield node("Pad", x, [1] * (2 * rank), mode=mode, opset=19)
    x = data(2, 3, 4)
    for mode in "constant", "reflect", "edge":
        yield node("Pad", x, np.array([0, 1, 2, 0, 2, 1]), mode=mode)
        yield node("Pad", x, np.array([0, 0, -1, 0, 0, 2]), mode=mode, note="negative")
        yield node("Pad", x, [1, 2], None, [-1], mode=mode, opset=18)
        yield node("Pad", x, [0, 0, 6, 0, 0, 5], mode=mode)
    yield from (node("Pad", x, [0, 0, 1] * 2, value) for value in (np.array(2, "f"), -np.inf))
    yield node("Pad", data(2, 0), [0, 1, 0, 1], 3.0)
    yield node("Pad", x, pads=[0, 1, 0, 0, 0, 2], value=2.0, opset=10)


def indexing():
    x = data(3, 4, 5)
    for axis, indices, make in product((0, 1, -1), (1, -1, [2, -3], [[0], [-1]]), (const, np.array)):
        yield node("Gather", x, make(indices), axis=axis, note=str(indices))
    yield node("Gather", x, np.array([1, 0], np.int32))
    yield node("Gather", data(3), np.array(1))
    yield node("Gather", weight(5, 3), np.array([[4, -1]]))
    yield node("Gather", x, np.zeros(0, np.int64), axis=1)
    yield node("Gather", data(0, 3), [1], axis=1)
    for axis, shape, low in product((0, 1, -1), [(3, 4, 5), (2, 2, 2)], (0, -3)):
        yield node(
            "GatherElements", x, data(*shape, dtype="int64", low=low, high=3), axis=axis, note=f"from {low}"
        )
    yield node("GatherElements", data(4), np.array([3, 0, 0, 1, 2], np.int32))
    for shape, batch, low in product([(3, 1), (3, 2), (3, 4, 1)], (0, 1), (0, -3)):
        indices = data(*shape, dtype="int64", low=low, high=3)
        yield node("GatherND", x, indices, batch_dims=batch, note=f"from {low}")
    yield from (node("GatherND", x, indices) for indices in (np.array([1, 2, 3]), np.zeros((0, 2), np.int64)))
    for reduction, dtype in product(("none", "add", "mul", "max", "min"), ("float32", "int64")):
        y, last = data(3, 4, dtype=dtype), 0 if reduction == "none" else 2
        for rows in [2, last], [-1, last - 3]:
            options = {"reduction": reduction, "opset": 18, "note": str(rows)}
            yield node("ScatterND", y, np.array(rows)[:, None], data(2, 4, dtype=dtype), **options)
            yield node(
                "ScatterElements", y, np.array([rows] * 2), data(2, 2, dtype=dtype), axis=-1, **options
            )
    yield node("ScatterND", x, np.array([[[0, 1, 2]], [[2, 3, 4]]]), data(2, 1))
    yield node("ScatterND", x, np.zeros((0, 2), np.int64), data(0, 5))
    yield node("ScatterElements", data(4), np.array([3, 0]), data(2))
    for axis, indices, values in product(
        (-1, 0, 1), ([[0, 3], [2, 1]], [[-1, 7], [2, -4]]), ([0.0, 1.0], [2, 5])
    ):
        yield node("OneHot", np.array(indices), 4, values, axis=axis, note=str(indices))
    yield node("OneHot", floats(0, 2), np.array(3), floats(1, 3))
    yield from (node("Compress", x, np.array(mask)) for mask in ([False, True, True], [False]))
    yield node("Compress", x, np.array([False, True]), axis=-1)
    repeats = floats(2, 1, 1, 3, 4, 3)
    yield from (node("Unique", repeats, sorted=way, outputs=n) for way in (0, 1) for n in (1, 4))
    yield node("Unique", repeats.astype(np.int64), outputs=4)
    yield node("Unique", floats(1, 0, 1, 0, 0, 2).reshape(3, 2), axis=0, outputs=4)


def reductions():
    x = data(2, 3, 4, low=0.5)
    for name in _REDUCTIONS:
        op = f"Reduce{name}"
        # Only the reference implementation has unsigned ones, and it miscomputes two of those.
        for dtype in (t for t in NUMBERS if t[0] != "u" or name not in ("LogSumExp", "SumSquare")):
            yield node(op, data(3, 4, dtype=dtype, low=1, high=4), [1], opset=18)
        for axes, keep in product((None, [0], [-1], [0, 2], [2, 0, 1]), (0, 1)):
            yield node(op, x, axes, keepdims=keep, opset=18)
        yield node(op, x, np.array([1]), opset=18)
        yield node(op, x, const([], np.int64), opset=18)
        yield node(op, x, noop_with_empty_axes=1, opset=18)
        yield node(op, x, axes=[1], keepdims=0, opset=11)
        yield node(op, data(low=1), opset=18)
        yield node(op, data(2, 2, 3, 2, 2, 3, low=0.5), [1, 4], opset=18)
        yield node(op, floats(-100, -101, 100, 101).reshape(2, 2), [1], opset=18, note="large")
        yield node(op, floats(-np.inf, -np.inf, np.inf, np.inf).reshape(2, 2), [1], opset=18, note="infinite")
        for axes, keep in [([0], 1)] if name == "Mean" else [([1], 1), ([0], 1), (None, 0)]:
            yield node(op, data(2, 0), axes, keepdims=keep, opset=18)
    for name, dtype in product(("Sum", "Max", "Min", "Prod"), ("int32", "int64")):
        yield node(
            f"Reduce{name}", np.array([[2**24 + 1, 3], [-(2**24) - 1, 1]], dtype), [1], opset=18, note="large"
        )
    yield from (node(op, data(3, 4, dtype="bool"), [1], opset=20) for op in ("ReduceMax", "ReduceMin"))
    ties = floats(1, 3, 3, 0, 0, 2, 2, 2, 2, 2, 2, 2).reshape(2, 6)
    for op in "ArgMax", "ArgMin":
        yield from (node(op, data(3, 4, dtype=dtype), axis=1) for dtype in NUMBERS)
        yield from (node(op, x, axis=axis, keepdims=keep) for axis in (0, 1, -1) for keep in (0, 1))
        yield from (node(op, ties, axis=1, select_last_index=last) for last in (0, 1))
        yield from (node(op, y, keepdims=0) for y in (data(5), data(2, 0)))
        yield node(op, floats(-np.inf, -np.inf, np.inf, np.inf).reshape(2, 2), axis=1, note="infinite")
        yield node(op, np.array([2**24, 2**24 + 1, -(2**24), -(2**24) - 1]), note="large")
    for largest in 0, 1:
        yield from (node("TopK", x, [2], axis=axis, largest=largest, outputs=2) for axis in (0, 1, -1))
        yield from (node("TopK", ties, [k], largest=largest, outputs=2) for k in (0, 1, 4, 6))
        yield node("TopK", floats(np.inf, 1, -np.inf), [3], largest=largest, outputs=2, note="infinite")
    yield from (node("TopK", data(2, 9, dtype=dtype), [3], outputs=2) for dtype in NUMBERS)
    yield node("TopK", data(3, 70, dtype="int32").astype("f"), [70], outputs=2, note="ties")
    yield node("TopK", x, np.array([2]), outputs=2)
    for axis, exclusive, reverse in product((0, 1, -1), (0, 1), (0, 1)):
        yield node("CumSum", x, axis, exclusive=exclusive, reverse=reverse)
    yield from (node("CumSum", data(3, 4, dtype=dtype), 1) for dtype in NUMBERS)
    yield from (node("CumSum", y, axis) for y, axis in [(x, np.array(1)), (data(5), 0), (data(2, 0), 1)])
    for op in "Softmax", "LogSoftmax", "Hardmax":
        yield from (node(op, x, axis=axis, opset=opset) for axis in (0, 1, -1) for opset in (11, 13))
        yield from (node(op, y) for y in (x, data(5), data(0, 3), ties, *(x.astype(t) for t in ("e", "d"))))
        yield node(op, np.tile(floats(0, 200, -200, 1e4), (2, 5)), note="large")
        yield node(op, np.tile(floats(0, -np.inf, 1), (2, 7)), note="masked")


FAMILIES = [layout, pads, indexing, reductions]
