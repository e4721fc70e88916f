"""A CPU's matrix registers. There are eight, and each holds 16 rows of 16 words."""

from tensmith.compiler.ir import Operand, Operation, Property, Value
from tensmith.compiler.ir.kinds import INDEX, MEMREF

SIDE = 16
REGISTER_BYTES = SIDE * SIDE * 4


class AcquireOp(Operation, name="matrix.acquire"):
    """Comes before any other of these ops."""

    result_kinds = ()


class ReleaseOp(Operation, name="matrix.release"):
    """Spares the system saving the registers."""

    result_kinds = ()


class ClearOp(Operation, name="matrix.clear"):
    register = Property[int]()
    result_kinds = ()

    def __init__(self, register: int) -> None:
        super().__init__((), (), {"register": register})


class TransferOp(Operation):
    """The rows start at the element `start` of a flat buffer, and are `stride` elements apart."""

    register = Property[int]()
    buffer = Operand(MEMREF)
    start = Operand(INDEX)
    stride = Operand(INDEX)
    result_kinds = ()

    def __init__(self, register: int, buffer: Value, start: Value, stride: Value) -> None:
        super().__init__([buffer, start, stride], (), {"register": register})


class LoadOp(TransferOp, name="matrix.load"):
    pass


class StreamOp(TransferOp, name="matrix.stream"):
    """A load of what is not needed again soon, and so should not push other data out."""


class StoreOp(TransferOp, name="matrix.store"):
    pass


class MultiplyOp(Operation, name="matrix.multiply"):
    """Adds the product of two registers to a third, with the matrix instruction of this name."""

    intrinsic = Property[str]()
    sums = Property[int]()
    left = Property[int]()
    right = Property[int]()
    result_kinds = ()

    def __init__(self, intrinsic: str, sums: int, left: int, right: int) -> None:
        registers = {"sums": sums, "left": left, "right": right}
        super().__init__((), (), {"intrinsic": intrinsic, **registers})
