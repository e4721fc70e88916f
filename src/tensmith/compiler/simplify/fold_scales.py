"""Moves batch norm, and any other scale for each channel, into the weights before it.

`(conv(x, w) + b - mean) * scale` becomes `conv(x, w * scale) + bias`.
"""

from dataclasses import dataclass

import numpy as np

from tensmith.compiler import interpreter
from tensmith.compiler.analysis.contraction import as_float_product
from tensmith.compiler.dialects import arith, idioms, linalg
from tensmith.compiler.interpreter.elements import stored
from tensmith.compiler.interpreter.machine import Array
from tensmith.compiler.interpreter.structured import per_loop
from tensmith.compiler.ir import AffineMap, Builder, Operation, Value, types
from tensmith.compiler.ir.attributes import dim
from tensmith.errors import Error


@dataclass(frozen=True)
class _Affine:
    """`scale * sum + shift`. Both arrays have an axis for each of the sum's, of size 1 or full."""

    scale: Array
    shift: Array


def fold_scales(module: Operation) -> int:
    contractions = filter(None, map(as_float_product, module.find(linalg.GenericOp)))
    with np.errstate(all="ignore"):
        return sum(_fold(op) for op in contractions)


def _fold(op: linalg.GenericOp) -> bool:
    constant = [n for n, value in enumerate(op.inputs) if arith.constant_elements(value)]
    if len(constant) != 1 or not op.maps[-1].is_projected_permutation:
        return False
    weights, access = op.inputs[constant[0]], op.maps[constant[0]]
    element, elements = weights.shaped.element, arith.constant_elements(weights)
    assert elements is not None
    if element not in (types.f32, types.f64) or element != op.result.shaped.element:
        return False
    if len(weights.uses) > 1 or not idioms.reads_whole(op.body.arguments[constant[0]]):
        return False
    axes = op.maps[-1].used_dims
    end, affine = _longest_chain(
        op.result, {n for n, loop in enumerate(axes) if loop in access.positions}
    )
    if affine.scale.size == 1:
        return False
    scale = _rearranged(affine.scale, axes, access.positions)
    scaled = stored(elements.array * scale, element)
    if not np.isfinite(scaled).all():
        return False
    op.uses[constant[0]].set(idioms.constant_of(Builder.before(op), scaled, weights.type))
    assert end.op is not None
    end.replace_with(_shifted(Builder.before(end.op), op.result, affine.shift))
    return True


def _longest_chain(value: Value, channel_axes: set[int]) -> tuple[Value, _Affine]:
    """Follows the only users of `value`, for as long as they are affine in it."""
    unit = np.ones([1] * value.shaped.rank)
    affine = _Affine(unit, 0 * unit)
    while len(value.uses) == 1:
        [user] = value.users
        after = _through(user, value, affine) if isinstance(user, linalg.GenericOp) else None
        if after is None or not (np.isfinite(after.scale).all() and np.isfinite(after.shift).all()):
            break
        sizes = np.broadcast_shapes(after.scale.shape, after.shift.shape)
        if any(size > 1 and axis not in channel_axes for axis, size in enumerate(sizes)):
            break
        value, affine = user.result, after
    return value, affine


def _through(op: linalg.GenericOp, source: Value, before: _Affine) -> _Affine | None:
    """What the result of `op` is, given what its input `source` is."""
    if (
        not idioms.is_elementwise(op)
        or not op.maps[-1].is_identity
        or op.result.type != source.type
    ):
        return None
    shape = source.shaped.shape
    extents = [max(size, 1) for size in shape]
    place = tuple(0 if size == 1 else dim(axis) for axis, size in enumerate(shape))
    known: dict[Value, Array | _Affine] = {}
    for value, access, argument in zip(op.inputs, op.maps, op.body.arguments, strict=False):
        is_static = all(shape[n] > 0 for n in access.used_dims)
        if value is source and access(place) == place:
            known[argument] = before
        elif is_static and (elements := arith.constant_elements(value)):
            known[argument] = per_loop(elements.array, access, extents)
    constants = [value.op for value in op.captures() if isinstance(value.op, arith.ConstantOp)]
    for nested in (*constants, *op.body.ops[:-1]):
        if not all(value in known for value in nested.operands):
            return None
        result = _step(nested, [known[value] for value in nested.operands])
        if result is None:
            return None
        known[nested.result] = result
    yielded = known.get(op.body.terminator.operands[0])
    return yielded if isinstance(yielded, _Affine) else None


def _step(op: Operation, operands: list[Array | _Affine]) -> Array | _Affine | None:
    if not isinstance(op, arith.ElementwiseOp | arith.ConstantOp):
        return None
    arrays = [operand for operand in operands if not isinstance(operand, _Affine)]
    if len(arrays) == len(operands):
        try:
            return interpreter.evaluate(op, arrays)[0]
        except Error:
            return None
    if len(arrays) != 1:
        return None
    [x] = [operand for operand in operands if isinstance(operand, _Affine)]
    [c], x_is_first = arrays, operands[0] is x
    match op:
        case arith.AddFOp():
            return _Affine(x.scale, x.shift + c)
        case arith.SubFOp():
            return _Affine(x.scale, x.shift - c) if x_is_first else _Affine(-x.scale, c - x.shift)
        case arith.MulFOp():
            return _Affine(x.scale * c, x.shift * c)
        case arith.DivFOp() if x_is_first:
            return _Affine(x.scale / c, x.shift / c)
    return None


def _rearranged(array: Array, loops: tuple[int, ...], wanted: tuple[int | None, ...]) -> Array:
    """Gives `array`, whose axes go with `loops`, an axis for each of the `wanted` loops."""
    order = sorted(range(len(loops)), key=lambda n: (*wanted, loops[n]).index(loops[n]))
    shape = [array.shape[loops.index(loop)] if loop in loops else 1 for loop in wanted]
    return array.transpose(order).reshape(shape)


def _shifted(builder: Builder, value: Value, shift: Array) -> Value:
    if not shift.any():
        return value
    type = value.shaped
    varying = [axis for axis, size in enumerate(shift.shape) if size > 1]
    bias = stored(shift.squeeze(), type.element)
    inputs = [
        (value, AffineMap.identity(type.rank)),
        (
            idioms.constant_of(builder, bias, type.with_shape(bias.shape)),
            AffineMap.select(type.rank, varying),
        ),
    ]
    output = idioms.empty(builder, idioms.sizes_of(builder, value), type.element)
    return idioms.computed(builder, output, inputs, lambda x, b: x + b)
