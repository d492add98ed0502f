"""LSTM, GRU and RNN: by plainer nodes of their own, or step by step. Where ONNX is silent, as onnxruntime."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    arange,
    cat,
    check,
    derived,
    full,
    lowering,
    maximum,
    op,
    scan,
    stack,
    tensor,
    where,
)

from ...common import floats
from ...common.checks import check_indices
from ...common.constraints import Vector, rank
from ...recurrent.cells import State, split_gates

Activation: TypeAlias = Callable[[Tensor], Tensor]
Step: TypeAlias = Callable[[Tensor, State], State]
"""From the input's part of the gates and the state, to the next state. Its first tensor is the output."""
Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
_Rank3: TypeAlias = Annotated[Tensor, rank(3)]

IS_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], Sequence[float]]] = {
    **{name.lower(): (getattr(op, name), ()) for name in ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus")},
    "elu": (lambda a, x: op.Elu(x, alpha=a), [1.0]),
    "leakyrelu": (lambda a, x: op.LeakyRelu(x, alpha=a), [0.01]),
    "thresholdedrelu": (lambda a, x: op.ThresholdedRelu(x, alpha=a), [0.0]),
    "hardsigmoid": (lambda a, b, x: op.HardSigmoid(x, alpha=a, beta=b), [0.2, 0.5]),
    "affine": (lambda a, b, x: x * a + b, [0.0, 0.0]),
    "scaledtanh": (lambda a, b, x: op.Tanh(x * b) * a, [0.0, 0.0]),
}
"""With the defaults of their parameters."""
_SHUT = 2.0**15
"""A gate's input that outweighs every other term."""


def functions(names: Sequence[str], *given: Iterator[float]) -> list[Activation]:
    """An activation takes the next alpha, and the next beta, only if it has one."""
    if unknown := [name for name in names if name.lower() not in _ACTIVATIONS]:
        raise Refusal(f"there is no activation {unknown[0]!r}")
    rows = (_ACTIVATIONS[name.lower()] for name in names)
    return [partial(function, *map(next, given, defaults)) for function, defaults in rows]


@dataclass(frozen=True)
class Cell:
    """One direction."""

    recurrence: Activation
    """The hidden state's part of the gates."""
    functions: Sequence[Activation]
    clip: float | None

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else floats.clip(x, -self.clip, self.clip)

    def elman(self, inputs: Tensor, state: State) -> State:
        return (self.functions[0](self.clipped(inputs + self.recurrence(state[0]))),)

    def lstm(self, peepholes: Tensor | None, couples: bool, inputs: Tensor, state: State) -> State:
        """Its gates are in ONNX's order: input, output, forget and candidate."""
        (f, g, squash), (h, c) = self.functions, state
        gates = split_gates(inputs + self.recurrence(h), 4)

        def gate(index: int, memory: Tensor | None = None) -> Tensor:
            y = gates[index]
            return self.clipped(y if memory is None or peepholes is None else y + memory * peepholes[index])

        admit = f(gate(0, c))
        c = (1 - admit if couples else f(gate(2, c))) * c + admit * g(gate(3))
        return f(gate(1, c)) * squash(c), c

    def gru(self, recall: Callable[[Tensor, Tensor], Tensor], inputs: Tensor, state: State) -> State:
        """`recall` gives the state's part of the candidate, from the reset gate and the state."""
        (f, g), (h,) = self.functions, state
        size = h.shape[1]
        keep, reset = split_gates(f(self.clipped(inputs[:, : 2 * size] + self.recurrence(h))), 2)
        return ((1 - keep) * g(self.clipped(inputs[:, 2 * size :] + recall(reset, h))) + keep * h,)


def run(step: Step, inputs: Tensor, lengths: Tensor | None, start: State, is_backward: bool) -> State:
    """Every step's output, and each sequence's last state. After its end a sequence gives zeros."""
    count = inputs.shape[0]

    def body(index: Dim, old: State) -> tuple[State, Tensor]:
        time = count - 1 - index if is_backward else index
        new = step(inputs.take(time, 0), old)
        if lengths is None:
            return new, new[0]
        is_running = time < lengths.unsqueeze(1)
        kept = tuple(where(is_running, *pair) for pair in zip(new, old, strict=True))
        return kept, where(is_running, new[0], 0)

    last, y = scan(count, body, start)
    if lengths is not None:
        last = tuple(where(lengths.unsqueeze(1) > 0, state, 0) for state in last)
    return y.flip(0) if is_backward else y, *last


def _stepwise(name: str) -> Callable[..., State | None]:
    @lowering(name, cost=4)
    def stepwise(
        x: _Rank3,
        w: _Rank3,
        r: _Rank3,
        bias: Tensor | None = None,
        lengths: Vector | None = None,
        initial_h: _Rank3 | None = None,
        initial_c: _Rank3 | None = None,
        peepholes: Tensor | None = None,
        *,
        hidden_size: int | None = None,
        direction: Direction = "forward",
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        input_forget: bool = False,
        linear_before_reset: bool = False,
        layout: bool = False,
    ) -> State | None:
        """One MatMul for the inputs of all steps, and a scan over those."""
        if layout:
            return None
        sides, count, size = IS_BACKWARD[direction], len(_USUAL[name]), r.shape[2]
        names = activations or _USUAL[name] * len(sides)
        check(len(names) >= count * len(sides), f"`activations` must name {count} for each direction")
        chosen = functions(names, iter(activation_alpha), iter(activation_beta))
        if lengths is not None:
            check_indices(lengths := lengths.to(np.int64), x.shape[0] + 1, "length")
        results = []
        for side, is_backward in enumerate(sides):
            gated = slice(0, 2 * size if name == "GRU" else None)
            cell = Cell(_product(r, side, gated), chosen[count * side : count * (side + 1)], clip)
            inputs, late = _product(w, side, slice(None))(x), None
            if bias is not None:
                first, second = bias[side].reshape(2, w.shape[1])
                if name == "GRU" and linear_before_reset:  # The reset gate scales the candidate's.
                    second, late = second[gated].pad(0, 0, size), second[2 * size :]
                inputs = inputs + (first + second)
            step: Step = cell.elman
            if name == "LSTM":
                own = None if peepholes is None else peepholes[side].reshape(3, size)
                step = partial(cell.lstm, own, input_forget)
            elif name == "GRU":
                product = _product(r, side, slice(2 * size, None))
                step = partial(cell.gru, partial(_recall, product, late, linear_before_reset))
            given = [initial_h, initial_c][: 1 + (name == "LSTM")]
            start = tuple(full([x.shape[1], size], 0, x.dtype) if h is None else h[side] for h in given)
            results.append(run(step, inputs, lengths, start, is_backward))
        return tuple(stack(parts, -3) for parts in zip(*results, strict=True))

    return stepwise


def _time_first(name: str) -> Callable[..., State | None]:
    @lowering(name, cost=1)
    def time_first(
        x: _Rank3, *operands: Tensor | None, layout: bool = False, **attributes: Any
    ) -> State | None:
        """With the batch first: the usual layout, between Transposes."""
        if not layout:
            return None
        rest = [y.transpose(0, 1) if y is not None and i in (4, 5) else y for i, y in enumerate(operands)]
        y, *last = _node(name, x.transpose(0, 1), *rest, **attributes)
        return y.moveaxis(2, 0), *(state.transpose(0, 1) for state in last)

    return time_first


def _forwards(name: str) -> Callable[..., State | None]:
    @lowering(name, cost=1)
    def forwards(
        x: _Rank3, *operands: Tensor | None, direction: Direction = "forward", **attributes: Any
    ) -> State | None:
        """A forward node for each direction, of which one reads the sequences reversed."""
        has_parameters = "activation_alpha" in attributes or "activation_beta" in attributes
        if direction == "forward" or attributes.get("layout") or has_parameters:
            return None
        lengths, count = (*operands, None, None)[3], len(_USUAL[name])
        names, results = attributes.pop("activations", []), []

        def turned(y: Tensor) -> Tensor:
            return y.flip(0) if lengths is None else op.ReverseSequence(y, lengths.to(np.int64))

        for side, is_backward in enumerate(IS_BACKWARD[direction]):
            own = [y if y is None or y is lengths else _side(y, side) for y in operands]
            attributes["activations"] = names[count * side : count * (side + 1)] or None
            y, *last = _node(name, turned(x) if is_backward else x, *own, **attributes)
            results.append((turned(y.squeeze(1)).unsqueeze(1) if is_backward else y, *last))
        return tuple(cat(parts, -3) for parts in zip(*results, strict=True))

    return forwards


def _masked(name: str) -> Callable[..., State | None]:
    @lowering(name, cost=1)
    def masked(
        x: _Rank3,
        w: _Rank3,
        r: _Rank3,
        bias: Tensor | None = None,
        lengths: Vector | None = None,
        *operands: Tensor | None,
        **attributes: Any,
    ) -> State | None:
        """A node without `sequence_lens`, of whose steps those within each length are taken.

        One more input shuts an LSTM's gates after the end, so that its cell stays as it is.
        """
        is_forward = attributes.get("direction", "forward") == "forward" and not attributes.get("layout")
        shuts = "clip" not in attributes and attributes.get("activations", ["Sigmoid"])[0] == "Sigmoid"
        if lengths is None or not is_forward or (name == "LSTM" and not shuts):
            return None
        check_indices(lengths := lengths.to(np.int64), x.shape[0] + 1, "length")
        is_running, size = (arange(x.shape[0])[:, None] < lengths)[..., None], r.shape[2]
        if name == "LSTM":
            x = cat([where(is_running, x, 0), (~is_running).to(x.dtype)], 2)
            column = tensor(np.repeat([-_SHUT, 0, _SHUT, 0], int(size))[None, :, None], w.dtype)
            wider = derived(lambda *parts: np.concatenate(parts, 2), w, column)
            w = cat([w, column], 2) if wider is None else wider
        y, _, *cell = _node(name, x, w, r, bias, None, *operands, **attributes)
        ends = maximum(lengths - 1, 0) * x.shape[1] + arange(x.shape[1])
        last = y.flatten(0, 2).take(ends, 0)[None], *cell
        return where(is_running[:, None], y, 0), *(where(lengths[:, None] > 0, state, 0) for state in last)

    return masked


time_first_lstm, time_first_gru, time_first_rnn = map(_time_first, _USUAL)
masked_lstm, masked_gru, masked_rnn = map(_masked, _USUAL)
forwards_lstm, forwards_gru, forwards_rnn = map(_forwards, _USUAL)
stepwise_lstm, stepwise_gru, stepwise_rnn = map(_stepwise, _USUAL)


def _node(name: str, *operands: Tensor | None, **attributes: Any) -> State:
    results: State = getattr(op, name)(*operands, **attributes, outputs=2 + (name == "LSTM"))
    return results


def _side(x: Tensor, side: int) -> Tensor:
    part = derived(lambda array: array[side : side + 1], x)
    return x[side : side + 1] if part is None else part


def _product(weights: Tensor, side: int, rows: slice) -> Activation:
    """With these rows of one direction's matrix."""
    turned = derived(lambda array: array[side, rows].T, weights)
    matrix = weights[side, rows].transpose(0, 1) if turned is None else turned
    return lambda x: x @ matrix


def _recall(product: Activation, bias: Tensor | None, is_linear: bool, reset: Tensor, h: Tensor) -> Tensor:
    if not is_linear:
        return product(reset * h)
    return reset * (product(h) if bias is None else product(h) + bias)
