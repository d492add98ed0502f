"""Published ONNX models, from the Hugging Face hub, with inputs for them."""

import numpy as np

MODELS = {
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "MiniLM quantised": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "Kokoro quantised": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
}


def download(name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(*MODELS[name])


def feed(name):
    random = np.random.default_rng(0)
    if name.startswith("MiniLM"):
        tokens = random.integers(1000, 20_000, (2, 64))
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": tokens * 0}
    phonemes = random.integers(1, 150, (1, 24))
    if name == "Piper":  # With no noise, so that two runs agree.
        return {"input": phonemes, "input_lengths": np.array([24]), "scales": np.array([0, 1, 0], np.float32)}
    style = random.standard_normal((1, 256), np.float32) / 8
    return {"input_ids": phonemes, "style": style, "speed": np.ones(1, np.float32)}
