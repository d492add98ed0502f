"""Steps with weights or windows, and the neighbours that those take in."""

import numpy as np

from .graphs import Precision, require
from .layout import changed, joined, size

ROUNDED = Precision.ROUNDED


def is_image(x):
    return x.dtype == "float32" and x.rank in (3, 4)


def window(g, rank):
    kernel = [g.pick(1, 2, 2, 3) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, "strides": [g.pick(1, 1, 2, 2, 3) for _ in kernel]}
    if g.chance(0.3):
        return attributes | {"auto_pad": g.pick("VALID", "SAME_UPPER", "SAME_LOWER")}
    return attributes | {"pads": [g.random.randrange(length) for length in kernel * 2]}


def padded(g, x):
    widths = [g.pick(0, 1) if axis > 1 else 0 for axis in [*range(x.rank)] * 2]
    return g.add("Pad", x, pads=widths, dims=changed(x, range(2, x.rank))) if g.chance(0.3) else x


def solid(g, dims):
    """Weights without zeros, since kernels differ in whether they multiply an infinity by one."""
    draws = np.random.default_rng(g.random.getrandbits(32))
    return g.constant(draws.choice([-1, -0.5, 0.25, 0.75, 1], dims), "float32")


def conv(g, x):
    require(is_image(x) and isinstance(x.dims[1], int) and x.dims[1])
    attributes, channels = window(g, x.rank - 2), x.dims[1]
    group = 2 if channels % 2 == 0 and g.chance(0.3) else 1
    count, kernel = group * g.pick(1, 2, 3), attributes["kernel_shape"]
    if "pads" in attributes and g.chance(0.2):
        attributes["dilations"] = [g.pick(1, 2) for _ in kernel]
    if g.chance(0.3):
        op, w = "ConvTranspose", solid(g, [channels, count // group, *kernel])
    else:
        op, w, x = "Conv", solid(g, [count, channels // group, *kernel]), padded(g, x)
    bias, dims = g.pick([], [g.weight([count], x.dtype)]), [x.dims[0], count, *[None] * len(kernel)]
    return scaled(g, g.add(op, x, w, *bias, group=group, dims=dims, precision=ROUNDED, **attributes))


def scaled(g, x):
    """By channel, a few times or not at all."""
    while x.rank > 1 and isinstance(x.dims[1], int) and x.dims[1] and g.chance(0.5):
        if g.chance(0.4):
            x = batch_norm(g, x)
        else:
            k = solid(g, g.pick([], [x.dims[1], *[1] * (x.rank - 2)]))
            x = g.add(g.pick("Add", "Sub", "Mul", "Div"), x, k)
    return x


def batch_norm(g, x):
    require(x.dtype == "float32" and x.rank > 1 and isinstance(x.dims[1], int) and x.dims[1])
    variance = g.constant([g.pick(0.5, 1, 3) for _ in range(x.dims[1])], x.dtype)
    others = [solid(g, x.dims[1:2]) for _ in range(3)]
    return g.add("BatchNormalization", x, *others, variance, epsilon=0.01, precision=ROUNDED)


def pool(g, x):
    require(is_image(x))
    op = "AveragePool" if g.special else g.pick("AveragePool", "AveragePool", "MaxPool", "MaxPool", "LpPool")
    if g.chance(0.1):
        return g.add(f"Global{op}", x, dims=changed(x, range(2, x.rank), 1), precision=ROUNDED)
    attributes = window(g, x.rank - 2)
    if (op != "LpPool" or g.opset >= 18) and g.chance(0.5):
        attributes["ceil_mode"] = 1
    if op == "AveragePool" and g.chance(0.5):
        attributes["count_include_pad"] = 1
        # onnxruntime's own kernels disagree on a window that is larger than the padded input.
        rank, pads = x.rank - 2, attributes.get("pads", [0] * 4)
        for axis, (length, span) in enumerate(zip(x.dims[2:], attributes["kernel_shape"], strict=True)):
            if (length if isinstance(length, int) else 1) + pads[axis] + pads[axis + rank] < span:
                attributes["strides"][axis] = 1
    elif g.opset >= {"MaxPool": 10, "LpPool": 18, "AveragePool": 19}[op] and g.chance(0.15):
        attributes["dilations"] = [g.pick(1, 2) for _ in x.dims[2:]]
    return g.add(op, padded(g, x), dims=changed(x, range(2, x.rank)), precision=ROUNDED, **attributes)


def resize(g, x):
    require(is_image(x) and not g.special)
    mode, dims = g.pick("nearest", "linear"), changed(x, range(2, x.rank))
    scales = g.constant([1, 1, *(g.pick(2, 1, 0.5, 1.5, 0.7) for _ in x.dims[2:])], "float32")
    options = {"mode": mode, "dims": dims, "precision": ROUNDED if mode == "linear" else Precision.VALUE}
    if g.opset < 11:
        return g.add("Resize", x, scales, **options)
    nothing = g.constant([], "float32") if g.opset < 13 else None
    options["coordinate_transformation_mode"] = g.pick("half_pixel", "asymmetric", "align_corners")
    options["nearest_mode"] = g.pick("floor", "round_prefer_floor")
    if g.chance(0.5):
        return g.add("Resize", x, nothing, scales, **options)
    wanted = [size(g, x, 0), size(g, x, 1), *(g.pick(3, size(g, x, g.axis(x))) for _ in x.dims[2:])]
    return g.add("Resize", x, nothing, nothing, joined(g, wanted), **options)


def linear(g, x):
    require(x.dtype == "float32" and x.rank > 1 and isinstance(x.dims[-1], int))
    count = g.pick(1, 2, 4, 6)
    options = {"dims": [*x.dims[:-1], count], "precision": ROUNDED}
    if x.rank == 2 and g.chance(0.4):
        flipped, bias = g.pick(0, 1), g.weight(g.pick([count], [1, count], [1]), x.dtype)
        w = solid(g, [x.dims[-1], count][:: -1 if flipped else 1])
        y = g.add(
            "Gemm", x, w, bias, transB=flipped, alpha=g.pick(1.0, 2.0), beta=g.pick(1.0, 0.5), **options
        )
        return scaled(g, y)
    y = g.add("MatMul", x, solid(g, [x.dims[-1], count]), **options)
    y = g.add("Add", y, g.weight([count], x.dtype)) if g.chance(0.7) else y
    return g.add("Mul", y, solid(g, [count])) if g.chance(0.3) else scaled(g, y)


def gram(g, x):
    require(x.dtype == "float32" and x.rank > 1 and not g.special)
    turned = g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return g.add("MatMul", x, turned, dims=[*x.dims[:-1], x.dims[-2]], precision=ROUNDED)


def einsum(g, x):
    """The other operand often has an axis of 1, which broadcasts."""
    require(g.opset >= 12 and x.dtype == "float32" and 0 < x.rank < 5 and not g.special)
    other = solid(g, [dim if isinstance(dim, int) and g.chance(0.5) else 1 for dim in x.dims])
    letters = "abcd"[: x.rank - 1]
    lead = "..." if g.chance(0.5) else letters
    equation = f"{lead}z,{lead}z" + ("" if lead == "..." and g.chance(0.3) else f"->{lead}")
    operands = g.pick((x, other), (other, x))
    return g.add("Einsum", *operands, equation=equation, dims=x.dims[:-1], precision=ROUNDED)


def normalise(g, x):
    require(
        g.opset >= 17 and x.dtype == "float32" and x.rank and isinstance(x.dims[-1], int) and not g.special
    )
    op = g.pick("LayerNormalization", *["RMSNormalization"] * (g.opset >= 23))
    bias = [g.weight(x.dims[-1:], x.dtype)] * (op == "LayerNormalization")
    return g.add(op, x, solid(g, x.dims[-1:]), *bias, epsilon=0.1, precision=ROUNDED)


def prelu(g, x):
    require(x.dtype == "float32" and x.rank and not g.special)
    return g.add("PRelu", x, solid(g, [x.dims[-1] if isinstance(x.dims[-1], int) else 1]), precision=ROUNDED)


def attention(g, x):
    require(g.opset >= 23 and is_image(x) and not g.special)
    heads = {"q_num_heads": 1, "kv_num_heads": 1} if x.rank == 3 else {}
    return g.add("Attention", x, x, x, is_causal=g.pick(0, 1), precision=ROUNDED, **heads)


STEPS = [*[conv, pool, linear] * 4, einsum, einsum, resize, batch_norm, gram, normalise, prelu, attention]
