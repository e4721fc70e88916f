"""New symbols, under names that the module does not have yet."""

from itertools import count

from tensmith.compiler.dialects.builtin import symbol_table
from tensmith.compiler.ir import Builder, Operation
from tensmith.compiler.ir.core import OpT


class Symbols(dict[str, Operation]):
    def __init__(self, module: Operation) -> None:
        super().__init__(symbol_table(module))
        self._suffixes: dict[str, count[int]] = {}

    def define(self, builder: Builder, op: OpT) -> OpT:
        """Inserts `op`, adding a number to its name if that is taken."""
        wanted = name = op.attributes["sym_name"]
        while name in self:
            name = f"{wanted}_{next(self._suffixes.setdefault(wanted, count()))}"
        op.attributes["sym_name"] = name
        self[name] = op
        return builder.insert(op)
