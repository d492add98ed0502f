"""The names under which tf2onnx passes a node on."""

from collections.abc import Callable
from typing import Any, TypeVar

from graphfix.language import rule

_Function = TypeVar("_Function", bound=Callable[..., Any])


def left_by_tf2onnx(*names: str) -> Callable[[_Function], _Function]:
    """It leaves such a node in the default domain, or with `--custom-ops` in one of its own."""
    return rule(*names, *(f"ai.onnx.converters.tensorflow::{name}" for name in names))
