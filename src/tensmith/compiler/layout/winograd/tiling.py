"""A convolution's result cut into tiles, and the ops that all steps of the rewrite need."""

from collections.abc import Callable, Sequence

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, idioms, linalg, tensor
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import AffineMap, Builder, Index, Type, Value, expr, types
from tensmith.compiler.layout.winograd.convolutions import Convolution
from tensmith.compiler.rewriting import permuting


class Tiling:
    """A tile of `size` by `size` outputs needs a patch of the image that is two pixels wider."""

    def __init__(self, convolution: Convolution, size: int, shapes: Shapes) -> None:
        self.convolution, self.size, self.shapes = convolution, size, shapes
        self.builder = Builder.before(convolution.op)
        self.shape = permuting.permuted(shapes.of(convolution.op.result), convolution.result_order)
        """Of the result: batch, height, width and channel."""
        batch, height, width, _ = self.shape
        self.counts = (batch, expr.ceildiv(height, size), expr.ceildiv(width, size))

    def empty(self, shape: Sequence[Index], element: Type = types.f32) -> Value:
        sizes = [self.shapes.mixed(self.builder, size) for size in shape]
        return self.builder.emit(tensor.EmptyOp(sizes, element))

    def computed(
        self,
        output: Value,
        reads: Sequence[tuple[Value, Sequence[Index]]],
        formula: Callable[..., Scalar],
    ) -> linalg.GenericOp:
        """Each element of `output` is the formula of one element from each read."""
        inputs = [(source, AffineMap(output.shaped.rank, tuple(at))) for source, at in reads]
        op = idioms.computed(self.builder, output, inputs, formula).op
        assert isinstance(op, linalg.GenericOp)
        return op

    def summed(
        self,
        shape: Sequence[Index],
        reads: Sequence[tuple[Value, Sequence[Index]]],
        term: Callable[..., Scalar],
    ) -> Value:
        """Sums a term of the reads along one loop, which comes after those of `shape`."""
        builder, rank = self.builder, len(shape)
        zero = arith.constant(builder, 0, types.f32)
        zeros = builder.emit(linalg.FillOp(zero, self.empty(shape)))
        maps = [AffineMap(rank + 1, tuple(at)) for _, at in reads]
        maps.append(AffineMap.select(rank + 1, range(rank)))

        def body(*elements: Value) -> Value:
            *operands, total = (Scalar(builder, element) for element in elements)
            return (total + term(*operands)).value

        sources = [source for source, _ in reads]
        return linalg.generic(builder, sources, [zeros], maps, body, [rank]).result

    def padded(
        self,
        source: Value,
        axes: Sequence[int],
        margins: Sequence[Index],
        sides: Sequence[Index],
        fill: float = 0,
    ) -> Value:
        """`source` with margins before two axes, and as much after as gives them these sides."""
        builder, shape = self.builder, list(self.shapes.of(source))
        low: list[Index] = [0] * len(shape)
        high = list(low)
        for axis, margin, side in zip(axes, margins, sides, strict=True):
            low[axis], high[axis] = margin, expr.maximum(0, side - margin - shape[axis])
            shape[axis] += low[axis] + high[axis]
        ahead, behind = ([self.shapes.mixed(builder, n) for n in sizes] for sizes in (low, high))
        filler, padded = (
            arith.constant(builder, fill, types.f32),
            types.tensor_type(shape, types.f32),
        )
        return builder.emit(tensor.PadOp(source, ahead, behind, filler, padded))
