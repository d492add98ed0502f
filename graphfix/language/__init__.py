"""The language that rules are written in. These names are public; the modules behind them are not."""

from ..errors import Refusal
from .caching import cached
from .complex import Complex
from .control import cond, loop
from .definitions import pattern, rule
from .functions import arange, cat, full, maximum, minimum, stack, surely, where
from .fusing import Fusible, operands_of
from .lifting import linear, multilinear
from .operators import op
from .tensors import Dim, Tensor, promote, tensor

__all__ = [
    "Complex",
    "Dim",
    "Fusible",
    "Refusal",
    "Tensor",
    "arange",
    "cached",
    "cat",
    "cond",
    "full",
    "linear",
    "loop",
    "maximum",
    "minimum",
    "multilinear",
    "op",
    "operands_of",
    "pattern",
    "promote",
    "rule",
    "stack",
    "surely",
    "tensor",
    "where",
]
