"""The command on models of several gigabytes: python -m tests.benchmarks.large [float|4-bit]"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .commands import GRAPHFIX, cost
from .graphs import chain, node

WIDTH = 4096


def _appended(file, name, array):
    """The external tensor for an array, which goes to the end of the file."""
    tensor = TensorProto(name=name, dims=array.shape, data_location=TensorProto.EXTERNAL)
    tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    for key, value in {
        "location": Path(file.name).name,
        "offset": file.tell(),
        "length": array.nbytes,
    }.items():
        tensor.external_data.add(key=key, value=str(value))
    array.tofile(file)
    return tensor


def write_large_model(path, gigabytes, transposed_every=4, dtype=np.float32):
    """Dense layers between placeholders. Some weights are behind a Transpose, which folding computes."""
    matrix = np.random.default_rng(0).normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(dtype)
    weights = [numpy_helper.from_array(np.array(value), str(value)) for value in (1, 4)]
    layers = round(gigabytes * 1e9 / matrix.nbytes + 0.5)
    with path.with_name(f"{path.name}.data").open("wb") as file:
        for k in range(layers):
            weights.append(_appended(file, f"b{k}/weight", np.roll(matrix, k, 0)))

    def block(x, y, p):
        transposed = int(x[1:]) % transposed_every == 0
        yield node("Transpose" if transposed else "Identity", [p + "weight"], [p + "matrix"])
        yield node("MatMul", [x, p + "matrix"], [p + "product"])
        yield node("unfold", [p + "product", "1", "4", "4"], [p + "windows"], domain="org.pytorch.aten")
        yield node("Flatten", [p + "windows"], [y])

    model = chain(layers, block, weights, shape=("batch", WIDTH))
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.elem_type = weights[-1].data_type
    path.write_bytes(model.SerializeToString())


def write_4_bit_model(path, gigabytes, width=WIDTH):
    """MatMulNBits layers at opset 21, of which every second has zero points."""
    random, blocks, weights, layers = np.random.default_rng(0), (width, width // 32), [], 0
    arrays = {
        "weight": random.integers(0, 256, (*blocks, 16), np.uint8),
        "scales": random.normal(0, width**-0.5 / 5, blocks).astype(np.float32),
        "zeros": random.integers(0, 256, (width, width // 64), np.uint8),
    }

    def operands(k):
        return list(arrays)[: 2 + k % 2]

    with path.with_name(f"{path.name}.data").open("wb") as file:
        while file.tell() < gigabytes * 1e9:
            for name in operands(layers):
                weights.append(_appended(file, f"b{layers}/{name}", np.roll(arrays[name], layers, 0)))
            layers += 1

    def block(x, y, p):
        inputs = [x, *(p + name for name in operands(int(x[1:])))]
        yield node("MatMulNBits", inputs, [y], domain="com.microsoft", K=width, N=width, block_size=32)

    model = chain(layers, block, weights, shape=("batch", width))
    model.ir_version, model.opset_import[0].version = 10, 21
    model.opset_import.add(domain="com.microsoft", version=1)
    path.write_bytes(model.SerializeToString())


def floats(source, output):
    write_large_model(source, 5, transposed_every=1)
    return "5 GB of weights", [
        ("copied, with --no-fold", [output, "--no-fold"]),
        ("each transposed by folding, over that output", [output]),
        ("the same in place", [source]),
    ]


def four_bits(source, output):
    write_4_bit_model(source, 4)
    lowered = [output, "--lower", "com.microsoft"]
    return "4 GB of 4-bit weights, with --lower com.microsoft", [
        ("behind DequantizeLinear, at opset 21", lowered),
        ("unpacked in the graph, at opset 17", [*lowered, "--opset", "17"]),
    ]


def main(names):
    tables = {"float": floats, "4-bit": four_bits}
    for name in names or tables:
        with tempfile.TemporaryDirectory(
            dir="."
        ) as folder:  # The system's temporary folder may be in memory.
            source = Path(folder, "in.onnx")
            heading, rows = tables[name](source, Path(folder, "out.onnx"))
            print(f"\n| {heading} | s | MB |\n| --- | --- | --- |")
            for title, arguments in rows:
                seconds, megabytes = cost(*GRAPHFIX, source, *arguments)
                print(f"| {title} | {seconds:.0f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
