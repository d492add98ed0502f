"""Stand-ins as the arguments of a call. The tracer follows some, and takes others for constants."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from ...trees import leaves, tensors
from .graphs import C, JitValue, Node, call, inserting_before, nodes_between, plainly, schema_of
from .mending import CONVERTERS, consumed, mend_bool_scalars
from .numbers import Number, frozen, is_integer, kind_of, map_numbers
from .readings import Reader

Parameter = tuple[str, str]
"""An operator, and the name of one of its arguments."""


@dataclass
class Arguments:
    reader: Reader
    constants: Collection[Parameter]
    """Those of which a rule needs the value."""

    def call(
        self, func: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Each stand-in stays dynamic, or is noted. Where PyTorch refuses one, it gets the real number."""
        for kind in (bool, float, int):
            try:
                return self._call(func, name, args, kwargs)
            except TypeError:
                if not any(map(kind_of, tensors([args, kwargs]).values())):
                    raise
            args, kwargs = map_numbers(partial(_frozen_if, kind), (args, kwargs))
        return self._call(func, name, args, kwargs)

    def _call(
        self, func: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        bounds = [(x.start, x.stop, x.step) for _, x in leaves(args) if isinstance(x, slice)]
        scalars = [x for x in tensors([args, kwargs, bounds]).values() if type(x) is Number or is_integer(x)]
        given = dict(zip(map(C._get_value_trace, scalars), scalars, strict=True))
        graph = C._get_tracing_state().graph()
        mark = graph.insertPoint().prev()
        with self.reader.taking_floats() as floats:
            result = func(*args, **kwargs)
        nodes = nodes_between(mark, graph.insertPoint())
        if any(isinstance(x, bool) for x in (*args, *kwargs.values())):
            mend_bool_scalars(graph, nodes)
        if given and (results := tensors(result).values()):
            used = consumed(nodes) | set(map(C._get_value_trace, floats))
            for value, x in given.items():
                single = getattr(x, "single", None)
                is_used = value in used or (single is not None and C._get_value_trace(single) in used)
                if not is_used and not any(x is y for y in results):
                    self.reader.note(f"an argument of {name}", x)
        for x in {id(x): x for x in floats if self.reader.varies(x)}.values():
            self._pass_float(x, sum(x is y for y in floats), nodes)
        for node, index, formal in _slots(nodes if self.constants else ()):
            if (node.kind(), formal.name) in self.constants:
                self._freeze(node, index, given, f"`{formal.name}` of {name}")
        return result

    def _pass_float(self, x: Tensor, count: int, nodes: Sequence[Node]) -> None:
        """The tracer wrote a constant each time that it took this for a float. The value tells which."""
        slots = [
            (node, index, formal)
            for node, index, formal in _slots(nodes)
            if str(formal.type) in ("float", "Optional[float]")
            and node.inputsAt(index).toIValue() == plainly(x.item)
        ]
        is_needed = any((node.kind(), formal.name) in self.constants for node, _, formal in slots)
        if len(slots) != count or is_needed or not self.reader.may_stand_in("a float argument"):
            self.reader.note("float()", x)
            return
        graph = C._get_tracing_state().graph()
        for node, index, _ in slots:
            with inserting_before(graph, node):
                node.replaceInput(index, call(graph, "Float", C._get_value_trace(x)))

    def _freeze(self, node: Node, index: int, given: Mapping[JitValue, Tensor], what: str) -> None:
        value, graph = node.inputsAt(index), C._get_tracing_state().graph()
        if value in given:
            self.reader.note(what, given[value])
            with inserting_before(graph, node):
                node.replaceInput(index, graph.insertConstant(plainly(given[value].clone)))
        elif value.node().kind() in CONVERTERS:
            for inner in range(value.node().inputsSize()):
                self._freeze(value.node(), inner, given, what)


def _frozen_if(kind: type, n: Number) -> Any:
    return frozen(n) if kind_of(n) is kind else n


def _slots(nodes: Sequence[Node]) -> Iterator[tuple[Node, int, Any]]:
    """Each node's arguments, by position and as its schema declares them."""
    for node in nodes:
        formals = schema.arguments if (schema := schema_of(node)) else []
        yield from ((node, index, formal) for index, formal in enumerate(formals[: node.inputsSize()]))
