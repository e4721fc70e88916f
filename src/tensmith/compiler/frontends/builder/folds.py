"""Reductions of several tensors together, from any starting values and with any scalar code."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, nests
from tensmith.compiler.frontends.builder.broadcasting import broadcast_to
from tensmith.compiler.frontends.builder.parallel.offers import offer, pays
from tensmith.compiler.frontends.builder.parallel.scanning import Numbers, Terms
from tensmith.compiler.frontends.builder.procedures import Point
from tensmith.compiler.frontends.builder.tensor import Tensor, replaced
from tensmith.compiler.frontends.builder.windows import (
    Window,
    pad_for,
    window_counts,
    window_position,
)
from tensmith.compiler.ir import Index, expr

Combine: TypeAlias = Callable[..., Sequence[Scalar]]
"""Gets what each tensor has come to so far, and then an element of each."""


def _fold(
    xs: Sequence[Tensor],
    starts: Sequence[Tensor],
    shape: Sequence[Index],
    extents: Sequence[Index],
    place: Callable[[nests.Position, nests.Position], Sequence[Index]],
    combine: Combine,
) -> list[Tensor]:
    def step(so_far: list[Scalar], i: nests.Position, r: nests.Position) -> Sequence[Scalar]:
        pairs = zip(xs, so_far, strict=True)
        return combine(
            *so_far, *(nests.convert(x.at(*place(i, r)), nests.dtype_of(s)) for x, s in pairs)
        )

    initials = [
        broadcast_to(x, shape)
        if x.constant is None
        else nests.filled(shape, x.constant.item(), x.dtype)
        for x in starts
    ]
    return nests.accumulate_many(initials, extents, step)


def fold(
    xs: Sequence[Tensor], starts: Sequence[Tensor], axes: Sequence[int], combine: Combine
) -> list[Tensor]:
    """Combines the elements along `axes`, in the types of the scalars `starts`."""
    whole = xs[0].shape
    kept = [axis for axis in range(len(whole)) if axis not in axes]

    def place(i: nests.Position, r: nests.Position) -> list[Index]:
        where = dict(zip((*kept, *axes), i + r, strict=True))
        return [where[axis] for axis in range(len(whole))]

    results = _fold(xs, starts, [whole[n] for n in kept], [whole[n] for n in axes], place, combine)
    # Schedules share out the steps of a reduction only if it has one result, unlike an arg-max.
    if len(xs) > 1 and len(axes) == 1 and pays(whole[axes[0]], expr.product(whole[axes[0] + 1 :])):
        return offer(results, lambda: _as_tree(xs, starts, axes[0], combine))
    return results


def _as_tree(
    xs: Sequence[Tensor], starts: Sequence[Tensor], axis: int, combine: Combine
) -> list[Tensor]:
    def term(place: Point) -> Numbers:
        return [nests.convert(x.at(*place), s.dtype) for x, s in zip(xs, starts, strict=True)]

    def totals(i: nests.Position) -> Numbers:
        row = tuple(map(nests.scalar, (*i[:axis], 0, *i[axis:])))
        return top.extend([s.at() for s in starts], row, row[axis], nests.scalar(top.shape[axis]))

    top = Terms(xs[0].shape, axis, term, lambda a, b: combine(*a, *b)).top()
    return nests.compute_many(replaced(xs[0].shape, axis), totals)


def _wide_axes(window: Window) -> list[int]:
    return [axis for axis, slide in enumerate(window) if slide.size != 1]


def _tap_position(window: Window, place: nests.Position, taps: nests.Position) -> nests.Position:
    """There is a tap only for each axis on which the window is wide."""
    tap = dict(zip(_wide_axes(window), taps, strict=True))
    return window_position(window, place, tuple(tap.get(n, 0) for n in range(len(window))))


def fold_windows(
    xs: Sequence[Tensor], starts: Sequence[Tensor], window: Window, combine: Combine
) -> list[Tensor]:
    """The same for each place of a window over all axes. The padding holds `starts`."""
    padded = [pad_for(x, window, s.astype(x.dtype)) for x, s in zip(xs, starts, strict=True)]
    shape, extents = window_counts(xs[0], window), [window[n].size for n in _wide_axes(window)]
    return _fold(padded, starts, shape, extents, lambda i, r: _tap_position(window, i, r), combine)


def select_in_windows(
    x: Tensor, window: Window, stays: Callable[[Scalar, Scalar], Scalar]
) -> Tensor:
    """The row-major position in `x` that each window selects, or -1 if it is all padding.

    An element replaces the choice so far unless `stays(chosen, element)`.
    """
    padded, shape = pad_for(x, window), window_counts(x, window)

    def step(so_far: list[Scalar], i: nests.Position, taps: nests.Position) -> list[Scalar]:
        (chosen, where), at = so_far, _tap_position(window, i, taps)
        element, place = padded.at(*at), [n - s.low for n, s in zip(at, window, strict=True)]
        wins = (where < 0) | ~stays(chosen, element)
        for n, slide, length in zip(place, window, x.shape, strict=True):
            if slide.low != 0 or slide.high != 0:
                wins &= (nests.scalar(n) >= 0) & (nests.scalar(n) < nests.scalar(length))
        here = nests.scalar(expr.linearize(place, x.shape), dtypes.int64)
        return [wins.select(element, chosen), wins.select(here, where)]

    initials = nests.filled(shape, 0, x.dtype), nests.filled(shape, -1, dtypes.int64)
    return nests.accumulate_many(initials, [window[n].size for n in _wide_axes(window)], step)[1]
