"""An LSTM that quantises its input and, at each step, its hidden state."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, check, full, op, rule, scan, stack, where

from ...common.checks import check_indices, check_shape
from ...common.constraints import Positive, Vector, min_rank, rank
from ...recurrent.cells import State
from ...standard.lowerings.recurrent import IS_BACKWARD, Cell, Direction, Step, functions
from ..activations import biased
from .products import dynamic_quantize_matmul

_Rank3: TypeAlias = Annotated[Tensor, rank(3)]
_ByDirection: TypeAlias = Annotated[Tensor, min_rank(1)]


@rule("com.microsoft::DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: _Rank3,
    w: _Rank3,
    r: _Rank3,
    bias: _ByDirection | None,
    lengths: Vector | None,
    initial_h: _Rank3 | None,
    initial_c: _Rank3 | None,
    peepholes: _ByDirection | None,
    w_scale: _ByDirection,
    w_zero: _ByDirection,
    r_scale: _ByDirection,
    r_zero: _ByDirection,
    *,
    hidden_size: Positive,
    direction: Direction = "forward",
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: bool = False,
) -> tuple[Tensor, ...]:
    """A Loop over the steps, each with a DynamicQuantizeLinear and a MatMulInteger.

    Limits: it quantises the state of the whole batch at once, as onnxruntime does on one thread.
    """
    backward = IS_BACKWARD[direction]
    names = activations or ["sigmoid", "tanh", "tanh"] * len(backward)
    check(len(names) == 3 * len(backward), "`activations` must name three for each direction")
    check_shape(r.shape, [len(backward), hidden_size, 4 * hidden_size], "`r` does not fit `hidden_size`")
    chosen = functions(names, iter(activation_alpha), iter(activation_beta))
    used, zeros = x, full([x.shape[1], hidden_size], 0, x.dtype)
    if lengths is not None:  # The steps behind the longest sequence have no part in the input's range.
        lengths = lengths.to(np.int64)
        check_indices(lengths, x.shape[0] + 1, "length")
        used = x[: lengths.amax()]
    results = []
    for side, is_backward in enumerate(backward):
        recurrence = partial(dynamic_quantize_matmul, b=r[side], b_scale=r_scale[side], b_zero=r_zero[side])
        own = None if peepholes is None else peepholes[side].reshape(3, hidden_size)
        step = partial(Cell(recurrence, chosen[3 * side : 3 * side + 3], clip).lstm, own, input_forget)
        inputs = dynamic_quantize_matmul(used, w[side], w_scale[side], w_zero[side])
        inputs = inputs.pad(0, 0, x.shape[0] - used.shape[0])
        inputs = biased(inputs, None if bias is None else bias[side].reshape(2, 4 * hidden_size).sum(0))
        h, c = (zeros if state is None else state[side] for state in (initial_h, initial_c))
        y, h, c = _run(step, _turned(inputs, lengths) if is_backward else inputs, lengths, h, c)
        results.append((_turned(y, lengths) if is_backward else y, h, c))
    return tuple(stack(parts, -3) for parts in zip(*results, strict=True))


def _run(step: Step, inputs: Tensor, lengths: Tensor | None, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    """Every step's hidden state, and each sequence's last state. After its end a sequence gives zeros."""

    def whole(t: Dim, state: State) -> tuple[State, Tensor]:
        h, c = step(inputs.take(t, 0), state)
        return (h, c), h

    start: State = h, c
    if lengths is None:
        last, y = scan(inputs.shape[0], whole, start)
        return y, *last
    ends = lengths.unsqueeze(1)

    def masked(t: Dim, state: State) -> tuple[State, Tensor]:
        before, last_h, last_c = state
        h, c = step(inputs.take(t, 0), (before, last_c))
        y = where(t < ends, h, 0)
        return (y, where(t < ends, h, last_h), where(t < ends, c, last_c)), y

    start = h, *start
    (_, *rest), y = scan(inputs.shape[0], masked, start)
    return y, *(where(ends > 0, state, 0) for state in rest)


def _turned(x: Tensor, lengths: Tensor | None) -> Tensor:
    return x.flip(0) if lengths is None else op.ReverseSequence(x, lengths)
