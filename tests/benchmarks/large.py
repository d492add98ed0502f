"""The command on a 5 GB model: python -m tests.benchmarks.large"""

import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper

from .commands import GRAPHFIX, cost
from .graphs import chain, node

WIDTH = 4096


def write_large_model(path, gigabytes, transposed_every=4, dtype=np.float32):
    """Dense layers between placeholders. Some weights are behind a Transpose, which folding computes."""
    matrix = np.random.default_rng(0).normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(dtype)
    weights = [numpy_helper.from_array(np.array(value), str(value)) for value in (1, 4)]
    layers, location = round(gigabytes * 1e9 / matrix.nbytes + 0.5), f"{path.name}.data"
    with path.with_name(location).open("wb") as file:
        for k in range(layers):
            tensor = TensorProto(name=f"b{k}/weight", dims=matrix.shape, data_location=TensorProto.EXTERNAL)
            tensor.data_type = numpy_helper.from_array(matrix[0]).data_type
            for key, value in {"location": location, "offset": file.tell(), "length": matrix.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            np.roll(matrix, k, 0).tofile(file)
            weights.append(tensor)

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


def main():
    print("| 5 GB of weights | s | MB |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory(dir=".") as folder:  # The system's temporary folder may be in memory.
        source, output = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        write_large_model(source, 5, transposed_every=1)
        for title, arguments in [
            ("copied, with --no-fold", [output, "--no-fold"]),
            ("each transposed by folding, over that output", [output]),
            ("the same in place", [source]),
        ]:
            seconds, megabytes = cost(*GRAPHFIX, source, *arguments)
            print(f"| {title} | {seconds:.0f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
