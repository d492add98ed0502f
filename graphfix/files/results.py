"""A result on its way to the output: written in the scratch folder, then renamed into place."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

import onnx

from ..errors import ModelError
from ..graph.weights import Store, version_of
from .destination import Destination
from .drafts import cannot_write, draft_folder, flush
from .external import ExternalData, Origin
from .forms import as_text, text_form_for
from .overwriting import leads_into_cache
from .reading import skeleton_of_file
from .writing import lay_out, with_weights, write


class Draft:
    """The result in the store's folder: at `path`, and with its weights file beside it if it has one."""

    def __init__(self, skeleton: bytes, store: Store, output: Path, origin: Origin) -> None:
        self.skeleton, self.store = skeleton, store
        real = Path(os.path.realpath(output))
        if real in origin.weights.values():
            raise cannot_write(output, "it holds the weights of the input. Give another name")
        self.destination, self.text_form = Destination(output, origin), text_form_for(output)
        self.location = self.destination.weights_name()
        layout = lay_out(skeleton, store, self.location)
        self.size, self.has_weights = layout.size, bool(layout.weights) and not self.text_form
        # A link is written through, unless runtimes will look for weights beside it or it leads into a cache.
        if not self.has_weights and not leads_into_cache(output):
            self.destination = Destination(real, origin)
        (folder := store.folder / "draft").mkdir()
        self.path = layout.write(folder / output.name)

    def start_flushing(self, executor: Executor) -> None:
        """Let the disk catch up during the checks, so that saving need not wait."""
        weights = [self.path.with_name(self.location)] if self.has_weights else []
        self._flushed = executor.map(flush, [self.path, *weights])

    def commit(self) -> str | None:
        """Put it in place. Returns the name of its weights file, if it has one."""
        list(self._flushed)
        if self.text_form:
            whole = with_weights(self.skeleton, self.store)
            self.size = self.path.write_bytes(as_text(whole, self.text_form))
        if self.has_weights:
            weights = self.path.with_name(self.location)
            return self.destination.replace_both(self.path, weights, self.location, self._naming)
        self.destination.replace(self.path)
        return None

    def _naming(self, location: str) -> Path:
        write(lay_out(self.skeleton, self.store, location).model, path := self.store.folder / "renamed")
        return path


def read_later(path: Path) -> Callable[[], onnx.ModelProto]:
    """A function that gives the whole model that is in this file now, or else raises."""
    path, version = path.absolute(), version_of(path)

    def check_unchanged() -> None:
        if not path.exists() or version_of(path) != version:
            raise ModelError(
                f"{path} has been replaced since it was written. Take `result.model` before that."
            )

    def whole() -> onnx.ModelProto:
        check_unchanged()
        with draft_folder(None) as folder:
            store = Store(folder)
            model = with_weights(skeleton_of_file(path, store, ExternalData(path)), store)
        check_unchanged()
        return model

    return whole
