"""Rearranges constants at compile time into the order in which kernels read them.

Each is replaced by a view of its packed form, so nothing later needs to know of packing.
"""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from tensmith.compiler import ir
from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.layout.panels import in_panels
from tensmith.compiler.rewriting import permuting
from tensmith.compiler.targets.cpu_names import cores_here


@dataclass(frozen=True)
class Panel:
    width: int
    """In columns."""
    group: int
    """How many steps of the sum lie side by side for each column."""
    stripes: int = 1
    """Those groups go in turn to so many stripes, which lie far apart. A core reads several places
    in memory at once faster than it reads one."""


def pack_weights(module: ir.Operation, panel_for: Callable[[Contraction], Panel]) -> None:
    shapes, threads = Shapes(module), ThreadPoolExecutor(cores_here())
    packed: set[ir.Value] = set()
    for op in module.find(linalg.GenericOp):
        contraction = match_contraction(op, shapes)
        if contraction and access.is_constant(contraction.right.value):
            _pack_right(contraction, panel_for(contraction), shapes, packed, threads)
        elif not op.results or not access.is_constant(op.results[0]):
            for use in op.uses[: len(op.inputs)]:
                _follow_result(op, use, shapes)
    threads.shutdown(wait=False)
    erase_dead_ops(module)


def _weights(value: ir.Value) -> ir.DenseElements | None:
    elements = arith.constant_elements(value)
    return elements if elements and not elements.is_splat and elements.type.size else None


def _pack_right(
    contraction: Contraction, panel: Panel, shapes: Shapes, packed: set[ir.Value], threads: Executor
) -> None:
    """Packs each constant that the right operand is decoded from, for all that read it."""
    use, point = contraction.right, access.counters("loop", contraction.extents)
    column = point[contraction.column]
    order = [point[loop] for loop in (*contraction.batch, contraction.column, *contraction.depth)]
    operand = Element(use.value, contraction.op.maps[use.index](point))
    for element, _ in list(access.trace(operand, shapes)):
        constant, position = element.tensor, element.position
        if constant in packed or not _weights(constant) or column not in position:
            continue
        ranks = [
            max((n for n, loop in enumerate(order) if ir.expr.depends_on(index, loop)), default=-1)
            for index in position
        ]
        axes = sorted(range(len(position)), key=ranks.__getitem__)
        has_words = position[axes[-1]] % panel.group == order[-1] % panel.group
        if axes.index(position.index(column)) < len(axes) - 1:
            own = panel if has_words else Panel(panel.width, 1)
            packed.add(_pack(constant, axes, position.index(column), own, shapes, threads))
            packed.add(constant)


def _pack(
    constant: ir.Value,
    axes: list[int],
    column: int,
    panel: Panel,
    shapes: Shapes,
    threads: Executor,
) -> ir.Value:
    """`[batch, column, depth]` becomes `[batch, column / width, depth / group, width, group]`.

    Any stripes are one more axis, in front.
    """
    weights, width, group = _weights(constant), panel.width, panel.group
    assert weights is not None and constant.op is not None
    array = weights.array.transpose(axes)
    grouped = array.reshape(*array.shape[:-1], -1, group)
    position = [dim(axis) // width if axis == column else dim(axis) for axis in axes]
    position[-1:] = [position[-1] // group, dim(column) % width, position[-1] % group]
    place = axes.index(column)
    if (stripes := panel.stripes) > 1:
        grouped = np.moveaxis(grouped.reshape(*array.shape[:-1], -1, stripes, group), -2, 0)
        position = [position[-3] % stripes, *position[:-3], position[-3] // stripes, *position[-2:]]
        place += 1

    builder, uses = ir.Builder.after(constant.op), list(constant.uses)
    elements = in_panels(grouped, place, width, weights.type, threads)
    result = builder.emit(arith.ConstantOp(elements))
    indexing = ir.AffineMap(len(axes), tuple(position))
    view = permuting.copy(builder, shapes, result, indexing, weights.type.shape).result
    for use in uses:
        use.set(view)
    return result


def _follow_result(op: linalg.GenericOp, use: ir.Use, shapes: Shapes) -> None:
    """Puts last the axis along which lanes will run, as for a depthwise convolution's filter.

    A lone filter has no such axis, and lies in the order of its sum.
    """
    weights, loops = _weights(use.value), op.maps[use.index].positions
    extents, slides = shapes.loops(op), access.is_windowed(op)
    varying = [loop for loop in op.maps[-1].used_dims if extents[loop] != 1]
    if weights is None or not varying or (op.reduction_dims and not slides):
        return
    if varying[-1] in loops or set(varying) & set(loops) or not op.reduction_dims:
        order = sorted(range(len(loops)), key=lambda axis: loops[axis] == varying[-1])
    else:
        order = sorted(range(len(loops)), key=lambda axis: loops[axis] or 0)
    if (long := [axis for axis in order if weights.type.shape[axis] != 1]) == sorted(long):
        return
    array, indexing = weights.array.transpose(order), op.maps[use.index]
    moved = ir.DenseElements(array, weights.type.with_shape(array.shape))
    use.set(ir.Builder.before(op).emit(arith.ConstantOp(moved)))
    results = permuting.permuted(indexing.results, order)
    permuting.set_map(op, use.index, ir.AffineMap(indexing.dims, results))
