"""Sparing a runtime the tensors without elements on which it fails."""

import numpy as np

from ...builder.builder import current
from ...errors import Refusal
from ...graph.abstract import AbstractValue
from ...graph.data import numpy_dtype
from ...graph.sizes import is_positive
from ...language import Tensor, cat, check, full, tensor
from ...tensors.tensor import aval_of, product, value_of
from .site import Results, Site, Workaround, is_from_guards, number, reduced_axes


def empty_results(site: Site) -> Results:
    """The runtime fails to give an empty tensor here."""
    if site.call.op == "NonMaxSuppression" and 0 in (site.call.inputs[1].aval.shape or ()):
        return tensor(np.zeros((0, 3), np.int64))
    are_empty = [0 in (aval.static_shape or ()) for aval in site.results]
    if all(are_empty):
        return list(map(_nothing, site.results))
    if any(are_empty):
        return list(map(Tensor, current().lower(site.call, site.results)))
    given = {index: value.aval for index, value in enumerate(site.call.inputs) if not value.absent}
    unknown = {index: aval for index, aval in given.items() if aval.data is None}
    if unknown and all(0 in (aval.static_shape or ()) for aval in unknown.values()):
        return site.again({index: _nothing(aval) for index, aval in unknown.items()})  # This folds.
    return None


def empty_operands(site: Site) -> Results:
    """The runtime fails on an empty operand here.

    Each axis that is empty, or that a selection may leave empty, gets one neutral element more. That copy
    would slow every dynamic model, so the other axes are guarded instead.
    """
    x, name = site.operands[0], site.call.op
    if is_from_guards(value_of(x)):
        return None
    shape = aval_of(x).shape or ()
    is_selected = value_of(x) in site.selected
    empty = [axis for axis, size in enumerate(shape) if size == 0 or (is_selected and not is_positive(size))]
    if name == "MatMul" and aval_of(site.operands[1]).data is None and 0 not in shape:
        return None  # Only a packed weight is at fault.
    if name == "Pad" and (site["constant_value"] is None or number(site.call.inputs[2]) == 0):
        return None  # It gives zeros.
    if not empty:
        for axis in (axis for axis, size in enumerate(shape) if not is_positive(size)):
            check(x.shape[axis] > 0, "the runtime takes no empty tensor here")
        return None
    if name in ("MatMul", "Gemm"):
        return _product(site, empty)
    if name == "Pad":
        return _padding(site)
    if name.startswith("Reduce"):
        if (along := reduced_axes(site.call)) is None:
            raise Refusal("its axes are known only at run time")
    else:
        along = [x.axis(site["axis"])] if isinstance(site["axis"], int) else []
    longer = _lengthened(x, empty, _neutral(name, x.dtype))
    if name == "ReduceMean" and set(along) & set(empty):
        y = longer.sum(*along, keepdim=bool(site["keepdims"])) / product([x.shape[axis] for axis in along])
    else:
        (y,) = site.again({0: longer})
    reduces = name.startswith(("Reduce", "Arg"))
    for axis in (axis for axis in empty if not (reduces and axis in along)):
        dropped = sum(other < axis for other in along) if reduces and not site["keepdims"] else 0
        y = y.narrow(axis - dropped, 0, x.shape[axis])
    return y


def _nothing(aval: AbstractValue) -> Tensor:
    return tensor(np.zeros(aval.static_shape or (), numpy_dtype(aval.dtype)))


def _product(site: Site, empty: list[int]) -> Results:
    """Only the rows of a product with a matrix may be missing, or all of the sum's terms."""
    a, b, *rest = site.operands
    if site.call.op == "MatMul" and a.ndim == b.ndim == 2 and aval_of(a).shape[-1:] == (0,):  # type: ignore[index]
        return full([a.shape[0], b.shape[1]], 0, a.dtype)
    rows = [axis for axis in empty if axis < a.ndim - 1]
    if not rows or b.ndim != 2 or site["transA"] or any(c.ndim > 1 for c in rest):
        return None
    (y,) = site.again({0: _lengthened(a, rows, 0)})
    for axis in rows:
        y = y.narrow(axis, 0, a.shape[axis])
    return y


def _padding(site: Site) -> Results:
    x, value = site.operands[0], site["constant_value"]
    if 0 not in (aval_of(x).shape or ()) or site["axes"] is not None:
        return None
    widths = site["pads"].reshape(2, x.ndim).sum(0)
    return full(
        [size + widths[axis] for axis, size in enumerate(x.shape)], 0 if value is None else value, x.dtype
    )


def _lengthened(x: Tensor, axes: list[int], value: float) -> Tensor:
    for axis in axes:
        x = cat(
            [x, full([1 if other == axis else size for other, size in enumerate(x.shape)], value, x.dtype)],
            axis,
        )
    return x


def _neutral(operator: str, dtype: np.dtype[np.generic]) -> float:
    if not operator.endswith(("Max", "Min", "Softmax", "LogSumExp")):
        return int(operator == "ReduceProd")
    least, greatest = {"f": (-np.inf, np.inf), "b": (False, True)}.get(dtype.kind) or _limits(dtype)
    return greatest if operator.endswith("Min") else least


def _limits(dtype: np.dtype[np.generic]) -> tuple[int, int]:
    limits = np.iinfo(dtype.name)
    return limits.min, limits.max


WORKAROUNDS: list[Workaround] = [empty_results, empty_operands]
