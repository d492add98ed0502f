"""An `unfold` that the exporter unrolled into one Slice for each window at the traced size.

A `stack` of evenly spaced `narrow` calls gives the very same nodes, so there is no repair: the guard is that
both readings have the same windows.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ....errors import Refusal
from ....graph.ir import Graph, Node, Value
from ....graph.sizes import Size
from ....language import check
from ....standard.schemas import argument
from .evidence import AvalOf, Evidence, length, run_time_length
from .suspect import Suspect, constant, has_traced_sizes, producer, well_formed


@dataclass(frozen=True)
class Unrolled(Suspect):
    kind = "unfold"
    x: Value
    axis: int
    size: int
    step: int | None
    """A single window does not show it."""
    is_moved: bool
    """Whether a Transpose makes the axis the last one, as a window's is."""
    is_traced: bool
    """Whether the exporter took its operand's sizes from the trace."""

    def is_harmless(self, aval: AvalOf) -> bool:
        size = self._length(aval)
        return size is None or (isinstance(size, int) and (self.axis >= 0 or not self._fits(size)))

    def was_resized(self, evidence: Evidence) -> bool:
        size = self._length(evidence.exported) if self.is_traced else None
        return isinstance(size, int) and not self._fits(size)

    def _length(self, aval: AvalOf) -> "Size | None":
        """Of the axis, or None if it is no `unfold` since that axis does not end up last."""
        x = aval(self.x)
        is_last = self.is_moved or not x.shape or self.axis in (-1, len(x.shape) - 1)
        return length(x, self.axis) if is_last else None

    def _fits(self, size: int) -> bool:
        return self.step is None or (size - self.size) // self.step + 1 == len(self.node.call.inputs)

    def mend(self, evidence: Evidence) -> None:
        advice = self.advice("aten::unfold", "it is a stack of slices")
        if self.axis < 0:  # Restoring the axes would not undo the sizes that later nodes took from them.
            raise Refusal(
                f"it looks like an `unfold` on a negative axis, which the exporter unrolls with its axes "
                f"mixed up; use a positive axis, or {advice}"
            )
        if self.step is None:
            least = self.size
            most = max(least, evidence.trace.value(length(evidence.exported(self.x), self.axis)) or 0)
        else:
            least = self.size + self.step * (len(self.node.call.inputs) - 1)
            most = least + self.step - 1
        given = run_time_length(evidence.tensor(self.x), self.axis)
        span = f"{least} to {most}" if least < most else least
        check(
            given == least if least == most else (given >= least) & (given <= most),
            f"the exporter froze an `unfold` at a length of {span}; {advice}",
        )


def find(root: Graph, hidden: Collection[Value]) -> Iterator[Suspect]:
    return filter(None, (_unrolled(node, hidden) for node in well_formed(root.all_nodes(), "Concat")))


def _unrolled(concat: Node, hidden: Collection[Value]) -> Unrolled | None:
    """Concat of Unsqueeze of (Transpose of) Slice, for equal and evenly spaced windows from 0."""
    axis, windows = concat.call.attribute("axis"), []
    for value in concat.call.inputs:
        if (window := _window(value, axis)) is None:
            return None
        windows.append(window)
    if not windows:
        return None
    x, _, size, is_moved = windows[0]
    step = windows[1][1] if len(windows) > 1 else size
    expected = [(x, n * step, n * step + size, is_moved) for n in range(len(windows))]
    if min(size, step) < 1 or windows != expected:
        return None
    shown_step = step if len(windows) > 1 else None
    return Unrolled(concat, x, axis, size, shown_step, is_moved, has_traced_sizes(x, hidden))


def _window(value: Value, axis: int) -> tuple[Value, int, int, bool] | None:
    """The tensor, start and end of one window, and whether it is transposed."""
    if (unsqueeze := producer(value, "Unsqueeze")) is None or _integers(unsqueeze, "axes") != [axis]:
        return None
    moved = producer(unsqueeze.call.inputs[0], "Transpose")
    cut = producer((moved or unsqueeze).call.inputs[0], "Slice")
    # Indexing gives its Slice steps, and `chunk` computes its bounds.
    if cut is None or argument(cut.call, "steps") is not None or _integers(cut, "axes") != [axis]:
        return None
    order = _integers(moved, "perm") if moved else []
    if moved and not (order and order == sorted(range(len(order)), key=lambda n: n == axis % len(order))):
        return None
    starts, ends = _integers(cut, "starts"), _integers(cut, "ends")
    return (cut.call.inputs[0], starts[0], ends[0], bool(moved)) if len(starts) == len(ends) == 1 else None


def _integers(node: Node, name: str) -> list[int]:
    """An attribute or a constant input, or nothing if it is computed."""
    given = argument(node.call, name)
    if not isinstance(given, Value):
        return list(given or ())
    array = constant(given)
    return array.ravel().tolist() if array is not None and array.dtype.kind == "i" else []
