"""`--verify`: each rewritten node against PyTorch's own operator, on the inputs that it really gets."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from .errors import GraphFixError, MismatchError
from .graph.data import Array
from .pipeline import Settings
from .probing.feeds import InputSource, feeds, read_inputs
from .probing.runtime import RunFailed, runner
from .probing.taps import Tapped, tapped
from .pytorch import HOW_TO_INSTALL, pytorch_is_installed
from .report import Report
from .stages.load import ModelSource
from .stages.validate import SESSION
from .text import count, dimensions

_FROZEN = (
    "what tracing froze (branches, loop counts, sizes), which no file shows; graphfix.export checks that"
)


def verifier(
    source: ModelSource, settings: Settings, inputs: InputSource | None, tolerance: float | None
) -> Callable[[Path, Report], None]:
    given = read_inputs(inputs)

    def verify(draft: Path, report: Report) -> None:
        if SESSION not in report.checked:
            _give_up("onnxruntime cannot run this model", report)
        elif not report.rewritten:
            report.not_checked.append("the numbers, as no node was rewritten")
        elif not pytorch_is_installed():
            _give_up(f"PyTorch is not installed. {HOW_TO_INSTALL}", report)
        else:
            _compare(tapped(source, settings), draft, given, tolerance, report)
        report.not_checked.append(_FROZEN)

    return verify


def _give_up(reason: str, report: Report) -> None:
    report.not_checked.append(f"the numbers of {', '.join(report.rewritten) or 'the model'}")
    report.warnings.append(f"nothing was verified, as {reason}")


def _compare(
    probe: Tapped, draft: Path, given: Mapping[str, Array], tolerance: float | None, report: Report
) -> None:
    """On further guesses at the sizes too, as long as PyTorch rejects some operands."""
    from .pytorch.proof.nodes import check_nodes, output_gap

    trials = []
    for feed, values in _runs(probe, given):
        shapes = ", ".join(f"{name}: {dimensions(x.shape)}" for name, x in feed.items()) or "no inputs"
        if (findings := check_nodes(probe.nodes, values, tolerance)).wrong:
            raise _mismatch(findings.wrong, shapes)
        for name, result in ({} if probe.is_random else runner(draft)(feed)).items():
            if found := output_gap(result, values[name], tolerance):
                raise _mismatch(f"simplifying changed the output {name!r}, which {found.text}", shapes)
        trials.append((findings, shapes))
        if not findings.has_rejections:
            break
    best, shapes = max(trials, key=lambda trial: trial[0].checked)
    if best.checked:
        report.checked.append(f"{count(best.checked, 'rewritten node')} against PyTorch, on {shapes}")
    report.not_checked += [f"{operator} ×{n}: {reason}" for (operator, reason), n in best.skipped.items()]


def _runs(probe: Tapped, given: Mapping[str, Array]) -> Iterator[tuple[dict[str, Array], dict[str, Array]]]:
    """Each set of inputs that the model takes, with the tapped values. There is at least one."""
    run, failures, ran = probe.runner(), [], False
    for feed in feeds(probe.graph, given):
        try:
            values, ran = run(feed), True
        except RunFailed as error:
            failures.append(error)
        else:
            yield feed, values
    if not ran:
        raise GraphFixError(
            f"the model fails in onnxruntime on the inputs for --verify; nothing was written\n  {failures[0]}"
            "\nGive inputs that it takes with --inputs FILE.npz, or their sizes with --input-shape."
        )


def _mismatch(problem: str, shapes: str) -> MismatchError:
    return MismatchError(
        f"the result does not match PyTorch; nothing was written\n  {problem}\n  on {shapes}\n"
        "If that is only rounding, raise --tolerance. Otherwise check any rule of yours, or report this."
    )
