"""The elementwise work that follows an op, and can be done while its result is in registers."""

from collections.abc import Container, Sequence

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Position
from tensmith.compiler.analysis.combiners import has_control_flow
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import linalg
from tensmith.compiler.ir import Operation, Value, expr

_MAX_OPS = 48


def find_epilogue(root: Operation, taken: Container[Operation], shapes: Shapes) -> list[Operation]:
    """The longest run of users of which only the last result is needed by anything else."""
    start = access.counters("axis", shapes.of(root.result))
    lane = next((index for index in reversed(start) if index != 0), 0)
    positions = {root.result: start}
    waiting = set(root.result.users)
    run: list[Operation] = []
    length = 0
    while waiting and len(run) < _MAX_OPS:
        if any(user.parent is not root.parent for user in waiting):
            break
        op = _earliest(waiting)
        position = None if op in taken else _position_in(op, positions, shapes)
        if position is None:
            break
        run.append(op)
        positions[op.result] = position
        waiting.remove(op)
        # A transposition that would scatter the lanes is faster in a kernel of its own.
        stride = expr.stride_of(expr.linearize(position, shapes.of(op.result)), lane)
        if not waiting and stride in (0, 1) and _is_worth_ending_at(op):
            length = len(run)
        waiting.update(op.result.users)
    return run[:length]


def follow_epilogue(
    root: Value, position: Position, ops: Sequence[Operation], shapes: Shapes
) -> dict[Value, Position]:
    """Where the element of `root` at `position` ends up in each op that depends on it."""
    positions = {root: position}
    for op in ops:
        if (landed := _position_in(op, positions, shapes)) is not None:
            positions[op.result] = landed
    return positions


def _earliest(ops: set[Operation]) -> Operation:
    earliest = next(iter(ops))
    for op in ops:
        earliest = op if op.is_before(earliest) else earliest
    return earliest


def _position_in(
    op: Operation, positions: dict[Value, Position], shapes: Shapes
) -> Position | None:
    uses = [use for use in op.uses if use.value in positions]
    landings = {access.landing(use, positions[use.value], shapes) for use in uses}
    return landings.pop() if len(landings) == 1 and not has_control_flow(op) else None


def _is_worth_ending_at(op: Operation) -> bool:
    """Kernels read through views, so a view is better left to them."""
    if not isinstance(op, linalg.GenericOp):
        return False
    return not access.is_view(op) or all(user.terminator for user in op.result.users)
