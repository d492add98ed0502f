"""Finding the opset to name where a model's own is too old for its rules."""

from collections.abc import Sequence
from dataclasses import replace

from ...engine.lowering import CANNOT_EXPRESS
from ...standard.schemas import RULE_OPSET
from ...standard.versions import FIRST_FULL_OPSET
from ..context import Context
from ..problems import Unresolved
from ..read import read
from .driver import Legaliser


def with_advice(unresolved: Sequence[Unresolved], context: Context) -> list[Unresolved]:
    """Each opset is tried, since the nodes behind an unresolved one may need a later one still."""
    if context.target.opset >= FIRST_FULL_OPSET or not any(map(_lacks_opset, unresolved)):
        return list(unresolved)
    later = range(context.target.opset + 1, RULE_OPSET + 1)
    least = next((opset for opset in later if _suffices(opset, context)), None)
    advice = f"; use --opset {least}" if least else ""
    return [x._replace(reason=x.reason + advice) if _lacks_opset(x) else x for x in unresolved]


def _suffices(opset: int, context: Context) -> bool:
    profile = context.target.profile
    if profile and opset not in profile.opsets:
        return False
    fork = context.fork(target=replace(context.settings.target, opset=opset)).run(read)
    walk = Legaliser(fork, fork.target, fork.frontend.fixups(fork))
    walk.run()
    return not any(isinstance(event, Unresolved) and _lacks_opset(event) for event in walk.events)


def _lacks_opset(unresolved: Unresolved) -> bool:
    return CANNOT_EXPRESS in unresolved.reason
