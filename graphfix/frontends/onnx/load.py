"""A path or a `ModelProto` to the model's skeleton, or an error that says what the file is."""

import os
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError

from ... import limits
from ...errors import ModelError
from ...files.external import ExternalData, Origin
from ...files.forms import parse_text, text_form_of
from ...files.messages import fields, messages
from ...files.reading import skeleton_of_file, skeleton_of_model
from ...graph.census import check_limits
from ...graph.read import default_opset
from ...graph.weights import Store
from ...standard.schemas import NEWEST_OPSET
from ...text import shorten
from .formalities import mend

ModelSource: TypeAlias = onnx.ModelProto | str | os.PathLike[str]


def load(source: ModelSource, store: Store) -> tuple[onnx.ModelProto, Origin]:
    """A skeleton that is ours to change."""
    if not isinstance(source, onnx.ModelProto | str | os.PathLike):
        raise ModelError(f"expected an onnx.ModelProto or a path, not {type(source).__name__}")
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
        raise ModelError(
            f"{name} is not an ONNX model, or is cut short. Export or download it again."
        ) from error
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError(
            f"{name} has no graph or no opset, so it is not a whole ONNX model. Export or download it again."
        )
    for opset in (default_opset(model), *map(default_opset, model.functions)):
        if (opset or 0) > NEWEST_OPSET:
            raise ModelError(
                f"{name} has opset {opset}, but the installed onnx stops at {NEWEST_OPSET}. Upgrade onnx."
            )
    if model.ir_version > onnx.IR_VERSION:
        raise ModelError(
            f"{name} has IR version {model.ir_version}, but the installed onnx stops at {onnx.IR_VERSION}. "
            "Upgrade onnx."
        )
    if path:
        check_limits(model)
    mend(model, store)
    return model, external.origin(size)


def check_text(model: onnx.ModelProto) -> None:
    for message in messages(model):
        for field, items in fields(message):
            if field.type == field.TYPE_STRING and (bad := [x for x in items if isinstance(x, bytes)]):
                raise ModelError(
                    f"the {field.name} {shorten(repr(bad[0])[1:], 80)} is not UTF-8, as ONNX demands, "
                    "so the model is damaged. Export or download it again."
                )


def _read(path: Path, store: Store, external: ExternalData) -> tuple[bytes, int]:
    if not path.is_file():
        what = "is a directory" if path.is_dir() else "is not a file" if path.exists() else "does not exist"
        raise ModelError(f"{path} {what}. Give the path of an .onnx file.")
    if not (size := path.stat().st_size):
        raise ModelError(f"{path} is empty. Export or download it again.")
    if form := text_form_of(path):
        return skeleton_of_model(parse_text(path, form), store, external)[0], size
    return skeleton_of_file(path, store, external), size
