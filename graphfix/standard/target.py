"""The one definition of a legal node."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, lru_cache

import onnx
from onnx import TensorProto

from ..graph.abstract import AbstractValue
from ..graph.ir import Call, Node
from .additions import (
    LAST_OPSET_OF_RETIRED,
    MICROSOFT,
    family_of,
    is_addition,
    is_early_layer_norm,
    is_retired,
)
from .kernels import has_kernel, lags
from .profile import Profile
from .scatters import loses_updates
from .schemas import NEWEST_OPSET, schema, schema_of
from .vendor import vendor_schema
from .versions import convert_version

COMPLEX_TYPES = (TensorProto.COMPLEX64, TensorProto.COMPLEX128)
RUNTIME_DOMAINS = ("ai.onnx.ml", "ai.onnx.preview", "ai.onnx.training", "com.microsoft", "com.ms.internal")


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """The options that say what is legal."""

    keep: frozenset[str] = frozenset()
    lower: frozenset[str] = frozenset()
    """Operators and domains."""
    overridden: frozenset[str] = frozenset()
    """The operators that the user has a rule for."""
    opset: int | None = None
    profile: Profile | None = None

    def opset_for(self, own: int) -> int:
        """The opset asked for, or else the nearest to `own` that the runtime takes."""
        taken = self.profile.opsets if self.profile else [own]
        return self.opset or min(max(own, taken[0]), taken[-1], NEWEST_OPSET)


@dataclass(frozen=True)
class Target:
    """What the user's runtime takes."""

    opset: int
    keep: frozenset[str] = frozenset()
    _: KW_ONLY
    lower: frozenset[str] = frozenset()
    overridden: frozenset[str] = frozenset()
    profile: Profile | None = None
    source_opset: int | None = None
    """The one that the model comes with."""
    ir_version: int | None = None
    """None if the model keeps its own opset and IR version."""
    newest_type: int = 2**31
    """The code of the last element type that the IR version has."""
    needs_kernels: bool = False
    """Whether a new node should have types for which onnxruntime has a CPU kernel."""

    @property
    def moves(self) -> bool:
        return self.source_opset not in (None, self.opset)

    @cached_property
    def is_restricted(self) -> bool:
        """Whether a valid model may be illegal."""
        return bool(self.lower or self.profile or self.ir_version)

    @cached_property
    def has_control_flow(self) -> bool:
        return self.has("If") and self.has("Loop") and (not self.profile or self.profile.dynamic_control)

    def has(self, op: str) -> bool:
        """Whether it takes some form of this standard operator."""
        return op not in self.lower and (not self.profile or self.profile.has(op) or self.keeps(op))

    def keeps(self, operator: str) -> bool:
        """Whether the user has named this operator or its domain as one that their runtime has."""
        if not self.keep:
            return False
        domain, _, name = operator.rpartition("::")
        written = f"org.pytorch.{domain}" if domain in ("aten", "prim") else domain
        return not self.keep.isdisjoint({operator, name, domain, written, f"{written}::{name}"} - {""})

    def lowers(self, operator: str) -> bool:
        """Whether the user has named this operator or its domain as one to replace."""
        return not self.lower.isdisjoint((operator, operator.rpartition("::")[0], family_of(operator)))

    def why_illegal(self, node: Node, call: Call) -> str | None:
        """Why the node, with the operands in `call`, is neither kept nor valid in its own opset, or None."""
        for value in call.inputs:
            if value.aval.dtype in COMPLEX_TYPES:
                return "it has a complex operand"
        is_kept = self.keep and (self.keeps(node.operator) or self.keeps(node.call.op))
        if is_kept and node.operator not in self.lower:
            return None
        if is_early_layer_norm(call) and call.inputs and call.inputs[0].aval.shape is not None:
            return ""  # Its rule can make it standard.
        if is_extension(call):
            return self._bar_extension(node, call)
        if self.profile and not call.in_default_domain and not self.lowers(node.operator):
            return None if self.profile.has(node.operator) else ""
        if (signature := schema_of(call)) is None:
            return ""
        why = signature.why_illegal(call)
        return why and f"the standard {call.op} of opset {call.opset} {why}"

    def converted(self, call: Call, results: Sequence[AbstractValue]) -> Call | None:
        """A standard call in this opset's form, whatever the runtime makes of it."""
        converted = convert_version(call, self.opset)
        signature = converted and call.opset != self.opset and schema_of(converted)
        return None if converted and signature and not signature.gives(converted, results) else converted

    def legal_form(self, call: Call, results: Sequence[AbstractValue]) -> Call | None:
        """The legal form of a standard call, if it has one."""
        converted = self.converted(call, results)
        return None if converted and self.is_restricted and self._bar(converted, results) else converted

    def limit(self, call: Call, results: Sequence[AbstractValue]) -> str:
        """Why a standard call has no legal form, or is better lowered."""
        if converted := self.converted(call, results):
            why = f"{self.profile.name} runs it slowly" if self.profile else "onnxruntime runs it unreliably"
            return self._bar(converted, results) or why
        if schema(call.op, self.opset) is None:
            return f"opset {self.opset} has no {call.op}"
        return f"the {call.op} of opset {self.opset} cannot express it"

    def has_kernel(self, call: Call, results: Sequence[AbstractValue]) -> bool:
        """Of a new node. A profile has its own word on the versions that onnxruntime lacks."""
        runs = has_kernel(call, results) if self.needs_kernels else bool(self.profile) or not lags(call)
        return runs or self.keeps(call.op)

    def avoids(self, call: Call) -> bool:
        """Whether the runtime runs it so badly that it is lowered where that is possible."""
        is_bad = call.op in self.profile.slow if self.profile else loses_updates(call)
        return is_bad and not self.keeps(call.op)

    def takes_function(self, function: onnx.FunctionProto) -> bool:
        name = f"{function.domain}::{function.name}"
        if self.lowers(name) and not self.keeps(name):
            return False
        overloaded = function.overload or function.value_info
        needed = 10 if overloaded else 9 if function.attribute_proto else 8
        return (self.ir_version or needed) >= needed and (self.profile is None or self.profile.functions)

    def _bar_extension(self, node: Node, call: Call) -> str | None:
        operator = node.operator
        if operator in self.lower:
            return "--lower names it"
        if self.lowers(operator) or (MICROSOFT in self.lower and "::" not in operator):
            return "--lower names its domain"
        if operator in self.overridden:
            return "a rule of yours names it"
        if is_retired(operator, self.opset):
            return f"onnxruntime has {operator} only up to opset {LAST_OPSET_OF_RETIRED}"
        if (profile := self.profile) is None:
            return None
        name = operator if "::" in operator else f"{MICROSOFT}::{operator}"
        if operator in profile.without or not (operator in profile.named or profile.has(name)):
            return f"{profile.name} has no {operator}"
        signature, unused = vendor_schema(operator), [i for i, x in enumerate(node.results) if x.absent]
        return profile.breach(operator, call, signature, (), unused) if signature else None

    def _bar(self, call: Call, results: Sequence[AbstractValue]) -> str | None:
        if call.op in self.lower:
            return f"--lower names {call.op}"
        if self.profile is None or self.keeps(call.op) or (signature := schema_of(call)) is None:
            return None
        return self.profile.why_illegal(call, signature, results) or _unreliable(call, results, self.profile)


def _unreliable(call: Call, results: Sequence[AbstractValue], profile: Profile) -> str | None:
    """Of control flow that the runtime takes, but may get wrong."""
    if not call.graphs or profile.dynamic_control:
        return None
    stacks = call.op == "Loop" and call.arity > len(call.inputs) - 2  # As many as it ran steps.
    if not stacks and all(aval.static_shape is not None for aval in results):
        return None
    return f"{profile.name} does not reliably run {call.op} with results of run-time sizes"


@lru_cache
def in_runtime_domain(name: str) -> bool:
    """Whether it is one of the other domains that onnxruntime runs."""
    return f"{name}.".startswith(tuple(f"{domain}." for domain in RUNTIME_DOMAINS))


def is_extension(call: Call) -> bool:
    """Whether onnxruntime runs it, although it is no standard operator of the default domain."""
    return in_runtime_domain(call.domain) or is_addition(call)


def is_foreign(node: Node) -> bool:
    """Whether neither ONNX at this opset nor onnxruntime defines the operator."""
    return schema_of(node.call) is None and not is_extension(node.call)
