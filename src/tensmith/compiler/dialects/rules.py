"""Rules that ops of several dialects have in common, for their `verify` methods."""

from collections.abc import Iterable, Sequence

from tensmith.compiler.ir import DYNAMIC, Block, Type, Value, require, require_equal, types
from tensmith.compiler.ir.kinds import require_shape


def types_of(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def require_indices(array: Value, indices: Sequence[Value]) -> None:
    require_equal("the number of indices", len(indices), array.shaped.rank)


def require_dynamic(what: str, static: Sequence[int], dynamic: Sequence[Value]) -> None:
    """There is a value for each entry of `static` that is marked dynamic."""
    require_equal(f"the number of dynamic {what}", len(dynamic), static.count(DYNAMIC))


def require_element(value: Value, array: Value) -> None:
    """`value` is an element of `array`, or has the same kind of elements."""
    require_equal("the element type", types.element_of(value.type), array.shaped.element)


def require_alike(what: str, value: Value, other: Value) -> None:
    require_element(value, other)
    require_shape(what, value.shaped.shape, other.shaped.shape)


def require_axes(what: str, axes: Sequence[int], rank: int) -> None:
    valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    require(valid, f"expects {what} to name distinct axes below {rank}")


def require_axis(array: Value, axis: int | None) -> None:
    """None stands for an axis that is known only at run time."""
    require(array.shaped.rank, "needs a source that has axes")
    if axis is not None and not types.is_unranked(array.type):
        require_axes("its index", [axis], array.shaped.rank)


def require_block(block: Block, arguments: Sequence[Type], yielded: Sequence[Type]) -> None:
    require_equal("the block's arguments", types_of(block.arguments), list(arguments))
    require_equal("the yielded values", types_of(block.terminator.operands), list(yielded))
