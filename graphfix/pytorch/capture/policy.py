"""Which operators are left to graphfix's rules, though the exporter has a translation of its own."""

from dataclasses import dataclass

import torch

from ...engine.rules import RuleSet
from ...standard.schemas import schema
from ...standard.target import Target, in_runtime_domain
from .jit import Node, dtype_of

_ALWAYS = 1000
_POOLS = [f"adaptive_{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3)]
_RESIZES = [
    f"upsample_{mode}"
    for mode in ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "trilinear3d")
]

# For each operator, the opset below which the exporter's translation is not to be trusted.
_DISTRUSTED = {
    # It bakes in sizes, or needs them.
    **dict.fromkeys([*_POOLS, "unfold", "squeeze", "repeat_interleave", "tensor_split", "roll"], _ALWAYS),
    # It is wrong for some values, or slow.
    **dict.fromkeys(["atan2", "floor_divide", "index_add", "scatter_add", "stft"], _ALWAYS),
    **dict.fromkeys([*_RESIZES, "sort", "argsort", "index", "select", "gather"], 11),
}
_NO_FLOAT64_KERNEL = {"acos", "asin", "atan", "tan", "erf", "avg_pool1d", "avg_pool2d", "avg_pool3d"}
"""onnxruntime has none for the node that the exporter writes."""
_SPLITS = {"split", "split_with_sizes", "unsafe_split", "chunk", "unsafe_chunk", "ConstantChunk", "unbind"}


@dataclass(frozen=True)
class Policy:
    target: Target
    rules: RuleSet
    opset: int
    """The one to translate to: the target's, or else the exporter's newest."""

    def prefers_rule(self, node: Node) -> bool:
        if (rule := self.rules.rules.get(node.kind())) is None:
            return False
        name = node.kind().rpartition("::")[2]
        counted = name in _SPLITS and (node.hasAttribute("_outputs") or node.hasAttribute("chunks"))
        no_kernel = name in _NO_FLOAT64_KERNEL and dtype_of(node.outputsAt(0)) == torch.float64
        return counted or no_kernel or not rule.is_built_in or self.opset < _DISTRUSTED.get(name, 0)

    def resolves(self, kind: str) -> bool:
        """Whether a node that a symbolic made would be legal or have a rule."""
        operator = kind.removeprefix("onnx::")
        domain, _, name = operator.rpartition("::")
        standard = domain == "prim" or (not domain and schema(name, self.opset) is not None)
        return (
            standard
            or in_runtime_domain(domain)
            or operator in self.rules.rules
            or self.target.keeps(operator)
        )
