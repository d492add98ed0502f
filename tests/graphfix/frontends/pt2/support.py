"""Real saves of torch.export, and copies with something changed."""

import io
import json
import warnings
import zipfile
from functools import cache
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim

from ....support import Wrapper

PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"


def saved(model, *args, axes=(), core=False, **options):
    """The archive's members. `axes` are the dynamic ones of every input."""
    if not isinstance(model, nn.Module):
        model = Wrapper(model)
        options |= {"dynamic_shapes": [tuple(dict.fromkeys(axes, Dim.DYNAMIC) for _ in args)]} if axes else {}
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(model.eval(), args, **options)
        torch.export.save(program.run_decompositions() if core else program, file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write(members, path="in.pt2", compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(f"archive/{name}", data)
    return Path(path)


def edited(members, name, change):
    """`change` alters the JSON of that name in place."""
    change(document := json.loads(members[name]))
    return members | {name: json.dumps(document).encode()}


def graph_of(program):
    return program["graph_module"]["graph"]


class Small(nn.Module):
    """It has a weight, a constant, a guard and a branch."""

    def __init__(self):
        super().__init__()
        self.layer, self.offset = nn.Linear(3, 2), torch.tensor([1.0, 2.0])

    def forward(self, x):
        y = self.layer(x if x.shape[0] % 2 else x * 2) + self.offset
        y[:, 0] += 1
        return torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,)), y.split(1, 1)[1] * (x.shape[0] // 2)


@cache
def small():
    torch.manual_seed(0)
    return (model := Small()), saved(model, torch.randn(4, 3), dynamic_shapes=[{0: Dim.DYNAMIC}])
