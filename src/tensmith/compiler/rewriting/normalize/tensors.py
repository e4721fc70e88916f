"""The other ways to make, reshape and retile tensors."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from typing import Any

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, bufferization, cf, flow, idioms, linalg, tensor, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed, merge
from tensmith.compiler.ir import (
    DYNAMIC,
    AffineMap,
    Block,
    Builder,
    IntegerType,
    Operation,
    Value,
    types,
)
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.rewriting.rules import Rules

RULES = Rules()


def _sized(builder: Builder, formula: Callable[..., Any], *sizes: Mixed) -> Mixed:
    """Arithmetic on sizes, which stays static if they all are."""
    if all(isinstance(size, int) for size in sizes):
        return int(formula(*sizes))
    result: Scalar = formula(*(Scalar(builder, idioms.as_value(builder, size)) for size in sizes))
    return result.value


def _product(builder: Builder, sizes: Sequence[Mixed]) -> Mixed:
    return reduce(lambda a, b: _sized(builder, mul, a, b), sizes) if sizes else 1


def _reshaped(op: Operation, builder: Builder, source: Value, sizes: Sequence[Mixed]) -> Value:
    """`source` as the result of `op`, whose type may know more sizes, or fewer."""
    known = zip(op.result.shaped.shape, sizes, strict=True)
    refined = [size if static == DYNAMIC else static for static, size in known]
    return idioms.cast_to(builder, builder.emit(tsm.ReshapeOp(source, refined)), op.result.type)


@RULES.on(tensor.CollapseShapeOp)
def collapse(op: tensor.CollapseShapeOp, builder: Builder, shapes: Shapes) -> Value:
    sizes = idioms.sizes_of(builder, op.source)
    merged = [_product(builder, [sizes[axis] for axis in group]) for group in op.reassociation]
    return _reshaped(op, builder, op.source, merged)


@RULES.on(tensor.ExpandShapeOp)
def expand(op: tensor.ExpandShapeOp, builder: Builder, shapes: Shapes) -> Value:
    return _reshaped(op, builder, op.source, op.sizes)


@RULES.on(tensor.ReshapeOp)
def reshape_by_tensor(op: tensor.ReshapeOp, builder: Builder, shapes: Shapes) -> Value:
    def size(axis: int) -> Value:
        entry = builder.emit(tensor.ExtractOp(op.shape, [arith.constant(builder, axis)]))
        return Scalar(builder, entry).to(types.index).value

    return _reshaped(op, builder, op.source, [size(axis) for axis in range(op.result.shaped.rank)])


@RULES.on(flow.TieShapeOp, bufferization.MaterializeInDestinationOp)
def passed_on(op: flow.TieShapeOp, builder: Builder, shapes: Shapes) -> Value | None:
    return idioms.cast_to(builder, op.source, op.result.type) if op.results else None


@RULES.on(bufferization.AllocTensorOp)
def allocation(op: bufferization.AllocTensorOp, builder: Builder, shapes: Shapes) -> Value:
    return op.copy or idioms.empty(builder, op.sizes, op.result.shaped.element)


@RULES.on(tensor.RankOp)
def rank(op: tensor.RankOp, builder: Builder, shapes: Shapes) -> Value | None:
    type = op.source.shaped
    return None if types.is_unranked(type) else arith.constant(builder, type.rank)


@RULES.on(bufferization.DeallocTensorOp)
def deallocation(
    op: bufferization.DeallocTensorOp, builder: Builder, shapes: Shapes
) -> list[Value]:
    """The host program frees every buffer by itself."""
    return []


@RULES.on(tensor.DimOp)
def size(op: tensor.DimOp, builder: Builder, shapes: Shapes) -> Value | None:
    """Sizes are asked for on the host, and by constant axes."""
    host = next(outer for outer in op.ancestors() if idioms.runs_on_host(outer))
    axis = arith.constant_int(op.axis)
    is_visible = not any(outer is host for outer in _ops_around(op.source))
    if (axis is not None and host is op) or not is_visible:
        return None
    outside = Builder.before(host)
    sizes = [idioms.as_value(outside, size) for size in idioms.sizes_of(outside, op.source)]
    chosen = Scalar(builder, idioms.as_value(builder, 0))
    for n, extent in enumerate(sizes):
        chosen = Scalar(builder, op.axis).equals(n).select(Scalar(builder, extent), chosen)
    return chosen.value


def _ops_around(value: Value) -> list[Operation]:
    parent = value.block.parent_op
    return list(parent.ancestors()) if parent else []


@RULES.on(tensor.SplatOp)
def splat(op: tensor.SplatOp, builder: Builder, shapes: Shapes) -> Value:
    return idioms.filled(builder, op.scalar, op.sizes)


def _generated(builder: Builder, output: Value, body: Block) -> Value:
    def formula() -> Scalar:
        point = [index.value for index in idioms.loop_position(builder, output.shaped.rank)]
        return Scalar(builder, builder.inline(body, point)[0])

    return idioms.computed(builder, output, [], formula)


@RULES.on(tensor.GenerateOp)
def generate(op: tensor.GenerateOp, builder: Builder, shapes: Shapes) -> Value:
    return _generated(builder, idioms.empty(builder, op.sizes, op.result.shaped.element), op.body)


@RULES.on(tensor.PadOp)
def computed_padding(op: tensor.PadOp, builder: Builder, shapes: Shapes) -> Value | None:
    """A core pad fills with one value from outside."""
    if op.body.first is op.body.last and op.fill.block is not op.body:
        return None
    if isinstance(op.fill.op, arith.ConstantOp):
        fill = builder.emit(op.fill.op.clone())
        return builder.emit(tensor.PadOp(op.source, op.low, op.high, fill, op.result.type))
    inner = idioms.sizes_of(builder, op.source)
    axes = zip(op.low, inner, op.high, strict=True)
    sizes = [_sized(builder, lambda low, size, high: low + size + high, *axis) for axis in axes]
    around = _generated(builder, idioms.empty(builder, sizes, op.fill.type), op.body)
    padded = builder.emit(tensor.InsertSliceOp(op.source, around, op.low, inner, [1] * len(inner)))
    return idioms.cast_to(builder, padded, op.result.type)


def _bits_as(builder: Builder, source: Value, element: types.Type) -> Value:
    if source.shaped.element == element:
        return source
    output = idioms.empty_like(builder, source, source.shaped.with_element(element))
    same = AffineMap.identity(source.shaped.rank)
    return idioms.computed(builder, output, [(source, same)], lambda x: x.bitcast(element))


@RULES.on(tensor.BitcastOp)
def bitcast(op: tensor.BitcastOp, builder: Builder, shapes: Shapes) -> Value:
    return idioms.cast_to(
        builder, _bits_as(builder, op.source, op.result.shaped.element), op.result.type
    )


@RULES.on(flow.RetypeOp)
def retype(op: flow.RetypeOp, builder: Builder, shapes: Shapes) -> Value | None:
    """Narrow elements make up a wide one with the lowest first."""
    type, bits = op.result.shaped, op.source
    sizes = merge(type.shape, op.result_sizes)
    old, new = types.bit_width(op.source.type), types.bit_width(type)
    if old != new:
        if min(old, new) < 8:
            return None
        bits = _bits_as(builder, bits, IntegerType(old))
        if new > old:
            bits = _joined(builder, bits, _product(builder, sizes), old, new)
        else:
            bits = _split(
                builder, bits, _product(builder, idioms.sizes_of(builder, bits)), old, new
            )
    return _reshaped(op, builder, _bits_as(builder, bits, type.element), sizes)


def _split(builder: Builder, source: Value, words: Mixed, wide: int, narrow: int) -> Value:
    def part(word: Scalar) -> Scalar:
        shift = idioms.loop_position(builder, 2)[1].to(word.element) * narrow
        return (word >> shift).to(IntegerType(narrow))

    flat = builder.emit(tsm.ReshapeOp(source, [words]))
    output = idioms.empty(builder, [words, wide // narrow], IntegerType(narrow))
    return idioms.computed(builder, output, [(flat, AffineMap.select(2, [0]))], part)


def _joined(builder: Builder, source: Value, words: Mixed, narrow: int, wide: int) -> Value:
    def word(*parts: Scalar) -> Scalar:
        widened = (Scalar(builder, x.value, unsigned=True).to(IntegerType(wide)) for x in parts)
        return reduce(Scalar.__or__, (x << (n * narrow) for n, x in enumerate(widened)))

    rows = builder.emit(tsm.ReshapeOp(source, [words, wide // narrow]))
    parts = [(rows, AffineMap(1, (dim(0), n))) for n in range(wide // narrow)]
    return idioms.computed(builder, idioms.empty(builder, [words], IntegerType(wide)), parts, word)


def _tiled_axes(op: linalg.RelayoutOp, rank: int) -> list[list[int]]:
    """For each plain axis, the packed axis that counts its tiles, and the one within a tile."""
    outer = op.outer_dims_perm or tuple(range(rank))
    groups = [[outer.index(axis)] for axis in range(rank)]
    for n, axis in enumerate(op.inner_dims_pos):
        groups[axis].append(rank + n)
    return groups


def _packed_sizes(op: linalg.RelayoutOp, builder: Builder, packed: Value) -> list[Mixed]:
    sizes = idioms.sizes_of(builder, packed)
    for tile, size in zip(op.tiles[::-1], sizes[::-1], strict=False):
        if isinstance(tile, Value):
            agree = builder.emit(arith.CmpIOp("eq", tile, idioms.as_value(builder, size)))
            problem = f"{op.name}: a tile has another size in {op.location}: "
            builder.insert(cf.assertion(agree, problem, tile, " and ", size))
    return sizes


@RULES.on(linalg.PackOp)
def pack(op: linalg.PackOp, builder: Builder, shapes: Shapes) -> Value | None:
    """A pad, a reshape that splits the tiled axes, and a transpose."""
    if not op.results:
        return None
    plain, packed = op.source, _packed_sizes(op, builder, op.dest)
    groups = _tiled_axes(op, plain.shaped.rank)
    if op.padding_value is not None:
        whole = [_product(builder, [packed[axis] for axis in group]) for group in groups]
        pairs = zip(whole, idioms.sizes_of(builder, plain), strict=True)
        high = [_sized(builder, lambda padded, size: padded - size, *pair) for pair in pairs]
        known = [
            n if isinstance(extra, int) else DYNAMIC for n, extra in zip(whole, high, strict=True)
        ]
        type = types.tensor_type(known, plain.shaped.element)
        plain = builder.emit(tensor.PadOp(plain, [0] * len(high), high, op.padding_value, type))
    order = [axis for group in groups for axis in group]
    split = builder.emit(tsm.ReshapeOp(plain, [packed[axis] for axis in order]))
    return idioms.computed(
        builder, op.dest, [(split, AffineMap.select(len(order), order))], lambda x: x
    )


@RULES.on(linalg.UnpackOp)
def unpack(op: linalg.UnpackOp, builder: Builder, shapes: Shapes) -> Value | None:
    """A transpose, a reshape that joins the tiles, and a slice that drops the padding."""
    if not op.results:
        return None
    rank, packed = op.dest.shaped.rank, _packed_sizes(op, builder, op.source)
    groups = _tiled_axes(op, rank)
    order = [axis for group in groups for axis in group]
    output = idioms.empty(builder, [packed[axis] for axis in order], op.dest.shaped.element)
    access = AffineMap.select(len(order), map(order.index, range(len(order))))
    split = idioms.computed(builder, output, [(op.source, access)], lambda x: x)
    whole = [_product(builder, [packed[axis] for axis in group]) for group in groups]
    joined = builder.emit(tsm.ReshapeOp(split, whole))
    return builder.emit(
        tensor.ExtractSliceOp(joined, [0] * rank, idioms.sizes_of(builder, op.dest), [1] * rank)
    )
