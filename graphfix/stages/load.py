"""Load: a path or a `ModelProto` to a model that has its weights, or an error that says what the file is."""

import copy
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from ..errors import ModelError
from ..graph.read import default_opset, nested_nodes
from ..standard.schemas import NEWEST_OPSET
from ..text import file_size

ModelSource: TypeAlias = onnx.ModelProto | str | os.PathLike[str]

MAX_BYTES = 2**31 - 1  # protobuf's limit on one message.

_CHECKPOINT = "a PyTorch checkpoint or another archive. Export the model with torch.onnx.export first"
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the model with `git lfs pull`",
    b"<!doctype": "a web page. Download the raw file",
    b"<html": "a web page. Download the raw file",
    b"pk\x03\x04": _CHECKPOINT,
    b"\x80\x02": _CHECKPOINT,
}


def load(source: ModelSource) -> tuple[onnx.ModelProto, int]:
    """A model that is ours to change, and its size in bytes."""
    if isinstance(source, onnx.ModelProto):
        model, name, folder, size = copy.deepcopy(source), "the model", None, source.ByteSize()
    elif isinstance(source, str | os.PathLike):
        (model, size), name, folder = _read(Path(source)), os.fspath(source), Path(source).parent
    else:
        raise ModelError(f"expected an onnx.ModelProto or a path, not {type(source).__name__}")
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError(
            f"{name} has no graph or no opset, so it is not a whole ONNX model. Export it again."
        )
    if (opset := default_opset(model) or 0) > NEWEST_OPSET:
        raise ModelError(
            f"{name} has opset {opset}, but the installed onnx stops at {NEWEST_OPSET}. Upgrade onnx."
        )
    for tensor in filter(onnx.external_data_helper.uses_external_data, _tensors(model)):
        size += _load_weights(tensor, folder)
        _check_size(name, size)
    return model, size


def _read(path: Path) -> tuple[onnx.ModelProto, int]:
    try:
        if not path.is_file():
            what = "is not a file" if path.exists() else "does not exist"
            raise ModelError(f"{path} {what}. Give the path of an .onnx file.")
        if not (size := path.stat().st_size):
            raise ModelError(f"{path} is empty. Export or download it again.")
        _check_size(str(path), size)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for start, what in _OTHER_FILES.items():
                if data[:256].lstrip().lower().startswith(start):
                    raise ModelError(f"{path} is not an ONNX model but {what}.")
            with memoryview(data) as view:
                return onnx.ModelProto.FromString(view), size  # type: ignore[arg-type]
    except OSError as error:
        raise ModelError(
            f"cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from error
    except DecodeError as error:
        raise ModelError(
            f"{path} is not an ONNX model, or is cut short. Export or download it again."
        ) from error


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise ModelError(
            f"{name} is over {file_size(MAX_BYTES)}, the most that graphfix handles. "
            "Export the model in parts."
        )


def _load_weights(tensor: onnx.TensorProto, folder: Path | None) -> int:
    if folder is None:
        raise ModelError(
            f"the data of {tensor.name!r} is in an external file. "
            "Pass the model's path, or load it with its data."
        )
    try:  # onnx refuses a location outside the folder.
        onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"cannot read the weights of {tensor.name!r}: {error}\n"
            "The weights file must be whole, and beside the model."
        ) from error
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    return len(tensor.raw_data)


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    nodes = [node for holder in (model.graph, *model.functions) for node in nested_nodes(holder.node)]  # type: ignore[attr-defined]
    attributes = [attribute for node in nodes for attribute in node.attribute]
    attributes += [attribute for function in model.functions for attribute in function.attribute_proto]
    graphs = [model.graph, *(attribute.g for attribute in attributes if attribute.HasField("g"))]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    sparse += [attribute.sparse_tensor for attribute in attributes if attribute.HasField("sparse_tensor")]
    yield from (tensor for graph in graphs for tensor in graph.initializer)
    yield from (attribute.t for attribute in attributes if attribute.HasField("t"))
    yield from (tensor for attribute in attributes for tensor in attribute.tensors)
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))
