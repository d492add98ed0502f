"""A program that `torch.export.save` wrote. It is read without PyTorch, and nothing in it is run."""

from functools import cached_property
from pathlib import Path

import onnx

from ...diagnostics import NotChecked
from ...errors import ModelError, OptionError
from ...files.external import Origin
from ...graph.census import check_limits
from ...graph.weights import LARGE, Home, Store, Weight
from ...passes.context import Context
from ...standard.target import TargetOptions
from ..program import Captured
from ..program.translation import DEFAULT_OPSET, OLDEST_OPSET, model_of
from .archive import Archive
from .assembly import Assembled, assemble


class SavedProgram(Captured):
    unverifiable = (
        "the whole program against PyTorch, as loading it may run code; graphfix.export checks that"
    )

    def __init__(self, path: Path, target: TargetOptions) -> None:
        self.path, self.opset, self.profile = path, target.opset_for(DEFAULT_OPSET), target.profile
        if self.opset < OLDEST_OPSET:
            raise OptionError(f"cannot convert a program at opset {self.opset}: the least is {OLDEST_OPSET}")

    def load(self, store: Store) -> tuple[onnx.ModelProto, Origin]:
        assembled, size = self._read
        model = model_of(assembled.graph, self.opset)
        check_limits(model)
        if self.profile and self.profile.ir_version:
            model.ir_version = min(model.ir_version, self.profile.ir_version)
        for tensor, blob in zip(model.graph.initializer, assembled.blobs, strict=True):
            if blob.size < LARGE:
                tensor.raw_data = bytes(blob.read())
            else:
                store.refer(tensor, Weight(blob, Home.INSIDE))
        return model, Origin(self.path, {}, size)

    def finish(self, context: Context) -> None:
        context.diagnostics += (
            NotChecked(f"that {name} overwrites no operand, which the file does not say")
            for name in self._read[0].opaque
        )

    @cached_property
    def _read(self) -> tuple[Assembled, int]:
        try:
            archive = Archive(self.path)
            return assemble(archive), archive.version.size
        except RecursionError:
            raise ModelError(
                f"{self.path} nests its values too deeply. Export it with less nesting."
            ) from None
