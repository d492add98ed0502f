"""onnxruntime's LSTM with attention over a memory."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, cat, check, full, op, rule, scan, stack, where

from ..common.constraints import Matrix, rank
from .attributes import only

_Stack = Annotated[Tensor, rank(3)]
_State = tuple[Tensor, Tensor, Tensor]


@rule("com.microsoft::AttnLSTM")
def attention_lstm(
    x: _Stack,
    weight: _Stack,
    recurrence: _Stack,
    bias: Matrix | None,
    lengths: Tensor | None,
    hidden: _Stack | None,
    cell: _Stack | None,
    peepholes: Matrix | None,
    query_weight: _Stack,
    memory_weight: _Stack,
    score_weight: Matrix,
    memory: _Stack,
    memory_lengths: Tensor | None = None,
    attention_weight: _Stack | None = None,
    *,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    activations: Sequence[str] = (),
    **options: Any,
) -> tuple[Tensor, ...]:
    """A Loop of single LSTM steps, each of which takes in Bahdanau's attention from the step before.

    Limits: in two directions, activations with parameters are refused.
    """
    options = only(options, {"activation_alpha", "activation_beta", "clip", "hidden_size", "input_forget"})
    steps, batch, _ = x.shape
    lengths = full([batch], steps) if lengths is None else lengths.to(np.int64)
    check((lengths > 0) & (lengths <= steps), "each sequence must have a length from 1 to that of the input")
    is_hidden = None if memory_lengths is None else arange(memory.shape[1]) >= memory_lengths[:, None]
    zeros = full([1, batch, recurrence.shape[2]], 0, x.dtype)
    if direction == "bidirectional" and options.keys() & {"activation_alpha", "activation_beta"}:
        raise Refusal("in two directions, it does not take `activation_alpha` or `activation_beta`")

    def run(index: int, is_reversed: bool) -> tuple[Tensor, ...]:
        w, r, b, h, c, p = (
            None if y is None else y[index : index + 1]
            for y in (weight, recurrence, bias, hidden, cell, peepholes)
        )
        inputs, keys = op.ReverseSequence(x, lengths) if is_reversed else x, memory @ memory_weight[index]
        functions = activations[3 * index : 3 * index + 3] or None

        def attend(output: Tensor) -> Tensor:
            scores = op.Tanh(keys + (output @ query_weight[index])[:, None]) @ score_weight[index]
            shares = op.Softmax(scores if is_hidden is None else where(is_hidden, -np.inf, scores), axis=1)
            context = (shares[:, None] @ memory).squeeze(1)
            return (
                context if attention_weight is None else cat([output, context], 1) @ attention_weight[index]
            )

        def step(t: Dim, state: _State) -> tuple[_State, Tensor]:
            joined, is_on = cat([inputs[t], state[2]], 1)[None], (lengths > t)[:, None]
            _, h, c = op.LSTM(
                joined, w, r, b, None, *state[:2], p, activations=functions, outputs=3, **options
            )
            return (where(is_on, h, state[0]), where(is_on, c, state[1]), attend(h[0])), where(is_on, h[0], 0)

        nothing = full([batch, weight.shape[2] - x.shape[2]], 0, x.dtype)
        last, y = scan(steps, step, (zeros if h is None else h, zeros if c is None else c, nothing))
        return op.ReverseSequence(y, lengths) if is_reversed else y, *last[:2]

    orders = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    outputs, hiddens, cells = zip(*map(run, range(len(orders)), orders), strict=True)
    return stack(outputs, 1), cat(hiddens), cat(cells)
