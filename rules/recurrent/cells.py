"""One step of each kind of recurrent layer.

From opset 10.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias, cast

from graphfix.language import Tensor, check, op, rule

from ..common.constraints import length, rank
from ..linalg.products import linear_
from ..quantised.modules import DynamicWeight

State: TypeAlias = tuple[Tensor, ...]
"""The hidden state, and for an LSTM the cell's."""

_Matrix: TypeAlias = Annotated[Tensor, rank(2)]


class Cell(NamedTuple):
    step: Callable[[Tensor, Tensor, State], State]
    """The next state, from what the input and the hidden state give to the gates."""
    operator: str
    gates: Sequence[int]
    """PyTorch's number for each of the operator's gates."""
    attributes: Callable[[int], dict[str, Any]]
    """The operator's, for so many directions."""


class Weights(NamedTuple):
    """Those of one direction of one layer, in PyTorch's order."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


def _lstm(inputs: Tensor, hidden: Tensor, state: State) -> State:
    admit, forget, candidate, emit = split_gates(inputs + hidden, 4)
    memory = op.Sigmoid(forget) * state[1] + op.Sigmoid(admit) * op.Tanh(candidate)
    return op.Sigmoid(emit) * op.Tanh(memory), memory


def _gru(inputs: Tensor, hidden: Tensor, state: State) -> State:
    (reset, update, new), (old_reset, old_update, old) = split_gates(inputs, 3), split_gates(hidden, 3)
    candidate = op.Tanh(new + op.Sigmoid(reset + old_reset) * old)
    return (candidate + op.Sigmoid(update + old_update) * (state[0] - candidate),)


def _elman(activation: str) -> Cell:
    def step(inputs: Tensor, hidden: Tensor, _: State) -> State:
        return (getattr(op, activation)(inputs + hidden),)

    return Cell(step, "RNN", [0], lambda directions: {"activations": [activation] * directions})


def split_gates(x: Tensor, count: int) -> tuple[Tensor, ...]:
    return op.Split(x, axis=1, num_outputs=count, outputs=count)


LSTM = Cell(_lstm, "LSTM", [0, 3, 1, 2], lambda _: {})
GRU = Cell(_gru, "GRU", [1, 0, 2], lambda _: {"linear_before_reset": 1})
TANH, RELU = _elman("Tanh"), _elman("Relu")


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    dynamic = DynamicWeight.of(weight)
    return cast(Tensor, linear_(x, weight, bias) if dynamic is None else dynamic.linear(x, bias))


def advance(cell: Cell, inputs: Tensor, state: State, weights: Weights) -> State:
    """One step. `inputs` is what the input gives to the gates."""
    hidden, *rest = cell.step(inputs, affine(state[0], weights.hidden, weights.hidden_bias), state)
    return hidden if weights.projection is None else affine(hidden, weights.projection, None), *rest


def _once(cell: Cell, x: Tensor, state: State, weights: Weights) -> State:
    for part in state:
        check(part.shape[0] == x.shape[0], "the state must have the input's batch size")
    return advance(cell, affine(x, weights.input, weights.input_bias), state, weights)


@rule("aten::lstm_cell.default")
def lstm_cell(
    x: _Matrix,
    hx: Annotated[Sequence[_Matrix], length(2)],
    w_ih: _Matrix,
    w_hh: _Matrix,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> State:
    """Two matrix products, and the gates."""
    return _once(LSTM, x, tuple(hx), Weights(w_ih, w_hh, b_ih, b_hh))


def _cell_rule(name: str, cell: Cell) -> Callable[..., State]:
    @rule(f"aten::{name}_cell.default")
    def one_step(
        x: _Matrix,
        hx: _Matrix,
        w_ih: _Matrix,
        w_hh: _Matrix,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> State:
        """Two matrix products, and the cell's activations."""
        return _once(cell, x, (hx,), Weights(w_ih, w_hh, b_ih, b_hh))

    return one_step


gru_cell = _cell_rule("gru", GRU)
rnn_tanh_cell = _cell_rule("rnn_tanh", TANH)
rnn_relu_cell = _cell_rule("rnn_relu", RELU)
