"""Making tensors, and moving their elements without looking at them."""

from collections.abc import Sequence

import numpy as np

from tensmith.compiler.dialects import tensor, tsm
from tensmith.compiler.frontends.builder import dtypes, sizes
from tensmith.compiler.frontends.builder.broadcasting import broadcast_to
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.graph import emit, mixed
from tensmith.compiler.frontends.builder.messages import describe, spelled
from tensmith.compiler.frontends.builder.nests import compute, scalar
from tensmith.compiler.frontends.builder.tensor import (
    SMALL,
    Operand,
    Tensor,
    as_tensor,
    common_dtype,
    constant,
    from_known,
    known_elements,
    replaced,
)
from tensmith.compiler.ir import Index, expr, types
from tensmith.errors import CompileError


def full(shape: Sequence[Index], fill: Operand, dtype: DType) -> Tensor:
    return broadcast_to(as_tensor(fill, dtype), shape)


def iota(shape: Sequence[Index], axis: int, dtype: DType = dtypes.int64) -> Tensor:
    """Each element is its own position along `axis`."""
    return compute(shape, lambda i: scalar(i[axis], dtype))


def arange(count: Index, dtype: DType = dtypes.int64) -> Tensor:
    if isinstance(count, int) and count <= SMALL:
        return constant(np.arange(count), dtype)
    return iota((count,), 0, dtype)


def reshape(x: Tensor, shape: Sequence[Index]) -> Tensor:
    """One size may be the number -1, and is then inferred."""
    shape = tuple(shape)
    if shape.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in shape):
        raise CompileError(spelled("cannot reshape {} to [{}]", [x, shape]))
    asked = shape
    if -1 in shape:
        shape = replaced(shape, shape.index(-1), inferred_size(x, -expr.product(shape)))
    fits = sizes.is_equal(x.size, expr.product(shape))
    sizes.require(fits, "cannot reshape {} to {}[{}]", x, x.dtype, asked)
    return regroup(x, shape)


def inferred_size(x: Tensor, others: Index) -> Index:
    """How many times `others` elements fit into `x`."""
    if others == 0:
        raise CompileError(f"cannot infer a size of {x} beside a size of 0")
    return x.size // others


def regroup(x: Tensor, shape: Sequence[Index]) -> Tensor:
    """Reshapes, where the caller knows that the number of elements stays."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    static = [size for size in shape if isinstance(size, int)]
    if x.known is not None and len(static) == len(shape):
        return Tensor(x.known.reshape(static), shape, x.dtype)
    return Tensor(emit(tsm.ReshapeOp(x.value, mixed(shape))), shape, x.dtype)


def expand_dims(x: Tensor, *axes: int) -> Tensor:
    """Inserts axes of size 1, at these places of the result."""
    new = _distinct([x.axis(axis, extra=len(axes)) for axis in axes])
    old = iter(x.shape)
    return regroup(x, [1 if axis in new else next(old) for axis in range(x.rank + len(new))])


def squeeze(x: Tensor, *axes: int) -> Tensor:
    dropped = _distinct([x.axis(axis) for axis in axes])
    for axis in dropped:
        sizes.require(sizes.is_equal(x.shape[axis], 1), "axis {} of {} must have size 1", axis, x)
    return regroup(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def squeeze_all(x: Tensor) -> Tensor:
    """Drops every axis of size 1."""
    for size in x.shape:
        if not isinstance(size, int):
            message = (
                "without axes, the result's rank would change when {} is 1, as in {}; "
                "pin that size with shapes="
            )
            sizes.require(1 - sizes.is_equal(size, 1), message, describe(size), x)
    return regroup(x, [size for size in x.shape if size != 1])


def flatten(x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
    """Merges the axes from `start` up to, but without, `stop`."""
    rest = () if stop is None else x.shape[stop:]
    return regroup(x, (*x.shape[:start], expr.product(x.shape[start:stop]), *rest))


def unflatten(x: Tensor, axis: int, parts: Sequence[Index]) -> Tensor:
    """Splits one axis into several, of which one may be -1."""
    axis, parts = x.axis(axis), tuple(parts)
    if -1 in parts:
        parts = replaced(parts, parts.index(-1), x.shape[axis] // (-expr.product(parts) or 1))
    fits = sizes.is_equal(expr.product(parts), x.shape[axis])
    sizes.require(fits, "cannot split axis {} of {} into {}", axis, x, parts)
    return regroup(x, replaced(x.shape, axis, *parts))


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    """Axis `n` of the result is axis `order[n]` of `x`."""
    order = [x.axis(axis) for axis in order]
    if sorted(order) != list(range(x.rank)):
        raise CompileError(f"{order} is no order of the axes of {x}")
    if order == sorted(order):
        return x
    if known := known_elements(x):
        return from_known(known[0].transpose(order), x.dtype)
    shape = [x.shape[axis] for axis in order]
    return compute(shape, lambda i: x.at(*(i[order.index(axis)] for axis in range(x.rank))))


def moveaxis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(destination), x.axis(source))
    return transpose(x, order)


def matrix_transpose(x: Tensor) -> Tensor:
    return moveaxis(x, -1, -2)


def diagonal(x: Tensor) -> Tensor:
    """Of square matrices, on the last two axes."""
    return compute(x.shape[:-1], lambda i: x.at(*i, i[-1]))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    dtype = common_dtype(*parts)
    # PyTorch lets an empty vector join tensors of any rank, and its exports keep those.
    parts = [x for x in parts if x.shape != (0,)] or parts[:1]
    axis = parts[0].axis(axis)
    shape = list(parts[0].shape)
    for x in parts[1:]:
        if x.rank != len(shape):
            raise CompileError(f"cannot concatenate {parts[0]} and {x}")
        for n, size in enumerate(x.shape):
            what = f"the sizes of axis {n} in a concatenation"
            shape[n] = shape[n] + size if n == axis else sizes.same_size(shape[n], size, what)
    parts = [x for x in parts if x.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if known := known_elements(*parts):
        return from_known(np.concatenate(known, axis), dtype)
    type = types.tensor_type(shape, dtypes.element_type(dtype))
    return Tensor(emit(tensor.ConcatOp([x.value for x in parts], axis, type)), shape, dtype)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(x, axis) for x in parts], axis)


def tile(x: Tensor, repeats: Sequence[Index]) -> Tensor:
    if len(repeats) != x.rank:
        raise CompileError(f"{x} needs {x.rank} repeat counts, but has {len(repeats)}")
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = regroup(x, [n for size in x.shape for n in (1, size)])
    repeated = broadcast_to(spread, [n for pair in pairs for n in pair])
    return regroup(repeated, [count * size for count, size in pairs])


def repeat(x: Tensor, count: Index, axis: int) -> Tensor:
    """Repeats each element along an axis, next to itself."""
    axis = x.axis(axis)
    if count == 1:
        return x
    spread = expand_dims(x, axis + 1)
    return flatten(broadcast_to(spread, replaced(spread.shape, axis + 1, count)), axis, axis + 2)


def _distinct(axes: list[int]) -> list[int]:
    if len(set(axes)) < len(axes):
        raise CompileError(f"the axes {axes} name one axis twice")
    return axes
