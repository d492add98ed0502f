"""What `--verify` compares a result with: the input model, or the nearest to it that onnxruntime runs."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx

from ..diagnostics import Rewritten
from ..errors import GraphFixError
from ..graph.data import Array, numpy_dtype
from ..graph.read import all_nodes
from ..graph.weights import Store
from ..passes.context import Context
from ..passes.unchecked import convert_unchecked
from ..sessions import RunFailed
from ..standard.target import TargetOptions
from .feeds import Feed
from .gaps import Trial, Verdict, judge, tolerance_of
from .roundings import is_quantised, noise, with_noise
from .runtime import Runner

INPUT = "the input model"


class Reference:
    """It runs node by node as written, so that no optimiser stands between it and its meaning."""

    def __init__(self, name: str, skeleton: onnx.ModelProto, store: Store) -> None:
        # On several threads, a reducing ScatterND loses updates.
        threads = 1 if any(node.op_type == "ScatterND" for node in all_nodes(skeleton)) else 0
        self._runner = partial(Runner, store=store, threads=threads)
        self._skeleton, self.name, self.run = skeleton, name, self._runner(skeleton, literal=True)
        self.is_quantised = is_quantised(skeleton)
        self._weights = {numpy_dtype(x.data_type) for x in skeleton.graph.initializer}

    def verdicts(
        self, feed: Feed, actual: Mapping[str, Any], expected: Mapping[str, Any], given: float | None
    ) -> dict[str, Verdict]:
        mine, theirs = dict(_arrays(actual)), dict(_arrays(expected))
        if odd := [name for name in mine | theirs if _type(mine.get(name)) != _type(theirs.get(name))]:
            fault = f"is {_type(mine.get(odd[0]))} in place of {_type(theirs.get(odd[0]))}"
            return {odd[0]: Verdict(fault, 0, 1)}
        types = self._weights | {x.dtype for x in feed.arrays.values()}
        tolerances = {
            name: tolerance_of(*types, x.dtype) if given is None else given for name, x in theirs.items()
        }

        def rerun(trial: Trial) -> dict[str, Array]:
            with suppress(RunFailed):
                if not trial.number:
                    return dict(_arrays(self._optimised(feed.arrays)))
                if given is None and self._noisy:
                    return dict(_arrays(self._noisy(feed.nudged(trial) | noise(trial))))
                return dict(_arrays(self.run(feed.nudged(trial)))) if given is None else {}
            return {}

        return judge(mine, theirs, tolerances, rerun)

    @cached_property
    def _optimised(self) -> Runner:
        """As the result is run. With integer kernels for quantised layers, that gives other numbers."""
        return self._runner(self._skeleton)

    @cached_property
    def _noisy(self) -> Runner | None:
        with suppress(RunFailed):  # The noise is float32, which is not every model's type.
            return self._runner(with_noise(self._skeleton), literal=True) if self.is_quantised else None
        return None


def references(context: Context) -> Iterator[Reference]:
    """The best first. Each later one shares more of the result's conversion, and so checks less."""

    wanted = context.settings.target
    plain = TargetOptions(keep=wanted.keep)
    targets: dict[str, TargetOptions | None]
    if any(item.is_repair for item in context.diagnostics.of(Rewritten)):
        targets = {"the input with only its damage and placeholders rewritten": plain}
    else:
        targets = {INPUT: None, "the input with only its placeholders rewritten": plain}
    if plain != wanted:
        targets["itself before simplifying"] = wanted
    for name, target in targets.items():
        try:
            if target is None:
                skeleton, _ = context.frontend.load(context.store)
            else:
                skeleton = convert_unchecked(context.fork(target=target, fold=False)).model
            reference = Reference(name, skeleton, context.store)
        except (GraphFixError, RunFailed):
            continue
        yield reference


def _arrays(outputs: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """With those in sequences and maps."""
    for name, x in outputs.items():
        if isinstance(x, list | dict):
            items = x.items() if isinstance(x, dict) else enumerate(x)
            yield from _arrays({f"{name}[{key}]": item for key, item in items})
        elif x is not None:
            yield name, np.asarray(x)


def _type(x: Array | None) -> str:
    return "absent" if x is None else x.dtype.name if x.dtype.kind != "U" else "text"
