"""Running the user's model, and leaving it as it was."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from ..errors import GraphFixError
from ..text import gist
from .arguments import Example, refuse_hidden_tensors
from .gradients import Gradients
from .snapshot import Snapshot
from .trees import Path, leaves, tensors

STATE = "state"
"""What a user vouches for, to export a model that keeps state."""


class KeepsState(GraphFixError):
    """The model has state that is not in its arguments."""


class Call(NamedTuple):
    """One that has returned. It was given copies of the example's tensors and containers."""

    inputs: list[torch.Tensor]
    arguments: dict[str, Any]
    result: Any


class ModelRunner:
    """The model in evaluation mode, while the block lasts. Each run starts from the same state.

    The modules that a plain function calls are taken into the same care when it first calls them.
    """

    def __init__(self, model: Callable[..., Any], may_keep_state: bool = False) -> None:
        self.model, self.may_keep_state = model, may_keep_state
        self.modules: dict[nn.Module, str] = {}
        """Each module that is known, with its name."""
        self.weights: dict[str, torch.Tensor] = {}
        self._known: set[int] = set()
        self.stores = False
        """Whether a run has left something in the model, such as a cache."""
        self.snapshot = Snapshot()
        self.gradients = Gradients()
        self._exit = ExitStack()
        self._exit.callback(self.gradients.restore)

    def __enter__(self) -> "ModelRunner":
        if "torch._dynamo" in sys.modules:  # Undo `torch.compile`.
            self._exit.enter_context(torch.compiler.set_stance("force_eager"))
        owner = getattr(self.model, "__self__", self.model)
        with self._exit:  # Unless this succeeds.
            if isinstance(owner, nn.Module):
                self._adopt(owner)
            self._exit = self._exit.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def calling(self, wrapper: Callable[..., Any]) -> "ModelRunner":
        """The same modules in the same care, called through a wrapper of the model."""
        runner = copy.copy(self)
        runner.model = wrapper
        return runner

    @contextmanager
    def running(self, seed: int = 0) -> Iterator[None]:
        try:
            with (
                nn.modules.module.register_module_forward_pre_hook(self._adopt),
                repeatable(seed),
                self.gradients.running(),
            ):
                yield
        finally:
            self._reset()

    def eager(
        self, example: Example, seed: int = 0, mode: AbstractContextManager[Any] | None = None
    ) -> dict[Path, Any]:
        """The leaves of the result."""
        with self.called(example, seed, mode) as call:
            # An output may be a buffer, which is about to be reset.
            return {path: x.clone() if isinstance(x, torch.Tensor) else x for path, x in leaves(call.result)}

    def takes(self, example: Example) -> bool:
        try:
            self.eager(example)
        except Exception:  # The model may turn it away in any way.
            return False
        return True

    @contextmanager
    def called(
        self, example: Example, seed: int = 0, mode: AbstractContextManager[Any] | None = None
    ) -> Iterator[Call]:
        with self.running(seed):
            inputs = [x.detach().clone() for x in example.inputs.values()]
            example = example.with_inputs(self.gradients.marked(list(example.inputs), inputs))
            with _Observer(self._discover), mode or nullcontext():
                result = example.passed_to(self.model)
            refuse_hidden_tensors(result, "output")
            yield Call(inputs, example.arguments, result)

    def expect(self, example: Example, label: str) -> dict[Path, Any]:
        """`eager`, on an example of the user's."""
        try:
            return self.eager(example)
        except GraphFixError:
            raise
        except Exception as error:
            if self.gradients.learn(error, example.inputs):
                return self.expect(example, label)
            raise GraphFixError(f"the model fails on {label}, in PyTorch itself: {gist(error)}") from error

    def refuse_state(self, example: Example) -> None:
        """Raises if a second call gives other results than the first, because of what that left behind."""
        if self.may_keep_state or not self.stores:
            return
        with self.running(), mock.patch.object(self, "_reset"):
            first, second = (tensors(self.eager(example)) for _ in range(2))
        if not are_same(first, second):
            raise KeepsState(
                "the model keeps state from one call to the next, but an ONNX model cannot; nothing was "
                "written\nPass the state in and out as tensors. If every run is to start from the present "
                f'state, pass vouch="{STATE}".'
            )

    def _discover(self, x: object) -> None:
        """A function may use a parameter that belongs to no module."""
        if callable(x):
            self.gradients.see(x)
        elif isinstance(x, nn.Parameter) and id(x) not in self._known:
            self._add_weight(f"weight_{len(self.weights)}", x)

    def _add_weight(self, name: str, x: torch.Tensor) -> None:
        if id(x) not in self._known and not hasattr(x, "fake_mode"):  # `torch.cond` compiles with fakes.
            self._known.add(id(x))
            self.weights[name] = x
            self.snapshot.add(x)
            self.gradients.set_aside(x)

    def _adopt(self, root: nn.Module, *_: object) -> None:
        if torch.compiler.is_dynamo_compiling() or root in self.modules:
            return
        if torch.compiler.is_exporting() and isinstance(root, torch.fx.GraphModule):
            return  # It is the compiler's copy of a higher-order operator's body.
        if any(nn.parameter.is_lazy(x) for x in (*root.parameters(), *root.buffers())):
            raise GraphFixError(
                "the model has lazy modules whose weights do not exist yet. Call it once first."
            )
        prefix = f"{type(root).__name__}{len(self.modules)}" if self.modules else ""
        modules = {
            module: name for name, module in root.named_modules(prefix=prefix) if module not in self.modules
        }
        self.modules |= modules
        flags = {module: module.training for module in modules if hasattr(module, "training")}
        if any(flags.values()):
            self._exit.callback(_set_training, root, flags)
            _set_mode(root, False)
        with _disable_current_modes():  # A trace may be going on, with tensors that have no contents.
            for module, name in modules.items():
                self._remember(module, f"{name}." if name else "")

    def _remember(self, module: nn.Module, prefix: str) -> None:
        own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        for name, x in (*own, *vars(module).items()):
            if isinstance(x, torch.Tensor):
                self._add_weight(prefix + name, x)
        self.snapshot.add(vars(module))

    def _reset(self) -> None:
        """Undo what a run has stored in the model: a cache would otherwise be traced as a constant."""
        self.stores |= self.snapshot.restore()


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """Quiet inference with these random numbers. The caller's own are as before afterwards."""
    with torch.random.fork_rng(devices=[]), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(seed)
        yield


def unwrapped(model: Callable[..., Any]) -> Callable[..., Any]:
    """Without the wrappers of data parallelism and `torch.compile`, which hide its parameters' names."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


class _Observer(TorchFunctionMode):
    """Under any mode, attention layers also take their plain path. The fused one zeroes padded positions."""

    def __init__(self, see: Callable[[object], None]) -> None:
        super().__init__()
        self.see = see

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        for x in (func, *args, *(kwargs or {}).values()):
            self.see(x)
        return func(*args, **(kwargs or {}))


def _set_mode(root: nn.Module, training: bool) -> None:
    """A program's `module()` has only one mode, and raises if it is asked for any."""
    with ExitStack() as stack:
        for module in (module for module in root.modules() if hasattr(module, "range_constraints")):
            stack.enter_context(mock.patch.dict(vars(module), train=lambda _: None, eval=lambda: None))
        root.train(True) if training else root.eval()


def _set_training(root: nn.Module, flags: Mapping[nn.Module, bool]) -> None:
    _set_mode(root, flags.get(root, False))  # An override of `train` may have more to undo.
    for module, flag in flags.items():
        module.training = flag


def are_same(a: Mapping[Path, torch.Tensor], b: Mapping[Path, torch.Tensor]) -> bool:
    return a.keys() == b.keys() and all(map(_same, a.values(), b.values()))


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and torch.allclose(a, b, 1e-4, 1e-6, equal_nan=True)
