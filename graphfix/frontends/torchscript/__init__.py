"""The dialect and the habits of PyTorch's TorchScript exporter."""

import re
from collections.abc import Collection, Sequence

import onnx

from ...engine.binding import Argument, Arguments
from ...files.external import Origin
from ...graph.ir import Graph, Node
from ...graph.weights import Store
from ...passes.context import Context
from ...passes.legalise.driver import Fixup
from ...passes.read import distrust
from ..onnx import OnnxModel
from . import damage
from .damage.inspection import Inspection
from .early import rewrite_early
from .fixups import fix_up
from .normalise import normalise
from .overloads import arguments_of


class TorchScriptExport(OnnxModel):
    """Any file may be one, since other tools pass its nodes on. They are told by their form."""

    def load(self, store: Store) -> tuple[onnx.ModelProto, Origin]:
        model, origin = super().load(store)
        self.may_be_damaged = damage.may_be_damaged(model)
        return model, origin

    def normalise(self, graph: Graph, context: Context) -> None:
        """Behind a placeholder, the exporter declares the sizes of the trace."""
        super().normalise(graph, context)
        normalise(graph)
        distrust(graph, damage.behind_placeholders(graph, context.functions))
        if damage.is_marked(context.model):  # The run that marked it has used the names.
            context.vouched.covers(*context.vouched.names)

    def fixups(self, context: Context) -> list[Fixup]:
        fixups = [*super().fixups(context), rewrite_early, fix_up]
        return [Inspection(context, fixups), *fixups] if self.may_be_damaged else fixups

    def arguments(self, node: Node, operands: Sequence[Argument]) -> Arguments:
        return arguments_of(node, operands)

    def made_up(self, axis: str, outputs: Collection[str]) -> bool:
        """The exporter makes one of an operator's and an output's name, as in `Addy_dim_0`."""
        if found := re.fullmatch(r"(?s)(\w+)(.*)_dim_\d+", axis):
            return any(found[1][start:] + found[2] in outputs for start in range(1, len(found[1]) + 1))
        return super().made_up(axis, outputs)

    def finish(self, context: Context) -> None:
        damage.mark(context, self.may_be_damaged)
