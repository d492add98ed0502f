"""A file or a model in memory to its skeleton. The large tensors are entered in the store, unread."""

import copy
import mmap
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import onnx
from onnx import TensorProto, numpy_helper

from ..errors import ModelError
from ..graph.data import Data, numpy_dtype
from ..graph.read import all_nodes
from ..graph.weights import LARGE, Blob, Home, InMemory, OnDisk, Store, Weight, raw_size, version_of
from .external import ExternalData
from .wire import Buffer, Field, exchange_tensors, raw_data_in

_EXTERNAL_MARK = b"\x0a\x08location"
_LEAST_APART = 1024
"""A smaller tensor may be a shape or a scale, which ONNX's inference and onnxruntime need in the model."""
_CROWDED = 2**30


def skeleton_of_file(path: Path, store: Store, external: ExternalData) -> bytes:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        in_file = partial(OnDisk, path.resolve(), version=version_of(file.fileno()))
        return _skeleton(data, in_file, store, external)


def skeleton_of_model(model: onnx.ModelProto, store: Store, external: ExternalData) -> tuple[bytes, int]:
    """With the bytes that it leaves out. The model may be too large to serialise, and is not changed."""
    skeleton, left_out = copy.deepcopy(model), 0
    pairs = [pair for pair in zip(_tensors(model), _tensors(skeleton), strict=True) if _is_dense(pair[0])]
    crowded = sum(_size(tensor) for tensor, _ in pairs) > _CROWDED
    for tensor, header in pairs:
        if (size := _size(tensor)) < (_LEAST_APART if crowded else LARGE):
            continue
        if tensor.HasField("raw_data") or crowded:
            _check_size(tensor, len(_raw(tensor)))
            for name in ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data"):
                header.ClearField(name)
            store.refer(header, Weight(InMemory(partial(_raw, tensor), size), _home(tensor)))
            left_out += size
    data = skeleton.SerializeToString()

    def in_memory(start: int, size: int) -> Blob:
        return InMemory(lambda: memoryview(data)[start : start + size], size)

    return _skeleton(data, in_memory, store, external), left_out + len(data)


def _skeleton(
    data: Buffer, blob_at: Callable[[int, int], Blob], store: Store, external: ExternalData
) -> bytes:
    def may_hold_one(start: int, end: int) -> bool:
        return end - start >= LARGE or data.find(_EXTERNAL_MARK, start, end) >= 0

    def detach(place: Field, is_weight: bool) -> list[bytes]:
        raw = raw_data_in(data, place.start, place.end) if is_weight else None
        if raw and (size := raw.end - raw.start) >= LARGE:
            tensor = TensorProto.FromString(data[place.start : raw.head] + data[raw.end : place.end])
            if _is_dense(tensor) and not tensor.HasField("raw_data"):
                _check_size(tensor, size)
                weight = Weight(blob_at(raw.start, size), _home(tensor))
                return [store.refer(tensor, weight).SerializeToString()]
        tensor = TensorProto.FromString(data[place.start : place.end])
        is_external = tensor.data_location == TensorProto.EXTERNAL
        if is_external and (blob := external.find(tensor, _size(tensor))) is not None:
            _check_size(tensor, blob.size)
            tensor.ClearField("external_data")
            tensor.ClearField("raw_data")
            if not is_weight or blob.size < _LEAST_APART:
                tensor.data_location, tensor.raw_data = TensorProto.DEFAULT, bytes(blob.read())
            else:
                store.refer(tensor, Weight(blob, Home.OUTSIDE))
        return [tensor.SerializeToString()]

    return b"".join(exchange_tensors(data, may_hold_one, detach))


def _is_dense(tensor: TensorProto) -> bool:
    """Whether it holds plain numbers, itself."""
    if tensor.data_location == TensorProto.EXTERNAL or tensor.external_data or tensor.HasField("segment"):
        return False
    return tensor.data_type not in (TensorProto.UNDEFINED, TensorProto.STRING)


def _home(tensor: TensorProto) -> Home:
    return Home.MARKED_INSIDE if tensor.HasField("data_location") else Home.INSIDE


def _size(tensor: TensorProto) -> int:
    return raw_size(tensor, numpy_dtype(tensor.data_type).itemsize)


def _raw(tensor: TensorProto) -> bytes:
    return (tensor if tensor.HasField("raw_data") else numpy_helper.from_array(Data(tensor).array())).raw_data


def _check_size(tensor: TensorProto, size: int) -> None:
    """Nothing else will: the checks see only the skeleton."""
    if size != _size(tensor) or min(tensor.dims, default=0) < 0:
        raise ModelError(
            f"the tensor {tensor.name!r} is damaged: it has {size:,} bytes, but the shape "
            f"{list(tensor.dims)} calls for {_size(tensor):,}. Export or copy the model again."
        )


def _tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for node in all_nodes(model):
        for attribute in node.attribute[:]:
            if attribute.type == attribute.TENSOR and attribute.name == "value":
                yield attribute.t
            elif attribute.type == attribute.GRAPH:
                yield from attribute.g.initializer
