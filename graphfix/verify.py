"""`--verify`: the result against the input model, and each rewritten node against PyTorch's own operator."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from .diagnostics import Checked, Diagnostics, Guarded, NotChecked, Warned
from .errors import GraphFixError, MismatchError
from .graph.data import Array
from .passes.context import Context
from .pytorch import why_unusable
from .sessions import RunFailed
from .text import count
from .verification.feeds import Feed, Feeds
from .verification.gaps import Tally, has_nan
from .verification.lengths import UNEVEN, USUAL
from .verification.references import INPUT, Reference, references
from .verification.runtime import OutsideDomain, Runner, result_runner
from .verification.taps import Tapped, tapped

if TYPE_CHECKING:
    from .pytorch.verification.nodes import Findings

_MODEST = 2**22
"""So many elements are never too many for a second size."""
_TOO_OPEN = (
    "too little is left to compare; nothing was written\n  {} hang on a rounding\n"
    "Give real inputs with --inputs FILE.npz, or leave out --verify."
)


def unverified(context: Context) -> None:
    context.diagnostics.append(NotChecked("the numbers; --verify compares them"))


def verify(context: Context, given: Mapping[str, Array], tolerance: float | None) -> None:
    context.announce("verifying")
    found = context.diagnostics
    if context.is_runnable:
        _verify(context, given, tolerance)
    else:
        found.append(NotChecked(f"the numbers of {_rewritten(found) or 'the model'}"))
        found.append(Warned("nothing was verified, as onnxruntime cannot run this model"))
    found.append(NotChecked(context.frontend.unverifiable))


def _verify(context: Context, given: Mapping[str, Array], tolerance: float | None) -> None:
    probe, result, found = tapped(context), result_runner(context), context.diagnostics
    feeds, failures = Feeds(probe.context.graph, given, found.of(Guarded)), list[RunFailed]()
    for reference in references(context):
        outputs = _Outputs(result, reference, tolerance, failures)
        if (base := outputs.first_of(feeds.at(USUAL))) is not None:
            break
    else:
        guard = next((error for error in failures if isinstance(error, OutsideDomain)), None)
        cause = f"it only {guard}" if guard else failures[0] if failures else "it cannot be opened"
        raise GraphFixError(
            f"the model fails in onnxruntime on the inputs for --verify; nothing was written\n  {cause}\n"
            "Give inputs that it takes with --inputs FILE.npz, or their sizes with --input-shape."
        )
    most = max(_MODEST, 4 * base.size)
    others = (feed for feed in feeds.at(UNEVEN + USUAL) if str(feed) != str(base) and feed.size <= most)
    if feeds.axes.places and outputs.first_of(others) is None:
        found.append(NotChecked("a second size, as the model takes none that was tried"))
    for feed in feeds.edges(base):
        outputs.first_of([feed])
    found += (
        NotChecked(f"{share}, which hang on a rounding") for share in outputs.tally.open_shares(_TOO_OPEN)
    )
    found.append(Checked(f"against {reference.name}, on {_described(outputs.compared)}"))
    if reference.name != INPUT:
        _check_nodes(probe, outputs.compared, feeds, tolerance, found)


@dataclass
class _Outputs:
    """The result's outputs against a reference's."""

    result: Runner
    reference: Reference
    tolerance: float | None
    failures: list[RunFailed]
    compared: list[Feed] = field(default_factory=list)
    tried: set[Hashable] = field(default_factory=set)
    tally: Tally = field(default_factory=Tally)

    def first_of(self, feeds: Iterable[Feed]) -> Feed | None:
        """Compare on each until both take one. If that gives NaN, others of its sizes are tried too."""
        with_nan: Feed | None = None
        for feed in feeds:
            if with_nan and feed.lengths != with_nan.lengths:
                break
            if feed.key not in self.tried:
                self.tried.add(feed.key)
                try:
                    if not has_nan(self._compare(feed)):
                        return feed
                    with_nan = with_nan or feed
                except RunFailed as error:
                    self.failures.append(error)
        return with_nan

    def _compare(self, feed: Feed) -> Iterable[Array]:
        """Returns the reference's outputs. Raises `RunFailed` if the inputs are not the model's."""
        expected, name = self.reference.run(feed.arrays), self.reference.name
        try:
            actual = self.result(feed.arrays)
        except OutsideDomain:
            raise
        except RunFailed as error:
            raise _mismatch(name, f"it fails in onnxruntime, where that runs: {error}", feed) from error
        for output, verdict in self.reference.verdicts(feed, actual, expected, self.tolerance).items():
            if verdict.fault:
                raise _mismatch(name, f"the output {output!r} {verdict.fault}", feed)
            self.tally.add(output, verdict)
        self.compared.append(feed)
        return expected.values()


def _check_nodes(
    probe: Tapped, compared: list[Feed], feeds: Feeds, tolerance: float | None, found: Diagnostics
) -> None:
    """On further guesses too, as long as PyTorch rejects some operands."""
    if not probe.nodes:
        return
    if why := why_unusable():
        found.append(NotChecked(f"the numbers of {_rewritten(found)}"))
        found.append(Warned(f"no rewritten node was verified, as {why}"))
        return
    from .pytorch.verification.nodes import check_nodes

    run, trials = probe.runner(), list[tuple["Findings", Feed]]()
    further = (feed for feed in feeds.at(USUAL) if all(feed.key != other.key for other in compared))
    for index, feed in enumerate(chain(compared, further)):
        if index >= len(compared) and not all(findings.has_rejections for findings, _ in trials):
            break
        with suppress(RunFailed):
            if (findings := check_nodes(probe.nodes, run(feed.arrays), tolerance)).wrong:
                raise _mismatch("PyTorch", findings.wrong, feed)
            trials.append((findings, feed))
    best = max((findings for findings, _ in trials), key=lambda findings: findings.checked, default=None)
    if best and best.checked:
        inputs = _described([feed for findings, feed in trials if findings.checked == best.checked])
        found.append(Checked(f"{count(best.checked, 'rewritten node')} against PyTorch, on {inputs}"))
    skipped = best.skipped if best else Counter((node.operator, "the run fails") for node in probe.nodes)
    found += [NotChecked(f"{operator} x{n}: {reason}") for (operator, reason), n in skipped.items()]


def _rewritten(found: Diagnostics) -> str:
    return ", ".join(dict.fromkeys(found.report().rewritten))


def _described(feeds: list[Feed]) -> str:
    return f"{feeds[0]}" + (f" and {count(len(feeds) - 1, 'other input')}" if feeds[1:] else "")


def _mismatch(reference: str, problem: str, feed: Feed) -> MismatchError:
    return MismatchError(
        f"the result does not match {reference}; nothing was written\n  {problem}\n  on {feed}\n"
        "If that is only rounding, raise --tolerance. Otherwise check any rule of yours, or report this."
    )
