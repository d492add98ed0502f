"""Rewritten nodes against ATen's operators."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from ...graph.data import Array
from ...text import gist
from ...verification.gaps import Verdict, differ, has_nan, judge, tolerance_of
from ...verification.nodes import NAN, Findings, Rejected, Unchecked, check_each
from ...verification.taps import TappedNode
from ..arrays import to_array, to_tensor
from ..runner import repeatable
from ..trees import leaves, map_tensors
from .choices import Choices
from .rounding import rerunning

_NUMBER_KINDS = {
    "IntType": "iu",
    "SymIntType": "iu",
    "BoolType": "biu",
    "FloatType": "fiu",
    "NumberType": "bfiuc",
}


def check_nodes(
    nodes: Sequence[TappedNode], values: Mapping[str, Array], tolerance: float | None
) -> Findings:
    return check_each(against_aten, nodes, values, tolerance)


def against_aten(
    node: TappedNode, operands: Sequence[Any], results: Sequence[Any], tolerance: float | None
) -> str | None:
    """How the results differ from ATen's, if they do."""
    namespace, _, name = node.operator.rpartition("::")
    if namespace != "aten" or not hasattr(torch.ops.aten, name):
        raise Unchecked("it has no ATen meaning")
    if has_nan(x for _, x in leaves(operands)):
        raise Rejected(NAN)
    try:
        overload = getattr(getattr(torch.ops.aten, name), node.overload.name if node.overload else "default")
        run = partial(_run, overload, _bound(overload._schema, operands))
    except (AttributeError, TypeError):
        raise Unchecked("no overload takes its operands") from None
    tensors = {i: to_tensor(x) for i, (_, x) in enumerate(leaves(list(results))) if x is not None}
    try:
        verdicts = _verdicts(run, tensors, tolerance)
    except Exception as error:  # Such as a singular matrix among the random inputs.
        raise Rejected(f"PyTorch rejects its operands ({gist(error)})") from error
    fault = next((verdict.fault for verdict in verdicts if verdict.fault), None)
    if not fault and any(verdict.is_mostly_open for verdict in verdicts):
        raise Unchecked("PyTorch leaves its result open")
    return fault


def _verdicts(
    run: Callable[..., dict[int, Array]], results: Mapping[int, torch.Tensor], given: float | None
) -> list[Verdict]:
    actual, answers = {index: to_array(x) for index, x in results.items()}, [list(results.values())]
    tolerances = {index: tolerance_of(x.dtype) if given is None else given for index, x in results.items()}
    if differ(actual, expected := run(), tolerances):
        expected = run(Choices(answers))
    return list(judge(actual, expected, tolerances, rerunning(run, answers, given is None)).values())


def _run(
    overload: Any, arguments: dict[str, Any], mode: Choices | None = None, seed: int = 0
) -> dict[int, Array]:
    arguments = map_tensors(torch.clone, arguments)
    formals = [formal for formal in overload._schema.arguments if formal.name in arguments]
    positional = [arguments.pop(formal.name) for formal in formals if not formal.kwarg_only]
    with repeatable(seed), mode or nullcontext():
        returned = overload(*positional, **arguments)
    if isinstance(returned, list) and not any(isinstance(item, torch.Tensor) for item in returned):
        return {0: np.asarray(returned)}
    return {index: to_array(x) for index, (_, x) in enumerate(leaves([returned])) if x is not None}


def _bound(schema: Any, operands: Sequence[Any]) -> dict[str, Any]:
    """By name. Raises TypeError if the overload writes to an operand, or does not take these."""
    formals, rest = schema.arguments, schema.arguments[len(operands) :]
    if schema.is_mutable or len(operands) > len(formals) or not all(f.has_default_value() for f in rest):
        raise TypeError
    return {formal.name: _argument(x, formal.type) for formal, x in zip(formals, operands, strict=False)}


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
