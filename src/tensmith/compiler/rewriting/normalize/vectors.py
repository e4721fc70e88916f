"""A source program's vectors are small tensors. Schedules choose the machine's own later."""

from functools import reduce

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, func, tensor, vector
from tensmith.compiler.dialects.idioms import (
    as_value,
    computed,
    empty,
    filled,
    loop_position,
    sizes_of,
)
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import (
    AffineMap,
    Builder,
    DenseElements,
    Operation,
    TensorType,
    Value,
    VectorType,
    types,
)
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.rewriting.normalize.control import branch
from tensmith.compiler.rewriting.rules import Rules

RULES = Rules()
Transfer = vector.TransferReadOp | vector.TransferWriteOp


def retype_as_tensors(module: Operation) -> None:
    changed = False
    for op in module.walk():
        for value in op.defined_values():
            if isinstance(value.type, VectorType):
                value.type, changed = TensorType(value.type.shape, value.type.element), True
                if isinstance(op, arith.ConstantOp):
                    op.value = DenseElements(op.value.array, value.shaped)
    if not changed:
        return
    for function in module.find(func.FunctionLike):
        if not function.is_declaration:
            function.update_type()


@RULES.on(vector.BroadcastOp)
def broadcast(op: vector.BroadcastOp, builder: Builder, shapes: Shapes) -> Value:
    type = op.result.shaped
    if not isinstance(op.source.type, TensorType):
        return filled(builder, op.source, type.shape)
    axes = enumerate(op.source.type.shape, type.rank - op.source.type.rank)
    access = AffineMap(type.rank, tuple(0 if size == 1 else dim(axis) for axis, size in axes))
    return computed(
        builder, empty(builder, type.shape, type.element), [(op.source, access)], lambda x: x
    )


def _moving(op: Transfer) -> dict[int, int]:
    """For each axis of the base that the vector spans, in order, the vector's axis along it."""
    pairs = ((axis, n) for n, axis in enumerate(op.permutation_map.positions) if axis is not None)
    return dict(sorted(pairs))


def _element_if(
    builder: Builder, conditions: list[Scalar], source: Value, place: list[Scalar], otherwise: Value
) -> Scalar:
    """Reads `source` only where all the conditions hold."""

    def read() -> list[Value]:
        return [builder.emit(tensor.ExtractOp(source, [index.value for index in place]))]

    if not conditions:
        return Scalar(builder, read()[0])
    holds = reduce(Scalar.__and__, conditions).value
    return Scalar(builder, branch(builder, holds, [otherwise.type], read, lambda: [otherwise])[0])


def _mask_at(
    op: Transfer, builder: Builder, conditions: list[Scalar], lanes: list[Scalar]
) -> list[Scalar]:
    if op.mask is None:
        return conditions
    place = [lanes[n] for n in _moving(op).values()]
    return [_element_if(builder, conditions, op.mask, place, arith.constant(builder, 0, types.i1))]


@RULES.on(vector.TransferReadOp)
def read(op: vector.TransferReadOp, builder: Builder, shapes: Shapes) -> Value | None:
    if not isinstance(op.base.type, TensorType):
        return None
    type, sizes = op.result.shaped, [as_value(builder, n) for n in sizes_of(builder, op.base)]

    def formula() -> Scalar:
        lanes, inside = loop_position(builder, type.rank), []
        place = [Scalar(builder, start) for start in op.indices]
        for axis, n in _moving(op).items():
            place[axis] += lanes[n]
            if not op.in_bounds[n]:
                inside.append(place[axis] < Scalar(builder, sizes[axis]))
        return _element_if(
            builder, _mask_at(op, builder, inside, lanes), op.base, place, op.padding
        )

    return computed(builder, empty(builder, type.shape, type.element), [], formula)


@RULES.on(vector.TransferWriteOp)
def write(op: vector.TransferWriteOp, builder: Builder, shapes: Shapes) -> Value | None:
    """Cuts out the part of the base that the vector covers, updates it, and puts it back."""
    if not op.results:
        return None
    rank, moving, lengths = op.base.shaped.rank, _moving(op), op.value.shaped.shape
    offsets, sizes = list(op.indices), [as_value(builder, 1)] * rank
    for axis, n in moving.items():
        sizes[axis] = as_value(builder, lengths[n])
        if not op.in_bounds[n]:
            extent = Scalar(builder, as_value(builder, sizes_of(builder, op.base)[axis]))
            start = Scalar(builder, offsets[axis]).minimum(extent)
            offsets[axis], sizes[axis] = start.value, (extent - start).minimum(lengths[n]).value
    window = offsets, sizes, [1] * rank
    before = builder.emit(tensor.ExtractSliceOp(op.base, *window))

    def formula(old: Scalar) -> Scalar:
        position = loop_position(builder, rank)
        lanes = [position[axis] for axis in sorted(moving, key=moving.__getitem__)]
        return _element_if(builder, _mask_at(op, builder, [], lanes), op.value, lanes, old.value)

    output = empty(builder, sizes, op.base.shaped.element)
    after = computed(builder, output, [(before, AffineMap.identity(rank))], formula)
    return builder.emit(tensor.InsertSliceOp(after, op.base, *window))
