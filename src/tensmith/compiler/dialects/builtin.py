"""The module, and ops of dialects that are not known."""

from tensmith.compiler.ir import Block, Operation, Property, Region


class ModuleOp(Operation, name="builtin.module"):
    isolated = True
    sym_name = Property[str | None](default=None)

    def __init__(self) -> None:
        super().__init__(regions=[Region(Block())])


class UnregisteredOp(Operation):
    """Each instance has its own `name`. Nothing is assumed about what it does."""


def symbol_table(module: Operation) -> dict[str, Operation]:
    return {op.attributes["sym_name"]: op for op in module.body if "sym_name" in op.attributes}
