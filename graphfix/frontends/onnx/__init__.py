"""An ONNX file or `ModelProto`, whoever made it."""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx

from ...files.external import Origin
from ...graph.weights import Store
from ...passes.context import Frontend
from .load import ModelSource, check_text, load


class OnnxModel(Frontend):
    def __init__(self, source: ModelSource) -> None:
        self.source = source

    def load(self, store: Store) -> tuple[onnx.ModelProto, Origin]:
        return load(self.source, store)

    @contextmanager
    def explaining(self, store: Store) -> Iterator[None]:
        """Protobuf gives bytes for text that is not UTF-8. Looking is slow, so it waits for a failure."""
        try:
            yield
        except (TypeError, ValueError, AttributeError):
            check_text(load(self.source, store)[0])
            raise
