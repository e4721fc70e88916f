"""Several small results that have nothing to do with each other, each in workgroups of its own."""

from tensmith.compiler.codegen.emit.emitter import ONE
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.ir import expr
from tensmith.compiler.targets.gpu import GpuTarget


def has_separate_results(kernel: Kernel) -> bool:
    return len({result.op or result for result in kernel.results}) > 1


def emit_side_by_side(kernel: Kernel, device: GpuTarget) -> Grid:
    group = Workgroup(kernel, device, device.card.threads // 2)
    e, shapes = group.e, [kernel.shapes.of(result) for result in kernel.results]
    counts = [expr.ceildiv(expr.product(shape), group.threads) for shape in shapes]
    grid = expr.total(counts), 1, 1
    number = kernel.workgroup(grid)[0] * group.threads + group.thread
    for result, array, shape, count in zip(
        kernel.results, kernel.outputs, shapes, counts, strict=True
    ):
        size = expr.product(shape)
        with e.when(e.less(number, size, unsigned=True)):
            position = group.places(e.named(number, size), shape)
            kernel.memory.store(group.elements.at(result, position), array, position, ONE)
        number -= count * group.threads
    return grid
