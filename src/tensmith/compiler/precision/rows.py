"""Quantises a tensor while the model runs, each row to a grid that spans its own range.

A row that holds NaN or an infinity gets NaN as its scale, so all that is computed from it is NaN.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf, nan

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, math
from tensmith.compiler.dialects.idioms import (
    Access,
    cast_to,
    computed,
    empty,
    filled,
    nearest_whole,
    pads_with_zeros,
)
from tensmith.compiler.dialects.quantized import BlockFormat, DequantizeOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.ir import AffineMap, Builder, Operation, Type, Value, expr
from tensmith.compiler.ir.types import f32, i8, i32
from tensmith.compiler.rewriting import permuting

_STEPS = 254  # one is spare, so that no code overflows when the grid moves to have zero on it
_LEAST_SCALE = 2.0**-126
_LONGEST_ROW = 1 << 13
_SIGN = -(2**31)


def quantize_rows(
    builder: Builder,
    shapes: Shapes,
    x: Value,
    axes: Sequence[int],
    signed: bool,
    gains: Value | None,
) -> Value:
    """Gives `x` as it is decoded from bytes. A row is all of `axes`, which come last in memory.

    Any `gains` first multiply it along the last of those.
    """
    order = [*(axis for axis in range(x.shaped.rank) if axis not in axes), *axes]
    rows = _Rows(builder, shapes, len(order) - len(axes), gains)
    whole = permuting.transposed(builder, shapes, x, order)
    unpadded = x.op.operands[0] if x.op and pads_with_zeros(x.op) else x
    same = [*order[: rows.rank], order[-1]]
    only_margins = all(shapes.of(x)[axis] == shapes.of(unpadded)[axis] for axis in same)
    measured = permuting.transposed(builder, shapes, unpadded, order) if only_margins else whole
    grid = rows.grid(measured, _may_be_negative(x.op), signed)
    # Several cores share an image, so its grid is found first. A short row needs only one kernel.
    length = expr.product(shapes.of(x)[axis] for axis in axes)
    if len(axes) > 1 and not expr.at_most(length, _LONGEST_ROW):
        scale, inverse, *offsets = rows.together(grid)
        codes = rows.codes(whole, inverse, offsets, signed)
    else:
        scale, inverse, *offsets = grid
        codes = rows.codes(whole, inverse, offsets, signed)
        codes, scale, *offsets = rows.together([codes, scale, *offsets])
    if signed and not offsets:
        offsets = [filled(builder, arith.constant(builder, -128, i8), ())]

    def spread(parameter: Value) -> Value:
        """With the axes of `x`."""
        kept = order[: parameter.shaped.rank]
        shape = [size if axis in kept else 1 for axis, size in enumerate(shapes.of(x))]
        indexing = AffineMap.select(len(shape), kept)
        return permuting.copy(builder, shapes, parameter, indexing, shape).result

    codes = permuting.transposed(builder, shapes, codes, permuting.inverse(order))
    output = permuting.empty(builder, shapes, shapes.of(x), x)
    format = BlockFormat(signed=signed, offsets=bool(offsets))
    decoded = DequantizeOp([codes, *map(spread, (scale, *offsets))], output, format)
    return cast_to(builder, builder.emit(decoded), x.type)


def cost_to_quantize(x: Value) -> int:
    """An element, in the time of so many f32 products. Each end of a range takes a pass."""
    return 16 if _may_be_negative(x.op) else 8


@dataclass(frozen=True)
class _Rows:
    """Makes tensors whose first `rank` axes count the rows."""

    builder: Builder
    shapes: Shapes
    rank: int
    gains: Value | None

    def grid(self, x: Value, has_signs: bool, signed: bool) -> list[Value]:
        """Each row's scale and its inverse. With `has_signs`, also the code that stands for 0.

        Floats of one sign are ordered as their bits are, with NaN last. Comparing those is quicker.
        """
        if has_signs:
            high = self._most(x, 0, lambda most, bits: most.maximum(bits))
            low = self._most(x, _SIGN, lambda most, bits: most.apply(arith.MaxUIOp, bits))
            ends = [high, low]
        else:
            ends = [self._most(x, 0, lambda most, bits: most.maximum(bits & ~_SIGN))]

        def step(high: Scalar, *low: Scalar) -> Scalar:
            size = high.bitcast(f32) / _STEPS
            size = size - low[0].bitcast(f32) / _STEPS if low else size
            usable = size.equals(0).select(1, size.maximum(_LEAST_SCALE))
            return (size < inf).select(usable, nan)

        def zero_code(low: Scalar, inverse: Scalar) -> Scalar:
            return _byte((-low.bitcast(f32) * inverse).apply(math.CeilOp), signed)

        scale = self._each(step, f32, *ends)
        inverse = self._each(lambda scale: 1 / scale, f32, scale)
        return [scale, inverse, *(self._each(zero_code, i8, low, inverse) for low in ends[1:])]

    def codes(self, x: Value, inverse: Value, offsets: Sequence[Value], signed: bool) -> Value:
        reals = self._amplified(x)

        def code(*elements: Scalar) -> Scalar:
            inverse, *offset = elements[len(reals) :]
            steps = _byte(_product(elements[: len(reals)]) * inverse, signed and not offset)
            return steps + offset[0] if offset else steps

        grid = list(zip([x, inverse, *offsets], self._leading([x, inverse, *offsets]), strict=True))
        output = empty(self.builder, self._sizes(x), i8)
        return computed(self.builder, output, [*reals, *grid[1:]], code)

    def together(self, values: Sequence[Value]) -> list[Value]:
        """Copies that one op makes, so that one kernel computes and stores them all."""
        outputs = [empty(self.builder, self._sizes(x), x.shaped.element) for x in values]
        maps, count = self._leading(values), len(values)
        op = linalg.generic(self.builder, values, outputs, maps * 2, lambda *each: each[:count])
        return op.results

    def _most(self, x: Value, start: int, step: Callable[[Scalar, Scalar], Scalar]) -> Value:
        builder, loops = self.builder, x.shaped.rank
        output = filled(builder, arith.constant(builder, start, i32), self._sizes(x)[: self.rank])

        def body(*elements: Value) -> Value:
            *reals, most = (Scalar(builder, element) for element in elements)
            return step(most, _product(reals).bitcast(i32)).value

        inputs, maps = zip(*self._amplified(x), strict=True)
        maps += (AffineMap.select(loops, range(self.rank)),)
        return linalg.generic(builder, inputs, [output], maps, body, range(self.rank, loops)).result

    def _amplified(self, x: Value) -> list[Access]:
        """The factors of each element. Every pass multiplies them anew, so that none is stored."""
        loops = x.shaped.rank
        gains = [(self.gains, AffineMap.select(loops, [loops - 1]))] if self.gains else []
        return [(x, AffineMap.identity(loops)), *gains]

    def _each(self, formula: Callable[..., Scalar], element: Type, *inputs: Value) -> Value:
        output = empty(self.builder, self._sizes(inputs[0]), element)
        reads = list(zip(inputs, self._leading(inputs), strict=True))
        return computed(self.builder, output, reads, formula)

    def _leading(self, values: Sequence[Value]) -> list[AffineMap]:
        """The first value has an axis for each loop, and the others for the first loops."""
        return [AffineMap.select(values[0].shaped.rank, range(x.shaped.rank)) for x in values]

    def _sizes(self, x: Value) -> list[Mixed]:
        return [self.shapes.mixed(self.builder, size) for size in self.shapes.of(x)]


def _product(factors: Sequence[Scalar]) -> Scalar:
    return reduce(Scalar.__mul__, (factor.to(f32) for factor in factors))


def _byte(real: Scalar, shifted: bool) -> Scalar:
    """The low byte of the nearest whole number; if `shifted`, of that less 128."""
    return (nearest_whole(real) - 128 * shifted).to(i8)


def _may_be_negative(op: Operation | None) -> bool:
    """False after a ReLU, clipped or not, and after views and zero padding of its result."""
    if op and (access.is_view(op) or pads_with_zeros(op)):
        return _may_be_negative(op.operands[0].op)
    if not isinstance(op, linalg.GenericOp) or len(op.results) != 1:
        return True

    def may_be(value: Value) -> bool:
        if (number := arith.constant_number(value)) is not None:
            return number < 0
        if isinstance(value.op, arith.MaximumFOp | arith.MinimumFOp):
            combine = all if isinstance(value.op, arith.MaximumFOp) else any
            # A constant settles a ReLU without a look at the layers before it.
            return combine(map(may_be, sorted(value.op.operands, key=lambda x: x.owner is op.body)))
        is_input = value.owner is op.body and value.index < len(op.inputs)
        return not is_input or _may_be_negative(op.inputs[value.index].op)

    return may_be(op.body.terminator.operands[0])
