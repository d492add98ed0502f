import itertools

import numpy as np
import onnx
import pytest

import graphfix

from ...support import error_of, exhaustively, run
from .attention.support import RANDOM, compare, floats, halves, kernel, kinds, node_model

EXPERTS, WIDTH, INNER = 5, 32, 48
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}


def routed(*weights):
    """The logits are rounded, so that many are equal."""
    for batch, tokens in [(2, 3), (1, 1), (3, 7)]:
        yield [floats(batch, tokens, WIDTH), floats(batch * tokens, EXPERTS).round(), *weights]


def layers(fused=1):
    first, second = floats(EXPERTS, fused * INNER, WIDTH) / 4, floats(EXPERTS, WIDTH, INNER)
    return [first, floats(EXPERTS, fused * INNER), second, floats(EXPERTS, WIDTH)]


def mixture(operator, examples, opsets=(13,), reference=None, **attributes):
    options = {"constants": range(2, 14), "dynamic": {0: [0, 1], 1: [0], 14: [0]}}
    options |= {"reference": reference} if reference else {}
    return compare(operator, *examples, opsets=opsets, options=options, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"k": 2, "activation_type": "gelu"},
        {"k": 3, "normalize_routing_weights": 1, "swiglu_limit": 1.0, **SWIGLU},
        *(
            pytest.param({"k": k, "activation_type": kind}, marks=pytest.mark.exhaustive)
            for k, kind in [(1, "relu"), (5, "silu"), (2, "identity")]
        ),
    ],
)
def test_mixture(attributes):
    models = mixture("MoE", routed(*layers(1 + ("swiglu_fusion" in attributes))), (11, 21), **attributes)
    assert "Loop" in kinds(models[11])


def test_older_shapes_without_biases():
    first, _, second, _ = layers()
    mixture("MoE", routed(first.reshape(-1, WIDTH, INNER), None, second.reshape(-1, INNER, WIDTH)), k=2)


@pytest.mark.exhaustive
def test_other_gated_layouts_are_as_the_interleaved_one():
    """Only CUDA has kernels for them."""
    w1, b1, w2, b2 = layers(2)

    def interleaved(x, logits, *_, **__):
        attributes = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
        return kernel("MoE", x, logits, w1, b1, w2, b2, **attributes)

    apart = [w1[:, 0::2], b1[:, 0::2], w2, b2, w1[:, 1::2], b1[:, 1::2]]
    mixture("MoE", routed(*apart), reference=interleaved, activation_type="silu", k=2)
    joined = [np.concatenate(apart[i::4], 1) for i in (0, 1)]
    mixture(
        "MoE", routed(*joined, w2, b2), reference=interleaved, activation_type="swiglu", swiglu_fusion=2, k=2
    )


def gelu(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("attributes", "formula"),
    [
        ({"activation_type": "relu2"}, lambda y: y.clip(0) ** 2),
        ({"activation_type": "geglu", "swiglu_fusion": 1}, lambda y: gelu(y[:, 0::2]) * y[:, 1::2]),
        (
            {**SWIGLU, "swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            lambda y: np.minimum(y / (1 + np.exp(-1.7 * y)), 0.5)[:, 0::2] * (y[:, 1::2].clip(-0.5, 0.5) + 1),
        ),
    ],
)
def test_activations_of_cuda_follow_the_schema(attributes, formula):
    w1, b1, w2, b2 = (x[:1] for x in layers(1 + ("swiglu_fusion" in attributes)))

    def one_expert(x, *_, **__):
        return formula(x @ w1[0].T + b1) @ w2[0].T + b2

    given = [floats(3, WIDTH), floats(3, 1), w1, b1, w2, b2]
    compare("MoE", given, opsets=[13], options={"reference": one_expert, "dynamic": False}, **attributes)


def quantised_layers(bits, block, has_zero):
    def layer(rows, columns):
        shape = (EXPERTS, rows, columns // block) if block else (EXPERTS, rows)
        zero = packed(*shape) if has_zero else None
        scales = RANDOM.uniform(0.5, 1, shape).astype(np.float32) / 2**bits
        return [packed(EXPERTS, rows, columns), scales, floats(EXPERTS, rows)], zero

    def packed(*shape):
        return RANDOM.integers(0, 256, (*shape[:-1], (shape[-1] * bits + 7) // 8)).astype(np.uint8)

    (first, zero1), (second, zero2) = layer(2 * INNER, WIDTH), layer(WIDTH, INNER)
    return [*first, *second, None, None, None, zero1, zero2]


@pytest.mark.parametrize(
    ("bits", "block", "has_zero"),
    [
        (4, 16, True),
        *(
            pytest.param(*x, marks=pytest.mark.exhaustive)
            for x in itertools.product([2, 4, 8], [0, 16], [0, 1])
        ),
    ],
)
def test_quantised(bits, block, has_zero):
    """`kernel` gives the weights as inputs. As constants, 8-bit blocks would round the activations too."""
    weights = quantised_layers(bits, block, has_zero)
    attributes = {"expert_weight_bits": bits, "k": 2, **SWIGLU} | ({"block_size": block} if block else {})
    for model in mixture("QMoE", routed(*weights), (11, 21), **attributes).values():
        stored = sum(onnx.numpy_helper.to_array(x).nbytes for x in model.graph.initializer)
        assert stored < sum(x.nbytes for x in weights if x is not None) + 5000


@pytest.mark.exhaustive
def test_quantised_float16():
    mixture("QMoE", map(halves, routed(*quantised_layers(4, 0, True))), k=2, **SWIGLU)


@pytest.mark.parametrize("normalise", [exhaustively(0), 1])
def test_router_weights(normalise):
    given = [[*x, None, floats(*x[1].shape) + 1] for x in routed(*quantised_layers(4, 0, False))]
    mixture("QMoE", given, k=2, normalize_routing_weights=normalise, **SWIGLU)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"k": 6}, "must not exceed"), ({"k": 2, "use_sparse_mixer": 1}, "use_sparse_mixer")],
)
def test_refusals(attributes, message):
    with pytest.raises(graphfix.UnresolvedError, match=message):
        mixture("MoE", routed(*layers()), reference=lambda x, *_, **__: x, **attributes)


@pytest.mark.parametrize("operator", [exhaustively("MoE"), "QMoE"])
def test_target_without_the_loop(operator):
    weights = layers(2) if operator == "MoE" else quantised_layers(4, 16, True)
    attributes = {"k": 2, **SWIGLU} | ({"block_size": 16} if operator == "QMoE" else {})
    examples = list(routed(*weights))
    inputs = {"x0": ["batch", "tokens", WIDTH], "x1": ["rows", EXPERTS]}
    model = node_model(operator, examples[0], 1, attributes)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, f"x{i}") for i, x in enumerate(weights, 2) if x is not None
    )
    model.graph.ClearField("input")
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in inputs.items()
    )
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y0", 1, inputs["x0"]))
    fixed = graphfix.fix(model, target="openvino", lower="com.microsoft")
    assert "Loop" not in kinds(fixed)
    for example in examples:
        assert error_of(run(fixed, *example[:2])[0], kernel(operator, *example, **attributes)[0]) < 1e-5


@pytest.mark.parametrize(
    ("is_half", "is_turned", "producer", "attributes", "is_suspect"),
    [
        (True, True, "", {}, True),
        (True, False, "onnxruntime-genai", {}, True),
        (True, False, "onnxruntime-genai", {"weights_prepacked": 0}, False),
        (False, False, "onnxruntime-genai", {}, False),
        (True, False, "", {}, False),
    ],
)
def test_weights_that_may_be_packed_for_cuda(is_half, is_turned, producer, attributes, is_suspect):
    example = next(routed(*quantised_layers(4, 0, False)))
    if is_turned:
        example[2] = example[2].reshape(EXPERTS, WIDTH, -1)
    model = node_model("QMoE", halves(example) if is_half else example, 1, {"k": 2, **SWIGLU, **attributes})
    model.producer_name = producer
    assert graphfix.analyze(model, lower="com.microsoft").ok != is_suspect
    if is_suspect:
        with pytest.raises(graphfix.UnresolvedError, match="packed for CUDA"):
            graphfix.fix(model, lower="com.microsoft")
        assert "QMoE" not in kinds(graphfix.fix(model, lower="com.microsoft", vouch="QMoE"))
        assert "QMoE" in kinds(graphfix.fix(model))
