"""Small rewrites that keep a program's meaning and make it shorter or more regular."""

from dataclasses import dataclass

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, tensor
from tensmith.compiler.dialects.idioms import runs_on_host
from tensmith.compiler.ir import Builder, Operation, Pass
from tensmith.compiler.ir.rewrite import apply_rules, erase_dead_ops
from tensmith.compiler.rewriting.rules import bind
from tensmith.compiler.simplify.canonicalize import control, generics, scalars, tensors

_TABLES = scalars.RULES, tensors.RULES, generics.RULES, control.RULES


@dataclass(frozen=True)
class Canonicalize(Pass, name="canonicalize"):
    """Folds scalars and sizes, drops copies and dead code, and moves splats into bodies."""

    def run(self, module: Operation) -> None:
        while True:
            apply_rules(module, bind(Shapes(module), *_TABLES))
            if not _resolve_sizes(module):
                return erase_dead_ops(module)


def _resolve_sizes(module: Operation) -> bool:
    """Computes each size from the values where it arose, so no tensor lives on for its shape.

    This is no rule, since `Shapes` must not emit a value that another rule has replaced.
    """
    shapes, changed = Shapes(module), False
    for op in module.find(tensor.DimOp):
        axis = arith.constant_int(op.axis)
        if axis is not None and 0 <= axis < op.source.shaped.rank and runs_on_host(op):
            size = shapes.emit(Builder.before(op), shapes.of(op.source)[axis])
            if not (isinstance(size.op, tensor.DimOp) and size.op.source is op.source):
                op.replace_with([size])
                changed = True
    return changed
