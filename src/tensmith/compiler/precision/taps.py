"""Gives an even number of taps to a convolution of few channels, such as a network's first.

An instruction takes two neighbouring bf16 numbers. Where channels do not come in pairs, the pixels
of a row of the window must. The last tap but one is split into two of half its weight, which is
exact. An added tap of weight zero would let in a NaN from outside the window.

    taps      0 1 2 3 4
    pairs     0 1   2 3   3 4
"""

from dataclasses import dataclass

import numpy as np

from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.ir import AffineMap, Builder, DenseElements, Operation, Pass, expr
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.precision.bf16 import is_large
from tensmith.compiler.rewriting import permuting


@dataclass(frozen=True)
class PairTaps(Pass, name="pair-taps"):
    default: str = "bf16"
    """The precision of the products that have none of their own."""

    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        for op in module.find(linalg.GenericOp):
            c = match_contraction(op, shapes) if (op.precision or self.default) == "bf16" else None
            if c and is_large(c) and (loop := _loop_to_lengthen(c)) is not None:
                _split_a_tap(c, loop)


def _loop_to_lengthen(c: Contraction) -> int | None:
    """The last one that goes through neighbouring pixels, if all of the sum's are odd."""
    weights = arith.constant_elements(c.right.value)
    if weights is None or weights.array.dtype != np.float32:
        return None
    if any(size % 2 != 1 for size in c.sizes(c.depth)):
        return None
    windows = [index for index in c.op.maps[c.left.index].results if not expr.as_var(index)]
    loops = (
        loop
        for loop in c.depth
        if c.extents[loop] != 1 and loop in c.op.maps[c.right.index].positions
        if any(expr.stride_of(index, dim(loop)) == 1 for index in windows)
    )
    return max(loops, default=None)


def _split_a_tap(c: Contraction, loop: int) -> None:
    op, weights = c.op, arith.constant_elements(c.right.value)
    assert weights is not None
    axis = op.maps[c.right.index].positions.index(loop)
    last = weights.type.shape[axis] - 1
    split = np.take(weights.array, [*range(last), last - 1, last], axis)
    np.moveaxis(split, axis, 0)[last - 1 : last + 1] /= 2
    c.right.set(Builder.before(op).emit(arith.ConstantOp(DenseElements(split))))
    point = [dim(n) - dim(n) // last * (n == loop) for n in range(len(c.extents))]
    permuting.set_map(op, c.left.index, AffineMap(len(point), op.maps[c.left.index](point)))
