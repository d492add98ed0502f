"""Messages in their reader's terms. They are written with the command's flags and our own operators."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from .report import Report

Wording: TypeAlias = Callable[[str], str]

_SWITCHES = {
    "--input-shape": "`input_shapes`",
    "--inputs FILE.npz": "`inputs`",
    "--keep-unresolved": "`keep_unresolved=True`",
    "--no-fold": "`fold=False`",
    "--strict": "`strict=True`",
    "--verify": "`verify=True`",
}
# The word after a flag is its value, unless the sentence goes on with "if" or "names".
_FLAG = re.compile(
    rf"(?<![\w/-])(?:({'|'.join(_SWITCHES)})|--(keep|lower|opset|rules|tolerance|vouch))(?![\w-])"
    r"(?(2)(?: (?!(?:if|names)\b)(\S*[^\s.,;:)]))?)"
)
_OWN_OPERATOR = re.compile(r"graphfix::([A-Z]\w*)")
_MEANINGS = {
    "a guard": ("Assert", "Frozen", "Granted", "Output"),
    "Python's arithmetic": ("Python",),
    "torch.tensor": ("Tensor",),
    "list.append": ("Append",),
    "a list's item": ("Item", "Assign"),
    "a list's length": ("Length",),
    "a list's slice": ("Part",),
    "a sum of lists": ("Chain",),
    "cat or stack of a list": ("Join",),
    "a list of sizes": ("Vector",),
    "a write through a view": ("Either", "Numbered", "PutChanges"),
    "a reshape that may copy": ("HasStrides", "CanView", "ReshapedStrides"),
    "a quantised operator": ("SpanningGrid", "ShiftedGrid", "ScaledGrid", "DynamicWeight"),
    "a quantised embedding": ("QuantisedRows", "SumOfBags"),
}
_MEANING_OF = {name: meaning for meaning, names in _MEANINGS.items() for name in names}


def for_command(text: str) -> str:
    """With what the model does in place of a placeholder that its author never wrote."""
    return _OWN_OPERATOR.sub(lambda found: _MEANING_OF.get(found[1], found[1]), text)


def for_python(text: str) -> str:
    """Also with keywords in place of flags: `--opset 13` becomes `opset=13`."""

    def keyword(found: re.Match[str]) -> str:
        switch, name, value = found.groups()
        if switch or not value:
            return _SWITCHES[switch] if switch else f"`{name}`"
        return f"`{name}={value}`" if name == "opset" else f'`{name}="{value}"`'

    return _FLAG.sub(keyword, for_command(text))


def reworded(report: Report, wording: Wording) -> Report:
    """The domain stays as the model's guards state it."""
    operators = Counter[str]()
    for name, n in report.operators_before.items():
        operators[for_command(name)] += n
    return replace(
        report,
        operators_before=dict(operators),
        error=report.error and wording(report.error),
        reasons={operator: wording(reason) for operator, reason in report.reasons.items()},
        problems=[replace(problem, reason=wording(problem.reason)) for problem in report.problems],
        warnings=list(map(wording, report.warnings)),
        hints=list(map(wording, report.hints)),
        not_checked=list(map(wording, report.not_checked)),
    )
