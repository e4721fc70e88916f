"""Joins the products of one tensor with several matrices, such as attention's three projections.

One wide product fills the cores better than several narrow ones, and takes one launch.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler import ir
from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element
from tensmith.compiler.analysis.contraction import as_float_product, match_contraction
from tensmith.compiler.analysis.epilogues import find_epilogue
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor
from tensmith.compiler.dialects.idioms import empty, filled, is_elementwise
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.outline import outline_of
from tensmith.compiler.ir.rewrite import erase_dead_ops

_ALIGNMENT = 16  # columns, so that each part starts on a whole vector


class _Step(NamedTuple):
    """A product, or an elementwise op after it that reads nothing else but constants."""

    op: linalg.GenericOp
    source: ir.Use
    constants: dict[int, NDArray[Any]]
    """By operand. Their axes are the op's column and then its sum, if it has one."""

    @property
    def key(self) -> Hashable:
        return outline_of(self.op).regions, self.source.index, self.op.maps[self.source.index]


@dataclass(frozen=True)
class JoinSiblings(ir.Pass, name="join-siblings"):
    def run(self, module: ir.Operation) -> ir.Statistics:
        shapes, families = Shapes(module), defaultdict(list)
        for op in module.find(linalg.GenericOp):
            if steps := _projection(op, shapes):
                key = op.block, steps[0].source.value, op.precision, *(step.key for step in steps)
                families[key].append(steps)
        joined = [siblings for siblings in families.values() if len(siblings) > 1]
        for siblings in joined:
            _join(siblings, shapes)
        erase_dead_ops(module)
        return ir.Statistics({"num-joined": sum(map(len, joined))})


def _projection(op: linalg.GenericOp, shapes: Shapes) -> list[_Step] | None:
    """None if its kernel would do more than these steps, which it could not once it is joined."""
    c = match_contraction(as_float_product(op), shapes)
    if c is None or c.batch or len(c.depth) != 1 or c.column_count % _ALIGNMENT != 0:
        return None
    if op.maps[-1].positions != tuple(range(c.column + 1)) or access.is_constant(c.left.value):
        return None
    steps, sources = [], [c.left]
    while len(sources) == 1 and (step := _step(sources[0], shapes)):
        steps.append(step)
        sources = list(step.op.result.uses) if all(map(_only_maps, step.op.result.uses)) else []
    if not steps or any(user.terminator for user in steps[-1].op.result.users):
        return None
    return None if find_epilogue(steps[-1].op, (), shapes) else steps


def _only_maps(use: ir.Use) -> bool:
    op = use.op
    if not isinstance(op, linalg.GenericOp) or not is_elementwise(op) or access.is_copy(op):
        return False
    is_aligned = op.maps[use.index].is_identity and op.maps[-1].is_identity
    return is_aligned and not op.find(linalg.IndexOp) and not op.reads(op.uses[-1])


def _step(source: ir.Use, shapes: Shapes) -> _Step | None:
    op = source.op
    assert isinstance(op, linalg.GenericOp)
    if op.captures() or source.index >= len(op.inputs):
        return None
    extents = shapes.loops(op)
    point = access.counters("loop", extents)
    whole = {index: slice(extent) for index, extent in zip(point, extents, strict=True)}
    axes, constants = point[op.result.shaped.rank - 1 :], {}
    for use in (use for use in op.uses[: len(op.inputs)] if use is not source):
        if not isinstance(use.value.type, ir.TensorType):
            return None
        kept = access.locate(Element(use.value, op.maps[use.index](point)), shapes)
        elements = arith.constant_elements(kept.tensor)
        varying = [index for index in kept.position if index != 0]
        if elements is None or len(varying) != len(axes) or set(varying) != set(axes):
            return None
        array = elements.array[tuple(0 if i == 0 else whole[i] for i in kept.position)]
        constants[use.index] = array.transpose([varying.index(axis) for axis in axes])
    return _Step(op, source, constants)


def _join(siblings: list[list[_Step]], shapes: Shapes) -> None:
    first = siblings[0][0]
    builder, value = ir.Builder.before(first.op), first.source.value
    rows = shapes.sizes(builder, first.op.result)[:-1]
    widths = [steps[0].op.result.shaped.shape[-1] for steps in siblings]
    for alike in zip(*siblings, strict=True):
        value = _joined(builder, alike, value, [*rows, sum(widths)])
    for n, steps in enumerate(siblings):
        last, starts = steps[-1].op.result, [*[0] * len(rows), sum(widths[:n])]
        place = starts, [*rows, widths[n]], [1] * len(starts)
        last.replace_with(builder.emit(tensor.ExtractSliceOp(value, *place, last.type)))


def _joined(
    builder: ir.Builder, alike: tuple[_Step, ...], source: ir.Value, sizes: list[ir.Value | int]
) -> ir.Value:
    model = alike[0]
    element, loops = model.op.result.shaped.element, model.op.maps[0].dims
    if model.op.reduction_dims:
        output = filled(builder, arith.constant(builder, 0, element), sizes)
    else:
        output = empty(builder, sizes, element)
    op, maps = model.op.clone(), list(model.op.maps)
    for number in model.constants:
        array = np.concatenate([step.constants[number] for step in alike])
        op.uses[number].set(builder.emit(arith.ConstantOp(ir.DenseElements(array))))
        maps[number] = ir.AffineMap(loops, tuple(map(dim, range(len(sizes) - 1, loops))))
    op.uses[model.source.index].set(source)
    op.uses[-1].set(output)
    op.indexing_maps, op.result.type = tuple(maps), output.type
    return builder.emit(op)
