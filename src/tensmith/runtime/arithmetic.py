"""The instructions that compute one value from their operands alone."""

import operator
from collections.abc import Callable
from typing import Any

from tensmith.formats.bytecode import Opcode


def _divide(left: int, right: int) -> int:
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


def _shift_count(count: int) -> int:
    return count if 0 <= count <= 64 else 64


def _unsigned(value: int, width: int) -> int:
    return value & ((1 << width) - 1)


def _signed(value: int, width: int) -> int:
    sign = 1 << (width - 1)
    return _unsigned(value + sign, width) - sign


def _equal(left: object, right: object) -> int:
    return int(left == right if isinstance(left, int) and isinstance(right, int) else left is right)


ARITHMETIC: dict[Opcode, Callable[..., Any]] = {
    Opcode.SELECT: lambda condition, if_true, if_false: if_true if condition else if_false,
    Opcode.ADD: operator.add,
    Opcode.SUBTRACT: operator.sub,
    Opcode.MULTIPLY: operator.mul,
    Opcode.DIVIDE: _divide,
    Opcode.REMAINDER: lambda left, right: left - right * _divide(left, right),
    Opcode.FLOOR_DIVIDE: operator.floordiv,
    Opcode.CEIL_DIVIDE: lambda left, right: -(-left // right),
    Opcode.MINIMUM: min,
    Opcode.MAXIMUM: max,
    Opcode.AND: operator.and_,
    Opcode.OR: operator.or_,
    Opcode.XOR: operator.xor,
    Opcode.SHIFT_LEFT: lambda value, count: value << _shift_count(count),
    Opcode.SHIFT_RIGHT: lambda value, count: value >> _shift_count(count),
    Opcode.EQUAL: _equal,
    Opcode.NOT_EQUAL: lambda left, right: 1 - _equal(left, right),
    Opcode.LESS: lambda left, right: int(left < right),
    Opcode.LESS_EQUAL: lambda left, right: int(left <= right),
    Opcode.SIGNED: _signed,
    Opcode.UNSIGNED: _unsigned,
}
