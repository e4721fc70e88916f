"""Reduces any program on tensors to the few ops that the rest of the compiler knows."""

from dataclasses import dataclass

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith
from tensmith.compiler.ir import Operation, Pass, TensorType
from tensmith.compiler.ir.rewrite import apply_rules
from tensmith.compiler.rewriting.inline import Inline
from tensmith.compiler.rewriting.normalize import (
    assertions,
    constants,
    control,
    elementwise,
    structured,
    tensors,
    vectors,
)
from tensmith.compiler.rewriting.normalize.support import faults, refuse_unsupported
from tensmith.compiler.rewriting.rules import bind

_TABLES = (assertions, constants, control, elementwise, structured, tensors, vectors)


@dataclass(frozen=True)
class Normalize(Pass, name="normalize"):
    """Inlines calls, and spells named ops, packs, vectors and the like in the core ops."""

    def replaces(self, op: Operation) -> bool:
        on_tensors = all(isinstance(value.type, TensorType) for value in op.operands)
        return any(faults(op)) or (on_tensors and isinstance(op, arith.ElementwiseOp))

    def run(self, module: Operation) -> None:
        Inline().run(module)
        constants.inline_constant_globals(module)
        vectors.retype_as_tensors(module)
        apply_rules(module, bind(Shapes(module), *(table.RULES for table in _TABLES)))
        refuse_unsupported(module)
