"""Dynamic big-lama in each runtime that is installed."""

import onnx
import pytest
import torch

import graphfix
from graphfix.runtimes import RUNTIMES, NotInstalled

from .. import networks
from ..support import error_of, export
from .hosts import start

pytestmark = pytest.mark.slow_model

SIZES = [(1, 136, 200), (2, 72, 56), (1, 128, 96)]
"""The first two have odd feature maps."""
SIDES = range(32, 2049)
BOUNDS = {"x0": (None, 3, SIDES, SIDES), "x1": (None, 1, SIDES, SIDES)}


@pytest.fixture(scope="module")
def network():
    return networks.big_lama()


@pytest.fixture(scope="module")
def exported(network):
    return export(network, *networks.image_and_mask(1, 64, 64), opset=13, dynamic=[0, 2, 3])


@pytest.fixture(scope="module")
def bounded(exported):
    return graphfix.fix(exported, input_shapes=BOUNDS)


def assert_runs(model, network, name):
    calls = [networks.image_and_mask(*size) for size in SIZES]
    try:
        with start(name) as runtime:
            results = runtime.run(model, [{"x0": image.numpy(), "x1": mask.numpy()} for image, mask in calls])
    except NotInstalled as error:
        pytest.skip(f"{name} is not installed: {error}")
    with torch.no_grad():
        error = max(error_of(y, network(*call)) for (y,), call in zip(results, calls, strict=True))
    print(f"\n{name}: {len(model.graph.node)} nodes, error {error:.0e}")
    assert error <= 1e-4


@pytest.mark.parametrize("name", ["onnxruntime", "onnxruntime-web", "opencv", "openvino"])
def test_one_bounded_file_runs_everywhere(bounded, network, name):
    assert_runs(bounded, network, name)


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_target_needs_no_bounds(exported, network, name):
    assert_runs(graphfix.fix(exported, target=name), network, name)


@pytest.mark.parametrize("target", ["tensorrt", "tensorrt-8.6"])
def test_it_meets_the_profiles_of_tensorrt(exported, network, target):
    model = graphfix.fix(exported, target=target)
    assert not any(x.type == onnx.AttributeProto.GRAPH for node in model.graph.node for x in node.attribute)
    assert_runs(model, network, "onnxruntime")
