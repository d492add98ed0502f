"""How arguments that an operator does not take show up in a built-in rule.

A rule reads like its formula: `n, c, h, w = x.shape` states the rank that it needs, and `length // step` that
the step is not 0. These are the exceptions by which Python enforces that. Any other is a bug in the rule.
"""

import re

_LENGTH = "an operand has a rank, or a list a length, that the operator does not take"
_NUMBER = "a number among its arguments is out of the operator's range"
_TYPE = "an operand has a type that the rule does not take"

_SYMPTOMS = [
    (ValueError, r"values to unpack|zip\(\) argument|^(max|min)\(\) .*empty", _LENGTH),
    (TypeError, r"reduce\(\) of empty", _LENGTH),
    (IndexError, r"index out of range|pop from empty", f"{_LENGTH}, or an axis is out of range"),
    (ZeroDivisionError, "", "a size, a count or a step is 0"),
    (ValueError, r"range\(\) arg 3|math domain|expected a \w+ input|convert (float )?NaN", _NUMBER),
    (OverflowError, "", _NUMBER),
    (ValueError, r"not inexact|not compatible with finfo|Invalid integer data type", _TYPE),
]


def misfit(error: BaseException) -> str | None:
    """What is wrong with the arguments, if the exception tells."""
    return next(
        (cause for kind, text, cause in _SYMPTOMS if isinstance(error, kind) and re.search(text, str(error))),
        None,
    )
