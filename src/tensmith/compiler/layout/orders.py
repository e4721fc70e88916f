"""Chooses the order in which each tensor's axes lie in memory.

A contraction puts its columns innermost, which makes convolutions channels-last. Every other op
follows its largest input. The users of a reordered result get a transposing view, and views cost
nothing, since kernels read through them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.compiler import ir
from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, counters, locate
from tensmith.compiler.analysis.combiners import combiner_of
from tensmith.compiler.analysis.contraction import Contraction, match_contraction, sums_products
from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.dialects import linalg, memref, tensor, tsm
from tensmith.compiler.dialects.idioms import cast_to
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.layout.padding import pad_in_place, producer_of
from tensmith.compiler.rewriting import permuting


@dataclass(frozen=True)
class ChooseLayouts(ir.Pass, name="choose-layouts"):
    gathered: int = 0
    """If given, a convolution gathers so many channels at a time, and pads its image as it goes."""

    def run(self, module: ir.Operation) -> None:
        shapes = Shapes(module)
        for op in list(module.walk()):
            if isinstance(op, linalg.GenericOp):
                _lay_out_generic(op, shapes, self.gathered)
            elif isinstance(op, tsm.AttentionOp):
                _lay_out_attention(op, shapes)
            elif isinstance(op, tsm.ProcedureOp) and op.grid:
                _lay_out_procedure(op, shapes)
            elif isinstance(op, tsm.ReshapeOp):
                _order_for_reshape(op, shapes)
            elif isinstance(op, tensor.ConcatOp):
                _concatenate_in_place(op, shapes)
        erase_dead_ops(module)


def _lay_out_generic(op: linalg.GenericOp, shapes: Shapes, gathered: int) -> None:
    for use in access.tensors_read(op):
        _absorb_copy(op, use, shapes)
    if op.unrolled:
        _order_under_pad(op, shapes)
        return
    if access.is_copy(op) or len(op.results) != 1:
        if access.is_view(op) and op.maps[0] == op.maps[1] and op.inputs[0].type == op.result.type:
            op.replace_with(op.inputs)
        return
    if len(op.reduction_dims) > 1:
        _reduce_in_memory_order(op, shapes)
    if contraction := match_contraction(op, shapes):
        _lay_out_contraction(contraction, shapes, gathered)
    elif image := _image_of_single_filter(op, shapes):
        _lay_out_single_filter(op, image, shapes)
    elif leader := _leading_input(op, shapes):
        strides = _loop_strides(leader, shapes)
        _reorder(op, shapes, _by_stride([strides[loop] for loop in op.maps[-1].used_dims]))
    elif tables := _tables_like_result(op):
        _reorder(op, shapes, _memory_order(tables[0], shapes))


def _reduce_in_memory_order(op: linalg.GenericOp, shapes: Shapes) -> None:
    """Integers give the same result in any order."""
    combiner = combiner_of(op)
    is_free = combiner and isinstance(combiner.element, ir.IntegerType)
    if is_free and not sums_products(op) and not op.find(linalg.IndexOp):
        for use in access.tensors_read(op)[:1]:
            _sum_in_order_of(op, use, shapes)


def _image_of_single_filter(op: linalg.GenericOp, shapes: Shapes) -> ir.Use | None:
    """The input of a convolution from several channels to one."""
    if not sums_products(op) or not access.is_windowed(op):
        return None
    image, weights = sorted(op.uses[:2], key=lambda use: access.is_constant(use.value))
    long = {loop for loop, extent in enumerate(shapes.loops(op)) if extent != 1}
    channels = long.intersection(op.reduction_dims, op.maps[image.index].positions)
    filters = long.intersection(op.maps[-1].used_dims, op.maps[weights.index].used_dims)
    return image if channels and not filters else None


def _lay_out_single_filter(op: linalg.GenericOp, image: ir.Use, shapes: Shapes) -> None:
    """Lanes can then run along a channels-last window's rows, or else along the result's."""
    if _is_padded(image, shapes):
        _store(image, shapes, _memory_order(image.value, shapes))
    _sum_in_order_of(op, image, shapes)


def _sum_in_order_of(op: linalg.GenericOp, use: ir.Use, shapes: Shapes) -> None:
    strides, steps = _loop_strides(use, shapes), op.reduction_dims
    ordered = iter(sorted(steps, key=lambda loop: -strides[loop]))
    permuting.permute_loops(op, [next(ordered) if n in steps else n for n in range(len(strides))])


def _tables_like_result(op: linalg.GenericOp) -> list[ir.Value]:
    """What a gather reads from, if it has the result's axes, as the image that is resized has."""
    tables = [extract.tensor for extract in op.find(tensor.ExtractOp)]
    return [
        t for t in tables if t.shaped.rank == op.result.shaped.rank and not access.is_constant(t)
    ]


def _absorb_copy(op: linalg.GenericOp, use: ir.Use, shapes: Shapes) -> None:
    """Folds a transpose or broadcast into the map that reads it, if all loops keep an extent."""
    view = use.value.op
    if use.index >= len(op.inputs) or not isinstance(view, linalg.GenericOp):
        return
    if access.is_view(view) and None not in view.maps[0].positions:
        source, indexing = permuting.through_copy(view, op.maps[use.index])
        maps = [indexing if n == use.index else other for n, other in enumerate(op.maps)]
        if {loop for other in maps for loop in other.positions} >= set(range(indexing.dims)):
            use.set(source)
            permuting.set_map(op, use.index, indexing)


def _leading_input(op: linalg.GenericOp, shapes: Shapes) -> ir.Use | None:
    """The input whose layout the result takes. Of equals, the newest is likeliest to be fused."""
    extents = shapes.loops(op)
    needed = [loop for loop in op.maps[-1].used_dims if extents[loop] != 1]

    def covers_result(use: ir.Use) -> bool:
        strides = _loop_strides(use, shapes)
        return not access.is_constant(use.value) and all(strides[loop] for loop in needed)

    inputs = [use for use in access.tensors_read(op) if use.index < len(op.inputs)]
    leader = None
    for use in filter(covers_result, inputs if len(needed) > 1 else []):
        if leader is None or _is_newer(use.value, leader.value):
            leader = use
    return leader


def _is_newer(value: ir.Value, other: ir.Value) -> bool:
    if value.op is None or other.op is None or value.block is not other.block:
        return other.op is None and value.op is not None
    return other.op.is_before(value.op)


def _lay_out_contraction(contraction: Contraction, shapes: Shapes, gathered: int) -> None:
    op, left, right = contraction.op, contraction.left, contraction.right
    point = counters("loop", contraction.extents)
    steps = [point[loop] for loop in contraction.depth]
    is_matrix_times_vector = contraction.row_count in (1, 2)
    matrix = _address(Element(right.value, op.maps[right.index](point)), shapes)
    sums_in_order = any(ir.expr.stride_of(matrix, step) == 1 for step in steps)
    if is_matrix_times_vector and sums_in_order and not access.is_constant(right.value):
        op.dot_products = True  # which spares transposing the matrix
        return
    if (channels := _channels_to_gather(contraction, gathered)) is not None:
        _make_contiguous(left, channels, shapes, pads=True)
    else:
        _put_narrow_steps_side_by_side(contraction, shapes)
        if not _is_strided(Element(left.value, op.maps[left.index](point)), steps, shapes):
            order = _memory_order(left.value, shapes) if _is_padded(left, shapes) else None
            _store(left, shapes, order)
    if not access.is_constant(right.value):
        column_axis = op.maps[right.index].positions.index(contraction.column)
        _make_contiguous(right, column_axis, shapes)

    strides = _loop_strides(left, shapes)
    loops = [loop for loop in op.maps[-1].used_dims if contraction.extents[loop] != 1]
    if loops[-1] != contraction.column:
        strides[contraction.column] = -1
        _reorder(op, shapes, _by_stride([strides[loop] for loop in op.maps[-1].used_dims]))
    # The sum walks the left operand in memory order, and its innermost loop has several steps.
    depth = sorted(contraction.depth, key=lambda loop: (point[loop] != 0, -strides[loop]))
    permuting.permute_loops(op, [*op.maps[-1].used_dims, *depth])


def _channels_to_gather(contraction: Contraction, gathered: int) -> int | None:
    """The axis of a convolution's image whose elements can be read in such runs."""
    if not gathered or not access.is_windowed(contraction.op):
        return None
    sizes = {loop: contraction.extents[loop] for loop in contraction.depth}
    loops = enumerate(contraction.op.maps[contraction.left.index].positions)
    return next((axis for axis, n in loops if n in sizes and sizes[n] % gathered == 0), None)


def _put_narrow_steps_side_by_side(contraction: Contraction, shapes: Shapes) -> None:
    """An instruction multiplies a word of channels of an image, or else of its last taps."""
    op, left = contraction.op, contraction.left
    if left.value.shaped.element not in (ir.types.i8, ir.types.bf16) or not access.is_windowed(op):
        return
    steps = 4 // ir.types.byte_width(left.value.shaped.element)
    in_words = [loop for loop in contraction.depth if contraction.extents[loop] % steps == 0]
    axes = [axis for axis, loop in enumerate(op.maps[left.index].positions) if loop in in_words]
    reads = reversed([*enumerate(op.maps[left.index].results)])
    axes += [n for n, read in reads if any(ir.expr.depends_on(read, dim(k)) for k in in_words)]
    if axes:
        _make_contiguous(left, axes[0], shapes)


def _lay_out_attention(op: tsm.AttentionOp, shapes: Shapes) -> None:
    """The result lies as the query does, so that joining the heads again is free."""
    last = op.query.shaped.rank - 1
    for use in op.uses[:3]:
        _make_contiguous(use, last, shapes)
    order = [axis for axis in _memory_order(op.query, shapes) if axis != last] + [last]
    if order != sorted(order) and not op.in_parts:
        uses = list(op.result.uses)
        result = permuting.stored(ir.Builder.after(op), shapes, op.result, order)
        for use in uses:
            use.set(result)


def _lay_out_procedure(op: tsm.ProcedureOp, shapes: Shapes) -> None:
    """Neighbouring points should read side by side, where they also write so."""
    coordinate = op.point[-1]
    accesses = (
        user for user in coordinate.users if isinstance(user, memref.LoadOp | memref.StoreOp)
    )
    walked = {each.memref for each in accesses if each.indices[-1:] == [coordinate]}
    if not walked.issuperset(op.buffers[len(op.inputs) :]):
        return
    for use, buffer in zip(op.uses[len(op.grid) :], op.buffers[: len(op.inputs)], strict=False):
        position = counters("axis", shapes.of(use.value))
        address = _address(Element(use.value, position), shapes)
        if buffer in walked and ir.expr.depends_on(address, position[-1]):
            _make_contiguous(use, len(position) - 1, shapes)


def _order_for_reshape(op: tsm.ReshapeOp, shapes: Shapes) -> None:
    """Axes that are joined against their order in memory would be gathered by each reader."""
    position = counters("axis", shapes.of(op.result))
    is_reordered = _memory_order(op.source, shapes) != list(range(op.source.shaped.rank))
    if is_reordered and not access.is_constant(op.source):
        address = _address(Element(op.result, position), shapes)
        if position and ir.expr.stride_of(address, position[-1]) is None:
            _store(op.uses[0], shapes, None)


def _order_under_pad(op: linalg.GenericOp, shapes: Shapes) -> None:
    """An unrolled op reads each element several times, so its lanes must lie side by side."""
    pad, loops, lanes = op.inputs[0].op, op.maps[0].positions, op.maps[-1].used_dims[-1]
    if isinstance(pad, tensor.PadOp) and lanes in loops:
        _make_contiguous(pad.uses[0], loops.index(lanes), shapes)


def _concatenate_in_place(op: tensor.ConcatOp, shapes: Shapes) -> None:
    """Inserts the parts into an empty tensor, so their producers can write straight into it."""
    builder = ir.Builder.before(op)
    largest = max(op.inputs, key=lambda part: ir.expr.estimate(shapes.of(part)[op.axis]))
    order = _memory_order(largest, shapes)
    shape = permuting.permuted(shapes.of(op.result), order)
    whole = permuting.empty(builder, shapes, shape, op.result)
    start: ir.Index = 0
    for part in op.inputs:
        source = permuting.transposed(builder, shapes, part, order)
        offsets = [shapes.mixed(builder, start) if axis == op.axis else 0 for axis in order]
        sizes = shapes.sizes(builder, source)
        whole = builder.emit(tensor.InsertSliceOp(source, whole, offsets, sizes, [1] * len(order)))
        start += shapes.of(part)[op.axis]
    result = permuting.transposed(builder, shapes, whole, permuting.inverse(order))
    op.replace_with([cast_to(builder, result, op.result.type)])


def _reorder(op: linalg.GenericOp, shapes: Shapes, order: list[int]) -> None:
    order = _keeping_unit_axes(order, shapes.of(op.result))
    if order != sorted(order):
        permuting.permute_result(op, shapes, order)


def _make_contiguous(use: ir.Use, axis: int, shapes: Shapes, pads: bool = False) -> None:
    """With `pads`, the reader can look through padding."""
    position = counters("axis", shapes.of(use.value))
    element = Element(use.value, position)
    stride = ir.expr.stride_of(_address(element, shapes), position[axis])
    if (_is_padded(use, shapes) and not pads) or (stride != 1 and position[axis] != 0):
        _store(use, shapes, [*(other for other in range(len(position)) if other != axis), axis])


def _store(use: ir.Use, shapes: Shapes, order: Sequence[int] | None) -> None:
    order = range(use.value.shaped.rank) if order is None else order
    pad = use.value.op
    if (
        isinstance(pad, tensor.PadOp)
        and producer_of(pad, shapes)
        and _memory_order(pad.source, shapes) == list(order)
    ):
        pad_in_place(pad, shapes, order)
    else:
        use.set(permuting.stored(ir.Builder.before(use.op), shapes, use.value, order))


def _is_padded(use: ir.Use, shapes: Shapes) -> bool:
    element = Element(use.value, counters("axis", shapes.of(use.value)))
    return isinstance(locate(element, shapes).tensor.op, tensor.PadOp)


def _is_strided(element: Element, steps: Sequence[ir.Index], shapes: Shapes) -> bool:
    """Whether each step moves through memory by a fixed distance."""
    if isinstance(locate(element, shapes).tensor.op, tensor.PadOp):
        return False
    address = _address(element, shapes)
    return all(ir.expr.stride_of(address, step) is not None for step in steps)


def _address(element: Element, shapes: Shapes) -> ir.Index:
    kept = locate(element, shapes, pads=True)
    return ir.expr.linearize(kept.position, shapes.of(kept.tensor))


def _strides(
    value: ir.Value, indexing: ir.AffineMap, extents: Shape, shapes: Shapes
) -> list[float]:
    """About how far in memory a step of each loop goes, on average."""
    point = counters("loop", extents)
    address = _address(Element(value, indexing(point)), shapes)
    origin = {f"loop{loop}": 0 for loop in range(len(point))}

    def stride(name: str, steps: int) -> float:
        first, last = (ir.expr.substitute(address, origin | {name: count}) for count in (0, steps))
        return abs(ir.expr.estimate(last - first)) / steps

    return [
        stride(name, max(1, ir.expr.estimate(n) - 1))
        for name, n in zip(origin, extents, strict=True)
    ]


def _loop_strides(use: ir.Use, shapes: Shapes) -> list[float]:
    assert isinstance(use.op, linalg.GenericOp)
    return _strides(use.value, use.op.maps[use.index], shapes.loops(use.op), shapes)


def _memory_order(value: ir.Value, shapes: Shapes) -> list[int]:
    shape = shapes.of(value)
    strides = _strides(value, ir.AffineMap.identity(len(shape)), shape, shapes)
    if any(stride == 0 and size != 1 for stride, size in zip(strides, shape, strict=True)):
        return list(range(len(shape)))
    return _keeping_unit_axes(_by_stride(strides), shape)


def _by_stride(strides: Sequence[float]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def _keeping_unit_axes(order: list[int], shape: Shape) -> list[int]:
    """Axes of size 1 have no order in memory, so they stay where they are."""
    moved = iter(axis for axis in order if shape[axis] != 1)
    return [axis if size == 1 else next(moved) for axis, size in enumerate(shape)]
