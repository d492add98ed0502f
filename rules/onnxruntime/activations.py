"""onnxruntime's activations."""

from graphfix.language import Tensor, rule

from ..elementwise.activations import gelu, swish


@rule("com.microsoft::Gelu", "com.microsoft::BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The standard Gelu, after adding the bias."""
    return gelu(biased(x, bias))


@rule("com.microsoft::FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The standard Gelu by Tanh, after adding the bias."""
    return gelu(biased(x, bias), "tanh")


@rule("com.microsoft::QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    """x * sigmoid(alpha * x)."""
    return swish(x, alpha=alpha)


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias
