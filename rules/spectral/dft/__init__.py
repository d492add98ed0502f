"""The transform that all of `torch.fft` stands on.

`axes` takes several axes in turn, and `transform` one. `matrices` has the dense form, `planner` the factored
ones, and `programs` runs those. `pruning` fits them to the points that are given and the bins that are read.
"""

from .axes import Signal, Transform
from .matrices import Layout, Spec
from .planner import head_radix, is_dense, is_narrow
from .pruning import Bins, Points, stage_order

__all__ = [
    "Bins",
    "Layout",
    "Points",
    "Signal",
    "Spec",
    "Transform",
    "head_radix",
    "is_dense",
    "is_narrow",
    "stage_order",
]
