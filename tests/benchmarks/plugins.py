"""The lowered suppressions at YOLO's sizes, on one thread: python -m tests.benchmarks.plugins"""

import sys
import time
import timeit
from functools import partial

import numpy as np
import onnx.parser

import graphfix
from graphfix.sessions import open_session, run_session, session_options

EFFICIENT = "n, b, s, c = EfficientNMS_TRT <iou_threshold=0.45, max_output_boxes=100, score_threshold={}>"
BATCHED = (
    "n, b, s, c = BatchedNMS_TRT <shareLocation=1, numClasses=80, topK=1000, keepTopK=100, clipBoxes=0, "
    "backgroundLabelId=-1, scoreThreshold=0.25, iouThreshold=0.45, isNormalized={}>"
)
NODES = {
    "`EfficientNMS_TRT`, threshold 0.25": EFFICIENT.format(0.25),
    "`EfficientNMS_TRT`, threshold 0.001, which half the scores pass": EFFICIENT.format(0.001),
    "`BatchedNMS_TRT`, `topK` 1000, normalised": BATCHED.format(1),
    "`BatchedNMS_TRT`, `topK` 1000, in pixels": BATCHED.format(0),
}


def in_onnxruntime(model):
    return partial(run_session, open_session(model, session_options(1)))


def in_openvino(model):
    sys.modules["openvino_telemetry"] = None  # Else the import reports usage over the network.
    import openvino

    core, options = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return core.compile_model(core.read_model(model), "CPU", options)


def milliseconds(node, runtime, count):
    random = np.random.default_rng(0)
    starts = random.uniform(0, 600, (1, count, 1, 2))
    boxes = np.concatenate([starts, starts + random.uniform(20, 120, starts.shape)], 3)
    scores = random.uniform(0, 0.002, (1, count, 80))
    scores.flat[random.choice(scores.size, 500, replace=False)] = random.uniform(0.25, 1, 500)
    model = onnx.parser.parse_model(
        f'<ir_version: 7, opset_import: ["": 12]> g (float[1,{count},1,4] x, float[1,{count},80] p) '
        f"=> (float[1,100,4] b, float[1,100] s) {{ {node} (x, p) }}"
    )
    run = runtime(graphfix.fix(model).SerializeToString())
    feed = {"x": boxes.astype(np.float32), "p": scores.astype(np.float32)}
    return min(timeit.repeat(partial(run, feed), timer=time.process_time, number=1, repeat=10)) * 1000


if __name__ == "__main__":
    for label, node in NODES.items():
        times = (milliseconds(node, run, n) for run in (in_onnxruntime, in_openvino) for n in (8400, 25200))
        print(f"| {label} | {' | '.join(f'{ms:.0f}' for ms in times)} |")
