"""The short-time Fourier transform and its inverse."""

from typing import Annotated

from graphfix.language import (
    Complex,
    Dim,
    Refusal,
    Tensor,
    arange,
    check,
    full,
    linear,
    maximum,
    minimum,
    rule,
    surely,
    where,
)

from ..common.checks import check_shape
from ..common.constraints import NaturalDim, PositiveDim, min_rank
from ..elementwise.complex import AnyTensor
from ..tensors.indexing import slice_
from ..tensors.layout import transpose
from ..tensors.padding import PadMode, pad
from ..tensors.windows import unfold
from .fft import Norm, fft, ifft, irfft, rfft

_LEAST_ENVELOPE = 1e-11  # Below it PyTorch raises.


@rule("aten::stft.default")
def uncentred_stft(
    x: Annotated[AnyTensor, min_rank(1)],
    n_fft: PositiveDim,
    hop_length: PositiveDim | None = None,
    win_length: PositiveDim | None = None,
    window: AnyTensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> AnyTensor:
    """Frames by Gather, then a transform across them. To centre them, `torch.stft` has padded already."""
    flags = normalized, onesided, return_complex, align_to_window
    return stft(x, n_fft, hop_length, win_length, window, False, "constant", *flags)


@rule("aten::stft.center")
def stft(
    x: Annotated[AnyTensor, min_rank(1)],
    n_fft: PositiveDim,
    hop_length: PositiveDim | None = None,
    win_length: PositiveDim | None = None,
    window: AnyTensor | None = None,
    center: bool = True,
    pad_mode: PadMode = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> AnyTensor:
    """Frames by Gather, then a transform across them."""
    hop, win_length = _framing(n_fft, hop_length, win_length)
    if center or align_to_window:
        margin = 2 * (n_fft // 2) if center else n_fft - win_length
        x = pad(x, [margin // 2, margin - margin // 2], pad_mode)
    frames = unfold(x, -1, n_fft, hop) * _window(window, win_length, n_fft, x)
    norm: Norm = "ortho" if normalized else None
    if isinstance(frames, Complex) and onesided:
        raise Refusal("the spectrum of a complex signal is not one-sided")
    is_real = isinstance(frames, Tensor)
    spectrum = (rfft if is_real and onesided is not False else fft)(transpose(frames), None, -2, norm)
    return spectrum if (not is_real if return_complex is None else return_complex) else spectrum.packed()


@rule("aten::istft.default")
def istft(
    spectrum: Annotated[Complex, min_rank(2)],
    n_fft: PositiveDim,
    hop_length: PositiveDim | None = None,
    win_length: PositiveDim | None = None,
    window: AnyTensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: NaturalDim | None = None,
    return_complex: bool = False,
) -> AnyTensor:
    """The inverse transform of each frame, overlap-added and divided by the window's envelope."""
    hop, win_length = _framing(n_fft, hop_length, win_length)
    weights = _window(window, win_length, n_fft, spectrum)
    bins = spectrum.shape[-2]
    is_whole = return_complex or (bins == n_fft if onesided is None else not onesided)
    check(bins == where(is_whole, n_fft, n_fft // 2 + 1), "the spectrum must have the bins of `n_fft`")
    check(hop <= win_length, "the hop must not be longer than the window")
    frames = (ifft if return_complex else irfft)(spectrum, n_fft, -2, "ortho" if normalized else None)
    count = spectrum.shape[-1]
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    wanted = total - 2 * start if length is None else length
    stop = total - start if length is None else minimum(start + length, total)
    _check_overlap(weights * weights, hop, count, start, stop)
    added = _overlap_add(frames * _column(weights), hop), _envelope(weights * weights, hop, count)
    signal, envelope = (slice_(x, -1, start, stop, 1) for x in added)
    result: AnyTensor = signal / envelope
    return result if surely(stop - start == wanted) else _zero_padded(result, 0, wanted - (stop - start))


def _framing(n_fft: Dim, hop_length: Dim | None, win_length: Dim | None) -> tuple[Dim, Dim]:
    """The hop and the window's length, with PyTorch's defaults."""
    check(hop_length is not None or not surely(n_fft < 4), "without `hop_length`, `n_fft` must be at least 4")
    return n_fft // 4 if hop_length is None else hop_length, n_fft if win_length is None else win_length


def _window(window: AnyTensor | None, length: Dim, n_fft: Dim, like: AnyTensor) -> AnyTensor:
    """The window in the middle of `n_fft` points. It is rectangular by default."""
    if window is None:
        window = full([length], 1, like.real_dtype if isinstance(like, Complex) else like.dtype)
    margin = n_fft - length
    check_shape(window.shape, [length], "the window must have `win_length` points")
    check(margin >= 0, "the window must not be longer than `n_fft`")
    padded: AnyTensor = _zero_padded(window, margin // 2, margin - margin // 2)
    return padded


def _check_overlap(squares: AnyTensor, hop: Dim, count: Dim, start: Dim, stop: Dim) -> None:
    """The envelope repeats in the middle, so a few frames show all of its values."""
    few = minimum(count, (squares.shape[0] + hop - 1) // hop + 1)
    end = maximum(stop - (count - few) * hop, minimum(stop, few * hop))
    envelope = slice_(_envelope(squares, hop, few), -1, start, end, 1)
    check(~(abs(envelope) < _LEAST_ENVELOPE), "the windows must cover every sample of the signal")


@linear("x")
def _zero_padded(x: Tensor, before: Dim, after: Dim) -> Tensor:
    return x.pad(-1, before, after)


@linear("x")
def _column(x: Tensor) -> Tensor:
    return x[:, None]


@linear("frames")
def _overlap_add(frames: Tensor, hop: Dim) -> Tensor:
    """Of [..., points, frames]. Rows of n + 1, read as rows of n, are each shifted by one more."""
    blocks = _in_blocks(frames, -2, hop).transpose(-1, -2)
    *lead, depth, count, _ = blocks.shape
    width = count + depth - 1
    skewed = blocks.pad(-2, 0, depth).flatten(-3).narrow(-1, 0, depth * width * hop)
    return skewed.reshape(*lead, depth, width * hop).sum(-2)


@linear("squares")
def _envelope(squares: Tensor, hop: Dim, count: Dim) -> Tensor:
    """`_overlap_add` of equal frames: for each hop of the signal, the sum of the blocks that reach it."""
    blocks = _in_blocks(squares, -1, hop)
    frame = arange(count + blocks.shape[0] - 1)[:, None] - arange(blocks.shape[0])
    return (((frame > -1) & (frame < count)).to(blocks.dtype) @ blocks).flatten()


def _in_blocks(x: Tensor, axis: int, hop: Dim) -> Tensor:
    depth = (x.shape[axis] + hop - 1) // hop
    return x.pad(axis, 0, depth * hop - x.shape[axis]).unflatten(axis, depth, hop)
