"""Save: at every moment the destination is a whole model with its weights, the old one or the new.

Two files cannot be renamed at once. So new weights go in place under a name that the old model does not use,
and renaming the model switches to them.
"""

import itertools
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import GraphFixError
from ..files.drafts import commit, flush
from ..files.forms import as_text, text_form_for
from ..files.neighbours import users_of, uses
from ..files.writing import lay_out, with_weights, write
from ..graph.weights import Store
from ..report import Report
from .load import Origin


class Draft:
    """The result, written in the store's folder."""

    def __init__(self, outline: bytes, store: Store, output: Path, origin: Origin) -> None:
        self.outline, self.store, self.origin = outline, store, origin
        self.path, self.form = store.folder / "draft", text_form_for(output)
        if Path(os.path.realpath(output)) in origin.weights.values():
            raise GraphFixError(
                f"cannot write {output}: it holds the weights of the input. Give another name."
            )
        # Runtimes look for weights beside the name that they are given, so then a link is not followed.
        self.final = output.parent.resolve() / output.name
        self.location = next(self._names())
        self.layout = lay_out(outline, store, self.location)
        self.has_weights = bool(self.layout.weights) and not self.form
        if not self.has_weights:
            self.final = Path(os.path.realpath(output))
        spellings = (
            [origin.path.resolve(), origin.path.parent.resolve() / origin.path.name] if origin.path else []
        )
        self.replaces_input, self.input_files = (
            self.final in spellings,
            [*spellings, *origin.weights.values()],
        )
        if self.has_weights and self._is_needed(self.location):
            self.location = next(name for name in self._names() if not self._is_needed(name))
            self.layout = lay_out(outline, store, self.location)
        write(self.layout.model, self.path)
        if self.layout.weights:
            write(self.layout.weights, store.folder / self.location)

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """Let the disk catch up during the block, so that saving need not wait."""
        paths = [self.path, self.store.folder / self.location][: 1 + self.has_weights]
        with ThreadPoolExecutor(1) as pool:
            flushed = pool.map(flush, paths)
            yield
            list(flushed)

    def save(self, report: Report) -> None:
        own = [name for name in self._own_files() if name != self._usual_name or uses(self.final, name)]
        if self.form:
            report.bytes_after = self.path.write_bytes(
                as_text(with_weights(self.outline, self.store), self.form)
            )
        if not self.has_weights:
            commit(self.path, self.final)
        elif uses(self.final, self.location):
            self._save_by_way_of(next(n for n in self._names(1) if not os.path.lexists(self._beside(n))), own)
        else:
            self._switch(self.path, self.store.folder / self.location, self.location)
        report.weights_file = self.location if self.has_weights else None
        for name in own:
            with suppress(OSError):
                if name != report.weights_file and not self._is_needed(name):
                    self._beside(name).unlink()
        if self.replaces_input and (left := sorted(self.origin.weights.keys() - {report.weights_file, *own})):
            names = left[0] + (f" and {len(left) - 1:,} more weights files" if left[1:] else "")
            report.hints.append(f"{self.final.name} no longer uses {names}; other models may")

    def _switch(self, model: Path, weights: Path, location: str) -> None:
        """Put weights in place that the old model does not use, and then the model that does."""
        if self.final.exists():
            shutil.copymode(self.final, weights)
        try:
            commit(weights, self._beside(location))
            commit(model, self.final)
        except BaseException:
            if model.exists() and not weights.exists():
                self._beside(location).unlink(missing_ok=True)
            raise

    def _save_by_way_of(self, interim: str, own: list[str]) -> None:
        """The old model has the name. Switch to another, and back by a copy, as onnx refuses hard links."""
        weights, model = self.store.folder / self.location, self.store.folder / "interim"
        write(lay_out(self.outline, self.store, interim).model, model)
        self._switch(model, weights, interim)
        own.append(interim)
        try:
            self._beside(self.location).unlink(missing_ok=True)
            shutil.copyfile(self._beside(interim), weights)
            self._switch(self.path, weights, self.location)
        except OSError:  # The result is saved, only perhaps under the other name.
            self.location = interim if self.path.exists() else self.location

    @property
    def _usual_name(self) -> str:
        return f"{self.final.name}.data"

    def _names(self, first: int = 0) -> Iterator[str]:
        for number in itertools.count(first):
            yield f"{self.final.name}.graphfix-{number}.data" if number else self._usual_name

    def _own_files(self) -> list[str]:
        """The weights files that earlier runs may have written for this destination."""
        return [name for name in itertools.islice(self._names(), 10) if os.path.lexists(self._beside(name))]

    def _beside(self, name: str) -> Path:
        return self.final.with_name(name)

    def _is_needed(self, name: str) -> bool:
        """Whether anything but the model that is being replaced has a claim to this file."""
        path = self._beside(name)
        if not os.path.lexists(path):
            return False
        inputs = [] if self.replaces_input else self.input_files
        others = (user for user in users_of(path) if self.final not in (user, user.resolve()))
        return path.is_dir() or path.resolve() in inputs or any(others)
