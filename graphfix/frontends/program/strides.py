"""The calls that see memory: `as_strided` and its kin, `stride` and `storage_offset`.

An ONNX tensor has its elements in order and nothing around them. So `as_strided` is given the whole memory of
its operand, as such a tensor, and strides and offsets are computed from sizes.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

from ...errors import GraphFixError
from .emitter import Emitter
from .functional import functional_name
from .ir import Block, Call, Operand, Variable, variables
from .views import VIEWS, viewed

_STRIDED = ("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter")
_STRIDES, _OFFSETS = ("stride", "sym_stride"), ("storage_offset", "sym_storage_offset")
_ALIASES = ("alias", "detach", "lift_fresh", "to", "type_as", "dropout")
_RESHAPES = {"contiguous", "view", "view_as", "_unsafe_view", "reshape", "reshape_as", "flatten", "unflatten"}
_RESHAPES |= {"squeeze", "unsqueeze", "ravel"}
_SPLITS = ("chunk", "split", "split_with_sizes", "tensor_split")
_REORDERINGS = ("permute", "transpose", "swapaxes", "swapdims", "t", "numpy_T", "mT", "movedim", "moveaxis")
_FROM_THE_START = (*_RESHAPES, *_REORDERINGS, "expand", "expand_as", "broadcast_to", "unfold")
_ALWAYS_ROW_MAJOR = ("contiguous", "linear", "addmm", "mm", "bmm", "softmax", "_softmax", "layer_norm")


class _Layout(NamedTuple):
    memory: Variable
    """A view of all of it, with the elements in their order there."""
    strides: Sequence[Operand]
    offset: Operand
    is_contiguous: bool
    """At every size."""


class _OnMemory(Call):
    """An `as_strided` whose operand is all of its memory already, in order."""


def without_strides(block: Block) -> Block:
    """It must come before `without_writes`, which loses track of what is a view."""
    if not any(map(_sees_memory, block.all_calls())):
        return block
    return _Addressing().rewrite(block)


class _Addressing:
    def __init__(self) -> None:
        self.out = Emitter()
        self.views: dict[Variable, tuple[Variable, Call | None]] = {}
        """The base of each view, and how it is taken. The result of a write is its target as it is."""
        self.reordered: set[Variable] = set()
        """What may have its axes in another order in memory, if only at other sizes."""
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
            elif _name(call).endswith("_scatter") and call.arguments.get("self") in self.views:
                self.hidden.update(variables(call.results))  # It is a view of a copy of all the memory.
            self._note(call := self._lowered(call))
            self.out.calls.append(call)
        calls, self.out = self.out.calls, outer
        return replace(block, calls=calls)

    def _note(self, call: Call) -> None:
        results, name = list(variables(call.results)), _name(call)
        targets = list(variables([call.arguments[key] for key in call.writes]))
        if targets and functional_name(call.operator) in VIEWS - {"aten::detach"}:
            self.hidden.update(targets, results)
        elif call.operator.endswith("_") or "out" in call.writes:
            self.views |= {result: (target, None) for result, target in zip(results, targets, strict=False)}
        self.views |= {result: (base, call) for result, base in viewed(call)}
        inherits = any(map(self._may_be_reordered, variables([*call.arguments.values()])))
        if name in (*_REORDERINGS, *_STRIDED) or (inherits and name not in _ALWAYS_ROW_MAJOR):
            self.reordered.update(x for x in results if not x.is_number)

    def _may_be_reordered(self, x: Variable) -> bool:
        return x in self.reordered or any(a < b for a, b in pairwise(filter(None, x.strides or ())))

    def _lowered(self, call: Call) -> Call:
        """The last of the calls that stand for it."""
        given: dict[str, Any] = call.arguments
        if not _sees_memory(call):
            return call
        name, layout = _name(call), self._layout(x := given["self"])
        if name not in _STRIDED:
            answer = layout.offset if name in _OFFSETS else layout.strides[given.get("dim", slice(None))]
            return self._giving(call, answer)
        call = _OnMemory(**vars(call))
        if layout.memory is x:
            return call
        if call.writes:
            raise _unknown("it is changed in place")
        offset = layout.offset if given.get("storage_offset") is None else given["storage_offset"]
        on_memory = replace(call, arguments=given | {"self": layout.memory, "storage_offset": offset})
        if name != "as_strided_scatter":
            return on_memory
        self.out.calls.append(replace(on_memory, results=[written := layout.memory.like()]))
        view = {"size": self._sizes(x), "stride": layout.strides, "storage_offset": layout.offset}
        return replace(call, operator="aten::as_strided_copy", arguments={"self": written, **view})

    def _giving(self, call: Call, answer: Operand) -> Call:
        (result,) = call.results
        if isinstance(result, Variable) and isinstance(answer, list):
            return Call("graphfix::Vector", {str(i): n for i, n in enumerate(answer)}, [result])
        numbers = answer if isinstance(answer, list) else [answer]
        pairs = zip(variables(result), numbers, strict=True)
        *earlier, last = (Call("python::pos", {"0": n}, [x], scope=call.scope) for x, n in pairs)
        self.out.calls += earlier
        return last

    def _layout(self, x: Variable) -> _Layout:
        if x in self.hidden:
            raise _unknown(
                "it comes from a branch, a loop, a scatter into a view or a change of shape in place"
            )
        if x not in self.views:
            return self._of_root(x)
        base, call = self.views[x]
        layout = self._layout(base)
        return layout if call is None else self._of_view(x, base, call, layout)

    def _of_root(self, x: Variable) -> _Layout:
        if x.sizes is None or x.strides is None:
            raise _unknown("the capture has not recorded its strides")
        order, memory = list(range(len(x.sizes))), x
        if self._may_be_reordered(x):
            sizes, strides = _example(x)
            order.sort(key=lambda axis: (-strides[axis], -sizes[axis]))
            for axis in (axis for axis in order if sizes[axis] == 1):
                # The example does not show where in memory this axis would lie.
                self._hold([self.out.size(x, axis)], [1])
        if not _is_dense(x, order):
            raise _unknown("it has gaps or repeats in memory")
        if not (is_in_order := order == sorted(order)):
            permuted = x.like(sizes=tuple(x.sizes[a] for a in order), strides=None)
            memory = self.out.call("aten::permute", {"self": x, "dims": order}, permuted)
        steps = self._row_major(self._sizes(memory))
        return _Layout(memory, [steps[order.index(axis)] for axis in sorted(order)], 0, is_in_order)

    def _of_view(self, x: Variable, base: Variable, call: Call, old: _Layout) -> _Layout:
        given: dict[str, Any] = call.arguments
        name, python, strides = _name(call), self.out.python, list(old.strides)
        if x.dtype != base.dtype and x.dtype:
            raise _unknown("it views memory as another type")
        if name in _ALIASES:
            return old
        if name == "as_strided":
            return _Layout(old.memory, list(given["stride"]), given.get("storage_offset") or 0, False)
        if name in _RESHAPES and old.is_contiguous:
            return old._replace(strides=self._row_major(self._sizes(x)))
        if name in ("permute", "transpose", "t"):
            order, swapped = list(range(len(strides))), (given.get("dim0", 0), given.get("dim1", -1))
            order[swapped[0]], order[swapped[1]] = order[swapped[1]], order[swapped[0]]
            return old._replace(strides=[strides[a] for a in given.get("dims", order)], is_contiguous=False)
        if name in ("slice", "narrow", "select", "unbind", *_SPLITS):
            axis, step = given.get("dim", 0) % len(strides), given.get("step", 1)
            offset = python("add", old.offset, python("mul", self._start(x, base, call, axis), strides[axis]))
            strides[axis : axis + 1] = (
                [] if name in ("select", "unbind") else [python("mul", strides[axis], step)]
            )
            return _Layout(old.memory, strides, offset, old.is_contiguous and axis == 0 and step == 1)
        if name not in _FROM_THE_START:
            raise _unknown(f"it is a view by `{name}`")
        (sizes, steps), (own_sizes, own_steps) = _example(base), _example(x)
        self._hold([*self._sizes(base), *self._sizes(x)], [*sizes, *own_sizes])
        moving = [axis for axis, size in enumerate(sizes) if size > 1]
        self._hold([strides[axis] for axis in moving], [steps[axis] for axis in moving])
        return old._replace(strides=own_steps, is_contiguous=False)

    def _start(self, x: Variable, base: Variable, call: Call, axis: int) -> Operand:
        """Where on the base's axis this part of it begins."""
        python, pieces = self.out.python, list(variables(call.results))
        if _name(call) == "unbind":
            return pieces.index(x)
        if _name(call) in _SPLITS:
            earlier: list[Operand] = [0, *(self.out.size(piece, axis) for piece in pieces[: pieces.index(x)])]
            return reduce(partial(python, "add"), earlier)
        start, length = (
            call.arguments.get("start") or call.arguments.get("index") or 0,
            self.out.size(base, axis),
        )
        start = python("add", start, python("mul", length, python("lt", start, 0)))
        return python("min", python("max", start, 0), length)

    def _sizes(self, x: Variable) -> list[Operand]:
        if x.sizes is None:
            raise _unknown("the capture has not recorded its rank")
        return [self.out.size(x, axis) for axis in range(len(x.sizes))]

    def _row_major(self, sizes: Sequence[Operand]) -> list[Operand]:
        strides: list[Operand] = [1]
        for size in reversed(sizes):
            strides.insert(0, self.out.python("mul", strides[0], self.out.python("max", size, 1)))
        return strides[1:]

    def _hold(self, numbers: Sequence[Operand], wanted: Sequence[int]) -> None:
        reason = "the model addresses memory whose layout is known only at the example's sizes"
        for number, value in zip(numbers, wanted, strict=True):
            self.out.require(self.out.python("eq", number, value), reason)


def _sees_memory(call: Call) -> bool:
    return _name(call) in (*_STRIDED, *_STRIDES, *_OFFSETS) and not isinstance(call, _OnMemory)


def _name(call: Call) -> str:
    return call.operator.removeprefix("aten::") if call.operator.startswith("aten::") else ""


def _example(x: Variable) -> tuple[list[int], list[int]]:
    """Its sizes and strides there."""
    sizes, strides = ([n for n in numbers or () if n is not None] for numbers in (x.sizes, x.strides))
    if (tuple(sizes), tuple(strides)) != (x.sizes, x.strides):
        raise _unknown("the capture has not recorded its strides")
    return sizes, strides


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
