"""The state in a model's arguments: what one call hands on to the next, such as a cache."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from .trees import Path, at, put

NUMBER = bool | int | float | np.bool_ | np.integer | np.floating


@dataclass(frozen=True)
class State:
    """All is keyed by the path in the arguments."""

    places: Mapping[Path, Path | None] = field(default_factory=dict)
    """Where the model returns each of its tensors and numbers, or None if it leaves it in the argument."""
    changed: frozenset[Path] = frozenset()
    """The tensors that the example's call changes."""
    replaced: frozenset[Path] = frozenset()
    """Those of them that it does not write in place."""
    grown: frozenset[tuple[Path, int]] = frozenset()
    """The axes whose length it changes."""
    numbers: Mapping[Path, torch.dtype] = field(default_factory=dict)
    """The Python numbers that a call has changed. Each is a scalar input and output."""
    constants: Mapping[Path, Any] = field(default_factory=dict)
    """The other numbers, with their values."""

    @property
    def outputs(self) -> dict[Path, Path]:
        """The output that each input is to be in the next call."""
        carried = {path: place for path, place in self.places.items() if path not in self.constants}
        prefix = (self._result_key,) if None in carried.values() else ()
        return {path: path if place is None else (*prefix, *place) for path, place in carried.items()}

    @property
    def _result_key(self) -> str:
        return "result" if any(path[0] == "output" for path in self.places) else "output"

    def added_to(self, result: Any, arguments: Mapping[str, Any]) -> Any:
        """The result with its numbers as tensors, and beside it what the call has left in its arguments."""

        def new(path: Path) -> Any:
            return at(arguments, path) if (place := self.places[path]) is None else at(result, place)

        if found := {p: t for p, x in self.constants.items() if (t := changed_type(x, new(p))) is not None}:
            constants = {path: x for path, x in self.constants.items() if path not in found}
            raise StateFound(replace(self, numbers={**self.numbers, **found}, constants=constants))
        left: dict[Any, Any] = {}
        for path, place in self.places.items():
            if path in self.constants or (x := new(path)) is None:
                continue
            if (dtype := self.numbers.get(path)) is not None:
                x = x.to(dtype) if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, dtype=dtype)
            if place is not None:
                result = put(result, place, x)
                continue
            branch = left
            for key in path[:-1]:
                branch = branch.setdefault(key, {})
            branch[path[-1]] = x
        return {self._result_key: result} | left if left else result


class StateFound(BaseException):
    """A call has changed a number that was taken for a constant, so the export must start again.

    It is no `Exception`, since those are caught as the model's own.
    """

    def __init__(self, state: State) -> None:
        self.state = state


def changed_type(old: Any, new: Any) -> torch.dtype | None:
    """The type that holds both, if a call has made one number of the other. A traced one may differ."""
    if type(new) is type(old) and (new == old or (new != new and old != old)):
        return None
    if isinstance(new, torch.Tensor):
        if new.ndim:
            return None
        new = 0.0 if new.is_floating_point() else False if new.dtype == torch.bool else 0
    elif not isinstance(new, NUMBER | torch.SymInt | torch.SymFloat | torch.SymBool):
        return None
    if all(type(x) in (bool, np.bool_, torch.SymBool) for x in (old, new)):
        return torch.bool
    is_float = any(isinstance(x, float | np.floating | torch.SymFloat) for x in (old, new))
    return torch.float64 if is_float else torch.int64
