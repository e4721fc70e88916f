"""Stores the narrow floats that a contraction broadcasts in the type of its sums.

A register tile would otherwise convert each one again for every panel of columns. The conversion
is exact, and mostly fuses into the kernel that makes the tensor.
"""

from dataclasses import dataclass

from tensmith.compiler.analysis.access import is_constant
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import linalg
from tensmith.compiler.dialects.idioms import computed, empty
from tensmith.compiler.ir import (
    AffineMap,
    Builder,
    FloatType,
    Operation,
    Pass,
    Type,
    Value,
    expr,
    types,
)


@dataclass(frozen=True)
class WidenActivations(Pass, name="widen-activations"):
    keeps_bf16: bool = False
    """Whether an instruction multiplies it by bf16 weights as it is."""

    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        copies: dict[tuple[object, ...], Value] = {}
        for op in module.find(linalg.GenericOp):
            contraction = match_contraction(op, shapes)
            if contraction and _repays_widening(contraction) and not self._keeps(contraction):
                left, wide = contraction.left, contraction.sum_type
                if (key := (left.value, wide, op.block)) not in copies:
                    copies[key] = _widened(Builder.before(op), left.value, wide, shapes)
                left.set(copies[key])
                element = op.body.arguments[left.index]
                element.type = wide
                [conversion] = element.users
                conversion.replace_with([element])

    def _keeps(self, c: Contraction) -> bool:
        elements = {use.value.shaped.element for use in (c.left, c.right)}
        has_pairs = any(size % 2 == 0 for size in c.sizes(c.depth))
        return (
            self.keeps_bf16
            and elements == {types.bf16}
            and has_pairs
            and is_constant(c.right.value)
        )


def _repays_widening(contraction: Contraction) -> bool:
    element, rows = contraction.left.value.shaped.element, contraction.sizes(contraction.rows)
    is_narrow = isinstance(element, FloatType) and element != contraction.sum_type
    return is_narrow and expr.product(rows) != 1 and not is_constant(contraction.left.value)


def _widened(builder: Builder, source: Value, wide: Type, shapes: Shapes) -> Value:
    sizes = [shapes.mixed(builder, size) for size in shapes.of(source)]
    whole = source, AffineMap.identity(len(sizes))
    return computed(builder, empty(builder, sizes, wide), [whole], lambda x: x.to(wide))
