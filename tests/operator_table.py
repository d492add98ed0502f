"""Writes docs/operators.md from the built-in rules: python -m tests.operator_table"""

import inspect
import re
from collections import defaultdict
from pathlib import Path

from graphfix.aten import overloads
from graphfix.engine.packs import load_rules

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

_UNLISTED = "graphfix::", "ai.onnx.converters.tensorflow::"
"""What only a capture writes, and the second names of TensorFlow's operators."""
_SPELLINGS = {"Onnxruntime": "onnxruntime", "Tensorflow": "TensorFlow", "nms": "NMS"}

_HEAD = """\
# Operators

Every built-in rule. `python -m tests.operator_table` writes this page from the rules' docstrings.

A name in lower case is ATen's, and all its overloads are served unless the limits name some. One in upper
case is a standard operator, which has a rule for the opsets, types and runtimes that lack it. The sections
for [onnxruntime and TensorFlow](vendors.md) and for [plugins](plugins.md) have those producers' operators.
All serve static and dynamic sizes. *From* is the least opset that is promised; many rules also work below it,
and the others then refuse and name the opset that they need.
"""
_LOWERINGS = """
## Further lowerings

The other ways to build a standard operator that a target lacks.
[The search](lowering.md#how-a-chain-is-found) takes the cheapest chain; an operator's rule above costs 2.

| Operator | Cost | Method |
| --- | --- | --- |
"""


def page():
    families = defaultdict(lambda: defaultdict(list))
    for operator, by_overload in load_rules().rules.items():
        functions = [inspect.unwrap(rule.function) for rule in by_overload.values() if rule.is_built_in]
        if functions and not operator.startswith(_UNLISTED):
            terms = max(map(_least_opset, functions)), _limits(operator, functions, by_overload)
            families[inspect.getmodule(functions[0])][terms].append(operator.removeprefix("aten::"))
    sections = [
        f"\n## {_title(module)}\n\n| Operators | From | Limits |\n| --- | --- | --- |\n"
        + "".join(sorted(_row(names, *terms) for terms, names in rows.items()))
        for module, rows in sorted(families.items(), key=lambda item: item[0].__name__)
    ]
    return _HEAD + "".join(sections) + _lowerings()


def _lowerings():
    rows = (
        f"| `{operator}` | {cost} | {way.summary} |\n"
        for operator, ways in sorted(load_rules().lowerings.items())
        for way, cost in sorted(ways, key=lambda pair: pair[1])
        if way.is_built_in
    )
    return _LOWERINGS + "".join(rows)


def _title(module):
    title = module.__name__.removeprefix("graphfix_rules.").replace(".", ": ").replace("_", " ").capitalize()
    return re.sub(r"\w+", lambda word: _SPELLINGS.get(word[0], word[0]), title)


def _least_opset(function):
    """A rule, or else its module, says "From opset N." unless that is 11."""
    docs = f"{inspect.getdoc(function)} {inspect.getmodule(function).__doc__} From opset 11."
    return int(re.search(r"From opset (\d+)\.", docs)[1])


def _limits(operator, functions, served):
    texts = dict.fromkeys(" ".join(inspect.getdoc(f).partition("Limits:")[2].split()) for f in functions)
    sentences = [text[0].upper() + text[1:] for text in texts if text]
    if "" not in served and (missing := [name for name in overloads(operator) if name not in served]):
        sentences.append(f"No rule for {', '.join(f'`.{name}`' for name in missing)}.")
    return " ".join(sentences).replace("|", "\\|")


def _row(names, least, limits):
    return f"| {', '.join(f'`{name}`' for name in sorted(names))} | {least} | {limits} |\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
