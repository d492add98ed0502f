"""Running the result in its target's own runtime, on each input on which it has passed in onnxruntime."""

import copy
import logging
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import onnxruntime

from ..diagnostics import Checked, NotChecked
from ..errors import MismatchError
from ..graph.data import Array
from ..passes.context import Context
from ..runtimes import RUNTIMES, Failure, NotInstalled, Runtime
from ..text import count
from .draws import fix_draws
from .runtime import make_comparable, written

_PATIENCE = 1800
"""In seconds. A large model takes minutes to compile."""

Judge = Callable[[dict[str, Any]], str | None]
"""How the outputs differ from the reference's, if they do."""


class Deployment:
    """Without a target it does nothing."""

    def __init__(self, context: Context) -> None:
        self.context, self.profile = context, context.target.profile
        self.inputs, self.is_random = 0, False

    def check(self, feed: Mapping[str, Array], label: str, judge: Judge) -> None:
        """Raises `MismatchError`."""
        self.inputs += 1
        if (runtime := self._runtime) is None:
            return
        try:
            outputs = runtime(feed)
        except Failure as failure:
            raise _mismatch(runtime, "fails", f"on {label}: {failure}") from failure
        if not self.is_random and (fault := judge(outputs)):
            raise _mismatch(runtime, "is wrong", f"on {label}, {fault}")

    def conclude(self) -> None:
        """Say what was and was not checked."""
        found, inputs = self.context.diagnostics, count(self.inputs, "input")
        if self.profile is None:
            return
        if not self.inputs:
            found.append(NotChecked(f"the result in {self.profile.name}, for want of a reference"))
        elif self.profile.runtime == "onnxruntime":
            found.append(Checked(f"the result in onnxruntime {onnxruntime.__version__}, on {inputs}"))
        elif (runtime := self._runtime) and self.is_random:
            found.append(Checked(f"that the result runs in {runtime.version}, on {inputs}"))
            found.append(NotChecked(f"its numbers in {runtime.name}, as it draws random ones"))
        elif runtime:
            found.append(Checked(f"the result in {runtime.version}, on {inputs}"))

    @cached_property
    def _runtime(self) -> Runtime | None:
        """With the result loaded. onnxruntime has run it already."""
        if self.profile is None or (name := self.profile.runtime) == "onnxruntime":
            return None
        if name is None:
            self._do_without(f"{self.profile.name}, which graphfix cannot run")
            return None
        try:
            runtime = self.context.cleanup.enter_context(Runtime(name, _PATIENCE))
        except NotInstalled as error:
            self._do_without(f"{name}, which is not installed ({error}); `{RUNTIMES[name]}` adds it")
            return None
        self.context.mention(f"running it in {runtime.version}")
        try:
            self._load(runtime)
        except Failure as failure:
            raise _mismatch(runtime, "does not load", str(failure)) from failure
        return runtime

    def _load(self, runtime: Runtime) -> None:
        model, draft = self.context.model, self.context.draft
        if runtime.name == "onnxruntime-web":  # Other runtimes may lack the nodes that make it comparable.
            make_comparable(model := copy.deepcopy(model))
            draft = None
        else:
            self.is_random = fix_draws(copy.deepcopy(model))
        runtime.load(draft.path if draft else written(model, self.context.store), model)

    def _do_without(self, runtime: str) -> None:
        logging.getLogger("graphfix").info("the result is not run in %s", runtime)
        self.context.diagnostics.append(NotChecked(f"the result in {runtime}"))


def _mismatch(runtime: Runtime, verb: str, detail: str) -> MismatchError:
    return MismatchError(
        f"the result {verb} in {runtime.version}, although onnxruntime runs it rightly; nothing was written\n"
        f"  {detail[:1000]}\n"
        "If an operator is at fault, replace it with --lower. If that is only rounding, raise --tolerance. "
        "Please report this too."
    )
