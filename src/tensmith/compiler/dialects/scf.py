"""Structured control flow. Constructors make empty blocks, for the caller to fill and terminate."""

from collections.abc import Sequence

from tensmith.compiler.dialects.slicing import Mixed, dynamic_part, merge, static_part
from tensmith.compiler.ir import (
    Block,
    Integers,
    Operand,
    Operands,
    Operation,
    Region,
    Type,
    Value,
    types,
)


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


class ExecuteRegionOp(Operation, name="scf.execute_region"):
    """Runs its region, which may have many blocks, once."""

    pure = True

    def __init__(self, results: Sequence[Type], region: Region | None = None) -> None:
        super().__init__((), results, regions=[region or Region(Block())])


class IndexSwitchOp(Operation, name="scf.index_switch"):
    """The first region is the default, and the others go with `cases`."""

    pure = True
    selector = Operand()
    cases = Integers()


class ForallOp(Operation, name="scf.forall"):
    """Independent iterations. The body gets the induction variables, then the shared outputs."""

    pure = True
    dynamic_lower = Operands()
    dynamic_upper = Operands()
    dynamic_steps = Operands()
    outputs = Operands()
    static_lower = Integers("staticLowerBound")
    static_upper = Integers("staticUpperBound")
    static_steps = Integers("staticStep")

    def __init__(
        self,
        lower: Sequence[Mixed],
        upper: Sequence[Mixed],
        steps: Sequence[Mixed],
        outputs: Sequence[Value] = (),
    ) -> None:
        lists = {"staticLowerBound": lower, "staticUpperBound": upper, "staticStep": steps}
        attributes = {key: static_part(entries) for key, entries in lists.items()}
        shared = [output.type for output in outputs]
        body = Region(Block([*[types.index] * len(upper), *shared]))
        super().__init__([*map(dynamic_part, lists.values()), outputs], shared, attributes, [body])

    @property
    def lower(self) -> list[Mixed]:
        return merge(self.static_lower, self.dynamic_lower)

    @property
    def upper(self) -> list[Mixed]:
        return merge(self.static_upper, self.dynamic_upper)

    @property
    def steps(self) -> list[Mixed]:
        return merge(self.static_steps, self.dynamic_steps)

    @property
    def inductions(self) -> list[Value]:
        return self.body.arguments[: len(self.static_upper)]

    @property
    def shared(self) -> list[Value]:
        return self.body.arguments[len(self.static_upper) :]


class InParallelOp(Operation, name="scf.forall.in_parallel"):
    """Ends a forall. Its block holds `tensor.parallel_insert_slice` ops and no terminator."""

    terminator = True

    def __init__(self) -> None:
        super().__init__(regions=[Region(Block())])
