"""NumPy's broadcasting, also between sizes that are known only at run time."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import nests, sizes
from tensmith.compiler.frontends.builder.nests import Position, compute
from tensmith.compiler.frontends.builder.tensor import SMALL, Shape, Tensor, constant, from_known
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError


def broadcast_shapes(*shapes: Sequence[Index]) -> Shape:
    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(reduce(sizes.broadcast_size, axis) for axis in zip(*aligned, strict=True))


def broadcast_position(shape: Sequence[Index], target: Sequence[Index], i: Position) -> Position:
    """The position in `shape` that position `i` of the broadcast `target` comes from."""
    skipped = len(target) - len(shape)

    def coordinate(size: Index, extent: Index, n: Index) -> Index:
        if sizes.known_equal(size, extent):
            return n
        return 0 if size == 1 else n * (1 - sizes.is_equal(size, 1))

    return tuple(map(coordinate, shape, target[skipped:], i[skipped:]))


def elementwise(function: Callable[..., Scalar], *operands: Tensor) -> Tensor:
    """Applies a function of scalars to tensors that broadcast together."""
    shape = broadcast_shapes(*(x.shape for x in operands))
    return compute(
        shape, lambda i: function(*(x.at(*broadcast_position(x.shape, shape, i)) for x in operands))
    )


def broadcast_to(x: Tensor, shape: Sequence[Index]) -> Tensor:
    shape = tuple(shape)
    if x.rank > len(shape):
        raise CompileError(f"cannot broadcast {x} to rank {len(shape)}")
    for size, extent in zip(reversed(x.shape), reversed(shape), strict=False):
        if size != 1 and not sizes.may_stretch(size, extent):
            sizes.same_size(size, extent, "a size and the one that it is broadcast to")
        elif size != 1:
            fits = sizes.any_of(sizes.is_equal(size, extent), sizes.is_equal(size, 1))
            sizes.require(fits, "cannot broadcast a size of {} to {}", size, extent)
    if x.rank == len(shape) and all(map(sizes.known_equal, x.shape, shape)):
        return x
    static = [size for size in shape if isinstance(size, int)]
    if (
        x.known is not None
        and len(static) == len(shape)
        and expr.at_most(expr.product(shape), SMALL)
    ):
        return from_known(np.broadcast_to(x.known, static), x.dtype)
    if x.constant is not None and x.size == 1:
        return nests.filled(shape, x.constant.flat[0], x.dtype)
    return compute(shape, lambda i: x.at(*broadcast_position(x.shape, shape, i)))


def splat(x: Tensor) -> Tensor | None:
    """The constant scalar that `x` repeats, if it plainly does."""
    if (array := x.constant) is not None:
        repeats = all(
            n == 1 or not step for n, step in zip(array.shape, array.strides, strict=True)
        )
        return constant(array.flat[0]) if array.size and repeats else None
    if x.known is not None or not isinstance(fill := x.value.op, linalg.FillOp):
        return None
    number = arith.constant_number(fill.inputs[0])
    return None if number is None else constant(np.asarray(number), x.dtype)
