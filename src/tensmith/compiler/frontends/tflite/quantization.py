"""How the integers of a quantised tensor stand for real numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.builder.quantizing import requantize


@dataclass(frozen=True, eq=False)
class Quantization:
    """A code means `(code - zero) * scale`. Both broadcast, after each covers `group` columns."""

    scales: NDArray[Any]
    zeros: NDArray[Any]
    group: int = 0

    @classmethod
    def along(cls, scales: NDArray[Any], zeros: NDArray[Any], axis: int, rank: int) -> Quantization:
        def spread(vector: NDArray[Any]) -> NDArray[Any]:
            if (vector == vector[0]).all():
                return vector[:1].reshape(())
            return vector.reshape(-1, *[1] * (rank - axis - 1))

        return cls(spread(scales), spread(zeros if zeros.size else np.zeros(1, np.int64)))

    @classmethod
    def in_blocks(cls, scales: Any, zeros: Any, group: int, shape: Sequence[int]) -> Quantization:
        blocks = (*shape[:-1], shape[-1] // group)
        zeros = np.zeros((), np.int64) if zeros is None else np.reshape(zeros, blocks)
        return cls(np.reshape(scales, blocks), zeros, group)

    def matches(self, other: Quantization) -> bool:
        return np.array_equal(self.scales, other.scales) and np.array_equal(self.zeros, other.zeros)

    def range_of(self, dtype: dtypes.DType) -> tuple[float, float]:
        """All numbers up to the first get the lowest code, and all from the second the highest."""
        low, high = dtypes.limits(dtype)
        low, high = ((code - self.zeros) * self.scales for code in (low + 0.25, high - 0.25))
        return np.min(low), np.max(high)

    def decode(self, codes: Tensor) -> Tensor:
        scales, zeros = (
            tb.constant(self.scales, dtypes.float32),
            tb.constant(self.zeros, codes.dtype),
        )
        return tb.dequantize(codes, scales, zeros, dtypes.float32, group=self.group)

    def encode(self, x: Tensor, dtype: dtypes.DType) -> Tensor:
        return self.round(x.widened() * (1 / tb.constant(self.scales, dtypes.float32)), dtype)

    def round(self, scaled: Tensor, dtype: dtypes.DType) -> Tensor:
        """The codes of numbers that are already divided by their scales."""
        return requantize(scaled, tb.constant(self.zeros, dtype))
