"""Assertions for what MLIR leaves undefined: sizes that disagree, and slices out of range.

Kernels trust their shapes. The other frontends assert such things as they build each op.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import singledispatch

from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.dialects import arith, cf, func, linalg, scf, tensor, tsm
from tensmith.compiler.dialects.idioms import runs_on_host
from tensmith.compiler.dialects.slicing import SliceOp
from tensmith.compiler.ir import Builder, Index, Operation, ShapedType, Value, expr, types


@dataclass(frozen=True)
class _Claim:
    """`low <= high`"""

    low: Index
    high: Index
    message: str
    details: tuple[str | Index, ...]
    """What the error goes on to say, with the numbers of the call."""


def guard_shapes(module: Operation) -> None:
    for function in [op for op in module.body if op.regions and op.regions[0].blocks]:
        shapes = Shapes(function if isinstance(function, func.FunctionLike) else module)
        given = _input_sizes(function, shapes)
        made: set[tuple[object, Index]] = set()
        for op in filter(runs_on_host, list(function.walk())):
            for claim in _claims(op, shapes):
                slack = claim.high - claim.low
                if not expr.at_most(0, slack) and (op.block, slack) not in made:
                    made.add((op.block, slack))
                    _assert(op, claim, shapes, given)


def _input_sizes(function: Operation, shapes: Shapes) -> set[expr.Var]:
    if not isinstance(function, func.FunctionLike) or not function.is_public:
        return set()
    tensors = [value for value in function.body.arguments if isinstance(value.type, ShapedType)]
    return {v for value in tensors for size in shapes.of(value) for v in expr.variables(size)}


def _assert(op: Operation, claim: _Claim, shapes: Shapes, given: set[expr.Var]) -> None:
    builder = Builder.before(op)
    holds = arith.CmpIOp("sle", *(shapes.emit(builder, side) for side in (claim.low, claim.high)))
    unknowns = set(expr.variables(claim.high - claim.low))
    blames_inputs = bool(unknowns) and unknowns <= given
    problem = f"{op.name}: {claim.message} in {op.location}: "
    shown = (d if isinstance(d, str) else shapes.mixed(builder, d) for d in claim.details)
    builder.insert(cf.assertion(builder.emit(holds), problem, *shown, input_error=blames_inputs))


def _equal(a: Shape, b: Shape, message: str) -> Iterator[_Claim]:
    for x, y in zip(a, b, strict=True):
        details = x, " and ", y
        yield from (_Claim(x, y, message, details), _Claim(y, x, message, details))


def _nonnegative(sizes: list[int | Value], shapes: Shapes) -> Iterator[_Claim]:
    return (_Claim(0, size, "a size is negative", (size,)) for size in map(shapes.index, sizes))


def _inside(first: Index, last: Index, size: Index, count: Index, message: str) -> Iterator[_Claim]:
    """Both ends lie in `[0, size)`, unless `count` says that there is nothing between them."""
    any_at_all, details = expr.minimum(count, 1), (first, " to ", last, " in a size of ", size)
    for end in (first, last):
        yield _Claim(0, end * any_at_all, message, details)
        yield _Claim((end + 1) * any_at_all, size, message, details)


@singledispatch
def _claims(op: Operation, shapes: Shapes) -> Iterator[_Claim]:
    yield from ()


@_claims.register
def _empty(op: tensor.EmptyOp, shapes: Shapes) -> Iterator[_Claim]:
    yield from _nonnegative(op.sizes, shapes)


@_claims.register
def _pad(op: tensor.PadOp, shapes: Shapes) -> Iterator[_Claim]:
    yield from _nonnegative(op.low + op.high, shapes)
    axes = zip(op.low, shapes.of(op.source), op.high, strict=True)
    sizes = tuple(shapes.index(low) + size + shapes.index(high) for low, size, high in axes)
    yield from _equal(sizes, shapes.of(op.result), f"the padded tensor is no {op.result.type}")


@_claims.register
def _cast(op: tensor.CastOp, shapes: Shapes) -> Iterator[_Claim]:
    message = f"the tensor is no {op.result.type}"
    yield from _equal(shapes.of(op.source), shapes.of(op.result), message)


@_claims.register
def _reshape(op: tsm.ReshapeOp, shapes: Shapes) -> Iterator[_Claim]:
    yield from _nonnegative(op.sizes, shapes)
    before, after = (expr.product(shapes.of(value)) for value in (op.source, op.result))
    yield from _equal((before,), (after,), "the number of elements would change")


@_claims.register
def _concat(op: tensor.ConcatOp, shapes: Shapes) -> Iterator[_Claim]:
    whole, axis = shapes.of(op.result), op.axis
    length = expr.total(shapes.of(part)[axis] for part in op.inputs)
    for shape in map(shapes.of, op.inputs):
        yield from _equal(
            (*shape[:axis], length, *shape[axis + 1 :]), whole, "the parts do not fit"
        )


@_claims.register
def _slice(op: SliceOp, shapes: Shapes) -> Iterator[_Claim]:
    yield from _nonnegative(op.sizes, shapes)
    whole = op.dest if isinstance(op, tensor.InsertSliceOp) else op.operands[0]
    offsets, sizes, strides = (
        [*map(shapes.index, row)] for row in (op.offsets, op.sizes, op.strides)
    )
    for offset, size, stride, extent in zip(offsets, sizes, strides, shapes.of(whole), strict=True):
        yield from _inside(
            offset, offset + (size - 1) * stride, extent, size, "the slice is out of range"
        )
    if isinstance(op, tensor.InsertSliceOp):
        kept = tuple(sizes[axis] for axis in op.kept_axes(op.source.shaped.shape))
        yield from _equal(kept, shapes.of(op.source), "the slice's sizes are not the source's")


@_claims.register
def _softmax(op: linalg.SoftmaxOp, shapes: Shapes) -> Iterator[_Claim]:
    yield from _equal(shapes.of(op.input), shapes.of(op.output), "the operands' sizes differ")


@_claims.register
def _loop(op: scf.ForOp, shapes: Shapes) -> Iterator[_Claim]:
    if op.step.type == types.index:
        step = shapes.index(op.step)
        yield _Claim(1, step, "the step is not positive", (step,))


@_claims.register
def _loop_nest(op: linalg.GenericOp, shapes: Shapes) -> Iterator[_Claim]:
    loops = shapes.loops(op)
    points = expr.product(loops)
    for n, (operand, access) in enumerate(zip(op.operands, op.maps, strict=True)):
        sizes = shapes.of(operand) if isinstance(operand.type, ShapedType) else ()
        for axis, (index, loop, size) in enumerate(
            zip(access.results, access.positions, sizes, strict=True)
        ):
            message = f"axis {axis} of operand {n} does not fit the other operands"
            if loop is not None:
                yield from _equal((loops[loop],), (size,), message)
            else:
                yield from _inside(*_extremes(index, loops), size, points, message)


def _extremes(index: Index, loops: Shape) -> tuple[Index, Index]:
    """Bounds on an affine index, by taking each term at its own worst."""
    index, (low, high) = _split_remainders(index)
    for monomial, coefficient in expr.terms_of(index).items():
        ends = [_atom_extremes(atom, loops) for atom in monomial]
        least, most = (expr.product(pair[side] for pair in ends) * coefficient for side in (0, 1))
        low, high = (low + least, high + most) if coefficient > 0 else (low + most, high + least)
    return low, high


def _split_remainders(index: Index) -> tuple[Index, tuple[Index, Index]]:
    """Takes out each `a mod b`, whose two terms are not at their worst together."""
    low, high = 0, 0
    for monomial, coefficient in list(expr.terms_of(index).items()):
        atom = monomial[0] if len(monomial) == 1 else None
        if (
            isinstance(atom, expr.Apply)
            and isinstance(atom.right, int)
            and coefficient % atom.right == 0
        ):
            times = -coefficient // atom.right
            rest = index - (atom.left % atom.right) * times
            if len(expr.terms_of(rest)) + 1 < len(expr.terms_of(index)):
                reach = times * (atom.right - 1)
                index, low, high = rest, low + min(reach, 0), high + max(reach, 0)
    return index, (low, high)


def _atom_extremes(atom: expr.Atom, loops: Shape) -> tuple[Index, Index]:
    if isinstance(atom, expr.Var):
        return 0, loops[int(atom.name[1:])] - 1
    low, high = _extremes(atom.left, loops)
    return low // atom.right, high // atom.right
