"""`export` compares its result with PyTorch."""

import logging
import re

import pytest
import torch
from torch import fft, nn

import graphfix
from graphfix import GraphFixWarning, MismatchError
from graphfix.language import Dim, Tensor, check, op, rule, where
from graphfix_rules.spectral.fft import irfftn

from ...support import script
from .support import IMAGE, place_of

x = torch.linspace(0.5, 2, 12).reshape(3, 4)


def logged(caplog, *args, **options):
    """What an export says that it has and has not checked."""
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "graphfix"):
        graphfix.export(*args, **options)
    return "\n".join(message for message in caplog.messages if not message.startswith("trying"))


class FourierUnit(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.after = nn.Conv2d(3, 3, 1), nn.Tanh()

    def forward(self, x):
        return self.after(fft.irfftn(fft.rfftn(self.mix(x), dim=(2, 3)) * 2, s=x.shape[2:], dim=(2, 3)))


class Inpainter(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Conv2d(3, 3, 1), FourierUnit(), nn.Conv2d(3, 3, 1))

    def forward(self, image, mask):
        return mask * self.blocks(image) + (1 - mask) * image


@rule("aten::fft_irfftn")
def sabotaged(x, s: list[Dim] | None, dim: list[int] | None, norm: str | None):
    return irfftn(x.conj(), s, dim, norm)


def test_a_sabotaged_fft_fails_although_the_example_hides_it(tmp_path):
    example, path = (torch.rand(1, 3, 8, 8), torch.zeros(1, 1, 8, 8)), tmp_path / "model.onnx"
    path.write_bytes(b"the old model")
    text = r"on random floats, the output 'output' differs by up to \d[\s\S]*"
    text += r"first part in blocks\.1 \(FourierUnit\), before"
    with pytest.raises(MismatchError, match=text):
        graphfix.export(Inpainter(), example, path, rules=sabotaged)
    assert path.read_bytes() == b"the old model"
    graphfix.export(Inpainter(), example, rules=sabotaged, verify=False)
    graphfix.export(Inpainter(), example, rules=sabotaged, tolerance=10)
    graphfix.export(Inpainter(), example, dynamic_axes={"image": IMAGE, "mask": IMAGE})


def test_a_script_is_blamed_by_its_node():
    with pytest.raises(MismatchError, match=r"The rule for aten::fft_irfftn at .*blocks\.1"):
        graphfix.export(
            script(Inpainter()), (torch.rand(1, 3, 8, 8), torch.ones(1, 1, 8, 8)), rules=sabotaged
        )


def test_a_second_size_is_found_that_the_model_accepts():
    @rule("aten::rot90")
    def only_when_small(x: Tensor, k: int, dims: list[int]):
        return where(x.shape[0] > 32, x, x.flip(0, 1))

    def blocks(x):
        return torch.rot90(x, 2).reshape(-1, 32, 4)

    with pytest.raises(MismatchError, match="x: 64x4"):
        graphfix.export(blocks, torch.randn(32, 4), dynamic_axes={"x": [0]}, rules=only_when_small)


def test_an_axis_that_the_model_cannot_vary_is_named():
    with pytest.warns(GraphFixWarning, match="at only one size of columns"):
        graphfix.export(nn.Linear(4, 2), x, dynamic_axes={"input": {0: "rows", 1: "columns"}})


def turned(x):
    return torch.rot90(x, 2)


def wrong_if(condition):
    """A rule for `turned` that does nothing at these sizes."""

    @rule("aten::rot90")
    def partly(x: Tensor, k: int, dims: list[int]):
        return where(condition(*x.shape), x + 1, x.flip(0, 1))

    return partly


def right_if(condition):
    @rule("aten::rot90")
    def guarded(x: Tensor, k: int, dims: list[int]):
        check(condition(x), "the rule needs it")
        return x.flip(0, 1)

    return guarded


def test_further_examples_are_compared():
    options = {"dynamic_axes": {"x": [0]}, "rules": wrong_if(lambda rows, _: rows > 100)}
    graphfix.export(turned, x, **options)
    with pytest.raises(MismatchError, match=r"further example 2 \(x: 200x4\)"):
        graphfix.export(turned, x, examples=[x[:2], (torch.ones(200, 4),)], **options)


@pytest.mark.parametrize(("axis", "sizes"), [(0, "1x4"), (1, "3x1")])
def test_each_axis_is_tried_at_1(axis, sizes):
    faulty = wrong_if(lambda *shape: shape[axis] == 1)
    with pytest.raises(MismatchError, match=rf"an axis of 1 \(x: {sizes}\)"):
        graphfix.export(turned, x, dynamic_axes={"x": [0, 1]}, rules=faulty)


def test_both_sides_of_a_condition_on_a_size_are_tried():
    def scripted(x):
        return torch.rot90(x, 2) if x.size(0) * 2 > 600 else x

    def traced(x):
        return turned(x) if x.shape[0] + 3 == 80 else turned(x)  # noqa: RUF034

    for model, rows in [(script(scripted), 301), (traced, 77)]:
        with pytest.raises(MismatchError, match=f"x: {rows}x4"):
            graphfix.export(model, x, dynamic_axes={"x": [0]}, rules=wrong_if(lambda rows, _: rows > 70))


def test_negative_indices_are_tried():
    @rule("aten::take")
    def clamped(x: Tensor, index: Tensor):
        return op.Gather(x.reshape(-1), where(index < 0, 0, index))

    example = x, torch.tensor([3, 0, 7])
    graphfix.export(lambda x, index: x.take(index), example)
    with pytest.raises(MismatchError, match="on negative integers"):
        graphfix.export(lambda x, index: x.take(index), example, rules=clamped)


@pytest.mark.parametrize("new", [{1: "new"}, {}])
@pytest.mark.parametrize("total", ["total", "new"])
def test_a_mask_stays_as_long_as_the_past_and_the_new(caplog, new, total):
    def attend(x, past, mask):
        keys = torch.cat([past, x], 1)
        return (x @ keys.mT + mask[:, None]).softmax(-1) @ keys

    axes = {"x": {0: "batch", **new}, "past": {0: "batch", 1: "past"}, "mask": {0: "batch", 1: total}}
    example = torch.randn(2, 2, 4), torch.randn(2, 9, 4), torch.zeros(2, 11)
    log = logged(caplog, attend, example, dynamic_axes=axes)
    sizes = re.findall(r"x: \d+x(\d+)x4, past: \d+x(\d+)x4, mask: \d+x(\d+)", log)
    assert all(int(a) + int(b) == int(c) for a, b, c in sizes)
    assert len({past for _, past, _ in sizes}) == 3


@pytest.mark.parametrize(
    ("model", "rows"),
    [(lambda x, y: x + y, 3), (lambda x, y: x.repeat(4, 1) + y, 12), (lambda x, y: x + y[2:], 5)],
)
def test_other_relations_between_axes_are_found_by_trying(caplog, model, rows):
    log = logged(caplog, model, (x, torch.randn(rows, 4)), dynamic_axes={"x": [0], "y": [0]})
    assert "another size (x: 4x4" in log


def test_a_generated_input_outside_the_domain_is_no_mismatch(caplog):
    def exported(condition):
        return logged(caplog, turned, x, dynamic_axes={"x": [0]}, rules=right_if(condition))

    assert "another size (x: 6x4)" in exported(lambda x: x.shape[0] % 3 == 0)
    assert "not checked: other sizes of x_dynamic_axes_1" in exported(lambda x: x.shape[0] == 3)
    log = exported(lambda x: x.amax() == 2)
    assert "random floats, which are outside its domain" in log
    assert "floats in another order" in log


def test_a_node_may_fail_outside_the_domain_before_the_guard_does():
    @rule("aten::rot90")
    def three_rows(x: Tensor, k: int, dims: list[int]):
        y = x.flip(0, 1).reshape(3, 4)
        check(x.shape[0] == 3, "it has three rows")
        return y

    graphfix.export(turned, x, dynamic_axes={"x": [0]}, rules=three_rows)
    with pytest.raises(MismatchError, match=r"further example 1 .* == 3 \(.* it has three rows"):
        graphfix.export(turned, x, dynamic_axes={"x": [0]}, rules=three_rows, examples=[x[:2]])


def test_a_guard_that_holds_excuses_no_failure():
    @rule("aten::rot90")
    def three_rows(x: Tensor, k: int, dims: list[int]):
        check(x.shape[0] < 100, "it is small")
        return x.flip(0, 1).reshape(3, 4)

    with pytest.raises(MismatchError, match="PyTorch runs but onnxruntime fails"):
        graphfix.export(turned, x, dynamic_axes={"x": [0]}, rules=three_rows)


def test_a_result_that_onnxruntime_cannot_run_is_not_written_unchecked():
    @rule("aten::acos")
    def acos(x: Tensor):
        return op.GlobalLpPool(x)  # It has no float64 kernel, and no lowering.

    with pytest.raises(graphfix.GraphFixError, match=r"cannot be compared[\s\S]*verify=False"):
        graphfix.export(torch.acos, torch.ones(1, 1, 1, 1).double(), rules=acos)


def test_a_fault_on_the_other_side_of_a_branch_is_found():
    @rule("aten::rot90")
    def idle(x: Tensor, k: int, dims: list[int]):
        return x

    def two_sided(x, mode):
        return torch.rot90(x, 2) if mode == 2 else x + 1

    with pytest.raises(
        MismatchError, match=f"on the path that is true at .*{place_of(two_sided, 'mode ==')[:-1]}"
    ):
        graphfix.export(two_sided, (x, torch.tensor(0)), rules=idle)


def test_random_floats_stay_where_the_example_is():
    graphfix.export(
        lambda x, bias: (x.log() + bias).softmax(-1), (x, torch.tensor([0, 0, 0, -torch.inf])), strict=True
    )
