"""Replacing a model and its weights file so that at every moment one whole result is there, old or new.

Two files cannot be renamed at once. So new weights go in place under a name that the old model does not use,
and renaming the model switches to them.
"""

import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from .drafts import commit, copy_permissions
from .external import Origin
from .forms import kind_of
from .neighbours import users_of, uses
from .overwriting import is_read_only

_SPARE_NAMES = 10  # How many of them are looked for when clearing up.


class Destination:
    """Where a model goes, and which weights files there are its to replace."""

    def __init__(self, path: Path, origin: Origin) -> None:
        self.path = path.parent.resolve() / path.name
        source = origin.path
        sources = [source.resolve(), source.parent.resolve() / source.name] if source else []
        self.is_input = self.path in sources
        self._of_input = [] if self.is_input else [*sources, *origin.weights.values()]
        self._usual_name = _usual_name(self.path, origin, self.is_input)

    def weights_name(self) -> str:
        return next(filter(self._is_free, itertools.chain([self._usual_name], self._spare_names())))

    def replace(self, model: Path) -> None:
        """By a model that has no weights file."""
        old = self._old_files()
        commit(model, self.path)
        self._remove(old)

    def replace_both(self, model: Path, weights: Path, name: str, renamed: Callable[[str], Path]) -> str:
        """`model` has its weights under `name`, and `renamed` writes it for another. Returns the name used.

        If the old model has that name, the way leads through a spare one, and back by a copy: onnx refuses a
        file that has two hard links.
        """
        old = self._old_files()
        forerunners = [*map(self._beside, sorted(old)), self.path]
        writable = (path for path in forerunners if path.exists() and not is_read_only(path))
        copy_permissions(next(writable, weights), weights)
        if not uses(self.path, name):
            self._switch(model, weights, name)
        else:
            spare = next(other for other in self._spare_names() if not os.path.lexists(self._beside(other)))
            self._switch(renamed(spare), weights, spare)
            old.add(spare)
            try:
                self._beside(name).unlink(missing_ok=True)
                shutil.copy(self._beside(spare), weights)
                copy_permissions(self._beside(spare), weights)
                self._switch(model, weights, name)
            except OSError:  # The result is saved, only perhaps under the spare name.
                name = spare if model.exists() else name
        self._remove(old - {name})
        return name

    def _switch(self, model: Path, weights: Path, name: str) -> None:
        """Put weights in place that the present model does not use, and then the model that does."""
        try:
            commit(weights, self._beside(name))
            commit(model, self.path)
        except BaseException:
            if model.exists() and not weights.exists():
                self._beside(name).unlink(missing_ok=True)
            raise

    def _old_files(self) -> set[str]:
        """The weights that the present model has under the usual name, and any under a spare one."""
        names = {self._usual_name, f"{self.path.name}.data"}
        used = {name for name in names if os.path.lexists(self._beside(name)) and uses(self.path, name)}
        return used.union(itertools.islice(self._spare_names(), _SPARE_NAMES))

    def _remove(self, names: set[str]) -> None:
        for name in names:
            with suppress(OSError):
                if os.path.lexists(self._beside(name)) and self._is_free(name):
                    self._beside(name).unlink()

    def _is_free(self, name: str) -> bool:
        """Whether nothing but the model that is being replaced has a claim to this name."""
        if not os.path.lexists(path := self._beside(name)):
            return True
        if Path(os.path.realpath(path)) in self._of_input or (path.exists() and not self._is_weights(path)):
            return False
        return all(self.path in (user, user.resolve()) for user in users_of(path))

    def _is_weights(self, path: Path) -> bool:
        """Whether it is a writable file of nothing else. A model's tensors may also lie in a checkpoint."""
        if not path.is_file() or not os.access(path, os.R_OK) or is_read_only(path):
            return False
        return kind_of(path) is None or (path.name.endswith("data") and uses(self.path, path.name))

    def _spare_names(self) -> Iterator[str]:
        return (f"{self.path.name}.graphfix-{number}.data" for number in itertools.count(1))

    def _beside(self, name: str) -> Path:
        return self.path.with_name(name)


def _usual_name(path: Path, origin: Origin, in_place: bool) -> str:
    """Some loaders look for a name: so it stays in place, and Hugging Face's `_data` carries over."""
    name, *others = [*origin.weights] or [""]
    if origin.path is None or others or not name or Path(name).name != name or ".graphfix-" in name:
        return f"{path.name}.data"
    if in_place and path.parent == origin.path.parent.resolve() and name != path.name:
        return name
    return f"{path.name}_data" if name == f"{origin.path.name}_data" else f"{path.name}.data"
