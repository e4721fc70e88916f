"""Computes the tiles that the guard rejects as any convolution would: window by window."""

from tensmith.compiler.dialects import arith, math, memref, scf, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import DenseElements, Index, Value, types
from tensmith.compiler.layout.winograd.tiling import Tiling
from tensmith.compiler.rewriting import permuting

_AT_ONCE = 2  # neighbouring outputs, which share their weights


def with_plain_sums(tiling: Tiling, products: Value, uneven: Value) -> Value:
    """Overwrites the first places of each uneven tile's products with its outputs."""
    builder, convolution = tiling.builder, tiling.convolution
    weights = DenseElements(convolution.filter)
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
            places = self._loop(self._number(0), self._number(size * size // _AT_ONCE))
            with builder.inside(places.body):
                place = Scalar(builder, places.induction) * _AT_ONCE
                y, x = place / size, place.remainder(size)
                top = Scalar(builder, i) * size + y - self.top
                left = Scalar(builder, j) * size + x - self.left
                totals = self._window_sums(image, weights, n, top, left, output)
                for k, total in enumerate(totals):
                    position = [y.value, (x + k).value, *op.point]
                    builder.insert(memref.StoreOp(total, products, position))
                builder.insert(scf.YieldOp())
            builder.insert(scf.YieldOp())

    def _window_sums(
        self, image: Value, weights: Value, n: Value, top: Scalar, left: Scalar, output: Value
    ) -> list[Value]:
        builder, to_image = self.builder, permuting.inverse(self.tiling.convolution.image_order)
        rows = (-top).maximum(0), (self.height - top).minimum(self.width.minimum(1) * 3)
        ranges = [rows, (self._number(0), self._number(3)), (self._number(0), self.channels)]

        def pixel(y: Scalar, x: Scalar, channel: Value) -> Value:
            nearest = x.maximum(0).minimum(self.width - 1)
            position = permuting.permuted((n, y.value, nearest.value, channel), to_image)
            value = Scalar(builder, builder.emit(memref.LoadOp(image, position)))
            return nearest.equals(x).select(value, 0).value

        def add_terms(totals: list[Value], tap: list[Value]) -> list[Value]:
            if len(tap) < len(ranges):
                loop = self._loop(*ranges[len(tap)], *totals)
                with builder.inside(loop.body) as (index, *so_far):
                    builder.insert(scf.YieldOp(add_terms(so_far, [*tap, index])))
                return loop.results
            y, x = top + Scalar(builder, tap[0]), left + Scalar(builder, tap[1])
            weight = builder.emit(memref.LoadOp(weights, [*tap, output]))
            terms = ((pixel(y, x + k, tap[2]), weight, total) for k, total in enumerate(totals))
            return [builder.emit(math.FmaOp(*term)) for term in terms]

        return add_terms([arith.constant(builder, 0, types.f32)] * _AT_ONCE, [])

    def _loop(self, start: Scalar, stop: Scalar, *carried: Value) -> scf.ForOp:
        step = self._number(1).value
        return self.builder.insert(scf.ForOp(start.value, stop.value, step, carried))

    def _number(self, size: Index) -> Scalar:
        return Scalar(self.builder, self.tiling.shapes.emit(self.builder, size))
