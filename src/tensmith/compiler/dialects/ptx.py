"""Instructions of NVIDIA's GPUs, which a kernel spells out."""

from collections.abc import Sequence

from tensmith.compiler import ir
from tensmith.compiler.ir.kinds import INDEX, MEMREF


class InstructionOp(ir.Operation, name="ptx.instruction"):
    """In `text`, `$0`, `$1`, ... are the results and then the operands.

    It keeps its place among loads, stores and its like, and among the threads that reach it.
    """

    inputs = ir.Operands()
    text = ir.Property[str]()
    tied = ir.Property[int]()
    """How many of the first operands are in the registers of the results."""

    def __init__(
        self, text: str, inputs: Sequence[ir.Value], results: Sequence[ir.Type], tied: int = 0
    ) -> None:
        super().__init__([inputs], results, {"text": text, "tied": tied})


class PureInstructionOp(InstructionOp, name="ptx.pure_instruction"):
    """Its one result depends on its operands alone."""

    pure = True


class AddressOp(ir.Operation, name="ptx.address"):
    """Of an element: 32 bits into the workgroup's memory, or 64 into the device's."""

    pure = True
    memory = ir.Operand(MEMREF)
    position = ir.Operand(INDEX)

    def __init__(self, memory: ir.Value, position: ir.Value, type: ir.Type) -> None:
        super().__init__([memory, position], [type])


class SpecialRegisterOp(ir.Operation, name="ptx.special_register"):
    pure = True
    register = ir.Property[str]()

    def __init__(self, register: str) -> None:
        super().__init__((), [ir.types.index], {"register": register})


class LaunchBufferOp(ir.Operation, name="ptx.launch_buffer"):
    """The launch's `scratch` or its `counters`."""

    pure = True
    buffer = ir.Property[str]()

    def __init__(self, buffer: str, element: ir.Type) -> None:
        super().__init__((), [ir.MemRefType((ir.DYNAMIC,), element)], {"buffer": buffer})


class TensorMapOp(ir.Operation, name="ptx.tensor_map"):
    """The generic address of one of the launch's tensor maps."""

    pure = True
    number = ir.Property[int]()

    def __init__(self, number: int) -> None:
        super().__init__((), [ir.types.i64], {"number": number})
