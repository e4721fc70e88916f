"""What is known of sizes that pass through fractions, or sit in a list beside unknown ones.

Exporters spell `ceil(n / 2)` in floats, and put a pad that depends on data among constant ones.
Read back from the device, all of those would be unknown, and so would every later shape.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.builder.tensor import is_exact_integer
from tensmith.compiler.ir import Index, expr

_MOVERS = {"Cast", "Concat", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_UNKNOWN = expr.var("unknown")
_LONGEST_LIST = 16
_MOST_IN_FACTOR = 64  # with sizes below 2^18, f32 then rounds no product


class _Partial(Tensor):
    """Integers, some of which are known."""

    __slots__ = ("outline",)

    def __init__(self, x: Tensor, outline: Tensor) -> None:
        super().__init__(x.value, x.shape, x.dtype)
        self.outline = outline

    def integers(self) -> list[Index]:
        pairs = zip(self.outline.integers(), super().integers(), strict=True)
        return [read if known == _UNKNOWN else known for known, read in pairs]


class _Fraction(Tensor):
    """Floats that are sizes over a constant. Their rounding errors cross no whole number."""

    __slots__ = ("denominator", "numerator")

    def __init__(self, x: Tensor, numerator: Tensor, denominator: int) -> None:
        super().__init__(x.value, x.shape, x.dtype)
        self.numerator, self.denominator = numerator, denominator


def refined(op: str, inputs: Sequence[Any], y: Tensor, again: Callable[[list[Any]], Any]) -> Tensor:
    """A node's result `y`, with what is known of it. `again` applies the node to other inputs."""
    if y.known is not None or not expr.at_most(y.size, _LONGEST_LIST):
        return y
    if any(isinstance(x, _Fraction) for x in inputs):
        return _from_fraction(op, inputs, y)
    if op in ("Div", "Mul") and _is_wide_float(y):
        x, factor = inputs
        if op == "Mul" and factor.constant is None:
            x, factor = factor, x
        return _scaled(op, x, factor, y)
    return _moved(op, inputs, y, again) if op in _MOVERS and _is_list(y) else y


def _is_wide_float(x: Tensor) -> bool:
    return x.dtype in (dtypes.float32, dtypes.float64)


def _is_list(x: Tensor) -> bool:
    is_short = isinstance(x.size, int) and 0 < x.size <= _LONGEST_LIST
    return is_short and x.dtype in (dtypes.int32, dtypes.int64)


def _moved(op: str, inputs: Sequence[Any], y: Tensor, again: Callable[[list[Any]], Any]) -> Tensor:
    data, others = (inputs, []) if op == "Concat" else (inputs[:1], inputs[1:])
    is_traceable = all(map(_is_list, data)) and all(
        x is None or x.constant is not None for x in others
    )
    if not is_traceable or not any(isinstance(x, _Partial) or x.known is not None for x in data):
        return y
    [outline] = again([*map(_outline, data), *others])
    if outline.known is None:
        return y
    return _Partial(y, outline) if _UNKNOWN in outline.integers() else outline


def _outline(x: Tensor) -> Tensor:
    if isinstance(x, _Partial):
        return x.outline
    return x if x.known is not None else tb.from_known(np.full(x.type.shape, _UNKNOWN), x.dtype)


def _scaled(op: str, x: Tensor, factor: Tensor, y: Tensor) -> Tensor:
    if x.known is None or x.constant is not None or factor.constant is None or factor.size != 1:
        return y
    if not 0 < (number := factor.constant.item()) < np.inf:
        return y
    times, over = number.as_integer_ratio()
    if op == "Div":
        times, over = over, times
    if times > _MOST_IN_FACTOR or over > (_MOST_IN_FACTOR if op == "Mul" else 2**24):
        return y
    return _Fraction(y, x.astype(dtypes.int64).reshape(y.shape) * times, over)


def _from_fraction(op: str, inputs: Sequence[Tensor], y: Tensor) -> Tensor:
    x = next(x for x in inputs if isinstance(x, _Fraction))
    numerator, over = x.numerator, x.denominator
    if op in ("Floor", "Ceil"):
        return ((numerator + (over - 1 if op == "Ceil" else 0)) // over).astype(y.dtype)
    if op == "Cast" and _is_list(y):
        return (numerator / over).astype(y.dtype)
    if op == "Cast" and _is_wide_float(y):
        return _Fraction(y, numerator, over)
    if op in ("Add", "Sub") and all(z is x or is_whole(z) for z in inputs):
        a, b = (numerator if z is x else z.astype(dtypes.int64) * over for z in inputs)
        return _Fraction(y, a + b if op == "Add" else a - b, over)
    return y


def is_whole(x: Tensor) -> bool:
    return x.known is not None and (
        x.constant is None or all(map(is_exact_integer, x.constant.flat))
    )
