"""Reads a TFLite file. Its weights stay views of the file's bytes."""

import math
import mmap
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags
from numpy.typing import NDArray

from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.formats import name_of
from tensmith.compiler.frontends.tflite import storage
from tensmith.compiler.frontends.tflite.model import Layer, Model, Signature, Slot, Subgraph
from tensmith.compiler.frontends.tflite.quantization import Quantization
from tensmith.errors import CompileError

T = TypeVar("T")

_NUMBERS = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64"),
)
_DTYPES = {name: np.dtype(name) for name in _NUMBERS} | {"int4": dtypes.int8}
_NO_BYTES = np.empty(0, np.uint8)
_BLOCKWISE = 2  # a kind of quantisation that is newer than the `tflite` package
_BUILTIN_CODE = 10  # the place of that field in its table
_LARGEST_ATTACHMENT = 2**24


def load(source: Path | bytes) -> Model:
    name = name_of(source)
    try:
        return _Reader(source).model()
    except OSError as error:
        raise CompileError(f"cannot read {name}: {error.strerror}") from None
    except (
        struct.error,
        ValueError,
        LookupError,
        TypeError,
        ArithmeticError,
        MemoryError,
    ) as error:
        # The schema's accessors check nothing themselves, but never read outside the file.
        raise CompileError(f"{name} is damaged or cut short: {error}") from None


class _Reader:
    def __init__(self, source: Path | bytes) -> None:
        self.source = source
        self.data = source if isinstance(source, bytes) else _mapped(source)
        self.root = tflite.Model.GetRootAs(self.data)
        self.ops = list(map(_op_name, _tables(self.root, "OperatorCodes")))
        self.buffers = list(map(self._buffer, _tables(self.root, "Buffers")))

    def model(self) -> Model:
        subgraphs = list(map(self._subgraph, _tables(self.root, "Subgraphs")))
        signatures = [_signature(each, subgraphs) for each in _tables(self.root, "SignatureDefs")]
        signatures = signatures or [_named("main", _at(subgraphs, 0, "subgraph"), {}, {})]
        if len({each.name for each in signatures}) < len(signatures):
            raise ValueError("two signatures have one name")
        metadata = {
            _text(entry.Name()): _at(self.buffers, entry.Buffer(), "buffer").tobytes()
            for entry in _tables(self.root, "Metadata")
        }
        described = {"description": text} if (text := self.root.Description()) else {}
        return Model(subgraphs, signatures, described | metadata | self._attachments())

    def _buffer(self, buffer: Any) -> NDArray[np.uint8]:
        if buffer.Offset() > 1:  # A file of over 2 GiB has its weights after the flatbuffer.
            return np.frombuffer(self.data, np.uint8, buffer.Size(), buffer.Offset())
        return _vector(buffer, "Data", np.uint8)

    def _attachments(self) -> dict[str, bytes]:
        """Files such as labels are appended to a model as a ZIP archive."""
        file = BytesIO(self.source) if isinstance(self.source, bytes) else self.source
        with suppress(zipfile.BadZipFile, zlib.error), zipfile.ZipFile(file) as archive:
            small = (each for each in archive.infolist() if each.file_size <= _LARGEST_ATTACHMENT)
            return {each.filename: archive.read(each) for each in small}
        return {}

    def _subgraph(self, graph: Any) -> Subgraph:
        tensors = _tables(graph, "Tensors")
        slots = [self._slot(tensor, n, tensors) for n, tensor in enumerate(tensors)]
        layers = [self._layer(op, n, slots) for n, op in enumerate(_tables(graph, "Operators"))]
        return Subgraph(
            slots, _slots(graph, "Inputs", slots), _slots(graph, "Outputs", slots), layers
        )

    def _slot(self, tensor: Any, number: int, tensors: Sequence[Any]) -> Slot:
        name, type = _text(tensor.Name()) or f"tensor{number}", _type_name(tensor)
        shape = tuple(_vector(tensor, "Shape").tolist())
        dims = tuple(None if n < 0 else n for n in _vector(tensor, "ShapeSignature").tolist())
        if min(shape, default=0) < 0:
            raise ValueError(f"the tensor {name!r} has the shape {shape}")
        dtype, contents = _DTYPES.get(type), self._contents(tensor)
        is_integer = dtype is not None and dtype.kind in "iu"
        quantization = self._quantization(tensor, tensors) if is_integer else None
        return Slot(
            name, type, dtype, shape, dims or shape, quantization, contents, tensor.IsVariable()
        )

    def _contents(self, tensor: Any) -> NDArray[Any] | None:
        shape, type = _vector(tensor, "Shape").tolist(), _type_name(tensor)
        data = _at(self.buffers, tensor.Buffer(), "buffer") if tensor.Buffer() else _NO_BYTES
        if type not in _DTYPES or not (data.size or tensor.Sparsity() or 0 in shape):
            return None
        elements = storage.nibbles(data) if type == "int4" else data.view(_DTYPES[type])
        if sparsity := tensor.Sparsity():
            levels = list(map(_level, _tables(sparsity, "DimMetadata")))
            order, blocked = (_vector(sparsity, n).tolist() for n in ("TraversalOrder", "BlockMap"))
            return storage.densified(elements, shape, levels, order, blocked)
        return elements[: math.prod(shape)].reshape(shape)

    def _quantization(self, tensor: Any, tensors: Sequence[Any]) -> Quantization | None:
        if (table := tensor.Quantization()) is None:
            return None
        if table.DetailsType() == _BLOCKWISE:
            scales, zeros, group = (table.Details().GetSlot(n, 0, Int32Flags) for n in (4, 6, 8))
            offsets = None if zeros < 0 else self._contents(_at(tensors, zeros, "tensor"))
            scales = self._contents(_at(tensors, scales, "tensor"))
            return Quantization.in_blocks(scales, offsets, group, _vector(tensor, "Shape").tolist())
        if table.DetailsType():
            raise CompileError(f"the quantisation of {_text(tensor.Name())!r} is not supported")
        scales, zeros = _vector(table, "Scale", np.float32), _vector(table, "ZeroPoint", np.int64)
        if not scales.any():
            return None
        rank = tensor.ShapeLength()
        return Quantization.along(scales, zeros, table.QuantizedDimension(), rank)

    def _layer(self, operator: Any, number: int, slots: Sequence[Slot]) -> Layer:
        op, outputs = (
            _at(self.ops, operator.OpcodeIndex(), "op"),
            _slots(operator, "Outputs", slots),
        )
        numbers = _vector(operator, "Inputs").tolist()
        inputs = [None if n == -1 else _at(slots, n, "tensor") for n in numbers]
        options = {"custom_options": _vector(operator, "CustomOptions", np.uint8).tobytes()}
        for union in "BuiltinOptions", "BuiltinOptions2":
            options |= _fields(_member(operator, union, getattr(tflite, union)))
        return Layer(outputs[0].name if outputs else f"{op} {number}", op, inputs, outputs, options)


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _signature(signature: Any, subgraphs: Sequence[Subgraph]) -> Signature:
    graph = _at(subgraphs, signature.SubgraphIndex(), "subgraph")
    inputs, outputs = (
        {
            _at(graph.slots, x.TensorIndex(), "tensor"): _text(x.Name())
            for x in _tables(signature, n)
        }
        for n in ("Inputs", "Outputs")
    )
    return _named(_text(signature.SignatureKey()) or "main", graph, inputs, outputs)


def _named(
    name: str, graph: Subgraph, inputs: dict[Slot, str], outputs: dict[Slot, str]
) -> Signature:
    return Signature(
        name,
        graph,
        [(inputs.get(slot, slot.name), slot) for slot in graph.inputs],
        [(outputs.get(slot, slot.name), slot) for slot in graph.outputs],
    )


def _level(dimension: Any) -> storage.Level:
    if dimension.Format() == tflite.DimensionType.DENSE:
        return int(dimension.DenseSize())
    segments, indices = (
        _vector(_member(dimension, field, tflite.SparseIndexVector), "Values").astype(np.int64)
        for field in ("ArraySegments", "ArrayIndices")
    )
    return segments, indices


def _op_name(code: Any) -> str:
    """A writer may fill in either field, but the package's `BuiltinCode` trusts the older one."""
    number = max(code._tab.GetSlot(_BUILTIN_CODE, 0, Int32Flags), code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return _text(code.CustomCode())
    return _names(tflite.BuiltinOperator).get(number, f"builtin op {number}")


def _type_name(tensor: Any) -> str:
    return _names(tflite.TensorType).get(tensor.Type(), f"number {tensor.Type()}").lower()


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name[0] != "_"}


def _member(table: Any, union: str, kinds: type) -> Any:
    """The table that a union holds, or None."""
    kind = _names(kinds).get(getattr(table, f"{union}Type")(), "NONE")
    if kind == "NONE" or (place := getattr(table, union)()) is None:
        return None
    member = getattr(tflite, kind)()
    member.Init(place.Bytes, place.Pos)
    return member


def _fields(table: Any) -> dict[str, Any]:
    kind: Any = type(table)
    return {name: read(table) for name, read in _accessors(kind).items()} if table else {}


@cache
def _accessors(kind: Any) -> dict[str, Callable[[Any], Any]]:
    """By the name that each field has in the schema."""

    def accessor(field: str) -> Callable[[Any], Any]:
        if hasattr(kind, f"{field}AsNumpy"):
            return lambda table: _vector(table, field).tolist()
        return lambda table: getattr(table, field)()

    helpers = r"_.*|Init|GetRootAs.*|.*(HasIdentifier|AsNumpy|Length|IsNone)"
    fields = (field for field in vars(kind) if not re.fullmatch(helpers, field))
    return {re.sub(r"\B(?=[A-Z])", "_", field).lower(): accessor(field) for field in fields}


def _tables(table: Any, field: str) -> list[Any]:
    return list(map(getattr(table, field), range(getattr(table, f"{field}Length")())))


def _vector(table: Any, field: str, dtype: type = np.int32) -> NDArray[Any]:
    """`dtype` is that of the empty vector which stands for an absent one."""
    vector = table and getattr(table, f"{field}AsNumpy")()
    return vector if isinstance(vector, np.ndarray) else np.empty(0, dtype)


def _slots(table: Any, field: str, slots: Sequence[Slot]) -> list[Slot]:
    return [_at(slots, number, "tensor") for number in _vector(table, field).tolist()]


def _at(items: Sequence[T], number: int, what: str) -> T:
    if not 0 <= number < len(items):
        raise ValueError(f"it has no {what} {number}")
    return items[number]


def _text(text: bytes | None) -> str:
    return (text or b"").decode()
