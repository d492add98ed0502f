"""The language that rules are written in. These names are public; the modules behind them are not."""

from ..errors import Refusal
from ..graph.sizes import Size
from ..tensors.complex import Complex
from ..tensors.functions import arange, cat, derived, full, greatest, maximum, minimum, stack, surely, where
from ..tensors.guards import check
from ..tensors.operators import op
from ..tensors.tensor import Dim, Tensor, promote, tensor
from .caching import cached
from .control import cond, has_control_flow, loop, scan
from .definitions import Unread, lowering, pattern, rule
from .fusing import Fusible, operands_of
from .inspection import Step, is_alone, is_constant, is_nested, is_same, step_of
from .lifting import linear, multilinear
from .patterns import alone, constant, either, filled, integers, named, sizes
from .rebuilding import Offer, Readers, edge_of, held, reconsider, reconsidering
from .targets import has_operator, holds_all_scores, is_native, widest_float
from .weights import is_shared, reinterpreted

__all__ = [
    "Complex",
    "Dim",
    "Fusible",
    "Offer",
    "Readers",
    "Refusal",
    "Size",
    "Step",
    "Tensor",
    "Unread",
    "alone",
    "arange",
    "cached",
    "cat",
    "check",
    "cond",
    "constant",
    "derived",
    "edge_of",
    "either",
    "filled",
    "full",
    "greatest",
    "has_control_flow",
    "has_operator",
    "held",
    "holds_all_scores",
    "integers",
    "is_alone",
    "is_constant",
    "is_native",
    "is_nested",
    "is_same",
    "is_shared",
    "linear",
    "loop",
    "lowering",
    "maximum",
    "minimum",
    "multilinear",
    "named",
    "op",
    "operands_of",
    "pattern",
    "promote",
    "reconsider",
    "reconsidering",
    "reinterpreted",
    "rule",
    "scan",
    "sizes",
    "stack",
    "step_of",
    "surely",
    "tensor",
    "where",
    "widest_float",
]
