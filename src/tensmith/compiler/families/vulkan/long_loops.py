"""A limit of one driver, which a kernel must not pass unnoticed."""

import math

from tensmith.compiler.codegen.emit.emitter import ONE
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.dialects import arith, scf, tsm
from tensmith.compiler.dialects.math import IPowIOp
from tensmith.compiler.ir import Block

_MOST_TRIPS = 60_000
_EXPANDED_TRIPS = 2100  # one for each exponent of an f64


def check_that_loops_ended(kernel: Kernel) -> None:
    """Mesa's software driver lets a thread make 65,535 trips in all, and then ends every loop after
    one. So a kernel that might get that far ends with a loop of its own, and counts the trips."""
    e = kernel.emitter
    if _trips(kernel.function.body) < _MOST_TRIPS:
        return
    wanted = e.variable(e.emit(tsm.WorkgroupIdOp(2)), 0) % 2 + 2  # so that it is not unrolled
    made = [e.index(0)]
    for _ in e.loop(wanted, made):
        made[0] = (e.scalar(made[0]) + 1).value
    reason = "it loops for longer than this device allows"
    kernel.check(
        e.scalar(made[0]).equals(e.scalar(e.index(wanted))).value, ONE, kernel.dispatch, reason
    )


def _trips(block: Block) -> float:
    total = 0.0
    for op in block:
        inner = sum(_trips(nested) for region in op.regions for nested in region.blocks)
        if isinstance(op, scf.ForOp | scf.WhileOp):
            ends = [arith.constant_int(end) for end in op.operands[:2]]
            is_counted = isinstance(op, scf.ForOp) and None not in ends
            inner = (
                (1 + sum(abs(end or 0) for end in ends)) * (1 + inner) if is_counted else math.inf
            )
        elif isinstance(op, arith.RemFOp | IPowIOp):  # They expand to loops.
            inner = _EXPANDED_TRIPS
        total += inner
    return total
