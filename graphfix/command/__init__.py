"""The `graphfix` command."""

import gc
import io
import os
import signal
import sys
import warnings
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any

import click

import graphfix

from ..errors import GraphFixError, GraphFixWarning, OptionError, UnresolvedError
from ..files.drafts import staged
from ..graph.bounds import parse_shape
from ..progress import status_line, timed_lines
from ..report import Report
from ..text import printable
from . import summary
from .collector import seldom_collecting
from .strays import StrictCommand

_SHAPE_EXAMPLE = "img:1,3,512,512 (or img:?,3,32..2048,..2048 to leave an axis and bound two)"
_PATH = click.Path(path_type=Path, readable=False)


def _parse_shapes(_context: object, _option: object, texts: tuple[str, ...]) -> dict[str, Any]:
    shapes = {}
    for text in texts:
        name, _, listed = text.rpartition(":")
        if not name:
            raise click.BadParameter(f"{text!r} is not like {_SHAPE_EXAMPLE}")
        if name in shapes:
            raise click.BadParameter(f"{name} is pinned twice")
        try:
            shapes[name] = parse_shape(listed)
        except ValueError as error:
            raise click.BadParameter(f"{text!r} is not like {_SHAPE_EXAMPLE}: {error}") from None
    return shapes


@click.command(
    cls=StrictCommand, context_settings={"help_option_names": ["-h", "--help"]}, no_args_is_help=True
)
@click.argument("model", type=_PATH, required=False, metavar="IN.onnx")
@click.argument("output", type=click.Path(readable=False), required=False, metavar="[OUT.onnx]")
@click.option("--rules", multiple=True, metavar="FILE_OR_MODULE", help="Your own rules. Repeatable.")
@click.option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    callback=_parse_shapes,
    metavar="NAME:1,3,512,512",
    help="Pin an input's dynamic axes; ? leaves one dynamic, and 32..2048 bounds one. Repeatable.",
)
@click.option(
    "--keep", multiple=True, metavar="OP_OR_DOMAIN", help="Your runtime has these nodes. Repeatable."
)
@click.option(
    "--lower",
    multiple=True,
    metavar="OP_OR_DOMAIN",
    help="Replace this operator, or a domain such as com.microsoft, by simpler ones. Repeatable.",
)
@click.option("--opset", type=int, metavar="N", help="Move the model up to this opset, or down as far as 11.")
@click.option(
    "--target",
    metavar="NAME_OR_FILE",
    help="Keep to what this runtime takes: onnxruntime, onnxruntime-web, openvino, opencv, mnn, tract, "
    "tensorrt, tensorrt-8.6 or your own profile.",
)
@click.option(
    "--keep-unresolved", is_flag=True, help="Write the file although nodes without a rule remain; exit 1."
)
@click.option(
    "--vouch",
    multiple=True,
    metavar="NAME",
    help="What a refusal took for the exporter's damage is what the model does. Repeatable.",
)
@click.option("--strict", is_flag=True, help="A warning is a failure.")
@click.option(
    "--verify",
    is_flag=True,
    help="Compare the result with the input model, and each rule with its reference.",
)
@click.option(
    "--inputs", type=_PATH, metavar="FILE.npz", help="Inputs for --verify, in place of random ones."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    metavar="T",
    help="For --verify: the largest error, relative to the scale.",
)
@click.option("--no-fold", is_flag=True, help="Rewrite only: do not fold constants or simplify.")
@click.option("--report", "report_path", type=_PATH, metavar="FILE.json", help="Write the report as JSON.")
@click.option("--list-rules", is_flag=True, help="List the operators that have a rule, and exit.")
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
@click.option("-v", "--verbose", is_flag=True, help="Also print each stage and what was simplified.")
@click.version_option(graphfix.__version__, prog_name="graphfix", message="%(prog)s %(version)s")
def main(
    model: Path | None,
    output: str | None,
    report_path: Path | None,
    list_rules: bool,
    no_fold: bool,
    quiet: bool,
    verbose: bool,
    **options: Any,
) -> None:
    """Rewrite the placeholders in IN.onnx into standard ONNX, simplify, validate, and save as OUT.onnx.

    IN.onnx may also be a .pt2 file from torch.export.save. No code in it is run.

    Without OUT.onnx, write nothing: list what is not standard, and whether a rule covers it.

    Exits 0 if the model is (or would be) fully legal, 1 if not, and 2 on wrong usage.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have characters that the console lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    if not options["verify"] and (options["inputs"] or options["tolerance"] is not None):
        raise click.UsageError("--inputs and --tolerance go with --verify.")
    _guard(model, output, report_path, [*options["rules"], options["inputs"], options["target"]])
    try:
        if list_rules:
            click.echo(summary.rule_list(options["rules"]), sys.stdout)
            return
        if model is None:
            raise click.UsageError("Missing argument 'IN.onnx'.")
        with ExitStack() as stack:
            _stop_on_termination(stack)
            draft = report_path and _stage_report(report_path, stack)
            with timed_lines() if verbose else nullcontext() if quiet else status_line():
                report, error = _convert(model, output, fold=not no_fold, **options)
            if draft:
                draft.write_text(report.to_json(), encoding="utf-8")
    except GraphFixError as failure:
        report, error = failure.report, failure
    listing = output is None and isinstance(error, UnresolvedError)
    # Left to find the stream itself, click would send UTF-8 to a console that asks for ASCII.
    if not quiet and (error is None or listing):
        click.echo(summary.of_run(report, output, verbose), sys.stdout)
    for message in report.warnings:
        if printable(message) not in str(error):
            click.echo(f"{click.style('warning:', fg='yellow', bold=True)} {printable(message)}", sys.stderr)
    if error is not None and (quiet or not listing):
        click.echo(f"{click.style('error:', fg='red', bold=True)} {error}", sys.stderr)
    if not quiet and isinstance(error, UnresolvedError) and (skeletons := summary.skeletons(report)):
        click.echo(skeletons, sys.stdout if listing else sys.stderr)
    sys.exit(0 if report.ok else 2 if isinstance(error, OptionError) else 1)


def _stage_report(path: Path, stack: ExitStack) -> Path:
    """This comes first, so that a bad path fails before the work."""
    from ..files.overwriting import check_report

    check_report(path)
    return stack.enter_context(staged(path))


def _stop_on_termination(stack: ExitStack) -> None:
    """As on Ctrl-C, so that drafts are cleared away."""
    with suppress(ValueError):  # Only the main thread may ask for that.
        usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, usual)


def _guard(model: Path | None, output: str | None, report: Path | None, others: list[Any]) -> None:
    """No file that is written may be one that is read."""
    sources = [os.path.realpath(name) for name in others if name]
    if output and os.path.realpath(output) in sources:
        raise click.UsageError("OUT.onnx would overwrite a rule file, a profile or the inputs.")
    if report and model:
        from ..files.neighbours import uses

        models = [model, output, f"{output}.data", f"{output}_data"] if output else [model]
        sources += [os.path.realpath(str(name)) for name in models]
        if os.path.realpath(report) in sources or (os.path.lexists(report) and uses(model, report.name)):
            raise click.UsageError(
                "--report would overwrite a model, its weights, a rule file, a profile or the inputs. "
                "Give it another file."
            )


def _convert(model: Path, output: str | None, **options: Any) -> tuple[Report, GraphFixError | None]:
    with warnings.catch_warnings(action="ignore", category=GraphFixWarning), seldom_collecting():
        from ..api import report_on

        gc.freeze()  # The imports are never garbage.
        try:
            return report_on(model, output, **options), None
        except GraphFixError as error:
            return error.report, error
        finally:
            gc.freeze()  # Or Python would sift through the whole graph on its way out.
