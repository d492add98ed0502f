"""The passes for a model that is only run for comparison, and so is neither validated nor saved."""

from .context import Context
from .declare import declare
from .legalise import legalise
from .legalise.driver import Tap
from .read import read
from .simplify import simplify
from .write import write


def convert_unchecked(fork: Context, tap: Tap | None = None) -> Context:
    legalise(fork.run(read), tap)
    if tap is None:  # Simplifying would drop the taps.
        simplify(fork)
    return fork.run(declare, write)
