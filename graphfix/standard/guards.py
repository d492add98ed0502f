"""How a guard stands in a file. ONNX has no assertion, so it is a `Reshape` that is impossible on failure.

    zero = Reshape([[0]], Where(condition, [1, 1], [2, 2]))

Every output of its graph has that zero subtracted, so no runtime can skip it. The node's name is its text.
"""

from __future__ import annotations

import re

from ..graph.ir import Node
from ..graph.sizes import Size

GUARD = "graphfix::guard"
"""The `Node.operator` of such a Reshape, by which no pattern takes it for an ordinary one."""
PASSING, FAILING = [1, 1], [2, 2]
"""OpenVINO ignores the shape of a 1-D result, and OpenCV forgives one that starts with 1."""
RAISES = "the model raises otherwise"
"""The reason for a guard that turns away nothing that the source takes."""

_TEXT = re.compile(r"guard: (holds for .*\))")


def guard_name(domain: str, reason: str) -> str:
    return f"guard: holds for {domain} ({reason})"


def guard_text(name: str) -> str | None:
    """What a guard of this name states. The writer may have numbered the name."""
    return found[1] if (found := _TEXT.match(name)) else None


def is_guard(node: Node) -> bool:
    """For a runtime that takes no such Reshape, it is a ScatterND at the place that the shape names."""
    arity = {"Reshape": 2, "ScatterND": 3}.get(node.operator)
    return len(node.call.inputs) == arity and guard_text(node.name) is not None


def condition_of(node: Node) -> Size | None:
    """What the node makes sure of, if it is a guard on sizes."""
    choice = node.call.inputs[1].producer if node.operator == GUARD else None
    if choice is None or choice.operator != "Where":
        return None
    test, *sides = (value.aval for value in choice.call.inputs)
    shapes = [side.data and side.data.array().tolist() for side in sides]
    if test.condition is None or FAILING not in shapes:
        return None
    return test.condition if shapes[1] == FAILING else 1 - test.condition


def failed_guard(error: str) -> str | None:
    """The text of the guard that onnxruntime's error is about, if it is about one."""
    found = re.search(r"(?:Reshape|ScatterND) node\. Name:'(.*?)' Status", error)
    return found and guard_text(found[1])
