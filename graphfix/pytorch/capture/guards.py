"""The placeholders by which a captured model demands what tracing assumed, and their rules."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, helper, numpy_helper

from ...engine.rules import BUILT_IN, Rule, RuleSet
from ...language import Tensor, check, op
from ..arrays import to_array

_DOMAIN = "graphfix"


def demand(witness: str, value: torch.Tensor, reason: str, rounding: float = 0) -> NodeProto:
    """A node by which the witness must have this value, give or take that share of it."""
    attributes: dict[str, Any] = {"reason": reason, "rounding": float(rounding)}
    attributes["value"] = numpy_helper.from_array(to_array(value))
    place = reason.partition(": ")[0]
    return helper.make_node("Frozen", [witness], [f"{witness}/demanded"], place, domain=_DOMAIN, **attributes)


def after(value: str, demands: Sequence[str], result: str) -> NodeProto:
    """A copy of the value that reads these demands, which would otherwise be dropped as unused."""
    return helper.make_node("After", [value, *demands], [result], domain=_DOMAIN)


def with_guard_rules(rules: RuleSet) -> RuleSet:
    functions: dict[str, Callable[..., object]] = {"Frozen": _frozen, "After": _after}
    own = {f"{_DOMAIN}::{name}": {"": Rule(function, BUILT_IN)} for name, function in functions.items()}
    return RuleSet(rules.rules | own, rules.patterns)


def _frozen(x: Tensor, *, value: Tensor, reason: str, rounding: float) -> bool:
    for length, traced in zip(x.shape if value.ndim else (), value.shape, strict=True):
        check(length == traced, reason)
    if value.dtype == bool:
        check(x.to(bool) == value if value.ndim else x if value else ~x.to(bool), reason)
    elif not value.is_floating:
        check(x.to(np.int64) == value.to(np.int64), reason)
    elif np.isfinite(value.numpy()).all():
        check(abs(x - value) <= abs(value) * rounding, reason)
    else:
        check((x == value) | (op.IsNaN(x) & op.IsNaN(value)), reason)
    return True


def _after(x: object, *_demands: object) -> object:
    return x
