"""Validate: ONNX's full checker and an onnxruntime session, on the skeleton. Its weights read as zeros."""

from collections.abc import Callable
from functools import partial

from ...diagnostics import Checked, NotChecked
from ...graph.weights import LOCATION, Home
from ...report import Problem
from ..context import Context
from .checks import CHECKER, SESSION, Checks, InvalidResult

__all__ = ["InvalidResult", "validate"]


def validate(context: Context) -> None:
    context.announce("validating")
    store, found = context.store, context.diagnostics
    if found.has(Problem):
        found.append(NotChecked(f"{CHECKER} and {SESSION}, as nodes are unresolved"))
        return
    with (store.folder / LOCATION).open("wb") as zeros:  # Mapped, but neither read nor stored.
        zeros.truncate(max((weight.blob.size for weight in store.weights), default=0))
    checks = Checks(context, found.report().extensions)

    def passing(check: Callable[[bool], None]) -> None:
        try:
            check(False)
        except InvalidResult:
            if not store.weights:
                raise
            check(True)  # The zeros may be at fault, as a divisor or as lengths.

    try:
        passing(checks.checker)
    except InvalidResult as error:
        passing(partial(checks.checker, as_a_runtime=True))
        found.append(NotChecked(f"what that checker demands and runtimes do not: {error.cause}"))
    passing(checks.session)
    if any(weight.home is Home.OUTSIDE for weight in store.weights):
        found.append(Checked("the size of each external weight"))
