"""Writes the samples that hold onnxruntime's own operators: python samples/make_optimised.py"""

import io
import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, WIDTH, HEADS, LAYERS, POSITIONS = 100, 32, 4, 2, 64


def write_encoder(path):
    """A BERT with random weights, as onnxruntime's transformer optimiser leaves it."""
    import torch
    from onnxruntime.transformers.optimizer import optimize_model
    from torch import nn

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
            self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
            self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

        def forward(self, x, bias):
            def in_heads(y):
                return y.view(y.size(0), y.size(1), HEADS, WIDTH // HEADS).permute(0, 2, 1, 3)

            q, k, v = in_heads(self.query(x)), in_heads(self.key(x)), in_heads(self.value(x))
            scores = q @ k.transpose(-1, -2) / math.sqrt(WIDTH // HEADS) + bias
            y = (scores.softmax(-1) @ v).permute(0, 2, 1, 3)
            x = self.first_norm(self.mix(y.reshape(y.size(0), y.size(1), WIDTH)) + x)
            return self.second_norm(self.down(nn.functional.gelu(self.up(x))) + x)

    class Bert(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.positions, self.segments = (
                nn.Embedding(n, WIDTH) for n in (VOCABULARY, POSITIONS, 2)
            )
            self.register_buffer("places", torch.arange(POSITIONS)[None])
            self.norm, self.layers = nn.LayerNorm(WIDTH), nn.ModuleList(Layer() for _ in range(LAYERS))

        def forward(self, ids, mask, segments):
            x = self.words(ids) + self.segments(segments) + self.positions(self.places[:, : ids.size(1)])
            x, bias = self.norm(x), (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
            for layer in self.layers:
                x = layer(x, bias)
            return x

    torch.manual_seed(0)
    module, file = Bert().eval(), io.BytesIO()
    for vector in (x for x in module.parameters() if x.ndim == 1):
        vector.data += torch.randn_like(vector) / 10
    inputs, output = ["input_ids", "attention_mask", "token_type_ids"], "last_hidden_state"
    torch.onnx.export(
        module,
        tuple(torch.ones(2, 5, dtype=torch.int64) for _ in inputs),
        file,
        dynamo=False,
        opset_version=14,
        input_names=inputs,
        output_names=[output],
        dynamic_axes={name: {0: "batch_size", 1: "sequence_length"} for name in [*inputs, output]},
    )
    optimised = optimize_model(onnx.load_from_string(file.getvalue()), "bert", HEADS, WIDTH, opt_level=0)
    optimised.save_model_to_file(str(path))


class Decoder:
    """A Llama with random weights, in the layout of onnxruntime-genai's model builder for the CPU."""

    WIDTH, KV_HEADS, HEAD_WIDTH, BLOCK = 64, 2, 16, 32

    def __init__(self, is_quantised=True):
        self.is_quantised, self.random = is_quantised, np.random.default_rng(0)
        self.nodes, self.weights = [], []

    def weight(self, name, array):
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def node(self, name, *inputs, outputs=None, domain="", **attributes):
        """The last part of its name is the operator."""
        outputs = outputs or [f"{name}/output_0"]
        self.nodes.append(
            helper.make_node(name.split("/")[-1], inputs, outputs, name, domain=domain, **attributes)
        )
        return outputs[0]

    def floats(self, name, *shape, mean=0, spread=1):
        return self.weight(name, self.random.normal(mean, spread, shape).astype(np.float32))

    def linear(self, name, x, inputs, width, outputs=None):
        stem, spread = name[1:].replace("/", "."), inputs**-0.5
        if not self.is_quantised:
            weight = self.floats(f"{stem}.weight", inputs, width, spread=spread)
            return self.node(f"{name}/MatMul", x, weight, outputs=outputs)
        blocks = width, inputs // self.BLOCK
        packed = self.weight(
            f"{stem}.weight_Q4", self.random.integers(0, 256, (*blocks, self.BLOCK // 2), np.uint8)
        )
        scales = self.floats(f"{stem}.weight_scales", *blocks, spread=spread / 4)
        sizes = {"K": inputs, "N": width, "bits": 4, "block_size": self.BLOCK}
        return self.node(
            f"{name}/MatMulNBits", x, packed, scales, outputs=outputs, domain="com.microsoft", **sizes
        )

    def norm(self, name, x, skip):
        """The normalised sum, and the sum."""
        scale = self.floats(f"{name[1:].replace('/', '.')}.weight", self.WIDTH, mean=1, spread=0.1)
        if skip is None:
            return self.node(
                f"{name}/SimplifiedLayerNormalization", x, scale, epsilon=1e-5, axis=-1, stash_type=1
            ), x
        outputs = [f"{name}/output_0", "", "", f"{name}/output_3"]
        operator = f"{name}/SkipSimplifiedLayerNormalization"
        self.node(operator, x, skip, scale, outputs=outputs, domain="com.microsoft", epsilon=1e-5)
        return outputs[0], outputs[3]

    def lengths(self):
        """The position of each sequence's last token, and the total length."""
        name, one = "/model/attn_mask_reformat", self.weight("one", np.array([1]))
        counts = self.node(f"{name}/ReduceSum", "attention_mask", one, keepdims=0)
        last = self.node(f"{name}/Sub", counts, one)
        shape = self.node(f"{name}/Shape", "attention_mask")
        total = self.node(f"{name}/Gather", shape, self.weight("axis", np.array(1)))
        return [self.node(f"{x}/Cast", x, to=TensorProto.INT32) for x in (last, total)]

    def attention(self, name, x, index, shared):
        packed = self.linear(f"{name}/qkv_proj", x, self.WIDTH, (HEADS + 2 * self.KV_HEADS) * self.HEAD_WIDTH)
        y = self.node(
            f"{name}/GroupQueryAttention",
            *[packed, "", "", f"past_key_values.{index}.key", f"past_key_values.{index}.value", *shared],
            outputs=[f"{name}/output_0", f"present.{index}.key", f"present.{index}.value"],
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=self.KV_HEADS,
            scale=self.HEAD_WIDTH**-0.5,
            local_window_size=-1,
            softcap=0.0,
            do_rotary=1,
            rotary_interleaved=0,
        )
        return self.linear(f"{name}/o_proj", y, HEADS * self.HEAD_WIDTH, self.WIDTH)

    def mlp(self, name, x):
        gate, up = (
            self.linear(f"{name}/{part}_proj", x, self.WIDTH, 4 * self.WIDTH) for part in ("gate", "up")
        )
        gate = self.node(f"{name}/act_fn/Mul", gate, self.node(f"{name}/act_fn/Sigmoid", gate))
        return self.linear(
            f"{name}/down_proj", self.node(f"{name}/Mul", gate, up), 4 * self.WIDTH, self.WIDTH
        )

    def model(self):
        angles = np.outer(np.arange(POSITIONS), 1e4 ** -np.arange(0, 1, 2 / self.HEAD_WIDTH)).astype(
            np.float32
        )
        shared = [
            *self.lengths(),
            self.weight("cos_cache", np.cos(angles)),
            self.weight("sin_cache", np.sin(angles)),
        ]
        table = self.floats("model.embed_tokens.weight", VOCABULARY, self.WIDTH)
        total, skip = self.node("/model/embed_tokens/Gather", table, "input_ids"), None
        for index in range(LAYERS):
            name = f"/model/layers.{index}"
            x, total = self.norm(f"{name}/input_layernorm", total, skip)
            skip = self.attention(f"{name}/attn", x, index, shared)
            x, total = self.norm(f"{name}/post_attention_layernorm", total, skip)
            skip = self.mlp(f"{name}/mlp", x)
        self.linear(
            "/lm_head", self.norm("/model/final_norm", total, skip)[0], self.WIDTH, VOCABULARY, ["logits"]
        )

        def declared(name, dtype, *shape):
            return helper.make_tensor_value_info(name, dtype, ["batch_size", *shape])

        def caches(stem, length):
            names = [f"{stem}.{index}.{part}" for index in range(LAYERS) for part in ("key", "value")]
            return [
                declared(name, TensorProto.FLOAT, self.KV_HEADS, length, self.HEAD_WIDTH) for name in names
            ]

        inputs = [
            declared("input_ids", TensorProto.INT64, "sequence_length"),
            declared("attention_mask", TensorProto.INT64, "total_sequence_length"),
            *caches("past_key_values", "past_sequence_length"),
        ]
        outputs = [
            declared("logits", TensorProto.FLOAT, "sequence_length", VOCABULARY),
            *caches("present", "total_sequence_length"),
        ]
        graph = helper.make_graph(self.nodes, "main_graph", inputs, outputs, self.weights)
        imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


if __name__ == "__main__":
    write_encoder(Path(__file__).with_name("optimised_encoder.onnx"))
    onnx.save(Decoder().model(), Path(__file__).with_name("decoder_4bit.onnx"))
