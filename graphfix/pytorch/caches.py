"""Finding the state among a model's arguments, by what a call does to them."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..diagnostics import Diagnostics, Warned
from .arguments import Example
from .axes import DynamicAxes, input_axes
from .interface import TensorSpecs, input_specs
from .runner import Call, ModelRunner, are_same
from .state import NUMBER, State, changed_type
from .trees import Path, all_leaves, at, children, put, tensors

_GATHERING = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


def with_found_state(
    runner: ModelRunner, example: Example, axes: DynamicAxes, diagnostics: Diagnostics
) -> Example:
    """A cache that has no tensors yet gets empty ones, if these axes make its length dynamic."""
    state = _state(runner, example, notes := list[str]())
    if notes and axes:
        with suppress(Exception):  # The model may turn the cache away in any way.
            if allocated := _allocated(runner, example, axes):
                return allocated
    diagnostics += map(Warned, notes)
    return example.with_state(state)


def without_fixed_lengths(inputs: TensorSpecs, state: State) -> TensorSpecs:
    """A pattern may have given the name of a growing axis to one of a tensor that is written in place."""
    growing = {inputs[path].axes.get(axis) for path, axis in state.grown if path in inputs}
    return inputs | {
        path: inputs[path].static_in([axis for axis, label in inputs[path].axes.items() if label in growing])
        for path in state.changed - state.replaced - {path for path, _ in state.grown}
    }


def _allocated(runner: ModelRunner, example: Example, axes: DynamicAxes) -> Example | None:
    """The cache as a call fills it, but emptied, if the model takes that for the one it was given."""
    expected, given = tensors(runner.eager(example)), all_leaves(example.arguments)
    filled = example.with_inputs(list(example.inputs.values()))
    with runner.called(example) as call:
        for root in (root for root in _arguments(example) if _Change(root, example.arguments, call).lost()):
            put(filled.arguments, root, at(call.arguments, root))
    state = _state(runner, filled, notes := list[str]())
    specs = input_axes(input_specs(filled, None, []), axes, ())
    is_meant = state.grown and all(axis in specs[path].axes for path, axis in state.grown)
    if notes or not is_meant or not filled.inputs.keys() <= {*example.inputs, *state.changed}:
        return None

    def empty(path: Path, x: Tensor) -> Tensor:
        return x.new_zeros([0 if (path, axis) in state.grown else n for axis, n in enumerate(x.shape)])

    for path in state.numbers:
        put(filled.arguments, path, given.get(path) or 0)
    inputs = {path: empty(path, x) for path, x in filled.inputs.items()} | example.inputs
    emptied = filled.with_inputs(list(inputs.values())).with_state(state)
    results = runner.eager(replace(emptied, state=State()))
    return emptied if are_same(tensors(results), expected) else None


def _state(runner: ModelRunner, example: Example, notes: list[str]) -> State:
    """An argument is state if the call changes it, or returns a changed one of its kind."""
    roots = [path for path in _arguments(example) if list(all_leaves(at(example.arguments, path))) != [()]]
    if not roots:
        return State()
    expected = tensors(runner.expect(example, "the example"))
    with runner.called(example) as call:
        changes = [_Change(root, example.arguments, call) for root in roots]
    state = State()
    for change in changes:
        lost = change.lost()
        if is_incomplete := bool(lost) and _matters(runner, example, change, expected):
            notes.append(_warning(change, lost[0]))
        state = change.added_to(state, is_incomplete)
    return state


class _Change:
    """What a call has made of one argument."""

    def __init__(self, root: Path, before: Any, call: Call) -> None:
        self.root, self.before = root, at(before, root)
        self.old = {(*root, *path): x for path, x in all_leaves(self.before).items()}
        self.after, self.places = at(call.arguments, root), dict[Path, Path]()
        self.new = {(*root, *path): x for path, x in all_leaves(self.after).items()}
        for part, place in _returned(self.after, root, dict(_subtrees(call.result))):
            for path, x in all_leaves(at(call.result, place)).items():
                self.new[*part, *path], self.places[*part, *path] = x, (*place, *path)
        pairs = [(path, x, self.new.get(path)) for path, x in self.old.items()]
        self.tensors = {
            path: (x, y) for path, x, y in pairs if isinstance(x, Tensor) and isinstance(y, Tensor)
        }
        self.changed = {path for path, (x, y) in self.tensors.items() if not are_same({(): x}, {(): y})}
        self.replaced = {p for p in self.changed if all(self.new[p] is not x for x in call.inputs)}
        self.numbers = {
            path: changed_type(x, y)
            for path, x, y in pairs
            if isinstance(x, NUMBER) and isinstance(y, NUMBER)
        }

    def lost(self) -> list[Path]:
        """The changes that no input can stand for, those of tensors first."""
        others = (path for path in self.new if path not in self.tensors and path not in self.numbers)
        found = [path for path in others if path not in self.old or _differs(self.old[path], self.new[path])]
        return sorted(found, key=lambda path: not isinstance(self.new[path], Tensor))

    def added_to(self, state: State, is_incomplete: bool) -> State:
        numbers = {path: dtype for path, dtype in self.numbers.items() if dtype is not None}
        if is_incomplete:  # Its flags say what is missing, and an empty cache has nothing to count.
            is_empty = not any(self.tensors[path][0].ndim for path in self.changed)
            numbers = {path: dtype for path, dtype in numbers.items() if dtype != torch.bool and not is_empty}
        if not (self.changed or numbers):
            return state
        # A model may use a plain list or dict as its scratch space, which nobody wants as an output.
        holders = {self.root} if numbers else set(filter(None, map(self._holder, self.changed)))
        watched = {} if is_incomplete else self.numbers
        places = {
            path: self.places.get(path)
            for path in (*self.tensors, *watched, *numbers)
            if path in self.places or any(path[: len(holder)] == holder for holder in holders)
        }
        grown = {
            (path, axis)
            for path, (x, y) in self.tensors.items()
            for axis in range(x.ndim)
            if x.ndim == y.ndim and x.shape[axis] != y.shape[axis]
        }
        constants = {path: self.old[path] for path in watched if path in places and path not in numbers}
        return State(
            {**state.places, **places},
            state.changed | (self.changed & places.keys()),
            state.replaced | (self.replaced & places.keys()),
            state.grown | grown,
            {**state.numbers, **numbers},
            {**state.constants, **constants},
        )

    def _holder(self, path: Path) -> Path | None:
        """The outermost object around this leaf that is no plain container."""
        ends = range(len(self.root), len(path))
        outer = ((path[:end], at(self.before, path[len(self.root) : end])) for end in ends)
        return next((place for place, x in outer if not isinstance(x, Mapping | list | tuple)), None)


def _arguments(example: Example) -> Iterator[Path]:
    for name, x in example.arguments.items():
        is_gathered = example.signature.parameters[name].kind in _GATHERING
        yield from [(name, key) for key in children(x) or ()] if is_gathered else [(name,)]


def _subtrees(tree: Any, path: Path = (), outer: frozenset[int] = frozenset()) -> Iterator[tuple[Path, Any]]:
    if id(tree) not in outer:
        yield path, tree
        for key, child in (children(tree) or {}).items():
            yield from _subtrees(child, (*path, key), outer | {id(tree)})


def _returned(
    part: Any, path: Path, results: Mapping[Path, Any], outer: frozenset[int] = frozenset()
) -> Iterator[tuple[Path, Path]]:
    """The largest parts that the model returns, themselves or as the only result of their form, and where."""
    if id(part) in outer or not (form := _form(part)):
        return
    same = [place for place, x in results.items() if x is part]
    kin = () if same or isinstance(part, Tensor) else results.items()
    alike = [place for place, x in kin if type(x) is type(part) and _form(x) == form]
    if same or len(alike) == 1:
        yield path, (same or alike)[0]
        return
    for key, child in (children(part) or {}).items():
        yield from _returned(child, (*path, key), results, outer | {id(part)})


def _form(tree: Any) -> dict[Path, object]:
    return {path: (x.dtype, x.ndim) for path, x in tensors(tree).items()}


def _differs(old: Any, new: Any) -> bool:
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return old.tobytes() != new.tobytes()
    return type(old) is not type(new) or (isinstance(old, str | bytes | set) and old != new)


def _matters(runner: ModelRunner, example: Example, change: _Change, expected: Mapping[Path, Tensor]) -> bool:
    """Whether the lost changes alone make a second call give other results."""
    arguments = put(example.with_inputs(list(example.inputs.values())).arguments, change.root, change.after)
    with suppress(Exception):  # The model may turn it away in any way.
        for path in (*change.tensors, *(path for path, t in change.numbers.items() if t != torch.bool)):
            put(arguments, path, change.old[path])
        return not are_same(tensors(runner.eager(replace(example, arguments=arguments))), expected)
    return True


def _warning(change: _Change, path: Path) -> str:
    argument, name = f"{change.root[-1]!r} ({type(change.before).__name__})", ".".join(map(str, path[1:]))
    if isinstance(change.new[path], Tensor):
        return (
            f"the call adds the tensor {name!r} to {argument}. The example lacks it, so it is no input, and "
            "every run starts without it. For a cache that goes in and out, call the model once and pass the "
            "cache that it has filled. The ONNX model then takes an empty past as tensors of length 0."
        )
    return (
        f"the call changes {name!r} in {argument}, which cannot be an input, so every run starts from the "
        "example's. Keep that state in a tensor or a number."
    )
