"""Whole models with onnxruntime's own operators become standard, and run in other runtimes."""

from functools import partial

import numpy as np
import onnx
import pytest

import graphfix
from graphfix.runtimes import NotInstalled, Runtime
from samples.make_optimised import VOCABULARY, Decoder

from . import published
from .support import SAMPLES, error_of, exhaustively, operators, session


@pytest.fixture(scope="module")
def runtime():
    """By name, a function that gives a model's outputs for each of several sets of inputs."""
    started = {}

    def run(name, model, calls):
        try:
            started[name] = started.get(name) or Runtime(name)
        except NotInstalled:
            pytest.skip(f"{name} is not installed")
        return started[name].run(model, calls)

    yield run
    for child in started.values():
        child.close()


def in_onnxruntime(model, calls):
    return list(map(partial(session(model).run, None), calls))


def standard(model, **options):
    fixed = graphfix.fix(model, lower="com.microsoft", **options)
    assert [entry.domain for entry in fixed.opset_import] == [""]
    assert all(onnx.defs.has(operator) for operator in operators(fixed))
    return fixed


def assert_same(actual, expected):
    for outputs, wanted in zip(actual, expected, strict=True):
        assert max(error_of(a, b) for a, b in zip(outputs, wanted, strict=True)) < 1e-5


def sentences():
    random = np.random.default_rng(0)
    for lengths in [(7, 3), (1,), (12, 40, 5)]:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        ids, segments = (random.integers(0, limit, mask.shape) for limit in (VOCABULARY, 2))
        yield {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}


@pytest.fixture(scope="module", params=["sample", pytest.param("MiniLM", marks=pytest.mark.slow_model)])
def encoder(request, tmp_path_factory):
    path = SAMPLES / "optimised_encoder.onnx"
    if request.param == "MiniLM":
        from onnxruntime.transformers.optimizer import optimize_model

        path = tmp_path_factory.mktemp("encoder") / "model.onnx"
        optimize_model(published.download("MiniLM"), "bert", 12, 384).save_model_to_file(str(path))
    model = onnx.load(path)
    assert {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"} <= set(operators(model))
    return model


@pytest.mark.parametrize("opset", [None, 23, exhaustively(11)])
def test_encoder(encoder, opset):
    fixed, calls = standard(encoder, opset=opset), list(sentences())
    assert ("Attention" in operators(fixed)) == (opset == 23)
    assert_same(in_onnxruntime(fixed, calls), in_onnxruntime(encoder, calls))


@pytest.mark.parametrize("target", ["openvino", "opencv"])
def test_encoder_in_another_runtime(encoder, target, runtime):
    calls = list(sentences())
    assert_same(runtime(target, graphfix.fix(encoder, target=target), calls), in_onnxruntime(encoder, calls))


def dialogue(model, lengths, steps, capacity=0):
    """The calls that generate from prompts of these lengths, each with the model's own cache."""
    runner, random = session(model), np.random.default_rng(0)
    caches = [x for x in runner.get_inputs() if x.name.startswith("past")]
    past = [np.zeros((len(lengths), x.shape[1], capacity, x.shape[3]), np.float32) for x in caches]
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    for step, count in enumerate([max(lengths), *steps]):
        mask = np.pad(mask, [(0, 0), (0, count if step else 0)], constant_values=1)
        feed = {"input_ids": random.integers(0, VOCABULARY, (len(lengths), count)), "attention_mask": mask}
        feed |= {x.name: cache for x, cache in zip(caches, past, strict=True)}
        past = runner.run(None, feed)[1:]
        yield feed


@pytest.fixture(scope="module", params=["4-bit", exhaustively("float")])
def decoder(request):
    return onnx.load(SAMPLES / "decoder_4bit.onnx") if request.param == "4-bit" else Decoder(False).model()


def dialogues(model):
    """A batch of unequal prompts, a second prompt after some tokens, and a buffer of fixed length."""
    return [
        *dialogue(model, [5, 2, 4], [1, 1, 1]),
        *dialogue(model, [1], [1, 6, 1]),
        *dialogue(model, [3, 7], [1, 1], capacity=16),
    ]


@pytest.mark.parametrize("opset", [None, 23, exhaustively(11), exhaustively(17)])
def test_decoder(decoder, opset):
    fixed, calls = standard(decoder, opset=opset), dialogues(decoder)
    assert ({"Attention", "RMSNormalization", "RotaryEmbedding"} <= set(operators(fixed))) == (opset == 23)
    assert_same(in_onnxruntime(fixed, calls), in_onnxruntime(decoder, calls))


def test_decoder_in_openvino(decoder, runtime):
    fixed, calls = graphfix.fix(decoder, target="openvino"), dialogues(decoder)
    assert_same(runtime("openvino", fixed, calls), in_onnxruntime(decoder, calls))


@pytest.mark.filterwarnings(r"ignore:.*an implementation for DequantizeLinear\(28\)")
@pytest.mark.parametrize("opset", [11, 21, *(exhaustively(n) for n in range(12, 29) if n != 21)])
def test_the_quantised_decoder_grows_by_under_a_third(opset):
    model = onnx.load(SAMPLES / "decoder_4bit.onnx")
    assert standard(model, opset=opset).ByteSize() < model.ByteSize() * 4 / 3
