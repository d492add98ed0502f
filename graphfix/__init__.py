"""Rewrites the operators that PyTorch cannot export into standard ONNX.

Rules are written with `graphfix.language` and tried with `graphfix.testing`.
Every other submodule is private.
"""

import os
from typing import TYPE_CHECKING

from .errors import (
    GraphFixError,
    GraphFixWarning,
    MismatchError,
    ModelError,
    OptionError,
    RuleError,
    UnresolvedError,
)
from .report import Problem, Report

if TYPE_CHECKING:
    from .api import Result, analyze, convert, export, fix, guards

# Else onnxruntime reports each model that graphfix opens to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = [
    "GraphFixError",
    "GraphFixWarning",
    "MismatchError",
    "ModelError",
    "OptionError",
    "Problem",
    "Report",
    "Result",
    "RuleError",
    "UnresolvedError",
    "analyze",
    "convert",
    "export",
    "fix",
    "guards",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """Import onnx only when it is needed, so that `graphfix --help` is quick."""
        if name not in __all__:
            raise AttributeError(f"module 'graphfix' has no attribute {name!r}")
        from . import api

        return getattr(api, name)

    def __dir__():
        return [*__all__, "__version__"]
