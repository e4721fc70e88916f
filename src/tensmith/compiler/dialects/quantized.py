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


@dataclass(frozen=True)
class BlockFormat:
    bits: int = 8
    """Of a code. Codes of fewer than 8 share a byte with their neighbours, low bits first."""
    signed: bool = True
    axis: int = 0
    """The one along which elements are neighbours."""
    group: int = 0
    """How many neighbours share a scale and an offset. With 0, these only broadcast."""
    scales: bool = True
    offsets: bool = False


class DequantizeOp(linalg.GenericOp, name="tsm.dequantize"):
    """`(codes - offsets) * scales`, with as many of the three as its format says.

    Scales and offsets broadcast. The op is a generic whose maps and body follow from the format, so
    layouts, fusion and kernels take it as they take any other.
    """

    block_format = ir.Property[tuple[tuple[str, Any], ...]]()

    def __init__(self, inputs: Sequence[ir.Value], output: ir.Value, format: BlockFormat) -> None:
        """`inputs` are the codes, then any scales, then any offsets."""
        rank, per_byte = output.shaped.rank, max(1, 8 // format.bits)

        def shared(x: ir.Value, run: int) -> ir.AffineMap:
            axes = enumerate(x.shaped.shape, rank - x.shaped.rank)
            runs = ((n, size, run if n == format.axis else 1) for n, size in axes)
            return ir.AffineMap(rank, tuple(0 if size == 1 else dim(n) // k for n, size, k in runs))

        maps = [shared(inputs[0], per_byte), *(shared(x, format.group or 1) for x in inputs[1:])]
        super().__init__(inputs, [output], [*maps, ir.AffineMap.identity(rank)])
        self.block_format = tuple(asdict(format).items())
        builder, element = ir.Builder(self.body), output.shaped.element
        code, *others = (Scalar(builder, x, not format.signed) for x in self.body.arguments[:-1])
        if per_byte > 1:
            place = Scalar(builder, builder.emit(linalg.IndexOp(format.axis)))
            above = 32 - format.bits - format.bits * place.apply(arith.RemUIOp, per_byte)
            code = (
                code.to(ir.types.i32, code.unsigned) << above.to(ir.types.i32) >> 32 - format.bits
            )
            code = code.to(ir.types.i32)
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
        return self.inputs[-1] if self.format.offsets else None


class DotOp(ir.Operation, name="tsm.dot"):
    """`accumulator[n] + sum(left[j] * right[4 * n + j] for j in range(4))`, on bytes.

    Products are exact, and the i32 sum wraps: nothing saturates. On bf16 there are two
    products for each lane, and the sums are f32.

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
        lanes, is_float = self.result.shaped.size, self.result.shaped.element == ir.types.f32
        wide, narrow, depth = (
            (ir.types.f32, ir.types.bf16, 2) if is_float else (ir.types.i32, ir.types.i8, 4)
        )
        sums = ir.VectorType((lanes,), wide)
        left, right = (ir.VectorType((depth * n,), narrow) for n in (self.rows**2, lanes))
        if [value.type for value in (*self.operands, self.result)] != [sums, left, right, sums]:
            raise ir.InvalidOp(f"expects {sums}, {left} and {right}")
