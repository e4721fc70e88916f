"""Rearranges constants at compile time into the order in which kernels read them.

Each is replaced by a view of its packed form, so nothing later needs to know of packing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.codegen.cpu.blocking import tile_for
from tensmith.compiler.codegen.targets import parse_target
from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.ir import AffineMap, Builder, DenseElements, Operation, Pass, Use, Value
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.optimize import permuting
from tensmith.compiler.optimize.contraction import Contraction, match_contraction
from tensmith.compiler.optimize.shapes import Shapes

Packed = dict[tuple[DenseElements, tuple[int, ...], int], DenseElements]


@dataclass(frozen=True)
class PackWeights(Pass, name="pack-weights"):
    target: str = "cpu"

    def run(self, module: Operation) -> None:
        shapes, target = Shapes(module), parse_target(self.target)
        packed: Packed = {}
        for op in module.find(linalg.GenericOp):
            if contraction := match_contraction(op, shapes):
                _pack_panels(contraction, tile_for(contraction, target).columns, shapes, packed)
            else:
                for use in op.uses[: len(op.inputs)]:
                    _follow_result(op, use, shapes)
        erase_dead_ops(module)


def _weights(value: Value) -> DenseElements | None:
    elements = arith.constant_elements(value)
    return elements if elements and not elements.is_splat and elements.array.size else None


def _pack_panels(contraction: Contraction, width: int, shapes: Shapes, packed: Packed) -> None:
    """`[batch, depth, column]` becomes `[batch, column / width, depth, width]`."""
    use = contraction.right
    if (weights := _weights(use.value)) is None:
        return
    loops = contraction.op.maps[use.index].positions
    batch = [axis for axis, loop in enumerate(loops) if loop is None]
    batch += [loops.index(loop) for loop in contraction.batch if loop in loops]
    depth = [loops.index(loop) for loop in contraction.depth if loop in loops]
    column = loops.index(contraction.column)
    order = (*batch, column, *depth)
    if (weights, order, width) not in packed:
        panels = _panels(weights.array.transpose(order), len(batch), width)
        packed[weights, order, width] = DenseElements(panels, weights.type.with_shape(panels.shape))

    builder = Builder.before(contraction.op)
    constant = builder.emit(arith.ConstantOp(packed[weights, order, width]))
    position = (*map(dim, batch), dim(column) // width, *map(dim, depth), dim(column) % width)
    indexing = AffineMap(len(loops), position)
    use.set(permuting.copy(builder, shapes, constant, indexing, weights.type.shape).result)


def _panels(array: NDArray[Any], axis: int, width: int) -> NDArray[Any]:
    """Cuts `axis` into panels, the last one filled up with zeros, whose columns go innermost."""
    batch, columns, depth = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    panels = np.zeros((*batch, -(-columns // width), *depth, width), array.dtype)
    everything = (slice(None),) * axis
    for number, start in enumerate(range(0, columns, width)):
        panel = np.moveaxis(array[(*everything, slice(start, start + width))], axis, -1)
        panels[(*everything, number, ..., slice(panel.shape[-1]))] = panel
    return panels


def _follow_result(op: linalg.GenericOp, use: Use, shapes: Shapes) -> None:
    """Puts last the axis along which lanes will run, as for a depthwise convolution's filter."""
    weights, loops = _weights(use.value), op.maps[use.index].positions
    extents = shapes.loops(op)
    varying = [loop for loop in op.maps[-1].used_dims if extents[loop] != 1]
    if weights is None or not varying or varying[-1] not in loops:
        return
    axis = loops.index(varying[-1])
    slides = any(None in indexing.positions for indexing in op.maps)
    if np.prod(weights.type.shape[axis + 1 :]) == 1 or (op.reduction_dims and not slides):
        return
    order = [*(other for other in range(len(loops)) if other != axis), axis]
    array = weights.array.transpose(order)
    moved = DenseElements(array, weights.type.with_shape(array.shape))
    use.set(Builder.before(op).emit(arith.ConstantOp(moved)))
    indexing = op.maps[use.index]
    permuting.set_map(
        op, use.index, AffineMap(indexing.dims, permuting.permuted(indexing.results, order))
    )
