"""Recording the operators that a function calls, by the tracer of the non-strict torch.export.

That infers each result's sizes by PyTorch's formulas, which branch on sizes at every turn: it would assume
that no axis is empty or 1, and fix the length of an LSTM. The rules need none of that. So here each operator
runs on the example, and each size of its result is a new symbol. Only what reads a size assumes anything.
"""

import ast
import operator
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, cast
from unittest import mock

import sympy
import torch
from torch import Tensor, fx
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.fx.experimental import proxy_tensor
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_map_only
from torch.utils._thunk import Thunk

from ....frontends.program.emitter import Emitter
from ....frontends.program.exported.expressions import evaluate, parse
from ....frontends.program.exported.higher_order import lowered
from ....frontends.program.ir import Block, Variable
from ..control.marks import Origin, Source
from ..trace import UNINITIALISED
from .importer import import_graph
from .origins import Origins, operator_of, targets
from .symbolic import NUMBERS, Guard, Symbols

_STATES = ("_set_grad_enabled", "_enter_autocast", "_exit_autocast")
"""Their effects show in the operators and the types."""


class Recorder:
    """The function is given handles: tensors with symbolic sizes and no contents."""

    pre_dispatch = True

    def __init__(self, keys: dict[object, int]) -> None:
        self.symbols, self.origins = Symbols(), Origins(keys)
        self.tracer: Any = None
        self._examples: dict[fx.Node, Any] = {}
        self._unreachable: list[fx.Node] = []
        """Their handles are gone, so their examples may go."""
        self._copies: dict[int, Any] = {}
        self._sources: dict[sympy.Basic, tuple[fx.Node, int | None]] = {}
        """The node and the axis that each symbol stands for."""

    def record(
        self, function: Callable[..., Sequence[Any]], examples: Sequence[Any], axes: Sequence[Collection[int]]
    ) -> None:
        """Each example is a tensor with these dynamic axes, or an integer. It is written to."""

        def handle(x: Any, dynamic: Collection[int]) -> Any:
            if not isinstance(x, Tensor):
                return self.symbols.number(x)
            sizes = [self.symbols.size(n) if axis in dynamic else n for axis, n in enumerate(x.shape)]
            return self.symbols.tensor(sizes, x.dtype, x.is_contiguous())

        def run(*handles: Any) -> Sequence[Any]:
            self.tracer = proxy_tensor.get_proxy_mode().tracer  # type: ignore[union-attr]
            self._last = self.tracer.graph._root
            results = function(*handles)
            self._catch_up()
            return results

        self._inputs, handles = iter(examples), list(map(handle, examples, axes))
        plain, plain_higher = proxy_tensor.proxy_call, HigherOrderOperator.__call__

        def call(mode: Any, func: Any, pre_dispatch: bool, args: Any, kwargs: Any) -> Any:
            if mode.tracer is not self.tracer:  # The body of a higher-order operator has no example.
                return plain(mode, func, pre_dispatch, args, kwargs)
            return self._call(func, args, kwargs)

        def call_higher(op: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self.is_active:
                args = tree_map_only(Tensor, self._as_handle, args)
            return plain_higher(op, *args, **kwargs)  # type: ignore[no-untyped-call]

        with (
            self.symbols.exporting(),
            mock.patch.object(proxy_tensor, "proxy_call", call),
            mock.patch.object(HigherOrderOperator, "__call__", call_higher),
        ):
            self.module = proxy_tensor.make_fx(run, pre_dispatch=self.pre_dispatch)(*handles)
        self._examples.clear()

    def block(self, reason: Callable[[Guard], str], weights: Mapping[str, Variable] | None = None) -> Block:
        """The recording, with an assertion for each of its assumptions. It can be had once."""
        graph = self.module.graph
        for node in [x for x in graph.nodes if getattr(x.target, "__name__", "") in _STATES][::-1]:
            graph.erase_node(node)
        # Any other symbol is one of a higher-order operator's body, which has its own assertions.
        guards = [x for x in self.symbols.assumed if x.condition.free_symbols <= self._sources.keys()]
        symbols = sorted({symbol for guard in guards for symbol in guard.condition.free_symbols}, key=str)
        (output,) = graph.find_nodes(op="output")
        output.args = ([*(results := output.args[0]), *map(self._node_of_symbol, symbols)],)
        block, out = lowered(import_graph(self.module, weights)), Emitter()
        values = dict(zip(map(str, symbols), block.outputs[len(results) :], strict=True))
        for guard in guards:
            holds = evaluate(parse(sympy.srepr(guard.condition)), lambda x: values[ast.unparse(x)], out)
            out.require(holds, reason(guard))
        return Block(block.inputs, [*block.calls, *out.calls], block.outputs[: len(results)])

    @property
    def is_active(self) -> bool:
        """It is not within an operator, nor in the body of a higher-order one."""
        return getattr(proxy_tensor.get_proxy_mode(), "tracer", None) is self.tracer

    def example(self, x: Any) -> Any:
        if isinstance(x, NUMBERS) and x.node.has_hint():
            return x.node.hint
        return self._examples[self._node(x)]

    def origin(self, x: Any) -> Origin:
        return self.origins.of(self._node(x))

    @contextmanager
    def standing_in(self, source: Tensor) -> Iterator[Tensor]:
        """A scalar to assign. The operator that it reaches gets the source."""
        with untraced():
            scalar, call = self.symbols.tensor([], source.dtype), self._call

        def substituting(func: Any, args: Any, kwargs: Any) -> Any:
            if func is torch.ops.aten.fill_.Tensor:
                func = torch.ops.aten.copy_.default
            return call(func, tuple(source if x is scalar else x for x in args), kwargs)

        with mock.patch.object(self, "_call", substituting):
            yield scalar

    def _node(self, x: Any) -> fx.Node:
        if isinstance(x, Tensor):
            proxy = self._proxy(x)
        else:
            proxy = proxy_tensor.get_proxy_slot(x, self.tracer).force()
        self._catch_up()
        return cast(fx.Node, proxy.node)

    def _proxy(self, x: Any) -> Any:
        if isinstance(x, NUMBERS):
            return proxy_tensor.fetch_sym_proxy(self.tracer)(x)
        if not isinstance(x, Tensor):
            return x
        if not proxy_tensor.has_proxy_slot(x, self.tracer):
            if isinstance(x, FakeTensor):
                raise RuntimeError("the model has kept a tensor from an earlier trace, in a global cache")
            with untraced():
                proxy = self.tracer.proxy(self.tracer.create_arg(x))
            proxy_tensor.set_proxy_slot(x, self.tracer, proxy_tensor._ProxyTensor(proxy, None))
        return proxy_tensor.get_proxy_slot(x, self.tracer).proxy

    def _as_handle(self, x: Tensor) -> Tensor:
        """A higher-order operator takes no real tensor."""
        if not isinstance(x, FakeTensor):
            proxy = self._proxy(x)
            with untraced():
                x = self.symbols.tensor(x.shape, x.dtype)
            proxy_tensor.set_proxy_slot(x, self.tracer, proxy_tensor._ProxyTensor(proxy, None))
        return x

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        for size in args[0].shape if torch.Tag.inplace_view in func.tags else ():
            self._proxy(size)  # It is otherwise taken when it is first used, and so of the new shape.
        operands: list[Tensor] = []
        map_aggregate((args, kwargs), lambda x: operands.append(x) if isinstance(x, Tensor) else None)
        proxy = self.tracer.create_proxy("call_function", func, *map_aggregate((args, kwargs), self._proxy))
        self._catch_up()
        written = {
            id(self._examples[node]): x
            for x in operands
            if (node := self._proxy(x).node) in targets(proxy.node)
        }
        with torch._C.DisableTorchFunction():
            return self._result(proxy, written, operands if torch.Tag.pointwise in func.tags else ())

    def _result(self, proxy: Any, written: Mapping[int, Tensor], broadcast: Sequence[Tensor]) -> Any:
        """What the function gets. `written` are its handles to overwrite, by their examples."""
        node, example = proxy.node, self._examples[proxy.node]
        is_constant = self.origins.of(node).source == Source.NOTHING
        if isinstance(example, list | tuple):
            items = [
                self.tracer.create_proxy("call_function", operator.getitem, (proxy, index), {})
                for index in range(len(example))
            ]
            self._catch_up()
            self._unreachable.append(node)
            return type(example)([self._result(item, written, ()) for item in items])
        if isinstance(example, (*NUMBERS, int, float)):
            if is_constant:
                return example
            number: Any = example if isinstance(example, NUMBERS) else self.symbols.number(example + 0)
            self._sources.setdefault(number.node._expr, (node, None))
            with untraced():
                number = number != 0 if isinstance(example, bool) else number
            node.meta["val"] = number
            proxy_tensor.set_proxy_slot(number, self.tracer, Thunk(lambda: proxy))
            return number
        if not isinstance(example, Tensor):
            return example
        handle = written.get(id(example))
        if example.layout != torch.strided or example.is_quantized:
            raise RuntimeError(f"{node.target} gives a sparse or a quantised tensor")
        is_out = not operator_of(node).endswith("_")
        if handle is None or is_out or torch.Tag.inplace_view in getattr(node.target, "tags", ()):
            handle = self._handle(example, is_constant, broadcast, handle)
        proxy_tensor.track_tensor(handle, proxy, constant=None, tracer=self.tracer)
        self._note_symbols(node, handle)
        weakref.finalize(handle, self._unreachable.append, node)
        return handle

    def _handle(
        self, example: Tensor, is_constant: bool, broadcast: Sequence[Tensor], old: Tensor | None
    ) -> Tensor:
        """An axis that broadcasting plainly takes from an operand keeps that symbol."""
        sizes = []
        for n, *others in zip_longest(example.shape[::-1], *(x.shape[::-1] for x in broadcast), fillvalue=1):
            options = {getattr(getattr(x, "node", None), "_expr", x): x for x in others}
            options.pop(1, None)
            if is_constant or not isinstance(n, int) or (others and not options):
                sizes.append(n)
            else:
                sizes.append(options.popitem()[1] if len(options) == 1 else self.symbols.size(n))
        with untraced():
            new = self.symbols.tensor(sizes[: example.ndim][::-1], example.dtype, _is_contiguous(example))
            if isinstance(old, FakeTensor):  # Its shape may have changed, as by `squeeze_` or `out=`.
                old.data = new
        return new if old is None else old

    def _catch_up(self) -> None:
        """Run the nodes that are new."""
        with untraced():
            while (node := self._last.next) is not self.tracer.graph._root:
                self._examples[node] = example = self._run(node)
                self._note_symbols(node, node.meta.get("val"))
                if node.op == "placeholder" or "val" not in node.meta:
                    node.meta["val"] = map_aggregate(example, _description)
                self.origins.visit(node, self._attribute(node) if node.op == "get_attr" else example)
                self._last = node
        while self._unreachable:
            self._examples[self._unreachable.pop()] = None

    def _run(self, node: fx.Node) -> Any:
        if node.op == "placeholder":
            return next(self._inputs)
        if node.op == "get_attr":  # The function may write to a constant.
            x = self._attribute(node)
            return self._copies.setdefault(id(x), x.clone() if type(x) is Tensor else x)
        if isinstance(number := node.meta.get("val"), NUMBERS) and number.node.has_hint():
            return number.node.hint
        if getattr(node.target, "__name__", "") in _STATES:
            return None
        args, kwargs = map_arg((node.args, node.kwargs), self._examples.__getitem__)
        result = node.target(*args, **kwargs)  # type: ignore[operator]
        return result.zero_() if operator_of(node).removeprefix("aten::") in UNINITIALISED else result

    def _attribute(self, node: fx.Node) -> Any:
        return operator.attrgetter(str(node.target))(self.tracer.root)

    def _note_symbols(self, node: fx.Node, x: Any) -> None:
        for axis, size in enumerate(x.shape) if isinstance(x, Tensor) else [(None, x)]:
            if isinstance(size, NUMBERS) and size.node._expr.is_Symbol:
                self._sources.setdefault(size.node._expr, (node, axis))

    def _node_of_symbol(self, symbol: sympy.Basic) -> fx.Node:
        node, axis = self._sources[symbol]
        if axis is None:
            return node
        with node.graph.inserting_after(node):
            size = node.graph.call_function(torch.ops.aten.sym_size.int, (node, axis))
        size.meta["val"] = 0
        return size


@contextmanager
def untraced() -> Iterator[None]:
    """Real tensors are computed with, and nothing is recorded."""
    with (
        proxy_tensor.disable_proxy_modes_tracing(),
        unset_fake_temporarily(),
        torch._C.DisableTorchFunction(),
        torch._C._DisablePythonDispatcher(),
    ):
        yield


def _is_contiguous(example: Tensor) -> bool:
    return not all(isinstance(n, int) for n in example.shape) or example.is_contiguous()


def _description(x: Any) -> Any:
    """For the importer: of the same type, sizes and strides, but without the memory."""
    if type(x) not in (Tensor, torch.nn.Parameter) or x.layout != torch.strided or x.is_quantized:
        return x
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
