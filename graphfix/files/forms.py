"""Telling a file by its first bytes, and ONNX's text forms."""

import codecs
import mmap
import re
import warnings
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import Message

from ..errors import GraphFixError, ModelError
from ..text import shorten
from .messages import fields, messages
from .wire import has_graph

_EXPORT = "Load the model in PyTorch and convert it with graphfix.export"
_OTHER_FILES = {
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the model with `git lfs pull`"),
    rb"(?i)\s*<(!doctype|!--|html|head|\?xml)": ("a web page", "Download the raw file"),
    rb"\xff\xfe([\t-~]\0){8}|\xfe\xff(\0[\t-~]){8}": ("UTF-16 text", "Save it as UTF-8"),
    rb"PK\x03\x04": ("a PyTorch checkpoint or another zip archive", _EXPORT),
    rb"(?s).{4}\0{4}\{": ("a safetensors file, which has weights but no graph", _EXPORT),
    rb"\x80[\x02-\x05]": ("a PyTorch checkpoint or another pickle", _EXPORT),
    rb"GGUF": ("a GGUF file", "Export the model to ONNX from its source"),
    rb"(?s).{4}ORTM": ("onnxruntime's own format", "Give the .onnx file that it was made from"),
    rb"(?s).{4}TFL3|\x89HDF": ("a TensorFlow or Keras model", "Convert it to ONNX first"),
    rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh": ("compressed", "Unpack it first"),
    rb"\x93NUMPY": ("a NumPy array", "Give the model's file"),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": ("an image", "Give the model's file"),
}
_BINARY_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]")
_TEXT_START = re.compile(rb'(\s|#.*\n)*[<{]?\s*"?ir_?[vV]ersion"?\s*:')
_TEXT_FORMS = {"json": rb"\s*\{", "onnxtxt": rb"(\s|#.*\n)*<", "textproto": rb"(\s|#.*\n)*\w+\s*[:{]"}
_NAMES = {"json": "JSON", "onnxtxt": "text", "textproto": "protobuf text"}
_HEAD = 4096


def text_form_of(path: Path) -> str | None:
    """The name of a file's text form, or None if it may be binary. Raises for a file of another kind."""
    head = head_of(path)
    for start, (kind, advice) in _OTHER_FILES.items():
        if re.match(start, head):
            raise ModelError(f"{path} is not an ONNX model but {kind}. {advice}.")
    return next((form for form, start in _TEXT_FORMS.items() if re.match(start, head)), None)


def kind_of(path: Path) -> str | None:
    """What a file plainly is, or None if it may be raw numbers."""
    if holds_model(path):
        return "an ONNX model"
    head = head_of(path)
    kinds = (kind for start, (kind, _) in _OTHER_FILES.items() if re.match(start, head))
    text = "".join(head.decode(errors="replace").split())[:-1]  # The last character may be cut in two.
    return next(kinds, "text" if text and text.isprintable() and "\ufffd" not in text else None)


def holds_model(path: Path) -> bool:
    """Whether it starts as a model does, in any form. It may be cut short."""
    if not is_binary_model(path):
        return bool(_TEXT_START.match(head_of(path)))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return has_graph(data)  # TensorFlow's and Core ML's models have the same first bytes.


def is_binary_model(path: Path) -> bool:
    """By its first bytes."""
    return bool(_BINARY_START.match(head_of(path)))


def is_zip(path: Path) -> bool:
    """As the files that PyTorch saves are. False if it cannot be read."""
    try:
        return path.is_file() and head_of(path).startswith(b"PK\x03\x04")
    except OSError:
        return False


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD).removeprefix(codecs.BOM_UTF8)


def parse_text(path: Path, form: str) -> onnx.ModelProto:
    try:
        return _parse(path.read_bytes().decode("utf-8-sig"), form)
    except (json_format.Error, text_format.Error, onnx.parser.ParseError, ValueError, RuntimeError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise ModelError(
            f"{path} is not an ONNX model in {_NAMES[form]} form: {shorten(' '.join(cause.split()), 200)}\n"
            "Give the model's file, or correct this one."
        ) from error


def text_form_for(path: Path) -> str | None:
    """The text form that `onnx.load` expects under this name, if any."""
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return form if form in _TEXT_FORMS else None


def as_text(model: onnx.ModelProto, form: str) -> bytes:
    """ONNX's own text form cannot say everything, so it is read back."""
    text: bytes = onnx.serialization.registry.get(form).serialize_proto(model)
    if form == "onnxtxt":
        try:
            read = _parse(text.decode(), form)
            whole = [*map(_essence, messages(read))] == [*map(_essence, messages(model))]
        except (onnx.parser.ParseError, ValueError):
            whole = False
        if not whole:
            raise GraphFixError(
                "ONNX's text form cannot hold all of this model; nothing was written. "
                "Name the output .onnx, .json or .txtpb."
            )
    return text


def _parse(text: str, form: str) -> onnx.ModelProto:
    with warnings.catch_warnings(action="ignore"):
        return onnx.serialization.registry.get(form).deserialize_proto(text, onnx.ModelProto())


def _essence(item: Message) -> object:
    """Its own fields, without what may be spelt in several ways: empty text, and a tensor's encoding."""
    if isinstance(item, onnx.TensorProto):
        array = onnx.numpy_helper.to_array(item)
        contents = array.tolist() if array.dtype == object else array.tobytes()
        return item.data_type, array.shape, contents, item.doc_string, len(item.metadata_props)
    given = ((field, [*items]) for field, items in fields(item))
    return {field.name: len(x) if field.message_type else repr(x) for field, x in given if x != [""]}
