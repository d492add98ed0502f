"""Which results share an operand's memory, and how a new value of such a view goes back into its base."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from onnx import TensorProto

from ....standard.target import COMPLEX_TYPES
from ..emitter import Emitter
from ..ir import ATEN_CODES, Call, Operand, Variable, aten_names, substituted, variables

GRANTED = "graphfix::Granted"
"""Its first operand, under a guard. Unlike an assertion, it is dropped if nothing reads it."""

_DROPOUTS = aten_names("dropout feature_dropout alpha_dropout feature_alpha_dropout")
_CONVERSIONS = aten_names("to type_as _autocast_to_full_precision _autocast_to_reduced_precision")
SIGNS = aten_names("conj _conj _neg_view")
ALIASES = {GRANTED, *_DROPOUTS, *_CONVERSIONS} | aten_names("""
    alias detach lift_fresh positive real requires_grad cpu cuda pin_memory as_tensor resolve_conj resolve_neg
    conj_physical to_dense dequantize
""")
RESHAPES = aten_names("""
    view view_as _unsafe_view _reshape_alias unflatten squeeze unsqueeze atleast_1d atleast_2d atleast_3d
    cartesian_prod
""")
RESHAPES_OR_COPIES = aten_names("reshape reshape_as flatten ravel")
MAY_COPY = RESHAPES_OR_COPIES | aten_names("contiguous sum_to_size")
"""Whether these give a view depends on the sizes."""
_SWAPS = aten_names("transpose swapaxes swapdims t mT mH matrix_H adjoint")
PERMUTATIONS = _SWAPS | aten_names("permute movedim moveaxis numpy_T")
_CONSECUTIVE = aten_names("chunk split split_with_sizes unsafe_chunk unsafe_split unsafe_split_with_sizes")
PIECES = {*_CONSECUTIVE, "prim::ConstantChunk"} | aten_names("tensor_split hsplit vsplit dsplit narrow slice")
EXPANSIONS = aten_names("expand expand_as broadcast_to broadcast_tensors")
_OVERLAPPING = EXPANSIONS | aten_names("unfold as_strided meshgrid")
VIEWS = {*ALIASES, *SIGNS, *RESHAPES, *MAY_COPY, *PERMUTATIONS, *PIECES, *_OVERLAPPING} | aten_names("""
    select unbind diagonal linalg_diagonal einsum imag view_as_real view_as_complex
""")
_INVERSES = {"aten::view_as_real": "aten::view_as_complex", "aten::view_as_complex": "aten::view_as_real"}


@dataclass(frozen=True, eq=False)
class View:
    result: Variable
    base: Variable
    call: Call
    """With its other operands as they were then."""
    pieces: View | None = None
    """The list of views that this is an item of, if the capture has not taken that apart."""

    @property
    def operator(self) -> str:
        return self.call.operator

    @property
    def given(self) -> dict[str, Any]:
        """Its arguments but the base."""
        return {name: x for name, x in self.call.arguments.items() if name != _viewed_argument(self.call)}

    @property
    def index(self) -> int:
        return list(variables(self.call.results)).index(self.result)

    @property
    def axis(self) -> Any:
        """The one that a piece is cut from."""
        fixed = {"aten::hsplit": int(len(self.base.sizes or ()) > 1), "aten::dsplit": 2}
        return fixed.get(self.operator, {**self.call.attributes, **self.given}.get("dim", 0))

    @property
    def overlaps(self) -> bool:
        """Whether several of its elements may be one in memory."""
        return self.operator in _OVERLAPPING

    def order(self) -> list[int] | None:
        """The base's axis for each of a permutation's, if the rank is known."""
        if self.operator not in PERMUTATIONS or not self.base.sizes or any(variables([*self.given.values()])):
            return None
        axes, given = list(range(len(self.base.sizes))), list(self.given.values())
        if self.operator in _SWAPS:
            a, b = given or (-min(len(axes), 2), -1)
            axes[a], axes[b] = axes[b], axes[a]
            return axes
        if len(given) < 2:
            return [axes[axis] for axis in given[0]] if given else axes[::-1]
        sources, targets = ([axes[a] for a in ([x] if isinstance(x, int) else x)] for x in given)
        moved, others = dict(zip(targets, sources, strict=True)), (a for a in axes if a not in sources)
        return [moved[axis] if axis in moved else next(others) for axis in axes]

    def of(self, out: Emitter, other: Variable) -> Variable:
        """The same view of another tensor."""
        fresh = {x: x.like() for x in variables(self.call.results)}
        if other.dtype != self.base.dtype and self.result.dtype:
            fresh[self.result].dtype = other.dtype
        name, operand = _viewed_argument(self.call), self.pieces.of(out, other) if self.pieces else other
        old, index = self.call.arguments[name], self.index
        new = [*old[:index], operand, *old[index + 1 :]] if isinstance(old, list) else operand
        results = substituted(self.call.results, fresh.__getitem__)
        out.calls.append(replace(self.call, arguments=self.call.arguments | {name: new}, results=results))
        return fresh[self.result]

    def put_back(self, out: Emitter, new: Variable, base: Variable) -> Variable:
        """The base with this view of it replaced."""

        def emit(name: str, x: Operand, /, **arguments: Operand) -> Variable:
            return out.call(name, {"self": x, **arguments}, base.like())

        operator, given = self.operator, self.given
        if operator in ("aten::slice", "aten::select", "aten::diagonal"):
            return emit(f"{operator}_scatter", base, src=new, **given)
        if operator == "aten::unbind" and self.result.dtype:
            return emit("aten::select_scatter", base, src=new, dim=self.axis, index=self.index)
        if (operator in _CONSECUTIVE and self.result.dtype) or operator == "aten::narrow":
            axis, start = self.axis, self.start(out)
            end = out.python("add", start, out.size(new, axis))
            return emit("aten::slice_scatter", base, src=new, dim=axis, start=start, end=end)
        if operator in _SWAPS | SIGNS:
            return emit(f"{operator}.{self.call.overload}", new, **given)
        if order := self.order():
            return emit("aten::permute", new, dims=[order.index(axis) for axis in sorted(order)])
        if operator in _INVERSES:
            return emit(_INVERSES[operator], new)
        if operator in ("aten::real", "aten::imag") and self.result.dtype != base.dtype:
            halves = {h: out.call(f"aten::{h}", {"self": base}, new.like()) for h in ("real", "imag")}
            return out.call("aten::complex", {**halves, operator.removeprefix("aten::"): new}, base.like())
        if operator == "aten::view" and "dtype" in given:
            return emit("aten::view.dtype", new, dtype=ATEN_CODES.get(base.dtype))
        if operator in ALIASES | (MAY_COPY - RESHAPES_OR_COPIES):
            return new
        if operator in RESHAPES | RESHAPES_OR_COPIES:
            return emit("aten::reshape_as", new, other=base)
        # Any other view is taken of the elements' own numbers, which says where each belongs.
        places = self.of(out, out.call("graphfix::Numbered", {"x": base}, base.like(dtype=TensorProto.INT64)))
        return emit("graphfix::PutChanges" if self.overlaps else "aten::put", base, index=places, source=new)

    def start(self, out: Emitter) -> Operand:
        """Where on its axis a piece of the base begins."""
        given, length = self.given, out.size(self.base, self.axis)
        if self.operator == "aten::unbind":
            return self.index
        start = given.get("start") or given.get("index") or 0
        start = out.python("add", start, out.python("mul", length, out.python("lt", start, 0)))
        for piece in list(variables(self.call.results))[: self.index]:
            start = out.python("add", start, out.size(piece, self.axis))
        if self.operator == "aten::slice":
            return out.python("min", out.python("max", start, 0), length)
        return start


def views_in(call: Call) -> Iterator[View]:
    """Each result that shares memory with an operand, at some sizes at least."""
    if call.operator in VIEWS:
        results = list(variables(call.results))
        bases = list(variables(call.arguments[_viewed_argument(call)]))
        for result, base in zip(results, bases * len(results) if len(bases) == 1 else bases, strict=False):
            if not result.is_number and not _always_copies(view := View(result, base, call), len(bases)):
                yield view


def _viewed_argument(call: Call) -> str:
    return "tensors" if "tensors" in call.arguments else next(iter(call.arguments))


def _always_copies(view: View, operands: int) -> bool:
    base, result, given = view.base, view.result, view.given
    if view.operator in _DROPOUTS:
        return bool(given["train"] and given["p"])
    if view.operator in _CONVERSIONS or view.operator in aten_names("as_tensor to_dense dequantize"):
        return base.dtype != result.dtype or base.strides != result.strides or bool(given.get("copy"))
    match view.operator.removeprefix("aten::"):
        case "conj_physical":
            return base.dtype in COMPLEX_TYPES
        case "cartesian_prod":
            return operands > 1
        case "sum_to_size":
            return len(base.sizes or ()) != len(result.sizes or ())
        case "einsum":  # It only moves axes and takes diagonals, unless an index is summed over.
            source, arrow, target = given["equation"].replace(" ", "").partition("->")
            letters = source.replace(".", "")
            return operands > 1 or (set(source) != set(target) if arrow else len(set(letters)) < len(letters))
    return False
