"""OpenVINO and OpenCV, each in a child process, since a model may crash or hang them."""

import multiprocessing
import sys
from importlib.metadata import version

import numpy as np

PATIENCE = 120
"""Seconds that a runtime may take for one model."""


class Failure(Exception):
    """The runtime refused the model, crashed or hung."""


def in_openvino(model, calls):
    sys.modules["openvino_telemetry"] = None  # Else the import reports usage over the network.
    import openvino

    core = openvino.Core()
    # Left alone, it computes in 16 bits on the processors that can.
    compiled = core.compile_model(core.read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    used = {name for port in compiled.inputs for name in port.names}
    return [list(compiled({name: feeds[name] for name in used & set(feeds)}).to_tuple()) for feeds in calls]


def in_opencv(model, calls):
    import cv2
    import onnx

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model, np.uint8))
    names = [output.name for output in onnx.load_from_string(model).graph.output]
    results = []
    for feeds in calls:
        for name, array in feeds.items():
            net.setInput(cv2.Mat(array, wrap_channels=False), name)  # Else a third axis is taken for colour.
        results.append([np.array(output) for output in net.forward(names)])
    return results


def _serve(pipe, function):
    while True:
        job = pipe.recv()
        try:
            pipe.send(function(*job))
        except Exception as error:
            pipe.send(Failure(" ".join(str(error).split())))


class Native:
    def __init__(self, package, function):
        self.version = f"{package} {version(package)}"
        self.function, self.child = function, None

    def run(self, model, calls):
        """The outputs of one loaded model for each of several sets of inputs."""
        if self.child is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.child = context.Process(target=_serve, args=(theirs, self.function), daemon=True)
            self.child.start()
            theirs.close()
        try:
            self.pipe.send((model, calls))
            if not self.pipe.poll(PATIENCE):
                raise TimeoutError
            result = self.pipe.recv()
        except (EOFError, OSError) as error:
            self.close()
            raise Failure("it hung" if isinstance(error, TimeoutError) else "it crashed") from None
        if isinstance(result, Failure):
            raise result
        return result

    def close(self):
        if self.child is not None:
            self.child.kill()
            self.child.join()
            self.child = None
