"""Structured ops: loop nests described by indexing maps and a scalar body."""

from collections.abc import Callable, Sequence

from tensmith.compiler.dialects.slicing import Mixed, merge
from tensmith.compiler.ir import (
    AffineMap,
    Block,
    Builder,
    DialectAttr,
    Integers,
    Operand,
    Operands,
    Operation,
    OptionalOperand,
    Property,
    Region,
    TensorType,
    Use,
    Value,
    types,
)
from tensmith.compiler.ir.fields import group_uses

PARALLEL = DialectAttr("linalg.iterator_type", "parallel")
REDUCTION = DialectAttr("linalg.iterator_type", "reduction")


class StructuredOp(Operation):
    """Runs its body once for each point of a loop nest, on one element of each operand."""

    inputs = Operands()
    outputs = Operands()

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
        return tuple(n for n, kind in enumerate(self.iterators) if kind == REDUCTION)

    def reads(self, use: Use) -> bool:
        """Whether the body looks at this operand's elements."""
        return bool(self.body.arguments[use.index].uses)


class GenericOp(StructuredOp, name="linalg.generic"):
    indexing_maps = Property[tuple[AffineMap, ...]]()
    iterator_types = Property[tuple[DialectAttr, ...]]()

    def __init__(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        maps: Sequence[AffineMap],
        reduction_dims: Sequence[int] = (),
    ) -> None:
        kinds = tuple(REDUCTION if n in reduction_dims else PARALLEL for n in range(maps[0].dims))
        super().__init__(inputs, outputs, {"indexing_maps": tuple(maps), "iterator_types": kinds})

    @property
    def maps(self) -> tuple[AffineMap, ...]:
        return self.indexing_maps

    @property
    def iterators(self) -> tuple[DialectAttr, ...]:
        return self.iterator_types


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


class YieldOp(Operation, name="linalg.yield"):
    terminator = True
    values = Operands()

    def __init__(self, values: Sequence[Value]) -> None:
        super().__init__([values])


class IndexOp(Operation, name="linalg.index"):
    """The current position in one loop of the structured op around it."""

    pure = True
    dim = Property[int]()

    def __init__(self, dim: int) -> None:
        super().__init__((), [types.index], {"dim": dim})


class SoftmaxOp(Operation, name="linalg.softmax"):
    input = Operand()
    output = Operand()
    dimension = Property[int]()

    def __init__(self, input: Value, output: Value, dimension: int) -> None:
        results = [output.type] if isinstance(output.type, TensorType) else []
        super().__init__([input, output], results, {"dimension": dimension})

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return bool(self.results)


class RelayoutOp(Operation):
    """Moves between a plain layout and one whose last axes are tiles of `inner_dims_pos`."""

    source = Operand()
    dest = Operand()
    outer_dims_perm = Integers(default=())
    inner_dims_pos = Integers()
    static_inner_tiles = Integers()

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return bool(self.results)

    @property
    def tiles(self) -> list[Mixed]:
        dynamic = group_uses(self, len(self.variadic_groups) - 1)
        return merge(self.static_inner_tiles, (use.value for use in dynamic))


class PackOp(RelayoutOp, name="linalg.pack"):
    padding_value = OptionalOperand()
    dynamic_tiles = Operands()


class UnpackOp(RelayoutOp, name="linalg.unpack"):
    dynamic_tiles = Operands()


def generic(
    builder: Builder,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    maps: Sequence[AffineMap],
    body: Callable[..., Value | Sequence[Value]],
    reduction_dims: Sequence[int] = (),
) -> GenericOp:
    """Inserts a `linalg.generic`. `body` gets an element of each operand, and emits with `builder`."""
    op = GenericOp(inputs, outputs, maps, reduction_dims)
    with builder.inside(op.body) as elements:
        yielded = body(*elements)
        builder.insert(YieldOp([yielded] if isinstance(yielded, Value) else yielded))
    return builder.insert(op)
