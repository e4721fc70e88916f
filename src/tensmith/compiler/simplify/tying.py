"""Finds constants that are transposes of each other, as tied embeddings are, to store them once."""

from collections.abc import Hashable
from dataclasses import dataclass

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith
from tensmith.compiler.ir import Builder, Operation, Pass, Value
from tensmith.compiler.rewriting import permuting


@dataclass(frozen=True)
class TieWeights(Pass, name="tie-weights"):
    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        first: dict[Hashable, Value] = {}
        for op in module.find(arith.ConstantOp):
            elements = arith.constant_elements(op.result)
            if elements is None or elements.is_splat or elements.type.rank != 2:
                continue
            array = elements.array
            place = op.block, elements.type.element, array.ctypes.data
            if (other := first.get((*place, array.T.shape, array.T.strides))) is not None:
                op.replace_with([permuting.transposed(Builder.before(op), shapes, other, (1, 0))])
            else:
                first.setdefault((*place, array.shape, array.strides), op.result)
