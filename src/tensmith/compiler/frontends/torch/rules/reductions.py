"""Reductions, running totals and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.rule_tables import Rule
from tensmith.compiler.frontends.torch.promotion import cast
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.frontends.torch.rules.shapes import slice_, with_axis
from tensmith.compiler.ir import Index, expr

Dims: TypeAlias = int | Sequence[int] | None


def _axes(x: Tensor, dims: Dims) -> list[int]:
    """An empty list stands for all axes, too."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return list(listed) if x.rank else []


def _reduction(function: Callable[..., Tensor], on_truths: Callable[..., Tensor]) -> Rule:
    def apply(x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: DType) -> Tensor:
        reduce = on_truths if dtype == dtypes.bool_ else function
        return reduce(x.astype(dtype), _axes(x, dims), keepdim)

    return apply


rule("sum.default", "sum.dim_IntList")(_reduction(tb.sum, tb.max))
rule("prod.default", "prod.dim_int")(_reduction(tb.prod, tb.min))
rule("mean.default", "mean.dim")(_reduction(tb.mean, tb.mean))
rule("amax", "max.default")(_reduction(tb.max, tb.max))
rule("amin", "min.default")(_reduction(tb.min, tb.min))
rule("logsumexp.default")(_reduction(tb.logsumexp, tb.logsumexp))


def _quantifier(function: Callable[..., Tensor]) -> Rule:
    def apply(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
        return function(x.astype(dtypes.bool_), [] if dims == [] else _axes(x, dims), keepdim)

    return apply


rule("any.default", "any.dim", "any.dims")(_quantifier(tb.max))
rule("all.default", "all.dim", "all.dims")(_quantifier(tb.min))


def _position(function: Callable[..., Tensor]) -> Rule:
    def apply(x: Tensor, axis: int | None, keepdim: bool) -> Tensor:
        if axis is None or x.rank == 0:
            return function(tb.flatten(x), 0).reshape([1] * x.rank if keepdim else ())
        return function(x, axis, keepdim)

    return apply


argmax, argmin = rule("argmax")(_position(tb.argmax)), rule("argmin")(_position(tb.argmin))
rule("max.dim")(lambda x, n, keep: (tb.max(x, _axes(x, n), keep), argmax(x, n, keep)))
rule("min.dim")(lambda x, n, keep: (tb.min(x, _axes(x, n), keep), argmin(x, n, keep)))


@rule("var.correction", "prims.var")
def variance(
    x: Tensor,
    dims: Dims,
    given: float | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> Tensor:
    x, axes = x.widened(), _axes(x, dims)
    deviation = x - tb.mean(x, axes, keepdims=True)
    count = cast(expr.product(x.shape[axis] for axis in axes), x.dtype)
    lost = next(n for n in (given, correction, 1) if n is not None)
    return tb.sum(deviation * deviation, axes, keepdim) / tb.maximum(count - lost, 0)


@rule("var.dim")
def variance_along(x: Tensor, dims: Dims, unbiased: bool, keepdim: bool) -> Tensor:
    return variance(x, dims, correction=int(unbiased), keepdim=keepdim)


@rule("var_mean.correction")
def variance_and_mean(x: Tensor, dims: Dims, **options: Any) -> list[Tensor]:
    return [variance(x, dims, **options), tb.mean(x, _axes(x, dims), options.get("keepdim", False))]


def norm(x: Tensor, order: float, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    x = abs(x.widened())
    if math.isinf(order):
        return tb.maximum((tb.max if order > 0 else tb.min)(x, axes, keepdim), 0)
    if order == 0:
        return tb.sum(tb.not_equal(x, 0).astype(x.dtype), axes, keepdim)
    return tb.sum(x**order, axes, keepdim) ** (1 / order)


@rule("linalg_vector_norm")
def vector_norm(x: Tensor, order: float, dims: Dims, keepdim: bool, *, dtype: DType) -> Tensor:
    return norm(x.astype(dtype), order, _axes(x, dims), keepdim)


@rule("_cdist_forward")
def cdist(a: Tensor, b: Tensor, order: float, _: object = None) -> Tensor:
    return norm(a.widened()[..., None, :] - b.widened()[..., None, :, :], order, [-1])


@rule("_pdist_forward")
def pdist(x: Tensor, order: float) -> Tensor:
    rows = tb.arange(x.shape[0])
    count = x.shape[0] * (x.shape[0] - 1) // 2
    pairs = tb.argsort(tb.flatten(rows[:, None] >= rows), 0, count=count)
    return tb.take(tb.flatten(cdist(x, x, order)), pairs, 0)


def _running(combine: Callable[[Scalar, Scalar], Scalar], identity: float) -> Rule:
    def apply(x: Tensor, axis: int, *, dtype: DType) -> Tensor:
        return tb.cumulative(with_axis(x).astype(dtype), axis, combine, identity).reshape(x.shape)

    return apply


rule("cumsum.default")(_running(Scalar.__add__, 0))
rule("cumprod.default")(_running(Scalar.__mul__, 1))


@rule("diff.default")
def diff(x: Tensor, times: int, axis: int, *ends: Tensor | None, dtype: DType) -> Tensor:
    parts = (part.astype(dtype) for part in (ends[0], x, ends[1]) if part is not None)
    y = tb.concatenate([*parts], axis) if times else x
    for _ in range(times):
        later, earlier = slice_(y, axis, 1, None, 1), slice_(y, axis, None, -1, 1)
        y = tb.not_equal(later, earlier) if dtype == dtypes.bool_ else later - earlier
    return y


@rule("topk")
def topk(x: Tensor, count: Index, axis: int, largest: bool, _: bool = True) -> list[Tensor]:
    found = tb.top_k(with_axis(x), count, axis, largest)
    return [y if x.rank else y.reshape(()) for y in found]


@rule("sort.default", "sort.stable")
def sort(x: Tensor, *order: Any, dim: int = -1, descending: bool = False, **_: Any) -> list[Tensor]:
    axis, largest = order or (dim, descending)
    return topk(x, with_axis(x).shape[axis], axis, largest)


rule("_is_all_true")(tb.min)
rule("_is_any_true")(tb.max)
