"""Asking what the target takes."""

from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from ..builder.builder import current
from ..errors import Refusal


class _Fits(Exception):
    """It ends a trial, so that its nodes are dropped."""


def is_native(build: Callable[[], object]) -> bool:
    """Whether the target takes all that the function emits, with nothing lowered. None of it stays."""
    builder = current()
    lower, builder.lower = builder.lower, _refuse
    try:
        with suppress(Refusal), builder.tentatively():
            build()
            raise _Fits
    except _Fits:
        return True
    finally:
        builder.lower = lower
    return False


def _refuse(*_: object) -> NoReturn:
    raise Refusal("the target does not take it as it is")
