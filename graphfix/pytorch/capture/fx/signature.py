"""What a program's `module()` knows of its arguments and results."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument

from ....errors import GraphFixError
from ....frontends.program.exported.conditions import Bounds
from ....trees import Path
from .importer import GUARDS

_FAILURE = "Guard failed: "


def examples(module: fx.GraphModule) -> list[Any]:
    """A fake tensor, a symbolic number or a constant for each leaf of the arguments."""
    values = (node.meta.get("val") for node in module.graph.find_nodes(op="placeholder"))
    return [x.value if isinstance(x, ConstantArgument) else x for x in values]


def sizes(example: object) -> Sequence[Any]:
    """sympy's expressions, or integers. A symbolic integer has itself as its one size."""
    if not isinstance(example, torch.Tensor | torch.SymInt):
        return ()
    found = example.shape if isinstance(example, torch.Tensor) else [example]
    expressions = (n.node.expr if isinstance(n, torch.SymInt) else n for n in found)
    return [n if getattr(n, "free_symbols", None) else int(n) for n in expressions]


def argument_paths(module: Any) -> list[Path]:
    positional, named = _children(module._in_spec)
    pairs = zip(inspect.signature(module.forward).parameters, _children(positional), strict=False)
    return [*((name, *path) for name, spec in pairs for path in paths(spec)), *paths(named)]


def positional_count(module: Any) -> int:
    return len(_children(_children(module._in_spec)[0]))


def paths(spec: Any) -> Iterator[Path]:
    """Of the leaves of a pytree with this structure."""
    if spec.is_leaf():
        yield ()
    for key, child in zip(_keys(spec), _children(spec), strict=True):
        yield from ((key, *path) for path in paths(child))


def ranges(module: Any) -> dict[str, Bounds]:
    return {str(size): (float(r.lower), float(r.upper)) for size, r in dict(module.range_constraints).items()}


def guards(module: fx.GraphModule) -> list[str]:
    """The module has compiled them, and keeps their text only in its error messages."""
    texts = map(str, _guards_code(module).co_consts) if hasattr(module, GUARDS) else ()
    return [text.removeprefix(_FAILURE) for text in texts if text.startswith(_FAILURE)]


def runnable(program: ExportedProgram) -> fx.GraphModule:
    """PyTorch 2.9 compiles guards on `*args` that always raise. The module then does without them."""
    module = program.module()
    is_broken = hasattr(module, GUARDS) and "L" in _guards_code(module).co_names
    return program.module(check_guards=False) if is_broken else module


def dim_names(module: fx.GraphModule) -> Mapping[str, str]:
    """The names of the user's `Dim`s, by the guards' text for their axes. A loaded program has lost them."""
    symbolic = (n for x in examples(module) for n in getattr(x, "shape", [x]) if isinstance(n, torch.SymInt))
    return next((n.node.shape_env.source_name_to_debug_name for n in symbolic), {})


def _guards_code(module: fx.GraphModule) -> CodeType:
    functions = [module.get_submodule(GUARDS).forward]
    for function in functions:  # It is wrapped in a closure.
        if function.__code__.co_filename == "<string>":
            return function.__code__
        inner = inspect.getclosurevars(function).nonlocals.values()
        functions += (x for x in inner if inspect.isfunction(x) and x not in functions)
    raise GraphFixError("graphfix cannot read the guards of a program's module in this version of PyTorch")


def _children(spec: Any) -> Sequence[Any]:
    return list(spec.children() if hasattr(spec, "children") else spec.children_specs)


def _keys(spec: Any) -> Sequence[str | int]:
    """A dict's context is its keys, a named tuple's is its class, and a dataclass's holds its fields."""
    count, context = spec.num_children, spec.context
    fields = getattr(context, "_fields", None) or getattr(spec.type, "__match_args__", None)
    for keys in (context, *(context if isinstance(context, list) else ()), fields):
        if isinstance(keys, list | tuple) and len(keys) == count and all(type(k) in (str, int) for k in keys):
            return keys
    return range(count)
