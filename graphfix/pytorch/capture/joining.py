"""Joining the models of several paths under If nodes. What both sides compute stands before the If."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, helper

from ...graph.read import bodies_of, nested_nodes
from ...graph.write import Names


@dataclass(frozen=True)
class Route:
    """One path, by the names of its values in a `Pool`."""

    decisions: Sequence[tuple[str, bool]]
    outputs: Sequence[str]


class Pool:
    """The nodes of all paths. Those that compute the same are there once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.names = Names(reserved)
        self.nodes: list[NodeProto] = []
        self.value_info: dict[str, onnx.ValueInfoProto] = {}
        self._by_meaning: dict[Hashable, NodeProto] = {}
        self._producers: dict[str, int] = {}

    def add(self, graph: GraphProto, inputs: Sequence[str]) -> list[str]:
        """Take in a graph whose inputs are these values, and return its outputs."""
        names = {"": "", **{declared.name: name for declared, name in zip(graph.input, inputs, strict=True)}}
        repeats: Counter[Hashable] = Counter()
        for node in graph.node:
            old, operands = list(node.output), [names.get(name, name) for name in _reads(node)]
            call = NodeProto(
                op_type=node.op_type, domain=node.domain, overload=node.overload, attribute=node.attribute
            )
            meaning = call.SerializeToString(), len(old), *operands
            repeats[meaning] += 1  # Within one path, equal calls may be random.
            if (key := (meaning, repeats[meaning])) not in self._by_meaning:
                names |= {name: self.names.unique(name) for name in _defined(node) if name}
                _rename(node, names)
                self._producers |= dict.fromkeys(filter(None, node.output), len(self.nodes))
                self.nodes.append(node)
                self._by_meaning[key] = node
            names.update(zip(old, self._by_meaning[key].output, strict=True))
        for info in graph.value_info:
            info.name = names.get(info.name, info.name)
            self.value_info.setdefault(info.name, info)
        return [names[declared.name] for declared in graph.output]

    def join(self, routes: Sequence[Route], outputs: Sequence[onnx.ValueInfoProto]) -> GraphProto:
        return self._graph(routes, 0, set(), outputs)

    def _graph(
        self, routes: Sequence[Route], depth: int, outer: set[int], outputs: Sequence[onnx.ValueInfoProto]
    ) -> GraphProto:
        while len(routes) > 1 and len({route.decisions[depth][1] for route in routes}) == 1:
            depth += 1  # The other side only raises, or is missing.
        needs = [self._needed([*r.outputs, *self._conditions(r, routes)]) for r in routes]
        here = set.intersection(*needs) - outer
        nodes = [self.nodes[index] for index in sorted(here)]
        known = (self.value_info[name] for node in nodes for name in node.output if name in self.value_info)
        graph = GraphProto(name="side" if outer else "main", node=nodes, output=outputs, value_info=known)
        names = [output.name for output in outputs]
        if len(routes) == 1:
            graph.node.extend(
                helper.make_node("Identity", [a], [b]) for a, b in zip(routes[0].outputs, names, strict=True)
            )
            return graph
        sides: dict[str, Any] = {}
        for attribute, outcome in (("then_branch", True), ("else_branch", False)):
            inner = [
                helper.make_tensor_value_info(self.names.unique(o.name), _element_type(o), None)
                for o in outputs
            ]
            taken = [route for route in routes if route.decisions[depth][1] == outcome]
            sides[attribute] = self._graph(taken, depth + 1, outer | here | {-1}, inner)
        graph.node.append(
            helper.make_node("If", [routes[0].decisions[depth][0]], names, self.names.unique("/If"), **sides)
        )
        return graph

    @staticmethod
    def _conditions(route: Route, routes: Sequence[Route]) -> Iterator[str]:
        """Those at which another route parts from this one."""
        for other in routes:
            pairs = zip(route.decisions, other.decisions, strict=False)
            yield from [mine[0] for mine, theirs in pairs if mine[1] != theirs[1]][:1]

    def _needed(self, names: Iterable[str]) -> set[int]:
        needed, pending = set(), list(names)
        while pending:
            if (index := self._producers.get(pending.pop())) is not None and index not in needed:
                needed.add(index)
                pending += _reads(self.nodes[index])
        return needed


def _element_type(info: onnx.ValueInfoProto) -> int:
    return info.type.tensor_type.elem_type


def _reads(node: NodeProto) -> list[str]:
    nodes = list(nested_nodes([node]))
    outputs = (output.name for inner in nodes for body in bodies_of(inner) for output in body.output)
    return [*(name for inner in nodes for name in inner.input), *outputs]


def _defined(node: NodeProto) -> list[str]:
    nodes = list(nested_nodes([node]))
    inputs = (given.name for inner in nodes for body in bodies_of(inner) for given in body.input)
    return [*inputs, *(name for inner in nodes for name in inner.output)]


def _rename(node: NodeProto, names: Mapping[str, str]) -> None:
    for inner in nested_nodes([node]):
        inner.input[:] = [names[name] for name in inner.input]
        inner.output[:] = [names[name] for name in inner.output]
        for body in bodies_of(inner):
            for info in (*body.input, *body.output, *body.value_info):
                info.name = names.get(info.name, info.name)
