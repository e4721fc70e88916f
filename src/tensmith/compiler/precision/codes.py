"""The bytes of `tsm.dequantize`'s codes, from whole numbers and back, at compile time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.dialects.quantized import BlockFormat

_ROUND = 8  # codes of a stream, which fill whole bytes


def packed(codes: NDArray[Any], format: BlockFormat) -> NDArray[np.int8]:
    """Takes the low bits of each code."""
    if format.bits == 8:
        return codes.view(np.int8)
    rounds = _in_rounds(codes, format, _ROUND) & (1 << format.bits) - 1
    data = np.zeros((len(rounds), format.bits, *rounds.shape[2:]), np.uint8)
    for code, byte, shift in _places(format.bits):
        data[:, byte] |= rounds[:, code] << shift if shift >= 0 else rounds[:, code] >> -shift
    words = -(-codes.shape[format.axis] // format.streams * format.bits // 8)
    return _joined(data, format, words * format.streams).view(np.int8)


def unpacked(data: NDArray[Any], format: BlockFormat, count: int) -> NDArray[np.uint8]:
    """The bits of `count` codes, with zeros above them."""
    rounds = _in_rounds(data, format, format.bits)
    codes = np.zeros((len(rounds), _ROUND, *rounds.shape[2:]), np.uint8)
    for code, byte, shift in _places(format.bits):
        codes[:, code] |= rounds[:, byte] >> shift if shift >= 0 else rounds[:, byte] << -shift
    codes &= (1 << format.bits) - 1
    return _joined(codes, format, count)


def _places(bits: int) -> Iterator[tuple[int, int, int]]:
    """Each code of a round, a byte that holds some of it, and the bit of that where it starts."""
    for code in range(_ROUND):
        for byte in range(code * bits // 8, ((code + 1) * bits - 1) // 8 + 1):
            yield code, byte, code * bits - 8 * byte


def _in_rounds(array: NDArray[Any], format: BlockFormat, size: int) -> NDArray[np.uint8]:
    """As `[round, place, stream, ...]`, with `size` places. Zeros fill the last round."""
    moved = np.moveaxis(array.view(np.uint8), format.axis, 0)
    rounds = -(-len(moved) // (size * format.streams))
    filled = np.zeros((rounds * size * format.streams, *moved.shape[1:]), np.uint8)
    filled[: len(moved)] = moved
    return filled.reshape(rounds, size, format.streams, *moved.shape[1:])


def _joined(rounds: NDArray[np.uint8], format: BlockFormat, length: int) -> NDArray[np.uint8]:
    return np.moveaxis(rounds.reshape(-1, *rounds.shape[3:])[:length], 0, format.axis)
