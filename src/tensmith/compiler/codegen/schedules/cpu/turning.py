"""Reads a transposed operand in squares that are turned in registers, instead of by gathers."""

from collections.abc import Sequence

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element
from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.memory import transpose
from tensmith.compiler.dialects import tensor
from tensmith.compiler.ir import Index, expr, types


def crosswise_reads(kernel: Kernel, result: Element, lane: Index) -> list[Element]:
    """The elements in memory that `result` reads outside reductions, and whose lanes lie apart."""
    if any(isinstance(op, tensor.PadOp) for op in kernel.dispatch.body):
        return []
    return [
        element
        for element, _ in access.trace(result, kernel.shapes)
        if element.tensor in kernel.arrays
        and element.tensor.shaped.element != types.i1
        and not element.follows_steps
        and expr.stride_of(address_of(kernel, element), lane) not in (0, 1, None)
    ]


def address_of(kernel: Kernel, element: Element) -> Index:
    return kernel.arrays[element.tensor].address(element.position)


def load_turned(kernel: Kernel, neighbours: Sequence[Element], lanes: Lanes) -> None:
    """Loads these vectors ahead of their use, if each lies one element after the one before."""
    e, first, lane = kernel.emitter, neighbours[0], expr.as_var(lanes.lane)
    start = address_of(kernel, first)
    if lane is None or not 1 < len(neighbours) <= lanes.width:
        return
    places = [(element.tensor, address_of(kernel, element)) for element in neighbours]
    if places != [(first.tensor, start + n) for n in range(len(neighbours))]:
        return
    across, flat = Lanes(lanes.width, len(neighbours)), kernel.arrays[first.tensor].flat
    starts = [
        expr.substitute(start, {lane.name: expr.minimum(n, lanes.count - 1)})
        for n in range(lanes.width)
    ]
    rows = [kernel.memory.load(flat, [row + across.lane], across) for row in starts]
    for element, column in zip(neighbours, transpose(e, rows), strict=False):
        e.known[element, lanes] = column
