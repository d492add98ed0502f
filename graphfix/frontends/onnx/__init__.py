"""An ONNX file or `ModelProto`, whoever made it. If it cannot be loaded, the error says what it is."""

import os
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError

from ... import limits
from ...errors import ModelError
from ...files.external import ExternalData, Origin
from ...files.forms import parse_text, text_form_of
from ...files.reading import skeleton_of_file, skeleton_of_model
from ...graph.census import check_limits
from ...graph.ir import Graph
from ...graph.read import default_opset
from ...graph.weights import Store
from ...passes.context import Context, Frontend
from ...passes.legalise.driver import Fixup
from ...standard.schemas import NEWEST_OPSET
from . import genai, tf2onnx
from .formalities import mend

ModelSource: TypeAlias = onnx.ModelProto | str | os.PathLike[str]

_AGAIN = "Export or download it again."


class OnnxModel(Frontend):
    def __init__(self, source: ModelSource) -> None:
        self.source = source

    def load(self, store: Store) -> tuple[onnx.ModelProto, Origin]:
        source = self.source
        if not isinstance(source, onnx.ModelProto | str | os.PathLike):
            hint = "; `graphfix.export` takes a PyTorch model or program" if callable(source) else ""
            raise ModelError(f"expected an onnx.ModelProto or a path, not {type(source).__name__}{hint}")
        path = None if isinstance(source, onnx.ModelProto) else Path(source)
        name, external = str(path or "the model"), ExternalData(path)
        try:
            if isinstance(source, onnx.ModelProto):
                check_limits(source)
                skeleton, size = skeleton_of_model(source, store, external)
            else:
                skeleton, size = _read(Path(source), store, external)
            model = onnx.ModelProto.FromString(skeleton)
        except OSError as error:
            raise ModelError(
                f"cannot read {error.filename or name}: {error.strerror}. Check the path and its permissions."
            ) from error
        except (DecodeError, EncodeError) as error:
            if "depth" in str(error).lower():
                raise limits.too_deep() from error
            raise ModelError(f"{name} is not an ONNX model, or is cut short. {_AGAIN}") from error
        if not model.HasField("graph") or not model.opset_import:
            raise ModelError(f"{name} has no graph or no opset, so it is not a whole ONNX model. {_AGAIN}")
        opsets = default_opset(model), *map(default_opset, model.functions)
        versions = [("opset", opset or 0, NEWEST_OPSET) for opset in opsets]
        for what, version, newest in (*versions, ("IR version", model.ir_version, onnx.IR_VERSION)):
            if version > newest:
                raise ModelError(
                    f"{name} has {what} {version}, but the installed onnx stops at {newest}. Upgrade onnx."
                )
        if path:
            check_limits(model)
        mend(model, store)
        return model, external.origin(size)

    def normalise(self, graph: Graph, context: Context) -> None:
        if context.model.producer_name == tf2onnx.PRODUCER:
            tf2onnx.normalise(graph)

    def fixups(self, context: Context) -> list[Fixup]:
        return [tf2onnx.fix_up if context.model.producer_name == tf2onnx.PRODUCER else genai.fix_up]


def _read(path: Path, store: Store, external: ExternalData) -> tuple[bytes, int]:
    if not path.is_file():
        what = "is a directory" if path.is_dir() else "is not a file" if path.exists() else "does not exist"
        raise ModelError(f"{path} {what}. Give the path of an .onnx file.")
    if not (size := path.stat().st_size):
        raise ModelError(f"{path} is empty. {_AGAIN}")
    if form := text_form_of(path):
        return skeleton_of_model(parse_text(path, form), store, external)[0], size
    return skeleton_of_file(path, store, external), size
