"""Language models give PyTorch's tokens, with one decoder graph for the prompt and the steps."""

import json
import resource
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

import graphfix
from samples.make_samples import LogMel

from . import published
from .support import run, session

WHISPER = "openai/whisper-tiny"


def greedy(model, prompt, limit):
    with torch.no_grad():
        tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=limit)
    return tokens[0, len(prompt) :].tolist()


def timed(label, function):
    """With `-s`, this gives the figures in the docs."""
    start, result = time.process_time(), function()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"\n{label}: {time.process_time() - start:.2f} s of CPU, peak {peak:.1f} GB")
    return result


def assert_generates_the_same(model, path, prompts, limit):
    from samples import smollm2

    timed("export", lambda: smollm2.export(model, path))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    runner, end = onnxruntime.InferenceSession(path, options), model.generation_config.eos_token_id
    for prompt in prompts:
        expected = timed("PyTorch", lambda p=prompt: greedy(model, p, limit))
        generated = smollm2.generate(runner, prompt, end, limit)
        assert timed(f"onnxruntime, {len(expected)} tokens", lambda g=generated: list(g)) == expected


def test_the_sample_with_a_small_model(tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(
        vocab_size=50, num_hidden_layers=2, initializer_range=1.0, attn_implementation="eager", **sizes
    )
    assert_generates_the_same(LlamaForCausalLM(config), tmp_path / "m.onnx", [[7], [*range(3, 23)]], 8)


@pytest.mark.slow_model
def test_smollm2(tmp_path):
    from samples.smollm2 import NAME, AutoTokenizer, load

    model = load()
    chat = [{"role": "user", "content": "Tell me a story about a lighthouse."}]
    prompt = AutoTokenizer.from_pretrained(NAME).apply_chat_template(chat, add_generation_prompt=True)
    assert_generates_the_same(model, path := tmp_path / "m.onnx", [prompt["input_ids"]], 64)
    weights = sum(x.nbytes for x in model.parameters())
    assert path.stat().st_size < 1.01 * weights  # The head's matrix is the embedding's.


def speech():
    """Piper's voice, at Whisper's rate and padded to its 30 s."""
    from huggingface_hub import hf_hub_download

    repository, file = published.MODELS["Piper"]
    config = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_text("utf-8"))
    phonemes = "^ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.$"  # noqa: RUF001
    ids = np.array([[n for phoneme in phonemes for n in (*config["phoneme_id_map"][phoneme], 0)]])
    feed = published.feed("Piper") | {"input": ids, "input_lengths": np.array([ids.size])}
    audio, *_ = onnxruntime.InferenceSession(published.download("Piper")).run(None, feed)
    scale = 16_000 / config["audio"]["sample_rate"]
    audio = F.interpolate(torch.tensor(audio).view(1, 1, -1), scale_factor=scale, mode="linear")[0]
    return F.pad(audio, (0, 480_000 - audio.shape[1]))


def export_encoder(model, features):
    """As in docs/language-models.md."""

    def encoder(features):
        result = model(features, decoder_input_ids=torch.tensor([[0]]))
        cross = result.cache.cross_attention_cache
        return {"audio": result.encoder_last_hidden_state, "cache_cross_attention_cache": cross}

    return graphfix.export(encoder, features, strict=True)


def export_decoder(model, audio):
    def decoder(tokens, audio, cache):
        return {"logits": model(decoder_input_ids=tokens, encoder_outputs=(audio,), cache=cache).logits}

    with torch.no_grad():
        cache = model(decoder_input_ids=torch.tensor([[1, 2, 3, 4, 5]]), encoder_outputs=(audio,)).cache
    axes = {"tokens": {1: "new"}, "cache_self": {2: "past"}}
    return graphfix.export(decoder, (torch.tensor([[6, 7, 8]]), audio, cache), dynamic_axes=axes, strict=True)


def decode(step, prompt, end):
    tokens = [step(prompt)]
    while tokens[-1] != end and len(tokens) < 30:
        tokens.append(step(tokens[-1:]))
    return tokens


@pytest.mark.slow_model
def test_whisper():
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    model = WhisperForConditionalGeneration.from_pretrained(WHISPER, attn_implementation="eager")
    processor = WhisperProcessor.from_pretrained(WHISPER)
    audio, encoder, tokenizer = speech(), model.get_encoder(), processor.tokenizer
    prompt = tokenizer.convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    features = processor(audio[0].numpy(), sampling_rate=16_000, return_tensors="pt").input_features
    with torch.no_grad():
        encoded, cache = encoder(features).last_hidden_state, None

    @torch.no_grad()
    def eager_step(tokens):
        nonlocal cache
        result = model(decoder_input_ids=torch.tensor([tokens]), encoder_outputs=(encoded,), cache=cache)
        cache = result.cache
        return int(result.logits[0, -1].argmax())

    expected = timed("PyTorch", lambda: decode(eager_step, prompt, tokenizer.eos_token_id))
    assert tokenizer.decode(expected).startswith(" The quick brown")

    noise = torch.randn(1, 16_000)
    front_end = graphfix.export(LogMel(), noise, dynamic_axes={"audio": {1: "samples"}}, strict=True)
    exported = timed("the encoder's export", lambda: export_encoder(model, torch.randn_like(features)))
    names = [x.name for x in exported.graph.output]
    heard = dict(zip(names, run(exported, *run(front_end, audio)), strict=True))
    runner = session(timed("the decoder's export", lambda: export_decoder(model, torch.randn_like(encoded))))
    past = {
        x.name: np.zeros([0 if n == "past" else n for n in x.shape], np.float32)
        for x in runner.get_inputs()
        if x.name.startswith("cache_self")
    }

    def step(tokens):
        feed = {"tokens": np.array([tokens]), **heard, **past}
        logits, *state = runner.run(["logits", *(f"{name}_out" for name in past)], feed)
        past.update(zip(past, state, strict=True))
        return int(logits[0, -1].argmax())

    label = f"onnxruntime, {len(expected)} tokens"
    assert timed(label, lambda: decode(step, prompt, tokenizer.eos_token_id)) == expected
