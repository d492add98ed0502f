"""A language model with its cache, as one graph: python samples/smollm2.py "What is an FFT?"

It needs `transformers`, downloads 270 MB of weights, and writes smollm2.onnx.
"""

import sys

import numpy as np
import onnxruntime
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import graphfix

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load():
    """Plain attention has the fewest branches on sizes, so it is the quickest to export."""
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32, attn_implementation="eager")


def export(model, path):
    with torch.no_grad():
        cache = model(torch.tensor([[1, 2, 3, 4, 5]])).cache
    example = {
        "input_ids": torch.tensor([[6, 7, 8]]),
        "attention_mask": torch.ones(1, 5 + 3, dtype=torch.int64),
        "cache": cache,
        "logits_to_keep": 1,
    }
    axes = {"input_ids": {1: "new"}, "attention_mask": {1: "total"}, "cache": {2: "past"}}
    graphfix.export(model, example, path, dynamic_axes=axes, strict=True)


def generate(session, prompt, end, limit=100):
    """The likeliest token each time. The prompt is the first step, with a past of length 0."""
    cache = {
        x.name: np.zeros([0 if n == "past" else n for n in x.shape], np.float32)
        for x in session.get_inputs()
        if x.name.startswith("cache")
    }
    outputs, tokens = ["logits", *(f"{name}_out" for name in cache)], prompt
    for total in range(len(prompt), len(prompt) + limit):
        feed = {"input_ids": np.array([tokens]), "attention_mask": np.ones([1, total], np.int64), **cache}
        logits, *state = session.run(outputs, feed)
        tokens, cache = [int(logits[0, -1].argmax())], dict(zip(cache, state, strict=True))
        yield tokens[0]
        if tokens == [end]:
            return


if __name__ == "__main__":
    export(load(), "smollm2.onnx")
    tokenizer, session = AutoTokenizer.from_pretrained(NAME), onnxruntime.InferenceSession("smollm2.onnx")
    chat = [{"role": "user", "content": " ".join(sys.argv[1:]) or "What is an FFT?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    answer = list(generate(session, prompt, tokenizer.eos_token_id))
    print(tokenizer.decode(answer, skip_special_tokens=True))
