"""Each built-in rule for an ATen operator is keyed by overload, and takes the names in its schema."""

import pytest

from graphfix.aten import overloads
from graphfix.engine.binding import IMMATERIAL
from graphfix.engine.packs import load_rules

RULES = {
    f"{rule.function.__module__.split('.')[1]}/{operator}.{name}".rstrip("."): (operator, name, rule)
    for operator, by_overload in load_rules().rules.items()
    for name, rule in by_overload.items()
    if rule.is_built_in and overloads(operator)
}


def faults(operator, name, rule):
    if not name:
        yield f"it has a bare name; the overloads are {', '.join(overloads(operator))}"
        return
    overload, parameters = overloads(operator)[name], rule.signature.parameters
    formals = rule.signature.formals(overload)
    for parameter in parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"`{parameter}` swallows arguments"
        elif parameter.name not in formals and parameter.default is parameter.empty:
            yield f"the schema has no `{parameter.name}`"
    for formal in overload.formals:
        if formal not in formals.values() and formal.is_required and formal.name not in IMMATERIAL:
            yield f"the rule does not take `{formal.name}`"


@pytest.mark.parametrize("family", sorted({label.partition("/")[0] for label in RULES}))
def test_rules_follow_their_schemas(family):
    found = [
        f"{label}: {f}"
        for label, entry in RULES.items()
        if label.startswith(f"{family}/")
        for f in faults(*entry)
    ]
    assert not found, "\n".join(found)
