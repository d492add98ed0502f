"""What docs/vendors.md says of onnxruntime's operators, what its optimiser writes, and what is refused."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime.capi._pybind_state import get_all_opkernel_def

import graphfix
from graphfix.engine.packs import load_rules
from graphfix.testing import check_rule

from ...support import error_of, operators, parse, run
from .cases import floats, int32

PAGE = (Path(__file__).parents[3] / "docs/vendors.md").read_text("utf-8")
DOMAIN = "com.microsoft"


def listed(heading):
    """The names in the first column of the section's table."""
    section = PAGE.partition(f"# {heading}\n")[2].partition("\n#")[0]
    return {
        name for cell in re.findall(r"^\| (.*?) \|", section, re.M) for name in re.findall(r"`(\w+)`", cell)
    }


def test_the_page_accounts_for_every_operator_with_a_cpu_kernel():
    kernels = (k for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider")
    on_cpu = {kernel.op_name for kernel in kernels if kernel.domain == DOMAIN}
    ruled = {name.partition("::")[2] for name in load_rules().rules if name.startswith(f"{DOMAIN}::")}
    covered, others, rest = map(listed, ("With a CPU kernel", "Without a CPU kernel", "Not covered"))
    assert covered | others == ruled and not rest & ruled
    count, total, version = re.search(r"(\d+) of the (\d+) .*? onnxruntime (\d+\.\d+)", PAGE, re.S).groups()
    assert (int(count), int(total)) == (len(covered), len(covered | rest))
    if onnxruntime.__version__.startswith(f"{version}."):  # Each release adds some.
        assert (covered, rest) == (on_cpu & ruled, on_cpu - ruled)


def test_a_file_from_onnxruntimes_optimiser_becomes_standard(tmp_path):
    model = parse("""g (float[n,3,6,6] x) => (float[n,n] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w) b = HardSigmoid(a) c = Flatten(b) d = Gemm(c, m) e = LeakyRelu(d)
        s = Sigmoid(e) f = Mul(e, s) t = Transpose(f) p = MatMul(f, t) y = Div(p, k) }""")
    weights = {"w": floats(2, 3, 3, 3), "m": floats(72, 5), "k": np.float32(3)}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert {"FusedConv", "FusedGemm", "FusedMatMul", "QuickGelu"} <= operators(onnx.load(path)).keys()
    fixed = graphfix.fix(path, lower=DOMAIN)
    assert {node.domain for node in fixed.graph.node} == {""}
    for x in floats(1, 3, 6, 6), floats(4, 3, 6, 6):
        assert error_of(run(fixed, x)[0], run(model, x)[0]) < 1e-5


CONVOLVED = [floats(1, 1, 3), floats(1, 1, 2)]


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "reason"),
    [
        ("FusedConv", CONVOLVED, {"activation": "Exp"}, "the activation 'Exp' is not one of"),
        ("FusedConv", CONVOLVED, {"activation": "Clip", "activation_params": [0.0]}, "Clip needs"),
        ("FusedConv", CONVOLVED, {"outputs": 3}, "'outputs'"),
        ("FusedConv", CONVOLVED, {"X": 3}, "'X'"),
        ("FusedGemm", [floats(2, 2), floats(2, 2)], {"transA": "yes"}, "transA"),
        ("FusedMatMul", [floats(2), floats(2)], {"transBatchA": 1}, "no axis"),
        ("Rfft", [floats(4)], {"normalized": 1}, "`normalized` must be 0"),
        ("Irfft", [floats(4, 3)], {"signal_ndim": 1}, "an axis of length 2"),
        ("GatedRMSNorm", [floats(4), floats(0), floats(4)], {}, "`scale` must not be empty"),
        ("BiasSoftmax", [floats(2, 3), floats(2)], {"is_inner_broadcast": 0}, "one whole row"),
        ("Inverse", [floats(2, 3)], {}, "square"),
        (
            "GatherPacked",
            [np.zeros((2, 66), "u1"), int32([0])],
            {"K": 256, "packed_type": 16},
            "`packed_type`",
        ),
        ("BifurcationDetector", [[1, 2], [1], [0]], {"max_ngram_size": 2**40}, "max_ngram_size"),
        ("CausalConvWithState", CONVOLVED, {"state_window": 2**40}, "state_window"),
        (
            "NGramHashMapping",
            [[[1]], [1, 2], [5]],
            {"max_ngram_size": 2**40, "n_head_per_ngram": 1, "pad_id": 0},
            "multipliers",
        ),
    ],
)
def test_what_cannot_be_exact_is_refused(name, inputs, attributes, reason):
    with pytest.raises(graphfix.UnresolvedError, match=re.escape(reason)):
        check_rule(f"{DOMAIN}::{name}", inputs, attributes=attributes, reference=lambda *_, **__: floats(1))
