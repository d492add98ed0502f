"""An adaptive pool or an area interpolation, written as a pool whose kernel suits the traced size.

The node has lost the output's size, but the rest of the file may show it.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ....errors import Refusal
from ....graph.ir import Graph, Value
from ....graph.sizes import UNKNOWN, Size
from ....language import check, surely, tensor
from .evidence import AvalOf, Evidence, length, run_time_length
from .suspect import Repair, Suspect, has_traced_sizes, well_formed

# The exporter gives a pool that the model asked for more attributes than these.
_FORMS = {"AveragePool": {"kernel_shape", "strides"}, "MaxPool": {"kernel_shape", "strides", "pads"}}
_CEIL_MODE_SINCE = 10
"""Before it, every MaxPool has that form."""


@dataclass(frozen=True)
class FrozenPool(Suspect):
    kind = "pool"
    kernel: list[int]
    is_traced: bool
    """Whether the exporter took its operand's sizes from the trace."""

    @property
    def is_certain(self) -> bool:
        """Whether no ordinary pool of PyTorch's gives this node."""
        call = self.node.call
        return call.op == "AveragePool" or (self.is_traced and call.opset >= _CEIL_MODE_SINCE)

    def is_harmless(self, aval: AvalOf) -> bool:
        return all(isinstance(size, int) for size in self._lengths(aval, self.node.call.inputs[0]))

    def was_resized(self, evidence: Evidence) -> bool:
        if not self.is_traced or not self.is_certain:
            return False
        pairs = zip(self._lengths(evidence.exported, self.node.call.inputs[0]), self.kernel, strict=True)
        return evidence.trace.is_contradicted or any(isinstance(n, int) and n % size for n, size in pairs)

    def mend(self, evidence: Evidence) -> Repair | None:
        call, is_mean = self.node.call, self.node.operator == "AveragePool"
        if self._is_static(evidence):
            return None
        operator = f"adaptive_{'avg' if is_mean else 'max'}_pool{len(self.kernel)}d"
        honest = "it is an ordinary pool, or you have pinned the traced size"
        advice = self.advice(f"aten::{operator}", honest)
        if (counts := self._counts(evidence)) is None:
            raise Refusal(
                "it looks like an adaptive pool that the exporter froze at the traced size, which the file "
                f"does not show; {advice}"
            )
        x = evidence.tensor(call.inputs[0])
        traced = [count * size for count, size in zip(counts, self.kernel, strict=True)]
        fits = [run_time_length(x, axis) == size for axis, size in enumerate(traced, 2)]
        if self.is_certain and call.arity == 1 and not all(map(surely, fits)):
            return Repair(operator, [x, tensor(counts)])
        for fit in fits:
            check(fit, f"the exporter froze an adaptive pool at a size of {traced}; {advice}")
        return None

    def _is_static(self, evidence: Evidence) -> bool:
        """Whether its lengths are merely unknown to us, in a model where nothing can make them vary."""
        lengths = self._lengths(evidence.exported, self.node.call.inputs[0])
        if not evidence.has_fixed_axes or any(not isinstance(n, int) and n.follows_input for n in lengths):
            return False
        return evidence.has_opaque_nodes or not self.is_traced  # A placeholder's sizes may depend on values.

    def _counts(self, evidence: Evidence) -> list[int] | None:
        sizes = self._lengths(evidence.exported, self.node.results[0])
        if UNKNOWN in sizes:
            return None
        if evidence.trace.shows_one(math.prod(sizes)):
            return [1] * len(sizes)
        counts = [count for count in map(evidence.trace.value, sizes) if count and count > 0]
        return counts if len(counts) == len(sizes) else None

    def _lengths(self, aval: AvalOf, value: Value) -> list[Size]:
        return [length(aval(value), 2 + axis) for axis in range(len(self.kernel))]


def find(root: Graph, hidden: Collection[Value]) -> Iterator[Suspect]:
    for node in well_formed(root.all_nodes(), *_FORMS):
        call, is_traced = node.call, has_traced_sizes(node.call.inputs[0], hidden)
        kernel = call.attribute("kernel_shape")
        is_tiling = kernel == call.attribute("strides") and not any(call.attribute("pads", ()))
        is_usual = node.operator == "MaxPool" and call.opset < _CEIL_MODE_SINCE and not is_traced
        has_form = set(call.attrs) == _FORMS[node.operator]
        if has_form and is_tiling and min(kernel, default=0) > 0 and not is_usual:
            yield FrozenPool(node, kernel, is_traced)
