"""The schedule for attention."""

from tensmith.compiler.dialects import tsm


def can_schedule(op: tsm.AttentionOp) -> bool:
    return False
