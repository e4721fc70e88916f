"""Expands what a back end has no instruction for into the arithmetic that it has.

Kernels link against no library, and each expansion works on vectors as it does on scalars.
"""

from collections.abc import Callable, Iterable

from tensmith.compiler.codegen.emit.math import (
    exponential,
    guards,
    integers,
    logarithm,
    narrow,
    ops,
    reductions,
    rough,
    rounding,
    trigonometry,
)
from tensmith.compiler.codegen.emit.math.ops import ProductErrorOp, ScaleOp
from tensmith.compiler.codegen.emit.math.tables import Rewrites
from tensmith.compiler.dialects.arith import ElementwiseOp
from tensmith.compiler.ir import Builder, Operation

__all__ = ["ProductErrorOp", "ScaleOp", "expand_math"]

_MODULES = (exponential, integers, logarithm, narrow, ops, reductions, rounding, trigonometry)
_EXPANSIONS = {kind: rewrite for module in _MODULES for kind, rewrite in module.EXPANSIONS.items()}


def expand_math(kernel: Operation, is_native: Callable[[Operation], bool]) -> None:
    """Rewrites `kernel` in place. An op that has an expansion stays only if `is_native`."""
    _rewrite(kernel.walk(), narrow.WIDENINGS)
    _rewrite(kernel.walk(), guards.GUARDS)
    _rewrite((op for op in kernel.find(ElementwiseOp) if op.rough), rough.EXPANSIONS)
    pending = list(kernel.walk())
    while pending:  # expansions are written in terms of one another
        wanted = (op for op in pending if type(op) in _EXPANSIONS and not is_native(op))
        pending = _rewrite(wanted, _EXPANSIONS)


def _rewrite(candidates: Iterable[Operation], rewrites: Rewrites) -> list[Operation]:
    """Returns the ops that it made."""
    made: list[Operation] = []
    for op in [op for op in candidates if type(op) in rewrites]:
        before = op.previous
        result = rewrites[type(op)](op, Builder.before(op))
        if result is None:
            continue
        new = op.previous
        while new is not None and new is not before:
            made += new.walk()
            new = new.previous
        op.replace_with([result.value])
    return made
