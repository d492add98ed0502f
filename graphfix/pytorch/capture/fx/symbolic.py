"""Tracing on tensors with symbolic sizes and no contents, as the non-strict torch.export does.

That goes on to solve for the sizes' constraints, taking each size to be at least 2. Here a size is any from
0, and whatever the trace assumes of it becomes an assertion. Importing this takes seconds.
"""

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple
from unittest import mock

import sympy
import torch
import torch._dynamo
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._export.utils import _compiling_state_context
from torch._functorch import config as functorch_config
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export._trace import DEFAULT_EXPORT_DYNAMO_CONFIG, _ignore_backend_decomps
from torch.fx.experimental import _config as fx_config
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.fx.passes.runtime_assert import insert_deferred_runtime_asserts
from torch.utils._sympy.numbers import int_oo

from ....frontends.program import higher_order
from ....frontends.program.emitter import Emitter
from ....frontends.program.expressions import evaluate, parse
from ....frontends.program.ir import Block, Operand, Variable
from ..places import user_place
from .importer import import_graph


class Guard(NamedTuple):
    condition: sympy.Basic
    place: str
    is_check: bool
    """Whether PyTorch raises otherwise, so that no input is lost."""


class Symbols(ShapeEnv):
    """The sizes of one trace, and what it has assumed of them."""

    def __init__(self) -> None:
        super().__init__(tracked_fakes=[], duck_shape=False, specialize_zero_one=False)
        self.assumed: list[Guard] = []
        self._is_checking = False
        self._named: dict[Hashable, torch.SymInt] = {}
        with functorch_config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
            self.mode = FakeTensorMode(shape_env=self, allow_non_fake_inputs=True, export=True)

    def integer(self, example: int, name: Hashable = None) -> Any:
        """Those of one name are one symbol. It is not negative unless the example is."""
        if name is None or name not in self._named:
            source = ConstantSource(f"size{len(self.var_to_range)}")
            symbol = self.create_symbol(example, source, DimDynamic.DYNAMIC, positive=None)
            if example >= 0:
                self.constrain_symbol_range(symbol, 0, int_oo)
            self._named[name] = self.create_symintnode(symbol, hint=example)  # type: ignore[assignment]
        return self._named[name]

    def tensor(self, sizes: Sequence[int | torch.SymInt], dtype: torch.dtype) -> torch.Tensor:
        with self.mode, self.suppress_guards(), fx_config.patch(backed_size_oblivious=True):
            return torch.empty(sizes, dtype=dtype)

    def trace(self, function: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> fx.GraphModule:
        """The operators that the function calls itself, and not those that they are made of."""
        self._sources = list(_sources(inputs))
        with self._exporting():
            module: fx.GraphModule = make_fx(lambda given: function(*given), pre_dispatch=True)(inputs)
        if self.deferred_runtime_asserts:
            insert_deferred_runtime_asserts(module, self, "trace", export=True)
        return module

    def block(
        self,
        module: fx.GraphModule,
        reason: Callable[[Guard], str],
        weights: Mapping[str, Variable] | None = None,
    ) -> Block:
        """The trace, behind an assertion for each of its assumptions."""
        block, out = higher_order.lowered(import_graph(module, weights)), Emitter()
        values: dict[str, Operand] = {}
        for symbol, index, axis, is_natural in self._sources:
            value = block.inputs[index] if axis is None else out.size(block.inputs[index], axis)
            if symbol in values:
                out.require(out.python("eq", value, values[symbol]), "axes of one name are equal")
            elif axis is None and is_natural:
                out.require(out.python("ge", value, 0), reason(Guard(sympy.true, "", True)))
            values.setdefault(symbol, value)
        for guard in self.assumed:
            holds = evaluate(parse(sympy.srepr(guard.condition)), lambda x: values[ast.unparse(x)], out)
            out.require(holds, reason(guard))
        return Block(block.inputs, [*out.calls, *block.calls], block.outputs)

    def evaluate_expr(self, *args: Any, **kwargs: Any) -> Any:
        known, result = len(self.guards), super().evaluate_expr(*args, **kwargs)
        self.assumed += (Guard(guard.expr, user_place(), self._is_checking) for guard in self.guards[known:])
        return result

    def guard_or_defer_runtime_assert(self, *args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(self, "_is_checking", True):
            return super().guard_or_defer_runtime_assert(*args, **kwargs)

    @contextmanager
    def _exporting(self) -> Iterator[None]:
        dynamo = asdict(DEFAULT_EXPORT_DYNAMO_CONFIG) | {"do_not_emit_runtime_asserts": False}
        with (
            fx_config.patch(backed_size_oblivious=True),
            torch._dynamo.config.patch(dynamo),
            self.mode,
            _NonStrictTorchFunctionHandler(),
            tracing(TracingContext(self.mode)),
            _ignore_backend_decomps(),
            _compiling_state_context(),
            enable_python_dispatcher(),
        ):
            yield


def _sources(inputs: Sequence[Any]) -> Iterator[tuple[str, int, int | None, bool]]:
    """Each symbol, with the input and the axis that have it, and whether it is taken not to be negative."""
    for index, x in enumerate(inputs):
        for axis, size in enumerate(x.shape) if isinstance(x, torch.Tensor) else [(None, x)]:
            if isinstance(size, torch.SymInt) and size.node.hint is not None:
                yield str(size.node._expr), index, axis, size.node.hint >= 0
