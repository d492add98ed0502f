"""Save: write a draft beside the destination, and put it in place once it has passed its checks."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from ..errors import GraphFixError
from ..files.destination import Destination
from ..files.drafts import flush
from ..files.external import Origin
from ..files.forms import as_text, text_form_for
from ..files.overwriting import leads_into_cache
from ..files.writing import lay_out, with_weights, write
from ..graph.weights import Store
from ..report import Report


class Draft:
    """The result in the store's folder: at `path`, and with its weights file beside it if it has one."""

    def __init__(self, skeleton: bytes, store: Store, output: Path, origin: Origin) -> None:
        self.skeleton, self.store, self.origin = skeleton, store, origin
        real = Path(os.path.realpath(output))
        if real in origin.weights.values():
            raise GraphFixError(
                f"cannot write {output}: it holds the weights of the input. Give another name."
            )
        self.destination, self.text_form = Destination(output, origin), text_form_for(output)
        self.location = self.destination.weights_name()
        layout = lay_out(skeleton, store, self.location)
        self.size, self.has_weights = layout.size, bool(layout.weights) and not self.text_form
        # A link is written through, unless runtimes will look for weights beside it or it leads into a cache.
        if not self.has_weights and not leads_into_cache(output):
            self.destination = Destination(real, origin)
        (folder := store.folder / "draft").mkdir()
        self.path, self.weights = folder / output.name, folder / self.location
        write(layout.model, self.path)
        if layout.weights:
            write(layout.weights, self.weights)

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """Let the disk catch up during the block, so that saving need not wait."""
        with ThreadPoolExecutor(1) as pool:
            flushed = pool.map(flush, [self.path, self.weights][: 1 + self.has_weights])
            yield
            list(flushed)

    def save(self, report: Report) -> None:
        if self.text_form:
            text = as_text(with_weights(self.skeleton, self.store), self.text_form)
            report.bytes_after = self.path.write_bytes(text)
        if self.has_weights:
            report.weights_file = self.destination.replace_both(
                self.path, self.weights, self.location, self._naming
            )
        else:
            self.destination.replace(self.path)
        folder = self.destination.path.parent
        left = [
            name for name in self.origin.weights if name != report.weights_file and (folder / name).exists()
        ]
        if left and self.destination.is_input:
            names = min(left) + (f" and {len(left) - 1:,} more weights files" if left[1:] else "")
            report.hints.append(f"{self.destination.path.name} no longer uses {names}; other models may")

    def _naming(self, location: str) -> Path:
        write(lay_out(self.skeleton, self.store, location).model, path := self.store.folder / "renamed")
        return path
