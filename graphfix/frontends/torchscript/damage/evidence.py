"""What there is to judge a suspect by."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from onnx import TypeProto

from ....engine.binding import Argument
from ....errors import Refusal
from ....graph.abstract import AbstractValue
from ....graph.ir import Value
from ....graph.read import declared_aval
from ....graph.sizes import UNKNOWN, Size
from ....language import Complex, Dim, Tensor, op
from ....passes.legalise.driver import Fixup, Legaliser
from ....standard.target import is_foreign
from ....tensors.tensor import aval_of
from .trace import Trace

AvalOf = Callable[[Value], AbstractValue]


class Evidence:
    """Some of it takes a survey: another walk to the end, with these `fixups` and without pinned sizes."""

    def __init__(self, walk: Legaliser, fixups: Sequence[Fixup]) -> None:
        self.context, self.file, self.fixups = walk.context, walk.old, fixups
        self.value_map, self.bodies, self.vouches = walk.value_map, walk.bodies, walk.context.vouched.covers
        declared = self.file.source.input[:] if self.file.source else []
        self.inputs = [declared_aval(info.type) for info in declared]
        self.is_pinned = declared != [spec.info for spec in self.file.input_specs]
        self.has_fixed_axes = all(
            aval.shape is not None and all(isinstance(size, int) for size in aval.shape[1:])
            for aval in self.inputs
        )
        """Whether the file's inputs are static, but for a batch."""

    def tensor(self, value: Value) -> Tensor:
        """What stands for a value of the file in the graph that is being built."""
        x = self.value_map.get(value)
        x = x.real if isinstance(x, Complex) else x
        return x if isinstance(x, Tensor) else Tensor(Value(value.name))

    def current(self, value: Value) -> AbstractValue:
        """What holds of it in that graph."""
        return _aval(self.value_map.get(value))

    def exported(self, value: Value) -> AbstractValue:
        """What holds of it at all sizes that the file admits, whichever are pinned now."""
        return _aval(self._survey.value_map.get(value))

    @cached_property
    def has_opaque_nodes(self) -> bool:
        """Whether a node stays without a rule, so that no size is known behind it."""
        return any(map(is_foreign, self._survey.builder.root.all_nodes()))

    @cached_property
    def trace(self) -> Trace:
        outputs = list(map(self.exported, self.file.outputs))
        return Trace(self._survey.builder.root, outputs, self.file.output_specs)

    @cached_property
    def _survey(self) -> Legaliser:
        target = replace(self.context.target, lower=frozenset(), profile=None)
        survey = Legaliser(self.context, target, self.fixups)
        survey.bodies = self.bodies  # The same values must stand for a function's in both walks.
        survey.run(self.inputs)
        return survey


def length(aval: AbstractValue, axis: int) -> Size:
    shape = aval.shape or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else UNKNOWN


def run_time_length(x: Tensor, axis: int) -> Dim:
    return op.Shape(x).take(axis, 0) if aval_of(x).shape is None else x.shape[x.axis(axis)]


def _aval(x: Argument) -> AbstractValue:
    if isinstance(x, Complex):
        with suppress(Refusal):
            return AbstractValue(shape=(UNKNOWN,) * x.ndim)
    if isinstance(x, list):
        return AbstractValue(container=TypeProto())
    return aval_of(x) if isinstance(x, Tensor) else AbstractValue()
