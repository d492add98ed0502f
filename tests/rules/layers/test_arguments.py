"""What the layers refuse, and the kernels of the GPU, which PyTorch cannot run here."""

import pytest
import torch
import torch.nn.functional as F

from ...support import assert_matches, fix, parse
from ..elementwise.misuses import assert_refused


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("scaled_dot_product_attention(row, x, x)", "`query` must have rank 2 or more"),
        ("_scaled_dot_product_flash_attention_for_cpu(x, x, x)", "`value` need an axis of heads"),
        ("convolution(cube, x, row, one, zero, one, zero, zero, one)", "`weight` must have rank 3 or more"),
        ("convolution(cube, cube, row, zero, zero, one, zero, zero, one)", "`stride` must be at least 1"),
        ("group_norm(cube, zero)", "`num_groups` must be at least 1"),
        ("channel_shuffle(row, one)", "`x` must have rank 2 or more"),
        ("im2col(cube, triple, twice, twice, twice)", "`kernel_size` must have length 1 or 2"),
        ("col2im(x, twice, twice, twice, twice, first)", "`stride` must be at least 1"),
        ("max_pool2d(cube, twice, triple)", "`stride` must have length 2"),
        ("adaptive_avg_pool1d(cube, minus)", "`output_size` must be at least 0"),
    ],
)
def test_a_misuse_is_refused_by_name(call, cause):
    assert_refused(call, cause)


@pytest.mark.parametrize(
    "call",
    [
        "flash_attention(q, k, v, none, yes, no, scale)",
        'efficient_attention(q, k, v, "", no, none, yes, scale)',
        'cudnn_attention(q, k, v, "", no, none, yes, no, scale)',
    ],
)
def test_attention_kernels_of_the_gpu(call):
    model = parse(f"""g (float[1,2,3,4] q, float[1,2,3,4] k, float[1,2,3,4] v) => (float[1,2,3,4] y)
        <double none = {{0}}, double scale = {{0.3}}, bool yes = {{1}}, bool no = {{0}}>
        {{ y = org.pytorch.aten._scaled_dot_product_{call} }}""")
    assert_matches(
        fix(model),
        lambda *xs: F.scaled_dot_product_attention(*xs, is_causal=True, scale=0.3),
        *torch.randn(3, 1, 2, 3, 4),
    )
