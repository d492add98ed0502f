"""What every pass is given, and what it asks of a front end."""

from __future__ import annotations

import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import onnx

from ..aten import overloads
from ..diagnostics import Diagnostics
from ..engine.binding import Argument, Arguments
from ..engine.rules import RuleSet
from ..files.drafts import draft_folder
from ..files.external import Origin
from ..files.messages import check_text
from ..files.results import Draft
from ..graph.bounds import Bounds, InputShapes
from ..graph.ir import Graph, Node
from ..graph.read import Functions
from ..graph.weights import Store
from ..standard.target import Target, TargetOptions
from ..standard.work import WorkBudget
from .vouching import Vouched

if TYPE_CHECKING:
    from .legalise.driver import Fixup

Pass: TypeAlias = "Callable[[Context], None]"
Fetch: TypeAlias = Callable[[], onnx.ModelProto]
"""Gives the whole result. One that was saved with a weights file is read only then."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user has asked for. `graphfix.api` says what each means."""

    rules: RuleSet
    target: TargetOptions
    input_shapes: InputShapes = field(default_factory=dict)
    keep_unresolved: bool = False
    strict: bool = False
    fold: bool = True
    vouch: frozenset[str] = frozenset()
    output: str | os.PathLike[str] | None = None
    returns_model: bool = True
    """False if only the report is wanted, so that the weights need not be in memory."""
    simplifies: bool = True
    """False to leave out folding and simplifying, although the user has not asked for a round trip."""


class Frontend(ABC):
    """One source of models. All that is known of its dialect and its habits is behind these methods."""

    unverifiable = (
        "what tracing froze (branches, loop counts, sizes), which no file shows; graphfix.export checks that"
    )
    """What `--verify` cannot compare."""

    @abstractmethod
    def load(self, store: Store) -> tuple[onnx.ModelProto, Origin]:
        """A skeleton that is the caller's to change."""

    def normalise(self, graph: Graph, context: Context) -> None:  # noqa: B027
        """Mend a graph that has just been read: the main one, or the body of a function."""

    def fixups(self, context: Context) -> list[Fixup]:
        """Patterns that the legaliser tries on each node before it judges that node."""
        return []

    def arguments(self, node: Node, operands: Sequence[Argument]) -> Arguments:
        """What the node gives its rule. It must emit nothing."""
        overload = overloads(node.operator).get(node.source.overload if node.source else "")
        return Arguments(operands, node.call.attributes(), node.operator, node.call.opset, overload)

    def made_up(self, axis: str, outputs: Collection[str]) -> bool:
        """Whether this name of an output's axis is a tool's, such as ONNX's inference, and not the user's."""
        return bool(re.fullmatch(r"unk__\d+", axis))

    def finish(self, context: Context) -> None:  # noqa: B027
        """Add to the written model what a later run must know."""


@dataclass
class Context:
    frontend: Frontend
    settings: Settings
    diagnostics: Diagnostics
    store: Store
    cleanup: ExitStack

    # `read` sets these.
    model: onnx.ModelProto = field(init=False)
    """The skeleton: the model with its large tensors left in the store. `write` puts the graph back in it."""
    origin: Origin = field(init=False)
    graph: Graph = field(init=False)
    functions: Functions = field(init=False)
    target: Target = field(init=False)
    work: WorkBudget = field(init=False)
    vouched: Vouched = field(init=False)
    is_pinned: bool = field(init=False)
    bounds: Mapping[str, Bounds] = field(init=False)
    """Those that the user has given, by input, which are still to be guarded."""
    is_verbatim: bool = field(init=False)
    """No option and no placeholder calls for a change, so even a malformed node that runs stays as it is."""

    # The passes from `write_draft` on set these.
    serialised: bytes = field(init=False)
    """The written skeleton."""
    is_runnable: bool = field(init=False, default=False)
    """onnxruntime has opened the result."""
    draft: Draft | None = field(init=False, default=None)
    result: Fetch = field(init=False)

    @staticmethod
    @contextmanager
    def open(frontend: Frontend, settings: Settings, diagnostics: Diagnostics) -> Iterator[Context]:
        """With a scratch folder beside the output, which goes with the block."""
        with ExitStack() as cleanup:
            store = Store(cleanup.enter_context(draft_folder(settings.output)))
            try:
                yield Context(frontend, settings, diagnostics, store, cleanup)
            except (TypeError, ValueError, AttributeError):  # Bad text causes these, but is slow to find.
                check_text(frontend.load(store)[0])
                raise

    def fork(self, frontend: Frontend | None = None, **changes: Any) -> Context:
        """For another conversion within this one, with other options and its own diagnostics."""
        settings = replace(self.settings, **changes)
        return Context(frontend or self.frontend, settings, Diagnostics(), self.store, self.cleanup)

    def announce(self, work: str) -> None:
        logging.getLogger("graphfix").info(work)

    def mention(self, detail: str) -> None:
        """How far that work has come."""
        logging.getLogger("graphfix").debug("%s", detail)

    def run(self, *passes: Pass) -> Context:
        for step in passes:
            step(self)
        return self

    @property
    def folds(self) -> bool:
        """Not in a model for training, which changes its initializers."""
        return self.settings.fold and self.settings.simplifies and not self.model.training_info
