"""Keeping a runtime from fusing nodes that only resemble what it takes them for."""

import math
from collections.abc import Sequence

from ...builder.builder import current
from ...graph.ir import Node, Value
from ...graph.sizes import Size
from ...language import Tensor
from ...standard.schemas import argument
from ...tensors.tensor import aval_of, value_of
from .site import Results, Site, Workaround, chain, copied, number, reduced_axes

_DEVIATION = ("ReduceMean", "Add", "Sqrt")


def misfused_chains(site: Site) -> Results:
    """The runtime fuses it wrongly with the nodes before it."""
    profile = current().target.profile
    chains = (
        operators for operators in (profile.misfuses if profile else ()) if operators[-1] == site.call.op
    )
    found = next(filter(None, (site.behind(*operators[:-1]) for operators in chains)), None)
    return found and site.fenced(found[0])


def gates(site: Site) -> Results:
    """The runtime takes a product with a gate for an activation, whatever the gate is of."""
    for operators in ("HardSigmoid",), ("Softplus", "Tanh"):
        if (found := site.behind(*operators)) and found[1][0].call.inputs[0] not in site.call.inputs:
            return site.fenced(found[0])
    return None


def gelus(site: Site) -> Results:
    """The runtime takes a formula that resembles a Gelu for one."""
    if found := site.behind("Div", "Erf", "Add", "Mul"):
        scale, _, shift, product = (node.call.inputs for node in found[1])
        constants = [scale[1], shift[1], site.call.inputs[1]]
        is_gelu = scale[0] in product and _are(constants, [math.sqrt(2), 1, 0.5])
    elif found := site.behind("Mul", "Mul", "Mul", "Add", "Mul", "Tanh", "Add", "Mul"):
        square, cube, term, total, scale, _, shift, product = (node.call.inputs for node in found[1])
        is_of_one = square[0] is square[1] and all(square[0] in inputs for inputs in (cube, total, product))
        constants = [term[0], scale[0], shift[0], site.call.inputs[0]]
        is_gelu = is_of_one and _are(constants, [0.044715, math.sqrt(2 / math.pi), 1, 0.5])
    else:
        return None
    return None if is_gelu else site.fenced(found[0])


def biases(site: Site) -> Results:
    """The runtime takes what is added to a product for its bias, along whichever axis that lies."""
    if site.call.op == "Gemm":
        shape = site.call.inputs[-1].aval.shape if site["C"] is not None else None
        is_column = shape and shape[-1] == 1 and set(shape) != {1}
        return copied(site.again({2: None})[0]) + site["C"] * site["beta"] if is_column else None
    for operators, axis in (
        (("MatMul",), -1),
        (("Gemm",), -1),
        (("Conv",), 1),
        (("ConvTranspose",), 1),
        (("Conv", "Reshape"), None),
    ):
        if (found := site.behind(*operators)) is None:
            continue
        x, (product, *_) = found
        other, result = _other(site, x).aval, product.results[0].aval.shape
        if other.static_shape is None or not result or product.call.inputs[1].aval.data is None:
            continue
        width = result[-1] if axis == -1 else result[1]
        along = [width, *[1] * (len(result) - 2 if axis == 1 else 0)]
        fits = axis and len(other.static_shape) <= len(result) and _trimmed(other.static_shape) in ([], along)
        is_taken = math.prod(other.static_shape) == width or (axis == -1 and other.data is not None)
        if is_taken and not fits:
            return site.fenced(x)
    return None


def norms(site: Site) -> Results:
    """The runtime takes any division by a deviation for a layer normalisation, with a weight per element."""
    if site.call.op == "Sqrt":
        found = site.behind("ReduceMean", "Add")
        return site.fenced(found[0]) if found and not _is_plain_deviation(*found[1]) else None
    if site.call.op == "Div":
        found = site.behind("Sub", "Pow", *_DEVIATION)
        return (
            site.fenced(found[0])
            if found and not _is_standardised(site.call.inputs[0], *found[1][:3])
            else None
        )
    between = ("Mul",) if site.call.op == "Add" else ()
    for division in ("Div",), ("Reciprocal", "Mul"), ("Div", "Mul"):
        if found := site.behind(*_DEVIATION, *division, *between):
            x, (mean, *_) = found
            shape, axes, weight = aval_of(x).shape, reduced_axes(mean.call), _other(site, x)
            fits = shape and axes and weight.aval.shape == shape[axes[0] :] and weight is site.call.inputs[1]
            return None if fits else site.fenced(x)
    return None


def group_norms(site: Site) -> Results:
    """The runtime takes whatever scales and shifts a grouped normalisation for its weights."""
    if (found := site.behind("Reshape", "InstanceNormalization", "Reshape", "Mul")) is None:
        return None
    x, (grouping, _, back, product) = found
    shape, weights = aval_of(x).shape, [*product.call.inputs, _other(site, x)]
    weights.remove(back.results[0])
    along = [shape[1], *[1] * (len(shape) - 2)] if shape and len(shape) > 2 else None
    fits = all(_trimmed(weight.aval.shape or ()) == along for weight in weights)
    return None if fits and grouping.call.inputs[0].aval.shape == shape else site.fenced(x)


def negative_temperatures(site: Site) -> Results:
    """The runtime takes a factor into a Softmax, where a negative one overflows."""
    found = site.behind("Mul") or site.behind("Div")
    is_negative = found and any((number(value) or 0) < 0 for value in found[1][0].call.inputs)
    return site.fenced(found[0]) if found and is_negative else None


def fused_outputs(site: Site) -> Results:
    """The runtime loses an output of the model by fusing an activation into the node that gives it."""
    x = site.operands[0]
    return site.fenced(x) if value_of(x).producer and value_of(x).name in site.outputs else None


def loop_buffers(site: Site) -> Results:
    """The runtime overwrites a loop's initial state, and fails if its last is an output of the model."""
    state = {
        index: copied(Tensor(x)) for index, x in enumerate(site.call.inputs) if index > 1 and not x.aval.data
    }
    return list(map(copied, site.again(state)))


def _other(site: Site, x: Tensor) -> Value:
    return site.call.inputs[site.call.inputs[0] is value_of(x)]


def _are(values: Sequence[Value], numbers: Sequence[float]) -> bool:
    return all(
        math.isclose(number(value) or 0, n, rel_tol=1e-6) for value, n in zip(values, numbers, strict=True)
    )


def _trimmed(shape: Sequence[Size]) -> list[Size]:
    """Without its leading ones."""
    return list(shape[next((index for index, size in enumerate(shape) if size != 1), len(shape)) :])


def _is_plain_deviation(mean: Node, shift: Node) -> bool:
    """Over the last axes, which it keeps, and with one epsilon."""
    axes, rank = reduced_axes(mean.call), len(mean.call.inputs[0].aval.shape or ())
    is_trailing = axes is not None and axes == list(range(rank - len(axes), rank))
    return is_trailing and argument(mean.call, "keepdims") == 1 and number(shift.call.inputs[1]) is not None


def _is_standardised(dividend: Value, centred: Node, power: Node, variance: Node) -> bool:
    """Whether the dividend is what was squared, and lacks just its own mean."""
    x, mean = centred.call.inputs
    if not (means := chain(Tensor(mean), "ReduceMean")):
        return True  # No runtime takes this for a layer normalisation.
    is_own = means[0].call.inputs[0] is x and reduced_axes(means[0].call) == reduced_axes(variance.call)
    return is_own and dividend is centred.results[0] and number(power.call.inputs[1]) == 2


WORKAROUNDS: list[Workaround] = [
    gates,
    gelus,
    biases,
    norms,
    group_norms,
    negative_temperatures,
    fused_outputs,
    loop_buffers,
]
