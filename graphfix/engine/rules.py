"""A rule as the engine holds it, and the set of rules that is in force."""

import inspect
import sys
import traceback
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..aten import Overload
from ..builder.builder import current
from ..errors import GraphFixError, ModelError, Refusal, RuleError
from ..graph.ir import Value
from ..language import Complex, Tensor, tensor
from ..language.definitions import REFERENCES
from .binding import Argument, Arguments, Signature

BUILT_IN = "graphfix"
"""The name of our own pack."""
_DOMAIN_SPELLINGS = {"org.pytorch.aten": "aten", "org.pytorch.prim": "prim", "ai.onnx": ""}


def canonical(operator: str) -> str:
    """The one spelling of an operator's name."""
    domain, _, name = operator.rpartition("::")
    domain = _DOMAIN_SPELLINGS.get(domain, domain)
    return f"{domain}::{name}" if domain else name


@contextmanager
def blamed_on(culprit: str, filename: str) -> Iterator[None]:
    """Turn an exception in other people's code into a `RuleError` that gives the line."""
    try:
        yield
    except GraphFixError:
        raise
    except (Exception, SystemExit) as error:
        place = _place(error, filename)
        raise RuleError(f"{culprit} raised {type(error).__name__}{place}: {error}") from error


def _place(error: BaseException, filename: str) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename]
    return f" at {filename}:{frames[-1].lineno}" if frames else ""


def is_surgeon_graph(kind: object) -> bool:
    """Whoever has that class has imported onnx-graphsurgeon, so no one else pays for it."""
    module = sys.modules.get("onnx_graphsurgeon")
    return module is not None and isinstance(kind, type) and issubclass(kind, module.Graph)


class Rule:
    def __init__(self, function: Callable[..., Any], pack: str) -> None:
        self.function, self.pack, self.is_built_in = function, pack, pack == BUILT_IN
        self.name: str = getattr(function, "__name__", repr(function))
        self.filename: str = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", pack)
        self.edits_graph = not self.is_built_in and self._takes_graph()
        if not (self.is_built_in or self.edits_graph):
            _ = self.signature  # Its faults are told at once. Reading all of ours would slow every start.

    def __str__(self) -> str:
        return f"the rule `{self.name}` in {self.filename}"

    def _takes_graph(self) -> bool:
        with blamed_on(f"the signature of the rule `{self.name}` in {self.pack}", self.filename):
            hints = typing.get_type_hints(self.function)
            parameters = inspect.signature(self.function).parameters
            takes_graph = any(is_surgeon_graph(hints.get(name)) for name in parameters)
            if takes_graph and len(parameters) > 1:
                raise TypeError("a gs.Graph must be the only parameter; the node is `graph.nodes[0]`")
        return takes_graph

    @cached_property
    def signature(self) -> Signature:
        with blamed_on(f"the signature of the rule `{self.name}` in {self.pack}", self.filename):
            return Signature(self.function)

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    def reference(self, operator: str, overload: Overload | None = None) -> Callable[..., Any] | None:
        """The NumPy function that was given with this operator's name, or with its overload's."""
        given = {
            canonical(name).replace("aten.", "aten::"): f
            for name, f in getattr(self.function, REFERENCES, ())
        }
        return given.get(str(overload)) or given.get(operator)

    def apply(self, arguments: Arguments, arity: int) -> list[Argument]:
        """The results for a node with `arity` outputs. A tuple is several outputs; a list is one."""
        with blamed_on(f"the rule `{self.name}`", self.filename), current().budget.for_one_node():
            if self.edits_graph:
                return self._edit(arguments, arity)
            args, kwargs = self.signature.bind(arguments)
            unread = arguments.unread if self.signature.unread else ()
            kwargs |= {self.signature.unread: unread} if self.signature.unread else {}
            returned = self.function(*args, **kwargs)
            several = isinstance(returned, tuple) or (isinstance(returned, list) and arity > 1)
            results = enumerate(returned if several else [returned])
            return [None if index in unread else self._result(x) for index, x in results]

    def _edit(self, arguments: Arguments, arity: int) -> list[Argument]:
        from . import graphsurgeon

        try:
            return graphsurgeon.apply(self.function, arguments, arity)
        except ModelError as error:
            culprit = f"the rule `{self.name}` in {self.filename}"
            raise RuleError(f"{culprit} is at fault: {error.fault}") from error

    def explain(self, refusal: Refusal) -> str:
        """The reason, and for a user's rule where it arose: the fault may well be the rule's."""
        if self.is_built_in:
            return str(refusal)
        place = _place(refusal, self.filename) or f" of {self.filename}"
        return f"{refusal} (in the rule `{self.name}`{place})"

    def _result(self, x: Any) -> Argument:
        if x is None or isinstance(x, Tensor | Complex):
            return x
        if isinstance(x, list):
            return list(map(self._result, x))
        if isinstance(x, int | float | np.ndarray | np.generic):
            return tensor(x)
        raise RuleError(f"{self} returned {type(x).__name__}, not a tensor")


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
    lowerings: dict[str, list[tuple[Rule, int]]] = field(default_factory=dict)
    """The further ways to build each standard operator, with their costs."""

    @property
    def overridden(self) -> frozenset[str]:
        """The operators whose rule is not a built-in one."""
        return frozenset(name for name in self.rules if (rule := self.bare(name)) and not rule.is_built_in)

    def bare(self, operator: str) -> Rule | None:
        return self.rules.get(operator, {}).get("")

    def find(self, arguments: Arguments) -> tuple[Rule | None, Arguments]:
        """The rule, and the arguments as it takes them: by position, unless it is keyed by their overload."""
        served = self.rules.get(arguments.operator, {})
        if arguments.overload and (rule := served.get(arguments.overload.name)):
            return rule, arguments
        return served.get(""), arguments._replace(overload=None)

    def add(self, operator: str, rules: Mapping[str, Rule]) -> None:
        """These win over the earlier ones for the same overloads."""
        self.rules[operator] = {**({} if "" in rules else self.rules.get(operator, {})), **rules}
