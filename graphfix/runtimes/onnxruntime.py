"""onnxruntime's CPU provider."""

from pathlib import Path

import onnxruntime

from ..sessions import open_session, run_session, session_options
from .protocol import ModelFile, Run


def version() -> str:
    return str(onnxruntime.__version__)


def load(model: ModelFile) -> Run:
    session = open_session(Path(model.path), session_options(model.threads))
    return lambda feed: list(map(run_session(session, feed).get, model.outputs))
