"""Inputs for a `transformers` model, from the names of its parameters."""

import inspect
from dataclasses import dataclass, field

import torch

from .case import padding_mask
from .shrinking import ORDINARY, parts


@dataclass
class Feed:
    """The arguments of one call, and the names of their dynamic axes."""

    model: torch.nn.Module
    sizes: dict[str, int]
    arguments: dict = field(default_factory=dict)
    axes: dict = field(default_factory=dict)
    note: str = ""

    def takes(self, name):
        return name in inspect.signature(self.model.forward).parameters

    def setting(self, *names, within=""):
        """The first such field in the configuration, looking first in the parts whose names have `within`."""
        found = sorted(parts(self.model.config), key=lambda part: within not in type(part).__name__.lower())
        return next((x for part in found for name in names if (x := vars(part).get(name))), None)

    def add(self, name, make, *shape):
        """Each size is a number, or the name of a dynamic one."""
        if self.takes(name):
            self.arguments[name] = make(*(self.sizes.get(size, size) for size in shape))
            self.axes[name] = {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}

    def give(self, name, value, axes=None):
        if self.takes(name):
            self.arguments[name] = value
            self.axes |= {name: dict(axes)} if axes else {}


def image_size(model):
    feed = Feed(model, {})
    size = feed.setting("image_size", "img_size", within="vision") or 64
    return tuple(size[-2:]) if isinstance(size, list | tuple) else (size, size)


def _tokens(*shape):
    return torch.randint(ORDINARY.start, ORDINARY.stop, shape)


def _ones(*shape):
    return torch.ones(shape, dtype=torch.int64)


def _boxes(*shape):
    return torch.randint(0, 500, shape).sort().values


def text(feed):
    for prefix in ("", "qformer_"):
        feed.add(f"{prefix}input_ids", _tokens, "batch", "length")
        feed.add(f"{prefix}attention_mask", padding_mask, "batch", "length")
    feed.add("bbox", _boxes, "batch", "length", 4)


def decoder(feed):
    feed.add("decoder_input_ids", _tokens, "batch", "target")


def image(feed):
    channels = feed.setting("num_channels", within="vision") or 3
    feed.add("pixel_values", torch.randn, "batch", channels, "height", "width")
    feed.add("pixel_mask", _pixel_mask, "batch", "height", "width")
    feed.give("interpolate_pos_encoding", True)


def image_and_sizes(feed):
    image(feed)
    sizes = [[feed.sizes["height"], feed.sizes["width"]]] * feed.sizes["batch"]
    feed.give("image_sizes", torch.tensor(sizes), {0: "batch"})


def _pixel_mask(batch, height, width):
    return padding_mask(batch, height)[:, :, None] * padding_mask(batch, width)[:, None]


def tiles(feed):
    """Each image is a stack of tiles, or of frames."""
    frames = feed.setting("num_frames", "frames_per_clip") or 2
    name = "pixel_values" if feed.takes("pixel_values") else "pixel_values_videos"
    feed.add(name, torch.randn, "batch", frames, 3, "height", "width")
    feed.add("pixel_attention_mask", lambda *shape: _ones(*shape).bool(), "batch", frames, "height", "width")
    feed.give("interpolate_pos_encoding", True)


def patches(feed):
    """One image, cut into patches beforehand. Its grid is an input."""
    patch = feed.setting("patch_size", within="vision")
    rows, columns, steps = (
        feed.sizes["rows"],
        feed.sizes["columns"],
        feed.setting("temporal_patch_size", "patch_temporal") or 1,
    )
    values, grid = torch.randn(rows * columns, 3 * steps * patch**2), torch.tensor([[1, rows, columns]])
    for name in ("pixel_values", "hidden_states"):
        feed.give(name, values, {0: "patches"})
    for name in ("grid_thw", "image_grid_thw"):
        feed.give(name, grid)
    for name in ("merge_sizes", "image_merge_sizes"):
        feed.give(name, torch.tensor([2]))


def square_patches(feed):
    patches(feed)
    patch = feed.setting("patch_size", within="vision")
    feed.arguments["pixel_values"] = feed.arguments["pixel_values"].reshape(-1, 3, patch, patch)


def padded_patches(feed):
    patch, (rows, columns) = (
        feed.setting("patch_size", within="vision"),
        map(feed.sizes.get, ("rows", "columns")),
    )
    batch, axes = feed.sizes["batch"], {0: "batch", 1: "patches"}
    feed.give("pixel_values", torch.randn(batch, rows * columns, 3 * patch**2), axes)
    feed.give("pixel_attention_mask", _ones(batch, rows * columns), axes)
    feed.give("spatial_shapes", torch.tensor([[rows, columns]] * batch), {0: "batch"})


def _medium(feed):
    return "image" if feed.takes("pixel_values") else "audio"


def placeholders(feed):
    """A language model gets a special token for each feature of its images or sounds."""
    model, arguments, medium = feed.model, feed.arguments, _medium(feed)
    encode = getattr(model, f"get_{medium}_features")
    wanted = inspect.signature(encode).parameters
    with torch.no_grad():
        found = encode(**{name: x for name, x in arguments.items() if name in wanted})
    features = getattr(found, "pooler_output", found)
    is_single = isinstance(features, list | tuple)
    if is_single:  # The result has a tensor for each image, and an ONNX model has a fixed number of outputs.
        features, feed.note = features[:1], f"one {medium}"
        for name in (name for name in wanted if feed.axes.get(name, {}).get(0) == "batch"):
            arguments[name] = arguments[name][:1]
            del feed.axes[name][0]
    count = sum(x.numel() for x in features) // model.get_input_embeddings().weight.shape[1]
    ids = arguments["input_ids"]
    rows = 1 if is_single or "image_grid_thw" in arguments else len(ids)
    marks = _tokens(len(ids), count // rows)
    marks[:rows] = token = feed.setting(f"{medium}_token_id", f"{medium}_token_index")
    arguments["input_ids"] = ids = torch.cat([ids[:, :1], marks, ids[:, 1:]], 1)
    arguments["attention_mask"] = torch.cat([torch.ones_like(marks), arguments["attention_mask"]], 1)
    feed.give("mm_token_type_ids", (ids == token).long(), {0: "batch", 1: "length"})


def positions(feed):
    """In time, height and width. Without them the model goes through its tokens one by one in Python."""
    batch, length = feed.arguments["input_ids"].shape
    feed.give("position_ids", torch.randint(0, length, (3, batch, length)), {1: "batch", 2: "length"})


def waveform(feed, *channels):
    feed.add("input_values", torch.randn, "batch", *channels, "samples")
    for name in ("padding_mask", *["attention_mask"] * ("input_ids" not in feed.arguments)):
        feed.add(name, padding_mask, "batch", "samples")


def channels_of_waveform(feed):
    waveform(feed, feed.setting("audio_channels") or 1)


def _bins(feed):
    names = "num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel", "input_feat_size"
    return feed.setting(*names, "input_dim", "feature_size") or 80


def spectrogram(feed):
    name = "input_features" if feed.takes("input_features") else "input_values"
    feed.add(name, torch.randn, "batch", "frames", _bins(feed))
    for name in ("input_features_mask", *["attention_mask"] * ("input_ids" not in feed.arguments)):
        feed.add(name, padding_mask, "batch", "frames")


def transposed_spectrogram(feed):
    feed.add("input_features", torch.randn, "batch", _bins(feed), "frames")
    for name in ("input_features_mask", "feature_attention_mask"):
        feed.add(name, padding_mask, "batch", "frames")


def series(feed, *channels):
    feed.add("past_values", torch.randn, "batch", "steps", *channels)
    feed.add("past_values_padding", torch.zeros, "batch", "steps")
    feed.add("freq", _ones, "batch", 1)


def channels_of_series(feed):
    series(feed, feed.setting("num_input_channels") or 1)


def latents(feed):
    feed.add("latents", torch.randn, "batch", feed.setting("latent_dim", "hidden_size"), "target")


def regions(feed):
    for name, width in (("visual_feats", "visual_feat_dim"), ("visual_embeds", "visual_embedding_dim")):
        feed.add(name, torch.randn, "batch", "target", feed.setting(width))
    feed.add("visual_pos", torch.rand, "batch", "target", 4)


def points(feed):
    feed.add("input_points", lambda *shape: 50 * torch.rand(shape), "batch", 1, "target", 2)
    feed.add("input_labels", _ones, "batch", 1, "target")


def recipes(model):
    """The ways to feed the model that its parameters suggest, the fullest first."""
    takes = (feed := Feed(model, {})).takes
    base = [text] * takes("input_ids") + [decoder] * takes("decoder_input_ids")
    base += [regions] * (takes("visual_feats") or takes("visual_embeds"))
    base += [points] * takes("input_points")
    if takes("grid_thw") or takes("image_grid_thw"):
        media = [patches, square_patches]
    elif takes("spatial_shapes"):
        media = [padded_patches]
    elif takes("pixel_values") or takes("pixel_values_videos"):
        media = [image] * takes("pixel_values") + [image_and_sizes] * takes("image_sizes") + [tiles]
    elif takes("input_features"):
        media = [spectrogram, transposed_spectrogram]
    elif takes("input_values"):
        media = [waveform, channels_of_waveform, spectrogram]
    elif takes("past_values"):
        media = [series, channels_of_series]
    else:
        return [base + [latents] * takes("latents")]
    medium = _medium(feed)
    has_marks = takes("input_ids") and feed.setting(f"{medium}_token_id", f"{medium}_token_index")
    marks = [placeholders] * bool(has_marks and hasattr(model, f"get_{medium}_features"))
    marks += [positions] * bool(marks and takes("image_grid_thw") and hasattr(model, "get_rope_index"))
    return [[*base, step, *marks] for step in media] + [base] * takes("input_ids")
