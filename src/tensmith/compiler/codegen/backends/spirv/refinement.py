"""Vulkan lets a quotient or a root be a little off, so that 6 / 3 need not be 2.

Models floor and round such results. One step of Newton's method, with an exact residual, puts them
right.
"""

from collections.abc import Collection
from math import inf

from tensmith.compiler.codegen.emit.math import ProductErrorOp
from tensmith.compiler.codegen.emit.math.floats import format_of
from tensmith.compiler.dialects import arith, math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, Operation, Type, types


def refine_quotients_and_roots(kernel: Operation, floats: Collection[Type]) -> None:
    for op in [*kernel.find(arith.DivFOp), *kernel.find(math.SqrtOp)]:
        if types.element_of(op.result.type) not in floats:
            continue  # rounding to a narrow float hides the error, and emulation makes none
        builder, uses = Builder.after(op), list(op.result.uses)
        guess, given, *divisor = (Scalar(builder, value) for value in (op.result, *op.operands))
        factor, slope = (divisor[0], divisor[0]) if divisor else (guess, guess + guess)
        correction = (given - guess * factor - guess.apply(ProductErrorOp, factor)) / slope
        _, mantissa, bias = format_of(given)
        is_exact = abs(given) > 2.0 ** (2 * mantissa + 3 - bias)  # or the residual underflows
        is_usable = is_exact & (abs(correction) > 0) & (abs(correction) < inf)
        refined = is_usable.select(guess + correction, guess)
        for use in uses:
            use.set(refined.value)
