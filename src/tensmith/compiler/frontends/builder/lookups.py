"""Finding numbers among constant keys."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import bits, dtypes
from tensmith.compiler.frontends.builder.broadcasting import elementwise
from tensmith.compiler.frontends.builder.nests import Position, compute, dtype_of
from tensmith.compiler.frontends.builder.tensor import Tensor, constant

_SMALL_TABLE, _MOST_GAPS = 4096, 8  # entries in all, and for each key


def look_up(x: Tensor, keys: NDArray[Any], values: NDArray[Any], default: Any) -> Tensor:
    """The value of the first key that equals each element, or else `default`. NaN equals NaN."""
    if x.is_float:
        x, keys = ranks(x), ranks_of(keys.astype(x.dtype))
    x = x.astype(np.result_type(x.dtype, keys.dtype, np.int32))
    if not keys.size:
        return look_up(x, np.zeros(1, x.dtype), np.array([default], values.dtype), default)
    keys, firsts = np.unique(keys.astype(x.dtype), return_index=True)
    is_dense = int(keys[-1]) - int(keys[0]) < max(_SMALL_TABLE, _MOST_GAPS * keys.size)
    return (_by_table if is_dense else _by_halving)(x, keys, values[firsts], default)


def _by_table(x: Tensor, keys: NDArray[Any], values: NDArray[Any], default: Any) -> Tensor:
    low, high = int(keys[0]), int(keys[-1])
    entries = np.full(high - low + 2, default, values.dtype)
    entries[keys - low] = values
    table = constant(entries)

    def element(i: Position) -> Scalar:
        key = x.at(*i)
        return table.at(((key >= low) & (key <= high)).select(key - low, high - low + 1))

    return compute(x.shape, element)


def _by_halving(x: Tensor, keys: NDArray[Any], values: NDArray[Any], default: Any) -> Tensor:
    ordered, count = constant(keys), keys.size
    table = constant(np.append(values, np.array(default, values.dtype)))

    def element(i: Position) -> Scalar:
        key, length = x.at(*i), count
        place = key.like(0)
        while half := length // 2:
            place = (ordered.at(place + half) <= key).select(place + half, place)
            length -= half
        return table.at(ordered.at(place).equals(key).select(place, count))

    return compute(x.shape, element)


def ranks(x: Tensor) -> Tensor:
    """Integers in the order of the floats, with one for both zeros, and the largest for NaN.

    Comparing these is exact even on a GPU, which may take a subnormal float for 0.
    """

    def rank(number: Scalar) -> Scalar:
        signed = bits.as_signed(number)
        largest = np.iinfo(dtype_of(signed)).max
        return number.differs(number).select(
            largest, (signed < 0).select(-(signed & largest), signed)
        )

    return elementwise(rank, x.widened())


def ranks_of(numbers: NDArray[Any]) -> NDArray[Any]:
    """`ranks`, for an array."""
    numbers = numbers.astype(dtypes.widened(numbers.dtype))
    signed = numbers.view(f"i{numbers.itemsize}")
    largest = np.iinfo(signed.dtype).max
    return np.where(np.isnan(numbers), largest, np.where(signed < 0, -(signed & largest), signed))
