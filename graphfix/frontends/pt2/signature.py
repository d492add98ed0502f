"""What a program's inputs and outputs stand for: arguments, weights, results and inputs' new values."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from ... import limits
from ...errors import ModelError
from ...trees import Path
from ..program.exported.conditions import Argument, Bounds
from ..program.ir import Block, Variable
from .document import Damaged, Json
from .weights import View, Weights

_MUTATIONS = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}


class Signature:
    def __init__(self, program: Json, block: Block, stored: Weights) -> None:
        self.module = module = program.field("graph_module")
        self.arguments: list[Argument] = []
        self.weights: dict[Variable, tuple[str, View]] = {}
        self.results: dict[int, Path] = {}
        """By their positions among the block's outputs."""
        self.targets: dict[int, Variable] = {}
        """The input that each other output is the new value of."""
        self._by_name: dict[tuple[bool, str], Variable] = {}
        """By whether it is a weight, and its name."""
        entries = (x for x in module.field("module_call_graph").items() if not x.field("fqn").text())
        if (root := next(entries, None)) is None:
            raise module.fault("has no signature for its own module")
        self._read_inputs(root.field("signature"), block, stored)
        self._read_outputs(root.field("signature"), block)

    def _read_inputs(self, root: Json, block: Block, stored: Weights) -> None:
        given = list[tuple[Variable, Sequence[int | str] | None]]()
        specs = _one_each(self.module.field("signature").field("input_specs").items(), block.inputs, "inputs")
        for (spec, x), declared in zip(
            specs, self.module.field("graph").field("inputs").items(), strict=True
        ):
            kind, fields = spec.choice()
            if kind in ("user_input", "constant_input"):
                given.append((x, self._sizes(declared, x)))
            elif kind in ("parameter", "buffer", "tensor_constant"):
                name = fields.field(f"{kind}_name").text()
                view = stored.view(
                    name, kind == "parameter" or (kind == "buffer" and fields.field("persistent").flag())
                )
                if (view.dtype, view.sizes, False) != (x.dtype, x.sizes, x.is_number):
                    raise spec.fault("has another type or shape than the tensor that is stored for it")
                self.weights[x], self._by_name[True, name] = (name, view), x
            elif kind != "token":
                raise spec.unknown("an input of a kind")
        paths = _one_each(self._argument_paths(root), given, "arguments")
        self.arguments = [Argument(path, *argument) for path, argument in paths]

    def _read_outputs(self, root: Json, block: Block) -> None:
        specs, own = self.module.field("signature").field("output_specs").items(), []
        for index, (spec, _) in enumerate(_one_each(specs, block.outputs, "outputs")):
            kind, fields = spec.choice()
            if kind == "user_output":
                own.append(index)
            elif kind in _MUTATIONS:
                key = kind != "user_input_mutation", fields.field(_MUTATIONS[kind]).text()
                if key not in self._by_name:
                    raise spec.fault("is the new value of what is no input")
                self.targets[index] = self._by_name[key]
            elif kind.startswith(("loss", "gradient")):
                raise ModelError(
                    "the program computes a loss and its gradients. Export the model for inference."
                )
            elif kind != "token":
                raise spec.unknown("an output of a kind")
        paths = list(self._paths(_tree(root.field("out_spec"))))
        self.results = {index: path for path, index in _one_each(paths, own, "results")}

    def _sizes(self, declared: Json, x: Variable) -> list[int | str] | None:
        if not x.dtype:
            return None
        graph, (tag, content) = self.module.field("graph"), declared.choice()
        if tag not in ("as_tensor", "as_sym_int"):
            raise declared.unknown("an input of a kind")
        self._by_name[False, name := content.field("as_name" if x.is_number else "name").text()] = x
        if x.is_number:
            return [_size(graph.field("sym_int_values").field(name))]
        return list(map(_size, graph.field("tensor_values").field(name).field("sizes").items()))

    def _argument_paths(self, root: Json) -> list[Path]:
        halves = _tree(root.field("in_spec")).field("children_spec").items()
        if len(halves) != 2:
            raise root.field("in_spec").fault("is not a pair of positional and named arguments")
        known = root.get("forward_arg_names")
        names = [x.text() for x in known.items()] if known else (f"input_{index}" for index in count())
        positional = zip(names, halves[0].field("children_spec").items(), strict=False)
        return [
            *((name, *path) for name, tree in positional for path in self._paths(tree)),
            *self._paths(halves[1]),
        ]

    def _paths(self, tree: Json, path: Path = ()) -> Iterator[Path]:
        """Of the leaves of a pytree."""
        if len(path) > limits.MAX_NESTING:
            raise tree.fault("is nested too deeply")
        if tree.get("type") is None:
            yield path
        children = tree.field("children_spec").items()
        for key, child in zip(self._keys(tree, len(children)), children, strict=True):
            yield from self._paths(child, (*path, key))

    def _keys(self, tree: Json, length: int) -> Sequence[str | int]:
        """A dict's context is its keys, a named tuple's is its class, and a dataclass's holds its fields."""
        given = tree.get("context")
        context: Any = given and given.value
        if isinstance(context, str):
            tuples = self.module.get("treespec_namedtuple_fields")
            if known := tuples and tuples.get(context):
                context = known.field("field_names").value
            else:
                with suppress(Damaged):  # A registered class may have any text there.
                    context = Json.parse(context, "a context").value
        inner = (
            context.values() if isinstance(context, dict) else context if isinstance(context, list) else ()
        )
        for keys in (context, *inner):
            if isinstance(keys, list) and len(keys) == length and all(type(k) in (str, int) for k in keys):
                return [key if isinstance(key, int) else Json(key, "a key").text() for key in keys]
        return range(length)


def ranges(program: Json) -> dict[str, Bounds]:
    def bound(limits: Json, key: str, default: float) -> float:
        return default if (found := limits.get(key)) is None else found.integer()

    return {
        size: (bound(x, "min_val", -math.inf), bound(x, "max_val", math.inf))
        for size, x in program.field("range_constraints").fields()
    }


def guards(program: Json) -> list[str]:
    return [x.text() for x in found.items()] if (found := program.get("guards_code")) else []


def _size(size: Json) -> int | str:
    tag, content = size.choice()
    if tag == "as_int" and content.integer() < 0:
        raise size.fault("is negative")
    return content.integer() if tag == "as_int" else content.field("expr_str").text()


def _tree(spec: Json) -> Json:
    """It is JSON within a string: a version, and then the tree."""
    parts = Json.parse(spec.text(), str(spec.key)).items()
    if len(parts) != 2 or parts[0].integer() != 1:
        raise spec.unknown("a structure of a version")
    return parts[1]


def _one_each(described: Sequence[Any], actual: Sequence[Any], what: str) -> Iterator[tuple[Any, Any]]:
    if len(described) != len(actual):
        raise Damaged(f"its signature describes {len(described)} {what}, but its graph has {len(actual)}")
    return zip(described, actual, strict=True)
