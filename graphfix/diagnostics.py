"""What the passes find and do. The report is made of these at the end."""

from collections import Counter
from typing import NamedTuple, TypeAlias, TypedDict, TypeVar

from .report import Problem, Report

Kind = TypeVar("Kind")


class Warned(str):
    """Something that may surprise the user. It is a failure under `--strict`."""


class Hint(str):
    """Advice that never fails `--strict`."""


class Guarded(str):
    """What a guard demands of the inputs."""


class Checked(str):
    """A check that the result has passed."""


class NotChecked(str):
    """What no check has covered."""


class Decomposed(str):
    """An operator without a rule, which was replaced by those that PyTorch makes it of."""


class Rewritten(NamedTuple):
    operator: str
    reason: str = ""
    """Why a node that is valid could not stay."""
    is_repair: bool = False
    """The input itself is wrong here."""


class Kept(NamedTuple):
    """A node that is not standard, but that the user's runtime has."""

    operator: str


class Adjusted:
    """A node that is written in another form or has a guard now, which the report does not mention."""


class Tolerated(NamedTuple):
    """A node that runs but fails ONNX's checker, and stays because nothing else has to change."""

    operator: str


class Simplified(NamedTuple):
    counts: Counter[str]


class Statistics(TypedDict, total=False):
    """Counts, sizes and versions, named as in the report. A later one takes an earlier one's place."""

    target: str | None
    opset_before: int | None
    opset: int | None
    ir_version_before: int
    ir_version: int
    nodes_before: int
    nodes_after: int
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    bytes_before: int
    bytes_after: int
    weights_file: str | None
    outputs: dict[str, str]
    extensions: dict[str, int]


Remark = Warned | Hint | Guarded | Checked | NotChecked | Decomposed
Diagnostic: TypeAlias = Remark | Rewritten | Kept | Adjusted | Tolerated | Simplified | Problem | Statistics


class Diagnostics(list[Diagnostic]):
    def of(self, kind: type[Kind]) -> list[Kind]:
        return [item for item in self if isinstance(item, kind)]

    def has(self, *kinds: type) -> bool:
        return any(isinstance(item, kinds) for item in self)

    def report(self, error: Exception | None = None) -> Report:
        rewritten = [item for item in self.of(Rewritten) if not item.operator.startswith("graphfix::")]
        return Report(
            ok=error is None and not self.of(Problem),
            error=None if error is None else str(error),
            rewritten=dict(Counter(item.operator for item in rewritten).most_common()),
            reasons={item.operator: item.reason for item in rewritten[::-1] if item.reason},
            decomposed=dict(Counter(map(str, self.of(Decomposed))).most_common()),
            kept=dict(Counter(item.operator for item in self.of(Kept)).most_common()),
            simplified=dict(sum((item.counts for item in self.of(Simplified)), Counter()).most_common()),
            problems=self.of(Problem),
            warnings=list(map(str, self.of(Warned))),
            hints=list(map(str, self.of(Hint))),
            domain=list(map(str, self.of(Guarded))),
            checked=list(map(str, self.of(Checked))),
            not_checked=list(map(str, self.of(NotChecked))),
            **{name: value for item in self.of(dict) for name, value in item.items()},
        )
