"""Results that need no `If`: the same value, a choice of numbers, and a tensor resized or rolled."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from onnx import TensorProto

from ....builder.builder import current
from ....errors import Refusal
from ....graph.abstract import MAX_ELEMENTS
from ....graph.facts import NO_FACTS
from ....graph.ir import Node, Value
from ....graph.sizes import Size, is_positive
from ....language import Tensor, tensor, where
from ....standard.editing import contents
from ....tensors.tensor import aval_of, value_of
from .branch import Branch, Pair, Side

_Chain: TypeAlias = tuple[Value, list[Node]]
"""A tensor, and the steps that are applied to it in turn."""

_MEASURES = ("Shape", "Size")
_ARITHMETIC = {"Abs", "Add", "Cast", "Ceil", "Floor", "Max", "Min", "Mul", "Neg", "Sqrt", "Sub", "Where"}
_ARITHMETIC |= {"And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or", "Xor"}
_ARITHMETIC |= {"Concat", "Div", "Mod"}
_MOVES = ("Reshape", "Slice", "Squeeze", "Unsqueeze")
_WHOLE = (TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64)
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)


def choose(branch: Branch) -> bool:
    pairs = branch.pairs()
    found = {result: a for result, (a, b) in pairs.items() if a is b}
    with branch.building() as nodes:
        if branch.condition.aval.condition is not None:
            test = Tensor(branch.condition).reshape()
            sides = [_Outside(branch.then, test, True), _Outside(branch.otherwise, test, False)]
            for method in (_resized, _expanded, _chosen_number):  # A number may be a new size.
                for result, pair in pairs.items():
                    with suppress(Refusal):
                        if result not in found and (value := method(sides, pair)):
                            found[result] = value
    for result, value in found.items():
        if value.producer in nodes and not value.aval.contradicts(result.aval.fixed_part):
            value.aval = result.aval.refined(value.aval)
    branch.before += [*nodes, *branch.replace(found)] if found else []
    return bool(found)


class _Outside:
    """Values for outside the If, which equal those of a side where that runs, and fail nowhere."""

    def __init__(self, side: Side, test: Tensor, outcome: bool) -> None:
        self.side, self.test, self.outcome = side, test, outcome
        self.values: dict[Value, Value] = {}
        condition = aval_of(test).condition
        self.elsewhere = (
            NO_FACTS if condition is None else NO_FACTS.given(1 - condition if outcome else condition)
        )
        """What is known where the side does not run."""

    def number(self, value: Value) -> Value:
        """Raises `Refusal` unless it takes only a little arithmetic."""
        needed, nodes = {value}, []
        for node in reversed(self.side.graph.nodes):
            if any(x in needed and x not in self.values for x in node.results):
                if not _is_little(node):
                    raise Refusal("it is more than arithmetic")
                needed.update(self.side.operands(node))
                nodes.append(node)
        for node in reversed(nodes):
            operands = [self._known(x) for x in self.side.operands(node)]
            if node.operator in ("Div", "Mod") and not _is_divisor(operands[1]):
                raise Refusal("it may divide by 0")
            self.values[node.results[0]] = current().emit(node.call.on(operands))[0]
        return self._known(value)

    def _known(self, value: Value) -> Value:
        if value in self.side.own and value not in self.values:
            raise Refusal("it belongs to the side")
        return self.values.get(value, value)

    def chain(self, value: Value) -> _Chain:
        """The steps that lead to it and could be made to do nothing, as far as nothing else reads them."""
        side, steps = self.side, list[Node]()
        readings, allowed = side.readings(but=_MEASURES), 1
        while (node := side.producer(value)) and readings[value] == allowed:
            operands = side.operands(node)
            if node.operator == "Concat" and len(operands) == 2:  # A roll.
                halves = [side.producer(x) if readings[x] == 1 else None for x in operands]
                axes = [node.call.attribute("axis")]
                wholes = [side.operands(half)[0] for half in halves if half and _cuts(half) == axes]
                if len(wholes) < 2 or wholes[0] is not wholes[1]:
                    break
                value, allowed = wholes[0], 2
            elif _cuts(node) or _pads(node):
                value, allowed = operands[0], 1
            else:
                break
            steps.append(node)
        return value, steps[::-1]

    def applied(self, node: Node, x: Value) -> Value:
        """The step on `x` where the side runs, and else `x`."""
        if node.operator == "Concat":
            first, second = (half.producer for half in self.side.operands(node))
            assert first and second
            result = _emitted(node, [self._sliced(first, x), self._sliced(second, x, is_empty=True)])
        elif node.operator == "Slice":
            result = self._sliced(node, x)
        else:
            widths, *rest = map(self.number, self.side.operands(node)[1:])
            result = _emitted(node, [x, self._or_else(widths, [0] * _length(widths)), *rest])
        self.values[node.results[0]] = result
        return result

    def expanded(self, node: Node) -> Value | None:
        """An Expand of the side, if it would do nothing where the side does not run."""
        x, shape = self.side.operands(node)
        wanted, own, facts = shape.aval.elements, x.aval.shape, self.elsewhere
        if wanted is None or own is None or facts is None or wanted.size > len(own):
            return None
        pairs = zip([*wanted.flat][::-1], own[::-1], strict=False)
        is_idle = all(facts.are_equal(size, 1) or facts.are_equal(size, old) for size, old in pairs)
        return _emitted(node, [x, self.number(shape)]) if is_idle else None

    def _sliced(self, node: Node, x: Value, is_empty: bool = False) -> Value:
        starts, ends, *rest = map(self.number, self.side.operands(node)[1:])
        axes, zeros = _cuts(node), [0] * _length(starts)
        if is_empty:
            return _emitted(node, [x, starts, self._or_else(ends, zeros), *rest])
        starts = self._or_else(starts, zeros)
        plain = _emitted(node, [x, starts, ends, *rest])
        if self._are_equal(plain.aval.shape, x.aval.shape):
            return plain
        return _emitted(node, [x, starts, self._or_else(ends, [Tensor(x).shape[a] for a in axes]), *rest])

    def _or_else(self, vector: Value, idle: Sequence[int | Tensor]) -> Value:
        own = Tensor(vector)
        other = tensor(list(idle), np.int64).to(own.dtype)
        given, wanted = (
            None if x.elements is None else [*x.elements.flat] for x in map(aval_of, (own, other))
        )
        if self._are_equal(given, wanted):
            return vector
        return value_of(where(self.test, own, other) if self.outcome else where(self.test, other, own))

    def _are_equal(self, a: Sequence[Size] | None, b: Sequence[Size] | None) -> bool:
        facts = self.elsewhere
        return facts is not None and a is not None and b is not None and all(map(facts.are_equal, a, b))


def _resized(sides: Sequence[_Outside], pair: Pair) -> Value | None:
    """Each side's steps in turn. Two of a kind would copy the tensor once more than the If does."""
    (x, first), (other, second) = (side.chain(value) for side, value in zip(sides, pair, strict=True))
    if x is not other or {node.operator for node in first} & {node.operator for node in second}:
        return None
    for side, steps in zip(sides, (first, second), strict=True):
        for node in steps:
            x = side.applied(node, x)
    return x


def _expanded(sides: Sequence[_Outside], pair: Pair) -> Value | None:
    """One side expands the tensor that the other gives as it is."""
    for side, value, plain in zip(sides, pair, pair[::-1], strict=True):
        node = side.side.producer(value)
        if node and node.operator == "Expand" and side.side.operands(node)[0] is plain:
            return side.expanded(node)
    return None


def _chosen_number(sides: Sequence[_Outside], pair: Pair) -> Value | None:
    a, b = (value.aval for value in pair)
    if (a.dtype, a.shape) != (b.dtype, b.shape) or not all(
        _is_small(x) and _is_chosen_exactly(x) for x in pair
    ):
        return None
    then, otherwise = (Tensor(side.number(value)) for side, value in zip(sides, pair, strict=True))
    return value_of(where(sides[0].test, then, otherwise))


def _is_chosen_exactly(value: Value) -> bool:
    """onnxruntime's Where turns -0.0 into 0.0."""
    if value.aval.dtype not in _FLOATS:
        return value.aval.dtype in _WHOLE
    if (numbers := contents(value)) is not None:
        return not (np.signbit(numbers) & (numbers == 0)).any()
    node = value.producer
    return node is not None and node.operator == "Cast" and node.call.inputs[0].aval.dtype in _WHOLE


def _is_little(node: Node) -> bool:
    """Whether it is quick, and sure to run but for a division."""
    inputs = [value for value in node.call.inputs if not value.absent]
    if node.operator in _MEASURES or not all(map(_is_small, (*inputs, *node.results))):
        return node.operator in _MEASURES
    if node.operator == "Gather":
        places, length = contents(inputs[1]), min(inputs[0].aval.static_shape or (0,))
        return places is not None and bool(((-length <= places) & (places < length)).all())
    return node.operator in _ARITHMETIC or (node.operator in _MOVES and all(x.aval.data for x in inputs[1:]))


def _is_small(value: Value) -> bool:
    shape = value.aval.static_shape
    return shape is not None and math.prod(shape) <= MAX_ELEMENTS and value.aval.dtype in (*_WHOLE, *_FLOATS)


def _is_divisor(value: Value) -> bool:
    aval = value.aval
    return aval.dtype in _FLOATS or (aval.elements is not None and is_positive(*aval.elements.flat))


def _cuts(node: Node) -> list[int]:
    """The axes of a Slice that takes steps of 1, and else none."""
    if node.operator != "Slice" or len(node.call.inputs) < 4:
        return []
    axes, steps = ([*map(contents, node.call.inputs[3:]), np.ones(1)])[:2]
    return [] if axes is None or steps is None or (steps != 1).any() else list(map(int, axes.flat))


def _pads(node: Node) -> bool:
    """onnxruntime wraps no empty tensor, even by nothing."""
    return node.operator == "Pad" and len(node.call.inputs) > 1 and node.call.attribute("mode") != "wrap"


def _length(vector: Value) -> int:
    if len(shape := vector.aval.static_shape or ()) != 1:
        raise Refusal("its length is not known")
    return shape[0]


def _emitted(like: Node, operands: Sequence[Value]) -> Value:
    (result,) = current().emit(like.call.on(operands))
    if (node := result.producer) and node.call.inputs == operands and like.name:
        node.name = like.name
    return result
