"""Lists that mix constants and values, and the ops that take a slice described by three of them."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from tensmith.compiler import ir
from tensmith.compiler.dialects.rules import require_dynamic, require_element

Mixed = int | ir.Value

OFFSETS = "[mixed($static_offsets, $dynamic_offsets)]"
SIZES = "[mixed($static_sizes, $dynamic_sizes)]"
STRIDES = "[mixed($static_strides, $dynamic_strides)]"
SLICE = f"{OFFSETS} {SIZES} {STRIDES}"


def dynamic_part(entries: Iterable[Mixed]) -> list[ir.Value]:
    return [entry for entry in entries if isinstance(entry, ir.Value)]


def static_part(entries: Iterable[Mixed]) -> ir.DenseArray:
    return ir.DenseArray(ir.types.static_shape(entries))


def merge(static: Iterable[int], dynamic: Iterable[ir.Value]) -> list[Mixed]:
    values = iter(dynamic)
    return [next(values) if entry == ir.DYNAMIC else entry for entry in static]


class MixedList:
    """Declares the list that an op's static entries and their dynamic operands make together."""

    def __init__(self, static: str, dynamic: str) -> None:
        self._parts = attrgetter(static, dynamic)

    def __get__(self, op: ir.Operation, owner: object = None) -> list[Mixed]:
        return merge(*self._parts(op))


class SliceOp(ir.Operation):
    """An op whose last three groups of operands are the dynamic offsets, sizes and strides."""

    static_offsets = ir.Integers()
    static_sizes = ir.Integers()
    static_strides = ir.Integers()
    offsets = MixedList("static_offsets", "dynamic_offsets")
    sizes = MixedList("static_sizes", "dynamic_sizes")
    strides = MixedList("static_strides", "dynamic_strides")

    def __init__(
        self,
        operands: Sequence[ir.Value],
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
        result_types: Sequence[ir.Type],
    ) -> None:
        lists = {"static_offsets": offsets, "static_sizes": sizes, "static_strides": strides}
        attributes = {key: static_part(entries) for key, entries in lists.items()}
        super().__init__([*operands, *map(dynamic_part, lists.values())], result_types, attributes)

    def kept_axes(self, slice_shape: Sequence[int]) -> list[int]:
        """The axes that a slice of this shape has; the others have size 1 and are dropped."""
        kept: list[int] = []
        for axis, size in enumerate(self.static_sizes):
            if len(kept) < len(slice_shape) and (size != 1 or slice_shape[len(kept)] == 1):
                kept.append(axis)
        return kept

    def check_lists(self, offsets: int, rank: int) -> None:
        for what, count in ("offsets", offsets), ("sizes", rank), ("strides", rank):
            static = getattr(self, f"static_{what}")
            ir.require_equal(f"the number of {what}", len(static), count)
            require_dynamic(what, static, getattr(self, f"dynamic_{what}"))
        negative = [n for n in (*self.static_offsets, *self.static_sizes) if ir.DYNAMIC < n < 0]
        ir.require(not negative, "has a negative offset or size")

    def check_slice(self, whole: ir.Value, part: ir.Value) -> None:
        self.check_lists(whole.shaped.rank, whole.shaped.rank)
        require_element(part, whole)
        shape, kept = part.shaped.shape, self.kept_axes(part.shaped.shape)
        expected = tuple(shape[kept.index(n)] if n in kept else 1 for n in range(whole.shaped.rank))
        ir.require(
            len(kept) == len(shape) and expected == self.static_sizes,
            "has sizes that do not match the slice's type",
        )
        lists = whole.shaped.shape, self.static_offsets, self.static_sizes, self.static_strides
        for axis, (end, offset, size, stride) in enumerate(zip(*lists, strict=True)):
            if ir.DYNAMIC not in (end, offset, size, stride) and size:
                last = offset + (size - 1) * stride
                ir.require(
                    offset < end and 0 <= last < end, f"runs out of bounds along axis {axis}"
                )
