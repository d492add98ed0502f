"""Rewritten nodes against ATen's operators. A file has no overload names, so the operands choose one."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ...graph.data import Array
from ...text import gist
from ...verification.gaps import MOST_OPEN, Trial, Verdict, gap, judge
from ...verification.taps import TappedNode
from ..arrays import to_array, to_tensor
from ..comparing import default_tolerance
from ..trees import leaves, map_tensors
from .choices import Choices
from .rounding import Rounding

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
            return Findings(checked, skipped, f"{node.operator} at {node.label} {found}")
        checked += 1
    return Findings(checked, skipped, None)


def _check(
    operator: str, operands: Sequence[Any], results: Sequence[Any], tolerance: float | None
) -> str | None:
    """How the results differ from ATen's, if no overload that takes the operands gives them."""
    namespace, _, name = operator.rpartition("::")
    if namespace != "aten" or not hasattr(torch.ops.aten, name):
        raise _NotChecked("it has no ATen meaning")
    if any(
        isinstance(x, np.ndarray) and x.dtype.kind in "fc" and np.isnan(x).any() for _, x in leaves(operands)
    ):
        raise _NotChecked(_NAN)
    tensors = {i: to_tensor(x) for i, (_, x) in enumerate(leaves(list(results))) if x is not None}
    faults, failure = list[str](), "no overload takes its operands"
    for overload, arguments in _calls(getattr(torch.ops.aten, name), operands):
        try:
            verdicts = _verdicts(partial(_run, overload, arguments), tensors, tolerance)
        except Exception as error:  # Such as a singular matrix among the random inputs.
            failure = f"{_REJECTED} ({gist(error)})"
            continue
        if fault := next((verdict.fault for verdict in verdicts if verdict.fault), None):
            faults.append(fault)
        elif any(verdict.open > MOST_OPEN * verdict.size for verdict in verdicts):
            raise _NotChecked("PyTorch leaves its result open")
        else:
            return None
    if not faults:
        raise _NotChecked(failure)
    return faults[0]


def _verdicts(
    run: Callable[..., dict[int, Array]], results: Mapping[int, torch.Tensor], given: float | None
) -> list[Verdict]:
    actual, answers = {index: to_array(x) for index, x in results.items()}, [list(results.values())]

    def tolerance(index: int) -> float:
        return default_tolerance([results[index]]) if given is None else given

    def rerun(trial: Trial) -> dict[int, Array]:
        with suppress(Exception):
            return run(Rounding(answers, trial, rounds=given is None), trial.seed)
        return {}

    expected = {index: x for index, x in run().items() if index in actual}
    if any(gap(actual[index], x, tolerance(index)) for index, x in expected.items()):
        expected = {index: x for index, x in run(Choices(answers)).items() if index in actual}
    return list(judge(actual, expected, tolerance, rerun).values())


def _run(
    overload: Any, arguments: dict[str, Any], mode: Choices | None = None, seed: int = 0
) -> dict[int, Array]:
    arguments = map_tensors(torch.clone, arguments)
    formals = [formal for formal in overload._schema.arguments if formal.name in arguments]
    positional = [arguments[formal.name] for formal in formals if not formal.kwarg_only]
    named = {formal.name: arguments[formal.name] for formal in formals if formal.kwarg_only}
    with torch.random.fork_rng(devices=[]), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(seed)
        with mode or nullcontext():
            returned = overload(*positional, **named)
    if isinstance(returned, list) and not any(isinstance(item, torch.Tensor) for item in returned):
        return {0: np.asarray(returned)}
    return {
        index: to_array(x) if isinstance(x, torch.Tensor) else np.asarray(x)
        for index, (_, x) in enumerate(leaves([returned]))
        if x is not None
    }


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
