"""The passes that take a model from its front end to the saved result."""

from dataclasses import replace

from .diagnostics import Diagnostics, Simplified, Warned
from .passes.context import Context, Fetch, Frontend, Pass, Settings
from .passes.control import lower_control_flow
from .passes.copies import legalise_copies
from .passes.declare import declare
from .passes.domain import state_domain
from .passes.fit import fit
from .passes.interface import check_interface
from .passes.legalise import legalise
from .passes.read import read
from .passes.save import save, write_draft
from .passes.simplify import simplify
from .passes.validate import InvalidResult, validate
from .passes.workarounds import work_around
from .passes.write import write


def run(frontend: Frontend, verify: Pass, settings: Settings, diagnostics: Diagnostics) -> Fetch:
    passes = [
        read,
        legalise,
        simplify,
        lower_control_flow,
        fit,
        legalise_copies,
        work_around,
        check_interface,
        state_domain,
        declare,
        write,
        write_draft,
        validate,
        verify,
        save,
    ]
    start = len(diagnostics)
    try:
        with Context.open(frontend, settings, diagnostics) as context:
            return context.run(*passes).result
    except InvalidResult as error:
        if not diagnostics.has(Simplified):
            raise
        # Simplifying can show the checker a fault in a branch that is never taken. Then it is left out.
        warning = Warned(f"the model is not simplified, as it would then fail a check: {error.cause}")
        diagnostics[start:] = [warning]
    return run(frontend, verify, replace(settings, simplifies=False), diagnostics)
