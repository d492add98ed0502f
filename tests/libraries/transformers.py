"""Every type of `transformers.AutoModel`, made small and fed by general means."""

from dataclasses import replace
from functools import partial

import torch
import transformers
from transformers import CONFIG_MAPPING, AutoModel
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES
from transformers.models.bert import modeling_bert  # noqa: F401  It loads what most models need.

from . import feeding
from .case import Case, enliven
from .shrinking import shrink

LARGEST = 50_000_000
"""Parameters."""

_DIVISORS = None, 8, 4, 1

transformers.logging.set_verbosity_error()


def names():
    return list(MODEL_MAPPING_NAMES)


def build(name):
    """The first way to shrink and to feed it that runs, and text alone only if nothing fuller does."""
    errors, fallback = [], None
    for divisor in _DIVISORS:
        try:
            model = _model(name, divisor)
        except Exception as error:
            errors.append(error)
            continue
        recipes = feeding.recipes(model)
        for recipe in recipes:
            try:
                case = _case(model, recipe)
            except Exception as error:
                errors.append(error)
                continue
            if len(recipe) == len(recipes[0]):
                return case
            fallback = fallback or case
    if fallback:
        return replace(fallback, note="text alone")
    raise errors[0]


def _model(name, divisor):
    config = shrink(CONFIG_MAPPING[name](), divisor)
    with torch.device("meta"):
        count = sum(x.numel() for x in AutoModel.from_config(config).state_dict().values())
    if count > LARGEST:
        raise ValueError(f"it still has {count:,} parameters")
    return enliven(AutoModel.from_config(config, dtype=torch.float32))


def _feed(model, recipe, **sizes):
    feed = feeding.Feed(model, sizes)
    for step in recipe:
        step(feed)
    return feed


def _case(model, recipe):
    example, others = _sizes(model)
    feed = _feed(model, recipe, **example)
    with torch.no_grad():
        model(**feed.arguments)
    used = {label for axes in feed.axes.values() for label in axes.values()}
    used |= {"rows", "columns"} if "patches" in used else set()
    others = [changes for sizes in others if (changes := {k: n for k, n in sizes.items() if k in used})]
    example, whole = {name: n for name, n in example.items() if name in used}, partial(_feed, model, recipe)
    # The number of patches follows from the values of another input, which `export` cannot guess.
    further = [whole(**{**example, "rows": 6}).arguments] if "patches" in used else []
    options = {"examples": further}
    return Case(
        model, lambda **sizes: whole(**sizes).arguments, feed.axes, example, others, options, note=feed.note
    )


def _sizes(model):
    """Each group varies by itself, since a model may take only one size of some."""
    setting, (height, width) = feeding.Feed(model, {}).setting, feeding.image_size(model)
    frames = 2 * (setting("max_source_positions") or 0) if setting("num_mel_bins") else 0
    example = {
        "batch": 2,
        "length": 11,
        "target": 5,
        "height": height,
        "width": width,
        "rows": 4,
        "columns": 6,
    }
    example |= {"samples": 3840, "frames": frames or setting("max_length") or 200}
    example |= {"steps": setting("context_length") or 64}
    small = {"length": 3, "target": 1, "samples": 1300, "frames": 21, "steps": 32, "rows": 2, "columns": 2}
    large = {
        "length": 75,
        "target": 37,
        "samples": 21001,
        "frames": 333,
        "steps": 256,
        "rows": 14,
        "columns": 10,
    }
    images = [(height // 2, width // 2), (height + 11, width + 37)]
    images += [(2 * height, 2 * width), (3 * height, 2 * width)] if height <= 256 else [(height + 128, width)]
    return example, [
        {"batch": 1},
        {"batch": 5, "length": 32, "target": 8, "samples": 7680},
        {"batch": 3},
        {"frames": 400},
        {"batch": 1, **small},
        {"batch": 3, **large},
        *({"batch": 1 + index % 2, "height": h, "width": w} for index, (h, w) in enumerate(images)),
    ]
