"""The process in which a runtime with a Python package runs: python -m graphfix.runtimes.worker NAME"""

import importlib
import json
import os
import sys
from typing import Any

from .protocol import ModelFile, Run, decode, encode


def serve(name: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Runtimes print.
    run: Run
    answer: dict[str, Any]
    for request in map(json.loads, sys.stdin.buffer):
        try:
            runtime = importlib.import_module(f"{__package__}.{name}")
            if "load" in request:
                run, answer = runtime.load(ModelFile(**request["load"])), {}
            elif "run" in request:
                outputs = run({key: decode(x) for key, x in request["run"].items()})
                answer = {"outputs": list(map(encode, outputs))}
            else:
                answer = {"version": runtime.version()}
        except Exception as error:
            answer = {"error": str(error) or type(error).__name__}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
