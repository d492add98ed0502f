"""Running a model so that it can be compared: with fixed draws, and with its guards' failures told apart."""

import copy
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto

from ..errors import GraphFixError
from ..files.writing import lay_out
from ..graph.data import Array
from ..graph.read import bodies_of, nested_nodes
from ..graph.weights import Store
from ..passes.context import Context
from ..sessions import RunFailed, open_session, run_session, session_options
from ..standard.guards import failed_guard, guard_text
from .blanks import blank_unspecified
from .draws import fix_draws
from .roundings import use_full_precision


class OutsideDomain(RunFailed):
    """The run failed at a guard. The message is its text."""


class Runner:
    """Of a skeleton, or of its `file` if it has one, with these `session_options`. Raises `RunFailed`."""

    def __init__(self, skeleton: ModelProto, store: Store, file: Path | None = None, **options: Any) -> None:
        self.skeleton, self.store = copy.deepcopy(skeleton), store
        if make_comparable(self.skeleton) or file is None:
            file = written(self.skeleton, store)
        self._session = open_session(file, session_options(**options))

    def __call__(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        """Raises `OutsideDomain` if a guard fails, or would have, had no other node failed sooner."""
        try:
            return run_session(self._session, feed)
        except RunFailed as error:
            if text := failed_guard(str(error.__cause__)) or self._first_failed_guard(feed):
                raise OutsideDomain(text) from error
            raise

    def _first_failed_guard(self, feed: Mapping[str, Array]) -> str | None:
        try:
            if self._guards_first is not None:
                run_session(self._guards_first, feed)
        except RunFailed as error:
            return failed_guard(str(error.__cause__))
        return None

    @cached_property
    def _guards_first(self) -> Any:
        if any(map(_has_guard, self.skeleton.graph.node)):
            _hoist_guards(self.skeleton.graph)
            with suppress(RunFailed):
                return open_session(written(self.skeleton, self.store), session_options(literal=True))
        return None


def make_comparable(model: ModelProto) -> bool:
    """Leave no result to chance, or to a kernel's choice. Returns if the model has changed."""
    return fix_draws(model) | use_full_precision(model) | blank_unspecified(model)


def result_runner(context: Context) -> Runner:
    try:
        return Runner(context.model, context.store, context.draft.path if context.draft else None)
    except RunFailed as error:  # Validation has opened it with the optimiser off.
        raise GraphFixError(
            f"onnxruntime cannot open the result with its default optimisation; nothing was written\n"
            f"  {error}\n"
            "Try another opset, or skip verification and run it at a lower `graph_optimization_level`."
        ) from error


def written(skeleton: ModelProto, store: Store) -> Path:
    """In a new folder, since a session may have an earlier file mapped."""
    layout = lay_out(skeleton.SerializeToString(), store, "weights")
    return layout.write(Path(tempfile.mkdtemp(dir=store.folder), "model.onnx"))


def _has_guard(node: NodeProto) -> bool:
    return any(guard_text(inner.name) for inner in nested_nodes([node]))


def _hoist_guards(graph: GraphProto) -> None:
    """Put the first guard and what it needs first, then the second, and so on."""
    nodes, ranks = list(graph.node), dict[str, int]()
    order = [len(nodes)] * len(nodes)
    for index, node in reversed(list(enumerate(nodes))):
        own = index if _has_guard(node) else len(nodes)
        order[index] = min([own, *(ranks.get(name, own) for name in node.output)])
        for inner in nested_nodes([node]):
            for name in (*inner.input, *(x.name for body in bodies_of(inner) for x in body.output)):
                ranks[name] = min(ranks.get(name, len(nodes)), order[index])
        for body in bodies_of(node):
            _hoist_guards(body)
    graph.ClearField("node")
    graph.node.extend(nodes[index] for index in sorted(range(len(nodes)), key=order.__getitem__))
