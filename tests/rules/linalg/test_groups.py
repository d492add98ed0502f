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
