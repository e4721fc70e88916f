"""Rules for `linalg.generic` on tensors."""

from collections.abc import Sequence

from tensmith.compiler.analysis.access import is_view
from tensmith.compiler.analysis.contraction import as_float_product
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.dialects.idioms import Access, cast_to, is_elementwise, is_plain, splat_value
from tensmith.compiler.dialects.quantized import DequantizeOp
from tensmith.compiler.ir import DYNAMIC, AffineMap, Builder, ShapedType, Value, types
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.rewrite import has_no_effect
from tensmith.compiler.rewriting.permuting import through_copy
from tensmith.compiler.rewriting.rules import Rules

RULES = Rules()


def _rebuild(
    op: linalg.GenericOp, builder: Builder, inputs: Sequence[Access], outputs: Sequence[int]
) -> linalg.GenericOp:
    """Moves the body of `op` to a generic on other inputs, and on some of its outputs."""
    count = len(op.inputs)
    maps = [access for _, access in inputs] + [op.maps[count + n] for n in outputs]
    values = [value for value, _ in inputs]
    new = linalg.GenericOp(values, [op.outputs[n] for n in outputs], maps, op.reduction_dims)
    return builder.insert(new.with_body_of(op))


def _accesses(op: linalg.GenericOp) -> list[Access]:
    return list(zip(op.inputs, op.maps, strict=False))


def _extents(operand: Value, access: AffineMap) -> set[tuple[int, bool]]:
    """The loops whose extents an operand tells, each with whether it tells them statically."""
    shape = operand.type.shape if isinstance(operand.type, ShapedType) else ()
    axes = [(n, size) for n, size in zip(access.positions, shape, strict=True) if n is not None]
    return {(n, False) for n, _ in axes} | {(n, True) for n, size in axes if size != DYNAMIC}


def _is_spare(op: linalg.GenericOp, position: int, gone: Sequence[int]) -> bool:
    """Whether the other operands tell all that this one does about the loops."""
    missing = _extents(op.operands[position], op.maps[position])
    for n, (operand, access) in enumerate(zip(op.operands, op.maps, strict=True)):
        if n != position and n not in gone:
            missing -= _extents(operand, access)
    return not missing


@RULES.on(linalg.GenericOp)
def needless_inputs(op: linalg.GenericOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    """Drops what is unread or repeated, and turns splats into scalars. A matmul keeps its form."""
    if isinstance(op, DequantizeOp):
        return None
    accesses, arguments = _accesses(op), list(op.body.arguments)
    gone: list[int] = []
    for n, (operand, _) in enumerate(accesses):
        first = accesses.index(accesses[n])
        is_splat = isinstance(operand.op, linalg.FillOp | arith.ConstantOp)
        is_scalar = not isinstance(operand.type, ShapedType)
        may_go = is_scalar or (not op.reduction_dims and (is_splat or first < n))
        if (arguments[n].uses and not may_go) or not _is_spare(op, n, gone):
            continue
        if arguments[n].uses:
            inside = Builder.at_start(op.body, op.location)
            stand_in = operand if is_scalar else splat_value(inside, operand)
            stand_in = stand_in or (arguments[first] if first < n else None)
            if stand_in is None:
                continue
            arguments[n].replace_with(stand_in)
        gone.append(n)
    if not gone:
        return None
    for n in gone:
        op.body.erase_argument(arguments[n])
    kept = [access for n, access in enumerate(accesses) if n not in gone]
    return _rebuild(op, builder, kept, range(len(op.outputs))).results


@RULES.on(linalg.GenericOp)
def unused_result(op: linalg.GenericOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    if len(op.results) < 2:
        return None
    for n, result in enumerate(op.results):
        position = len(op.inputs) + n
        if not result.uses and not op.reads(op.uses[position]) and _is_spare(op, position, ()):
            yielded = op.body.terminator.operands
            op.body.terminator.set_operands(yielded[:n] + yielded[n + 1 :])
            op.body.erase_argument(op.body.arguments[position])
            others = [other for other in range(len(op.results)) if other != n]
            results = _rebuild(op, builder, _accesses(op), others).results
            return [*results[:n], op.outputs[n], *results[n:]]
    return None


@RULES.on(linalg.GenericOp)
def uniform_result(op: linalg.GenericOp, builder: Builder, shapes: Shapes) -> Value | None:
    """A generic that yields the same scalar everywhere is a fill."""
    if not is_elementwise(op) or not has_no_effect(op):
        return None
    [yielded] = op.body.terminator.operands
    if yielded.block is op.body:
        if not isinstance(yielded.op, arith.ConstantOp):
            return None
        yielded = builder.emit(yielded.op.clone())
    return builder.emit(linalg.FillOp(yielded, op.outputs[0]))


@RULES.on(linalg.GenericOp)
def plain_copy(op: linalg.GenericOp, builder: Builder, shapes: Shapes) -> Value | None:
    if not _is_view(op):
        return None
    [source], shape = op.inputs, shapes.of(op.result)
    if op.maps[0] != op.maps[1]:
        place = tuple(0 if size == 1 else dim(axis) for axis, size in enumerate(shape))
        _, access = through_copy(op, AffineMap(len(place), place))
        if access.results != place or shapes.of(source) != shape:
            return None
    return cast_to(builder, source, op.result.type)


@RULES.on(linalg.GenericOp)
def copy_chain(op: linalg.GenericOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    """Two transposes or broadcasts in a row are one."""
    first = op.operands[0].op
    if not isinstance(first, linalg.GenericOp) or not all(map(_is_view, (op, first))):
        return None
    if not all(is_plain(copy.maps[0]) for copy in (op, first)):
        return None
    return _rebuild(op, builder, [through_copy(first, op.maps[0])], [0]).results


def _is_view(op: linalg.GenericOp) -> bool:
    return is_view(op) and is_elementwise(op)


@RULES.on(linalg.GenericOp)
def no_iterations(op: linalg.GenericOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    has_none = any(0 in getattr(operand.type, "shape", ()) for operand in op.operands)
    return op.outputs if has_none and op.results and 0 in shapes.loops(op) else None


@RULES.on(linalg.GenericOp)
def widened_factor(op: linalg.GenericOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    """A product widens f16 as it reads it, which spares a kernel and suits matrix units."""
    accesses = _accesses(op)
    for n, (operand, indexing) in enumerate(accesses if as_float_product(op) else []):
        cast = operand.op
        if (
            isinstance(cast, linalg.GenericOp)
            and _only_widens_f16(cast)
            and op.result.shaped.element == types.f32
        ):
            accesses[n] = cast.inputs[0], indexing
            new = _rebuild(op, builder, accesses, [0])
            factor = new.body.arguments[n]
            [use], factor.type = factor.uses, types.f16
            use.set(Builder.at_start(new.body).emit(arith.ExtFOp(factor, types.f32)))
            return new.results
    return None


def _only_widens_f16(op: linalg.GenericOp) -> bool:
    elements = [types.element_of(operand.type) for operand in op.operands]
    is_cast = [type(nested) for nested in op.body.ops[:-1]] == [arith.ExtFOp]
    return is_cast and elements == [types.f16, types.f32] and all(m.is_identity for m in op.maps)
