"""Comparing each rewritten node, on the operands that it gets, with something else that computes it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..errors import RuleError
from ..graph.data import Array
from ..sessions import RunFailed
from .gaps import Trial, has_nan, judge, tolerance_of
from .meanings import Meaning, NoKernel, by_kernel
from .taps import TappedNode

NodeCheck: TypeAlias = Callable[[TappedNode, Sequence[Any], Sequence[Any], float | None], str | None]
"""From a node's operands and results and a tolerance, how the results are wrong. Raises `Unchecked`."""

NAN = "its operands hold NaN on these inputs"


class Unchecked(Exception):
    """The message says why a node cannot be compared."""


class Rejected(Unchecked):
    """Other inputs may do."""


class Findings(NamedTuple):
    checked: int
    skipped: Counter[tuple[str, str]]
    """By operator and reason."""
    wrong: str | None
    """The first node that differs, and by how much."""
    has_rejections: bool


def check_each(
    check: NodeCheck, nodes: Sequence[TappedNode], values: Mapping[str, Array], tolerance: float | None
) -> Findings:
    checked, skipped, has_rejections = 0, Counter[tuple[str, str]](), False
    for node in nodes:
        try:
            found = check(node, *node.filled(values), tolerance)
        except (Unchecked, LookupError) as reason:
            skipped[node.operator, str(reason)] += 1
            has_rejections |= isinstance(reason, Rejected)
            continue
        if found:
            return Findings(checked, skipped, f"{node.operator} at {node.label} {found}", has_rejections)
        checked += 1
    return Findings(checked, skipped, None, has_rejections)


def against_reference(
    node: TappedNode, operands: Sequence[Any], results: Sequence[Any], tolerance: float | None
) -> str | None:
    assert node.reference
    try:
        return _fault(node.reference, operands, results, tolerance)
    except RuleError as error:
        raise Rejected(str(error)) from error


def against_kernel(
    node: TappedNode, operands: Sequence[Any], results: Sequence[Any], tolerance: float | None
) -> str | None:
    assert node.call
    try:
        return _fault(by_kernel(node.call, node.constants, node.used), operands, results, tolerance)
    except NoKernel as error:
        raise Unchecked("its rule has no reference, and onnxruntime has no kernel for it") from error
    except RunFailed as error:
        raise Rejected(f"onnxruntime's kernel rejects its operands ({error})") from error


def _fault(
    meaning: Meaning, operands: Sequence[Any], results: Sequence[Any], given: float | None
) -> str | None:
    if has_nan(operands):
        raise Rejected(NAN)
    actual, expected = comparable(results), comparable(meaning(operands))
    for key, x in actual.items():
        if fault := misfit(x, expected.get(key)):
            return f"has an output {key} that {fault}"
    tolerances = {key: tolerance_of(x.dtype) if given is None else given for key, x in actual.items()}
    is_quantised = any(x.dtype.kind in "iu" and x.dtype.itemsize < 4 for x in actual.values())

    def rerun(trial: Trial) -> dict[str, Array]:
        with suppress(RuleError, RunFailed):
            if given is None or is_quantised:  # There even a scale of 1 decides on which side a tie falls.
                return comparable(meaning(trial.nudged(operands, wholes=is_quantised)))
        return {}

    verdicts = judge(actual, expected, tolerances, rerun)
    for key, verdict in verdicts.items():
        if verdict.fault:
            return verdict.fault if len(results) == 1 else f"in its output {key} {verdict.fault}"
    if any(verdict.is_mostly_open for verdict in verdicts.values()):
        raise Unchecked("most of its result hangs on a rounding")
    return None


def comparable(results: Sequence[Any], prefix: str = "") -> dict[str, Array]:
    """By position, with those in lists. A complex one gets a last axis of 2."""
    found: dict[str, Array] = {}
    for index, x in enumerate(results):
        if isinstance(x, list):
            found |= comparable(x, f"{prefix}{index}.")
        elif x is not None:
            x = np.asarray(x)
            found[f"{prefix}{index}"] = np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x
    return found


def misfit(actual: Array, expected: Array | None) -> str | None:
    """NumPy widens freely, so a 64-bit type stands for any of its kind."""
    if expected is None:
        return "is not given by its reference"
    kinds = {"b": "bool", "i": "integer", "u": "integer", "O": "text", "U": "text"}
    is_loose = expected.dtype.itemsize == 8 or expected.dtype.kind == "U"
    fits = actual.dtype == expected.dtype or (
        is_loose and kinds.get(actual.dtype.kind) == kinds.get(expected.dtype.kind)
    )
    return None if fits else f"is {actual.dtype} in place of {expected.dtype}"
