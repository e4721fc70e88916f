"""Products that a warpgroup starts, and later waits for. All its threads make the same calls.

One has 64 rows, whose sums are f32 in the threads' registers. Of each 8 columns, warp `w` holds:

                     columns 0 1   2 3   4 5   6 7
    row 16 w        registers 0 1 of the lanes 0 to 3
    row 16 w + 1    the same of the lanes 4 to 7, and so on
    row 16 w + 8    registers 2 3 of the lanes 0 to 3
"""

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.emitter import Emitter
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import STEP, Factor
from tensmith.compiler.dialects import gpu
from tensmith.compiler.ir import Index, Type, Value, types

ROWS = 64
WARP, WARPGROUP = 32, 128
WARP_ROWS = ROWS * WARP // WARPGROUP
_LEFT_REGISTERS = 4  # of a step


def zeros(e: Emitter, columns: int) -> list[Value]:
    return [e.constant(0, types.f32)] * (ROWS * columns // WARPGROUP)


def undefined(e: Emitter, count: int) -> list[Value]:
    """Registers for a product that adds to nothing, at no cost."""
    return ptx.instruction(e, "", results=[types.f32] * count)


def place(thread: Index, register: int) -> tuple[Index, Index]:
    """The row and the column of a sum."""
    row = thread // WARP * WARP_ROWS + thread % WARP // 4 + register // 2 % 2 * 8
    return row, register // 4 * 8 + thread % 4 * 2 + register % 2


def as_left(e: Emitter, values: Sequence[Value], element: Type) -> list[Value]:
    """Rounds f32 that lie as sums do, to be the left factor of another product."""
    pairs = (e.emit(gpu.PackOp(values[n : n + 2])) for n in range(0, len(values), 2))
    return [e.scalar(pair).to(element).value for pair in pairs]


def multiply(
    e: Emitter,
    left: Factor | Sequence[Value],
    right: Factor,
    sums: Sequence[Value],
    adds: Value | bool = True,
) -> list[Value]:
    """Starts `left @ right`, plus `sums` if it `adds`. Only products may use the result yet."""
    operands: dict[str, Any] = {} if isinstance(adds, bool) else {"adds": adds}
    element = right.tile.element
    opcode = f"wgmma.mma_async.sync.aligned.m{ROWS}n{right.count}k{STEP}.f32.{element}.{element}"
    lines = [".reg .b64 left, right;", "wgmma.fence.sync.aligned;"]
    for step in range(right.steps):
        operands[f"right{step}"] = right.lower_word(step)
        lines.append(f"mov.b64 right, {{$right{step}, {right.upper_word}}};")
        if isinstance(left, Factor):
            operands[f"left{step}"] = left.lower_word(step)
            lines.append(f"mov.b64 left, {{$left{step}, {left.upper_word}}};")
            source, turns = "left", f"{left.turned:d}, {right.turned:d}"
        else:
            operands[f"left{step}"] = [*left[step * _LEFT_REGISTERS :][:_LEFT_REGISTERS]]
            source, turns = f"$left{step}", f"{right.turned:d}"
        keeps = 1 if step else int(adds) if isinstance(adds, bool) else "$adds"
        lines.append(f"{opcode} $out, {source}, right, {keeps}, 1, 1, {turns};")
    return ptx.instruction(e, "\n".join(["{", *lines, "}"]), updates=sums, **operands)


def commit(e: Emitter) -> None:
    """Makes a batch of the products that were started since the last one."""
    ptx.instruction(e, "wgmma.commit_group.sync.aligned;")


def wait(e: Emitter, pending: int, sums: Sequence[Value] = ()) -> list[Value]:
    """Until at most the last `pending` batches still run. Returns `sums`, ready for any use."""
    return ptx.instruction(e, f"wgmma.wait_group.sync.aligned {pending};", updates=sums)
