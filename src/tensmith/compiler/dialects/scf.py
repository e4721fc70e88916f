"""Structured control flow. Constructors make empty blocks, for the caller to fill and terminate."""

from collections.abc import Sequence

from tensmith.compiler.ir import Block, Operand, Operands, Operation, Region, Type, Value


class YieldOp(Operation, name="scf.yield"):
    terminator = True
    values = Operands()

    def __init__(self, values: Sequence[Value] = ()) -> None:
        super().__init__([values])


class ForOp(Operation, name="scf.for"):
    pure = True
    lower = Operand()
    upper = Operand()
    step = Operand()
    inits = Operands()

    def __init__(
        self, lower: Value, upper: Value, step: Value, inits: Sequence[Value] = ()
    ) -> None:
        carried = [init.type for init in inits]
        body = Region(Block([lower.type, *carried]))
        super().__init__([lower, upper, step, inits], carried, regions=[body])

    @property
    def induction(self) -> Value:
        return self.body.arguments[0]

    @property
    def carried(self) -> list[Value]:
        return self.body.arguments[1:]


class IfOp(Operation, name="scf.if"):
    pure = True
    condition = Operand()

    def __init__(
        self, condition: Value, results: Sequence[Type] = (), has_else: bool = True
    ) -> None:
        regions = [Region(Block()), Region(Block()) if has_else else Region()]
        super().__init__([condition], results, regions=regions)

    @property
    def else_body(self) -> Block | None:
        return next(iter(self.regions[1].blocks), None)


class WhileOp(Operation, name="scf.while"):
    pure = True
    inits = Operands()

    def __init__(self, inits: Sequence[Value], results: Sequence[Type]) -> None:
        regions = [Region(Block(init.type for init in inits)), Region(Block(results))]
        super().__init__([inits], results, regions=regions)

    @property
    def before(self) -> Block:
        return self.body

    @property
    def after(self) -> Block:
        return self.regions[1].blocks[0]


class ConditionOp(Operation, name="scf.condition"):
    terminator = True
    condition = Operand()
    values = Operands()

    def __init__(self, condition: Value, values: Sequence[Value]) -> None:
        super().__init__([condition, values])
