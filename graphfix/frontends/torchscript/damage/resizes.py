"""An `interpolate` below opset 11, where Resize and Upsample sample other points than PyTorch does."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from ....errors import Refusal
from ....graph.ir import Graph, Value
from ....language import Tensor, check, tensor
from ....standard.schemas import argument
from ....tensors.tensor import aval_of
from .evidence import AvalOf, Evidence, length
from .suspect import Repair, Suspect, has_traced_sizes, producer, well_formed

_EXACT_SINCE = 11
_SMOOTH = {1: "linear1d", 2: "bilinear2d", 3: "trilinear3d"}
_SCALE_FACTOR = "scale_factor"
_IF_SCALED = f"export at opset 11 or later, or pass --vouch {_SCALE_FACTOR} if the model gives one"
_IF_MEANT = "export at opset 11 or later, or pass --vouch resize if ONNX's sampling is what you mean"


@dataclass(frozen=True)
class OldResize(Suspect):
    kind = "resize"
    is_nearest: bool
    may_be_frozen: bool
    """Whether the exporter could have divided a `size` by the traced lengths."""

    def is_harmless(self, aval: AvalOf) -> bool:
        """PyTorch only resizes the last one to three axes, and agrees where each pixel is repeated."""
        if (scales := self._scales(aval)) is None:
            return False
        if scales[:2] != [1, 1] or len(scales) - 2 not in _SMOOTH:
            return True
        if self._is_ambiguous(aval, scales[2:]):
            return False
        return all(scale == 1 or (self.is_nearest and _repeats(scale)) for scale in scales)

    def mend(self, evidence: Evidence) -> Repair:
        x = evidence.tensor(self.node.call.inputs[0])
        sizes, scales = self._computed_sizes(evidence), None
        if sizes is None:
            if (written := self._scales(evidence.exported)) is None:
                raise Refusal(f"it samples other points than PyTorch's `interpolate`; {_IF_MEANT}")
            counts = self._constant_sizes(evidence, written[2:])
            sizes, scales = (tensor(counts), None) if counts else (None, tensor(written[2:]))
        if x.ndim - 2 not in _SMOOTH:
            raise Refusal(f"PyTorch's `interpolate` does not take {x}; {_IF_MEANT}")
        if self.is_nearest:
            return Repair(f"upsample_nearest{x.ndim - 2}d", [x, sizes, scales])
        return Repair(f"upsample_{_SMOOTH[x.ndim - 2]}", [x, sizes, tensor(False), scales])

    def _scales(self, aval: AvalOf) -> list[float] | None:
        given = argument(self.node.call, "scales")
        if not isinstance(given, Value):
            return list(given)
        data = aval(given).data if aval(given).dtype == TensorProto.FLOAT else None
        return data.array().astype(float).ravel().tolist() if data else None

    def _computed_sizes(self, evidence: Evidence) -> Tensor | None:
        """A computed `size` is written as the scales `Concat([1, 1], Cast(size) / Cast(lengths))`."""
        given = argument(self.node.call, "scales")
        joined = producer(given, "Concat") if isinstance(given, Value) else None
        if joined is None or (ratio := producer(joined.call.inputs[-1], "Div")) is None:
            return None
        sizes, lengths = (evidence.tensor(_uncast(value)) for value in ratio.call.inputs)
        aval, x = aval_of(lengths), evidence.tensor(self.node.call.inputs[0])
        known = aval.data.array() if aval.data else aval.elements
        return sizes.to(np.int64) if known is not None and [*known.flat] == [*x._sizes[2:]] else None

    def _is_ambiguous(self, aval: AvalOf, scales: Sequence[float]) -> bool:
        """Whether the scales of a dynamic operand may be a `size` over the traced lengths.

        A `scale_factor` gives the very same nodes.
        """
        return self.may_be_frozen and not self._static_lengths(aval, scales)

    def _static_lengths(self, aval: AvalOf, scales: Sequence[float]) -> list[int]:
        lengths = (aval(self.node.call.inputs[0]).shape or ())[2:]
        static = [size for size in lengths if isinstance(size, int)]
        return static if len(static) == len(scales) else []

    def _constant_sizes(self, evidence: Evidence, scales: Sequence[float]) -> list[int] | None:
        """The `size` that the scales may come from, or None if they are a `scale_factor`."""
        if not all(0 < scale < math.inf for scale in scales):
            raise Refusal("its scales must be positive")
        if not self._is_ambiguous(evidence.exported, scales):
            lengths = self._static_lengths(evidence.exported, scales)
        elif evidence.vouches(_SCALE_FACTOR):
            return None
        else:
            lengths = self._guarded_lengths(evidence, scales)
        counts = _counts(lengths, scales)
        for count, n, scale in zip(counts or (), lengths, scales, strict=False):
            # A scale_factor of 0.29 makes 28 of 100, and a size of 29 has the same scale.
            if np.float32(decimal := round(scale, 2)) == scale and int(n * decimal) != count:
                if evidence.vouches(_SCALE_FACTOR):
                    return None
                raise Refusal(f"it may be meant to make {count} or {count - 1} of {n}; {_IF_SCALED}")
        return counts

    def _guarded_lengths(self, evidence: Evidence, scales: Sequence[float]) -> list[int]:
        """The traced lengths, at which a `size` and a `scale_factor` come to the same."""
        (x, *_), (y,) = self.node.call.inputs, self.node.results
        lengths = []
        for axis, scale in enumerate(scales, 2):
            before, after = (evidence.trace.value(length(evidence.exported(v), axis)) for v in (x, y))
            lengths.append(before or round((after or 0) / scale))
        reason = "the exporter may have frozen the `size` of an `interpolate`"
        if not all(lengths):
            raise Refusal(f"{reason} here; {_IF_SCALED}")
        for axis, traced in enumerate(lengths if _counts(lengths, scales) else (), 2):
            check(evidence.tensor(x).shape[axis] == traced, f"{reason} at {lengths}; {_IF_SCALED}")
        return lengths


def find(root: Graph, hidden: Collection[Value]) -> Iterator[Suspect]:
    for node in well_formed(root.all_nodes(), "Resize", "Upsample"):
        mode = argument(node.call, "mode")
        if 7 <= node.call.opset < _EXACT_SINCE and mode in ("nearest", "linear"):
            x, *scales = node.call.inputs
            is_factor = any(producer(value, "Concat") for value in scales)  # Unless the export folds it.
            yield OldResize(node, mode == "nearest", has_traced_sizes(x, hidden) and not is_factor)


def _repeats(scale: float) -> bool:
    """PyTorch multiplies by the rounded reciprocal, which for a few whole factors falls short."""
    return scale >= 1 and scale.is_integer() and float(np.float32(1 / scale)) >= 1 / scale


def _counts(lengths: Sequence[int], scales: Sequence[float]) -> list[int] | None:
    """The new lengths, if the scales are their ratios to the old ones."""
    counts = [round(n * scale) for n, scale in zip(lengths, scales, strict=False)]
    ratios = [n and np.float32(count / n) for count, n in zip(counts, lengths, strict=True)]
    return counts if ratios == [*scales] else None


def _uncast(value: Value) -> Value:
    return cast.call.inputs[0] if (cast := producer(value, "Cast")) else value
