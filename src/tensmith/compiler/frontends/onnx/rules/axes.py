"""Axes that may be known only at run time, which ONNX allows wherever they are inputs."""

from collections.abc import Sequence

from tensmith.compiler.frontends.builder import Tensor, sizes
from tensmith.compiler.frontends.onnx.registry import Integers, integers
from tensmith.compiler.ir import Index, expr


def checked_axes(axes: Integers, rank: int) -> list[Index]:
    """The axes, counted from the front."""
    checked = []
    for axis in integers(axes):
        checked.append(sizes.from_end(axis, rank))
        message = "axis {} is out of range for a tensor of rank {}"
        sizes.require(sizes.is_within(checked[-1], rank), message, axis, rank)
    return checked


def marked(axes: Sequence[Index], rank: int) -> list[Index]:
    """For each axis, the condition that it is listed. None may be listed twice."""
    marks = [sizes.any_of(*(sizes.is_equal(axis, n) for axis in axes)) for n in range(rank)]
    are_distinct = sizes.is_equal(expr.total(marks), len(axes))
    sizes.require(are_distinct, "an axis is listed twice in [{}]", list(axes))
    return marks


def spread(
    axes: Sequence[Index], entries: Sequence[Index], defaults: Sequence[Index]
) -> list[Index]:
    """`defaults`, with the entry of each listed axis in its place."""
    result = list(defaults)
    for axis, entry in zip(axes, entries, strict=True):
        result = [sizes.choose(sizes.is_equal(axis, n), entry, old) for n, old in enumerate(result)]
    return result


def without(shape: Sequence[Index], marks: Sequence[Index], count: int) -> list[Index]:
    """The sizes that are not marked, when `count` are."""
    kept: list[Index] = [1] * (len(shape) - count)
    for axis, (size, mark) in enumerate(zip(shape, marks, strict=True)):
        place = axis - expr.total(marks[:axis])
        for n in range(max(axis - count, 0), min(axis + 1, len(kept))):
            kept[n] = sizes.choose((1 - mark) * sizes.is_equal(place, n), size, kept[n])
    return kept


def around(x: Tensor, axis: Tensor) -> tuple[Index, Index, Index]:
    """The number of elements before an axis, along it, and after it."""
    [n] = checked_axes(axis, x.rank)
    before = [expr.product(x.shape[:k]) for k in range(x.rank)]
    after = [expr.product(x.shape[k + 1 :]) for k in range(x.rank)]
    return sizes.pick(n, before), sizes.pick(n, x.shape), sizes.pick(n, after)
