"""Keeps each output a function of its own window, to rounding.

The transforms spread the rounding error of a patch's largest pixels over its whole tile. That is
harmless while the tile's windows hold pixels of like size. Any other tile is *uneven*, as is one
with an infinity or a NaN, and is computed again as a plain sum.
"""

from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.dialects import arith
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import DenseElements, Value, types
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.layout.winograd.tiling import Tiling
from tensmith.compiler.rewriting import permuting

_WIDEST_RATIO = 16  # of the norms of two windows in an even tile
_NO_WINDOW = -1
# Squares must not vanish, but must overflow long before a transform would.
_GAIN, _LEAST_GAIN = 2.0**16, 2.0**-32
_SLACK = 64  # by which a filter may weigh a channel less than others do, unremarked
_LEAST_CERTAIN_SHARE = 1 / 8


def can_guard(filter: NDArray[Any]) -> bool:
    """Not where zeros promise that pixels have no effect, or one sign that a sum has that sign."""
    is_live = (filter != 0).any((0, 1, 2))
    has_both_signs = (filter > 0).any((0, 1, 2)) & (filter < 0).any((0, 1, 2))
    if not (
        np.any(is_live) and np.array_equal(has_both_signs, is_live) and np.isfinite(filter).all()
    ):
        return False
    most, least = np.square(_gains(filter), dtype=np.float64).sum(1)
    return bool(least >= _LEAST_CERTAIN_SHARE * most)


def _gains(filter: NDArray[Any]) -> NDArray[Any]:
    """For each channel, how much it can disturb an output, and how much it surely adds to each."""
    live = filter.compress((filter != 0).any((0, 1, 2)), -1)
    sizes = np.abs(live).max((0, 1))
    shares = sizes / sizes.max(0)
    most = shares.max(1)
    least = np.minimum(most, _SLACK * shares.min(1)) * (live != 0).all((0, 1, 3))
    scale = _GAIN * max(1, float(sizes.max()))
    return np.array([np.maximum(most * scale, _LEAST_GAIN), least * scale], np.float32)


def uneven_tiles(tiling: Tiling) -> Value:
    size, (n, i, j) = tiling.size, map(dim, range(3))
    sides = [count * size for count in tiling.counts[1:]]
    energies = tiling.padded(_window_energies(tiling), (2, 3), (0, 0), sides, _NO_WINDOW)
    places = product(range(2), range(size), range(size))
    reads = [(energies, (kind, n, i * size + y, j * size + x)) for kind, y, x in places]

    def is_uneven(*windows: Scalar) -> Scalar:
        most = reduce(Scalar.maximum, windows[: size * size])
        certain = (each.equals(_NO_WINDOW).select(most, each) for each in windows[size * size :])
        return ~((most / _WIDEST_RATIO**2 <= reduce(Scalar.minimum, certain)) & (most < np.inf))

    return tiling.computed(tiling.empty(tiling.counts, types.i1), reads, is_uneven).result


def _window_energies(tiling: Tiling) -> Value:
    """Each window's sum of squares, under each of the two kinds of gain."""
    convolution, (kind, n, y, x, c) = tiling.convolution, map(dim, range(5))
    gains = tiling.builder.emit(arith.ConstantOp(DenseElements(_gains(convolution.filter))))
    pixel = permuting.permuted((n, y, x, c), permuting.inverse(convolution.image_order))
    shape = permuting.permuted(tiling.shapes.of(convolution.image), convolution.image_order)
    reads = [(convolution.image, pixel), (gains, (kind, c))]
    pixels = tiling.summed((2, *shape[:3]), reads, lambda value, gain: _square(value * gain))

    # With one more row and column, no tap is read at a bare loop, which would set its extent.
    margins, sides = [m + 1 for m in convolution.margins], [side + 3 for side in tiling.shape[1:3]]
    pixels = tiling.padded(pixels, (2, 3), margins, sides)
    taps = [(pixels, (kind, n, y + dy, x + dx)) for dy, dx in product((1, 2, 3), repeat=2)]
    windows = tiling.empty((2, *tiling.shape[:3]))
    return tiling.computed(windows, taps, lambda *each: reduce(Scalar.__add__, each)).result


def _square(x: Scalar) -> Scalar:
    return x * x
