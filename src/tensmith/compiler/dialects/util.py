"""IREE's utility ops: globals, initializers, functions, and barriers to optimization."""

from collections.abc import Sequence

from tensmith.compiler.dialects.func import CallLike, FunctionLike, ReturnLike
from tensmith.compiler.ir import (
    UNIT,
    Attribute,
    Block,
    DenseElements,
    FloatAttr,
    IntegerAttr,
    Operand,
    Operands,
    Operation,
    Property,
    Region,
    SymbolRef,
    Type,
    Value,
    types,
)


class OptimizationBarrierOp(Operation, name="util.optimization_barrier"):
    """Passes its operands on, and hides from the optimizer what they are."""

    values = Operands()

    def __init__(self, values: Sequence[Value]) -> None:
        super().__init__([values], [value.type for value in values])


class UnfoldableConstantOp(Operation, name="util.unfoldable_constant"):
    """A constant behind a barrier. The result's type may know less of the shape than the value."""

    value = Property[Attribute]()

    def __init__(
        self, value: IntegerAttr | FloatAttr | DenseElements, type: Type | None = None
    ) -> None:
        super().__init__((), [type or value.type], {"value": value})


class GlobalOp(Operation, name="util.global"):
    """One value for each loaded model. Only an initializer may store to an immutable one."""

    sym_name = Property[str]()
    sym_visibility = Property[str](default="public")
    type = Property[Type]()
    is_mutable = Property[object](default=None)
    initial_value = Property[Attribute](default=None)

    def __init__(
        self, name: str, type: Type, initial_value: Attribute = None, mutable: bool = False
    ) -> None:
        attributes = {"sym_name": name, "sym_visibility": "private", "type": type}
        contents = {"is_mutable": UNIT if mutable else None, "initial_value": initial_value}
        super().__init__(attributes=attributes | contents)


class GlobalLoadOp(Operation, name="util.global.load"):
    symbol = Property[SymbolRef]("global")
    is_immutable = Property[object](default=None)

    def __init__(self, name: str, type: Type, immutable: bool = False) -> None:
        attributes = {"global": SymbolRef(name), "is_immutable": UNIT if immutable else None}
        super().__init__((), [type], attributes)

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return self.is_immutable is not None


class GlobalStoreOp(Operation, name="util.global.store"):
    value = Operand()
    symbol = Property[SymbolRef]("global")

    def __init__(self, value: Value, name: str) -> None:
        super().__init__([value], (), {"global": SymbolRef(name)})


class InitializerOp(Operation, name="util.initializer"):
    """Runs once at load. Initializers run in the order in which the module lists them."""

    isolated = True

    def __init__(self) -> None:
        super().__init__(regions=[Region(Block())])


class FuncOp(FunctionLike, name="util.func"): ...


class ReturnOp(ReturnLike, name="util.return"): ...


class CallOp(CallLike, name="util.call"): ...


class CmpEqOp(Operation, name="util.cmp.eq"):
    """Whether two references are to the same object."""

    pure = True
    lhs = Operand()
    rhs = Operand()

    def __init__(self, lhs: Value, rhs: Value) -> None:
        super().__init__([lhs, rhs], [types.i1])


class NullOp(Operation, name="util.null"):
    pure = True

    def __init__(self, type: Type) -> None:
        super().__init__((), [type])
