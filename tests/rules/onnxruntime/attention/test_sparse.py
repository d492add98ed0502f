import numpy as np
import pytest
from onnxruntime import OrtValue

from ....support import session
from .support import angles, compare, feed_of, floats, int32, node_model

EDGES = int32([0, 1, 2, 4, 7], [0, 1, 3, 5, 8])
COLUMNS = int32([0, 1, 1, 2, 1, 2, 3, -1], [0, 0, 1, 0, 2, 0, 2, 3])
TABLES = angles(64, 8)


def in_place(*inputs, **attributes):
    """The kernel runs only if each past is bound as its present too."""
    runner, feed = session(node_model("SparseAttention", inputs, 3, attributes)), feed_of(inputs)
    binding, values = (
        runner.io_binding(),
        {name: OrtValue.ortvalue_from_numpy(x.copy()) for name, x in feed.items()},
    )
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    runner.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def one_by_one(*inputs, **attributes):
    """With unequal lengths in a batch, the kernel reads the other heads' weights from wrong places."""
    results = []
    for entry, length in enumerate(inputs[8]):
        own = [None if x is None else x[entry, None] for x in inputs[:5]]
        results.append(
            in_place(*own, *inputs[5:7], np.array(length), length[None], *inputs[9:], **attributes)
        )
    return list(map(np.concatenate, zip(*results, strict=True)))


@pytest.mark.parametrize("is_packed", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_prompt_and_steps(is_packed):
    def example(tokens, *lengths):
        q, k, v = (floats(len(lengths), tokens, heads * 16) for heads in (4, 2, 2))
        operands = [np.concatenate([q, k, v], 2), None, None] if is_packed else [q, k, v]
        total = np.array(max(lengths), np.int32)
        return [
            *operands,
            *floats(2, len(lengths), 2, 64, 16),
            EDGES,
            COLUMNS,
            total,
            int32(*lengths),
            *TABLES,
        ]

    options = {
        "reference": one_by_one,
        "constants": [5, 6, 9, 10],
        "dynamic": {i: [0, 1][: 1 + (i < 3)] for i in (0, 1, 2, 3, 4, 8)},
    }
    attributes = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": 1}
    given = example(50, 50, 50), example(1, 17, 64, 40), example(1, 1)
    compare("SparseAttention", *given, outputs=3, opsets=[17], options=options, **attributes)
