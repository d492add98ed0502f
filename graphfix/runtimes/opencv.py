"""OpenCV's dnn module, with its default engine."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from .protocol import ModelFile, Run


def version() -> str:
    return str(cv2.__version__)


def load(model: ModelFile) -> Run:
    cv2.setNumThreads(model.threads or -1)
    net = cv2.dnn.readNetFromONNX(model.path)

    def run(feed: Mapping[str, Any]) -> list[Any]:
        for name, array in feed.items():
            net.setInput(cv2.Mat(array, wrap_channels=False), name)  # Else a third axis is taken for colour.
        outputs = zip(net.forward(model.outputs), model.output_types, strict=True)
        return [
            np.array(x, None if x.size else dtype) for x, dtype in outputs
        ]  # It converts no empty one back.

    return run
