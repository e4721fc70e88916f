"""Reductions, windows, sorting and the other ops whose regions work on single elements."""

from collections.abc import Sequence
from itertools import takewhile

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.stablehlo.base import Axes
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import bits, dtypes, folds, sizes
from tensmith.compiler.frontends.builder.nests import dtype_of
from tensmith.compiler.frontends.builder.procedures import Point
from tensmith.compiler.frontends.stablehlo.code import Code
from tensmith.compiler.frontends.stablehlo.registry import rule
from tensmith.compiler.frontends.stablehlo.rules.shapes import checked_axes, constant
from tensmith.compiler.ir import DenseElements, Index
from tensmith.errors import CompileError

_MAX_RANK = 64


def pairs_in(padding: tb.Tensor | DenseElements | None) -> list[tuple[Index, Index]]:
    if padding is None:
        return []
    if isinstance(padding, DenseElements):
        padding = constant(value=padding)
    if padding.shape[1:] != (2,) or not sizes.at_most(padding.shape[0], _MAX_RANK):
        raise CompileError(f"padding needs two widths for each axis, but is {padding}")
    widths = padding.integers()
    return list(zip(widths[::2], widths[1::2], strict=True))


def window_of(
    shape: Sequence[Index],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    padding: Sequence[tuple[Index, Index]] = (),
) -> list[tb.Slide]:
    """A list that is empty has its default on every axis."""
    if any(len(entries) not in (0, len(shape)) for entries in (strides, dilations, padding)):
        raise CompileError(f"its strides, dilations and padding must have {len(shape)} entries")
    ones, none = [1] * len(shape), [(0, 0)] * len(shape)
    axes = zip(shape, strides or ones, dilations or ones, padding or none, strict=True)
    return [tb.Slide(size, stride, dilation, *widths) for size, stride, dilation, widths in axes]


def _common_shape(xs: Sequence[tb.Tensor]) -> tb.Shape:
    return sizes.common_shape((x.shape for x in xs), "the inputs' sizes")


class _Fold:
    """The operands and the code of a reduction. A plain sum of narrow floats is done in f32."""

    def __init__(self, operands: Sequence[tb.Tensor], code: Code) -> None:
        self.code, self.operator = code, code.operator
        count = len(operands) // 2
        self.xs, starts = operands[:count], operands[count:]
        self.shape = _common_shape(self.xs)
        if len(code.result_types) != count or len(starts) != count or any(x.rank for x in starts):
            raise CompileError("it needs a scalar to start from and a result for each input")
        self.starts = self.finished(starts)
        if self.operator:
            self.starts = [x.widened() for x in self.starts]

    def combine(self, *elements: Scalar) -> list[Scalar]:
        if self.operator:
            return [self.operator(*elements)]
        results = zip(self.code(*elements), elements, strict=False)
        return [tb.convert(new, dtype_of(old)) for new, old in results]

    def finished(self, xs: Sequence[tb.Tensor]) -> list[tb.Tensor]:
        return [x.astype(dtype) for x, dtype in zip(xs, self.code.result_types, strict=True)]


@rule("stablehlo.reduce")
def reduce_(*operands: tb.Tensor, dimensions: Axes, regions: list[Code]) -> list[tb.Tensor]:
    fold = _Fold(operands, *regions)
    axes = sorted(checked_axes(dimensions, len(fold.shape)))
    return fold.finished(folds.fold(fold.xs, fold.starts, axes, fold.combine))


@rule("stablehlo.reduce_window")
def reduce_window(
    *operands: tb.Tensor,
    window_dimensions: Axes,
    window_strides: Axes,
    base_dilations: Axes,
    window_dilations: Axes,
    padding: DenseElements | None,
    regions: list[Code],
) -> list[tb.Tensor]:
    window = window_of(window_dimensions, window_strides, window_dilations, pairs_in(padding))
    return _reduce_window(_Fold(operands, *regions), window, base_dilations)


@rule("@stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(*operands: tb.Tensor, regions: list[Code]) -> list[tb.Tensor]:
    *folded, shape, strides, gaps, dilations, padding = operands
    window = window_of(shape.integers(), _fixed(strides), _fixed(dilations), pairs_in(padding))
    return _reduce_window(_Fold(folded, *regions), window, _fixed(gaps))


def _fixed(numbers: tb.Tensor) -> Axes:
    if numbers.constant is None:
        raise CompileError("its strides and dilations must be constants")
    return tuple(numbers.constant.tolist())


def _reduce_window(fold: _Fold, window: tb.Window, base_dilations: Axes) -> list[tb.Tensor]:
    if len(window) != len(fold.shape):
        raise CompileError(f"a window of {len(window)} axes does not fit {fold.xs[0]}")
    gaps = [slide.stride for slide in window_of([1] * len(window), base_dilations)]
    xs = [tb.dilate(x, gaps, s.astype(x.dtype)) for x, s in zip(fold.xs, fold.starts, strict=True)]
    running, start = _as_running(xs[0], window), fold.starts[0]
    if running is None or len(xs) > 1 or start.constant is None:
        return fold.finished(folds.fold_windows(xs, fold.starts, window, fold.combine))
    axis, backward = running
    [x], first = fold.finished(xs), start.constant.item()
    combine = Scalar.__add__ if fold.code.is_float_sum else lambda a, b: fold.combine(a, b)[0]
    return [tb.cumulative(x, axis, combine, first, reverse=backward)]


def _as_running(x: tb.Tensor, window: tb.Window) -> tuple[int, bool] | None:
    """JAX spells `cumsum` with a window as long as the axis. Gives that axis, and if reversed."""
    wide = [axis for axis, slide in enumerate(window) if slide != tb.Slide(1)]
    if len(wide) != 1 or not sizes.known_equal(size := window[wide[0]].size, x.shape[wide[0]]):
        return None
    forms = tb.Slide(size, low=size - 1), tb.Slide(size, high=size - 1)
    return (wide[0], window[wide[0]] == forms[1]) if window[wide[0]] in forms else None


@rule("stablehlo.select_and_scatter")
def select_and_scatter(
    x: tb.Tensor,
    source: tb.Tensor,
    start: tb.Tensor,
    *,
    window_dimensions: Axes,
    window_strides: Axes,
    padding: DenseElements | None,
    regions: list[Code],
) -> tb.Tensor:
    select, combine = regions
    [dtype] = combine.result_types
    window = window_of(window_dimensions or [1] * x.rank, window_strides, (), pairs_in(padding))
    chosen = folds.select_in_windows(x, window, select.holds)
    sizes.same_shape(chosen.shape, source.shape, "the numbers of windows and the source's sizes")
    leading_axes = takewhile(lambda axis: window[axis].size == 1, range(len(window)))
    scattered = tb.scatter(
        tb.full([x.size], start.astype(dtype), dtype),
        source.astype(dtype),
        lambda i: [chosen.at(*i)],
        lambda old, new: combine(old, new)[0],
        independent=list(leading_axes),
        skip_outside=True,
    )
    return tb.regroup(scattered, x.shape)


@rule("stablehlo.map")
def map_(*xs: tb.Tensor, regions: list[Code]) -> list[tb.Tensor]:
    return tb.compute_many(_common_shape(xs), lambda i: regions[0](*(x.at(*i) for x in xs)))


@rule("stablehlo.sort")
def sort(*xs: tb.Tensor, dimension: int, regions: list[Code]) -> list[tb.Tensor]:
    shape, axis = _common_shape(xs), xs[0].axis(dimension)

    def precedes(a: Point, b: Point) -> Scalar:
        return regions[0].holds(*(x.at(*place) for x in xs for place in (a, b)))

    positions = tb.ranking(shape, axis, shape[axis], precedes)
    return [tb.take_along_axis(x, positions, axis) for x in xs]


@rule("chlo.top_k")
def top_k(x: tb.Tensor, *, k: Index) -> list[tb.Tensor]:
    keys = tb.elementwise(bits.total_order, x) if x.is_float else x
    positions = tb.argsort(keys, -1, descending=True, count=k)
    return [tb.take_along_axis(x, positions, -1), positions.astype(dtypes.int32)]


@rule("@stablehlo.dynamic_top_k")
def dynamic_top_k(x: tb.Tensor, k: tb.Tensor) -> list[tb.Tensor]:
    return top_k(x, k=k.integer())
