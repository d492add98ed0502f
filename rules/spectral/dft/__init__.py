"""The one transform along one axis that all of `torch.fft` stands on.

`transform` applies it, `matrices` has the dense form, `planner` the factored ones, and `programs` runs those.
"""

from .matrices import Layout, Spec
from .planner import is_dense
from .transform import interleaved_plane, transform

__all__ = ["Layout", "Spec", "interleaved_plane", "is_dense", "transform"]
