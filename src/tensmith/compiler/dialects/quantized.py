"""Numbers that are stored in few bits, and what kernels need to multiply those."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tensmith.compiler import ir
from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.dialects.idioms import widened
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.kinds import VECTOR

DOT_DEPTH = 4
"""Of bytes."""
_DEPTHS: dict[tuple[ir.Type, ir.Type], int] = {
    (ir.types.i8, ir.types.i32): DOT_DEPTH,
    (ir.types.i8, ir.types.i16): 2,
    (ir.types.i16, ir.types.i32): 2,
    (ir.types.bf16, ir.types.f32): 2,
}


@dataclass(frozen=True)
class BlockFormat:
    bits: int = 8
    """Of a code. Codes of fewer than 8 follow one another in a stream of bits, low bits first."""
    signed: bool = True
    axis: int = 0
    """The one along which elements are neighbours."""
    group: int = 0
    """How many neighbours share a scale and an offset. With 0, these only broadcast."""
    scales: bool = True
    offsets: bool = False
    streams: int = 1
    """Neighbouring codes go to so many streams in turn, whose bytes take turns too. With 4 bits:

        1 stream     0 1 | 2 3 | 4 5 | 6 7
        4 streams    0 4 | 1 5 | 2 6 | 3 7
    """

    @property
    def straddles(self) -> bool:
        """Whether a code may start in one byte and end in the next."""
        return self.bits < 8 and 8 % self.bits != 0


class DequantizeOp(linalg.GenericOp, name="tsm.dequantize"):
    """`(codes - offsets) * scales`, with as many of the three as its format says.

    Scales and offsets broadcast. The op is a generic whose maps and body follow from the format, so
    layouts, fusion and kernels take it as they take any other.
    """

    block_format = ir.Property[tuple[tuple[str, Any], ...]]()

    def __init__(self, inputs: Sequence[ir.Value], output: ir.Value, format: BlockFormat) -> None:
        """`inputs` are the codes, then any scales, then any offsets."""
        rank, along, bits = output.shaped.rank, dim(format.axis), format.bits

        def read(x: ir.Value, index: ir.Index) -> ir.AffineMap:
            axes = enumerate(x.shaped.shape, rank - x.shaped.rank)
            indices = ((size, index if n == format.axis else dim(n)) for n, size in axes)
            return ir.AffineMap(rank, tuple(0 if size == 1 else i for size, i in indices))

        def byte_with(bit: int) -> ir.Index:
            in_stream = (along // format.streams * bits + bit) // 8
            return in_stream * format.streams + along % format.streams

        maps = [read(inputs[0], byte_with(0) if bits < 8 else along)]
        maps += [read(x, along // (format.group or 1)) for x in inputs[1:]]
        if format.straddles:
            inputs, maps = [*inputs, inputs[0]], [*maps, read(inputs[0], byte_with(bits - 1))]
        super().__init__(inputs, [output], [*maps, ir.AffineMap.identity(rank)])
        self.block_format = tuple(asdict(format).items())
        builder, element = ir.Builder(self.body), output.shaped.element
        code, *others = (Scalar(builder, x, not format.signed) for x in self.body.arguments[:-1])
        if bits < 8:
            code = _extracted(code, others.pop() if format.straddles else None, format)
        real = code.to(widened(element))
        real = real - others[-1].to(real.element) if format.offsets else real
        real = real * others[0].to(real.element) if format.scales else real
        builder.insert(linalg.YieldOp([real.to(element).value]))

    @property
    def format(self) -> BlockFormat:
        return BlockFormat(**dict(self.block_format))

    @property
    def scales(self) -> ir.Value | None:
        return self.inputs[1] if self.format.scales else None

    @property
    def offsets(self) -> ir.Value | None:
        return self.inputs[1 + self.format.scales] if self.format.offsets else None


def _extracted(first: Scalar, last: Scalar | None, format: BlockFormat) -> Scalar:
    """A code, from the bytes in which it starts and ends."""
    builder, i32 = first.builder, ir.types.i32
    place = Scalar(builder, builder.emit(linalg.IndexOp(format.axis)))
    if format.streams > 1:
        place = place.apply(arith.DivUIOp, format.streams)
    start = (place * format.bits).apply(arith.RemUIOp, 8)
    word = first.to(i32, first.unsigned)
    if last is not None:
        word = word & 255 | last.to(i32) << 8
    return (word << (32 - format.bits - start).to(i32) >> 32 - format.bits).to(i32)


class DotOp(ir.Operation, name="tsm.dot"):
    """`accumulator[n] + sum(left[j] * right[4 * n + j] for j in range(4))`, on bytes.

    Products are exact, and the i32 sum wraps: nothing saturates. A lane has as many products as
    it has room for factors. So there are two of i16, two of bf16 in sums of f32, and two of bytes
    in sums of i16, whose even lanes take the first half of `left`, and odd lanes the second.

    With two `rows`, the sums are a matrix, row by row, and each has twice as many products.
    `left` then holds one row after the other. Only a target with such an instruction takes this.
    """

    pure = True
    accumulator = ir.Operand(VECTOR)
    left = ir.Operand(VECTOR)
    right = ir.Operand(VECTOR)
    result_kinds = (VECTOR,)
    left_unsigned = ir.Property[object](default=None)
    right_unsigned = ir.Property[object](default=None)
    rows = ir.Property[int](default=1)
    right_is_small = ir.Flag("right_is_small")  # from 0 to 127, so that either sign suits it

    def __init__(
        self,
        accumulator: ir.Value,
        left: ir.Value,
        right: ir.Value,
        left_unsigned: bool,
        right_unsigned: bool,
        rows: int = 1,
    ) -> None:
        signs = {"left_unsigned": left_unsigned, "right_unsigned": right_unsigned}
        attributes = {name: ir.UNIT for name, is_set in signs.items() if is_set}
        super().__init__([accumulator, left, right], [accumulator.type], attributes)
        self.rows = rows

    def verify(self) -> None:
        sums, narrow = self.result.shaped, self.right.shaped.element
        if (depth := _DEPTHS.get((narrow, sums.element))) is None:
            raise ir.InvalidOp(f"cannot sum products of {narrow} in {sums.element}")
        word = 4 // ir.types.byte_width(narrow)
        left, right = (
            ir.VectorType((n,), narrow) for n in (word * self.rows**2, depth * sums.size)
        )
        if [value.type for value in self.operands] != [sums, left, right]:
            raise ir.InvalidOp(f"expects {sums}, {left} and {right}")
