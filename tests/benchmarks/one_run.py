"""Run a model on the integer inputs that stdin lists, and print the seconds and the peak megabytes.

It is a script that imports only onnxruntime, so that the memory is the model's.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

if __name__ == "__main__":
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 3
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    feed = {
        x.name: np.int64(values) for x, values in zip(session.get_inputs(), json.load(sys.stdin), strict=True)
    }
    times = []
    for _ in range(3):  # The first two also grow onnxruntime's arena.
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    # `ru_maxrss` would include what the parent had when it forked.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    print(json.dumps([min(times), int(peak[1]) * 1024 / 1e6]))
