"""Keeping Python's garbage collector from sifting through a graph again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 2_000_000


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """A graph is many small objects, none of which is garbage for a long while."""
    usual = gc.get_threshold()
    changes = 0 < usual[0] < _RARELY  # Else it is off, or an outer block or another thread will put it back.
    if changes:
        gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        if changes:
            gc.set_threshold(*usual)
