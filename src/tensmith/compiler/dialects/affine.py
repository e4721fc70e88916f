"""Index arithmetic written as affine maps."""

from collections.abc import Sequence

from tensmith.compiler.ir import AffineMap, Operands, Operation, Property, Value, types


class MapOp(Operation):
    """Evaluates `map`, whose dimensions and then symbols are the operands."""

    pure = True
    arguments = Operands()
    map = Property[AffineMap]()

    def __init__(self, map: AffineMap, arguments: Sequence[Value]) -> None:
        super().__init__([arguments], [types.index], {"map": map})


class ApplyOp(MapOp, name="affine.apply"): ...


class MinOp(MapOp, name="affine.min"): ...


class MaxOp(MapOp, name="affine.max"): ...
