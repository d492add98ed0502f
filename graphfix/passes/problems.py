"""Telling the user which nodes are unresolved, why, and what to do next."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from google.protobuf.message import Message

from ..diagnostics import Diagnostic, Warned
from ..engine.binding import Arguments
from ..errors import RuleError, UnresolvedError
from ..graph.data import Data
from ..graph.flow import downstream
from ..graph.ir import Graph, Node
from ..language import Tensor
from ..report import Problem, ProblemKind
from ..standard.guards import RAISES
from ..standard.schemas import NEWEST_OPSET, schema, schema_of
from ..standard.target import is_extension
from ..tensors.tensor import aval_of
from ..text import count, printable, shorten, table
from .context import Context
from .skeletons import skeleton

# For each kind of problem: what to say of one operator, of several, and the next step.
_WORDING: dict[ProblemKind, tuple[str, str, str]] = {
    "missing": (
        "has no rule",
        "have no rule",
        "Write a rule and pass it with --rules, or keep the nodes with --keep-unresolved.",
    ),
    "refused": (
        "cannot be rewritten exactly",
        "cannot be rewritten exactly",
        "Remove the cause, in the model or in a rule of yours, or pass another rule with --rules.",
    ),
    "illegal": (
        "has no exact form that the target takes",
        "have no exact form that the target takes",
        "Change the target, or write a rule and pass it with --rules, or use --keep if your runtime has it.",
    ),
    "failed": ("has a rule that failed", "have rules that failed", "Correct the rule and run again."),
    "lost": (
        "was damaged by the export",
        "were damaged by the export",
        "graphfix cannot repair this: take the step that is named, and run it again.",
    ),
    "blocked": (
        "was not judged",
        "were not judged",
        "These have rules, but depend on a node above. They are judged once that is resolved.",
    ),
}
_BLOCKED = "com.microsoft.nchwc"
_FROZEN = "graphfix::Frozen"
_GUARDS = "graphfix::Assert", _FROZEN
_CHECK_THE_SIZES = "With --input-shape, give sizes that the model was captured for, or capture it for these."


class Unresolved(NamedTuple):
    node: Node
    kind: ProblemKind
    reason: str
    shown: str = ""
    arguments: Arguments | None = None

    @property
    def lacks_rule(self) -> bool:
        return self.kind == "missing" or (self.kind == "illegal" and is_extension(self.node.call))

    @property
    def is_failed_guard(self) -> bool:
        """One that may fail at run time: the source fails there too, or the user is warned of it."""
        if self.kind != "refused" or self.node.operator not in _GUARDS:
            return False
        return self.node.operator == _FROZEN or self.node.call.attribute("reason", "").endswith(RAISES)


@dataclass
class Rejection(Exception):
    """Raised by a fix-up to leave its node unresolved."""

    kind: ProblemKind
    reason: str
    is_damaged: bool = False
    """The node is valid but wrong, so it must not run even if unresolved ones are kept."""


Event = Diagnostic | Unresolved
"""What the legaliser notes of a node."""


def diagnose(node: Node, why: str, rules: Iterable[str]) -> tuple[ProblemKind, str]:
    """Why a node that no rule names is not legal."""
    if node.call.domain == _BLOCKED:
        return "illegal", (
            "onnxruntime laid it out for one processor, which the file does not name; start from the model "
            "before that, or save it with ORT_ENABLE_EXTENDED in place of ORT_ENABLE_ALL"
        )
    if is_extension(node.call):
        return "illegal", f"{why}, and no rule lowers it"
    spellings = {node.call.op, node.operator.replace("::", ".")}
    if similar := [name for name in rules if name in spellings or name.endswith(f"::{node.operator}")]:
        return "missing", f'there is a rule for "{similar[0]}"; this operator is spelt "{node.operator}"'
    if node.call.in_default_domain and schema_of(node.call) is None:
        own = node.call.opset
        if later := next((n for n in range(own + 1, NEWEST_OPSET + 1) if schema(node.operator, n)), None):
            why = f"ONNX has an operator of this name from opset {later}; the model has {own}"
    return "missing", why


def describe(arguments: Arguments) -> str:
    """The operand types and attributes: what the author of a rule needs to know."""
    named = ", ".join(f"{name}={_shown(value)}" for name, value in arguments.attributes.items())
    return f"({', '.join(map(_shown, arguments.operands))})" + (f" {{{named}}}" if named else "")


def _group(unresolved: Sequence[Unresolved], graph: Graph) -> list[Problem]:
    """One problem for each operator and reason, leaving out the nodes that no output needs."""
    live = set(graph.all_nodes()) if unresolved else set()
    nodes = {item.node for item in unresolved if item.kind != "illegal" or item.lacks_rule}
    uncertain = downstream(graph, nodes.__contains__) if nodes else set()
    problems: dict[tuple[str, str, str], Problem] = {}
    unruled = defaultdict[tuple[str, str, str], list[tuple[Arguments, int]]](list)
    for item in (item for item in unresolved if item.node in live):
        has_rule = item.kind in ("refused", "illegal") and not item.lacks_rule
        blocked = has_rule and not uncertain.isdisjoint(item.node.call.inputs)
        kind: ProblemKind = "blocked" if blocked else item.kind
        reason = "" if blocked else item.reason
        key = item.node.operator, kind, "" if kind == "missing" else reason
        first = Problem(
            operator=key[0], kind=kind, reason=reason, node=item.node.label, arguments=item.shown, count=0
        )
        problems.setdefault(key, first).count += 1
        if item.arguments and item.lacks_rule:
            unruled[key].append((item.arguments, item.node.call.arity))
    for group, alike in unruled.items():
        problems[group].skeleton = skeleton(group[0], [x for x, _ in alike], max(n for _, n in alike))
    return list(problems.values())


def explain(problems: Sequence[Problem], consequence: str = "", advise: bool = True) -> str:
    paragraphs: list[str] = []
    if broken := [p for p in problems if p.operator in _GUARDS and p.kind == "refused"]:
        lines = ["; ".join(filter(None, ["the model would fail a guard on every input", consequence]))]
        lines += (f"  {printable(problem.reason)}" for problem in broken)
        paragraphs.append("\n".join([*lines, _CHECK_THE_SIZES] if advise else lines))
    # The user never wrote graphfix's own nodes, so one that merely waits says nothing.
    waiting = [p for p in problems if p.kind == "blocked" and p.operator.startswith("graphfix::")]
    if len(waiting) < len(problems):
        problems = [problem for problem in problems if problem not in broken + waiting]
    for kind, (one, several, advice) in _WORDING.items():
        if alike := [problem for problem in problems if problem.kind == kind]:
            operators = len({problem.operator for problem in alike})
            heading = f"{count(operators, 'operator')} {one if operators == 1 else several}"
            lines = [f"{heading}; {consequence}" if consequence and not paragraphs else heading]
            rows = [
                (p.operator, f"x{p.count}", f"{'first ' * (p.count > 1)}at {p.node}", p.arguments)
                for p in alike
            ]
            for problem, row in zip(alike, table(rows), strict=True):
                lines += [row, f"    {printable(problem.reason)}"] if problem.reason else [row]
            paragraphs.append("\n".join([*lines, advice] if advise else lines))
    return "\n".join(paragraphs)


def report_problems(unresolved: Sequence[Unresolved], context: Context) -> None:
    """Raise if an output needs one of these nodes, or warn if the user wants the model all the same."""
    if not (found := _group(unresolved, context.graph)):
        return
    context.diagnostics += found
    problems = context.diagnostics.of(Problem)
    if any(problem.kind == "failed" for problem in problems):
        raise RuleError(explain(problems, "nothing was written"))
    if not context.settings.keep_unresolved:
        raise UnresolvedError(explain(problems, "nothing was written"))
    nodes = count(sum(problem.count for problem in problems), "unresolved node")
    operators = ", ".join(dict.fromkeys(problem.operator for problem in problems))
    context.diagnostics.append(Warned(f"the model is not standard, as it keeps {nodes}: {operators}"))


def _shown(value: Any) -> str:
    if isinstance(value, Tensor):
        aval = aval_of(value)
        small = aval.data is not None and len(aval.data.shape) < 2 and sum(aval.data.shape) <= 8
        value = value.numpy().tolist() if small else value
    if isinstance(value, list):
        return shorten(f"[{', '.join(map(_shown, value))}]", 80)
    if isinstance(value, str):
        return json.dumps(shorten(value, 40), ensure_ascii=False)
    if isinstance(value, float):
        return f"{value:.7g}" if value % 1 else str(value)
    return "..." if isinstance(value, Message | Data) else repr(value)
