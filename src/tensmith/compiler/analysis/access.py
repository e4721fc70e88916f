"""Which elements of its operands an element of a result comes from.

Layouts, fusion and code generation all ask this, and get their answers as symbolic positions.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.ir import AffineMap, Index, Operation, TensorType, Use, Value, expr
from tensmith.compiler.ir.attributes import dim

Position = tuple[Index, ...]

_MAX_DECODING_OPS = 10
_STEP = "step"
_ARITHMETIC = (arith.ElementwiseOp, arith.ConstantOp, linalg.IndexOp)


class Element(NamedTuple):
    """One element of a tensor."""

    tensor: Value
    position: Position

    @property
    def variables(self) -> set[expr.Var]:
        return {variable for index in self.position for variable in expr.variables(index)}

    @property
    def follows_steps(self) -> bool:
        """Whether it is another element in each step of a reduction that reads it."""
        return any(map(is_step, self.variables))


def is_step(variable: expr.Var) -> bool:
    return variable.name.startswith(_STEP)


def counters(prefix: str, shape: Shape) -> Position:
    """A position that ranges over all of `shape`."""
    return tuple(expr.counter(f"{prefix}{axis}", size) for axis, size in enumerate(shape))


def map_of(loops: Position, position: Position) -> AffineMap:
    """The indexing map that reads at `position`, in a nest of loops with these counters."""
    dims = {str(counter): dim(n) for n, counter in enumerate(loops)}
    return AffineMap(len(loops), tuple(expr.substitute(i, dims) for i in position))


def is_copy(op: Operation | None) -> bool:
    """Whether this is a generic that only moves elements: a transpose, say, or a broadcast."""
    return (
        isinstance(op, linalg.GenericOp)
        and len(op.uses) == 2
        and isinstance(op.operands[0].type, TensorType)
        and op.body.first is op.body.last
        and op.body.terminator.operands == op.body.arguments[:1]
        and not op.reduction_dims
    )


def is_view(op: Operation | None) -> bool:
    """Whether a reader can look straight through this op, by index arithmetic."""
    if isinstance(op, tsm.ReshapeOp | tensor.ExtractSliceOp | tensor.CastOp):
        return True
    return isinstance(op, linalg.GenericOp) and not op.stored and is_copy(op)


def unrolling(op: Operation | None) -> tuple[int, ...]:
    return op.unrolled if isinstance(op, linalg.GenericOp) else ()


def is_reduction(op: Operation | None) -> bool:
    return isinstance(op, linalg.GenericOp) and bool(op.reduction_dims)


def is_one_number(op: Operation) -> bool:
    """Whether this is arithmetic that gives a single element, such as a scale."""
    return (
        isinstance(op, linalg.GenericOp)
        and len(op.results) == 1
        and all(size == 1 for size in op.result.shaped.shape)
        and not op.reduction_dims
        and not op.stored
        and all(isinstance(nested, _ARITHMETIC) for nested in op.body.ops[:-1])
    )


def is_windowed(op: linalg.GenericOp) -> bool:
    """Whether an input is read at sums or multiples of loops, as by a convolution or a pool."""
    reads = (read for indexing in op.maps for read in indexing.results)
    return any(not isinstance(read, int) and expr.as_var(read) is None for read in reads)


def is_constant(value: Value, depth: int = _MAX_DECODING_OPS) -> bool:
    """Whether this is a constant, or what a few elementwise ops and views decode from some."""
    op = value.op
    if op is None or depth == 0 or isinstance(op, arith.ConstantOp):
        return isinstance(op, arith.ConstantOp)
    if is_view(op):
        return is_constant(op.operands[0], depth - 1)
    if not isinstance(op, linalg.GenericOp) or op.reduction_dims or op.stored:
        return False
    read = [use.value for use in tensors_read(op)]
    return (
        len(op.results) == 1
        and bool(read)
        and all(is_constant(operand, depth - 1) for operand in read)
        and all(isinstance(nested, _ARITHMETIC) for nested in op.body.ops[:-1])
    )


def loops_at(element: Element, reduced: Sequence[Index] = ()) -> Position:
    """The point of a structured op's loop nest that adds to `element`, in the step `reduced`.

    A result that lacks a parallel loop is the same all along it.
    """
    op = element.tensor.op
    assert isinstance(op, linalg.StructuredOp)
    indexing = op.maps[len(op.inputs) + element.tensor.index]
    point = dict(zip(indexing.positions, element.position, strict=True))
    point.update(zip(op.reduction_dims, reduced, strict=True))
    return tuple(point.get(loop, 0) for loop in range(indexing.dims))


@lru_cache(maxsize=1 << 12)
def reshaped(position: Position, shape: Shape, new_shape: Shape) -> Position:
    """Axes are regrouped only as far as needed, so the others keep their simple indices."""
    for cut in range(1, len(shape)):
        for new_cut in range(len(new_shape) + 1):
            if expr.product(shape[:cut]) == expr.product(new_shape[:new_cut]):
                head = reshaped(position[:cut], shape[:cut], new_shape[:new_cut])
                return head + reshaped(position[cut:], shape[cut:], new_shape[new_cut:])
    return expr.delinearize(expr.linearize(position, shape), new_shape)


def source_of(element: Element, shapes: Shapes) -> Element:
    """One step back through a view. Through a pad, the position may lie outside the source."""
    op, position = element.tensor.op, element.position
    assert op is not None
    source = op.operands[0]
    if isinstance(op, linalg.GenericOp):
        position = op.maps[0](loops_at(element))
    elif isinstance(op, tsm.ReshapeOp):
        position = reshaped(position, shapes.of(op.result), shapes.of(source))
    elif isinstance(op, tensor.PadOp):
        position = tuple(i - shapes.index(low) for i, low in zip(position, op.low, strict=True))
    elif isinstance(op, tensor.ExtractSliceOp):
        kept = dict(zip(op.kept_axes(op.result.shaped.shape), position, strict=True))
        position = tuple(
            shapes.index(offset) + kept.get(axis, 0) * shapes.index(stride)
            for axis, (offset, stride) in enumerate(zip(op.offsets, op.strides, strict=True))
        )
    return Element(source, position)


def locate(element: Element, shapes: Shapes, pads: bool = False) -> Element:
    """Looks through views, and pads if asked, to where `element` is computed or kept."""
    while is_view(element.tensor.op) or (pads and isinstance(element.tensor.op, tensor.PadOp)):
        element = source_of(element, shapes)
    return element


def sources_of(element: Element, shapes: Shapes, serial: int) -> list[Element]:
    """The elements that are read for `element`, gathers aside.

    The steps of a reduction are new variables, which `serial` tells from those of other reductions.
    """
    op = element.tensor.op
    if is_view(op) or isinstance(op, tensor.PadOp):
        return [source_of(element, shapes)]
    if not isinstance(op, linalg.GenericOp):
        return []
    extents = shapes.loops(op)
    steps = counters(f"{_STEP}{serial}_", tuple(extents[loop] for loop in op.reduction_dims))
    point = loops_at(element, steps)
    return [Element(use.value, op.maps[use.index](point)) for use in tensors_read(op)]


def tensors_read(op: linalg.StructuredOp) -> list[Use]:
    """A reduction may have no steps, so it needs its initial values in any case."""
    first_output = len(op.inputs)
    return [
        use
        for use in op.uses
        if isinstance(use.value.type, TensorType)
        and (op.reads(use) or (use.index >= first_output and op.reduction_dims))
    ]


def trace(element: Element, shapes: Shapes) -> Iterator[tuple[Element, int]]:
    """Everything that is read for `element`, each with about how many times."""
    pending, seen, serials = [(element, 1)], {element}, count()
    while pending:
        element, times = pending.pop()
        yield element, times
        op = element.tensor.op
        if isinstance(op, linalg.GenericOp):
            extents = shapes.loops(op)
            times *= expr.estimate(expr.product(extents[loop] for loop in op.reduction_dims))
        for source in sources_of(element, shapes, next(serials)):
            if source not in seen:
                seen.add(source)
                pending.append((source, times))


def landing(use: Use, position: Position, shapes: Shapes) -> Position | None:
    """Where an operand's element ends up, if the user maps elements one to one."""
    op = use.op
    if isinstance(op, tsm.ReshapeOp | tensor.CastOp):
        return reshaped(position, shapes.of(use.value), shapes.of(op.result))
    if not isinstance(op, linalg.GenericOp) or op.reduction_dims or len(op.results) != 1:
        return None
    extents, sizes = shapes.loops(op), shapes.of(use.value)
    point: list[Index] = [0] * len(extents)
    unmatched = {loop for loop, extent in enumerate(extents) if extent != 1}
    for loop, size, index in zip(op.maps[use.index].positions, sizes, position, strict=True):
        if size == 1:
            continue
        if loop is None or loop not in unmatched:
            return None
        unmatched.remove(loop)
        point[loop] = index
    return None if unmatched else op.maps[-1](point)
