"""ONNX's reductions with what old opsets lack: narrow types, bool, and an empty list of axes as no axes."""

from collections.abc import Callable, Sequence
from typing import Any

from graphfix.language import Complex, Refusal, Tensor, op, rule

from ..common.floats import widened
from ..elementwise.complex import AnyTensor

_LINEAR = ["ReduceMean", "ReduceSum"]
_OTHERS = ["ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"]
_OTHERS += ["ReduceMax", "ReduceMin", "ReduceProd"]


def _lowering(name: str) -> Callable[..., Any]:
    @rule(name)
    def reduce(
        x: AnyTensor, axes: Sequence[int] = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> AnyTensor:
        """In a wider type with constant axes, or on each half of a complex value."""
        if isinstance(x, Complex):
            if name not in _LINEAR:
                raise Refusal("it has a complex operand; trace the model instead of scripting it")
            options = {"keepdims": keepdims, "noop_with_empty_axes": noop_with_empty_axes}
            return x.map(lambda half: getattr(op, name)(half, [*axes] or None, **options))
        if noop_with_empty_axes and not axes:  # The steps before and after the reduction still apply.
            return reduce(x[None], [0], keepdims=False)
        result: AnyTensor = getattr(op, name)(widened(x), [*map(x.axis, axes)] or None, keepdims=keepdims)
        if x.dtype == bool and isinstance(result, Tensor):  # The maximum of no integers is negative.
            return result > 0
        return result.to(x.dtype)

    return reduce


globals().update({name: _lowering(name) for name in _LINEAR + _OTHERS})  # Rules are found among the globals.
