"""Random numbers. The standard leaves the generator open, so only the distributions are fixed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, noise, sizes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.onnx.registry import numpy_dtype, rule
from tensmith.compiler.frontends.rule_tables import Rule
from tensmith.compiler.ir import Index


def _bits(seed: float) -> int:
    return int(np.float32(seed).view(np.uint32))


def _normal(
    shape: Sequence[Index], dtype: DType, *, mean: float = 0, scale: float = 1, seed: float = 0
) -> Tensor:
    return noise.normal(shape, dtype, _bits(seed)) * scale + mean


def _uniform(
    shape: Sequence[Index], dtype: DType, *, low: float = 0, high: float = 1, seed: float = 0
) -> Tensor:
    return noise.uniform(shape, dtype, _bits(seed)) * (high - low) + low


def _register(op: str, draw: Rule) -> None:
    @rule(op)
    def shaped(*, shape: Sequence[int], dtype: int = 1, **rest: float) -> Any:
        return draw([sizes.as_size(n, "a size") for n in shape], numpy_dtype(dtype), **rest)

    @rule(f"{op}Like")
    def like(x: Tensor, *, dtype: int = 0, **rest: float) -> Any:
        return draw(x.shape, numpy_dtype(dtype) if dtype else x.dtype, **rest)


_register("RandomNormal", _normal)
_register("RandomUniform", _uniform)


@rule("Bernoulli")
def bernoulli(x: Tensor, *, dtype: int = 0, seed: float = 0) -> Tensor:
    return noise.bernoulli(x, _bits(seed)).astype(numpy_dtype(dtype) if dtype else x.dtype)


@rule("Multinomial")
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float = 0) -> Tensor:
    count = sizes.as_size(sample_size, "sample_size")
    return tb.astype(noise.categorical(logits, count, _bits(seed)), numpy_dtype(dtype))
