"""The names that a plugin goes by. TensorRT ignores a node's domain, so each exporter has chosen its own."""

from typing import Literal, TypeAlias

FirstVersion: TypeAlias = Literal["1", 1]
TwoVersions: TypeAlias = Literal["1", "2", 1, 2]
ThreeVersions: TypeAlias = Literal["1", "2", "3", 1, 2, 3]
"""A `plugin_version`. The later ones differ only in their C++ interface."""


def tensorrt(name: str) -> list[str]:
    return [name, *(f"{domain}::{name}" for domain in ("TRT", "trt", "trt.plugins"))]


def openmmlab(name: str) -> list[str]:
    return [f"{domain}::{name}" for domain in ("mmdeploy", "mmcv")]
