"""What each tensor holds at a point in a program that writes in place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ....errors import GraphFixError
from ..emitter import Emitter
from ..ir import Call, Operand, Variable, substituted, variables
from .layout import Layouts
from .views import GRANTED, View, views_in

_OF_LISTS = ("graphfix::Item", "graphfix::Append", "graphfix::Part", "graphfix::Chain")
_OF_INDEXING = ("aten::select", "aten::slice", "aten::unsqueeze", "aten::alias")


class DoubtfulWrite(GraphFixError):
    def __init__(self, tensors: set[Variable]) -> None:
        super().__init__(
            "the model writes in place to a tensor that a resize, or a script's branch, loop or list, "
            "may have given another name, and then reads that other; nothing was written\n"
            "Write to a `clone()` instead."
        )
        self.tensors = tensors


class ReshapedInside(GraphFixError):
    def __init__(self) -> None:
        super().__init__(
            "the model changes a tensor's shape in place inside a branch or a loop; nothing was written\n"
            "Assign a new tensor instead."
        )


@dataclass
class Memory:
    """A write goes up from view to base, as far as the root. A view whose base has changed is taken again.

    A view that is a copy at some sizes has contents of its own too, and the run chooses between the two.
    """

    out: Emitter = field(default_factory=Emitter)
    same: dict[Variable, Variable] = field(default_factory=dict)
    """The variables that are only another name for a tensor."""
    contents: dict[Variable, Variable] = field(default_factory=dict)
    """Of the roots and the possible copies that were written to."""
    taken: dict[tuple[Variable, Variable], Variable] = field(default_factory=dict)
    """The value of a view, for a value of its base."""
    integers: dict[Variable, Variable] = field(default_factory=dict)
    """The first `int()` of a value."""

    layouts: Layouts = field(default_factory=Layouts)
    doubles: defaultdict[Variable, set[Variable]] = field(default_factory=lambda: defaultdict(set))
    """The roots that may be in the same memory as a root."""
    doubtful: set[Variable] = field(default_factory=set)
    """The roots with a double that was written to."""
    reshaped: set[Variable] = field(default_factory=set)
    """The tensors whose shape one side of a branch has changed. They cannot be read afterwards."""

    def fork(self) -> Memory:
        """For an inner block, whose values are out of reach after it."""
        scoped: Any = {name: dict(getattr(self, name)) for name in ("same", "contents", "taken", "integers")}
        return replace(self, out=Emitter(), reshaped=set(self.reshaped), **scoped)

    def named(self, x: Variable) -> Variable:
        while x in self.same:
            x = self.same[x]
        return x

    def read(self, operand: Any) -> Any:
        return substituted(operand, lambda x: self._latest(self.named(x)))

    def compute(self, call: Call) -> None:
        """Adds a call that writes nothing, and notes what its results share with its operands."""
        named = replace(call, arguments=substituted(call.arguments, self.named))
        now = replace(call, arguments=self.read(call.arguments))
        self.out.calls.append(now)
        results, operands = list(variables(call.results)), named.inputs
        for result in results:  # A loop's body makes it anew each time.
            self.doubles.pop(result, None)
            self.doubtful.discard(result)
        views = [replace(view, call=now) for view in views_in(named)]
        if call.operator == "graphfix::Item" and operands[0] in self.layouts.views and not operands[0].dtype:
            pieces = self.layouts.views[operands[0]]
            views = [View(results[0], pieces.base, now, pieces)]
        elif call.operator in _OF_LISTS:
            self.may_be(results[0], [*operands, None])
        elif call.operator == "python::int" and operands:  # The tracer converts an index at each use.
            first = self.integers.setdefault(self._latest(operands[0]), results[0])
            self.same |= {} if first is results[0] else {results[0]: first}
        self.layouts.note(named, views)
        self.taken |= {(view.result, self._latest(view.base)): view.result for view in views}

    def store(self, target: Variable, new: Variable) -> None:
        while view := self.layouts.views.get(target):
            old = self._latest(view.base)
            base = view.put_back(self.out, new, old)
            if self.layouts.may_copy(view):
                self.contents[target], base = new, self._if_shared(view, base, old)
            if not view.overlaps:
                self.taken[target, base] = new
            target, new = view.base, base
        self.contents[target] = new
        self.doubtful |= self.doubles[target] - {target}

    def resize(self, target: Variable, new: Variable) -> None:
        """The tensor is a root from now on, which may still be in its old memory."""
        if target in self.layouts.views or 0 not in (target.sizes or ()):
            self.may_be(new, [target, None])
        self.rebind(target, new)

    def rebind(self, target: Variable, new: Variable) -> None:
        """It has another shape or other memory. A `contiguous` that did not copy is the very same tensor."""
        reason = "a tensor whose shape changes in place must not be another's `contiguous()`"
        python = self.out.python
        for view in dict.fromkeys(self.layouts.views[x] for x, _ in self.taken):
            if view.operator == "aten::contiguous" and target in (view.base, view.result):
                other = self.named(view.result if target is view.base else view.base)
                has_elements = python("gt", self.out.aten("numel", other), 0)
                copies = python("and_", has_elements, python("not_", self.layouts.shares(self.out, view)))
                arguments: dict[str, Operand] = {"x": other, "condition": copies, "reason": reason}
                self.compute(Call(GRANTED, arguments, [guarded := other.like()]))
                self.same[other] = guarded
        self.same[target] = new

    def may_be(self, result: Operand, options: Sequence[Operand]) -> None:
        """It is one of these tensors, and only the run tells which. None is for a new one."""
        names = [self.named(x) for x in options if isinstance(x, Variable) and not x.is_number]
        if not isinstance(result, Variable) or not names:
            return
        if len(names) == len(options) and len(set(names)) == 1:
            self.same[result] = names[0]
            return
        for root in {double for x in map(self.layouts.root, names) for double in (x, *self.doubles[x])}:
            self.doubles[root].add(result)
            self.doubles[result].add(root)

    def coincide(self, a: Variable, b: Variable) -> bool:
        """Whether they are one tensor, or the same index of one."""
        first, second = map(self.layouts.views.get, (a, b))
        if a is b or not (first and second and first.operator in _OF_INDEXING):
            return a is b
        is_alike = (first.operator, first.given) == (second.operator, second.given)
        return is_alike and self.coincide(first.base, second.base)

    def _latest(self, x: Variable) -> Variable:
        if x in self.reshaped:
            raise ReshapedInside
        if x in self.doubtful:
            raise DoubtfulWrite({x, *self.doubles[x]})
        if (view := self.layouts.views.get(x)) is None:
            return self.contents.get(x, x)
        if (key := (x, base := self._latest(view.base))) not in self.taken:
            value = view.of(self.out, base)
            may_copy = self.layouts.may_copy(view)
            self.taken[key] = self._if_shared(view, value, self.contents.get(x, x)) if may_copy else value
        return self.taken[key]

    def _if_shared(self, view: View, then: Variable, otherwise: Variable) -> Variable:
        operands = {"condition": self.layouts.shares(self.out, view), "then": then, "otherwise": otherwise}
        return self.out.call("graphfix::Either", dict(operands), otherwise.like())
