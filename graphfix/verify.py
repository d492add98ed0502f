"""`--verify`: the result against the input model, and each rewritten node against what else computes it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .diagnostics import Checked, Diagnostics, Guarded, NotChecked, Remark, Warned
from .errors import GraphFixError, MismatchError
from .graph.data import Array
from .passes.context import Context
from .passes.read import read
from .pytorch import why_unusable
from .sessions import RunFailed
from .standard.schemas import schema_of
from .text import count
from .verification.counters import counters
from .verification.deployment import Deployment
from .verification.feeds import Feed, Feeds
from .verification.gaps import Tally, has_nan
from .verification.lengths import UNEVEN, USUAL
from .verification.nodes import Findings, NodeCheck, against_kernel, against_reference, check_each
from .verification.references import INPUT, Reference, references
from .verification.runtime import OutsideDomain, Runner, result_runner
from .verification.taps import Tapped, TappedNode, tapped

_REFERENCE = "the rule's reference"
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
    found, deployment = context.diagnostics, Deployment(context)
    if context.is_runnable:
        _verify(context, given, tolerance, deployment)
    else:
        found.append(NotChecked(f"the numbers of {_rewritten(found) or 'the model'}"))
        found.append(Warned("nothing was verified, as onnxruntime cannot run this model"))
    deployment.conclude()
    found.append(NotChecked(context.frontend.unverifiable))


def _verify(
    context: Context, given: Mapping[str, Array], tolerance: float | None, deployment: Deployment
) -> None:
    probe, result, found = tapped(context), result_runner(context), context.diagnostics
    has_attention = any("Attention" in name for name in found.report().operators_before)
    lengths = counters(context.fork().run(read).graph) if has_attention else {}
    feeds, failures = Feeds(probe.context.graph, given, found.of(Guarded), lengths), list[RunFailed]()
    for reference in references(context):
        nodes = _Nodes(probe, tolerance, thorough=reference.name != INPUT or reference.is_quantised)
        outputs = _Outputs(result, deployment, reference, nodes, tolerance, failures)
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
    if reference.is_quantised and (excused := max((x.excused for x in outputs.tally.values()), default=0)):
        cause = "as other last digits before a quantiser move the input's own outputs alike"
        found.append(NotChecked(f"differences of up to {excused:.2g} of an output's scale, {cause}"))
    found.append(Checked(f"against {reference.name}, on {_described(outputs.compared)}"))
    nodes.check_all(outputs.compared, feeds.at(USUAL))
    found += nodes.remarks()


@dataclass
class _Outputs:
    """The result's outputs against a reference's."""

    result: Runner
    deployment: Deployment
    reference: Reference
    nodes: "_Nodes"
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
        name = self.reference.name
        try:  # First, since a vendor's kernel may read out of bounds where a guard fails.
            actual = self.result(feed.arrays)
        except OutsideDomain:
            raise
        except RunFailed as error:
            self.reference.run(feed.arrays)
            raise _mismatch(name, f"it fails in onnxruntime, where that runs: {error}", feed) from error
        expected = self.reference.run(feed.arrays)
        for output, verdict in self.reference.verdicts(feed, actual, expected, self.tolerance).items():
            if verdict.fault:
                self.nodes.check(feed, self.nodes.judges)  # That names the node, if one is at fault.
                raise _mismatch(name, f"the output {output!r} {verdict.fault}", feed)
            self.tally.add(output, verdict)

        def fault(outputs: Mapping[str, Any]) -> str | None:
            verdicts = self.reference.verdicts(feed, outputs, expected, self.tolerance).items()
            return next((f"the output {key!r} {x.fault}" for key, x in verdicts if x.fault), None)

        self.deployment.check(feed.arrays, str(feed), fault)
        self.compared.append(feed)
        return expected.values()


class _Nodes:
    """Each rewritten node against all that computes it. Unless `thorough`, a standard one has no kernel."""

    def __init__(self, probe: Tapped, tolerance: float | None, thorough: bool) -> None:
        own = [node for node in probe.nodes if thorough or (node.call and not schema_of(node.call))]
        aten = [node for node in own if node.operator.startswith("aten::")]
        self.probe, self.tolerance, self.without_torch = probe, tolerance, why_unusable() if aten else None
        self.unjudged = [node.operator for node in aten if self.without_torch and not node.reference]
        self.judges: dict[str, tuple[NodeCheck, list[TappedNode]]] = {
            _REFERENCE: (against_reference, [node for node in probe.nodes if node.reference]),
            "onnxruntime's kernel": (against_kernel, [n for n in own if not n.operator.startswith("aten::")]),
        }
        if aten and not self.without_torch:
            from .pytorch.verification.nodes import against_aten

            self.judges["PyTorch"] = against_aten, aten
        self.trials: dict[str, list[tuple[Findings, Feed]]] = {name: [] for name in self.judges}

    @cached_property
    def _run(self) -> Runner:
        return self.probe.runner()

    def check(self, feed: Feed, judges: Iterable[str]) -> None:
        """Raises `MismatchError`."""
        with suppress(RunFailed):
            judges = [name for name in judges if self.judges[name][1]]
            values = self._run(feed.arrays) if judges else {}
            for name in judges:
                if (findings := check_each(*self.judges[name], values, self.tolerance)).wrong:
                    raise _mismatch(name, findings.wrong, feed)
                self.trials[name].append((findings, feed))

    def check_all(self, compared: list[Feed], further: Iterable[Feed]) -> None:
        """On `further` guesses too, for a judge that rejects some operands in all so far."""
        for feed in compared:
            self.check(feed, self.judges)
        for feed in (feed for feed in further if all(feed.key != other.key for other in compared)):
            trials = ((name, found) for name, found in self.trials.items() if self.judges[name][1])
            if not (judges := [name for name, found in trials if all(x.has_rejections for x, _ in found)]):
                break
            self.check(feed, judges)

    def remarks(self) -> Iterator[Remark]:
        if self.unjudged:
            yield NotChecked(f"the numbers of {', '.join(dict.fromkeys(self.unjudged))}")
            what = "no rewritten ATen node" if self.judges[_REFERENCE][1] else "no rewritten node"
            yield Warned(f"{what} was verified, as {self.without_torch}")
        referenced = {node.operator for node in self.judges[_REFERENCE][1]}
        for name, (_, nodes) in self.judges.items():
            trials = self.trials[name]
            best = max((findings for findings, _ in trials), key=lambda x: x.checked, default=None)
            if best and best.checked:
                inputs = _described([feed for findings, feed in trials if findings.checked == best.checked])
                yield Checked(f"{count(best.checked, 'rewritten node')} against {name}, on {inputs}")
            skipped = best.skipped if best else Counter((node.operator, "the run fails") for node in nodes)
            for (operator, reason), n in skipped.items():
                if name == _REFERENCE or operator not in referenced:
                    yield NotChecked(f"{operator} x{n}: {reason}")
                if reason.startswith("the reference for"):
                    yield Warned(f"the rule is not checked, as {reason}")


def _rewritten(found: Diagnostics) -> str:
    return ", ".join(dict.fromkeys(found.report().rewritten))


def _described(feeds: list[Feed]) -> str:
    return f"{feeds[0]}" + (f" and {count(len(feeds) - 1, 'other input')}" if feeds[1:] else "")


def _mismatch(reference: str, problem: str, feed: Feed) -> MismatchError:
    return MismatchError(
        f"the result does not match {reference}; nothing was written\n  {problem}\n  on {feed}\n"
        "If that is only rounding, raise --tolerance. Otherwise check any rule of yours, or report this."
    )
