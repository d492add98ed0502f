"""The opset and IR version that the user's options come to, and what the target makes of the result."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import onnx
from onnx import TensorProto, helper

from ..diagnostics import Hint
from ..engine.ranks import FOLDABLE
from ..engine.rules import RuleSet, canonical
from ..errors import GraphFixError, OptionError
from ..graph.ir import DEFAULT_DOMAINS, Graph
from ..graph.read import default_opset
from ..graph.write import drop_uncalled_functions, drop_unused_imports
from ..standard.additions import ADDITIONS, MICROSOFT, family_of
from ..standard.holding import Provisional
from ..standard.profile import type_name
from ..standard.schemas import NEWEST_OPSET, RULE_OPSET
from ..standard.target import RUNTIME_DOMAINS, Target, TargetOptions, in_runtime_domain
from ..targets import standard_arguments
from ..text import count, listing, suggestion
from .context import Context

LEAST_OPSET = 11
"""No model is moved further down."""

_SLOW = ("DFT", "STFT")
_FREE_INITIALIZERS_SINCE = 4
# The first element type that each IR version brought. An older onnx has no name for the last, a float6.
_NEW_TYPES: dict[int, int] = {
    TensorProto.BFLOAT16: 4,
    TensorProto.FLOAT8E4M3FN: 9,
    TensorProto.UINT4: 10,
    TensorProto.FLOAT4E2M1: 11,
    TensorProto.FLOAT8E8M0: 12,
    TensorProto.UINT2: 13,
    27: 14,
}


def check_lowered(names: frozenset[str], rules: RuleSet, imported: Collection[str] = ()) -> None:
    """Each must be an operator or a domain that ONNX, onnxruntime, a rule or the model's imports have."""
    if not names:
        return
    domains = {*imported, *RUNTIME_DOMAINS, *(name.rpartition("::")[0] for name in rules.rules)}
    domains.difference_update(DEFAULT_DOMAINS)
    known = {*standard_arguments(), *rules.rules, *ADDITIONS, *domains}
    for name in sorted(names - known):
        if (domain := name.rpartition("::")[0]) not in imported and not in_runtime_domain(domain):
            raise OptionError(
                f"cannot lower {name!r}: there is no such operator or domain{suggestion(name, known)}. "
                "Name one with each --lower."
            )


def check_options(options: TargetOptions) -> None:
    if both := options.lower & set(map(canonical, options.keep)):
        raise OptionError(f"{min(both)} cannot be both kept and lowered. Leave out one of the two.")
    if options.opset is not None and not (type(options.opset) is int and 1 <= options.opset <= NEWEST_OPSET):
        raise OptionError(f"`opset` must be from {LEAST_OPSET} to {NEWEST_OPSET}, not {options.opset!r}")
    if options.opset and options.profile and options.opset not in (taken := options.profile.opsets):
        raise OptionError(
            f"{options.profile.name} takes opsets {taken[0]} to {taken[-1]}, not {options.opset}. "
            "Give one of those, or leave the opset to the target."
        )


def resolve_target(model: onnx.ModelProto, options: TargetOptions) -> Target:
    """The target for this model. Weights stop being inputs if it leaves the IR version that demands it."""
    own = default_opset(model) or RULE_OPSET
    opset, ir_version = options.opset_for(own), model.ir_version
    if opset < min(own, LEAST_OPSET):
        raise OptionError(f"cannot move the model from opset {own} to {opset}: the least is {LEAST_OPSET}")
    if options.opset or opset != own:
        others = [entry for entry in model.opset_import if entry.domain not in DEFAULT_DOMAINS]
        imports = [helper.make_opsetid("", max(opset, 9)), *others]
        ir_version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    if options.profile and options.profile.ir_version:
        ir_version = min(ir_version, options.profile.ir_version)
    if model.ir_version < _FREE_INITIALIZERS_SINCE <= ir_version:
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [info for info in model.graph.input if info.name not in weights]
        model.graph.ClearField("input")
        model.graph.input.extend(inputs)
    return Target(
        opset,
        options.keep,
        lower=options.lower,
        overridden=options.overridden,
        profile=options.profile and Provisional.of(options.profile, FOLDABLE),
        source_opset=own,
        ir_version=None if (opset, ir_version) == (own, model.ir_version) else ir_version,
        newest_type=_newest_type(ir_version),
    )


def _newest_type(ir_version: int) -> int:
    """The code of the last element type that it has."""
    return min((code for code, since in _NEW_TYPES.items() if since > ir_version), default=2**31) - 1


def set_opset_imports(model: onnx.ModelProto, graph: Graph, target: Target) -> None:
    """Mark the rewritten model with the target's opset and IR version, or a later IR that a type needs."""
    if target.is_restricted:
        drop_uncalled_functions(model)  # Nothing says what types they would be called with.
        drop_unused_imports(model)  # onnxruntime's tools import every domain that it has.
    is_used = (node.call.in_default_domain for inner in graph.graphs() for node in inner.nodes)
    if default_opset(model) is None and (target.is_restricted or any(is_used)):
        model.opset_import.add(domain="", version=target.opset)
    if target.ir_version is None:
        return
    for holder in (model, *model.functions):
        for entry in holder.opset_import:  # type: ignore[attr-defined]
            if entry.domain in DEFAULT_DOMAINS:
                entry.version = target.opset
    needed, what = max(_needs(graph), default=(0, ""))
    if target.profile and needed > (target.profile.ir_version or needed):
        raise GraphFixError(
            f"the model has {what}, which needs IR version {needed}, but {target.profile.name} stops at "
            f"{target.profile.ir_version}; nothing was written. Export the model without it."
        )
    model.ir_version = max(target.ir_version, needed)


def hints(context: Context, extensions: Mapping[str, int]) -> Iterator[Hint]:
    """What the user may want to lower, unless a profile has its own word on that, or to fold."""
    model, target = context.model, context.target
    slow = Counter(node.operator for node in context.graph.all_nodes() if node.operator in _SLOW)
    for op, n in slow.items():
        if target.profile is None and not target.keeps(op):
            nodes = count(n, f"{op} node")
            yield Hint(f"--lower {op} would replace {nodes} by operators that most runtimes run much faster")
    yield from _domain_hints(extensions, context)
    if context.folds and model.ir_version < _FREE_INITIALIZERS_SINCE and model.graph.initializer:
        yield Hint(
            f"at IR version {model.ir_version} every weight is an input too, so none is folded; "
            f"--opset {target.opset} makes them constants"
        )


def _domain_hints(extensions: Mapping[str, int], context: Context) -> Iterator[Hint]:
    target, rules = context.target, context.settings.rules
    left = [name for name in extensions if not (target.profile or target.keeps(name) or target.lowers(name))]
    for domain in dict.fromkeys(family_of(name) or MICROSOFT for name in left):
        names = [name for name in left if (family_of(name) or MICROSOFT) == domain]
        if nodes := sum(extensions[name] for name in names if rules.bare(name)):
            lacking = listing(name for name in names if not rules.bare(name))
            text = f"--lower {domain} would replace {count(nodes, 'node')} by standard operators"
            yield Hint(f"{text}, but has no rule for {lacking}" if lacking else text)


def _needs(graph: Graph) -> Iterator[tuple[int, str]]:
    """The IR version that each type in the graph needs."""
    for value in (value for inner in graph.graphs() for value in inner.defines()):
        if value.aval.container is not None:
            yield (6 if str(value.aval) == "sequence" else 8), f"a value of the type {value.aval}"
        elif isinstance(value.stored, onnx.SparseTensorProto):
            yield 6, "a sparse weight"
        elif value.aval.dtype >= TensorProto.BFLOAT16:
            since = max(version for first, version in _NEW_TYPES.items() if first <= value.aval.dtype)
            yield since, f"a tensor of {type_name(value.aval.dtype)}"
