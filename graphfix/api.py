"""`convert`, the two shorthands for it, `export` and `guards`."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack, overload

import onnx

from . import pipeline
from .diagnostics import Diagnostics
from .engine.packs import RuleSource, load_rules
from .engine.rules import canonical, is_surgeon_graph
from .errors import GraphFixError, GraphFixWarning, UnresolvedError
from .files.forms import is_zip
from .files.overwriting import check_output
from .frontends.onnx import ModelSource
from .frontends.program.translation import DEFAULT_OPSET
from .frontends.pt2 import SavedProgram
from .frontends.torchscript import TorchScriptExport
from .passes.context import Context, Fetch, Frontend, Pass, Settings
from .passes.domain import state_domain
from .passes.read import read
from .passes.targeting import check_lowered, check_options
from .progress import status_line
from .pytorch import why_unusable
from .report import Report
from .standard.target import TargetOptions
from .targets import load_profile
from .text import printable
from .verification.feeds import InputSource, read_inputs
from .verify import unverified, verify
from .wording import Wording, for_command, for_python, reworded

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs
    from torch.export import ExportedProgram
    from torch.onnx import ONNXProgram

Source: TypeAlias = "ModelSource | ONNXProgram | gs.Graph"

_log = logging.getLogger("graphfix")


class CommonOptions(TypedDict, total=False):
    rules: RuleSource | Iterable[RuleSource] | None
    """Files, modules or functions with the user's rules. They win over installed ones."""
    input_shapes: Mapping[str, Sequence[int | range | None]] | None
    """Sizes for dynamic axes, by input name. A `range` bounds an axis, and None leaves it as it is."""
    keep: str | Iterable[str] | None
    """Operators or domains that the user's runtime has a plugin for."""
    lower: str | Iterable[str] | None
    """Operators, or whole domains such as "com.microsoft", to replace by simpler standard ones."""
    target: str | os.PathLike[str] | None
    """The runtime that is to run the model: the name of a built-in profile, or the path of one."""
    keep_unresolved: bool
    """Give a model although nodes without a rule remain."""
    vouch: str | Iterable[str] | None
    """What a refusal or a guard takes for a fault, but is meant. Its message gives the name."""
    strict: bool
    """A warning is a failure."""
    fold: bool
    """False skips simplification."""


class Options(CommonOptions, total=False):
    """The keywords of `fix`, `convert` and `analyze`."""

    opset: int | None
    """Move the model to this opset, and to the IR version that goes with it."""
    verify: bool
    """Compare the result with the input model, and each rewritten node with PyTorch's operator."""
    inputs: InputSource | None
    """For `verify`: arrays by input name, or an .npz file of them. Any others are random."""
    tolerance: float | None
    """For `verify`: the largest difference over the largest magnitude."""


class Result:
    """What `convert` gives: the `model` and the `report`."""

    def __init__(self, fetch: Fetch, report: Report) -> None:
        self._fetch, self.report = fetch, report

    @cached_property
    def model(self) -> onnx.ModelProto:
        """With all its weights. If those were saved in a file of their own, they are read on first use."""
        return self._fetch()


def convert(
    model: Source, output: str | os.PathLike[str] | None = None, **options: Unpack[Options]
) -> Result:
    """Rewrite, simplify and validate a model, and save it if given an `output`.

    Raises `GraphFixError`, and then leaves `output` as it was. `model` is never changed.
    """
    return _convert(model, output, options)


@overload
def fix(
    model: "onnx.ModelProto | ONNXProgram | str | Path", **options: Unpack[Options]
) -> onnx.ModelProto: ...
@overload
def fix(model: "gs.Graph", **options: Unpack[Options]) -> "gs.Graph": ...
@overload  # Last, since a gs.Graph has any method as far as a type checker knows.
def fix(model: os.PathLike[str], **options: Unpack[Options]) -> onnx.ModelProto: ...
def fix(model: Source, **options: Unpack[Options]) -> "onnx.ModelProto | gs.Graph":
    """A new, standard model or graph that computes the same. Raises `GraphFixError` if there is none."""
    fixed = _convert(model, None, options).model
    if not is_surgeon_graph(type(model)):
        return fixed
    from .frontends.graphsurgeon import to_graph

    return to_graph(fixed)


def analyze(model: Source, **options: Unpack[Options]) -> Report:
    """The report that `convert` would give. Unresolved nodes are listed in it rather than raised."""
    try:
        return _convert(model, None, options, returns_model=False).report
    except UnresolvedError as error:
        return error.report


def guards(model: ModelSource) -> list[str]:
    """What a model that graphfix wrote demands of its inputs: each guard's condition, reason and place."""

    def run(diagnostics: Diagnostics) -> Fetch:
        settings = _settings({}, None, None)
        with Context.open(_frontend(model, settings), settings, diagnostics) as context:
            context.run(read, state_domain)
        return onnx.ModelProto

    return _reporting(run, for_python, stacklevel=3).report.domain


def export(
    model: "Callable[..., Any] | ExportedProgram",
    args: Any = (),
    path: str | os.PathLike[str] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    opset: int | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    dynamic_shapes: Any = None,
    verify: bool = True,
    examples: Iterable[Any] = (),
    tolerance: float | None = None,
    **options: Unpack[CommonOptions],
) -> onnx.ModelProto:
    """A PyTorch module, function or TorchScript module as a standard ONNX model, saved if given a `path`.

    An `ExportedProgram`, or its `module()`, needs no `args`: the path may come in their place.
    `dynamic_shapes` is as for torch.export. Its bounds and relations become guards.
    The default `opset` is 17, or the nearest that the `target` takes.
    `args` is a tuple that may end in a dict of keywords, or a lone argument. The result is compared with
    PyTorch on it, on `examples`, on random floats, at another size and on each side of each branch.
    Raises `GraphFixError`, and then leaves `path` as it was. `model` is never changed.
    """
    if path is None and isinstance(args, str | os.PathLike) and _is_program(model):
        args, path = (), args
    _check_call(export, CommonOptions, options, path, tolerance)
    if not callable(model):
        hint = "; `graphfix.convert` takes a file" if isinstance(model, str | os.PathLike) else ""
        raise TypeError(
            f"`model` must be a module, a function or a program, not {type(model).__name__}{hint}"
        )
    if not isinstance(examples, list | tuple | Iterator):
        raise TypeError(
            f"`examples` must be a list, each item spelt as `args` is, not {type(examples).__name__}"
        )

    @status_line()
    def run(diagnostics: Diagnostics) -> Fetch:
        if path is not None:
            check_output(path)
        if why := why_unusable():
            raise GraphFixError(f"graphfix.export cannot run, as {why}")
        from .pytorch import exporting, programs

        settings = _settings(options, opset, path)
        check_lowered(settings.target.lower, settings.rules)
        request = exporting.Request(
            model=model,
            args=args,
            kwargs=kwargs,
            opset=settings.target.opset_for(DEFAULT_OPSET),
            input_names=input_names,
            output_names=output_names,
            dynamic_axes=dynamic_axes or {},
            dynamic_shapes=dynamic_shapes,
            verify=verify,
            examples=list(examples),
            tolerance=tolerance,
        )
        return (programs.run if _is_program(model) else exporting.run)(request, settings, diagnostics)

    result = _reporting(run, for_python, stacklevel=3)
    for guard in result.report.domain:
        _log.info("the model only %s", printable(guard))
    return result.model


def report_on(
    source: ModelSource, output: str | os.PathLike[str] | None, **options: Unpack[Options]
) -> Report:
    """`convert` for the command, which has no use for the model in memory."""
    return _convert(source, output, options, returns_model=False, wording=for_command).report


def _convert(
    source: Source,
    output: str | os.PathLike[str] | None,
    options: Options,
    returns_model: bool = True,
    wording: Wording = for_python,
) -> Result:
    _check_call(convert, Options, options, output, tolerance := options.get("tolerance"))
    if not options.get("verify") and (options.get("inputs") is not None or tolerance is not None):
        raise TypeError("`inputs` and `tolerance` have no effect without `verify=True`")

    def run(diagnostics: Diagnostics) -> Fetch:
        if output is not None:
            check_output(output, Path(source) if isinstance(source, str | os.PathLike) else None)
        settings = replace(_settings(options, options.get("opset"), output), returns_model=returns_model)
        check: Pass = unverified
        if options.get("verify"):
            check = partial(verify, given=read_inputs(options.get("inputs")), tolerance=tolerance)
        return pipeline.run(_frontend(source, settings), check, settings, diagnostics)

    return _reporting(run, wording, stacklevel=4)


def _frontend(source: Any, settings: Settings) -> Frontend:
    """A file is told by its contents. Any ONNX model or graph may have come from the TorchScript exporter."""
    if isinstance(source, str | os.PathLike) and is_zip(Path(source)):
        return SavedProgram(Path(source), settings.target)
    if isinstance(source, getattr(sys.modules.get("torch.onnx"), "ONNXProgram", ())):
        from .pytorch.dynamo import DynamoExport

        return DynamoExport(source)
    if is_surgeon_graph(type(source)):
        from .frontends.graphsurgeon import to_model

        source = to_model(source)
    return TorchScriptExport(source)


def _is_program(model: object) -> bool:
    """Whether it is an `ExportedProgram` or its `module()`, told without importing PyTorch."""
    return hasattr(model, "range_constraints") and hasattr(model, "graph")


def _check_call(
    function: Callable[..., Any],
    known: type,
    options: Mapping[str, Any],
    path: object,
    tolerance: float | None,
) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        names = [*(function.__kwdefaults__ or ()), *known.__annotations__]
        raise TypeError(f"there is no option {min(unknown)!r}; the options are {', '.join(names)}")
    if path is not None and not isinstance(path, str | os.PathLike):
        raise TypeError(f"the output must be a path, not {type(path).__name__}")
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"`tolerance` must not be negative, but is {tolerance}")


def _reporting(run: Callable[[Diagnostics], Fetch], wording: Wording, stacklevel: int) -> Result:
    """Any failure becomes a `GraphFixError` with the report so far, and each warning is raised."""
    diagnostics = Diagnostics()
    try:
        fetch = run(diagnostics)
    except Exception as cause:
        error = cause if isinstance(cause, GraphFixError) else _unexpected(cause)
        error.report = reworded(diagnostics.report(error), wording)
        error.args = (error.report.error,)
        for problem in error.report.problems[:1] if isinstance(error, UnresolvedError) else ():
            if problem.skeleton:
                error.add_note(
                    f"Each of its `report.problems` has a `skeleton` to start from:\n\n{problem.skeleton}"
                )
        if error is cause:
            raise
        raise error from cause
    report = reworded(diagnostics.report(), wording)
    for message in report.warnings:
        warnings.warn(printable(message), GraphFixWarning, stacklevel=stacklevel)
    logged = {"domain": report.domain, "checked": report.checked, "not checked": report.not_checked}
    for verb, items in ({"decomposed": list(report.decomposed)} | logged).items():
        for item in items:
            _log.debug("%s: %s", verb, printable(item))
    return Result(fetch, report)


def _settings(options: CommonOptions, opset: int | None, output: str | os.PathLike[str] | None) -> Settings:
    sources, target = options.get("rules") or (), options.get("target")
    rules = load_rules(
        sources if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
    )
    wanted = TargetOptions(
        keep=_names(options.get("keep")),
        lower=frozenset(map(canonical, _names(options.get("lower")))),
        overridden=rules.overridden,
        opset=opset,
        profile=None if target is None else load_profile(target),
    )
    check_options(wanted)
    return Settings(
        rules=rules,
        input_shapes=options.get("input_shapes") or {},
        target=wanted,
        output=output,
        keep_unresolved=options.get("keep_unresolved", False),
        strict=options.get("strict", False),
        fold=options.get("fold", True),
        vouch=_names(options.get("vouch")),
    )


def _names(given: str | Iterable[str] | None) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given or ())


def _unexpected(cause: Exception) -> GraphFixError:
    if isinstance(cause, MemoryError):
        return GraphFixError(
            "graphfix ran out of memory; nothing was written\n"
            "From one file to another, and with --no-fold, it needs the least."
        )
    return GraphFixError(
        f"graphfix could not process this model ({type(cause).__name__}: {cause}); nothing was written\n"
        "Either the model is damaged, which onnx.checker may confirm, "
        "or this is a bug in graphfix: please report it."
    )
