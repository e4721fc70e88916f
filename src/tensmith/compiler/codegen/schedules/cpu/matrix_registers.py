"""The matrix registers, in a kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.dialects import matrices
from tensmith.compiler.ir import Index, Value
from tensmith.compiler.targets.instructions import MatrixInstruction

LEFT, RIGHT = (4, 5), (6, 7)
"""The registers for operands. The sums are in the first four, row by row."""


class Place(NamedTuple):
    """Where a register's rows lie, in elements of a flat buffer."""

    buffer: Value
    start: Index
    stride: Index


@dataclass
class Registers:
    kernel: Kernel
    instruction: MatrixInstruction

    @contextmanager
    def acquired(self) -> Iterator[None]:
        self.kernel.emitter.insert(matrices.AcquireOp())
        yield
        self.kernel.emitter.insert(matrices.ReleaseOp())

    def clear(self, register: int) -> None:
        self.kernel.emitter.insert(matrices.ClearOp(register))

    def load(self, register: int, place: Place, once: bool = False) -> None:
        self._transfer(matrices.StreamOp if once else matrices.LoadOp, register, place)

    def store(self, register: int, place: Place) -> None:
        self._transfer(matrices.StoreOp, register, place)

    def multiply(self, sums: int, left: int, right: int) -> None:
        op = matrices.MultiplyOp(self.instruction.intrinsic, sums, left, right)
        self.kernel.emitter.insert(op)

    def _transfer(self, op: type[matrices.TransferOp], register: int, place: Place) -> None:
        e = self.kernel.emitter
        e.insert(op(register, place.buffer, e.index(place.start), e.index(place.stride)))
