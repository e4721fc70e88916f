"""Keeps one of the two ways that a frontend has given to compute a result."""

from dataclasses import dataclass

from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import Builder, Operation, Pass
from tensmith.compiler.ir.rewrite import erase_dead_ops


@dataclass(frozen=True)
class ChooseAlternatives(Pass, name="choose-alternatives"):
    many_threads: bool = False

    def replaces(self, op: Operation) -> bool:
        return isinstance(op, tsm.AlternativeOp)

    def run(self, module: Operation) -> None:
        for op in (found := module.find(tsm.AlternativeOp)):
            op.replace_with(
                Builder.before(op).inline(op.body, ()) if self.many_threads else op.usual
            )
        if found:
            erase_dead_ops(module)
