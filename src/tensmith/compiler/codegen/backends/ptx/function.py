"""A GPU's kernel while it is printed, and the ops that it prints in its own way."""

from collections import ChainMap
from math import gcd
from typing import Any, ClassVar

from tensmith.compiler.codegen.backends.llvm import printer  # noqa: F401 (registers printers)
from tensmith.compiler.codegen.backends.llvm.function import Function
from tensmith.compiler.codegen.backends.llvm.terms import SHORT_INDEX
from tensmith.compiler.dialects import arith, gpu
from tensmith.compiler.dialects.func import FuncOp
from tensmith.compiler.ir import Type, Value, VectorType, types
from tensmith.compiler.ir.tables import Table
from tensmith.compiler.targets.gpu import GpuTarget
from tensmith.compiler.targets.llvm import LlvmTarget

ALIGNMENT = 16
"""Of every binding and tile, in bytes. No instruction moves more."""

_PRINTERS = Table[type[Any]]()
prints = _PRINTERS.of

# What each thread of a subgroup holds of a matrix.
_FRAGMENTS: dict[Type, Type] = {
    gpu.LEFT: VectorType((4,), types.i32),
    gpu.RIGHT: VectorType((4,), types.i32),
    gpu.SUMS: VectorType((8,), types.f32),
}


class GpuFunction(Function):
    printers: ClassVar = ChainMap(_PRINTERS, dict(Function.printers))

    def __init__(self, target: LlvmTarget, device: GpuTarget) -> None:
        super().__init__(target)
        self.device = device
        self._factors: dict[Value, int] = {}

    def alignment(self, type: Type, index: Value) -> int:
        """A GPU moves a vector at once only if it is aligned."""
        return gcd(ALIGNMENT, types.byte_width(type) * self._factor(index))

    def _factor(self, index: Value) -> int:
        """What `index` is known to be a multiple of."""
        if index not in self._factors:
            op, factor = index.op, arith.constant_int(index)
            if isinstance(op, arith.MulIOp):
                factor = self._factor(op.lhs) * self._factor(op.rhs)
            elif isinstance(op, arith.AddIOp | arith.SubIOp | arith.MinSIOp | arith.MaxSIOp):
                factor = gcd(self._factor(op.lhs), self._factor(op.rhs))
            self._factors[index] = gcd(ALIGNMENT, 1 if factor is None else factor)
        return self._factors[index]


def lower_types(kernel: FuncOp) -> None:
    """Matrices become vectors, and indices get the width that the kernel needs."""
    for op in kernel.walk():
        blocks = (block for region in op.regions for block in region.blocks)
        for value in (*op.results, *(x for block in blocks for x in block.arguments)):
            if value.type in _FRAGMENTS:
                value.type = _FRAGMENTS[value.type]
            elif kernel.index_bits == 32 and types.element_of(value.type) == types.index:
                value.type = types.like(value.type, SHORT_INDEX)
