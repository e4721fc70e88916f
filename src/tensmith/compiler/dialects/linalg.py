"""Structured ops: loop nests described by indexing maps and a scalar body."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Self

from tensmith.compiler.dialects import rules
from tensmith.compiler.dialects.bases import IndexValued, YieldLike
from tensmith.compiler.dialects.cf import AssertOp
from tensmith.compiler.dialects.slicing import MixedList
from tensmith.compiler.ir import (
    DYNAMIC,
    AffineMap,
    Attribute,
    Block,
    Builder,
    DenseElements,
    DialectAttr,
    Flag,
    Index,
    Integers,
    InvalidOp,
    Operand,
    Operands,
    Operation,
    OptionalOperand,
    Property,
    Region,
    ShapedType,
    TensorType,
    Type,
    Use,
    Value,
    require,
    require_equal,
    types,
)
from tensmith.compiler.ir.attributes import dim_position
from tensmith.compiler.ir.core import SEGMENT_SIZES
from tensmith.compiler.ir.expr import substitute
from tensmith.compiler.ir.fields import group_uses
from tensmith.compiler.ir.kinds import ARRAY, FLOAT, INDEX, require_shape
from tensmith.compiler.ir.text import Parser, Parts, Printer

PARALLEL = DialectAttr("linalg.iterator_type", "parallel")
REDUCTION = DialectAttr("linalg.iterator_type", "reduction")

INS_AND_OUTS = "{ins($inputs : type($inputs))} {outs($outputs : type($outputs))}"


class StructuredOp(Operation):
    """Runs its body once for each point of a loop nest, on one element of each operand."""

    inputs = Operands()
    outputs = Operands(ARRAY)
    region_count = 1
    ends_with = ("linalg.yield",)
    syntax = f"attr-dict {INS_AND_OUTS} attr-dict {{-> results}}"

    def __init__(
        self, inputs: Sequence[Value], outputs: Sequence[Value], attributes: dict[str, object]
    ) -> None:
        body = Block(types.element_of(value.type) for value in (*inputs, *outputs))
        results = [output.type for output in outputs if isinstance(output.type, TensorType)]
        super().__init__([inputs, outputs], results, attributes, [Region(body)])

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return bool(self.results)

    @property
    def maps(self) -> tuple[AffineMap, ...]:
        """For each operand, the element that a point of the loop nest touches."""
        raise NotImplementedError

    @property
    def iterators(self) -> tuple[DialectAttr, ...]:
        raise NotImplementedError

    @property
    def output_uses(self) -> list[Use]:
        return group_uses(self, 1)

    @property
    def reduction_dims(self) -> tuple[int, ...]:
        return _reductions_among(self.iterators)

    def reads(self, use: Use) -> bool:
        """Whether the body looks at this operand's elements."""
        return bool(self.body.arguments[use.index].uses)

    def infer_results(self) -> list[Type]:
        return [value.type for value in self.outputs if isinstance(value.type, TensorType)]

    def absorbs(self, nested: Operation) -> bool:
        return isinstance(nested, AssertOp)

    def verify(self) -> None:
        require(self.outputs, "needs an output")
        arrays = {type(value.type) for value in self.operands if isinstance(value.type, ShapedType)}
        require(len(arrays) == 1, "takes either tensors or memrefs, and scalars")
        elements = [types.element_of(value.type) for value in self.operands]
        rules.require_block(self.body, elements, elements[len(self.inputs) :])
        self._check_maps(self.maps, len(self.iterators))
        for index in self.find(IndexOp):
            if index.nest is self and not 0 <= index.dim < len(self.iterators):
                raise index.error(f"asks for loop {index.dim} of {len(self.iterators)}")

    def _check_maps(self, maps: Sequence[AffineMap], loops: int) -> None:
        require_equal("the number of indexing maps", len(maps), len(self.uses))
        shapes = [v.type.shape if isinstance(v.type, ShapedType) else () for v in self.operands]
        for n, (map, shape) in enumerate(zip(maps, shapes, strict=True)):
            if (map.dims, map.symbols, len(map.results)) != (loops, 0, len(shape)):
                raise InvalidOp(f"needs map #{n} to take {loops} loops to {len(shape)} indices")
        accesses = [
            (n, index, size)
            for n, (map, shape) in enumerate(zip(maps, shapes, strict=True))
            for index, size in zip(map.results, shape, strict=True)
        ]
        extents: dict[int, int] = {}
        for n, index, size in accesses:
            if (loop := dim_position(index)) is not None:
                known = extents.get(loop, DYNAMIC)
                if known != size and DYNAMIC not in (known, size):
                    raise InvalidOp(
                        f"runs loop d{loop} {known} times, but operand #{n} has {size} there"
                    )
                extents[loop] = max(known, size)
        require(len(extents) == loops, "has a loop whose extent no operand's axis gives")
        if 0 not in extents.values():
            _check_corners(accesses, extents)

    def add_body(self) -> Builder:
        """Gives an op that was read without its body an empty one."""
        block = Block(types.element_of(value.type) for value in self.operands)
        return Builder(self.regions[0].append(block), location=self.location)


@cache
def _reductions_among(iterators: tuple[DialectAttr, ...]) -> tuple[int, ...]:
    return tuple(n for n, kind in enumerate(iterators) if kind == REDUCTION)


def _check_corners(accesses: Sequence[tuple[int, Index, int]], extents: Mapping[int, int]) -> None:
    """Holds computed indices to their axes' sizes, in the first and in the last iteration."""
    first = {f"d{loop}": 0 for loop, extent in extents.items() if extent != DYNAMIC}
    last = {f"d{loop}": extent - 1 for loop, extent in extents.items() if extent != DYNAMIC}
    for n, index, size in accesses:
        if size == DYNAMIC or dim_position(index) is not None:
            continue
        for corner in (first, last):
            try:
                reached = substitute(index, corner)
            except ZeroDivisionError:
                raise InvalidOp(f"divides by zero in map #{n}") from None
            if isinstance(reached, int) and not 0 <= reached < size:
                raise InvalidOp(f"reaches index {reached} of operand #{n}, along an axis of {size}")


class _Iterators(Property[tuple[DialectAttr, ...]]):
    """The custom form spells them as strings."""

    def admits(self, attribute: Attribute) -> bool:
        return isinstance(attribute, tuple) and all(
            kind in (PARALLEL, REDUCTION) for kind in attribute
        )

    def adopt(self, attribute: Attribute) -> Attribute:
        if not isinstance(attribute, tuple):
            return attribute
        return tuple(DialectAttr(PARALLEL.name, k) if isinstance(k, str) else k for k in attribute)


class GenericOp(StructuredOp, name="linalg.generic"):
    indexing_maps = Property[tuple[AffineMap, ...]]()
    iterator_types = _Iterators()
    doc = Property[str | None](default=None)
    library_call = Property[str | None](default=None)
    stored = Flag("tensmith.stored")  # a copy that is made for its layout's sake, and so no view
    dot_products = Flag("tensmith.dot_products")  # a contraction that is better done as a reduction
    unrolled = Integers("tensmith.unrolled", ())
    """For each axis of the result, how many neighbours share so much work as to go together."""
    in_blocks = Flag("tensmith.in_blocks")  # a matmul whose kernel rounds its left operand to bytes
    panel = Property[int]("tensmith.panel", 0)
    """The width in which a contraction's weights are packed, to suit another entry point."""
    precision = Property[str]("tensmith.precision", "")
    """What a contraction's operands are to be rounded to, if not what `precision=` says."""
    gains = Property[DenseElements | None]("tensmith.gains", None)
    """For each channel of a contraction's input, the factor that suited int8 on some samples."""
    syntax = f"custom(traits) {INS_AND_OUTS} custom(attached) region {{-> results}}"

    def __init__(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        maps: Sequence[AffineMap],
        reduction_dims: Sequence[int] = (),
    ) -> None:
        kinds = tuple(REDUCTION if n in reduction_dims else PARALLEL for n in range(maps[0].dims))
        super().__init__(inputs, outputs, {"indexing_maps": tuple(maps), "iterator_types": kinds})

    def with_body_of(self, other: StructuredOp) -> Self:
        """Takes the body away from the op that this one replaces."""
        self.regions[0].blocks.clear()
        self.regions[0].append(other.body)
        return self

    @property
    def maps(self) -> tuple[AffineMap, ...]:
        return self.indexing_maps

    @property
    def iterators(self) -> tuple[DialectAttr, ...]:
        return self.iterator_types

    @classmethod
    def parse_traits(cls, parser: Parser, parts: Parts) -> None:
        start, traits = parser.position, parser.attribute()
        if not isinstance(traits, dict):
            raise parser.error("expected a dictionary with the maps and the iterator types", start)
        parts.attributes |= traits

    def print_traits(self, printer: Printer) -> str:
        traits = {key: value for key, value in self.attributes.items() if key in self.properties}
        return printer.dictionary(
            traits | {"iterator_types": tuple(k.body for k in self.iterators)}
        )

    @classmethod
    def parse_attached(cls, parser: Parser, parts: Parts) -> None:
        if parser.accept("attrs"):
            parser.expect("=")
            parts.attributes |= parser.dictionary()

    def print_attached(self, printer: Printer) -> str:
        own = (*self.properties, SEGMENT_SIZES)
        attached = {key: value for key, value in self.attributes.items() if key not in own}
        return f"attrs = {printer.dictionary(attached)}" if attached else ""


class FillOp(StructuredOp, name="linalg.fill"):
    def __init__(self, value: Value, output: Value) -> None:
        super().__init__([value], [output], {})
        self.body.insert(YieldOp(self.body.arguments[:1]))

    @property
    def maps(self) -> tuple[AffineMap, ...]:
        rank = self.outputs[0].shaped.rank
        return AffineMap(rank, ()), AffineMap.identity(rank)

    @property
    def iterators(self) -> tuple[DialectAttr, ...]:
        return (PARALLEL,) * self.outputs[0].shaped.rank

    def complete(self) -> None:
        self.add_body().insert(YieldOp(self.body.arguments[:1]))

    def verify(self) -> None:
        require((len(self.inputs), len(self.outputs)) == (1, 1), "takes one value and one output")
        require_equal("the value's type", self.inputs[0].type, self.outputs[0].shaped.element)
        super().verify()
        copies = (
            len(self.body.ops) == 1 and self.body.terminator.operands == self.body.arguments[:1]
        )
        require(copies, "must yield its value")


class YieldOp(YieldLike, name="linalg.yield"): ...


class IndexOp(IndexValued, name="linalg.index"):
    """The current position in one loop of the structured op around it."""

    dim = Property[int]()
    syntax = "$dim attr-dict : type(results)"

    def __init__(self, dim: int) -> None:
        super().__init__((), [types.index], {"dim": dim})

    def verify(self) -> None:
        require(self.nest, "belongs in a structured op")

    @property
    def nest(self) -> StructuredOp | None:
        return next((op for op in self.ancestors() if isinstance(op, StructuredOp)), None)


class SoftmaxOp(Operation, name="linalg.softmax"):
    input = Operand(ARRAY)
    output = Operand(ARRAY)
    dimension = Property[int]()
    syntax = (
        "attr-dict dimension($dimension) ins($input : type($input)) outs($output : type($output))"
        " {-> results}"
    )

    def __init__(self, input: Value, output: Value, dimension: int) -> None:
        results = [output.type] if isinstance(output.type, TensorType) else []
        super().__init__([input, output], results, {"dimension": dimension})

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return bool(self.results)

    def infer_results(self) -> list[Type]:
        return [self.output.type] if isinstance(self.output.type, TensorType) else []

    def verify(self) -> None:
        require(type(self.input.type) is type(self.output.type), "cannot mix tensors and memrefs")
        FLOAT.require("the element type", self.input.shaped.element)
        rules.require_alike("the output", self.output, self.input)
        rules.require_axes("'dimension'", [self.dimension], self.input.shaped.rank)


_TILING = (
    "{outer_dims_perm = $outer_dims_perm} inner_dims_pos = $inner_dims_pos"
    " inner_tiles = [mixed($static_inner_tiles, $dynamic_tiles)]"
    " into $dest attr-dict : type($source) -> type($dest)"
)


class RelayoutOp(Operation):
    """Moves between a plain layout and one whose last axes are tiles of `inner_dims_pos`."""

    source = Operand(ARRAY)
    dest = Operand(ARRAY)
    outer_dims_perm = Integers(default=())
    inner_dims_pos = Integers()
    static_inner_tiles = Integers()
    tiles = MixedList("static_inner_tiles", "dynamic_tiles")

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return bool(self.results)

    def infer_results(self) -> list[Type]:
        return [self.dest.type] if isinstance(self.dest.type, TensorType) else []

    def check_tiling(self, plain: Value, packed: Value, dynamic_tiles: Sequence[Value]) -> None:
        rank, tiles = plain.shaped.rank, self.static_inner_tiles
        require(type(plain.type) is type(packed.type), "cannot mix tensors and memrefs")
        rules.require_element(packed, plain)
        rules.require_dynamic("tiles", tiles, dynamic_tiles)
        require(not any(DYNAMIC < tile <= 0 for tile in tiles), "needs positive tiles")
        require_equal("the number of tiles", len(tiles), len(self.inner_dims_pos))
        rules.require_axes("'inner_dims_pos'", self.inner_dims_pos, rank)
        order = self.outer_dims_perm or tuple(range(rank))
        require(sorted(order) == [*range(rank)], "expects 'outer_dims_perm' to order all axes")
        outer = list(plain.shaped.shape)
        for axis, tile in zip(self.inner_dims_pos, tiles, strict=True):
            outer[axis] = DYNAMIC if DYNAMIC in (outer[axis], tile) else -(-outer[axis] // tile)
        # The packed side may have more tiles than the plain side needs.
        needed = [outer[axis] for axis in order]
        for n, (axis, size) in enumerate(zip(order, packed.shaped.shape, strict=False)):
            if axis in self.inner_dims_pos:
                needed[n] = max(needed[n], size)
        require_shape("the packed side", packed.shaped.shape, [*needed, *tiles])


class PackOp(RelayoutOp, name="linalg.pack"):
    padding_value = OptionalOperand()
    dynamic_tiles = Operands(INDEX)
    syntax = "$source {padding_value($padding_value : type($padding_value))} " + _TILING

    def verify(self) -> None:
        self.check_tiling(self.source, self.dest, self.dynamic_tiles)
        if self.padding_value is not None:
            require_equal("the padding's type", self.padding_value.type, self.source.shaped.element)
        elif self.source.shaped.is_static and self.dest.shaped.is_static:
            require(
                self.source.shaped.size == self.dest.shaped.size,
                "needs a padding value for partial tiles",
            )


class UnpackOp(RelayoutOp, name="linalg.unpack"):
    dynamic_tiles = Operands(INDEX)
    syntax = "$source " + _TILING

    def verify(self) -> None:
        self.check_tiling(self.dest, self.source, self.dynamic_tiles)


def generic(
    builder: Builder,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    maps: Sequence[AffineMap],
    body: Callable[..., Value | Sequence[Value]],
    reduction_dims: Sequence[int] = (),
) -> GenericOp:
    """Inserts a generic. `body` gets an element of each operand, and emits with `builder`."""
    op = GenericOp(inputs, outputs, maps, reduction_dims)
    with builder.inside(op.body) as elements:
        yielded = body(*elements)
        builder.insert(YieldOp([yielded] if isinstance(yielded, Value) else yielded))
    return builder.insert(op)
