"""Attributes: the compile-time facts on an op.

Plain Python values stand for the plain MLIR ones: `bool`, `str`, `int` (an i64), `tuple` (an
array), `dict`, and any `Type`. The classes here cover the rest.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.ir.expr import Expr, Index, as_var, substitute, var, variables
from tensmith.compiler.ir.interning import Interned
from tensmith.compiler.ir.types import ShapedType, TensorType, Type, dtype_of, element_for, i64

Attribute: TypeAlias = Any


@dataclass(frozen=True, slots=True)
class UnitAttr:
    """Says something by being present."""


UNIT = UnitAttr()


@dataclass(frozen=True, slots=True)
class IntegerAttr:
    value: int
    type: Type

    def __str__(self) -> str:
        return str(self.value) if self.type == i64 else f"{self.value} : {self.type}"


@dataclass(frozen=True, slots=True, eq=False)
class FloatAttr:
    """Compared by bits, so that NaN equals itself and the two zeros differ."""

    value: float
    type: Type

    def __hash__(self) -> int:
        return hash((struct.pack("d", self.value), self.type))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, FloatAttr)
            and self.type == other.type
            and struct.pack("d", self.value) == struct.pack("d", other.value)
        )


@dataclass(frozen=True, slots=True)
class DenseArray:
    """`array<i64: 1, 2>`"""

    values: tuple[int, ...]
    element: Type = i64


@dataclass(frozen=True, slots=True)
class SymbolRef:
    """`@name`, or `@name::@nested`."""

    name: str
    nested: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class DialectAttr(Interned):
    """`#name<body>`, with the body kept as text."""

    name: str
    body: str | None = None
    type: Type | None = None

    def __str__(self) -> str:
        text = f"#{self.name}" if self.body is None else f"#{self.name}<{self.body}>"
        return text if self.type is None else f"{text} : {self.type}"


@dataclass(frozen=True, slots=True)
class Verbatim:
    """An attribute that is only carried along, as text."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class ElidedElements:
    """`dense_resource<name>` in a text that does not hold the data."""

    name: str
    type: ShapedType


class DenseElements:
    """A constant tensor or vector. The array is never written to, and may be a mapped file.

    A splat is an array whose strides are all zero, so it costs nothing at any size.
    """

    _COMPARED_BYTES = 4096  # larger arrays are equal only to views of the same memory

    def __init__(self, array: NDArray[Any], type: ShapedType | None = None) -> None:
        self.type = type or TensorType(array.shape, element_for(array.dtype))
        self.array = array.view(dtype_of(self.type.element))

    @classmethod
    def splat(cls, value: object, type: ShapedType) -> DenseElements:
        scalar = np.asarray(value).astype(dtype_of(type.element))
        return cls(np.broadcast_to(scalar, type.shape), type)

    @cached_property
    def is_splat(self) -> bool:
        array = self.array
        repeats = zip(array.shape, array.strides, strict=True)
        return array.size > 0 and all(size == 1 or stride == 0 for size, stride in repeats)

    def __reduce__(self) -> tuple[Any, ...]:
        """NumPy would spell a splat out."""
        if self.is_splat:
            return self.splat, (self.array.flat[0], self.type)
        return DenseElements, (self.array, self.type)

    @cached_property
    def _key(self) -> tuple[object, ...]:
        if self.is_splat:
            return self.type, self.array.flat[0].tobytes()
        if self.array.nbytes <= self._COMPARED_BYTES:
            return self.type, self.array.tobytes()
        return self.type, self.array.ctypes.data, self.array.strides

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DenseElements) and self._key == other._key


class PendingElements(DenseElements):
    """A large constant that other threads are still writing. Reading its `array` waits for them."""

    is_splat = False

    def __init__(self, array: NDArray[Any], type: ShapedType, writes: Sequence[Future[None]]):
        self.type, self._array, self._writes = type, array, writes
        self._key = type, array.ctypes.data, array.strides

    @cached_property
    def array(self) -> NDArray[Any]:  # type: ignore[override]
        for write in self._writes:
            write.result()
        return self._array


@cache
def dim(position: int) -> Expr:
    """The variable `d0`, `d1`, ... of an affine map."""
    return var(f"d{position}")


@cache
def symbol(position: int) -> Expr:
    return var(f"s{position}")


def dim_position(result: Index) -> int | None:
    """The `n` for which `result` is just `dim(n)`."""
    variable = as_var(result)
    return int(variable.name[1:]) if variable and variable.name[0] == "d" else None


@dataclass(frozen=True, eq=False)
class AffineMap(Interned):
    """`(d0, d1)[s0] -> (d0 + s0, d1)`"""

    dims: int
    results: tuple[Index, ...]
    symbols: int = 0

    @classmethod
    def select(cls, dims: int, positions: Iterable[int]) -> AffineMap:
        return cls(dims, tuple(map(dim, positions)))

    @classmethod
    def identity(cls, dims: int) -> AffineMap:
        return cls.select(dims, range(dims))

    def __call__(self, dims: Sequence[Index], symbols: Sequence[Index] = ()) -> tuple[Index, ...]:
        return _apply_map(self, tuple(dims), tuple(symbols))

    @cached_property
    def positions(self) -> tuple[int | None, ...]:
        """For each result, the dimension that it is; None where it is anything else."""
        return tuple(map(dim_position, self.results))

    @cached_property
    def used_dims(self) -> tuple[int, ...]:
        """The dimensions that the results mention, in order of appearance."""
        names = (v.name for result in self.results for v in variables(result))
        return tuple(int(name[1:]) for name in dict.fromkeys(names) if name[0] == "d")

    @property
    def is_identity(self) -> bool:
        return self.positions == tuple(range(self.dims))

    @property
    def is_projected_permutation(self) -> bool:
        return None not in self.positions and len(set(self.results)) == len(self.results)

    @property
    def is_permutation(self) -> bool:
        return self.is_projected_permutation and len(self.results) == self.dims

    def __str__(self) -> str:
        dims = ", ".join(f"d{n}" for n in range(self.dims))
        symbols = ", ".join(f"s{n}" for n in range(self.symbols))
        results = ", ".join(map(str, self.results))
        return f"affine_map<({dims}){f'[{symbols}]' if symbols else ''} -> ({results})>"


@lru_cache(maxsize=1 << 14)
def _apply_map(
    map: AffineMap, dims: tuple[Index, ...], symbols: tuple[Index, ...]
) -> tuple[Index, ...]:
    values = {f"d{n}": value for n, value in enumerate(dims)}
    values |= {f"s{n}": value for n, value in enumerate(symbols)}
    return tuple(substitute(result, values) for result in map.results)


@dataclass(frozen=True, slots=True)
class Location:
    """Where an op came from: a layer of the source model, a place in a file, or both."""

    layer: str | None = None
    file: str | None = None
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column}" if self.file else None
        return self.layer or place or "an unknown layer"


UNKNOWN = Location()
