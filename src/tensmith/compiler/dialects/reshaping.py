"""What the ops that merge, split and reshape axes have in common on tensors and on memrefs."""

import math
from collections.abc import Sequence

from tensmith.compiler import ir
from tensmith.compiler.dialects.rules import require_dynamic, require_element
from tensmith.compiler.dialects.slicing import Mixed, MixedList, dynamic_part, static_part
from tensmith.compiler.ir.kinds import ARRAY, INDEX, INTEGER, require_shape

Reassociation = tuple[tuple[int, ...], ...]


class CollapseLike(ir.Operation):
    pure = True
    source = ir.Operand(ARRAY)
    reassociation = ir.Property[Reassociation]()
    syntax = "$source $reassociation attr-dict : type($source) into type(results)"

    def __init__(self, source: ir.Value, reassociation: Reassociation, type: ir.Type) -> None:
        super().__init__([source], [type], {"reassociation": reassociation})

    def verify(self) -> None:
        _require_same_kind(self.result, self.source)
        _require_grouping(self.reassociation, self.source.shaped.shape, self.result.shaped.shape)


class ExpandLike(ir.Operation):
    pure = True
    source = ir.Operand(ARRAY)
    dynamic_sizes = ir.Operands(INDEX)
    reassociation = ir.Property[Reassociation]()
    static_output_shape = ir.Integers()
    sizes = MixedList("static_output_shape", "dynamic_sizes")
    syntax = (
        "$source $reassociation output_shape [mixed($static_output_shape, $dynamic_sizes)]"
        " attr-dict : type($source) into type(results)"
    )

    def __init__(
        self, source: ir.Value, reassociation: Reassociation, sizes: Sequence[Mixed], type: ir.Type
    ) -> None:
        attributes = {"reassociation": reassociation, "static_output_shape": static_part(sizes)}
        super().__init__([source, dynamic_part(sizes)], [type], attributes)

    def verify(self) -> None:
        _require_same_kind(self.result, self.source)
        _require_grouping(self.reassociation, self.result.shaped.shape, self.source.shaped.shape)
        require_dynamic("sizes", self.static_output_shape, self.dynamic_sizes)
        ir.require(
            not any(ir.DYNAMIC < n < 0 for n in self.static_output_shape), "has a negative size"
        )
        require_shape("its result", self.result.shaped.shape, self.static_output_shape)


class ReshapeLike(ir.Operation):
    """Takes its sizes from the elements of `shape`."""

    pure = True
    source = ir.Operand(ARRAY)
    shape = ir.Operand(ARRAY)
    syntax = "$source($shape) attr-dict : signature"

    def __init__(self, source: ir.Value, shape: ir.Value, type: ir.Type) -> None:
        super().__init__([source, shape], [type])

    def verify(self) -> None:
        _require_same_kind(self.result, self.source)
        ir.require(
            type(self.shape.type) is type(self.source.type), "cannot mix tensors and memrefs"
        )
        (INTEGER | INDEX).require("each size", self.shape.shaped.element)
        ir.require_equal(
            "the shape of 'shape'", self.shape.shaped.shape, (self.result.shaped.rank,)
        )
        require_same_size(self.result, self.source)


def require_same_size(result: ir.Value, source: ir.Value) -> None:
    if result.shaped.is_static and source.shaped.is_static:
        ir.require_equal("the number of elements", result.shaped.size, source.shaped.size)


def _require_same_kind(result: ir.Value, source: ir.Value) -> None:
    ir.require(type(result.type) is type(source.type), "cannot mix tensors and memrefs")
    require_element(result, source)


def _require_grouping(groups: Reassociation, fine: Sequence[int], coarse: Sequence[int]) -> None:
    if not groups and not coarse:
        ir.require_equal("the shape that a scalar stands for", tuple(fine), (1,) * len(fine))
        return
    in_order = all(groups) and [axis for group in groups for axis in group] == [*range(len(fine))]
    ir.require(in_order, f"expects the reassociation to split the {len(fine)} axes into runs")
    runs = [[fine[axis] for axis in group] for group in groups]
    merged = [ir.DYNAMIC if ir.DYNAMIC in run else math.prod(run) for run in runs]
    require_shape("the collapsed side", coarse, merged)
