"""Lists that mix constants and values, and the ops that take a slice described by three of them."""

from collections.abc import Iterable, Sequence

from tensmith.compiler.ir import DYNAMIC, DenseArray, Integers, Operation, Type, Value, types
from tensmith.compiler.ir.fields import group_uses

Mixed = int | Value


def dynamic_part(entries: Iterable[Mixed]) -> list[Value]:
    return [entry for entry in entries if isinstance(entry, Value)]


def static_part(entries: Iterable[Mixed]) -> DenseArray:
    return DenseArray(types.static_shape(entries))


def merge(static: Iterable[int], dynamic: Iterable[Value]) -> list[Mixed]:
    values = iter(dynamic)
    return [next(values) if entry == DYNAMIC else entry for entry in static]


class SliceOp(Operation):
    """An op whose last three groups of operands are the dynamic offsets, sizes and strides."""

    static_offsets = Integers()
    static_sizes = Integers()
    static_strides = Integers()

    def __init__(
        self,
        operands: Sequence[Value],
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
        result_types: Sequence[Type],
    ) -> None:
        lists = {"static_offsets": offsets, "static_sizes": sizes, "static_strides": strides}
        attributes = {key: static_part(entries) for key, entries in lists.items()}
        super().__init__([*operands, *map(dynamic_part, lists.values())], result_types, attributes)

    def _merged(self, static: Sequence[int], from_end: int) -> list[Mixed]:
        uses = group_uses(self, len(self.variadic_groups) - from_end)
        return merge(static, (use.value for use in uses))

    @property
    def offsets(self) -> list[Mixed]:
        return self._merged(self.static_offsets, 3)

    @property
    def sizes(self) -> list[Mixed]:
        return self._merged(self.static_sizes, 2)

    @property
    def strides(self) -> list[Mixed]:
        return self._merged(self.static_strides, 1)

    def kept_axes(self, slice_shape: Sequence[int]) -> list[int]:
        """The axes that a slice of this shape has; the others have size 1 and are dropped."""
        kept: list[int] = []
        for axis, size in enumerate(self.static_sizes):
            if len(kept) < len(slice_shape) and (size != 1 or slice_shape[len(kept)] == 1):
                kept.append(axis)
        return kept
