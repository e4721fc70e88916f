"""Numbers, and the contents of `dense<...>`, to and from text. Bad text raises `ValueError`."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.ir import types
from tensmith.compiler.ir.attributes import DenseElements
from tensmith.compiler.ir.text.scanner import to_int
from tensmith.compiler.ir.types import ComplexType, FloatType, IntegerType, ShapedType, Type

NUMBER = re.compile(r"-?(?:0x[0-9a-fA-F]+|[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)|true\b|false\b")

_MAX_RANK = 32
_LONGEST_LIST = 100  # more elements than this are printed as one hex string
_FILLER = re.compile(r"\s+|//[^\n]*")
_TRUTH = {"false": 0, "true": 1}


def is_numeric(type: Type) -> bool:
    if isinstance(type, IntegerType):
        return type.width <= 64
    return isinstance(type, FloatType | types.IndexType)


def parse_number(token: str, type: Type) -> float:
    """Hex gives a float's bits. A signless integer comes out signed, but an i1 as 0 or 1."""
    if not is_numeric(type):
        raise ValueError(f"numbers of type {type} are not supported")
    if isinstance(type, FloatType):
        return float(_parse_floats([token], type)[0])
    return _parse_integer(token, type)


def _parse_integer(token: str, type: Type) -> int:
    width, sign = (type.width, type.sign) if isinstance(type, IntegerType) else (64, "s")
    try:
        value = _TRUTH[token] if width == 1 and token in _TRUTH else to_int(token)
    except ValueError:
        raise ValueError(f"expected an integer of type {type}, but found {token[:40]}") from None
    half = 1 << (width - 1)
    if not (0 if sign == "u" else -half) <= value < (half if sign == "s" else 2 * half):
        raise ValueError(f"{token[:40]} does not fit in {type}")
    return value % (2 * half) if sign == "u" or width == 1 else (value + half) % (2 * half) - half


def _parse_floats(tokens: Sequence[str], type: FloatType) -> NDArray[Any]:
    dtype = types.dtype_of(type)
    if not _TRUTH.keys().isdisjoint(tokens):
        raise ValueError(f"expected a number of type {type}, but found a truth value")
    with np.errstate(all="ignore"):
        values = np.array([0.0 if "x" in token else float(token) for token in tokens]).astype(dtype)
    for n, token in enumerate(tokens):
        if "x" in token:
            if token[0] == "-" or int(token, 16) >> type.width:
                raise ValueError(f"{token[:40]} is not the bit pattern of an {type}")
            _bits(values)[n] = int(token, 16)
    return values


def _bits(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(f"u{values.itemsize}")


def check_constant_type(type: ShapedType) -> None:
    if not type.is_static:
        raise ValueError(f"a constant needs a static shape, but has the type {type}")
    if not is_numeric(type.element) and not isinstance(type.element, ComplexType):
        raise ValueError(f"constants of {type.element} are not supported")
    if type.rank > _MAX_RANK or math.prod(size or 1 for size in type.shape) >= 2**60:
        raise ValueError(f"a constant of type {type} is too large")


def parse_literal(literal: str, type: ShapedType) -> DenseElements:
    """`literal` is one number for all elements, nested lists of them, or a hex string."""
    check_constant_type(type)
    literal = literal.strip()
    if literal.startswith('"'):
        return from_bytes(parse_hex(literal[1:-1]), type)
    literal = _FILLER.sub(" ", literal)
    tokens = NUMBER.findall(literal)
    outline = NUMBER.sub("x", literal).replace(" ", "")
    if isinstance(type.element, ComplexType):
        outline = outline.replace("x", "r").replace("(r,r)", "x")
    if type.size == 0 and not outline.strip("[],"):
        return DenseElements(np.empty(type.shape, types.dtype_of(type.element)), type)
    if outline != "x" and (
        not 0 < outline.count("x") == type.size or outline != _outline(type.shape)
    ):
        raise ValueError(f"the literal is not a number, nor lists of numbers that fill {type}")
    if isinstance(type.element, ComplexType):
        parts = _parse_floats(tokens, type.element.part)
        return _shaped(parts.view(types.dtype_of(type.element)), type)
    if isinstance(type.element, FloatType):
        return _shaped(_parse_floats(tokens, type.element), type)
    values = [_parse_integer(token, type.element) for token in tokens]
    return _shaped(np.array(values, types.dtype_of(type.element)), type)


def _outline(shape: Sequence[int]) -> str:
    outline = "x"
    for size in reversed(shape):
        outline = f"[{','.join([outline] * size)}]"
    return outline


def _shaped(flat: NDArray[Any], type: ShapedType) -> DenseElements:
    array = np.broadcast_to(flat[0], type.shape) if flat.size == 1 else flat.reshape(type.shape)
    return DenseElements(array, type)


def parse_hex(text: str) -> bytes:
    try:
        if text.startswith("0x"):
            return bytes.fromhex(text[2:])
    except ValueError:
        pass
    raise ValueError("expected a string of 0x and pairs of hex digits")


def from_bytes(data: bytes | memoryview, type: ShapedType) -> DenseElements:
    """`data` holds every element, or one for all."""
    dtype = types.dtype_of(type.element)
    if type.element == types.i1 and len(data) != type.size and len(data) == -(-type.size // 8):
        # Older writers packed the bits.
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
        return _shaped(bits[: type.size].astype(dtype), type)
    if len(data) not in (type.size * dtype.itemsize, dtype.itemsize):
        needed = type.size * dtype.itemsize
        raise ValueError(f"{type} takes {needed} bytes, but the data has {len(data)}")
    flat = np.frombuffer(data, dtype)
    if dtype == np.bool_:
        flat = flat.view(np.uint8) != 0
    elif isinstance(type.element, IntegerType) and (spare := _spare_bits(type.element)):
        flat = flat << spare >> spare
    return _shaped(flat, type)


def _spare_bits(element: Type) -> int:
    """How many bits of an element's storage it does not use. An i1 is a whole byte, 0 or 1."""
    if not isinstance(element, IntegerType | FloatType) or element.width == 1:
        return 0
    return 8 * types.dtype_of(element).itemsize - element.width


def spell_number(value: Any, type: Type) -> str:
    if type == types.i1:
        return "true" if value else "false"
    if isinstance(type, ComplexType):
        return f"({spell_number(value.real, type.part)}, {spell_number(value.imag, type.part)})"
    if not isinstance(type, FloatType):
        return str(int(value))
    with np.errstate(all="ignore"):
        exact = np.array([value]).astype(types.dtype_of(type))
        number = float(exact[0])
        if not math.isfinite(number):
            return f"0x{int(_bits(exact)[0]):0{2 * exact.itemsize}X}"
        spellings = (f"{number:.{digits}e}" for digits in (6, 8, 16))
        return next(
            text for text in spellings if np.array(float(text)).astype(exact.dtype) == exact
        )


def spell_literal(constant: DenseElements) -> str:
    array, element = constant.array, constant.type.element
    if array.size == 0:
        return ""
    first = array[(0,) * array.ndim]
    short = array.size <= _LONGEST_LIST
    if constant.is_splat or (short and array.tobytes() == first.tobytes() * array.size):
        return spell_number(first, element)
    if short or _spare_bits(element):
        template = _outline(array.shape).replace(",", ", ").replace("x", "%s")
        return template % tuple(spell_number(value, element) for value in array.reshape(-1))
    return f'"0x{array.tobytes().hex().upper()}"'
