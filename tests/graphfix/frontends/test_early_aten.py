"""`ATen` nodes in the forms that PyTorch 1.x writes, against today's PyTorch."""

import pytest
import torch
from torch.nn import functional

import graphfix
from graphfix.language import Tensor, rule

from ...support import assert_matches, exhaustively, fix, parse

W, ROWS = torch.tensor([1.0, -2, 3, 0.5]), torch.tensor([2, 0])
CONSTANTS = """w = Constant<value = float[4] {1, -2, 3, 0.5}>() i = Constant<value = int64[2] {2, 0}>()
    yes = Constant<value = bool {1}>() k = Constant<value = float {3}>()
    o = Constant<value = int64[2] {0, 1}>()"""
LAYER_NORM = 'y = ATen<operator = "layer_norm", normalized_shape = [4], eps = 0.1, cudnn_enable = 1>(x, w, w)'
CASES = {
    "layer_norm": (LAYER_NORM, lambda x: functional.layer_norm(x, [4], W, W, 0.1)),
    "layer_norm without weights": (
        'y = ATen<operator = "layer_norm", normalized_shape = [4], eps = 0.1, cudnn_enable = 1>(x, "", "")',
        lambda x: functional.layer_norm(x, [4], eps=0.1),
    ),
    "group_norm": (
        'y = ATen<operator = "group_norm", num_groups = 2, eps = 0.1, cudnn_enabled = 1>(x, w, w)',
        lambda x: functional.group_norm(x, 2, W, W, 0.1),
    ),
    "embedding_bag": (
        """y, a, b, c = ATen<operator = "embedding_bag", mode = 2, sparse = 0, scale_grad_by_freq = 0,
            include_last_offset = 0, padding_idx = 2>(x, i, o)""",
        lambda x: functional.embedding_bag(ROWS, x, torch.tensor([0, 1]), mode="max", padding_idx=2),
    ),
    "index_fill": ('y = ATen<operator = "index_fill", dim = 1>(x, i, k)', lambda x: x.index_fill(1, ROWS, 3)),
    "index_put": (
        'y = ATen<operator = "index_put">(x, i, o, k, yes)',
        lambda x: x.index_put((ROWS, torch.tensor([0, 1])), torch.tensor(3.0), accumulate=True),
    ),
    "index": ('y = ATen<operator = "index">(x, "", i)', lambda x: x[:, ROWS]),
    "max": ('y, at = ATen<operator = "max", dim = 1, keepdim = 1>(x)', lambda x: x.max(1, True)[0]),
    "a scalar as a tensor": ('y = ATen<operator = "add", alpha = float {2}>(x, w)', lambda x: x + 2 * W),
    "a clip of integers": (
        "n = Cast<to = 7>(x) c = Clip<min = 0.0>(n) y = Cast<to = 1>(c)",
        lambda x: x.long().clamp(min=0).float(),
    ),
}


def model(body, opset=9):
    return parse(f"g (float[n,4] x) => (float[?,?] y) {{ {CONSTANTS} {body} }}", opset, ir_version=4)


@pytest.mark.parametrize("opset", [9, exhaustively(13), exhaustively(18)])
@pytest.mark.parametrize("name", CASES)
def test_the_arguments_find_their_places(name, opset):
    body, function = CASES[name]
    fixed = graphfix.fix(model(body), opset=max(opset, 11) if name == "index_put" else opset)
    for rows in (3, 6):
        assert_matches(fixed, function, torch.randn(rows, 4) * 3)


def test_verification_sees_the_attributes():
    report = graphfix.convert(model(LAYER_NORM), verify=True).report
    assert any("PyTorch" in line for line in report.checked) and not any(
        "layer_norm" in line for line in report.not_checked
    )


def test_a_rule_under_the_bare_name_gets_the_node_as_it_is_written():
    @rule("aten::layer_norm")
    def own(
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        *,
        normalized_shape: list[int],
        eps: float,
        cudnn_enable: bool,
    ) -> Tensor:
        return x * weight + bias

    assert_matches(fix(model(LAYER_NORM), rules=own), lambda x: x * W + W, torch.randn(3, 4))


def test_an_attribute_that_no_overload_has_is_refused():
    with pytest.raises(graphfix.UnresolvedError, match="aten::layer_norm"):
        graphfix.fix(model(LAYER_NORM.replace("eps", "gain")))
