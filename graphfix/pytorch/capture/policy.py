"""Which operators are left to graphfix's rules, though the exporter has a translation of its own."""

from dataclasses import dataclass
from typing import Any

import torch

from ...engine.rules import RuleSet
from ...standard.schemas import schema
from ...standard.target import Target, in_runtime_domain
from .jit import Node, dtype_of, inputs_of, is_tensor, outputs_of


def _names(text: str) -> set[str]:
    return set(text.split())


_POOLS = {f"{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3)}

# The exporter bakes in sizes, or needs them.
_SIZED = {f"adaptive_{pool}" for pool in _POOLS} | _names("unfold squeeze repeat_interleave roll")
# It is wrong for some values: negative or repeated ones, zeros, infinities, or very small or large ones.
_INEXACT = _names("""
    floor_divide remainder atan2 log1p log_sigmoid softplus logit sign any all cdist logdet diagonal bucketize
    __lshift__ __rshift__ bitwise_left_shift bitwise_right_shift index_add scatter_add scatter_reduce
    binary_cross_entropy_with_logits hann_window linspace bernoulli normal randint narrow
""")
# It is wrong for some arguments, or writes a slow node.
_PARTIAL = _names("""
    permute movedim flip col2im masked_scatter masked_select _convolution_mode pairwise_distance linalg_norm
    linalg_matrix_norm stft scatter cumsum _unique2 var std var_mean std_mean
""")
_WRONG_AT_OPSET_10 = _names("""
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d sort argsort topk index select gather
""")
_WRONG_ON_SCALARS = _names("""
    log10 nan_to_num sum mean sort argsort topk norm linalg_vector_norm index_fill index_copy index_select
    nonzero
""")
# It guesses wrongly in a script's branch that the example did not take, where nothing has a type.
_NEED_TYPES = _names("t linear mul div")
_SPLITS = _names("split split_with_sizes unsafe_split chunk unsafe_chunk ConstantChunk unbind")
# onnxruntime has no kernel for the exporter's node.
_NO_KERNEL: dict[torch.dtype | None, set[str]] = {
    torch.float64: _POOLS | _names("acos asin atan tan erf linalg_det"),
    torch.bool: _names("where masked_fill"),
}
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def _is_distrusted(node: Node, opset: int) -> bool:
    name = node.kind().rpartition("::")[2]
    first = node.inputsAt(0) if node.inputsSize() else None
    rank = first.type().dim() if first is not None and is_tensor(first) else None
    if name in _SIZED | _INEXACT | _PARTIAL or (name in _WRONG_AT_OPSET_10 and opset < 11):
        return True
    if name in _SPLITS:  # A script's may have any number of pieces, which only the exporter can say.
        return bool(node.hasAttribute("_outputs") or node.hasAttribute("chunks"))
    if any(name in _NO_KERNEL.get(dtype_of(result), ()) for result in outputs_of(node)):
        return True
    if (pool := name.removesuffix("_with_indices")) in _POOLS:
        ceiling, divisor = _constant(node, 4), _constant(node, 6)
        return bool(rank == int(pool[-2]) + 1 or (pool.startswith("avg") and (ceiling or divisor)))
    if name in ("sort", "argsort") and node.inputsSize() == 4:  # It takes `stable` for the axis.
        return True
    if name in _NEED_TYPES and any(is_tensor(x) and not dtype_of(x) for x in inputs_of(node)):
        return True
    if name == "index":  # It flattens several indices into one, where a negative one reads another row.
        return sum(map(is_tensor, inputs_of(node.inputsAt(1).node()))) > 1
    if name in ("clamp", "clip", "clamp_min", "clamp_max"):  # It casts the bounds, not the operand.
        return dtype_of(node.inputsAt(0)) != dtype_of(node.output())
    if name == "pow":  # It goes through floats.
        return dtype_of(node.output()) in _INTEGERS
    if name == "baddbmm":  # With a `beta` of 0, a NaN must not count.
        return not _constant(node, 3)
    if name == "roi_align":  # It drops `aligned`.
        return opset < 16 and bool(_constant(node, 6))
    if name == "pad":
        return bool(_constant(node, 2) == "circular")
    if name == "div":
        return _constant(node, 2) is not None  # It rounds.
    return rank == 0 and name in _WRONG_ON_SCALARS


def _constant(node: Node, index: int) -> Any:
    """That argument, or None if the node lacks it or it is computed."""
    return node.inputsAt(index).toIValue() if index < node.inputsSize() else None


@dataclass(frozen=True)
class Policy:
    target: Target
    rules: RuleSet
    opset: int
    """The one to translate to: the target's, or else the exporter's newest."""

    def prefers_rule(self, node: Node) -> bool:
        rules = self.rules.rules.get(node.kind(), {}).values()
        return any(not rule.is_built_in or _is_distrusted(node, self.opset) for rule in rules)

    def resolves(self, kind: str) -> bool:
        """Whether a node that a symbolic made would be legal or have a rule."""
        operator = kind.removeprefix("onnx::")
        domain, _, name = operator.rpartition("::")
        if domain == "prim" or (not domain and schema(name, self.opset) is not None):
            return True
        return in_runtime_domain(domain) or operator in self.rules.rules or self.target.keeps(operator)
