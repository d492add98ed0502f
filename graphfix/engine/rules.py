"""A rule as the engine holds it, and the set of rules that is in force."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..builder.builder import current
from ..errors import GraphFixError, Refusal, RuleError
from ..graph.ir import Value
from ..language import Complex, Tensor, tensor
from .binding import Argument, Arguments, Signature

BUILT_IN = "graphfix"
"""The name of our own pack."""


@contextmanager
def blamed_on(culprit: str, filename: str) -> Iterator[None]:
    """Turn an exception in other people's code into a `RuleError` that gives the line."""
    try:
        yield
    except GraphFixError:
        raise
    except (Exception, SystemExit) as error:
        raise RuleError(
            f"{culprit} raised {type(error).__name__}{_place(error, filename)}: {error}"
        ) from error


def _place(error: BaseException, filename: str) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename]
    return f" at {filename}:{frames[-1].lineno}" if frames else ""


class Rule:
    def __init__(self, function: Callable[..., Any], pack: str) -> None:
        self.function = function
        self.pack = pack
        self.name: str = getattr(function, "__name__", repr(function))
        self.filename: str = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", pack)
        if not self.is_built_in:
            _ = self.signature  # Its faults are told at once. Reading all of ours would slow every start.

    @cached_property
    def signature(self) -> Signature:
        with blamed_on(f"the signature of the rule `{self.name}` in {self.pack}", self.filename):
            return Signature(self.function)

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    def apply(self, arguments: Arguments, arity: int) -> list[Argument]:
        """The results for a node with `arity` outputs. A tuple is several outputs; a list is one."""
        with blamed_on(f"the rule `{self.name}`", self.filename), current().budget.for_one_node():
            args, kwargs = self.signature.bind(arguments)
            returned = self.function(*args, **kwargs)
            several = isinstance(returned, tuple) or (isinstance(returned, list) and arity > 1)
            return [self._result(x) for x in (returned if several else [returned])]

    @property
    def is_built_in(self) -> bool:
        return self.pack == BUILT_IN

    def explain(self, refusal: Refusal) -> str:
        """The reason, and for a user's rule where it arose: the fault may well be the rule's."""
        if self.is_built_in:
            return str(refusal)
        return (
            f"{refusal} (in the rule `{self.name}`{_place(refusal, self.filename) or f' of {self.filename}'})"
        )

    def _result(self, x: Any) -> Argument:
        if x is None or isinstance(x, Tensor | Complex):
            return x
        if isinstance(x, list):
            return list(map(self._result, x))
        if isinstance(x, int | float | np.ndarray | np.generic):
            return tensor(x)
        raise RuleError(
            f"the rule `{self.name}` in {self.filename} returned {type(x).__name__}, not a tensor"
        )


@dataclass
class Pattern:
    target: Value
    """The output of a small graph whose leaves are variables and constants."""
    replacement: Rule


@dataclass
class RuleSet:
    rules: dict[str, dict[str, Rule]] = field(default_factory=dict)
    """By operator and overload. A rule under a bare name, with the overload "", serves all the others."""
    patterns: list[Pattern] = field(default_factory=list)

    def bare(self, operator: str) -> Rule | None:
        return self.rules.get(operator, {}).get("")

    def find(self, operator: str, arguments: Arguments) -> tuple[Rule | None, Arguments]:
        """The rule, and the arguments as it takes them: by position, unless it is keyed by their overload."""
        if arguments.overload and (rule := self.rules.get(operator, {}).get(arguments.overload.name)):
            return rule, arguments
        return self.bare(operator), arguments._replace(overload=None)

    def add(self, operator: str, rules: Mapping[str, Rule]) -> None:
        """These win over the earlier ones for the same overloads."""
        self.rules[operator] = {**({} if "" in rules else self.rules.get(operator, {})), **rules}
