"""A program from torch.export as a function of tensors that changes nothing, and as a block."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram

from ....errors import GraphFixError
from ....frontends.program.exported.conditions import Argument, assertions, named_sizes
from ....frontends.program.exported.higher_order import HiddenCalls, lowered
from ....frontends.program.exported.state import with_new_values
from ....frontends.program.ir import Variable
from ....text import gist
from ...arrays import is_sparse
from ..trace import Program
from . import signature
from .importer import import_graph, variable

_NORMS = ("aten::batch_norm", "aten::native_batch_norm", "aten::instance_norm")
_SYMBOLIC = torch.Tensor | torch.SymInt


class FlatProgram:
    """Its inputs are the tensors and symbolic integers among the arguments, and then the state.

    The state is the buffers that it overwrites. Its results are the leaves of the program's own, and then
    the new value of each input that it overwrites.
    """

    def __init__(self, source: Any) -> None:
        if isinstance(source, ExportedProgram):
            self.module: Any = signature.runnable(source)
            self.example_inputs, guards = source.example_inputs, source._guards_code
        else:
            self.module, self.example_inputs, guards = source, None, signature.guards(source)
        self.leaves, weights = signature.examples(self.module), _weights(self.module)
        self.places = [index for index, x in enumerate(self.leaves) if isinstance(x, _SYMBOLIC)]
        """The leaves that are inputs."""

        variables = {id(x): variable(x) for x in weights.values()}
        block = import_graph(self.module, {name: variables[id(x)] for name, x in weights.items()})
        arguments = described(self.module, block.inputs)
        self.arguments = [arguments[index] for index in self.places]
        self.dim_names = named_sizes(arguments, signature.dim_names(self.module))
        checks = assertions(arguments, signature.ranges(self.module), guards, self.dim_names)
        constants = {
            x.variable: leaf for x, leaf in zip(arguments, self.leaves, strict=True) if x.sizes is None
        }

        names = {variables[id(x)]: name for name, x in reversed(weights.items())}
        given = [x.variable for x in self.arguments]
        whole = replace(block, inputs=[*given, *variables.values()], calls=[*checks, *block.calls])
        block, changed = with_new_values(lowered(whole, constants))
        state = [x for x in changed if x in names]
        fixed = [x for x in variables.values() if x not in changed]
        self.state = {names[x]: weights[names[x]] for x in state}
        self.changed = [[*given, *state].index(x) for x in changed]
        """The positions of the inputs that it overwrites."""
        self.program = Program(
            replace(block, inputs=[*given, *state, *fixed]), {names[x]: weights[names[x]] for x in fixed}
        )

    @property
    def hides_updates(self) -> bool:
        """A normalisation in training mode overwrites its statistics, although its schema does not say so."""
        given = (call.arguments for call in self.program.block.all_calls() if call.operator in _NORMS)
        return any(x["running_mean"] and (x.get("training") or x.get("use_input_stats")) for x in given)

    @property
    def can_run(self) -> bool:
        """PyTorch gives zeros for a node of `torch.onnx.ops.symbolic`."""
        targets = (node.target for node in _nodes(self.module))
        return all(getattr(target, "namespace", None) != "onnx_symbolic" for target in targets)

    def __call__(self, *inputs: torch.Tensor) -> list[Any]:
        """It overwrites these inputs, and not the module's buffers."""
        args, kwargs = self.module._in_spec.unflatten(self._leaves(inputs))
        state = dict(zip(self.state, inputs[len(self.places) :], strict=True))
        result = torch.func.functional_call(self.module, state, args, kwargs)
        return [*self.module._out_spec.flatten_up_to(result), *(inputs[index] for index in self.changed)]

    def inputs_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        """Those of a call as the program takes it, without the state."""
        spec = self.module._in_spec
        try:
            leaves = spec.flatten_up_to((tuple(args), dict(kwargs)))
        except (ValueError, TypeError) as error:
            raise GraphFixError(
                f"the example does not have the structure of the program's arguments: {error}"
            ) from error
        for path, own, x in zip(signature.argument_paths(self.module), self.leaves, leaves, strict=True):
            if isinstance(own, torch.Tensor):
                fits = isinstance(x, torch.Tensor) and (x.dtype, x.ndim) == (own.dtype, own.ndim)
            else:
                fits = isinstance(x, int) if isinstance(own, torch.SymInt) else repr(x) == repr(own)
            if not fits:
                raise GraphFixError(
                    f"the example's {'.'.join(map(str, path))!r} has another type, rank or constant value "
                    "than the program was exported for. Give an example that the program takes."
                )
        return [torch.as_tensor(leaves[index]) for index in self.places]

    def _leaves(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        leaves = list(self.leaves)
        for index, x in zip(self.places, inputs, strict=False):
            leaves[index] = x if isinstance(leaves[index], torch.Tensor) else int(x)
        return leaves


def flattened(source: Any) -> FlatProgram:
    """A program is traced again where its graph does not show all that it does."""
    if not isinstance(source, ExportedProgram):
        return FlatProgram(source)
    try:
        if not (program := FlatProgram(source)).hides_updates:
            return program
        cause = "a normalisation of the program is in training mode. Call `eval()` before torch.export."
    except HiddenCalls as refusal:
        cause = str(refusal)
    try:
        source = source.run_decompositions({})
    except Exception as error:  # Tracing may fail in any way.
        raise GraphFixError(f"{cause}\nDecomposing it fails in PyTorch itself: {gist(error)}") from error
    return FlatProgram(source)


def _nodes(module: fx.GraphModule) -> Iterator[fx.Node]:
    for inner in module.modules():
        if isinstance(inner, fx.GraphModule):
            yield from inner.graph.nodes


def described(module: fx.GraphModule, inputs: Sequence[Variable]) -> list[Argument]:
    """The leaves of its arguments, which these variables stand for."""
    leaves = zip(signature.argument_paths(module), inputs, signature.examples(module), strict=True)
    return [Argument(path, v, _texts(x) if isinstance(x, _SYMBOLIC) else None) for path, v, x in leaves]


def _texts(example: object) -> list[int | str]:
    return [n if isinstance(n, int) else str(n) for n in signature.sizes(example)]


def _weights(module: fx.GraphModule) -> dict[str, torch.Tensor]:
    read = {node.target: attrgetter(node.target)(module) for node in module.graph.find_nodes(op="get_attr")}
    weights = {name: x for name, x in read.items() if isinstance(x, torch.Tensor) and not is_sparse(x)}
    if hollow := [name for name, x in weights.items() if x.is_meta or isinstance(x, FakeTensor)]:
        raise GraphFixError(f"the program's {hollow[0]!r} has no data. Export a model with real weights.")
    return weights
