"""Branches between blocks, and assertions."""

from collections.abc import Sequence

from tensmith.compiler.dialects.rules import (
    types_of,
)
from tensmith.compiler.ir import (
    UNIT,
    Block,
    Operand,
    Operands,
    Operation,
    Property,
    Use,
    Value,
    require_equal,
)
from tensmith.compiler.ir.fields import group_uses
from tensmith.compiler.ir.kinds import (
    BOOL,
)

INPUT_ERROR = "tensmith.input_error"


class BranchLike(Operation):
    terminator = True

    def successor_uses(self, successor: int) -> list[Use]:
        """The operands that become the arguments of the `successor`-th block."""
        return group_uses(self, len(self.variadic_groups) - len(self.successors) + successor)

    def verify(self) -> None:
        for n, block in enumerate(self.successors):
            passed = types_of(use.value for use in self.successor_uses(n))
            require_equal(f"the operands for successor #{n}", passed, types_of(block.arguments))


class BranchOp(BranchLike, name="cf.br"):
    arguments = Operands()
    successor_count = 1
    syntax = "successor($arguments) attr-dict"

    def __init__(self, target: Block, arguments: Sequence[Value] = ()) -> None:
        super().__init__([arguments], successors=[target])


class CondBranchOp(BranchLike, name="cf.cond_br"):
    condition = Operand(BOOL)
    true_arguments = Operands()
    false_arguments = Operands()
    successor_count = 2
    syntax = "$condition, successor($true_arguments), successor($false_arguments) attr-dict"

    def __init__(
        self,
        condition: Value,
        if_true: Block,
        true_arguments: Sequence[Value],
        if_false: Block,
        false_arguments: Sequence[Value],
    ) -> None:
        operands = [condition, true_arguments, false_arguments]
        super().__init__(operands, successors=[if_true, if_false])


class AssertOp(Operation, name="cf.assert"):
    """Fails the run, or refuses the call's inputs if it is marked as an input error."""

    condition = Operand(BOOL)
    message = Property[str]("msg")
    result_kinds = ()
    syntax = "$condition, $message attr-dict"

    def __init__(self, condition: Value, message: str, input_error: bool = False) -> None:
        super().__init__(
            [condition], (), {"msg": message, INPUT_ERROR: (input_error and UNIT) or None}
        )
