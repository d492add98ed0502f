"""Makes a `transformers` configuration small, by the names of its fields."""

import re

from transformers import PretrainedConfig

VOCABULARY = 160
ORDINARY = range(10, 30)
"""The tokens that mean nothing special. Larger special ones are moved to just above."""


def _named(*patterns):
    return re.compile("|".join(patterns)).fullmatch


_DEPTH = _named(
    r"(.*_)?(num|n)_(\w+_)?(layers?|blocks)",
    r"(.*_)?(en|de)coder_layers",
    r"depth|[lxr]_layers|layers|num_layers_per_stack|num_self_attends_per_block",
)
_NOT_DEPTH = _named(r".*(feat_extract|shared|dense|nextn|mtp|pooling|residual|lstm).*")
_STAGES = _named(r"depths?|.*blocks_per_stage|num_block_repeats|stage_num(_blocks|b_of_layers)|block_sizes")
_PICKED_LAYERS = _named(r".*(_layers|_layer_ids|_idxs|_block_ind(ex|ic)es|_attn_indexes|attention_blocks)")
_TAPPED_LAYERS = _named(
    r".*(visual_indexes|feature_layer|hook_ids|layers_indices|state_indices|backbone_out_indices)",
    r"extract_layers|(spatial_)?target_layer(s|_ids)",
)
_UNEVEN = "first_k_dense_replace", "num_dense_layers", "rescale_every"
_HEADS = _named(r".*(heads?|heads_per_(stage|layer)|query_groups)")
_SHARED_HEADS = _named(r".*(key_value|kv|query_groups).*")
_HEAD_WIDTH = _named(r".*(head_?(dim|size)|dim_head|d_head)|d_kv|kv_channels")
_INNER_WIDTH = _named(
    r".*(intermediate_(size|dim)|ffn_(dim|hidden_size)|feed_?forward|mlp_(dim|hidden)|linear_units).*",
    r"d_ff|dff|d_inner|dim_ff|share_expert_dim",
)
_WIDTH = _named(
    r".*(hidden_(size|dim|channel)s?|emb(ed|edding)?_(dim|size)s?|lora_rank|_channels?|_channel_list)(_\w+)?",
    r".*(proj(ect|ection|ector)?|output|input|in|out|latent|model|codevector|conv|tdnn|vit)_dims?",
    r"d_model|n_embd|dim|d_latents|lru_width|.*(projection|output|feature)_size|mamba_d_ssm|upsample_groups",
)
_FEATURE_MAP = _named(r"backbone_feature_sizes|image_embedding_size")
_LIMITS = {
    _named(r"(.*_)?(n|num)_(\w+_)?experts|zero_expert_num"): 4,
    _named(r".*experts_per_tok(en)?|moe_(top_?)?k|top_k(_experts)?"): 2,
    _named(r"n(um)?_group|topk_group|first_k_dense_replace|num_dense_layers|n_groups|mamba_n_groups"): 1,
    _named(r"num_kv_shared_layers|num_nextn_predict_layers"): 0,
    _named(r"sliding_window(_size)?|attention_window|attention_chunk_size|local_attention|local_radius"): 8,
    _named(r"(mamba_)?chunk_size|(mamba_d_|ssm_)?state(_size)?|index_topk|num_queries|.*num_proposals"): 16,
    _named(r"num_filters|mm_tokens_per_image"): 4,
    _named(r"num_conv_pos_embeddings|num_latents|num_query_tokens"): 16,
    _named(r"n_codebooks|num_(codebooks|quantizers)|hc_sinkhorn_iters|num_conv_pos_embedding_groups"): 2,
    _named(r".*vocab(_size)?(_per_layer_input|_base)?|num_hash_buckets"): VOCABULARY,
    _named(r"max_position_embeddings|n_positions|max_seq_len"): 4096,
}
_UNSET = {"head_dim": 16, "vocab_size": VOCABULARY}
_SPECIAL_TOKEN = _named(r".*(token_(id|index)|_(start|end|patch|newline|bos|eos|pad)_id)s?")


def shrink(config, divisor):
    """With a `divisor` the widths keep their ratios. Without one they all become equal, and smaller."""
    tokens = {}
    for part in parts(config):
        fields = vars(part)
        _drop_layers(fields)
        for name, value in fields.items():
            if _SPECIAL_TOKEN(name):
                fields[name] = _each(value, lambda x: _moved_token(x, tokens))
            else:
                fields[name] = _each(value, lambda x, name=name: _smaller(name, x, divisor))
        if not divisor:
            _narrow(fields)
        _fit_rotations(part)
        _shrink_image(fields)
    return config


def parts(config):
    yield config
    for value in vars(config).values():
        if isinstance(value, PretrainedConfig):
            yield from parts(value)


def _each(value, function):
    if isinstance(value, list | tuple):
        return type(value)(_each(x, function) for x in value)
    return function(value) if type(value) is int else value


def _moved_token(token, moved):
    return token if token < ORDINARY.start else moved.setdefault(token, ORDINARY.stop + len(moved))


def _is_width(name):
    return _WIDTH(name) and not (_INNER_WIDTH(name) or _FEATURE_MAP(name) or "num_channels" in name)


def _smaller(name, size, divisor):
    for matches, limit in _LIMITS.items():
        if matches(name):
            return min(size, limit)
    if _INNER_WIDTH(name):
        return min(size, 48)
    if divisor and (_is_width(name) or _HEAD_WIDTH(name)) and size >= 16:
        return size // divisor if size % divisor == 0 else size
    return size


def _narrow(fields):
    """Widths of 64 in 4 heads of 16. Stages keep their ratios."""
    heads = fields.get("num_attention_heads")
    for name, value in fields.items():
        is_list = isinstance(value, list | tuple) and value and all(type(x) is int and x > 0 for x in value)
        if not is_list and not (type(value) is int and value > 1):
            continue
        if _HEADS(name):
            count = 2 if _SHARED_HEADS(name) and value != heads else 4
            fields[name] = _each(value, lambda _, count=count: count)
        elif _HEAD_WIDTH(name):
            fields[name] = _each(value, lambda _, name=name: 8 if "qk_rope" in name or "nope" in name else 16)
        elif _is_width(name):
            fields[name] = _each(value, lambda x: 64 if x >= 32 else x)
    if "num_pos_feats" in fields:
        fields["num_pos_feats"] = 32
    fields |= {name: size for name, size in _UNSET.items() if fields.get(name, 0) is None}
    if type(fields.get("rotary_dim")) is int:
        fields["rotary_dim"] = 8


def _drop_layers(fields):
    """One layer of each kind stays."""
    counts = {
        name: n for name, n in fields.items() if type(n) is int and _DEPTH(name) and not _NOT_DEPTH(name)
    }
    lists = {name: x for name, x in fields.items() if isinstance(x, list | tuple) and x}
    stages = [name for name in lists if _STAGES(name) and type(lists[name][0]) is int]
    for name in stages:
        fields[name] = type(lists[name])(min(n, 1 if index else 2) for index, n in enumerate(lists[name]))
    for name, count in counts.items():
        if count > 1 and not any(count == len(lists[stage]) for stage in stages):
            fields[name] = _keep_layers(fields, lists, count)
    if kept := fields.get("num_hidden_layers", fields.get("depth")):
        for name in filter(_TAPPED_LAYERS, fields):
            fields[name] = _each(
                fields[name], lambda x: max(-kept, min(x, kept - 1)) if type(kept) is int else x
            )


def _keep_layers(fields, lists, count):
    if len(lists.get("stage_names", ())) == count + 1:  # A backbone, whose layers are its outputs.
        kept = len(fields.get("_out_indices") or [0])
        fields["stage_names"] = names = lists["stage_names"][: kept + 1]
        fields["_out_indices"], fields["_out_features"] = list(range(1, kept + 1)), names[1:]
        return kept
    per_layer = {name: x for name, x in lists.items() if len(x) == count}
    picked = {name: x for name, x in lists.items() if _PICKED_LAYERS(name) and name not in per_layer}
    picked = {name: x for name, x in picked.items() if type(x[0]) is int and not _TAPPED_LAYERS(name)}
    kinds = {}
    for index in range(count):
        kind = [x[index] for x in per_layer.values()], [index in x for x in picked.values()]
        kinds.setdefault(repr(kind), index)
    kept = list(kinds.values())[:4]
    if len(kept) == 1 and any(map(fields.get, _UNEVEN)):
        kept.append(1)
    fields |= {name: type(x)(x[index] for index in kept) for name, x in per_layer.items()}
    fields |= {name: [new for new, old in enumerate(kept) if old in x] for name, x in picked.items()}
    return len(kept)


def _fit_rotations(config):
    """The sections of a rotation over time, height and width add up to half of a head."""
    fields = vars(config)
    rope, optional = fields.get("rope_parameters"), getattr(config, "ignore_keys_at_rope_validation", None)
    if rope and "rope_type" in rope and "mrope_section" in (*rope, *(optional or ())):
        width = fields.get("head_dim") or config.hidden_size // config.num_attention_heads
        half = int(width * rope.get("partial_rotary_factor", 1)) // 2
        rope["mrope_section"] = [half // 3, half // 3, half - half // 3 * 2]


def _shrink_image(fields):
    size, patch = fields.get("image_size"), fields.get("patch_size")
    for name in filter(_FEATURE_MAP, fields):
        fields[name] = _each(fields[name], lambda x: x // 4)
    if size in (1024, [1024, 1024], (1024, 1024)):  # The models that also state their feature maps' sizes.
        largest = 256
    elif type(patch) is int and patch >= 8:
        largest = 4 * patch
    elif "depths" in fields and type(fields.get("window_size")) is int:
        fields["window_size"], largest = 4, 128  # The last stage still fills a window.
    else:
        largest = 64
    if size:
        fields["image_size"] = _each(size, lambda x: min(x, largest))
