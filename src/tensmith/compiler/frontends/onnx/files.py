"""Reading .onnx files. Weights become views of mapped files, wherever they are stored."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from tensmith.compiler.frontends.formats import name_of, refuse_lfs_pointer
from tensmith.compiler.frontends.onnx.tensors import external_tensors
from tensmith.errors import CompileError
from tensmith.formats.external_data import data_folders, data_path, relative_path

_LARGE = 4096  # smaller messages are left to protobuf, which copies them
_THIS_FILE = "\0"  # a location that no file has

# The fields that lead from a model to its tensors: {message: {field number: message}}.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_FLOAT_DATA, _RAW_DATA = 4, 9
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types
_SUB_BYTE_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}


class Loaded(NamedTuple):
    """A model whose large tensors are references. It can be edited, and compiled as it is."""

    model: onnx.ModelProto
    weights: Weights


def load(source: Path | bytes) -> Loaded:
    path, contents = (
        (source, _mapped(source)) if isinstance(source, Path) else (None, memoryview(source))
    )
    try:
        model = onnx.ModelProto.FromString(_without_weights(contents, 0, len(contents), "model"))
    except (DecodeError, IndexError, RecursionError):
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        raise CompileError(f"{name_of(source)} is no ONNX model, or is damaged or cut short")
    return Loaded(model, Weights(path, contents))


def data_files(path: Path) -> list[Path]:
    """The files of a model's external data. One that is missing or out of bounds is left out."""
    model, weights = load(path)
    paths = []
    for location, tensor in sorted(data_locations(model).items()):
        with suppress(CompileError, ValueError):
            paths.append(weights.resolve(location, tensor))
    return paths


def data_locations(model: onnx.ModelProto) -> dict[str, str]:
    """The names of its files of external data, each with a tensor that lies there."""
    entries = ((e, t.name) for t in external_tensors(model) for e in t.external_data)
    return {e.value: name for e, name in entries if e.key == "location" and e.value != _THIS_FILE}


class Weights:
    """Gives the elements of a model's tensors."""

    def __init__(self, model: Path | None = None, contents: memoryview | None = None) -> None:
        self._model = model
        self._files = {} if contents is None else {_THIS_FILE: contents}

    def array(self, proto: TensorProto) -> NDArray[Any]:
        try:
            if proto.data_location == TensorProto.EXTERNAL:
                return self._external(proto)
            return numpy_helper.to_array(proto)
        except (ValueError, TypeError, KeyError) as error:
            raise CompileError(f"the tensor {proto.name!r} is damaged: {error}") from None

    def dense(self, proto: onnx.SparseTensorProto) -> NDArray[Any]:
        values, indices = self.array(proto.values), self.array(proto.indices)
        array = np.zeros(tuple(proto.dims), values.dtype)
        array.put(
            indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, array.shape), values
        )
        return array

    def _external(self, proto: TensorProto) -> NDArray[Any]:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = _mapped(self.resolve(location, proto.name))
        dtype = helper.tensor_dtype_to_np_dtype(proto.data_type)
        bits = _SUB_BYTE_BITS.get(dtype.name, 8 * dtype.itemsize)
        start, needed = int(entries.get("offset") or 0), -(-math.prod(proto.dims) * bits // 8)
        data = self._files[location][start : start + int(entries.get("length") or needed)]
        if start < 0 or len(data) != needed:
            where = (self._model or "the model") if location == _THIS_FILE else location
            raise CompileError(
                f"the tensor {proto.name!r} needs {needed} bytes at offset {start} of {where}, "
                f"but has {len(data)}; the file is cut short or belongs to another model"
            )
        if dtype.name in _SUB_BYTE_BITS:
            packed = TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=bytes(data))
            return numpy_helper.to_array(packed)
        return np.frombuffer(data, dtype).reshape(tuple(proto.dims))

    def resolve(self, location: str, tensor: str) -> Path:
        if self._model is None:
            raise CompileError(
                f"the tensor {tensor!r} is stored in {location!r}, which a model in memory "
                "cannot find; pass the model's path instead"
            )
        relative, path = relative_path(location), data_path(self._model, location)
        roots = [root for folder in data_folders(self._model) for root in _allowed_folders(folder)]
        climbs = relative.is_absolute() or ".." in relative.parts
        if climbs or not any(path.resolve().is_relative_to(root) for root in roots):
            raise CompileError(
                f"the tensor {tensor!r} is stored in {location!r}, which is outside the model's "
                "folder; copy the data file next to the model"
            )
        if not path.is_file():
            raise CompileError(
                f"the model's weights are in the data file {path}, which is missing; "
                "copy or download it next to the model"
            )
        return path


def _allowed_folders(folder: Path) -> Iterator[Path]:
    """A model's folder, and in a Hugging Face cache the blobs that its snapshot links to."""
    folder = folder.resolve()
    yield folder
    for parent in folder.parents:
        if parent.name == "snapshots":
            yield (parent.parent / "blobs").resolve()


def _mapped(path: Path) -> memoryview:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                return memoryview(b"")
            contents = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    refuse_lfs_pointer(path, bytes(contents[:64]))
    return contents


class _Field(NamedTuple):
    """A field of a message, and where its parts lie in the file."""

    number: int
    start: int
    payload: int
    end: int


def _without_weights(data: memoryview, start: int, end: int, message: str) -> bytes:
    """Copies a message, with the bulk of each large tensor replaced by where it is in the file."""
    fields = list(_fields(data, start, end))
    if message == "tensor":
        return _as_reference(data, fields)
    parts: list[bytes | memoryview] = []
    for field in fields:
        inner = _ROUTES[message].get(field.number)
        if inner is None or field.end - field.payload < _LARGE:
            parts.append(data[field.start : field.end])
        else:
            stripped = _without_weights(data, field.payload, field.end, inner)
            key = field.number << 3 | _DELIMITED
            parts += [_encode_varint(key), _encode_varint(len(stripped)), stripped]
    return b"".join(parts)


def _as_reference(data: memoryview, fields: list[_Field]) -> bytes:
    start, end = fields[0].start, fields[-1].end
    candidates = [field for field in fields if field.number in (_FLOAT_DATA, _RAW_DATA)]
    if len(candidates) != 1:
        return bytes(data[start:end])
    [bulk] = candidates
    place = {"location": _THIS_FILE, "offset": bulk.payload, "length": bulk.end - bulk.payload}
    reference = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in place.items():
        reference.external_data.add(key=key, value=str(value))
    return b"".join((data[start : bulk.start], data[bulk.end : end], reference.SerializeToString()))


def _fields(data: memoryview, at: int, end: int) -> Iterator[_Field]:
    while at < end:
        key, payload = _decode_varint(data, at)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            last = _decode_varint(data, payload)[1]
        elif wire_type == _DELIMITED:
            length, payload = _decode_varint(data, payload)
            last = payload + length
        elif wire_type in _FIXED_BYTES:
            last = payload + _FIXED_BYTES[wire_type]
        else:
            raise DecodeError
        if last > end or number == 0:
            raise DecodeError
        yield _Field(number, at, payload, last)
        at = last


def _decode_varint(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for count in range(10):
        number |= (data[at + count] & 0x7F) << (7 * count)
        if data[at + count] < 0x80:
            return number, at + count + 1
    raise DecodeError


def _encode_varint(number: int) -> bytes:
    low = number & 0x7F
    return bytes([low]) if number == low else bytes([low | 0x80]) + _encode_varint(number >> 7)
