"""A length with small factors: a MatMul for each radix, with the twiddles absorbed into its matrices."""

import numpy as np

from graphfix.language import Dim, Tensor, arange, cached, cat, loop, maximum, minimum, op, tensor, where

from .matrices import Layout, Spec, multiplicity, real_form, roots
from .programs import P

_TYPICAL_RADIX = 17
"""There are as many stages as bring the radices down to about this."""
_LARGEST_RADIX = 128
_STAGE_BUDGET = 2**20
"""A stage has (length so far × radix) entries. A long transform ends on small radices to stay near this."""
_MOST_STAGES = 16


@cached
def factorise(n: Dim) -> tuple[Tensor, Tensor]:
    """What is left of `n` when no radix divides it, and the radices in the order of their stages."""
    candidates = arange(_LARGEST_RADIX) + 1
    logs = op.Log(candidates.to(np.float32))

    def split(_: Dim, state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        rest, radices, _ = state
        size, affordable = op.Log(rest.to(np.float32)), maximum(_STAGE_BUDGET // rest, 4)
        wanted = minimum(size / op.Ceil(size / np.log(_TYPICAL_RADIX)), op.Log(affordable.to(np.float32)))
        usable = (rest % candidates == 0) & (candidates < 4 * affordable) & (candidates > 1)
        radix = op.ArgMin(where(usable, abs(logs - wanted), np.inf), keepdims=0) + 1  # 1 if there is none.
        return rest // radix, cat([radix[None], radices]), (radix == 1) | (radix == rest)

    start = tensor(n), tensor([], np.int64), tensor(n < 2)
    rest, radices, _ = loop(_MOST_STAGES, split, start, until=lambda state: state[2])
    return rest, radices


def cooley_tukey(kind: type[P], spec: Spec, n: Dim, radices: Tensor) -> P:
    """The stages turn [2, n] into [n, 2], with the frequencies in digit-reversed order.

    In a Hermitian transform the first stage keeps only half of its outputs, as the others mirror them.
    The same stages run backwards, transposed, towards a real signal and where that saves a Gather.
    """
    backwards = spec.result is Layout.REAL or (spec.source, spec.result) == (Layout.AFTER, Layout.BEFORE)
    first, count = radices[0], radices.shape[0]
    kept = first // 2 + 1 if spec.hermitian else first
    frequencies, places = _digit_reversal(radices, kept)
    cos, sin = roots(n, -spec.sign if backwards else spec.sign, tensor(1, spec.dtype))

    def matrices(outputs: Tensor, radix: Tensor, later: Dim, source: Layout) -> Tensor:
        """`outputs` are the frequencies that each block yields; `later` is the product of later radices."""
        phases = outputs[:, :, None] * arange(radix) % (n // later) * later
        return real_form(cos.take(phases, 0), sin.take(phases, 0), source, Layout.AFTER)

    def stage(step: Dim, program: P) -> P:
        index = count - 1 - step if backwards else step + 1
        radix, later = radices[index], _product(radices[index + 1 :])
        outputs = frequencies.reshape(-1, radix, later)[..., 0]
        block = matrices(outputs, radix, later, Layout.BEFORE)
        if spec.hermitian:  # The last stage folds the spectrum onto its first half.
            block = block * where(later == 1, _folding(outputs, n, first, backwards), 1)[:, :, None]
        return program.multiply(block.transpose(1, 2) if backwards else block)

    source = Layout.REAL if Layout.REAL in (spec.source, spec.result) else Layout.BEFORE
    head = matrices(arange(kept)[None], first, n // first, source) * spec.scale(n)
    program = kind.empty(spec.dtype)
    if backwards:
        points = minimum(frequencies, n - frequencies) if spec.hermitian else frequencies
        program = program.gather(Layout.AFTER.join(*spec.source.rows(points, spec.inputs(n))))
        return loop(count - 1, stage, program).multiply(head.transpose(1, 2))
    if spec.source is Layout.AFTER:
        program = program.gather(Layout.BEFORE.join(*spec.source.rows(arange(n), n)))
    wanted = arange(spec.outputs(n))
    points = places.take(where(wanted % first < kept, wanted, n - wanted) if spec.hermitian else wanted, 0)
    program = loop(count - 1, stage, program.multiply(head))
    return program.gather(spec.result.join(*Layout.AFTER.rows(points, n)))


def _digit_reversal(radices: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The frequency at each place after the last stage, and the place of each frequency that is kept."""

    def extend(step: Dim, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (frequencies, places), radix = state, radices[step + 1]
        digits = arange(radix)
        frequencies = frequencies[:, None] + digits * places.shape[0]
        return frequencies.reshape(-1), (places * radix + digits[:, None]).reshape(-1)

    return loop(radices.shape[0] - 1, extend, (arange(kept), arange(radices[0])))


def _folding(frequencies: Tensor, n: Dim, first: Tensor, backwards: bool) -> Tensor:
    """Factors that conjugate the upper half and zero the imaginary parts of the DC and Nyquist bins.

    Backwards, a frequency whose mirror image is not kept counts twice.
    """
    signs = op.Sign(n - 2 * frequencies) * op.Sign(frequencies)
    counts = multiplicity(frequencies, first) if backwards else frequencies * 0 + 1
    return Layout.AFTER.join(counts, counts * signs)


def _product(sizes: Tensor) -> Tensor:
    return op.ReduceProd(cat([sizes, tensor([1])]), keepdims=0)
