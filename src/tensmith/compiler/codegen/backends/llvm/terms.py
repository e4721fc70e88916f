"""How LLVM spells types and constants."""

import struct
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.ir import FloatType, IntegerType, MemRefType, Type, VectorType, types
from tensmith.errors import InternalError

_FLOATS: dict[Type, str] = {types.f32: "float", types.f64: "double"}

SHORT_INDEX = IntegerType(32, "s")
"""Stands for `index` in a kernel whose indices all fit 32 bits."""


class Term(NamedTuple):
    """An operand in LLVM IR. It formats with its type in front, as most instructions want."""

    type: str
    name: str
    depth: int = 0
    """How many regions lie around its definition."""
    number: float | None = None
    """The value of every lane, if it is a constant."""

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


@cache
def spell(type: Type) -> str:
    """Narrow floats are held as integers, since LLVM would call a library to compute with them."""
    if isinstance(type, MemRefType):
        return "ptr"
    if isinstance(type, VectorType):
        return shaped_like(type, spell(type.element))
    if type == types.index:
        return "i64"
    if isinstance(type, IntegerType | FloatType):
        return _FLOATS.get(type, f"i{type.width}")
    raise InternalError(f"a kernel cannot hold a value of type {type}")


def is_index(type: Type) -> bool:
    """Arithmetic on such a scalar never overflows."""
    return type in (types.index, SHORT_INDEX)


def shaped_like(type: Type, element: str) -> str:
    return f"<{type.size} x {element}>" if isinstance(type, VectorType) else element


def splat(number: float, type: Type) -> Term:
    name = _literal(number, types.element_of(type))
    if isinstance(type, VectorType):
        name = f"splat ({spell(type.element)} {name})"
    return Term(spell(type), name, number=number)


def lanes(numbers: NDArray[Any], element: Type) -> Term:
    literals = (f"{spell(element)} {_literal(number, element)}" for number in numbers.tolist())
    return Term(spell(VectorType(numbers.shape, element)), f"<{', '.join(literals)}>")


def _literal(number: float, element: Type) -> str:
    if element in _FLOATS:
        return f"0x{struct.pack('>d', number).hex()}"
    if isinstance(element, FloatType):
        return str(np.array(number, types.dtype_of(element)).view(np.int16))
    return str(int(number) % 2 ** types.bit_width(element))


def quote(text: str) -> str:
    escaped = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(escaped)}"'
