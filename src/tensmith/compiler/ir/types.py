"""Types, as MLIR has them. `str` gives MLIR's spelling."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import ml_dtypes
import numpy as np

from tensmith.compiler.ir.expr import Index
from tensmith.compiler.ir.interning import Interned

DYNAMIC = -(2**63)
"""Stands for a size, offset or stride that is known only at run time."""

UNRANKED = (DYNAMIC + 1,)
"""Stands for the shape of a tensor or memref whose very rank is known only at run time."""


class Type:
    __slots__ = ()


@dataclass(frozen=True, slots=True, eq=False)
class IndexType(Type, Interned):
    def __str__(self) -> str:
        return "index"


@dataclass(frozen=True, slots=True, eq=False)
class IntegerType(Type, Interned):
    width: int
    sign: str = ""  # "s", "u", or "" when the ops decide

    def __str__(self) -> str:
        return f"{self.sign}i{self.width}"


@dataclass(frozen=True, slots=True, eq=False)
class FloatType(Type, Interned):
    name: str
    width: int

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True, eq=False)
class ComplexType(Type, Interned):
    """Only sources have it. Their importers split it into two parts."""

    part: FloatType

    def __str__(self) -> str:
        return f"complex<{self.part}>"


@dataclass(frozen=True, slots=True, eq=False)
class OpaqueType(Type, Interned):
    """A type that is known only by its text, such as `!hal.device`."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class FunctionType(Type):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        results = ", ".join(map(str, self.results))
        bare = len(self.results) == 1 and not isinstance(self.results[0], FunctionType)
        return f"({', '.join(map(str, self.inputs))}) -> {results if bare else f'({results})'}"


@dataclass(frozen=True, slots=True)
class ShapedType(Type):
    shape: tuple[int, ...]
    element: Type

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return DYNAMIC not in self.shape and self.shape != UNRANKED

    @property
    def size(self) -> int:
        """The number of elements of a static shape."""
        return math.prod(self.shape)

    def with_shape(self, shape: Iterable[Index]) -> Self:
        return replace(self, shape=static_shape(shape))

    def with_element(self, element: Type) -> Self:
        return replace(self, element=element)

    def _spell(self, keyword: str, *extras: object) -> str:
        dims = "".join(f"{spell_size(size)}x" for size in self.shape)
        tail = "".join(f", {extra}" for extra in extras if extra is not None)
        return f"{keyword}<{dims}{self.element}{tail}>"


@dataclass(frozen=True, slots=True)
class TensorType(ShapedType):
    encoding: object = None

    def __str__(self) -> str:
        number = isinstance(self.encoding, int)
        return self._spell("tensor", f"{self.encoding} : i64" if number else self.encoding)


@dataclass(frozen=True, slots=True)
class StridedLayout:
    strides: tuple[int, ...]
    offset: int = 0

    def __str__(self) -> str:
        offset = f", offset: {spell_size(self.offset)}" if self.offset else ""
        return f"strided<[{', '.join(map(spell_size, self.strides))}]{offset}>"


@dataclass(frozen=True, slots=True)
class MemRefType(ShapedType):
    layout: StridedLayout | None = None  # None is row-major with no offset
    memory_space: object = None

    def __str__(self) -> str:
        return self._spell("memref", self.layout, self.memory_space)


@dataclass(frozen=True, slots=True)
class VectorType(ShapedType):
    scalable: tuple[int, ...] = ()  # the axes whose sizes the hardware multiplies

    def __str__(self) -> str:
        sizes = (f"[{size}]" if n in self.scalable else size for n, size in enumerate(self.shape))
        return f"vector<{''.join(f'{size}x' for size in sizes)}{self.element}>"


index = IndexType()
i1, i8, i16, i32, i64 = (IntegerType(width) for width in (1, 8, 16, 32, 64))
f16, f32, f64 = (FloatType(f"f{width}", width) for width in (16, 32, 64))
bf16 = FloatType("bf16", 16)

UNRESOLVED = OpaqueType("<unresolved>")
"""While text is being read: the type of a value that is used before it is defined."""

_NARROW_FLOATS: dict[Type, np.dtype[Any]] = {
    FloatType(name, int(name[1])): np.dtype(
        getattr(ml_dtypes, f"float{name[1]}_{name[2:].lower()}")
    )
    for name in (
        *("f8E3M4", "f8E4M3", "f8E4M3FN", "f8E4M3FNUZ", "f8E4M3B11FNUZ", "f8E5M2", "f8E5M2FNUZ"),
        *("f8E8M0FNU", "f6E2M3FN", "f6E3M2FN", "f4E2M1FN"),
    )
}
COMPLEX = {str(type): type for type in map(ComplexType, (f32, f64))}
NAMED: dict[str, Type] = {
    str(type): type for type in (index, f16, f32, f64, bf16, *_NARROW_FLOATS, OpaqueType("none"))
}

_DTYPES: dict[Type, np.dtype[Any]] = {
    i1: np.dtype(np.bool_),
    **{t: np.dtype(f"int{t.width}") for t in (i8, i16, i32, i64)},
    **{t: np.dtype(f"float{t.width}") for t in (f16, f32, f64)},
    bf16: np.dtype(ml_dtypes.bfloat16),
    **_NARROW_FLOATS,
    **{t: np.dtype(f"complex{2 * t.part.width}") for t in COMPLEX.values()},
}
_ELEMENTS = {dtype: element for element, dtype in _DTYPES.items()}


def dtype_of(element: Type) -> np.dtype[Any]:
    """How elements are stored. Signless integers are stored as signed ones, and i1 as a byte."""
    if element == index:
        return np.dtype(np.int64)
    if isinstance(element, IntegerType):
        if element.width == 1:
            return _DTYPES[i1]
        width = max(8, 1 << (element.width - 1).bit_length())
        return np.dtype(f"{'u' if element.sign == 'u' else ''}int{width}")
    return _DTYPES[element]


def bit_width(type: Type) -> int:
    """Of a scalar, or of each element. An index counts as 64 bits."""
    element = element_of(type)
    return element.width if isinstance(element, IntegerType | FloatType) else 64


def byte_width(type: Type) -> int:
    """What a scalar, or each element, takes in memory."""
    return dtype_of(element_of(type)).itemsize


def element_for(dtype: np.dtype[Any]) -> Type:
    """The signless element type that holds `dtype`."""
    return IntegerType(8 * dtype.itemsize) if dtype.kind == "u" else _ELEMENTS[dtype]


def is_unranked(type: Type) -> bool:
    return isinstance(type, ShapedType) and type.shape == UNRANKED


def element_of(type: Type) -> Type:
    return type.element if isinstance(type, ShapedType) else type


def like(type: Type, element: Type) -> Type:
    """`element`, in the shape of `type` if that has one."""
    return type.with_element(element) if isinstance(type, ShapedType) else element


def static_shape(shape: Iterable[object]) -> tuple[int, ...]:
    """Keeps the plain integers, and marks everything else as dynamic."""
    return tuple(size if isinstance(size, int) else DYNAMIC for size in shape)


def tensor_type(shape: Sequence[object], element: Type) -> TensorType:
    return TensorType(static_shape(shape), element)


def spell_size(size: int) -> str:
    if size == DYNAMIC:
        return "?"
    return "*" if size in UNRANKED else str(size)
