"""Rules for the ops that make, slice, pad and reshape tensors."""

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, idioms, linalg, tensor, tsm
from tensmith.compiler.dialects.slicing import Mixed, SliceOp
from tensmith.compiler.ir import Builder, Operation, TensorType, Value, expr
from tensmith.compiler.rewriting.rules import Rules

RULES = Rules()


def _same_shape(a: Value, b: Value, shapes: Shapes) -> bool:
    return shapes.of(a) == shapes.of(b)


def _all_are(number: int, entries: list[Mixed], shapes: Shapes) -> bool:
    return all(shapes.index(entry) == number for entry in entries)


def _covers(op: SliceOp, whole: Value, shapes: Shapes) -> bool:
    from_start = _all_are(0, op.offsets, shapes) and _all_are(1, op.strides, shapes)
    return from_start and tuple(map(shapes.index, op.sizes)) == shapes.of(whole)


def _same_window(a: SliceOp, b: SliceOp, shapes: Shapes) -> bool:
    first, second = ([*map(shapes.index, op.offsets + op.sizes + op.strides)] for op in (a, b))
    return first == second


def _as_result(op: Operation, builder: Builder, value: Value) -> Value:
    return idioms.cast_to(builder, value, op.result.type)


@RULES.on(arith.ConstantOp)
def splat_to_fill(op: arith.ConstantOp, builder: Builder, shapes: Shapes) -> Value | None:
    """A fill takes no room in the file, and fuses."""
    type = op.result.type
    if not isinstance(type, TensorType) or type.encoding or type.size <= 1:
        return None
    scalar = idioms.splat_value(builder, op.result)
    return idioms.filled(builder, scalar, type.shape) if scalar else None


@RULES.on(tensor.CastOp)
def needless_cast(op: tensor.CastOp, builder: Builder, shapes: Shapes) -> Value | None:
    if op.source.type == op.result.type:
        return op.source
    first = op.source.op
    if isinstance(first, tensor.CastOp) and first.source.type == op.result.type:
        return first.source
    return None


@RULES.on(tsm.ReshapeOp)
def reshape_chain(op: tsm.ReshapeOp, builder: Builder, shapes: Shapes) -> Value | None:
    if not isinstance(op.source.type, TensorType):
        return None
    if isinstance(op.source.op, tsm.ReshapeOp | tensor.CastOp):
        return builder.emit(tsm.ReshapeOp(op.source.op.source, op.sizes, op.result.type))
    return _as_result(op, builder, op.source) if _same_shape(op.source, op.result, shapes) else None


@RULES.on(tsm.ReshapeOp, tensor.ExtractSliceOp)
def view_of_splat(
    op: tsm.ReshapeOp | tensor.ExtractSliceOp, builder: Builder, shapes: Shapes
) -> Value | None:
    if not isinstance(op.source.op, linalg.FillOp):
        return None
    sizes, scalar = op.sizes, idioms.splat_value(builder, op.source)
    if isinstance(op, SliceOp):
        sizes = [sizes[axis] for axis in op.kept_axes(op.result.shaped.shape)]
    return _as_result(op, builder, idioms.filled(builder, scalar, sizes)) if scalar else None


@RULES.on(tsm.ReshapeOp)
def reshape_of_empty(op: tsm.ReshapeOp, builder: Builder, shapes: Shapes) -> Value | None:
    if not isinstance(op.source.op, tensor.EmptyOp):
        return None
    return _as_result(op, builder, idioms.empty(builder, op.sizes, op.result.shaped.element))


@RULES.on(tensor.ExtractSliceOp)
def known_slice(op: tensor.ExtractSliceOp, builder: Builder, shapes: Shapes) -> Value | None:
    rank, producer = op.result.shaped.rank, op.source.op
    if rank == op.source.shaped.rank and _covers(op, op.source, shapes):
        return _as_result(op, builder, op.source)
    if isinstance(producer, tensor.InsertSliceOp) and producer.source.type == op.result.type:
        return producer.source if _same_window(op, producer, shapes) else None
    return None


@RULES.on(tensor.ExtractSliceOp)
def slice_of_concat(op: tensor.ExtractSliceOp, builder: Builder, shapes: Shapes) -> Value | None:
    """A static slice that lies within one part is taken from that part."""
    concat = op.source.op
    if not isinstance(concat, tensor.ConcatOp):
        return None
    axis, offsets = concat.axis, op.offsets
    start, size, step = (shapes.index(row[axis]) for row in (offsets, op.sizes, op.strides))
    for part in concat.inputs:
        extent = shapes.of(part)[axis]
        inside = expr.within(start, extent) and expr.within(start + (size - 1) * step, extent)
        if inside and isinstance(start, int):
            offsets[axis] = start
            slice = tensor.ExtractSliceOp(part, offsets, op.sizes, op.strides, op.result.type)
            return builder.emit(slice)
        start = start - extent
    return None


@RULES.on(tensor.InsertSliceOp)
def known_insertion(op: tensor.InsertSliceOp, builder: Builder, shapes: Shapes) -> Value | None:
    producer = op.source.op
    if op.source.shaped.rank == op.dest.shaped.rank and _covers(op, op.dest, shapes):
        return _as_result(op, builder, op.source)
    if (
        isinstance(producer, tensor.ExtractSliceOp)
        and producer.source is op.dest
        and _same_window(op, producer, shapes)
    ):
        return op.dest
    return op.dest if 0 in op.static_sizes else None


@RULES.on(tensor.PadOp)
def no_padding(op: tensor.PadOp, builder: Builder, shapes: Shapes) -> Value | None:
    return _as_result(op, builder, op.source) if _all_are(0, op.low + op.high, shapes) else None


@RULES.on(tensor.ConcatOp)
def needless_parts(op: tensor.ConcatOp, builder: Builder, shapes: Shapes) -> Value | None:
    parts = [part for part in op.inputs if shapes.of(part)[op.axis] != 0] or op.inputs[:1]
    if len(parts) == 1:
        return _as_result(op, builder, parts[0])
    if len(parts) < len(op.inputs):
        return builder.emit(tensor.ConcatOp(parts, op.axis, op.result.type))
    return None


def _constant_place(indices: list[Value]) -> list[int | None]:
    return [arith.constant_int(index) for index in indices]


@RULES.on(tensor.ExtractOp)
def known_element(op: tensor.ExtractOp, builder: Builder, shapes: Shapes) -> Value | None:
    """Applies only where the place is known to exist, since an index out of range must fail."""
    source, producer = op.tensor, op.tensor.op
    place = _constant_place(op.indices)
    point = tuple(index for index in place if index is not None)
    if len(point) < len(place) or not all(map(expr.within, point, shapes.of(source))):
        return None
    if isinstance(producer, tensor.FromElementsOp) and (idioms.runs_on_host(op) or not point):
        number = expr.linearize(point, source.shaped.shape)
        assert isinstance(number, int)
        return producer.elements[number]
    if isinstance(producer, tensor.InsertOp) and _constant_place(producer.indices) == place:
        return producer.scalar
    if elements := arith.constant_elements(source):
        return idioms.constant_of(builder, elements.array[point], op.result.type)
    return idioms.splat_value(builder, source)


@RULES.on(tsm.AttentionOp)
def idle_masks(op: tsm.AttentionOp, builder: Builder, shapes: Shapes) -> Value | None:
    mask = None if op.mask is None or idioms.splat_number(op.mask) == 0 else op.mask
    keep = None if op.keep is None or idioms.splat_number(op.keep) else op.keep
    if mask is op.mask and keep is op.keep:
        return None
    return builder.emit(op.with_masks(mask, keep, op.lengths))
