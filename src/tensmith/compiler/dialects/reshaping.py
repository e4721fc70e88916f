"""What the ops that merge, split and reshape axes have in common on tensors and on memrefs."""

import math
from collections.abc import Sequence

from tensmith.compiler.dialects.rules import require_dynamic, require_element
from tensmith.compiler.dialects.slicing import Mixed, MixedList, dynamic_part, static_part
from tensmith.compiler.ir import (
    DYNAMIC,
    Integers,
    Operand,
    Operands,
    Operation,
    Property,
    Type,
    Value,
    require,
    require_equal,
)
from tensmith.compiler.ir.kinds import ARRAY, INDEX, INTEGER, require_shape

Reassociation = tuple[tuple[int, ...], ...]


class CollapseLike(Operation):
    pure = True
    source = Operand(ARRAY)
    reassociation = Property[Reassociation]()
    syntax = "$source $reassociation attr-dict : type($source) into type(results)"

    def __init__(self, source: Value, reassociation: Reassociation, type: Type) -> None:
        super().__init__([source], [type], {"reassociation": reassociation})

    def verify(self) -> None:
        _require_same_kind(self.result, self.source)
        _require_grouping(self.reassociation, self.source.shaped.shape, self.result.shaped.shape)


class ExpandLike(Operation):
    pure = True
    source = Operand(ARRAY)
    dynamic_sizes = Operands(INDEX)
    reassociation = Property[Reassociation]()
    static_output_shape = Integers()
    sizes = MixedList("static_output_shape", "dynamic_sizes")
    syntax = (
        "$source $reassociation output_shape [mixed($static_output_shape, $dynamic_sizes)]"
        " attr-dict : type($source) into type(results)"
    )

    def __init__(
        self, source: Value, reassociation: Reassociation, sizes: Sequence[Mixed], type: Type
    ) -> None:
        attributes = {"reassociation": reassociation, "static_output_shape": static_part(sizes)}
        super().__init__([source, dynamic_part(sizes)], [type], attributes)

    def verify(self) -> None:
        _require_same_kind(self.result, self.source)
        _require_grouping(self.reassociation, self.result.shaped.shape, self.source.shaped.shape)
        require_dynamic("sizes", self.static_output_shape, self.dynamic_sizes)
        require(not any(DYNAMIC < n < 0 for n in self.static_output_shape), "has a negative size")
        require_shape("its result", self.result.shaped.shape, self.static_output_shape)


class ReshapeLike(Operation):
    """Takes its sizes from the elements of `shape`."""

    pure = True
    source = Operand(ARRAY)
    shape = Operand(ARRAY)
    syntax = "$source($shape) attr-dict : signature"

    def __init__(self, source: Value, shape: Value, type: Type) -> None:
        super().__init__([source, shape], [type])

    def verify(self) -> None:
        _require_same_kind(self.result, self.source)
        require(type(self.shape.type) is type(self.source.type), "cannot mix tensors and memrefs")
        (INTEGER | INDEX).require("each size", self.shape.shaped.element)
        require_equal("the shape of 'shape'", self.shape.shaped.shape, (self.result.shaped.rank,))
        require_same_size(self.result, self.source)


def require_same_size(result: Value, source: Value) -> None:
    if result.shaped.is_static and source.shaped.is_static:
        require_equal("the number of elements", result.shaped.size, source.shaped.size)


def _require_same_kind(result: Value, source: Value) -> None:
    require(type(result.type) is type(source.type), "cannot mix tensors and memrefs")
    require_element(result, source)


def _require_grouping(groups: Reassociation, fine: Sequence[int], coarse: Sequence[int]) -> None:
    if not groups and not coarse:
        require_equal("the shape that a scalar stands for", tuple(fine), (1,) * len(fine))
        return
    in_order = all(groups) and [axis for group in groups for axis in group] == [*range(len(fine))]
    require(in_order, f"expects the reassociation to split the {len(fine)} axes into runs")
    runs = [[fine[axis] for axis in group] for group in groups]
    merged = [DYNAMIC if DYNAMIC in run else math.prod(run) for run in runs]
    require_shape("the collapsed side", coarse, merged)
