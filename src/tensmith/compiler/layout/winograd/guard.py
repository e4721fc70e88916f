"""Keeps each output a function of its own window, to rounding.

The transforms spread the rounding error of a patch's largest pixels over its whole tile. That is
harmless while the tile's windows hold pixels of like size. Any other tile is *uneven*, as is one
with an infinity or a NaN, and is computed again as a plain sum.
"""

from functools import reduce
from itertools import product

import numpy as np

from tensmith.compiler.dialects import arith, math, memref, scf, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import DenseElements, Index, Value, types
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.layout.winograd.tiling import Tiling
from tensmith.compiler.rewriting import permuting

_WIDEST_RATIO = 16  # of the norms of two windows in an even tile
# Squares must not vanish, but must overflow long before a transform would.
_GAIN, _LEAST_GAIN = 2.0**16, 2.0**-32
_NO_WINDOW = -1


def uneven_tiles(tiling: Tiling) -> Value:
    size, (n, i, j) = tiling.size, map(dim, range(3))
    sides = [count * size for count in tiling.counts[1:]]
    energies = tiling.padded(_window_energies(tiling), (1, 2), (0, 0), sides, _NO_WINDOW)
    places = product(range(size), repeat=2)
    reads = [(energies, (n, i * size + y, j * size + x)) for y, x in places]

    def is_uneven(*windows: Scalar) -> Scalar:
        most = reduce(Scalar.maximum, windows)
        least = reduce(
            Scalar.minimum, (each.equals(_NO_WINDOW).select(most, each) for each in windows)
        )
        return ~((most / _WIDEST_RATIO**2 <= least) & (most < np.inf))

    return tiling.computed(tiling.empty(tiling.counts, types.i1), reads, is_uneven).result


def _window_energies(tiling: Tiling) -> Value:
    """Each window's sum of squares, in which a channel counts as much as its weights do."""
    convolution, (n, y, x, c) = tiling.convolution, map(dim, range(4))
    weights = np.maximum(_GAIN * np.abs(convolution.filter).max((0, 1, 3)), _LEAST_GAIN)
    gains = tiling.builder.emit(arith.ConstantOp(DenseElements(weights)))
    pixel = permuting.permuted((n, y, x, c), permuting.inverse(convolution.image_order))
    shape = permuting.permuted(tiling.shapes.of(convolution.image), convolution.image_order)
    reads = [(convolution.image, pixel), (gains, (c,))]
    pixels = tiling.summed(shape[:3], reads, lambda value, gain: _square(value * gain))

    # With one more row and column, no tap is read at a bare loop, which would set its extent.
    margins, sides = [m + 1 for m in convolution.margins], [side + 3 for side in tiling.shape[1:3]]
    pixels = tiling.padded(pixels, (1, 2), margins, sides)
    taps = [(pixels, (n, y + dy, x + dx)) for dy, dx in product((1, 2, 3), repeat=2)]
    windows = tiling.empty(tiling.shape[:3])
    return tiling.computed(windows, taps, lambda *each: reduce(Scalar.__add__, each)).result


def _square(x: Scalar) -> Scalar:
    return x * x


def with_plain_sums(tiling: Tiling, products: Value, uneven: Value) -> Value:
    """Overwrites the first places of each uneven tile's products with its outputs."""
    builder, convolution = tiling.builder, tiling.convolution
    weights = DenseElements(np.ascontiguousarray(convolution.filter))
    inputs = [uneven, convolution.image, builder.emit(arith.ConstantOp(weights))]
    grid = [tiling.shapes.emit(builder, size) for size in (*tiling.counts, tiling.shape[3])]
    code = _PlainSums(tiling)
    op = builder.insert(tsm.ProcedureOp(grid, inputs, [products]))
    with builder.inside(op.body):
        code.emit(op)
        builder.insert(tsm.YieldOp(()))
    return op.result


class _PlainSums:
    """The body of the procedure, for one output channel of one tile."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling, self.builder, convolution = tiling, tiling.builder, tiling.convolution
        shape = permuting.permuted(tiling.shapes.of(convolution.image), convolution.image_order)
        self.height, self.width, self.channels = map(self._number, shape[1:])
        self.top, self.left = map(self._number, convolution.margins)

    def emit(self, op: tsm.ProcedureOp) -> None:
        builder, size = self.builder, self.tiling.size
        (n, i, j, output), (uneven, image, weights, products) = op.point, op.buffers
        is_uneven = builder.emit(memref.LoadOp(uneven, [n, i, j]))
        with builder.inside(builder.insert(scf.IfOp(is_uneven, has_else=False)).body):
            places = self._loop(self._number(0), self._number(size * size))
            with builder.inside(places.body):
                place = Scalar(builder, places.induction)
                y, x = place / size, place.remainder(size)
                top = Scalar(builder, i) * size + y - self.top
                left = Scalar(builder, j) * size + x - self.left
                total = self._window_sum(image, weights, n, top, left, output)
                builder.insert(memref.StoreOp(total, products, [y.value, x.value, *op.point]))
                builder.insert(scf.YieldOp())
            builder.insert(scf.YieldOp())

    def _window_sum(
        self, image: Value, weights: Value, n: Value, top: Scalar, left: Scalar, output: Value
    ) -> Value:
        """Taps that fall into the padding are left out."""
        builder, to_image = self.builder, permuting.inverse(self.tiling.convolution.image_order)
        ranges = [
            ((-top).maximum(0), (self.height - top).minimum(3)),
            ((-left).maximum(0), (self.width - left).minimum(3)),
            (self._number(0), self.channels),
        ]

        def add_terms(total: Value, tap: list[Value]) -> Value:
            if len(tap) == len(ranges):
                dy, dx, channel = (Scalar(builder, index) for index in tap)
                pixel = n, (top + dy).value, (left + dx).value, channel.value
                value = builder.emit(memref.LoadOp(image, permuting.permuted(pixel, to_image)))
                weight = builder.emit(memref.LoadOp(weights, [*tap, output]))
                return builder.emit(math.FmaOp(value, weight, total))
            loop = self._loop(*ranges[len(tap)], total)
            with builder.inside(loop.body) as (index, so_far):
                builder.insert(scf.YieldOp([add_terms(so_far, [*tap, index])]))
            return loop.result

        return add_terms(arith.constant(builder, 0, types.f32), [])

    def _loop(self, start: Scalar, stop: Scalar, *carried: Value) -> scf.ForOp:
        step = self._number(1).value
        return self.builder.insert(scf.ForOp(start.value, stop.value, step, carried))

    def _number(self, size: Index) -> Scalar:
        return Scalar(self.builder, self.tiling.shapes.emit(self.builder, size))
