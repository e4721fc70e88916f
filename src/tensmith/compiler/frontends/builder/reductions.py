"""Reductions over axes. Narrow floats are summed in f32."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, nests, sizes
from tensmith.compiler.frontends.builder.tensor import Tensor, from_known, known_elements, replaced
from tensmith.compiler.ir import expr

Axes: TypeAlias = int | Iterable[int] | None
"""None stands for all axes."""


def normalized_axes(x: Tensor, axes: Axes) -> list[int]:
    if axes is None:
        return list(range(x.rank))
    listed = [axes] if isinstance(axes, int) else axes
    return sorted({x.axis(axis) for axis in listed})


def reduce(
    x: Tensor,
    combine: Callable[[Scalar, Scalar], Scalar],
    identity: float,
    axes: Axes = None,
    keepdims: bool = False,
    dtype: dtypes.DType | None = None,
) -> Tensor:
    """Combines the elements along `axes` in any order, after converting them to `dtype`."""
    reduced = normalized_axes(x, axes)
    kept = [axis for axis in range(x.rank) if keepdims or axis not in reduced]

    def step(so_far: Scalar, i: nests.Position, r: nests.Position) -> Scalar:
        where = dict(zip(kept, i, strict=True)) | dict(zip(reduced, r, strict=True))
        return combine(
            so_far, nests.convert(x.at(*(where[n] for n in range(x.rank))), nests.dtype_of(so_far))
        )

    shape = [1 if axis in reduced else x.shape[axis] for axis in kept]
    initial = nests.filled(shape, identity, dtype or x.dtype)
    return nests.accumulate(initial, [x.shape[axis] for axis in reduced], step)


def _folded(x: Tensor, function: np.ufunc, axes: Axes, keepdims: bool) -> Tensor | None:
    known = known_elements(x)
    if known is None or x.is_float or x.size == 0:
        return None
    array = known[0]
    for axis in reversed(normalized_axes(x, axes)):
        array = np.asarray(function.reduce(array, axis, keepdims=keepdims))
    return from_known(array, x.dtype)


def sum(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    if (folded := _folded(x, np.add, axes, keepdims)) is not None:
        return folded
    return reduce(x, Scalar.__add__, 0, axes, keepdims, dtypes.widened(x.dtype)).astype(x.dtype)


def prod(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    if (folded := _folded(x, np.multiply, axes, keepdims)) is not None:
        return folded
    return reduce(x, Scalar.__mul__, 1, axes, keepdims, dtypes.widened(x.dtype)).astype(x.dtype)


def max(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    """NaN wins. On truth values this is `any`."""
    if (folded := _folded(x, np.frompyfunc(expr.maximum, 2, 1), axes, keepdims)) is not None:
        return folded
    return reduce(x, Scalar.maximum, dtypes.limits(x.dtype)[0], axes, keepdims)


def min(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    """NaN wins. On truth values this is `all`."""
    if (folded := _folded(x, np.frompyfunc(expr.minimum, 2, 1), axes, keepdims)) is not None:
        return folded
    return reduce(x, Scalar.minimum, dtypes.limits(x.dtype)[1], axes, keepdims)


def mean(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    count = expr.product(x.shape[axis] for axis in normalized_axes(x, axes))
    return (sum(x.widened(), axes, keepdims) / count).astype(x.dtype)


def argmax(x: Tensor, axis: int, keepdims: bool = False, last: bool = False) -> Tensor:
    """The first position, or the last, of the largest element or of a NaN."""
    return _position_of(max(x, axis, keepdims), x, x.axis(axis), last)


def argmin(x: Tensor, axis: int, keepdims: bool = False, last: bool = False) -> Tensor:
    return _position_of(min(x, axis, keepdims), x, x.axis(axis), last)


def _position_of(best: Tensor, x: Tensor, axis: int, last: bool) -> Tensor:
    """A second plain reduction, since those vectorise and one that carries a pair does not."""
    message = "an empty axis has no largest or smallest element, and this is axis {} of {}"
    sizes.require(sizes.is_less(0, x.shape[axis]), message, axis, x)
    none = 0 if last else dtypes.limits(dtypes.int64)[1]

    def step(so_far: Scalar, i: nests.Position, r: nests.Position) -> Scalar:
        place = replaced(i, axis, *r) if best.rank == x.rank else (*i[:axis], *r, *i[axis:])
        element = x.at(*place)
        found = element.equals(best.at(*i)) | element.differs(element)
        candidate = found.select(nests.scalar(r[0], dtypes.int64), none)
        return so_far.maximum(candidate) if last else so_far.minimum(candidate)

    return nests.accumulate(nests.filled(best.shape, none, dtypes.int64), [x.shape[axis]], step)


def require_all(holds: Tensor, message: str) -> None:
    """Fails each call on which an element is false."""
    sizes.require(min(holds).integer(), message)
