"""The `ATen` nodes of PyTorch 1.x.

Their constant arguments are attributes, which the inputs leave no place for, and a list of tensors may be
spread among the inputs. With everything back in its place, they are placeholders like any other.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ...aten import Formal, Overload, overloads
from ...diagnostics import Rewritten
from ...engine.binding import Argument
from ...errors import Refusal, RuleError
from ...graph.data import Data
from ...graph.ir import Node
from ...language import Complex, Tensor, tensor
from ...passes.legalise.driver import Legaliser
from ...passes.problems import Rejection
from ...tensors.tensor import aval_of
from .overloads import arguments_of, distance


def rewrite_early(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Sequence[Argument] | None:
    """A rule under a bare name gets the node as it is written."""
    if node.call.op != "ATen" or walk.why_illegal(node, operands) is None:
        return None
    attributes = arguments_of(node, operands).attributes
    readings = [
        (overload, placed)
        for overload in overloads(node.operator).values()
        if (placed := _placed(overload, operands, attributes)) is not None
    ]
    if not readings:
        return None
    overload, placed = min(readings, key=lambda reading: distance(*reading))
    rule = walk.rules.rules.get(node.operator, {}).get(overload.name)
    if rule is None or not (attributes or any(a is not b for a, b in zip(operands, placed, strict=False))):
        return None
    modern = copy(node)
    modern.call = node.call._replace(
        attrs={"overload_name": helper.make_attribute("overload_name", overload.name)}
    )
    try:
        results = walk.apply(rule, modern, arguments_of(modern, placed), walk.unread(node))
    except Refusal as refusal:
        raise Rejection("refused", rule.explain(refusal)) from refusal
    except RuleError as error:
        raise Rejection("failed", str(error)) from error
    walk.events.append(Rewritten(node.operator))
    return results


def _placed(
    overload: Overload, operands: Sequence[Argument], named: Mapping[str, Any]
) -> list[Argument] | None:
    """An operand for each of the overload's arguments, as far as there are any. None if they misfit."""
    if not named.keys() <= {formal.name for formal in overload.formals}:
        return None
    rest, placed = list(operands), list[Argument]()
    spare = len(operands) + len(named) - len(overload.formals)
    for formal in overload.formals:
        if formal.name in named:
            placed.append(_operand(named[formal.name], formal))
        elif rest and formal.type in ("Tensor[]", "Tensor?[]") and _is_item(rest[0]):
            count = max(spare, 0) + 1
            placed.append(rest[:count])
            del rest[:count]
        else:
            placed += [rest.pop(0) if rest else None]
    while len(placed) > len(operands) and placed[-1] is None:
        placed.pop()
    return None if any(x is not None for x in rest) else placed


def _is_item(x: Argument) -> bool:
    is_plain = isinstance(x, Tensor) and aval_of(x).dtype and aval_of(x).container is None
    return bool(is_plain) or x is None or isinstance(x, Complex)


def _operand(value: Any, formal: Formal) -> Argument:
    """As the exporter writes a Python value."""
    if isinstance(value, TensorProto | Data):
        value = (value if isinstance(value, Data) else Data(value)).array()
        if value.dtype.kind not in "cO":
            return tensor(value)
    if not all(
        isinstance(item, int | float | str) for item in (value if isinstance(value, list) else [value])
    ):
        raise Rejection("refused", f"its attribute {formal.name!r} is no argument of ATen's")
    is_flag = formal.type.startswith("bool") and isinstance(value, int)
    return tensor(np.array(value, bool if is_flag else np.int64 if value == [] else None))
