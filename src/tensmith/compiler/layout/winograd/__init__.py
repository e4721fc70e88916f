"""Computes 3x3 convolutions with fewer multiplications, by Winograd's minimal filtering.

Patches of the image and the filter are both transformed so that convolving becomes multiplying,
place by place. The sum over channels is then a batch of matmuls, whose result is transformed back.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.dialects.idioms import cast_to
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Operation, Pass, Value, expr
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.layout.winograd import guard, transforms
from tensmith.compiler.layout.winograd.convolutions import Convolution, match_convolution
from tensmith.compiler.layout.winograd.plain_sums import with_plain_sums
from tensmith.compiler.layout.winograd.tiling import Tiling
from tensmith.compiler.layout.winograd.transforms import POINTS
from tensmith.compiler.rewriting import permuting
from tensmith.compiler.targets.cpu import Core
from tensmith.compiler.targets.cpu_names import parse_target

_MARGIN = 1.1  # by which its products must win


@dataclass(frozen=True)
class UseWinograd(Pass, name="use-winograd"):
    target: str = "cpu"

    def run(self, module: Operation) -> None:
        shapes, core = Shapes(module), parse_target(self.target).core
        for op in module.find(linalg.GenericOp):
            convolution = match_convolution(op, shapes)
            tile = _best_tile(convolution, shapes, core) if convolution else 1
            if convolution and tile > 1 and guard.can_guard(convolution.filter):
                op.replace_with([_rewritten(Tiling(convolution, tile, shapes))])
        erase_dead_ops(module)


def speedup(op: linalg.GenericOp, shapes: Shapes, core: Core) -> float:
    """How many times faster the method should make `op`; 1 where it is not used."""
    convolution = match_convolution(op, shapes)
    if not convolution or not guard.can_guard(convolution.filter):
        return 1
    costs = _tile_costs(convolution, shapes, core)
    return costs[1] / min(costs.values()) if costs[1] else 1


def _best_tile(convolution: Convolution, shapes: Shapes, core: Core) -> int:
    costs = _tile_costs(convolution, shapes, core)
    return min(costs, key=costs.__getitem__)


def _tile_costs(convolution: Convolution, shapes: Shapes, core: Core) -> dict[int, float]:
    """A tile of 1 stands for the direct sum."""
    shape = permuting.permuted(shapes.of(convolution.op.result), convolution.result_order)
    batch, height, width = expr.estimate(shape[0], 1), *map(expr.estimate, shape[1:3])
    inputs, outputs = convolution.filter.shape[2:]

    def cost(tile: int) -> float:
        places, tiles = (tile + 2) ** 2, batch * -(-height // tile) * -(-width // tile)
        products = places * inputs * outputs * max(2 * tiles, core.flops_per_streamed_weight)
        transforms = places * tiles * (inputs + outputs) * core.flops_per_transformed_element
        return float(products if tile == 1 else _MARGIN * products + transforms)

    return {tile: cost(tile) for tile in (1, *POINTS)}


def _rewritten(tiling: Tiling) -> Value:
    """Between the two transforms, tensors are by place in a patch (2), tile (3) and channel."""
    builder, convolution, uneven = tiling.builder, tiling.convolution, guard.uneven_tiles(tiling)
    products = with_plain_sums(tiling, _products(tiling, _patches(tiling)), uneven)
    image, order = _image_of(tiling, products, uneven), permuting.inverse(convolution.result_order)
    view = permuting.transposed(builder, tiling.shapes, image, order)
    return cast_to(builder, view, convolution.op.result.type)


def _patches(tiling: Tiling) -> Value:
    convolution, size, side = tiling.convolution, tiling.size, tiling.size + 2
    sides = [count * size + 2 for count in tiling.counts[1:]]
    image = tiling.padded(
        convolution.image, convolution.image_order[1:3], convolution.margins, sides
    )
    (n, i, j, c), to_image = map(dim, range(2, 6)), permuting.inverse(convolution.image_order)
    reads = [
        (image, permuting.permuted((n, i * size + y, j * size + x, c), to_image))
        for y, x in product(range(side), repeat=2)
    ]

    def transformed(*patch: Scalar) -> Scalar:
        return _both_ways(tiling, transforms.transform_patch, patch, (0, 1))

    patches = tiling.empty((side, side, *tiling.counts, convolution.filter.shape[2]))
    return _unrolled(tiling.computed(patches, reads, transformed), (side, side, 1, 1, 1, 1))


def _products(tiling: Tiling, patches: Value) -> Value:
    filter = transforms.transform_filter(tiling.convolution.filter, POINTS[tiling.size])
    weights, side = tiling.builder.emit(arith.ConstantOp(filter)), tiling.size + 2
    y, x, n, i, j, c, k = map(dim, range(7))
    reads = [(patches, (y, x, n, i, j, k)), (weights, (y, x, k, c))]
    return tiling.summed((side, side, *tiling.counts, tiling.shape[3]), reads, Scalar.__mul__)


def _image_of(tiling: Tiling, products: Value, uneven: Value) -> Value:
    size, (n, h, w, c) = tiling.size, map(dim, range(4))
    tile = n, h // size, w // size
    reads = [(products, (y, x, *tile, c)) for y, x in product(range(size + 2), repeat=2)]

    def output(*elements: Scalar) -> Scalar:
        *patch, is_uneven = elements
        plain = _both_ways(tiling, lambda values, _: values[:size], patch, (1, 2))
        return is_uneven.select(plain, _both_ways(tiling, transforms.transform_back, patch, (1, 2)))

    op = tiling.computed(tiling.empty(tiling.shape), [*reads, (uneven, tile)], output)
    return _unrolled(op, (1, size, size, 1))


def _both_ways(
    tiling: Tiling,
    transform: Callable[[Sequence[Scalar], Sequence[float]], Sequence[Scalar]],
    patch: Sequence[Scalar],
    loops: tuple[int, int],
) -> Scalar:
    """Transforms a patch's columns and then its rows, and takes the place that `loops` count."""
    builder, points, side = tiling.builder, POINTS[tiling.size], tiling.size + 2
    y, x = (Scalar(builder, builder.emit(linalg.IndexOp(loop))) for loop in loops)
    row = [_pick(y, transform(patch[column::side], points)) for column in range(side)]
    return _pick(x, transform(row, points))


def _unrolled(op: linalg.GenericOp, neighbours: tuple[int, ...]) -> Value:
    op.unrolled = neighbours
    return op.result


def _pick(position: Scalar, choices: Sequence[Scalar]) -> Scalar:
    """A kernel unrolls the loop that `position` counts, and so no choice is left for run time."""
    place = position.apply(arith.RemUIOp, len(choices))
    numbered = enumerate(choices[1:], 1)
    return reduce(
        lambda rest, pair: place.equals(pair[0]).select(pair[1], rest), numbered, choices[0]
    )
