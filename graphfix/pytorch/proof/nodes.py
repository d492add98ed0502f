"""Rewritten nodes against ATen's operators. A file has no overload names, so the operands choose one."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ...graph.data import Array
from ...probing.taps import TappedNode
from ...text import gist
from ..arrays import to_array, to_tensor
from ..comparing import Gap, default_tolerance, gap, is_open
from ..trees import leaves, map_tensors
from .noise import Noise

_REJECTED = "PyTorch rejects its operands"
_NAN = "its operands hold NaN on these inputs"
_NUMBER_KINDS = {
    "IntType": "iu",
    "SymIntType": "iu",
    "BoolType": "biu",
    "FloatType": "fiu",
    "NumberType": "bfiuc",
}


class _NotChecked(Exception):
    """The message says why a node cannot be compared."""


class Findings(NamedTuple):
    checked: int
    skipped: Counter[tuple[str, str]]
    """By operator and reason."""
    wrong: str | None
    """The first node that differs, and by how much."""

    @property
    def has_rejections(self) -> bool:
        return any(reason.startswith((_REJECTED, _NAN)) for _, reason in self.skipped)


def check_nodes(
    nodes: Sequence[TappedNode], values: Mapping[str, Array], tolerance: float | None
) -> Findings:
    checked, skipped = 0, Counter[tuple[str, str]]()
    for node in nodes:
        try:
            found = _check(node.operator, *node.filled(values), tolerance)
        except (_NotChecked, LookupError) as reason:
            skipped[node.operator, str(reason)] += 1
            continue
        if found:
            return Findings(checked, skipped, f"{node.operator} at {node.label} {found.text}")
        checked += 1
    return Findings(checked, skipped, None)


def _check(
    operator: str, operands: Sequence[Any], results: Sequence[Any], tolerance: float | None
) -> Gap | None:
    """The gap between the results and ATen's, if no overload that takes the operands gives them."""
    namespace, _, name = operator.rpartition("::")
    if namespace != "aten" or not hasattr(torch.ops.aten, name):
        raise _NotChecked("it has no ATen meaning")
    if any(
        isinstance(x, np.ndarray) and x.dtype.kind in "fc" and np.isnan(x).any() for _, x in leaves(operands)
    ):
        raise _NotChecked(_NAN)
    actual = [None if x is None else to_array(to_tensor(x)) for _, x in leaves(list(results))]
    gaps, failure = list[Gap](), "no overload takes its operands"
    for overload, arguments in _calls(getattr(torch.ops.aten, name), operands):
        try:
            expected = _run(overload, arguments)
        except Exception as error:  # Such as a singular matrix among the random inputs.
            failure = f"{_REJECTED} ({gist(error)})"
            continue
        for index, (mine, theirs) in enumerate(zip(actual, expected, strict=False)):
            if mine is not None and theirs is not None and (found := output_gap(mine, theirs, tolerance)):
                rerun = partial(_rerun, overload, arguments, index, tolerance is None)
                if is_open(found, theirs, _tolerance(theirs, tolerance), rerun):
                    raise _NotChecked("its result is random, or PyTorch leaves it open")
                gaps.append(found)
                break
        else:
            return None
    if not gaps:
        raise _NotChecked(failure)
    return gaps[0]


def output_gap(actual: Array, expected: Array, tolerance: float | None) -> Gap:
    return gap(actual, expected, _tolerance(actual, tolerance))


def _tolerance(like: Array, given: float | None) -> float:
    return default_tolerance([to_tensor(like.reshape(-1)[:0])]) if given is None else given


def _run(overload: Any, arguments: dict[str, Any], noise: Noise | None = None) -> list[Array | None]:
    arguments = map_tensors(noise.rounded if noise else torch.clone, arguments)
    formals = [formal for formal in overload._schema.arguments if formal.name in arguments]
    positional = [arguments[formal.name] for formal in formals if not formal.kwarg_only]
    named = {formal.name: arguments[formal.name] for formal in formals if formal.kwarg_only}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), noise or nullcontext():
        returned = overload(*positional, **named)
    if isinstance(returned, list) and not any(isinstance(item, torch.Tensor) for item in returned):
        return [np.asarray(returned)]
    return [
        to_array(x) if isinstance(x, torch.Tensor) else None if x is None else np.asarray(x)
        for _, x in leaves([returned])
    ]


def _rerun(overload: Any, arguments: dict[str, Any], index: int, rounds: bool, seed: int) -> Array | None:
    with suppress(Exception):
        return _run(overload, arguments, Noise(seed, rounds))[index]
    return None


def _calls(packet: Any, operands: Sequence[Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each overload that writes nothing and takes these operands. Those with most numbers come first."""
    overloads = [getattr(packet, name) for name in packet.overloads()]
    for overload in sorted(
        overloads, key=lambda o: (len(o._schema.arguments) != len(operands), str(o._schema).count("Tensor"))
    ):
        formals = overload._schema.arguments
        if not overload._schema.is_mutable and len(formals) >= len(operands):
            with suppress(TypeError):
                given = {
                    formal.name: _argument(x, formal.type)
                    for formal, x in zip(formals, operands, strict=False)
                }
                if all(formal.name in given or formal.has_default_value() for formal in formals):
                    yield overload, given


def _argument(x: Any, formal: Any) -> Any:
    kind = formal.kind()
    if kind == "OptionalType":
        return None if x is None else _argument(x, formal.getElementType())
    if kind == "ListType" and x is not None:
        items = x if isinstance(x, list) else [np.asarray(item) for item in np.atleast_1d(x)]
        if isinstance(x, list) or (x.ndim < 2 and "Tensor" not in str(formal)):
            return [_argument(item, formal.getElementType()) for item in items]
    if kind == "TensorType" and isinstance(x, np.ndarray) and x.dtype != object:
        return to_tensor(x)
    if isinstance(x, np.ndarray) and x.size == 1:
        if x.dtype.kind in _NUMBER_KINDS.get(kind, "") and (x.ndim == 0 or kind != "NumberType"):
            return bool(x) if kind == "BoolType" else x.item()
        if x.dtype == object and kind in ("StringType", "DeviceObjType"):
            return str(x.item()) if kind == "StringType" else torch.device("cpu")
    raise TypeError
