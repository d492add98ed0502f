import logging
import re

import torch

import graphfix

from .support import place_of


def test_each_guard_is_listed_with_its_condition_and_line(tmp_path, caplog):
    def forward(x):
        assert x.shape[1] % 2 == 0
        y = x.narrow(0, 1, 2) * 2
        y[:, 3] = 0
        return y

    with caplog.at_level(logging.INFO, "graphfix"):
        axes = {"x": {0: "rows", 1: "columns"}}
        model = graphfix.export(forward, torch.randn(4, 6), tmp_path / "out.onnx", dynamic_axes=axes)
    guards = graphfix.guards(model)
    expected = {"assert": "columns % 2 == 0", "narrow": "rows", "y[:": "columns"}
    for guard, (text, condition) in zip(guards, expected.items(), strict=True):
        assert re.match(rf"holds for [^(]*{condition}.* \(\S*{place_of(forward, text)} ", guard)
        assert guard in caplog.text
    assert graphfix.guards(tmp_path / "out.onnx") == guards
