"""Sliding windows over `[batch, channel, *spatial]` tensors: convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import TypeVar

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, sizes
from tensmith.compiler.frontends.builder.contractions import multiply_add, product_dtype
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.indexing import scatter
from tensmith.compiler.frontends.builder.nests import (
    Position,
    accumulate,
    compute,
    convert,
    dtype_of,
    filled,
    scalar,
)
from tensmith.compiler.frontends.builder.shaping import flatten, full, regroup, transpose, unflatten
from tensmith.compiler.frontends.builder.slicing import dilate, flip, pad
from tensmith.compiler.frontends.builder.tensor import Operand, Shape, Tensor
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

T = TypeVar("T")

_HUGE_WINDOW = 64


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis. A window is one of these for each of the last axes."""

    size: Index
    stride: int = 1
    dilation: int = 1
    low: Index = 0
    high: Index = 0

    def __post_init__(self) -> None:
        if min(self.stride, self.dilation) < 1 or expr.at_most(self.size, 0):
            raise CompileError("a window's sizes, strides and dilations must be positive")

    @property
    def span(self) -> Index:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: Index) -> Index:
        """The number of places at which the window fits. Unless it is fixed, it must not be 0."""
        places = (length + self.low + self.high - self.span) // self.stride + 1
        if places == 0:
            return 0
        message = "a size of {} is too small for the window of {}"
        return sizes.nonnegative(places - 1, message, length, self.span) + 1

    def ceiled(self, length: Index) -> Slide:
        """Pads for a last window that overhangs, unless that would start in the padding."""
        last = expr.ceildiv(length + self.low + self.high - self.span, self.stride)
        last = expr.minimum(last, (length + self.low - 1) // self.stride)
        # Taps beyond the padding never count. Exports use a huge window for "all of it".
        useful = expr.minimum(self.size, (length + self.low + self.high - 1) // self.dilation + 1)
        is_worth_it = isinstance(useful, int) or expr.at_most(_HUGE_WINDOW, self.size)
        slide = replace(self, size=expr.maximum(useful, 1)) if is_worth_it else self
        return replace(slide, high=last * self.stride + slide.span - length - self.low)

    def same(self, length: Index, extra_first: bool = False) -> Slide:
        """Pads evenly, for `ceil(length / stride)` places."""
        reach = (expr.ceildiv(length, self.stride) - 1) * self.stride + self.span
        total = expr.maximum(reach - length, 0)
        low = total - total // 2 if extra_first else total // 2
        return replace(self, low=low, high=total - low)


Window = Sequence[Slide]


def window_counts(x: Tensor, window: Window) -> Shape:
    if len(window) > x.rank:
        raise CompileError(f"a window of {len(window)} axes does not fit {x}")
    return tuple(map(Slide.count, window, x.shape[x.rank - len(window) :]))


def window_position(window: Window, place: Position, tap: Position) -> Position:
    """Where in the padded input one tap of the window lies."""
    return tuple(i * s.stride + k * s.dilation for s, i, k in zip(window, place, tap, strict=True))


def pad_for(x: Tensor, window: Window, fill: Operand = 0) -> Tensor:
    return pad(x, [(slide.low, slide.high) for slide in window], fill)


def conv(
    x: Tensor, weight: Tensor, window: Window, groups: int = 1, *, dtype: DType | None = None
) -> Tensor:
    """Correlates with `weight[output channel, input channel of its group, *window]`.

    With a `dtype`, the operands may have other types than that.
    """
    dtype = dtype or product_dtype(x, weight)
    if not x.rank == weight.rank == len(window) + 2 or groups < 1:
        raise CompileError(f"cannot convolve {x} with {weight} in {groups} groups")
    filters, depth, *taps = weight.shape
    sizes.same_size(x.shape[1], depth * groups, "the channels of a convolution's input and weight")
    counts = window_counts(x, window)
    x = pad_for(x, window)

    def sweep(channels: Shape, extents: Shape, factors: Callable[..., list[Scalar]]) -> Tensor:
        initial = filled((x.shape[0], *channels, *counts), 0, dtypes.widened(dtype))

        def step(total: Scalar, i: Position, r: Position) -> Scalar:
            place, tap = i[1 + len(channels) :], r[len(extents) :]
            leading = (*i[: 1 + len(channels)], *r[: len(extents)])
            return multiply_add(total, *factors(*leading, window_position(window, place, tap), tap))

        return accumulate(initial, (*extents, *taps), step).astype(dtype)

    if groups == 1:
        return sweep(
            (filters,), (depth,), lambda n, m, c, at, k: [x.at(n, c, *at), weight.at(m, c, *k)]
        )
    if depth == 1 and filters == groups:
        return sweep((filters,), (), lambda n, m, at, k: [x.at(n, m, *at), weight.at(m, 0, *k)])
    x, weight = unflatten(x, 1, (groups, depth)), unflatten(weight, 0, (groups, -1))
    grouped = sweep(
        weight.shape[:2],
        (depth,),
        lambda n, g, m, c, at, k: [x.at(n, g, c, *at), weight.at(g, m, c, *k)],
    )
    return flatten(grouped, 1, 3)


def conv_transpose(x: Tensor, weight: Tensor, window: Window, groups: int = 1) -> Tensor:
    """The adjoint of `conv`, with `weight[input channel, output channel of its group, *window]`.

    The window's padding is cut from the result; where negative, it extends the result.
    Each remainder of a position by the stride gets its own output channels in one plain
    convolution, so no multiplication is spent on zeros between the input's elements.
    """
    rank = len(window)
    if not x.rank == weight.rank == rank + 2:
        raise CompileError(f"cannot convolve {x} with {weight}")
    strides = [slide.stride for slide in window]
    taps = [expr.ceildiv(slide.span, slide.stride) for slide in window]
    spare = [n * slide.stride - slide.span for n, slide in zip(taps, window, strict=True)]
    weight = pad(dilate(weight, [slide.dilation for slide in window]), [(0, n) for n in spare])
    weight = unflatten(weight, 0, (groups, -1))
    _, depth, filters = weight.shape[:3]
    weight = regroup(weight, (groups, depth, filters, *_interleaved(taps, strides)))
    weight = transpose(weight, [0, 2, *range(4, weight.rank, 2), 1, *range(3, weight.rank, 2)])
    weight = flip(flatten(weight, 0, 2 + rank), *range(2, 2 + rank))

    phases = conv(x, weight, [Slide(n, low=n - 1, high=n - 1) for n in taps], groups)
    counts = phases.shape[2:]
    phases = regroup(phases, (x.shape[0], groups * filters, *strides, *counts))
    y = transpose(phases, [0, 1, *_interleaved(range(2 + rank, phases.rank), range(2, 2 + rank))])
    y = regroup(y, (*y.shape[:2], *(n * s for n, s in zip(counts, strides, strict=True))))
    return pad(y, [(-s.low, -s.high - n) for s, n in zip(window, spare, strict=True)])


def _interleaved(first: Sequence[T], second: Sequence[T]) -> list[T]:
    return [n for pair in zip(first, second, strict=True) for n in pair]


def reduce_window(
    x: Tensor,
    window: Window,
    combine: Callable[[Scalar, Scalar], Scalar],
    identity: float,
    dtype: DType | None = None,
) -> Tensor:
    """Combines the elements of each window, in `dtype`. The padding holds the identity."""
    lead = x.rank - len(window)
    shape = (*x.shape[:lead], *window_counts(x, window))
    padded = pad_for(x, window, identity)

    def step(so_far: Scalar, i: Position, tap: Position) -> Scalar:
        element = padded.at(*i[:lead], *window_position(window, i[lead:], tap))
        return combine(so_far, convert(element, dtype_of(so_far)))

    return accumulate(filled(shape, identity, dtype or x.dtype), [s.size for s in window], step)


def sum_pool(x: Tensor, window: Window) -> Tensor:
    """The result is f32 for a narrower float."""
    return reduce_window(x, window, Scalar.__add__, 0, dtypes.widened(x.dtype))


def ceiled(x: Tensor, window: Window) -> Window:
    """The window as pooling's ceil mode has it."""
    return list(map(Slide.ceiled, window, x.shape[x.rank - len(window) :]))


def max_pool(x: Tensor, window: Window) -> Tensor:
    return reduce_window(x, window, Scalar.maximum, dtypes.limits(x.dtype)[0])


def max_pool_positions(x: Tensor, window: Window, maxima: Tensor) -> Tensor:
    """Where each of `max_pool`'s results first occurs, counted row-major over the pooled axes."""
    lead = x.rank - len(window)
    padded = pad_for(x, window)
    none = dtypes.limits(dtypes.int64)[1]

    def step(so_far: Scalar, i: Position, tap: Position) -> Scalar:
        at = window_position(window, i[lead:], tap)
        element = padded.at(*i[:lead], *at)
        found = element.equals(maxima.at(*i)) | element.differs(element)
        flat: Index = 0
        for n, slide, length in zip(at, window, x.shape[lead:], strict=True):
            found &= (scalar(n - slide.low) >= 0) & (scalar(n - slide.low) < scalar(length))
            flat = flat * length + n - slide.low
        return so_far.minimum(found.select(scalar(flat, dtypes.int64), none))

    return accumulate(filled(maxima.shape, none, dtypes.int64), [s.size for s in window], step)


def average_pool(x: Tensor, window: Window, ceil_mode: bool, count_padding: bool) -> Tensor:
    """What overhangs in ceil mode never counts; the padding proper does if `count_padding`."""
    moved = ceiled(x, window) if ceil_mode else window
    total = sum_pool(x, moved)
    lengths = x.shape[x.rank - len(window) :]
    if count_padding:
        lengths = tuple(n + s.low + s.high for n, s in zip(lengths, window, strict=True))
        moved = [
            replace(m, low=0, high=m.high - s.high) for m, s in zip(moved, window, strict=True)
        ]
    if all(slide.low == 0 and expr.at_most(slide.high, 0) for slide in moved):
        return (total / expr.product(slide.size for slide in moved)).astype(x.dtype)
    return (total / sum_pool(full(lengths, 1, total.dtype), moved)).astype(x.dtype)


def patches(x: Tensor, window: Window) -> Tensor:
    """Every window's elements, as `[*leading axes, *window, *places]`."""
    lead = x.rank - len(window)
    shape = (*x.shape[:lead], *(slide.size for slide in window), *window_counts(x, window))
    padded = pad_for(x, window)
    return compute(
        shape,
        lambda i: padded.at(*i[:lead], *window_position(window, i[x.rank :], i[lead : x.rank])),
    )


def sum_patches(parts: Tensor, window: Window, lengths: Sequence[Index]) -> Tensor:
    """The adjoint of `patches`: an image of `lengths`, with each element added where it lay."""
    lead, places = parts.rank - 2 * len(window), parts.rank - len(window)

    def target(i: Sequence[Scalar]) -> list[Scalar]:
        moves = zip(window, i[lead:places], i[places:], strict=True)
        return [*i[:lead], *(n * s.stride + k * s.dilation - scalar(s.low) for s, k, n in moves)]

    wide = parts.widened()
    image = full((*parts.shape[:lead], *lengths), 0, wide.dtype)
    # A plain `add`, since no more terms meet than a window has elements.
    total = scatter(image, wide, target, add, independent=range(lead), skip_outside=True)
    return total.astype(parts.dtype)
