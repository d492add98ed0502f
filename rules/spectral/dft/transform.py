"""Applying a transform along one axis of a tensor.

The axis of 2 sits beside the transformed one and inside the MatMul, and a middle axis is multiplied from the
left. So a chain of dense transforms moves no data between its MatMuls.
"""

from collections.abc import Callable
from dataclasses import replace

from graphfix.language import Dim, Tensor, arange, cond, op, surely, tensor, where

from ...tensors.shapes import volume
from .matrices import Layout, Spec, dense
from .planner import is_dense, plan


def transform(x: Tensor, axis: int, n: Dim, spec: Spec) -> Tensor:
    """`x` has the points laid out as `spec.source` from `axis` on; the result has `spec.result` there."""
    along = axis + (spec.source is Layout.BEFORE)
    if not surely(x.shape[along] <= spec.inputs(n)):
        x = x.narrow(along, 0, spec.inputs(n))
    lead, length, trail = x.shape[:axis], x.shape[along], x.shape[axis + len(spec.source.shape(0)) :]
    batch, columns = volume(lead), volume(trail)
    is_last, short = surely(columns == 1), is_dense(spec, n)
    if surely(short):
        flat = x.reshape(*lead, spec.source.size(length), *[columns] * (not is_last))
        result = _by_matrix(flat, dense(spec, n, length), is_last)()
    else:
        flat = x.reshape(batch, spec.source.size(length), *[columns] * (not is_last))
        by_program = _by_program(flat, spec, n, length, is_last)
        if surely(~short):
            result = by_program()
        else:
            matrix = dense(spec, where(short, n, 1), where(short, length, 1))
            result = cond(short, _by_matrix(flat, matrix, is_last), by_program)
    return result.reshape(*lead, *spec.result.shape(spec.outputs(n)), *trail)


def interleaved_plane(x: Tensor, height: Dim, width: Dim, spec: Spec) -> Tensor:
    """The one-sided transform of the last two axes of a real signal, as [..., height, bins, 2].

    Interleaving the halves afterwards would cost as much as a MatMul, so the last axis goes last. Rows k and
    -k are conjugate by then, so they share their two real products.
    """
    half = transform(x, x.ndim - 2, height, replace(spec, result=Layout.BEFORE))[..., :width]
    rows, length, bins = half.shape[-2], half.shape[-1], spec.outputs(width)
    matrix = dense(replace(spec, source=Layout.BEFORE, result=Layout.AFTER, hermitian=False), width, length)
    products = half @ matrix[: 2 * bins].unflatten(1, 2, length).permute(1, 2, 0)
    both = (tensor([[1, 1], [1, -1]], spec.dtype) @ products.flatten(-2)).reshape(
        *x.shape[:-2], 2 * rows, bins, 2
    )
    k = arange(height)
    return both.take(where(k < rows, k, rows + height - k), -3)


# These two return a function, so that what depends only on sizes is outside the If, where it is shared.


def _by_matrix(x: Tensor, matrix: Tensor, is_last: bool) -> Callable[[], Tensor]:
    matrix = matrix.transpose(0, 1) if is_last else matrix
    return lambda: x @ matrix if is_last else matrix @ x


def _by_program(x: Tensor, spec: Spec, n: Dim, length: Dim, is_last: bool) -> Callable[[], Tensor]:
    """The batch of a last axis becomes the columns, since each MatMul needs many."""
    (batch, _, *columns), rows = x.shape, spec.result.size(spec.outputs(n))
    program = plan(spec, n).runner(*((1, batch) if is_last else (batch, *columns)))
    result_shape = tensor([rows, batch] if is_last else [batch, rows, *columns])
    missing = spec.inputs(n) - length

    def run() -> Tensor:
        signal = x
        if not surely(missing == 0):
            points = x.unflatten(1, *spec.source.shape(length))
            signal = points.pad(1 + (spec.source is Layout.BEFORE), 0, missing).reshape(
                batch, spec.source.size(spec.inputs(n)), *columns
            )
        result = op.Reshape(program(signal.transpose(0, 1) if is_last else signal), result_shape)
        return result.transpose(0, 1) if is_last else result

    return run
