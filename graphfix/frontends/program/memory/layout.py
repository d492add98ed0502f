"""The strides that PyTorch's tensors have at any size. They decide whether a `reshape` copies.

What is emitted here is dropped unless something reads it, and folds away where the sizes decide it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..emitter import Emitter
from ..ir import Call, Operand, Variable, aten_names, number, variables
from .views import (
    ALIASES,
    EXPANSIONS,
    GRANTED,
    MAY_COPY,
    PERMUTATIONS,
    PIECES,
    RESHAPES,
    RESHAPES_OR_COPIES,
    SIGNS,
    View,
)

_REORDERINGS = {*PERMUTATIONS, "aten::unfold", "aten::diagonal", "aten::as_strided", "aten::einsum"}
_ROW_MAJOR = aten_names("contiguous linear addmm mm bmm layer_norm")
_UNKNOWN = (
    "whether a write reaches another tensor depends on a layout in memory that the example does not show"
)


@dataclass
class Layouts:
    """A root, which is a tensor that is no view, is dense, with its axes in the order of the example's."""

    views: dict[Variable, View] = field(default_factory=dict)
    unsure: set[Variable] = field(default_factory=set)
    """What follows from moving an axis of 1. That leaves no mark on the example's strides."""

    def note(self, call: Call, views: Sequence[View] = ()) -> None:
        self.views |= {view.result: view for view in views}
        inherits = not self.unsure.isdisjoint(call.inputs)
        if (inherits and call.operator not in _ROW_MAJOR) or any(map(_hides_order, views)):
            self.unsure.update(x for x in variables(call.results) if x.sizes is None or len(x.sizes) > 1)

    def root(self, x: Variable) -> Variable:
        while x in self.views:
            x = self.views[x].base
        return x

    def unplaced_axes(self, root: Variable) -> list[int]:
        """Those of which the example does not show where in memory they would lie."""
        return _short_axes(root) if root in self.unsure else []

    def may_copy(self, view: View) -> bool:
        keeps = view.operator != "aten::sum_to_size" and self.is_contiguous(view.base)
        return view.operator in MAY_COPY and not (keeps and self.is_contiguous(view.result))

    def is_contiguous(self, x: Variable) -> bool:
        """At every size, as far as that is plain without arithmetic."""
        if (view := self.views.get(x)) is None:
            return memory_order(x) is None and not self.unplaced_axes(x)
        if view.operator in ("aten::contiguous", "aten::ravel"):
            return _format(view) is None
        keeps_order = view.operator in ALIASES | RESHAPES | RESHAPES_OR_COPIES and x.dtype == view.base.dtype
        return keeps_order and self.is_contiguous(view.base)

    def shares(self, out: Emitter, view: View) -> Variable:
        """Whether an operator that may copy has given a view."""
        if view.operator == "aten::sum_to_size":
            return out.python("eq", out.aten("numel", view.base), out.aten("numel", view.result))
        operands: dict[str, Operand] = {"x": view.base, "strides": self.strides(out, view.base)}
        if view.operator in ("aten::contiguous", "aten::ravel"):
            wanted = _dense(out, view.base, _format(view))
            return _number(out, "graphfix::HasStrides", **operands, wanted=wanted)
        return _number(out, "graphfix::CanView", **operands, result=view.result)

    def strides(self, out: Emitter, x: Variable) -> list[Operand]:
        """One that addresses nothing, on an axis of 1 or in an empty tensor, may not be PyTorch's."""
        if x.sizes is None:
            return [_granted(out, 0, False)]
        if self.is_contiguous(x):
            return _dense(out, x, None)
        if (view := self.views.get(x)) is None:
            strides = _dense(out, x, memory_order(x))
            for axis in self.unplaced_axes(x):
                strides = [_granted(out, n, out.python("le", out.size(x, axis), 1)) for n in strides]
            return strides
        if view.operator == "aten::contiguous":
            return _dense(out, x, _format(view))
        if not view.base.sizes:
            return [0] * len(x.sizes)
        known = self._of_view(out, view, self.strides(out, view.base))
        return [_granted(out, 0, False)] * len(x.sizes) if known is None else known

    def _of_view(self, out: Emitter, view: View, old: list[Operand]) -> list[Operand] | None:
        x, operator, given = view.result, view.operator, view.given
        rank, axis = len(x.sizes or ()), given.get("dim", given.get("dimension", 0))
        if order := view.order():
            return [old[axis] for axis in order]
        if any(variables(axis)) or len(old) != len(view.base.sizes or ()):
            return None
        match operator.removeprefix("aten::"):
            case "slice":
                old[axis] = out.python("mul", old[axis], given.get("step", 1))
                return old
            case "select" | "unbind":
                del old[axis]
                return old
            case "unsqueeze":
                axis %= rank
                inner = out.python("mul", out.size(view.base, axis), old[axis]) if axis < len(old) else 1
                return [*old[:axis], inner, *old[axis:]]
            case "unfold":
                window, old[axis] = old[axis], out.python("mul", old[axis], given["step"])
                return [*old, window]
            case "diagonal" | "linalg_diagonal":
                first, second = (0, 1) if operator == "aten::diagonal" else (-2, -1)
                pair = [given.get("dim1", first) % len(old), given.get("dim2", second) % len(old)]
                others = [stride for axis, stride in enumerate(old) if axis not in pair]
                return [*others, out.python("add", *(old[axis] for axis in pair))]
            case "as_strided":
                return list(given["stride"])
            case "view_as_real" | "real" | "imag" if x.dtype != view.base.dtype:
                return [*(out.python("mul", stride, 2) for stride in old), *[1] * (rank - len(old))]
            case "view_as_complex":
                return [out.python("floordiv", stride, 2) for stride in old[:-1]]
        if operator in ALIASES | SIGNS | PIECES:
            return old
        if operator in EXPANSIONS:
            sizes = (out.size(view.base, axis) for axis in range(len(old)))
            kept = (out.python("ite", out.python("eq", n, 1), 0, s) for n, s in zip(sizes, old, strict=True))
            return [*[0] * (rank - len(old)), *kept]
        if operator in RESHAPES | RESHAPES_OR_COPIES:
            strides = [number() for _ in range(rank)]
            out.calls.append(
                Call("graphfix::ReshapedStrides", {"x": view.base, "strides": old, "result": x}, strides)
            )
            return list(strides)
        return None


def memory_order(x: Variable) -> list[int] | None:
    """Its axes on the example from the outermost in, unless it is row-major there."""
    known = {
        a: (-s, n == 1) for a, (n, s) in enumerate(zip(x.sizes or (), x.strides or (), strict=False)) if s
    }
    order = sorted(known, key=known.__getitem__)
    long = [axis for axis in order if axis not in _short_axes(x)]
    return order if long != sorted(long) and len(order) == len(x.sizes or ()) else None


def _short_axes(x: Variable) -> list[int]:
    return [axis for axis, size in enumerate(x.sizes or ()) if size in (None, 0, 1)]


def _hides_order(view: View) -> bool:
    if order := view.order():
        return any(sorted(order[:a]) != list(range(a)) or order[a] != a for a in _short_axes(view.result))
    return view.operator in _REORDERINGS and bool(_short_axes(view.result))


def _format(view: View) -> list[int] | None:
    """The order that `contiguous` asks for, if it is channels last. Not every capture gives the format."""
    is_last = view.given.get("memory_format") or memory_order(view.result)
    return [0, *range(2, len(view.result.sizes or ())), 1] if is_last else None


def _dense(out: Emitter, x: Variable, order: Sequence[int] | None) -> list[Operand]:
    strides: list[Operand] = [1] * len(x.sizes or ())
    inner: Operand = 1
    for axis in reversed(order or range(len(strides))):
        strides[axis], inner = inner, out.python("mul", inner, out.size(x, axis))
    return strides


def _granted(out: Emitter, x: Operand, condition: Operand) -> Variable:
    return _number(out, GRANTED, x=x, condition=condition, reason=_UNKNOWN)


def _number(out: Emitter, operator: str, **arguments: Operand) -> Variable:
    return out.call(operator, arguments, number())
