"""The outcomes so far, by operator."""

from collections import Counter, defaultdict
from typing import NamedTuple

from .. import ledger
from .trial import Outcome


class Trial(NamedTuple):
    route: str
    name: str
    dtype: str
    index: int
    opset: int
    dynamic: bool


class Ledger(ledger.Ledger):
    def __init__(self, path=None):
        super().__init__(path, Trial, Outcome)

    def summary(self, is_wanted):
        """Each operator's first failure of each kind, and the figures."""
        by_name = defaultdict(dict)
        for trial, outcome in sorted(self.outcomes.items()):
            if is_wanted(trial):
                by_name[trial.name][trial] = outcome
        for name, outcomes in by_name.items():
            counts = Counter(outcome.kind for outcome in outcomes.values())
            for kind in sorted(counts.keys() - {"right"}):
                trial, detail = next(
                    (t, outcome.detail) for t, outcome in outcomes.items() if outcome.kind == kind
                )
                setting = (
                    f"{trial.dtype} sample {trial.index}, opset {trial.opset}{', dynamic' * trial.dynamic}"
                )
                yield f"{name}: {counts[kind]} of {len(outcomes)} {kind}, first {setting}: {detail}"
        for dtype in dict.fromkeys(trial.dtype for outcomes in by_name.values() for trial in outcomes):
            yield _figure(
                dtype, [[o for t, o in found.items() if t.dtype == dtype] for found in by_name.values()]
            )
        yield _figure("in all", [list(found.values()) for found in by_name.values()])


def _figure(label, by_operator):
    kinds = [{outcome.kind for outcome in outcomes} for outcomes in by_operator if outcomes]
    right, wrong = kinds.count({"right"}), sum("wrong" in found for found in kinds)
    return (
        f"{label}: {right} of {len(kinds)} operators ({right / max(len(kinds), 1):.1%}) are right on every "
        f"sample, and {wrong} wrong on some, in {sum(map(len, by_operator))} trials"
    )
