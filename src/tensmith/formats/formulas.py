"""Figures in the manifest that depend on the shapes of a call's inputs.

A formula is a number, or text in Python's syntax such as `max(batch * seq * 64, 'x[1]' // 2)`. It
is only ever parsed. A size goes by its dimension's name, or else by its input and axis.
"""

import ast
import keyword
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import TypeAlias

from tensmith.formats.manifest import TensorSpec

Formula: TypeAlias = int | str

UNKNOWN = "?"
"""The name of a size that depends on data or on state."""

_OPERATORS: dict[object, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // (b or 1),  # It is zero only in an empty tensor.
    "min": min,
    "max": max,
}


def size_name(tensor: str, axis: int, dimension: str | None) -> str:
    return dimension or f"{tensor}[{axis}]"


def spell_name(name: str) -> str:
    is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return name if is_plain else repr(name)


def sizes_of(
    specs: Iterable[TensorSpec], shapes: Mapping[str, Sequence[int | str]]
) -> dict[str, int]:
    """The dynamic sizes that the shapes of some inputs settle."""
    return {
        size_name(spec.name, axis, declared): size
        for spec in specs
        for axis, declared, size in zip(count(), spec.shape, shapes.get(spec.name, ()))
        if isinstance(size, int) and not isinstance(declared, int)
    }


def evaluate(formula: Formula | None, sizes: Mapping[str, int]) -> int | None:
    """None if it needs a size that is not given, or is more than this version understands."""
    if not isinstance(formula, str):
        return formula
    try:
        return _value(_parse(formula), sizes)
    except (LookupError, SyntaxError, RecursionError):
        return None


@lru_cache(4096)
def _parse(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


def _value(node: ast.expr, sizes: Mapping[str, int]) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Constant(str(name)) | ast.Name(name):
            return sizes[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, sizes)
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_value(left, sizes), _value(right, sizes))
        case ast.Call(ast.Name(function), [left, right]):
            return _OPERATORS[function](_value(left, sizes), _value(right, sizes))
    raise LookupError(type(node).__name__)
