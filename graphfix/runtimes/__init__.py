"""Running a model in a runtime. Each is a process of its own, since a model may crash or hang it.

A runtime with a Python package is a module here that is named after it. Only the worker imports it. It has

    def version() -> str                    # Raises ImportError if the runtime is not installed.
    def load(model: ModelFile) -> Run       # Both may raise anything.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Timer
from typing import Any, Self

import onnx

from .protocol import ModelFile, decode, encode

RUNTIMES = {
    "mnn": "pip install MNN",
    "onnxruntime": "pip install onnxruntime",
    "onnxruntime-web": "npm install onnxruntime-web && export NODE_PATH=$PWD/node_modules",
    "opencv": "pip install opencv-python-headless",
    "openvino": "pip install openvino",
    "tract": "pip install tract",
}
"""Each with the command by which a user installs it."""


class NotInstalled(Exception):
    """The runtime is not on this machine, or does not start."""


class Failure(Exception):
    """The runtime refused the model or an input, crashed or hung."""


class Runtime:
    """It holds one model at a time, and may take `patience` seconds for each step. Raises `NotInstalled`."""

    def __init__(self, name: str, patience: float = 120, threads: int = 0) -> None:
        self.name, self.patience, self.threads = name, patience, threads
        self._process: subprocess.Popen[bytes] | None = None
        self._outputs: list[str] = []
        try:
            self.version = f"{name} {self._start()['version']}"
        except Failure as failure:
            self.close()
            raise NotInstalled(str(failure)) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def load(self, path: Path, model: onnx.ModelProto) -> None:
        """The file at `path`, of which `model` may be the skeleton. Raises `Failure`."""
        if self._process is None:
            self._start()
        weights = {x.name for x in model.graph.initializer}
        inputs = [x.name for x in model.graph.input if x.name not in weights]
        self._outputs = [x.name for x in model.graph.output]
        codes = (x.type.tensor_type.elem_type for x in model.graph.output)
        types = [onnx.helper.tensor_dtype_to_np_dtype(code).name if code else "" for code in codes]
        self._ask({"load": ModelFile(str(path), inputs, self._outputs, types, self.threads)._asdict()})

    def __call__(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The loaded model's outputs. Raises `Failure`."""
        answer = self._ask({"run": {name: encode(x) for name, x in feed.items()}})
        return dict(zip(self._outputs, map(decode, answer["outputs"]), strict=True))

    def run(self, model: onnx.ModelProto, feeds: Iterable[Mapping[str, Any]]) -> list[list[Any]]:
        """The outputs of a model in memory, which is loaded once, for each feed. Raises `Failure`."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            (path := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
            self.load(path, model)
            return [[outputs[name] for name in self._outputs] for outputs in map(self, feeds)]

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()

    def _start(self) -> dict[str, Any]:
        # The worker finds what this process does, and nothing in the working folder besides.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            _command(self.name), stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
        )
        return self._ask({"version": True})

    def _ask(self, request: Mapping[str, Any]) -> dict[str, Any]:
        answer: dict[str, Any] = json.loads(self._exchange(json.dumps(request).encode()))
        if "error" in answer:
            raise Failure(" ".join(answer["error"].split()))
        return answer

    def _exchange(self, request: bytes) -> bytes:
        if (process := self._process) is None or process.stdin is None or process.stdout is None:
            raise Failure("it has crashed")
        alarm, answer = Timer(self.patience, process.kill), b""
        alarm.start()
        try:
            with suppress(OSError):
                process.stdin.write(request + b"\n")
                process.stdin.flush()
                answer = process.stdout.readline()
            if not answer.endswith(b"\n"):
                self.close()
                alarm.join(0.1)
                raise Failure("it crashes" if alarm.is_alive() else f"it hangs for {self.patience:.0f} s")
        finally:
            alarm.cancel()
        return answer


def _command(name: str) -> list[str]:
    if name != "onnxruntime-web":
        return [sys.executable, "-P", "-m", f"{__name__}.worker", name]
    if (node := shutil.which("node")) is None:
        raise Failure("node is not on PATH")
    return [node, str(Path(__file__).with_name("node.mjs"))]
