import pytest
import torch

import graphfix

from ...graphfix.pytorch.support import assert_same, check, is_right

rand = torch.randn


def ends(*numbers):
    return torch.tensor(numbers, dtype=torch.int32)


FORMS = {
    "rows": [(rand(n, 4), rand(3, 4, 8)) for n in (12, 4)],
    "columns": [(rand(3, 5, 4), rand(4, n)) for n in (12, 4)],
    "inner": [(rand(5, n), rand(n, 8)) for n in (12, 4)],
}


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("form", FORMS)
def test_groups_along_an_axis(form, opset):
    def function(a, b, offsets):
        return torch._grouped_mm(a, b, offsets)

    traced, other = FORMS[form]
    axes = {"rows": {"a": [0]}, "columns": {"b": [1]}, "inner": {"a": [1], "b": [0]}}[form]
    model = graphfix.export(function, (*traced, ends(4, 8, 12)), dynamic_axes=axes, opset=opset, verify=False)
    assert_same(model, function, *traced, ends(4, 4, 12))
    assert_same(model, function, *other, ends(0, 4, 4))
    assert not is_right(model, function, *traced, ends(8, 4, 12))


def test_what_transformers_calls_in_a_program():
    pytest.importorskip("transformers.integrations.moe")
    function = torch.ops.transformers.grouped_mm_fallback
    check(lambda *xs: function(*xs), (*FORMS["rows"][0], ends(3, 3, 10)), verify=False)


@pytest.mark.parametrize("opset", [10, 17])
def test_many_groups(opset):
    def inputs(counts):
        return rand(int(counts.sum()), 4), rand(40, 4, 8), counts.cumsum(0).int()

    traced, *others = (inputs(torch.randint(3, (40,)) * (torch.arange(40) < n)) for n in (20, 40, 7))
    model = graphfix.export(
        lambda a, b, c: torch._grouped_mm(a, b, c), traced, dynamic_axes={"a": [0]}, opset=opset, verify=False
    )
    for other in others:
        assert_same(model, torch._grouped_mm, *other)


STACK = torch.nn.Parameter(rand(24, 64, 80), requires_grad=False)
CHOSEN = {
    "right": lambda x, ids: x[:, None, None, :64] @ STACK[ids],
    "left": lambda x, ids: torch.bmm(STACK[ids[:, 0]], x[:, :, None].expand(-1, -1, 3)),
    "einsum": lambda x, ids: torch.einsum("ti,taoi->tao", x, STACK[ids]),
}


@pytest.mark.parametrize(("form", "opset"), [("right", 10), ("right", 17), ("left", 17), ("einsum", 17)])
def test_no_matrix_is_copied_for_each_token(form, opset):
    def function(x):
        return CHOSEN[form](x, x[:, :48].topk(2).indices - 24)

    model = check(function, *(rand(n, 80) for n in (3, 1, 0, 70)), axes=[0], opset=opset)
    (stack,) = (x.name for x in model.graph.initializer if len(x.dims) == 3)
    assert not any(stack in node.input for node in model.graph.node)


def test_two_stacks():
    check(lambda a, b: torch._grouped_mm(a, b), (rand(3, 5, 4), rand(3, 4, 8)))


@pytest.mark.parametrize(
    "family",
    ["olmoe", *(pytest.param(name, marks=pytest.mark.slow_model) for name in ("qwen3_moe", "mixtral"))],
)
def test_a_mixture_of_experts(family):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 8, "moe_intermediate_size": 8, "vocab_size": 32}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    experts = {"num_experts": 6, "num_local_experts": 6, "num_experts_per_tok": 2}
    config = transformers.AutoConfig.for_model(
        family, **sizes, **counts, **experts, initializer_range=0.5, eos_token_id=0
    )
    network = transformers.AutoModel.from_config(config, experts_implementation="grouped_mm").eval()

    def function(ids):
        return network(ids, torch.ones_like(ids), use_cache=False).last_hidden_state

    check(function, *(torch.randint(32, shape) for shape in [(2, 5), (1, 1), (3, 17)]), axes=[0, 1])
