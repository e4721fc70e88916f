"""Random numbers, of PyTorch's distributions but from a generator of our own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch import fx

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes, noise, sizes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.reductions import require_all
from tensmith.compiler.frontends.torch.promotion import cast, computed
from tensmith.compiler.frontends.torch.registry import rule, rule_for
from tensmith.compiler.ir import Index

rule("rand.default")(lambda shape, *, dtype: noise.uniform(shape, dtype))
rule("randn.default")(lambda shape, *, dtype: noise.normal(shape, dtype))
rule("rand_like.default")(lambda x, *, dtype: noise.uniform(x.shape, dtype))
rule("randn_like.default")(lambda x, *, dtype: noise.normal(x.shape, dtype))
rule("randperm.default")(lambda count: tb.argsort(noise.words((count,)), 0))


@rule("uniform.default")
def uniform(x: Tensor, low: float, high: float, *, generator: None = None) -> Tensor:
    return noise.uniform(x.shape, x.dtype).widened() * (high - low) + low


@rule("exponential.default")
def exponential(x: Tensor, rate: float, *, generator: None = None) -> Tensor:
    """Never 0, since samplers divide by it."""
    drawn = noise.uniform(x.shape, dtypes.widened(x.dtype))
    return tb.log(tb.maximum(drawn, 2.0**-54)) / -rate


@rule("normal")
def normal(
    mean: Operand,
    std: Operand,
    shape: Sequence[Index] = (),
    *,
    dtype: DType,
    generator: None = None,
) -> Tensor:
    mean, std = computed(mean, dtype), computed(std, dtype)
    return noise.normal(tb.broadcast_shapes(mean.shape, std.shape, shape), std.dtype) * std + mean


@rule("normal_functional")
def normal_like(x: Tensor, mean: float, std: float, *, generator: None = None) -> Tensor:
    return normal(mean, std, x.shape, dtype=x.dtype)


@rule("randint.default", "randint.low")
def randint(*arguments: Any) -> Tensor:
    *bounds, shape = arguments
    low, high = bounds if len(bounds) == 2 else [0, *bounds]
    message = "randint needs low to be less than high, but they are {} and {}"
    sizes.require(sizes.is_less(low, high), message, low, high)
    return tb.shift_right(noise.words(shape), 1).astype(dtypes.int64) % (high - low) + low


@rule("bernoulli")
def bernoulli(x: Tensor, chance: Operand | None = None, *, generator: None = None) -> Tensor:
    given = x if chance is None else tb.broadcast_to(cast(chance, dtypes.float32), x.shape)
    return noise.bernoulli(given)


@rule("multinomial")
def multinomial(weights: Tensor, count: Index, repeats: bool, *, generator: None = None) -> Tensor:
    logits = tb.log(weights.widened())
    is_valid = abs(tb.max(logits, -1)) < math.inf  # A negative weight has made it NaN.
    require_all(is_valid, "the weights must be finite, not negative, and not all 0")
    return noise.categorical(logits, count, repeats=repeats or count == 1)


def draws(node: fx.Node) -> bool:
    return getattr(rule_for(node.target), "__module__", None) == __name__
