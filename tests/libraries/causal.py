"""Every type of `transformers.AutoModelForCausalLM`, made small, with its cache in and out.

One graph is fed its own cache from an empty past on, through prompts and steps, beside eager with its own.
"""

import inspect
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import transformers
from torch.overrides import TorchFunctionMode
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, DynamicCache
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.models.llama import modeling_llama  # noqa: F401  It loads what most models need.

from graphfix.frontends.program.naming import whole_name
from graphfix.pytorch.arrays import to_array
from graphfix.pytorch.trees import all_leaves, at, map_tensors, private, put, tensors

from .. import support
from .case import Case, assert_close, enliven
from .shrinking import ORDINARY, parts, shrink

LARGEST = 50_000_000
"""Parameters."""
BATCH, PAST, LENGTH = 2, 6, 3
"""The example's. A sliding window is 8 long, and a chunk 16 or 64."""
DIALOGUES = [(3, [4, 1, 1, 6, 1, 1]), (1, [1, 1, 2, 1]), (2, [75, 1, 66, 1])]
"""A batch size, and the number of tokens in each call."""

_DIVISORS = None, 8, 4, 1
_CACHES = "cache", "past_key_values", "cache_params", "state", "mems", "past_buckets_states"
_HYBRID = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
_HEADS = {"mamba_n_heads": 8, "mamba_d_head": 16}
_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16}
_INDEXER |= {"indexer_budget": 16, "indexer_compress_ratio": 4}
_FIELDS = {
    "bailing_hybrid": {"num_expert_group": 1, "num_experts_per_token": 2},
    "bamba": {"num_hidden_layers": 2, "attn_layer_indices": [1], **_HEADS},
    "dbrx": {"rope_theta": 1e4, "clip_qkv": 8.0},
    "deepseek_v2": {"num_experts_per_tok": 2, "head_dim": 8},
    "dory": {"n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 1, "num_hidden_layers": 3}
    # Its gains start at this, and stay. Redrawn, they make eager differ from itself in float64 by 3%.
    | {"initializer_range": 0.051}
    | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    "dots1": {"n_shared_experts": 1, "n_routed_experts": 4, "num_experts_per_tok": 2},
    "falcon_h1": {"mamba_d_ssm": 128, **_HEADS},
    "granitemoehybrid": _HYBRID | _HEADS,
    "hrm_text": {"H_cycles": 1, "L_cycles": 1, "num_layers_per_stack": 1, "num_hidden_layers": 2},
    "jamba": {"num_hidden_layers": 2, "attn_layer_offset": 1},
    "lfm2_moe": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "nemotron": {"num_key_value_heads": 2},
    "qwen4_exp": _INDEXER,
    "qwen4_exp_text": _INDEXER,
    "recurrent_gemma": {"num_hidden_layers": 3},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"]},
}
"""What a type's defaults lack, or what shrinking by the names of fields gets wrong."""

transformers.logging.set_verbosity_error()


def names():
    return list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)


def build(name, **settings):
    """The first way to shrink it that takes a prompt and a step. `settings` are for `from_config`."""
    errors = []
    for divisor in _DIVISORS:
        try:
            return Decoder(_model(name, divisor, settings)).case()
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _model(name, divisor, settings):
    config = shrink(CONFIG_MAPPING[name](), divisor)
    for part in parts(config):
        vars(part).update({"is_decoder": True} if hasattr(part, "is_decoder") else {})
        vars(part).update(_FIELDS.get(name, {}))
    with torch.device("meta"):
        count = sum(x.numel() for x in AutoModelForCausalLM.from_config(config).state_dict().values())
    if count > LARGEST:
        raise ValueError(f"it still has {count:,} parameters")
    return enliven(AutoModelForCausalLM.from_config(config, dtype=torch.float32, **settings))


def _tokens(batch, past, length, padding=0):
    """Every second row starts with so many tokens of padding."""
    mask = torch.ones(batch, past + length, dtype=torch.int64)
    mask[1::2, :padding] = 0
    return {
        "input_ids": torch.randint(ORDINARY.start, ORDINARY.stop, (batch, length)),
        "attention_mask": mask,
    }


class _FirstOfTies(TorchFunctionMode):
    """PyTorch leaves open which of equal scores `topk` takes. ONNX takes the first."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        return (_topk if func in (torch.topk, torch.Tensor.topk) else func)(*args, **(kwargs or {}))


def _topk(input, k, dim=-1, largest=True, sorted=True):
    ordered = input.sort(dim=dim, descending=largest, stable=True)
    return torch.return_types.topk([x.narrow(dim, 0, k) for x in ordered])


@dataclass
class Decoder:
    model: torch.nn.Module

    def case(self):
        total = "total" if self.key and self.masks_past else "length"
        axes = {"input_ids": {0: "batch", 1: "length"}, "attention_mask": {0: "batch", 1: total}}
        example = self.example()
        note = (
            "it has no cache" if not self.key else "" if self.takes_chunks else "a past takes single tokens"
        )
        hooks = {"compare": self.compare, "by_dynamo": self.by_dynamo}
        return Case(
            self.model, lambda: private(example), axes | self._cache_axes(), {}, [], note=note, **hooks
        )

    @cached_property
    def key(self):
        """The parameter that takes the cache, if there is one."""
        parameters = inspect.signature(self.model.forward).parameters
        key = next((key for key in _CACHES if key in parameters), None)
        return key if "use_cache" in parameters or tensors(self._eager(_tokens(1, 0, 2)).get(key)) else None

    @cached_property
    def masks_past(self):
        """A model without attention takes a mask of the new tokens alone."""
        return self._takes(_tokens(BATCH, PAST, LENGTH)) or not self._takes(_tokens(BATCH, 0, LENGTH))

    @cached_property
    def takes_chunks(self):
        return self._takes(self.tokens(BATCH, PAST, LENGTH))

    def tokens(self, batch, past, length, padding=0):
        return (
            _tokens(batch, past, length, padding)
            if self.masks_past or not past
            else _tokens(batch, 0, length)
        )

    def _takes(self, tokens):
        try:
            self._eager(tokens, self.filled(BATCH, PAST))
        except Exception:
            return False
        return True

    def example(self):
        if not self.key:
            return _tokens(BATCH, 0, PAST)
        tokens = self.tokens(BATCH, PAST, LENGTH if self.takes_chunks else 1, padding=1)
        return {**tokens, self.key: self.filled(BATCH, PAST), "use_cache": True}

    def filled(self, batch, past):
        """A model that returns no cache fills the one that it is given."""
        if (cache := self._eager(tokens := _tokens(batch, 0, past)).get(self.key)) is None:
            self._eager(tokens, cache := DynamicCache(config=self.model.config))
        return cache

    @cached_property
    def axes(self):
        """Of each tensor in the cache, those that follow the batch and the past."""
        sizes = [(BATCH, PAST), (BATCH + 1, PAST), (BATCH, 35)]
        plain, wider, longer = (tensors(self.filled(*pair)) for pair in sizes)
        return {
            path: {axis: "batch" for axis, n in enumerate(wider[path].shape) if n != x.shape[axis]}
            | {axis: "past" for axis, n in enumerate(longer[path].shape) if n != x.shape[axis]}
            for path, x in plain.items()
        }

    @cached_property
    def counters(self):
        short, long = (all_leaves(self.filled(BATCH, past)) for past in (PAST, 35))
        return [path for path, x in short.items() if type(x) is int and long.get(path) != x]

    def empty(self, batch):
        """A filled cache with nothing in it."""
        cache, longer = self.filled(batch, PAST), tensors(self.filled(batch, PAST + 1))
        for path, x in tensors(cache).items():
            shape = [0 if self.axes[path].get(axis) == "past" else n for axis, n in enumerate(x.shape)]
            cache = put(cache, path, x if torch.equal(x, longer[path]) else x.new_zeros(shape))
        for path in self.counters:
            put(cache, path, 0)
        return cache

    def compare(self, session):
        for batch, lengths in DIALOGUES:
            if self.key:
                self._converse(session, batch, lengths if self.takes_chunks else [1] * 11)
            else:
                tokens = _tokens(batch, 0, lengths[0], lengths[0] // 3)
                _assert_logits(_run(session, tokens), self._eager(tokens), tokens)

    def _converse(self, session, batch, lengths):
        cache, past = self.empty(batch), 0
        places = self._places({x.name for x in session.get_inputs()} - _tokens(1, 0, 1).keys(), cache)
        state = {name: _array(at(cache, path)).copy() for name, path in places.items()}
        for length in lengths:
            tokens = self.tokens(batch, past, length, lengths[0] // 3)
            try:
                expected = self._eager(tokens, cache)
                if not past:
                    _assert_logits(expected, self._eager(tokens), tokens)
            except Exception as error:
                if past:
                    return  # Eager itself goes no further.
                raise RuntimeError(f"eager does not take an emptied cache for none: {error}") from error
            try:
                _assert_logits(results := _run(session, tokens | state), expected, tokens)
                cache, state = expected.get(self.key, cache), {x: results[f"{x}_out"] for x in state}
                for name, path in places.items():
                    assert state[name].shape == _array(at(cache, path)).shape, f"{name} has another shape"
            except Exception as error:
                error.args = (f"at batch={batch}, past={past}, length={length}: {error}",)
                raise
            past += length

    def by_dynamo(self):
        """Through a wrapper that flattens the cache, and takes its counters from the mask's length."""
        example = self.example()
        cache = example.pop(self.key, None)
        paths, labels = list(tensors(cache)), list(self.axes.values()) if self.key else []

        def flat(input_ids, attention_mask, *state):
            tokens, remaining = {"input_ids": input_ids, "attention_mask": attention_mask}, iter(state)
            if not self.key:
                return self.model(**tokens)["logits"]
            own = map_tensors(lambda _: next(remaining).clone(), cache)
            for path in self.counters:
                put(own, path, attention_mask.shape[1] - input_ids.shape[1])
            result = self.model(**tokens, **{self.key: own}, use_cache=True)
            return result["logits"], *(at(result[self.key], path) for path in paths)

        module, state = support.Wrapper(flat).eval(), [whole_name((self.key, *path)) for path in paths]
        module.model = self.model
        return torch.onnx.export(
            module,
            (example["input_ids"], example["attention_mask"], *tensors(cache).values()),
            input_names=["input_ids", "attention_mask", *state],
            output_names=["logits", *(f"{name}_out" for name in state)],
            dynamic_shapes=[
                tuple(dict.fromkeys(x, torch.export.Dim.AUTO) for x in ([0, 1], [0, 1], *labels))
            ],
            verbose=False,
        ).model_proto

    @torch.no_grad()
    def _eager(self, tokens, cache=None):
        with _FirstOfTies():
            return self.model(**tokens, **({} if cache is None else {self.key: cache}), use_cache=True)

    def _cache_axes(self):
        """One entry, as a user would write it, wherever the cache has the usual layout."""
        if not self.key:
            return {}
        usual = {0: "batch", 2: "past"}
        if all(axes.items() <= usual.items() for axes in self.axes.values()):
            return {self.key: {axis: label for axes in self.axes.values() for axis, label in axes.items()}}
        return {whole_name((self.key, *path)): axes for path, axes in self.axes.items()}

    def _places(self, names, cache):
        """An input's name is the end of its path."""
        paths = {"_" + whole_name((self.key, *path)): path for path in all_leaves(cache)}
        return {name: next(paths[whole] for whole in paths if whole.endswith(f"_{name}")) for name in names}


def _array(x):
    return to_array(x) if isinstance(x, torch.Tensor) else np.asarray(x)


def _run(session, feed):
    results = session.run(None, {name: _array(x) for name, x in feed.items()})
    return dict(zip((x.name for x in session.get_outputs()), results, strict=True))


def _assert_logits(actual, expected, tokens):
    """What stands at a padded position is anyone's choice. A fault in the cache shows in the next call."""
    is_real = tokens["attention_mask"][:, -tokens["input_ids"].shape[1] :].bool().numpy()
    a, b = _array(actual["logits"]), _array(expected["logits"])
    assert a.shape == b.shape, f"the logits are {list(a.shape)}, not {list(b.shape)}"
    assert_close(*([x[is_real] if x.shape[:2] == is_real.shape else x] for x in (a, b)))
