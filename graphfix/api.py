"""`convert`, and the two shorthands for it."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

import onnx

from . import pipeline
from .engine.packs import RuleSource, load_rules
from .errors import GraphFixError, GraphFixWarning, UnresolvedError
from .report import Report
from .stages.load import ModelSource
from .text import printable


class Options(TypedDict, total=False):
    """The keywords of `fix`, `convert` and `analyze`."""

    rules: RuleSource | Iterable[RuleSource] | None
    """Files, modules or functions with the user's rules. They win over installed ones."""
    input_shapes: Mapping[str, Sequence[int | None]] | None
    """Sizes for dynamic axes, by input name. None leaves an axis dynamic."""
    keep: str | Iterable[str] | None
    """Operators or domains that the user's runtime has a plugin for."""
    keep_unresolved: bool
    """Give a model although nodes without a rule remain."""
    strict: bool
    """A warning is a failure."""
    fold: bool
    """False skips simplification."""


@dataclass(frozen=True, kw_only=True)
class Result:
    model: onnx.ModelProto
    report: Report


def convert(
    model: ModelSource, output: str | os.PathLike[str] | None = None, **options: Unpack[Options]
) -> Result:
    """Rewrite, simplify and validate a model, and save it if given an `output`.

    Raises `GraphFixError`, and then leaves `output` as it was. `model` is never changed.
    """
    return _convert(model, output, options)


def fix(model: ModelSource, **options: Unpack[Options]) -> onnx.ModelProto:
    """A new, standard model that computes the same. Raises `GraphFixError` if there is none."""
    return _convert(model, None, options).model


def analyze(model: ModelSource, **options: Unpack[Options]) -> Report:
    """The report that `convert` would give. Unresolved nodes are listed in it rather than raised."""
    try:
        return _convert(model, None, options).report
    except UnresolvedError as error:
        return error.report


def _convert(source: ModelSource, output: str | os.PathLike[str] | None, options: Options) -> Result:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"there is no option {min(unknown)!r}; the options are {', '.join(Options.__annotations__)}"
        )
    if output is not None and not isinstance(output, str | os.PathLike):
        raise TypeError(f"`output` must be a path, not {type(output).__name__}")
    report = Report()
    try:
        model = pipeline.run(source, output, _settings(options), report)
    except Exception as cause:
        error = cause if isinstance(cause, GraphFixError) else _unexpected(cause)
        error.report, report.error = report, str(error)
        if error is cause:
            raise
        raise error from cause
    for message in report.warnings:
        warnings.warn(printable(message), GraphFixWarning, stacklevel=3)
    return Result(model=model, report=report)


def _settings(options: Options) -> pipeline.Settings:
    rules, keep = options.get("rules") or (), options.get("keep") or ()
    return pipeline.Settings(
        rules=load_rules(rules if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]),
        input_shapes=options.get("input_shapes") or {},
        keep=frozenset([keep] if isinstance(keep, str) else keep),
        keep_unresolved=options.get("keep_unresolved", False),
        strict=options.get("strict", False),
        fold=options.get("fold", True),
    )


def _unexpected(cause: Exception) -> GraphFixError:
    return GraphFixError(
        f"graphfix could not process this model ({type(cause).__name__}: {cause}); nothing was written\n"
        "Either the model is damaged, which onnx.checker may confirm, "
        "or this is a bug in graphfix: please report it."
    )
