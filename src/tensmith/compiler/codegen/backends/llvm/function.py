"""A kernel while it is printed, and the table that says how each op is."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from tensmith.compiler.codegen.backends.llvm.code import Code
from tensmith.compiler.codegen.backends.llvm.terms import Term
from tensmith.compiler.ir import Block, Type, Value, types
from tensmith.compiler.ir.tables import Table
from tensmith.compiler.targets.llvm import LlvmTarget
from tensmith.errors import InternalError

_PRINTERS = Table[type[Any]]()
"""Each gets the function, an op and the op's operands, and gives the op's results, if any."""
prints = _PRINTERS.of


class Function(Code):
    printers: ClassVar[Mapping[type[Any], Callable[..., Any]]] = _PRINTERS

    def __init__(self, target: LlvmTarget) -> None:
        super().__init__()
        self.target = target
        self.scratch_bytes = 0
        self._terms: dict[Value, Term] = {}

    def alignment(self, type: Type, index: Value) -> int:
        """What is promised of an access to a `type` at `index`, in bytes."""
        return types.byte_width(type)

    def print_block(self, block: Block, arguments: Sequence[Term] = ()) -> list[Term]:
        """Prints all but the terminator, and returns that one's operands."""
        terms = self._terms
        terms.update(zip(block.arguments, arguments, strict=True))
        *ops, terminator = block.ops
        for op in ops:
            if type(op) not in self.printers:
                raise InternalError(f"the LLVM back end cannot print {op.name} ({op.location})")
            results = self.printers[type(op)](self, op, *[terms[use.value] for use in op.uses])
            results = [results] if isinstance(results, Term) else results or []
            terms.update(zip(op.results, results, strict=True))
        return [terms[value] for value in terminator.operands]
