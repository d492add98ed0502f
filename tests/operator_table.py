"""Writes docs/operators.md from the built-in rules: python -m tests.operator_table"""

import inspect
import re
from collections import defaultdict
from pathlib import Path

from graphfix.engine.packs import load_rules

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

_HEAD = """\
# Operators

Every built-in rule. `python -m tests.operator_table` writes this page from the rules' docstrings.

A name in lower case is ATen's. One in upper case is a standard operator, which has a rule for the opsets,
types and runtimes that lack it. All serve static and dynamic sizes. *From* is the least opset that is
promised; many rules also work below it, and the others then refuse and name the opset that they need.
"""


def page():
    names, families = defaultdict(list), defaultdict(list)
    for operator, by_overload in load_rules().rules.items():
        for rule in dict.fromkeys(rule for rule in by_overload.values() if rule.is_built_in):
            function = inspect.unwrap(rule.function)
            names[inspect.getmodule(function), inspect.getdoc(function)].append(
                operator.removeprefix("aten::")
            )
    for (module, doc), operators in names.items():
        families[module].append(_row(sorted(operators), doc, module.__doc__))
    sections = [
        f"\n## {_title(module)}\n\n| Operators | From | Limits |\n| --- | --- | --- |\n"
        + "".join(sorted(rows))
        for module, rows in sorted(families.items(), key=lambda item: item[0].__name__)
    ]
    return _HEAD + "".join(sections)


def _title(module):
    return module.__name__.removeprefix("graphfix_rules.").replace(".", ": ").replace("_", " ").capitalize()


def _row(operators, doc, family_doc):
    """A rule, or else its module, says "From opset N." unless that is 11."""
    least = re.search(r"From opset (\d+)\.", f"{doc} {family_doc} From opset 11.")[1]
    limits = " ".join(doc.partition("Limits:")[2].split()).replace("|", "\\|")
    return (
        f"| {', '.join(f'`{name}`' for name in operators)} | {least} | {limits[:1].upper()}{limits[1:]} |\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
