"""The language that rules are written in. These names are public; the modules behind them are not."""

from ..errors import Refusal
from ..graph.sizes import Size
from .caching import cached
from .complex import Complex
from .control import cond, loop
from .definitions import pattern, rule
from .functions import arange, cat, full, maximum, minimum, stack, surely, where
from .fusing import Fusible, operands_of
from .guards import check
from .lifting import linear, multilinear
from .operators import op
from .patterns import alone, constant, either, filled, integers, named, sizes
from .tensors import Dim, Tensor, promote, tensor

__all__ = [
    "Complex",
    "Dim",
    "Fusible",
    "Refusal",
    "Size",
    "Tensor",
    "alone",
    "arange",
    "cached",
    "cat",
    "check",
    "cond",
    "constant",
    "either",
    "filled",
    "full",
    "integers",
    "linear",
    "loop",
    "maximum",
    "minimum",
    "multilinear",
    "named",
    "op",
    "operands_of",
    "pattern",
    "promote",
    "rule",
    "sizes",
    "stack",
    "surely",
    "tensor",
    "where",
]
