"""Each built-in rule for an ATen operator is keyed by overload, and takes the names in its schema."""

import pytest

from graphfix.aten import overloads
from graphfix.engine.packs import load_rules

RULES = {
    f"{rule.function.__module__.split('.')[1]}/{operator}.{name}".rstrip("."): (operator, name, rule)
    for operator, by_overload in load_rules().rules.items()
    for name, rule in by_overload.items()
    if rule.is_built_in and overloads(operator)
}


def fault(operator, name, rule):
    return rule.signature.misfit(overloads(operator)[name]) if name else "it has a bare name"


@pytest.mark.parametrize("family", sorted({label.partition("/")[0] for label in RULES}))
def test_rules_follow_their_schemas(family):
    faults = {label: fault(*entry) for label, entry in RULES.items() if label.startswith(f"{family}/")}
    assert faults and not {label: text for label, text in faults.items() if text}
