"""ONNX's layers with what old opsets lack."""

from graphfix.language import Refusal, Tensor, op, rule

from ..common.dtypes import working_type
from ..layers.dropout import native_dropout


@rule("BatchNormalization")
def standard_batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """With mixed types, or by the batch's own statistics, which also update the running ones."""
    dtype = working_type(x.dtype)
    wide, centre, spread = x.to(dtype), mean.to(dtype), variance.to(dtype)
    if training_mode:
        axes = 0, *range(2, x.ndim)
        centred = wide - wide.mean(*axes, keepdim=True)
        centre, spread = wide.mean(*axes), (centred * centred).mean(*axes)
        mean = (mean * momentum + centre * (1 - momentum)).to(mean.dtype)
        variance = (variance * momentum + spread * (1 - momentum)).to(variance.dtype)
    factor = scale.to(dtype) / op.Sqrt(spread + epsilon)
    centre, factor, shift = (y.unsqueeze(*range(1, x.ndim - 1)) for y in (centre, factor, bias.to(dtype)))
    return ((wide - centre) * factor + shift).to(x.dtype), mean, variance


@rule("Dropout")
def standard_dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: bool = False, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    """The input itself, or in training a product with a uniform draw's mask.

    Limits: in training, a `seed` is refused.
    """
    if training_mode and seed is not None and (ratio is None or float(ratio)):
        raise Refusal("dropout is random, and other operators would not draw the same from its seed")
    return native_dropout(x, 0.5 if ratio is None or not training_mode else float(ratio), training_mode)
