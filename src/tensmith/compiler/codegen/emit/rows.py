"""What a loop over a dispatch's result needs at each point, and what only once in each row."""

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.dialects import linalg
from tensmith.compiler.ir import expr


def row_values(kernel: Kernel, row: Position) -> list[Element]:
    """The computed elements that are the same all along `row`, each after those it needs."""
    if not any(map(access.is_reduction, kernel.dispatch.body)):
        return []
    rest = access.counters("axis", kernel.shapes.of(kernel.results[0]))[len(row) :]
    fixed = [
        element
        for element, _ in access.trace(results_at(kernel, (*row, *rest))[0], kernel.shapes)
        if not any(v.name.startswith(("axis", "step")) for v in element.variables)
    ]
    ops = kernel.dispatch.find(linalg.GenericOp)
    return [element for op in ops for element in fixed if element.tensor.op is op]


def depth_of(element: Element, position: Position) -> int:
    """How many leading axes it takes to fix `element`."""
    used = (axis for axis, index in enumerate(position) if expr.as_var(index) in element.variables)
    return max(used, default=-1) + 1


def reductions_at(kernel: Kernel, position: Position) -> list[Element]:
    """The elements of reductions that go into the result at `position`, the innermost first."""
    if not any(map(access.is_reduction, kernel.dispatch.body)):
        return []
    traced = access.trace(results_at(kernel, position)[0], kernel.shapes)
    return [element for element, _ in traced if access.is_reduction(element.tensor.op)][::-1]


def results_at(kernel: Kernel, position: Position) -> list[Element]:
    """The element of each result that is computed along with the first one's at `position`."""
    first, op = Element(kernel.results[0], position), kernel.results[0].op
    if len(kernel.results) == 1:
        return [first]
    assert isinstance(op, linalg.GenericOp)
    loops = access.loops_at(first, [0] * len(op.reduction_dims))
    return [Element(r, op.maps[len(op.inputs) + r.index](loops)) for r in kernel.results]
