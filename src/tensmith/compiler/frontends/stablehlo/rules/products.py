"""Products, convolutions, solvers and batch normalisation. Precision hints are ignored."""

from collections.abc import Sequence

import numpy as np

from tensmith.compiler.dialects.stablehlo.base import Axes
from tensmith.compiler.dialects.stablehlo.products import DynamicConvOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import (
    dtypes,
    factorizations,
    matrix_transpose,
    sizes,
    solvers,
)
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.stablehlo.registry import rule
from tensmith.compiler.frontends.stablehlo.rules.reductions import pairs_in, window_of
from tensmith.compiler.frontends.stablehlo.rules.shapes import checked_axes, spread
from tensmith.compiler.frontends.stablehlo.values import dtype_in
from tensmith.compiler.ir import (
    DenseArray,
    DenseElements,
    FloatAttr,
    Index,
    Operation,
    TensorType,
    expr,
)


def _sum_type(result: TensorType) -> DType:
    """Truth values add up to whether any is true."""
    return dtypes.int32 if dtype_in(result) == dtypes.bool_ else dtype_in(result)


@rule("stablehlo.dot_general")
def dot_general(
    a: tb.Tensor, b: tb.Tensor, *, dot_dimension_numbers: dict[str, Axes], result: TensorType
) -> tb.Tensor:
    a_batch, b_batch, a_summed, b_summed = dot_dimension_numbers.values()
    a_shared = checked_axes(a_batch + a_summed, a.rank)
    shared = dict(zip(checked_axes(b_batch + b_summed, b.rank), a_shared, strict=True))
    for m, n in zip(a_batch, b_batch, strict=True):
        sizes.same_size(a.shape[m], b.shape[n], "the sizes of batching dimensions")
    left, right = range(a.rank), [shared.get(axis, a.rank + axis) for axis in range(b.rank)]
    output = [*a_batch, *(label for label in (*left, *right) if label not in a_shared)]
    return tb.contract([(a, left), (b, right)], output, _sum_type(result)).astype(dtype_in(result))


@rule("stablehlo.dot")
def dot(a: tb.Tensor, b: tb.Tensor, *, result: TensorType) -> tb.Tensor:
    return tb.matmul(a, b, _sum_type(result)).astype(dtype_in(result))


@rule("stablehlo.einsum", "stablehlo.unary_einsum")
def einsum(*operands: tb.Tensor, einsum_config: str, result: TensorType) -> tb.Tensor:
    converted = (x.astype(_sum_type(result)) for x in operands)
    return tb.einsum(einsum_config, *converted).astype(dtype_in(result))


@rule("stablehlo.convolution")
def convolution(
    x: tb.Tensor, kernel: tb.Tensor, *, op: DynamicConvOp, padding: DenseElements | None
) -> tb.Tensor:
    return _convolve(op, x, kernel, pairs_in(padding))


@rule("stablehlo.dynamic_conv")
def dynamic_conv(
    x: tb.Tensor, kernel: tb.Tensor, padding: tb.Tensor, *, op: DynamicConvOp
) -> tb.Tensor:
    return _convolve(op, x, kernel, pairs_in(padding))


def _convolve(
    op: DynamicConvOp, x: tb.Tensor, kernel: tb.Tensor, padding: Sequence[tuple[Index, Index]]
) -> tb.Tensor:
    x_layout, kernel_layout, result_layout = op.dimension_numbers
    x, kernel = tb.transpose(x, x_layout), tb.transpose(kernel, kernel_layout)
    kernel = tb.flip(kernel, *(2 + n for n, flag in enumerate(_flags(op.window_reversal)) if flag))
    groups = op.feature_group_count * op.batch_group_count
    if op.batch_group_count > 1:  # each part of the batch is a group of channels
        x = tb.flatten(tb.moveaxis(tb.unflatten(x, 0, (op.batch_group_count, -1)), 0, 1), 1, 3)
    window = window_of(kernel.shape[2:], op.window_strides, op.rhs_dilation, padding)
    gaps = [slide.stride for slide in window_of(kernel.shape[2:], op.lhs_dilation)]
    declared = op.result.type
    assert isinstance(declared, TensorType)
    dtype = _sum_type(declared)
    if max(gaps, default=1) > 1 and all(s.stride == 1 for s in window) and 0 not in x.shape:
        y = _transposed(x.astype(dtype), kernel.astype(dtype), window, gaps, groups)
    else:
        y = tb.conv(tb.dilate(x, gaps), kernel, window, groups, dtype=dtype)
    return tb.transpose(y.astype(dtype_in(declared)), np.argsort(result_layout).tolist())


def _transposed(
    x: tb.Tensor, kernel: tb.Tensor, window: tb.Window, gaps: Sequence[int], groups: int
) -> tb.Tensor:
    """A dilated input is mostly zeros, which a transposed convolution does not multiply."""
    sizes.same_size(x.shape[1], kernel.shape[1] * groups, "the features of input and kernel")
    kernel = tb.flatten(tb.moveaxis(tb.unflatten(kernel, 0, (groups, -1)), 2, 1), 0, 2)
    adjoint = [
        tb.Slide(s.size, gap, s.dilation, s.span - 1 - s.low, s.span - 1 - s.high)
        for s, gap in zip(window, gaps, strict=True)
    ]
    return tb.conv_transpose(x, tb.flip(kernel, *range(2, kernel.rank)), adjoint, groups)


def _flags(flags: DenseArray | DenseElements | None) -> Sequence[object]:
    if isinstance(flags, DenseElements):
        return list(flags.array.flat[:64])
    return flags.values if flags else ()


@rule("stablehlo.cholesky")
def cholesky(a: tb.Tensor, *, lower: bool) -> tb.Tensor:
    return solvers.cholesky(a) if lower else matrix_transpose(solvers.cholesky(matrix_transpose(a)))


@rule("stablehlo.triangular_solve")
def triangular_solve(
    a: tb.Tensor,
    b: tb.Tensor,
    *,
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    transpose_a: str,
) -> tb.Tensor:
    if (transpose_a != "NO_TRANSPOSE") == left_side:
        a, lower = matrix_transpose(a), not lower
    x = solvers.solve_triangular(a, b if left_side else matrix_transpose(b), lower, unit_diagonal)
    return x if left_side else matrix_transpose(x)


@rule("@Qr")
def qr(a: tb.Tensor, *_shapes: tb.Tensor) -> list[tb.Tensor]:
    return [*factorizations.householder(a)]


@rule("@ProductOfElementaryHouseholderReflectors")
def householder_product(a: tb.Tensor, weights: tb.Tensor, *_shapes: tb.Tensor) -> tb.Tensor:
    return factorizations.householder_product(a, weights)


@rule("@svd")
def svd(a: tb.Tensor, *, op: Operation) -> list[tb.Tensor]:
    return factorizations.svd(a, op.attributes["full_matrices"], op.attributes["compute_uv"])


@rule("@eigh")
def eigh(a: tb.Tensor, *, op: Operation) -> list[tb.Tensor]:
    return factorizations.eigh(a, op.attributes["lower"])[::-1]


def _per_feature(x: tb.Tensor, axis: int, *vectors: tb.Tensor) -> list[tb.Tensor]:
    for vector in vectors:
        sizes.same_shape(vector.shape, [x.shape[axis]], "the numbers of features")
    return [spread(vector, (axis,), x.rank) for vector in vectors]


@rule("stablehlo.batch_norm_inference")
def batch_norm_inference(
    x: tb.Tensor, *statistics: tb.Tensor, epsilon: FloatAttr, feature_index: int
) -> tb.Tensor:
    scale, offset, mean, variance = _per_feature(x, feature_index, *statistics)
    return (x - mean) / tb.sqrt(variance + epsilon.value) * scale + offset


@rule("stablehlo.batch_norm_training")
def batch_norm_training(
    x: tb.Tensor, scale: tb.Tensor, offset: tb.Tensor, *, epsilon: FloatAttr, feature_index: int
) -> list[tb.Tensor]:
    others = tb.replaced(range(x.rank), feature_index)
    mean = tb.mean(x, others)
    variance = tb.mean((x - spread(mean, (feature_index,), x.rank)) ** 2, others)
    statistics = scale, offset, mean, variance
    y = batch_norm_inference(x, *statistics, epsilon=epsilon, feature_index=feature_index)
    return [y, mean, variance]


@rule("stablehlo.batch_norm_grad")
def batch_norm_grad(
    x: tb.Tensor, *operands: tb.Tensor, epsilon: FloatAttr, feature_index: int
) -> list[tb.Tensor]:
    *statistics, gradient = operands
    scale, mean, variance = _per_feature(x, feature_index, *statistics)
    others = tb.replaced(range(x.rank), feature_index)
    deviation = tb.sqrt(variance + epsilon.value)
    normalized = (x - mean) / deviation
    totals = tb.sum(gradient * normalized, others), tb.sum(gradient, others)
    slope, shift = _per_feature(x, feature_index, *totals)
    count = expr.product(x.shape[axis] for axis in others)
    return [scale / deviation * (gradient - (shift + normalized * slope) / count), *totals]
