"""Recurrent layers, on padded and on packed sequences.

From opset 10.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    derived,
    full,
    op,
    operands_of,
    rule,
    scan,
    stack,
    surely,
    where,
)

from ..common.constraints import Positive, rank
from ..quantised.modules import DynamicWeight
from .cells import GRU, LSTM, RELU, TANH, Cell, State, Weights, advance, affine
from .packing import BatchSizes, Counts, Packed, unpacked

_Initial: TypeAlias = Sequence[Tensor | None]
"""For each part of the state, [directions, batch, size]. None stands for zeros."""
_Stacked: TypeAlias = Annotated[Tensor, rank(3)]


def _layers_rule(name: str, cell: Cell) -> Callable[..., State]:
    @rule(f"aten::{name}.input", f"aten::{name}.data")
    def layers(
        x: Tensor,
        hx: _Stacked | list[_Stacked],
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: Positive,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool = False,
        batch_sizes: Counts | None = None,
    ) -> State:
        """One standard node for each layer.

        Limits: a layer that has a projection, is float64 or is quantised takes a Loop. Dropout while training
        is refused. onnxruntime's LSTM and GRU abort on an empty batch.
        """
        check(not (train and dropout and num_layers > 1), "it drops out between layers; call `eval()` first")
        check(x.ndim == (3 if batch_sizes is None else 2), "the input must have one axis of features")
        state = hx if isinstance(hx, list) else [hx]
        check(len(state) == 1 + (cell is LSTM), "an LSTM's state has two parts, and any other layer's one")
        weights = _by_layer(params, num_layers, 1 + bidirectional, has_biases)
        if batch_sizes is None:
            y, last = _layers(cell, x.transpose(0, 1) if batch_first else x, state, weights, None)
            return y.transpose(0, 1) if batch_first else y, *last
        batch_sizes = BatchSizes.given(batch_sizes)
        y, last = _layers(cell, unpacked(x, batch_sizes), state, weights, batch_sizes.lengths)
        return Packed(y, batch_sizes), *last

    return layers


lstm = _layers_rule("lstm", LSTM)
gru = _layers_rule("gru", GRU)
rnn_tanh = _layers_rule("rnn_tanh", TANH)
rnn_relu = _layers_rule("rnn_relu", RELU)


def _by_layer(
    params: Sequence[Tensor], layers: int, directions: int, has_biases: bool
) -> list[list[Weights]]:
    each, spare = divmod(len(params), layers * directions)
    check(not spare and each - 2 * has_biases in (2, 3), "`params` must hold the weights of every layer")
    names = ["input", "hidden", *["input_bias", "hidden_bias"] * has_biases, "projection"][:each]
    sets = [Weights(**dict(zip(names, params[i:], strict=False))) for i in range(0, len(params), each)]
    return [sets[i : i + directions] for i in range(0, len(sets), directions)]


def _layers(
    cell: Cell,
    x: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Sequence[Weights]],
    lengths: Tensor | None,
) -> tuple[Tensor, State]:
    """The last layer's outputs, and the last state of each. Time comes first."""
    directions, ends = len(weights[0]), []
    for part in state:
        check(part.shape[0] == len(weights) * directions, "each layer and direction must have a state")
    given = [None if _is_zero(part) else part for part in state]
    # onnxruntime has these operators for no wider type than float32.
    is_standard = weights[0][0].projection is None and x.dtype != np.float64
    is_standard &= DynamicWeight.of(weights[0][0].input) is None
    for index, layer in enumerate(weights):
        initial = [None if part is None else part.narrow(0, index * directions, directions) for part in given]
        x, last = (_node if is_standard else _loops)(cell, x, initial, layer, lengths)
        ends.append(last)
    return x, tuple(map(cat, zip(*ends, strict=True)))


def _is_zero(x: Tensor) -> bool:
    return surely([*operands_of(x, "Expand"), x][0] == 0)


def _node(
    cell: Cell, x: Tensor, initial: _Initial, layer: Sequence[Weights], lengths: Tensor | None
) -> tuple[Tensor, State]:
    size = int(layer[0].hidden.shape[-1])
    rows = np.concatenate([np.arange(size) + gate * size for gate in cell.gates])

    def ordered(weights: Sequence[Tensor]) -> Tensor:
        """A constant keeps the name of the first."""
        constant = derived(lambda *arrays: np.stack(arrays)[:, rows], *weights)
        return stack(weights).take(rows, 1) if constant is None else constant

    def joined(*biases: Tensor) -> Tensor:
        constant = derived(lambda *arrays: np.concatenate(arrays, 1), *biases)
        return cat(biases, 1) if constant is None else constant

    inputs, hidden, input_biases, hidden_biases, _ = zip(*layer, strict=True)
    y, *last = getattr(op, cell.operator)(
        x,
        ordered(inputs),
        ordered(hidden),
        None if input_biases[0] is None else joined(ordered(input_biases), ordered(hidden_biases)),
        None if lengths is None else lengths.to(np.int32),
        *initial,
        hidden_size=size,
        direction="bidirectional" if layer[1:] else None,
        **cell.attributes(len(layer)),
        outputs=1 + len(initial),
    )
    return y.transpose(1, 2).flatten(2) if layer[1:] else y.squeeze(1), tuple(last)


def _loops(
    cell: Cell, x: Tensor, initial: _Initial, layer: Sequence[Weights], lengths: Tensor | None
) -> tuple[Tensor, State]:
    (times, batch, _), first = x.shape, layer[0].hidden
    sizes = first.shape[1], first.shape[0] // len(cell.gates)
    for part in initial:
        check(part is None or part.shape[1] == batch, "the state must have the input's batch size")

    def active(rows: Tensor, time: Dim) -> Tensor:
        """Padding must not widen the range that dynamic quantisation spans."""
        if lengths is None or DynamicWeight.of(first) is None:
            return rows
        return where((time < lengths)[..., None], rows, 0)

    def run(direction: int, weights: Weights) -> State:
        inputs = affine(active(x, arange(times)[:, None]), weights.input, weights.input_bias)

        def step(index: Dim, old: State) -> tuple[State, Tensor]:
            time = times - 1 - index if direction else index
            new = advance(cell, inputs.take(time, 0), (active(old[0], time), *old[1:]), weights)
            if lengths is not None:
                new = tuple(where((time < lengths)[:, None], *pair) for pair in zip(new, old, strict=True))
            return new, new[0]

        start = tuple(
            full([batch, size], 0, x.dtype) if part is None else part[direction]
            for part, size in zip(initial, sizes, strict=False)
        )
        last, y = scan(times, step, start)
        y = y.reshape(times, batch, sizes[0])
        return y.flip(0) if direction else y, *last

    outputs, *last = zip(*(run(*pair) for pair in enumerate(layer)), strict=True)
    return cat(outputs, 2), tuple(map(stack, last))
