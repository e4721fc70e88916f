"""What kernels on 8-bit integers need beyond plain vector arithmetic."""

from tensmith.compiler.ir import (
    UNIT,
    InvalidOp,
    Operand,
    Operation,
    Property,
    Value,
    VectorType,
    types,
)
from tensmith.compiler.ir.kinds import VECTOR

DOT_DEPTH = 4


class DotOp(Operation, name="tsm.dot"):
    """`accumulator[n] + sum(left[j] * right[4 * n + j] for j in range(4))`, on bytes.

    Products are exact, and the i32 sum wraps: nothing saturates.
    """

    pure = True
    accumulator = Operand(VECTOR)
    left = Operand(VECTOR)
    right = Operand(VECTOR)
    result_kinds = (VECTOR,)
    left_unsigned = Property[object](default=None)
    right_unsigned = Property[object](default=None)

    def __init__(
        self,
        accumulator: Value,
        left: Value,
        right: Value,
        left_unsigned: bool,
        right_unsigned: bool,
    ) -> None:
        signs = {"left_unsigned": left_unsigned, "right_unsigned": right_unsigned}
        attributes = {name: UNIT for name, is_set in signs.items() if is_set}
        super().__init__([accumulator, left, right], [accumulator.type], attributes)

    def verify(self) -> None:
        lanes = self.result.shaped.size
        sums = VectorType((lanes,), types.i32)
        left, right = (VectorType((DOT_DEPTH * n,), types.i8) for n in (1, lanes))
        if [value.type for value in (*self.operands, self.result)] != [sums, left, right, sums]:
            raise InvalidOp(f"expects {sums}, {left} and {right}")
