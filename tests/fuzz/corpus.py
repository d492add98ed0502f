"""Real placeholder graphs, drawn from the samples and from the tables of cases."""

import os
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import onnx
import torch

from ..opinfo import database
from ..opinfo.table import PLACEHOLDERS
from ..rules.cases import complex as complex_uses
from ..rules.cases import detection, operators, scripted, standard
from ..rules.sampling.detection import custom
from ..support import ATEN_FALLBACK, FALLTHROUGH, SAMPLES, export, script

OPSETS = [10, 11, 13, 17, 20]


def draw(random, quick=False):
    """A name, a model and the options that it needs. `quick` leaves out the sources that are slow to load."""
    sources = QUICK if quick else QUICK | SLOW
    while True:
        (source,) = random.choices([*sources], [*sources.values()])
        torch.manual_seed(0)
        with warnings.catch_warnings(action="ignore"):
            name, model, options = source(random)
        if model is not None:
            return name, model, options


def _sample(random):
    path = random.choice(sorted(SAMPLES.glob("*.onnx")))
    return path.name, onnx.load(path), {"rules": [str(SAMPLES / "custom_rules.py")]}


def _operator(random):
    function, shapes = operators.CASES[name := random.choice([*operators.CASES])]
    return _exported(random, name, function, torch.randn(shapes[0]), force=operators.FORCED)


def _complex(random):
    case = complex_uses.CASES[name := random.choice([*complex_uses.CASES])]
    place = random.random()

    def one_use(*values):
        uses = case(*values)
        return [uses[int(place * len(uses))]]

    inputs = complex_uses.inputs(complex_uses.SHAPES)[0]
    return _exported(random, f"complex {name}", complex_uses.on_complex(one_use), *inputs)


def _scripted(random):
    kind, *inputs = random.choice(
        [
            (scripted.Flagged, torch.randn(1, 2, 3, 4), torch.tensor(True)),
            (scripted.ComplexControlFlow, torch.randn(2, 4), torch.tensor(True)),
            (scripted.TurningLoop, torch.randn(1, 2, 3, 5), torch.tensor(2)),
        ]
    )
    return _exported(random, kind.__name__, script(kind()), *inputs)


def _detection(random):
    image, weight, offset, mask, bias = detection.operands((5, 4), (3, 2), *detection.GEOMETRY)
    deform = detection.MMCV | {"deform_groups_i": 3}
    bins = {"output_height_i": 2, "output_width_i": 3, "spatial_scale_f": 0.5, "sampling_ratio_i": 2}
    bins["aligned_i"] = 1
    levels = torch.randn(2, 26, 2, 3), torch.tensor([[4, 5], [2, 3]]), torch.tensor([0, 20])
    points = torch.rand(2, 4, 2, 2, 3, 2), torch.rand(2, 4, 2, 2, 3)
    thresholds = {"iou_threshold_f": 0.3, "score_threshold_f": 0.2}
    name, attributes, *inputs = random.choice(
        [
            ("mmcv::MMCVDeformConv2d", deform, image, offset, weight),
            ("mmdeploy::MMCVModulatedDeformConv2d", deform, image, offset, mask, weight, bias),
            ("mmcv::MMCVRoiAlign", bins | {"mode_s": "max"}, image, torch.rand(3, 5)),
            ("mmdeploy::MMCVRoIAlignRotated", bins | {"clockwise_i": 1}, image, torch.rand(3, 6)),
            ("mmdeploy::NMSRotated", thresholds, torch.rand(1, 4, 5), torch.rand(1, 2, 4)),
            ("mmcv::MMCVCornerPool", {"mode_i": 1}, image),
            ("mmdeploy::MMCVMultiScaleDeformableAttention", {"im2col_step_i": 64}, *levels, *points),
        ]
    )
    return _exported(random, name, custom(name, lambda x, *_: x.copy(), **attributes), *inputs)


def _opinfo(random):
    name = random.choice(PLACEHOLDERS)
    samples = _samples(name)
    if not samples:
        return name, None, {}
    function, inputs = database.as_function(name, random.choice(samples))
    return _exported(random, name, function, *(x.clone() for x in inputs))


def _standard(random):
    operator = random.choice(standard.LOWERED)
    case = random.choice(standard.published(operator))
    return case.name, standard.with_constant_sizes(case, operator)[0], {"lower": [operator]}


_samples = cache(database.samples)


def _exported(random, name, function, *inputs, **options):
    opset, dynamic = random.choice(OPSETS), random.random() < 0.4
    dialect = ATEN_FALLBACK if random.random() < 0.15 else FALLTHROUGH
    try:
        with _silenced():
            model = export(function, *inputs, opset=opset, dynamic=dynamic, dialect=dialect, **options)
    except Exception:  # PyTorch's exporter rejects some uses at some opsets.
        model = None
    return f"{name}, opset {opset}, {'dynamic' if dynamic else 'static'}", model, {}


@contextmanager
def _silenced():
    """The exporter prints warnings and whole graphs from native code."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    with Path(os.devnull).open("wb") as sink:
        for stream in saved:
            os.dup2(sink.fileno(), stream)
    try:
        yield
    finally:
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)


QUICK = {_sample: 3, _operator: 18, _complex: 16, _scripted: 4, _detection: 4}
SLOW = {_opinfo: 43, _standard: 12}
"""Each source with its share of the cases."""
