"""The calls that see memory: `as_strided` and its kin, `stride` and `storage_offset`.

An ONNX tensor has its elements in order and nothing around them. So `as_strided` is given the whole memory of
its operand, as such a tensor, and strides and offsets are computed from sizes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ....errors import GraphFixError
from ..emitter import Emitter
from ..functional import functional_name
from ..ir import Block, Call, Operand, Variable, positional, substituted, variables
from .layout import Layouts, memory_order
from .views import PIECES, RESHAPES_OR_COPIES, VIEWS, View, views_in

_STRIDED = ("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter")
_STRIDES, _OFFSETS = ("stride", "sym_stride"), ("storage_offset", "sym_storage_offset")
_AS_ON_THE_EXAMPLE = "the model addresses memory whose layout is known only at the example's sizes"


class _OnMemory(Call):
    """An `as_strided` whose operand is all of its memory already, in order."""


def without_strides(block: Block) -> Block:
    """It must come before `without_writes`, which loses track of what is a view."""
    if not any(map(_sees_memory, block.all_calls())):
        return block
    return _Addressing().rewrite(block)


class _Addressing:
    def __init__(self) -> None:
        self.out, self.layouts = Emitter(), Layouts()
        self.targets: dict[Variable, Variable] = {}
        """The result of a write is its target."""
        self.hidden: set[Variable] = set()
        """What may be a view of something that the block does not show."""

    def rewrite(self, block: Block) -> Block:
        outer, self.out = self.out, Emitter()
        for call in block.calls:
            self.out.scope = call.scope
            if call.blocks:
                self.hidden.update(variables(call.results), *(inner.inputs for inner in call.blocks))
                parts = {k: self.rewrite(x) if isinstance(x, Block) else x for k, x in call.arguments.items()}
                call = replace(call, arguments=parts)
            elif _name(call).endswith("_scatter") and call.arguments.get("self") in self.layouts.views:
                self.hidden.update(variables(call.results))  # It is a view of a copy of all the memory.
            self._note(call := self._lowered(call))
            self.out.calls.append(call)
        calls, self.out = self.out.calls, outer
        return replace(block, calls=calls)

    def _note(self, call: Call) -> None:
        call = replace(call, arguments=substituted(call.arguments, lambda x: self.targets.get(x, x)))
        results, targets = variables(call.results), list(variables([call.arguments[k] for k in call.writes]))
        if targets and functional_name(call.operator) in VIEWS - {"aten::detach"}:
            self.hidden.update(targets, results)
        elif call.operator.endswith("_") or "out" in call.writes:
            self.targets |= zip(results, targets, strict=False)
        self.layouts.note(call, list(views_in(call)))

    def _lowered(self, call: Call) -> Call:
        """The last of the calls that stand for it."""
        given: dict[str, Any] = call.arguments
        if not _sees_memory(call):
            return call
        name, x = _name(call), self.targets.get(given["self"], given["self"])
        (memory, start), strides = self._place(x), self.layouts.strides(self.out, x)
        if name not in _STRIDED:
            return self._giving(call, start if name in _OFFSETS else strides[given.get("dim", slice(None))])
        call = _OnMemory(**vars(call))
        if memory is x:
            return call
        if call.writes:
            raise _unknown("it is changed in place")
        offset = start if given.get("storage_offset") is None else given["storage_offset"]
        on_memory = replace(call, arguments=given | {"self": memory, "storage_offset": offset})
        if name != "as_strided_scatter":
            return on_memory
        self.out.calls.append(replace(on_memory, results=[written := memory.like()]))
        sizes = [self.out.size(x, axis) for axis in range(len(strides))]
        view: dict[str, Operand] = {"size": sizes, "stride": strides, "storage_offset": start}
        return replace(call, operator="aten::as_strided_copy", arguments={"self": written, **view})

    def _giving(self, call: Call, answer: Operand) -> Call:
        (result,) = call.results
        if isinstance(result, Variable) and isinstance(answer, list):
            return Call("graphfix::Vector", positional(answer), [result])
        numbers = answer if isinstance(answer, list) else [answer]
        pairs = zip(variables(result), numbers, strict=True)
        *earlier, last = (Call("python::pos", {"0": n}, [x], scope=call.scope) for x, n in pairs)
        self.out.calls += earlier
        return last

    def _place(self, x: Variable) -> tuple[Variable, Operand]:
        """A view of all its memory, with the elements in their order there, and its offset in that."""
        if x in self.hidden:
            raise _unknown(
                "it comes from a branch, a loop, a scatter into a view or a change of shape in place"
            )
        if x.sizes is None or x.strides is None:
            raise _unknown("the capture has not recorded its strides")
        view = self.layouts.views.get(x)
        if view is None or (self.layouts.may_copy(view) and _copies(view)):
            return self._memory(x), 0
        if x.dtype != view.base.dtype and x.dtype:
            raise _unknown("it views memory as another type")
        if self.layouts.may_copy(view):
            self.out.require(self.layouts.shares(self.out, view), _AS_ON_THE_EXAMPLE)
        memory, offset = self._place(view.base)
        if view.operator == "aten::as_strided":
            return memory, view.given.get("storage_offset") or 0
        if view.operator not in {*PIECES, "aten::select", "aten::unbind"}:
            if "diagonal" in view.operator or view.pieces:
                raise _unknown(f"it is a view by `{_name(view.call)}`")
            return memory, offset
        stride = self.layouts.strides(self.out, view.base)[view.axis]
        return memory, self.out.python("add", offset, self.out.python("mul", view.start(self.out), stride))

    def _memory(self, root: Variable) -> Variable:
        order, sizes = memory_order(root), root.sizes or ()
        if not _is_dense(root, order or range(len(sizes))):
            raise _unknown("it has gaps or repeats in memory")
        for axis in self.layouts.unplaced_axes(root):
            self.out.require(self.out.python("le", self.out.size(root, axis), 1), _AS_ON_THE_EXAMPLE)
        if order is None:
            return root
        permuted = root.like(sizes=tuple(sizes[axis] for axis in order), strides=None)
        self.out.call("aten::permute", {"self": root, "dims": order}, permuted)
        return permuted


def _sees_memory(call: Call) -> bool:
    return _name(call) in (*_STRIDED, *_STRIDES, *_OFFSETS) and not isinstance(call, _OnMemory)


def _name(call: Call) -> str:
    return call.operator.removeprefix("aten::") if call.operator.startswith("aten::") else ""


def _copies(view: View) -> bool:
    """On the example. A reshape does unless each gap in memory falls between two axes of its result."""
    base, result = view.base, view.result
    if view.operator not in RESHAPES_OR_COPIES:
        return base.strides != result.strides
    sizes, strides, wanted = ([n or 1 for n in x or ()] for x in (base.sizes, base.strides, result.sizes))
    axes = [(size, stride) for size, stride in zip(sizes, strides, strict=False) if size > 1]
    borders = {math.prod(wanted[:axis]) for axis in range(len(wanted))}
    return any(
        outer[1] != inner[0] * inner[1] and math.prod(size for size, _ in axes[:index]) not in borders
        for index, (outer, inner) in enumerate(pairwise(axes), 1)
    )


def _is_dense(x: Variable, order: Sequence[int]) -> bool:
    """On the example, as far as that is known, with the axes in this order."""
    step = 1
    for size, stride in ((x.sizes[a], x.strides[a]) for a in reversed(order) if x.sizes and x.strides):
        if size is None or stride is None:
            break
        if size > 1 and stride != step:
            return False
        step *= max(size, 1)
    return True


def _unknown(why: str) -> GraphFixError:
    return GraphFixError(
        f"the model uses the strides of a tensor whose layout in memory is not known, as {why}; "
        "nothing was written\nUse a `clone(memory_format=torch.contiguous_format)` of that tensor."
    )
