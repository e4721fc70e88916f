"""Ops that make tensors and move their elements."""

from collections.abc import Sequence

from tensmith.compiler.dialects.stablehlo.base import Axes
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import bits, dtypes, sizes
from tensmith.compiler.frontends.stablehlo.registry import rule
from tensmith.compiler.frontends.stablehlo.values import declared_shape, dtype_in
from tensmith.compiler.ir import Attribute, DenseElements, Index, TensorType, expr
from tensmith.errors import CompileError


def checked_axes(axes: Sequence[int], rank: int) -> list[int]:
    if len(set(axes)) < len(axes) or not all(0 <= axis < rank for axis in axes):
        raise CompileError(f"{list(axes)} are not distinct axes of a tensor of rank {rank}")
    return list(axes)


def _given_shape(shape: tb.Tensor, result: TensorType) -> tb.Shape:
    return declared_shape([sizes.as_size(n, "a size") for n in shape.integers()], result)


def _static_shape(result: TensorType) -> tb.Shape:
    if not result.is_static:
        raise CompileError(f"its result needs a static shape, but is {result}")
    return result.shape


@rule("stablehlo.constant", "chlo.constant", "arith.constant")
def constant(*, value: Attribute) -> tb.Tensor:
    if not isinstance(value, DenseElements):
        raise CompileError("its value must be a dense tensor")
    return tb.constant(value.array)


@rule("chlo.constant_like")
def constant_like(x: tb.Tensor, *, value: Attribute) -> tb.Tensor:
    return tb.full(x.shape, value if isinstance(value, int) else value.value, x.dtype)


@rule("tensor.cast", "sdy.sharding_constraint", "sdy.reshard", "@Sharding", "@LayoutConstraint")
def identity(x: tb.Tensor) -> tb.Tensor:
    return x


@rule("stablehlo.iota")
def iota(*, iota_dimension: int, result: TensorType) -> tb.Tensor:
    return tb.iota(_static_shape(result), iota_dimension, dtype_in(result))


@rule("stablehlo.dynamic_iota")
def dynamic_iota(shape: tb.Tensor, *, iota_dimension: int, result: TensorType) -> tb.Tensor:
    return tb.iota(_given_shape(shape, result), iota_dimension, dtype_in(result))


@rule("stablehlo.get_dimension_size")
def get_dimension_size(x: tb.Tensor, *, dimension: int) -> tb.Tensor:
    return tb.from_known(x.shape[x.axis(dimension)], dtypes.int32)


@rule("stablehlo.reshape")
def reshape(x: tb.Tensor, *, result: TensorType) -> tb.Tensor:
    return x.reshape(_static_shape(result))


@rule("stablehlo.dynamic_reshape")
def dynamic_reshape(x: tb.Tensor, shape: tb.Tensor, *, result: TensorType) -> tb.Tensor:
    return x.reshape(_given_shape(shape, result))


@rule("stablehlo.bitcast_convert")
def bitcast_convert(x: tb.Tensor, *, result: TensorType) -> tb.Tensor:
    return bits.reinterpret(x, dtype_in(result))


def spread(x: tb.Tensor, axes: Axes, rank: int) -> tb.Tensor:
    """Axis `n` of `x` becomes axis `axes[n]`, and the others have size 1."""
    placed = dict(zip(checked_axes(axes, rank), x.shape, strict=True))
    ordered = tb.transpose(x, sorted(range(x.rank), key=axes.__getitem__))
    return tb.regroup(ordered, [placed.get(axis, 1) for axis in range(rank)])


@rule("stablehlo.broadcast")
def broadcast(x: tb.Tensor, *, broadcast_sizes: Axes) -> tb.Tensor:
    return tb.broadcast_to(x, (*(sizes.as_size(n, "a size") for n in broadcast_sizes), *x.shape))


@rule("stablehlo.broadcast_in_dim")
def broadcast_in_dim(x: tb.Tensor, *, broadcast_dimensions: Axes, result: TensorType) -> tb.Tensor:
    return _broadcast(x, broadcast_dimensions, _static_shape(result))


@rule("stablehlo.dynamic_broadcast_in_dim")
def dynamic_broadcast_in_dim(
    x: tb.Tensor, shape: tb.Tensor, *, broadcast_dimensions: Axes, result: TensorType
) -> tb.Tensor:
    return _broadcast(x, broadcast_dimensions, _given_shape(shape, result))


def _broadcast(x: tb.Tensor, axes: Axes, shape: tb.Shape) -> tb.Tensor:
    return tb.broadcast_to(spread(x, axes, len(shape)), shape)


@rule("stablehlo.transpose")
def transpose(x: tb.Tensor, *, permutation: Axes) -> tb.Tensor:
    return tb.transpose(x, permutation)


@rule("stablehlo.reverse")
def reverse(x: tb.Tensor, *, dimensions: Axes) -> tb.Tensor:
    return tb.flip(x, *dimensions)


@rule("stablehlo.concatenate")
def concatenate(*parts: tb.Tensor, dimension: int) -> tb.Tensor:
    return tb.concatenate(parts, dimension)


@rule("stablehlo.pad")
def pad(
    x: tb.Tensor,
    fill: tb.Tensor,
    *,
    edge_padding_low: Sequence[Index],
    edge_padding_high: Sequence[Index],
    interior_padding: Sequence[Index],
) -> tb.Tensor:
    if not len(edge_padding_low) == len(edge_padding_high) == len(interior_padding) == x.rank:
        raise CompileError(f"it needs three widths for each axis of {x}")
    factors = [sizes.as_size(gap, "interior padding") + 1 for gap in interior_padding]
    edges = [*zip(edge_padding_low, edge_padding_high, strict=True)]
    return tb.pad(tb.dilate(x, factors, fill), edges, fill)


@rule("stablehlo.dynamic_pad")
def dynamic_pad(x: tb.Tensor, fill: tb.Tensor, *widths: tb.Tensor) -> tb.Tensor:
    low, high, interior = (each.integers() for each in widths)
    return pad(x, fill, edge_padding_low=low, edge_padding_high=high, interior_padding=interior)


@rule("stablehlo.slice")
def slice_(
    x: tb.Tensor,
    *,
    start_indices: Sequence[Index],
    limit_indices: Sequence[Index],
    strides: Sequence[Index],
) -> tb.Tensor:
    shape = []
    for start, limit, step, size in zip(
        start_indices, limit_indices, strides, x.shape, strict=True
    ):
        for gap in (start, limit - start, size - limit, step - 1):
            message = "the slice does not lie within {}: it is {}:{}:{} on an axis of {}"
            sizes.require(sizes.is_less(-1, gap), message, x, start, limit, step, size)
        shape.append(sizes.as_size(expr.ceildiv(limit - start, sizes.maximum(step, 1)), "a size"))
    return tb.extract_slice(x, start_indices, shape, strides)


@rule("stablehlo.real_dynamic_slice")
def real_dynamic_slice(x: tb.Tensor, *bounds: tb.Tensor) -> tb.Tensor:
    starts, limits, strides = (each.integers() for each in bounds)
    return slice_(x, start_indices=starts, limit_indices=limits, strides=strides)
