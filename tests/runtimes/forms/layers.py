"""The layers of networks, by rank and by attribute."""

from itertools import product

import numpy as np

from .form import FLOATS, NUMBERS, const, data, floats, node, weight

_SIDES = {1: (9,), 2: (7, 8), 3: (5, 6, 7)}
_MODES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric")


def _windows(n):
    yield from [{}, {"strides": [2] * n}, {"pads": [1] * 2 * n}, {"dilations": [2] * n}]
    yield {"pads": [0] * n + [1] * n, "strides": [2] * n}
    yield {"pads": [1] * 2 * n, "strides": [2, 1, 3][:n], "dilations": [1, 2, 1][-n:]}
    yield from ({"auto_pad": mode, "strides": [2] * n} for mode in ("SAME_UPPER", "SAME_LOWER", "VALID"))


def convolutions():
    for op, (n, sides) in product(("Conv", "ConvTranspose"), _SIDES.items()):
        x, kernel = data(2, 4, *sides), [2, 3, 3][-n:]
        shape = (6, 4) if op == "Conv" else (4, 6)
        for options in _windows(n):
            yield node(op, x, weight(*shape, *kernel), weight(6), kernel_shape=kernel, **options)
        for group, each in (2, 3), (4, 1), (4, 2):
            channels = (group * each, 4 // group) if op == "Conv" else (4, each)
            yield node(op, x, weight(*channels, *kernel), group=group, kernel_shape=kernel)
        yield node(op, x, weight(*shape, *kernel))
        yield node(op, x, weight(*shape, *[1] * n), strides=[2] * n, pads=[1] * 2 * n, kernel_shape=[1] * n)
        yield node(op, x, data(*shape, *kernel), kernel_shape=kernel)
        yield node(op, x, data(*shape, *kernel), data(6), kernel_shape=kernel, strides=[2] * n)
        yield node(op, x, weight(*shape, *kernel), data(6), kernel_shape=kernel)
        yield node(op, x[:0], weight(*shape, *kernel), kernel_shape=kernel)
    for n, sides in _SIDES.items():
        x, w, options = (
            data(1, 2, *sides),
            weight(2, 3, *[3] * n),
            {"strides": [2] * n, "kernel_shape": [3] * n},
        )
        yield node("ConvTranspose", x, w, output_padding=[1] * n, **options)
        yield node("ConvTranspose", x, w, output_padding=[1] * n, pads=[1] * 2 * n, **options)
        yield from (
            node("ConvTranspose", x, w, output_shape=[2 * s + k for s in sides], **options) for k in (0, 2)
        )
    for op, dtype in product(("Conv", "ConvTranspose"), FLOATS):
        yield node(op, data(1, 2, 5, 5, dtype=dtype), weight(2, 2, 3, 3, dtype=dtype), kernel_shape=[3, 3])
    yield node("Conv", data(1, 32, 20, 20), weight(32, 32, 3, 3), pads=[1] * 4, kernel_shape=[3, 3])
    yield node("Conv", data(1, 2, 2, 2), weight(2, 2, 7, 7), pads=[3] * 4, kernel_shape=[7, 7])
    yield node("Col2Im", data(1, 8, 12), [4, 5], [2, 2], opset=18)
    yield node("DeformConv", data(1, 2, 4, 4), weight(3, 2, 2, 2), data(1, 8, 3, 3), opset=19)


def pools():
    kinds = [("MaxPool", {}), ("LpPool", {}), *(("AveragePool", {"count_include_pad": k}) for k in (0, 1))]
    for (op, own), (n, sides) in product(kinds, _SIDES.items()):
        x, kernel = data(2, 3, *sides), [2, 3, 3][-n:]
        for options in _windows(n):
            yield node(op, x, kernel_shape=kernel, opset=19, **own, **options)
        for size, pad in (3, 0), (3, 1), (2, 0), (2, 1):
            options = {"kernel_shape": [size] * n, "strides": [2] * n, "pads": [pad] * 2 * n}
            yield node(op, x, ceil_mode=1, opset=19, **own, **options)
    x = data(2, 3, 7, 8)
    yield node("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4)
    yield from (node("LpPool", x, kernel_shape=[2, 2], p=p) for p in (1, 3))
    yield from (node("MaxPool", x, kernel_shape=[2, 2], storage_order=order, outputs=2) for order in (0, 1))
    yield node("MaxPool", data(2, 3, 9), kernel_shape=[2], outputs=2)
    yield node("MaxPool", np.full((1, 1, 4, 4), -np.inf, "f"), kernel_shape=[2, 2], note="infinite")
    for op, dtype in product(("MaxPool", "AveragePool"), (*FLOATS, "int8", "uint8")):
        yield node(op, data(1, 2, 4, 4, dtype=dtype), kernel_shape=[2, 2])
    for op, sides in product(("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), _SIDES.values()):
        yield node(op, data(2, 3, *sides))
    indices = np.array([5, 7, 13, 15]).reshape(1, 1, 2, 2)
    yield node("MaxUnpool", data(1, 1, 2, 2), indices, kernel_shape=[2, 2], strides=[2, 2])


def products():
    shapes = [
        ((3,), (3,)),
        ((3,), (3, 4)),
        ((2, 3), (3,)),
        ((2, 3), (3, 4)),
        ((5, 2, 3), (3, 4)),
        ((2, 3), (5, 3, 4)),
    ]
    shapes += [
        ((2, 1, 2, 3), (5, 3, 4)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((0, 3), (3, 4)),
        ((2, 0), (0, 4)),
    ]
    shapes += [((2, 1, 2, 1, 2, 3), (3, 1, 2, 3, 4))]
    for (a, b), (left, right) in product(shapes, [(data, data), (data, weight), (weight, data)]):
        yield node("MatMul", left(*a), right(*b))
    for op, dtype, right in product(("MatMul", "Gemm"), NUMBERS, (data, weight)):
        yield node(op, data(2, 3, dtype=dtype), right(3, 4, dtype=dtype))
    for make in data, weight:
        for shape in (), (1,), (4,), (2, 1), (1, 4), (2, 4):
            yield node("Gemm", data(2, 3), make(3, 4), make(*shape), alpha=0.5, beta=2.0)
            yield node("Gemm", data(2, 3), weight(3, 4), make(*shape))
        for a, b in product((0, 1), (0, 1)):
            yield node("Gemm", data(3, 3), make(3, 3, low=0), make(3), transA=a, transB=b)
    yield node("Gemm", weight(2, 3), data(3, 4), weight(4))
    sizes = {"i": 2, "j": 3, "k": 4, "b": 5, "h": 2}
    equations = (
        "ij,jk->ik bij,bjk->bik bhij,bhkj->bhik ij->ji ij->i ij-> ii->i ii i,i i,j ij,ij->ij ij,jk,kb->ib"
    )
    for equation in [
        *equations.split(),
        "ij,kb->i",
        "...ij,...jk->...ik",
        "...j,j->...",
        "bij,kj->kib",
        "ij,jk",
    ]:
        terms = equation.partition("->")[0].replace("...", "bh").split(",")
        yield node("Einsum", *(data(*map(sizes.get, term)) for term in terms), equation=equation)
    yield node("Einsum", data(1, 3), data(4, 3), equation="...d,...d->...")
    yield from (
        node("Einsum", data(2, 3, dtype=t), data(3, dtype=t), equation="ij,j->i") for t in NUMBERS[:5]
    )
    yield from (node("Det", data(*shape)) for shape in [(3, 3), (2, 2, 2), (2, 3, 4, 4)])


def normalisations():
    for shape, make in product([(4, 3), (2, 3, 5), (2, 3, 4, 5), (2, 3, 2, 3, 4)], (data, weight)):
        x, scale, bias = data(*shape), make(3), make(3, low=0)
        yield node("BatchNormalization", x, scale, bias, make(3, low=-1), make(3, low=1), epsilon=0.1)
        yield from (node("InstanceNormalization", x, scale, bias, **own) for own in ({}, {"epsilon": 0.1}))
        for axis in -1, 1, 0:
            yield node("LayerNormalization", x, make(*shape[axis:]), make(*shape[axis:], low=0), axis=axis)
    x = data(2, 4, 3, 5)
    yield from (node("LayerNormalization", x, weight(5), epsilon=0.1, outputs=n) for n in (1, 3))
    yield node("LayerNormalization", x, weight(5), weight(5, low=0), axis=2)
    yield node("LayerNormalization", x + 30, weight(5), note="offset")
    yield node("InstanceNormalization", x + 30, weight(4), weight(4), note="offset")
    yield node("BatchNormalization", x, *[weight(4, low=1)] * 4, training_mode=1, outputs=3)
    for dtype in FLOATS[1:]:
        y, w = x.astype(dtype), weight(4, dtype=dtype, low=1)
        yield node("BatchNormalization", y, w, w, w, w)
        yield node("InstanceNormalization", y, w, w)
        yield node("LayerNormalization", y, weight(5, dtype=dtype))
    yield node("GroupNormalization", x, weight(4), weight(4), num_groups=2, opset=21)
    yield from (node("LpNormalization", x, p=p, axis=axis) for p in (1, 2) for axis in (0, 1, -1))
    yield node("LpNormalization", x * 1e-6, note="small")
    yield from (node("MeanVarianceNormalization", x, **own) for own in ({}, {"axes": [1]}))
    yield from (node("LRN", x, size=3, **own) for own in ({}, {"alpha": 0.5, "beta": 0.6, "bias": 2.0}))
    labels = data(2, 3, 5, dtype="int64", low=0, high=4)
    for op, reduction in product(
        ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), ("none", "mean", "sum")
    ):
        yield node(op, x, labels, reduction=reduction)
        yield node(op, x, labels, weight(4, low=1), reduction=reduction, ignore_index=1)


def resizes():
    x = data(2, 3, 5, 6)
    kinds = [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "nearest"}]
    kinds += [{"mode": "nearest", "nearest_mode": way} for way in ("floor", "ceil", "round_prefer_ceil")]
    ways = [([1, 1, 2.0, 2.0],), ([1, 1, 0.5, 1.73],), (None, [2, 3, 8, 4]), (None, [2, 3, 1, 9])]
    for kind, mode, way in product(kinds, _MODES, ways):
        yield node("Resize", x, None, *way, coordinate_transformation_mode=mode, opset=19, **kind)
    yield node("Resize", x, None, [1, 1, 2.0, 2])
    for kind in kinds[0], {**kinds[3], "coordinate_transformation_mode": "asymmetric"}:
        for shape, scales in [
            ((2, 3, 5), [1, 1, 2.0]),
            ((4, 5), [2.0, 2]),
            ((1, 2, 3, 4, 5), [1, 1, 2.0, 2, 2]),
            ((2, 4, 5, 3), [1, 2.0, 2, 1]),
            ((2, 3, 4, 5), [1, 2.0, 1, 1]),
            ((2, 3, 4, 5), [2.0, 1, 1, 1]),
            ((2, 3, 4, 5), [1.0, 1, 1, 1]),
        ]:
            sizes = [int(side * scale) for side, scale in zip(shape, scales, strict=True)]
            for way in (scales,), (None, sizes), (floats(*scales),), (None, np.array(sizes)):
                yield node("Resize", data(*shape), None, *way, note=str(scales), **kind)
        yield from (
            node("Resize", x, None, *way, **kind)
            for way in [(floats(1, 1, 1.5, 2),), (None, np.array([2, 3, 7, 9]))]
        )
        yield from (
            node("Resize", data(1, 2, 3, 3, dtype=t), None, [1, 1, 2.0, 2], **kind)
            for t in NUMBERS[1 : 3 if kind["mode"] == "linear" else 8]
        )
        yield node("Resize", x, None, [2.0, 3], axes=[3, 2], opset=18, **kind)
        yield node(
            "Resize",
            x,
            None,
            None,
            [9, 9],
            axes=[2, 3],
            keep_aspect_ratio_policy="not_larger",
            opset=18,
            **kind,
        )
        yield node("Resize", x, [1, 1, 2.0, 2], mode=kind["mode"], opset=10)
        yield node("Upsample", x, [1, 1, 2.0, 2], mode=kind["mode"], opset=9)
    for own in {"antialias": 1}, {"exclude_outside": 1}, {"cubic_coeff_a": -0.5}:
        yield node("Resize", x, None, [1, 1, 0.5, 1.5], mode="cubic", opset=18, **own)
    yield node("Resize", x, None, [1, 1, 0.5, 0.5], mode="linear", antialias=1, opset=18)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    yield node("Resize", x, [0, 0, 0.25, 0.25, 1, 1, 0.75, 1.5], None, [2, 3, 4, 4], **crop)


def sampling():
    for n, mode, padding, align in product(
        (2, 3), ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        x, grid = data(2, 3, *_SIDES[n]), data(2, *[4] * n, n, low=-1.6, high=1.6)
        yield node("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=align, opset=20)
    for mode in "bilinear", "nearest", "bicubic":
        yield node("GridSample", data(1, 2, 4, 4), data(1, 3, 3, 2, low=-1, high=1), mode=mode, opset=16)
    halves = floats(-0.5, 0, 0, 0.5, 0.5, -0.5).reshape(1, 1, 3, 2)
    yield node("GridSample", data(1, 1, 4, 4), halves, mode="nearest", note="halves")
    yield from (
        node("GridSample", data(1, 2, 4, 4, dtype=t), data(1, 3, 3, 2, dtype=t), opset=20) for t in FLOATS[1:]
    )
    for align, size in product((0, 1), ([2, 1, 3, 4], [2, 1, 1, 4], [2, 1, 2, 3, 4])):
        if align and 1 in size[2:]:  # ONNX leaves open where that lone pixel lies.
            continue
        yield node("AffineGrid", data(2, len(size) - 2, len(size) - 1), size, align_corners=align, opset=20)
    x, boxes = data(2, 3, 8, 9), floats(0, 0, 7, 7, 1.5, 2, 4, 9.5, 3, 3, 3.2, 3.2).reshape(3, 4)
    for mode, ratio, shift in product(("avg", "max"), (0, 2), ("half_pixel", "output_half_pixel")):
        options = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": shift}
        yield node("RoiAlign", x, boxes, np.array([1, 0, 1]), output_height=2, output_width=3, **options)
    yield node("RoiAlign", x, boxes, np.array([1, 0, 1]), spatial_scale=0.5, opset=13)
    yield node("MaxRoiPool", x, np.hstack([floats(1, 0, 1)[:, None], boxes]), pooled_shape=[2, 3])
    corners = data(2, 12, 2, low=0)
    boxes = np.concatenate([corners, corners + data(2, 12, 2, low=1)], -1)
    for (batch, classes), low, rest in product([(1, 1), (2, 3)], (0, -3), [(), (0.5,), (-1.0,), (9.0,)]):
        scores = data(batch, classes, 12, low=low)
        yield node(
            "NonMaxSuppression", boxes[:batch], scores, [9], [0.3], *([v] for v in rest), note=f"from {low}"
        )
    one = boxes[:1], data(1, 1, 12, low=0)
    yield node("NonMaxSuppression", *one, [2], [0.3], center_point_box=1)
    yield node("NonMaxSuppression", *one, [2**63 - 1], [0.3])
    yield node("NonMaxSuppression", *one, np.array([3]), floats(0.3), floats(0.5))
    yield from (node("NonMaxSuppression", *one, *rest) for rest in [(), ([3],)])
    yield node("NonMaxSuppression", boxes[:1, :, ::-1].copy(), one[1], [9], [0.3], note="flipped")
    yield node("NonMaxSuppression", boxes[:1, :0], data(1, 1, 0), [9], [0.3])


def recurrences():
    for op, gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
        states, x = 1 + (op == "LSTM"), data(4, 2, 3)

        def operands(ways=1, make=weight, gates=gates):
            return [make(ways, gates * 5, n, low=-1, high=1) for n in (3, 5)] + [
                make(ways, gates * 10, high=1)
            ]

        def layer(*given, op=op, outputs=1 + states, **options):
            return node(op, *given, hidden_size=5, outputs=outputs, **options)

        for direction, ways in ("forward", 1), ("reverse", 1), ("bidirectional", 2):
            initial = [data(ways, 2, 5, low=-index) for index in range(states)]
            yield layer(x, *operands(ways), direction=direction)
            yield layer(x, *operands(ways), None, *initial, direction=direction)
            yield layer(x, *operands(ways), np.array([2, 4], np.int32), direction=direction)
            if op == "GRU":
                yield layer(x, *operands(ways), None, *initial, direction=direction, linear_before_reset=1)
        yield layer(x, *operands()[:2])
        yield layer(x, *operands(make=data))
        yield layer(x[:1, :1], *operands())
        yield layer(x, *operands(), None, *[weight(1, 2, 5)] * states)
        yield from (layer(x, *operands(), outputs=wanted) for wanted in (1, [False, True]))
        yield from (layer(x, *operands(), **own) for own in [{"clip": 0.5}, {"layout": 1}])
        yield layer(x, *operands(), activations=["Relu", "Sigmoid", "Sigmoid"][: max(gates - 1, 1)])
        if op == "LSTM":
            yield layer(x, *operands(), None, None, None, weight(1, 15))
            yield layer(x, *operands(), input_forget=1)


def quantised():
    for dtype in "uint8", "int8":
        q, zero = data(2, 3, 4, dtype=dtype, high=100), const(3, dtype)
        scales, zeros = weight(3, low=0.1), weight(3, dtype=dtype)
        yield node("QuantizeLinear", np.arange(-300, 300, 7.25, "f"), 0.5, zero)
        yield node("QuantizeLinear", data(2, 3, 4), scales, zeros, axis=1)
        yield from (node("DequantizeLinear", q, *rest) for rest in [(0.5,), (0.5, zero), (scales, zeros)])
        yield node("DequantizeLinear", q, np.array(0.5, "f"), zero.array)
        for make in data, weight:
            w, k = make(4, 5, dtype=dtype), make(2, 3, 2, dtype=dtype)
            yield from (node("MatMulInteger", q, w, *rest) for rest in [(), (zero, zero)])
            yield from (node("ConvInteger", q, k, *rest) for rest in [(), (zero, zero)])
            yield node("QLinearMatMul", q, 0.013, zero, w, 0.57, zero, 0.31, zero)
            yield node("QLinearConv", q, 0.013, zero, k, 0.57, zero, 0.31, zero)
    yield node("DequantizeLinear", data(5, dtype="int32"), 0.5)
    yield node("DynamicQuantizeLinear", data(3, 7), outputs=3)


def signals():
    for n, parts, own in product((8, 7), (1, 2), ({}, {"inverse": 1}, {"onesided": 1})):
        yield node("DFT", data(2, n, parts), axis=1, **own)
    yield from (node("DFT", data(2, 6, 4, 2), *rest, opset=20) for rest in [(), (None, 1), (8, 1), (3, 2)])
    yield node("STFT", data(1, 32, 1), 4, weight(8))
    for op, periodic in product(("HannWindow", "HammingWindow", "BlackmanWindow"), (0, 1)):
        yield node(op, np.array(9), periodic=periodic)


FAMILIES = [convolutions, pools, products, normalisations, resizes, sampling, recurrences, quantised, signals]
