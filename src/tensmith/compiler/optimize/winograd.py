"""Computes 3x3 convolutions with fewer multiplications, by Winograd's minimal filtering.

Patches of the image and the filter are both transformed so that convolving becomes multiplying,
place by place. The sum over channels is then a batch of matmuls, whose result is transformed back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.dialects import arith, linalg, math, tensor
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import (
    AffineMap,
    Builder,
    DenseArray,
    DenseElements,
    Index,
    Operation,
    Pass,
    Value,
    expr,
    types,
)
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.optimize import access, permuting
from tensmith.compiler.optimize.contraction import match_contraction
from tensmith.compiler.optimize.idioms import cast_to
from tensmith.compiler.optimize.shapes import Shapes

# For each size of output tile, the points p at which, with -p, 0 and infinity, polynomials are
# evaluated. These lose about a third as much accuracy as the customary 1 and 2.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}

# In the time of one FLOP.
_STREAMED_WEIGHT_COST = 32
_TRANSFORMED_ELEMENT_COST = 90


@dataclass(frozen=True)
class _Convolution:
    """The orders list the axes for batch, height, width and channel."""

    op: linalg.GenericOp
    image: Value
    image_order: tuple[int, ...]
    result_order: tuple[int, ...]
    filter: NDArray[Any]
    """By height, width, input channel and output channel."""


@dataclass(frozen=True)
class UseWinograd(Pass, name="use-winograd"):
    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        for op in module.find(linalg.GenericOp):
            convolution = _match(op, shapes)
            if convolution and (tile := _best_tile(convolution, shapes)) > 1:
                op.replace_with([_Rewriter(convolution, tile, shapes).result()])
        erase_dead_ops(module)


def _match(op: linalg.GenericOp, shapes: Shapes) -> _Convolution | None:
    found = match_contraction(op, shapes)
    if found is None or found.batch or len(found.rows) != 3 or len(found.depth) != 3:
        return None
    weights, start = arith.constant_elements(found.right.value), op.outputs[0].op
    starts_at_zero = (
        isinstance(start, linalg.FillOp) and arith.constant_number(start.inputs[0]) == 0
    )
    if (
        weights is None
        or not starts_at_zero
        or {v.shaped.element for v in op.operands} != {types.f32}
    ):
        return None
    reads, filter_loops = op.maps[found.left.index].results, op.maps[found.right.index].positions
    windows = [
        pair for pair in product(found.rows, found.depth) if dim(pair[0]) + dim(pair[1]) in reads
    ]
    if len(reads) != 4 or len(windows) != 2 or any(found.extents[tap] != 3 for _, tap in windows):
        return None
    (height, tap_y), (width, tap_x) = windows
    batch, channel = {*found.rows} - {height, width}, {*found.depth} - {tap_y, tap_x}
    if len(batch) != 1 or len(channel) != 1:
        return None
    taps = (tap_y, tap_x, *channel, found.column)
    inner = [dim(height) + dim(tap_y), dim(width) + dim(tap_x), dim(*channel)]
    if sorted(filter_loops, key=str) != sorted(taps, key=str) or inner[2] not in reads:
        return None
    image_order = [reads.index(read) for read in inner]
    [batch_axis] = set(range(4)) - set(image_order)
    is_one_image = reads[batch_axis] == 0 and found.extents[min(batch)] == 1
    if reads[batch_axis] != dim(*batch) and not is_one_image:
        return None
    result_order = map(op.maps[-1].positions.index, (*batch, height, width, found.column))
    filter = weights.array.transpose([filter_loops.index(loop) for loop in taps])
    return _Convolution(op, found.left.value, (batch_axis, *image_order), (*result_order,), filter)


def _best_tile(convolution: _Convolution, shapes: Shapes) -> int:
    """A tile of 1 stands for the direct sum."""
    shape = permuting.permuted(shapes.of(convolution.op.result), convolution.result_order)
    batch, height, width = expr.estimate(shape[0], 1), *map(expr.estimate, shape[1:3])
    inputs, outputs = convolution.filter.shape[2:]

    def cost(tile: int) -> float:
        places, tiles = (tile + 2) ** 2, batch * -(-height // tile) * -(-width // tile)
        products = places * inputs * outputs * max(2 * tiles, _STREAMED_WEIGHT_COST)
        transforms = places * tiles * (inputs + outputs) * _TRANSFORMED_ELEMENT_COST
        return float(products if tile == 1 else 1.1 * products + transforms)

    return min((1, *_POINTS), key=cost)


class _Rewriter:
    """Between the two transforms, tensors are by place in a patch (2), tile (3) and channel."""

    def __init__(self, convolution: _Convolution, tile: int, shapes: Shapes) -> None:
        self._convolution, self._shapes = convolution, shapes
        self._builder = Builder.before(convolution.op)
        self._tile, self._side, self._points = tile, tile + 2, _POINTS[tile]
        self._places = list(product(range(self._side), repeat=2))
        self._shape = permuting.permuted(shapes.of(convolution.op.result), convolution.result_order)
        batch, height, width, _ = self._shape
        self._tiles = (batch, expr.ceildiv(height, tile), expr.ceildiv(width, tile))

    def result(self) -> Value:
        image = self._image_of(self._products(self._patches()))
        order = permuting.inverse(self._convolution.result_order)
        view = permuting.transposed(self._builder, self._shapes, image, order)
        return cast_to(self._builder, view, self._convolution.op.result.type)

    def _patches(self) -> Value:
        convolution, tile, side = self._convolution, self._tile, self._side
        sides = [count * tile + 2 for count in self._tiles[1:]]
        n, i, j, c = map(dim, range(2, 6))
        reads = [(n, i * tile + a, j * tile + b, c) for a, b in self._places]
        to_image = permuting.inverse(convolution.image_order)
        return self._transformed(
            _padded(self._builder, convolution, sides, self._shapes),
            [permuting.permuted(read, to_image) for read in reads],
            (side, side, *self._tiles, convolution.filter.shape[2]),
            (side, side, 1, 1, 1, 1),
            lambda values: _transform_patch(values, self._points),
        )

    def _products(self, patches: Value) -> Value:
        builder, filter = self._builder, self._convolution.filter
        weights = builder.emit(arith.ConstantOp(_transform_filter(filter, self._points)))
        shape = (self._side, self._side, *self._tiles, self._shape[-1])
        sums = permuting.empty(builder, self._shapes, shape, patches)
        zeros = builder.emit(linalg.FillOp(arith.constant(builder, 0, types.f32), sums))
        y, x, n, i, j, c, k = map(dim, range(7))
        reads = (y, x, n, i, j, k), (y, x, k, c), (y, x, n, i, j, c)

        def body(a: Value, b: Value, total: Value) -> Value:
            return (Scalar(builder, total) + Scalar(builder, a) * Scalar(builder, b)).value

        maps = [AffineMap(7, read) for read in reads]
        return linalg.generic(builder, [patches, weights], [zeros], maps, body, [6]).result

    def _image_of(self, products: Value) -> Value:
        tile, (n, h, w, c) = self._tile, map(dim, range(4))
        return self._transformed(
            products,
            [(a, b, n, h // tile, w // tile, c) for a, b in self._places],
            self._shape,
            (1, tile, tile, 1),
            lambda values: _transform_back(values, self._points),
        )

    def _transformed(
        self,
        source: Value,
        reads: list[tuple[Index, ...]],
        shape: Sequence[Index],
        unrolled: Sequence[int],
        along_axis: Callable[[Sequence[Scalar]], list[Scalar]],
    ) -> Value:
        """Reads a patch of `source`, and transforms its columns and then its rows."""
        builder, side = self._builder, self._side
        axes = [axis for axis, size in enumerate(unrolled) if size > 1]

        def body(*elements: Value) -> Value:
            patch = [Scalar(builder, element) for element in elements[:-1]]
            y, x = (Scalar(builder, builder.emit(linalg.IndexOp(axis))) for axis in axes)
            row = [_pick(y, along_axis(patch[column::side])) for column in range(side)]
            return _pick(x, along_axis(row)).value

        maps = [*(AffineMap(len(shape), read) for read in reads), AffineMap.identity(len(shape))]
        output = permuting.empty(builder, self._shapes, shape, source)
        op = linalg.generic(builder, [source] * len(reads), [output], maps, body)
        op.attributes[access.UNROLLED] = DenseArray(tuple(unrolled))
        return op.result


def _padded(
    builder: Builder, convolution: _Convolution, sides: list[Index], shapes: Shapes
) -> Value:
    """The image, grown with zeros to a whole number of tiles."""
    source, shape = convolution.image, list(shapes.of(convolution.image))
    low: list[Index] = [0] * 4
    if isinstance(pad := source.op, tensor.PadOp) and arith.constant_number(pad.fill) == 0:
        source, low = pad.source, [shapes.index(size) for size in pad.low]
    for axis, size in zip(convolution.image_order[1:3], sides, strict=True):
        shape[axis] = expr.maximum(size, shape[axis])
    high = [
        new - old - before for new, old, before in zip(shape, shapes.of(source), low, strict=True)
    ]
    ahead, behind = ([shapes.mixed(builder, size) for size in sizes] for sizes in (low, high))
    zero = arith.constant(builder, 0, types.f32)
    padded = types.tensor_type(shape, types.f32)
    return builder.emit(tensor.PadOp(source, ahead, behind, zero, padded))


def _pick(position: Scalar, choices: Sequence[Scalar]) -> Scalar:
    """A kernel unrolls the loop that `position` counts, and so no choice is left for run time."""
    place = position.apply(arith.RemUIOp, len(choices))
    numbered = enumerate(choices[1:], 1)
    return reduce(
        lambda rest, pair: place.equals(pair[0]).select(pair[1], rest), numbered, choices[0]
    )


def _weighted(coefficients: Sequence[float], values: Sequence[Scalar]) -> Scalar:
    terms = [(float(c), value) for c, value in zip(coefficients, values, strict=False) if c]
    (c, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if c == 1 else total * c
    for c, value in others:
        total = total + value if c == 1 else value.apply(math.FmaOp, c, total)
    return total


def _transform_patch(values: Sequence[Scalar], points: Sequence[float]) -> list[Scalar]:
    """Each output's weights are the polynomial that vanishes at all the other finite points."""

    def vanishing(at: Sequence[float]) -> list[float]:  # at each p and -p; by even powers
        return list(np.atleast_1d(np.poly([p * p for p in at]))[::-1])

    outputs = [_weighted(vanishing(points), values[0::2])]
    for p in points:
        others = vanishing([q for q in points if q != p])
        even, odd = _weighted(others, values[2::2]), _weighted(others, values[1::2])
        outputs += [_weighted([1, sign * p], [even, odd]) for sign in (1, -1)]
    return [*outputs, _weighted(vanishing(points), values[1::2])]


def _transform_back(values: Sequence[Scalar], points: Sequence[float]) -> list[Scalar]:
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    outputs = [_weighted([p**n for p in points], halves[n % 2]) for n in range(len(values) - 2)]
    return [outputs[0] + values[0], *outputs[1:-1], outputs[-1] + values[-1]]


def _transform_filter(filter: NDArray[Any], points: Sequence[float]) -> DenseElements:
    finite = [0.0, *(sign * p for p in points for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / np.prod([p - q for q in finite if q != p]) for p in finite]
    matrix = np.array([*rows, [0, 0, 1]])
    transformed = np.kron(matrix, matrix) @ filter.reshape(9, -1).astype(np.float64)
    shape = len(matrix), len(matrix), *filter.shape[2:]
    return DenseElements(transformed.astype(np.float32).reshape(shape))
