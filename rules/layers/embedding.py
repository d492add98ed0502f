"""Looking rows up."""

from graphfix.language import Dim, Tensor, linear, rule


@rule("aten::embedding.default")
@linear("weight")
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: Dim = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """One Gather. The options bear only on the gradient."""
    return weight.take(indices, 0)
