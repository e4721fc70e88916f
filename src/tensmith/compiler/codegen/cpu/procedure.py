"""The schedule for a `tsm.procedure`: its own scalar code, with its grid shared out."""

from tensmith.compiler.codegen.elements import Elements
from tensmith.compiler.codegen.emitter import ONE
from tensmith.compiler.codegen.kernel import Grid, Kernel
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import expr

_MAX_WORKGROUPS = 256


def emit_procedure(kernel: Kernel, op: tsm.ProcedureOp) -> Grid:
    e = kernel.emitter
    extents = [expr.maximum(0, kernel.shapes.index(size)) for size in op.grid]
    count = expr.product(extents)
    share = expr.ceildiv(count, _MAX_WORKGROUPS)
    grid = expr.minimum(count, _MAX_WORKGROUPS), 1, 1

    group, _, _ = kernel.workgroup(grid)
    for step in e.loop(expr.minimum(share, count - group * share)):
        point = expr.delinearize(e.named(group * share + step, count), extents)
        body = Elements(kernel, 1).body(ONE)
        body.tensors = dict(zip(op.buffers, (*op.inputs, *op.outputs), strict=True))
        body.run(op.body, [*map(e.named, point, extents), *[None] * len(op.buffers)])
    return grid
