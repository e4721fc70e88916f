"""Making tensors, taking them apart and putting them together."""

from collections.abc import Sequence

from tensmith.compiler.dialects.slicing import Mixed, SliceOp, dynamic_part, merge, static_part
from tensmith.compiler.ir import (
    Block,
    Integers,
    Operand,
    Operands,
    Operation,
    Property,
    Region,
    Type,
    Value,
    types,
)

Reassociation = tuple[tuple[int, ...], ...]


class EmptyOp(Operation, name="tensor.empty"):
    pure = True
    dynamic_sizes = Operands()

    def __init__(self, sizes: Sequence[Mixed], element: Type) -> None:
        super().__init__([dynamic_part(sizes)], [types.tensor_type(sizes, element)])

    @property
    def sizes(self) -> list[Mixed]:
        return merge(self.result.shaped.shape, self.dynamic_sizes)


class DimOp(Operation, name="tensor.dim"):
    pure = True
    source = Operand()
    axis = Operand()

    def __init__(self, source: Value, axis: Value) -> None:
        super().__init__([source, axis], [types.index])


class CastOp(Operation, name="tensor.cast"):
    pure = True
    source = Operand()

    def __init__(self, source: Value, type: Type) -> None:
        super().__init__([source], [type])


class ExtractOp(Operation, name="tensor.extract"):
    """Reads one element. An index out of range fails the run."""

    pure = True
    tensor = Operand()
    indices = Operands()

    def __init__(self, tensor: Value, indices: Sequence[Value]) -> None:
        super().__init__([tensor, indices], [tensor.shaped.element])


class InsertOp(Operation, name="tensor.insert"):
    pure = True
    scalar = Operand()
    dest = Operand()
    indices = Operands()

    def __init__(self, scalar: Value, dest: Value, indices: Sequence[Value]) -> None:
        super().__init__([scalar, dest, indices], [dest.type])


class FromElementsOp(Operation, name="tensor.from_elements"):
    pure = True
    elements = Operands()

    def __init__(self, elements: Sequence[Value], type: Type) -> None:
        super().__init__([elements], [type])


class ExtractSliceOp(SliceOp, name="tensor.extract_slice"):
    pure = True
    source = Operand()
    dynamic_offsets = Operands()
    dynamic_sizes = Operands()
    dynamic_strides = Operands()

    def __init__(
        self,
        source: Value,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
        type: Type | None = None,
    ) -> None:
        type = type or types.tensor_type(sizes, source.shaped.element)
        super().__init__([source], offsets, sizes, strides, [type])


class InsertSliceOp(SliceOp, name="tensor.insert_slice"):
    pure = True
    source = Operand()
    dest = Operand()
    dynamic_offsets = Operands()
    dynamic_sizes = Operands()
    dynamic_strides = Operands()

    def __init__(
        self,
        source: Value,
        dest: Value,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
    ) -> None:
        super().__init__([source, dest], offsets, sizes, strides, [dest.type])


class ParallelInsertSliceOp(SliceOp, name="tensor.parallel_insert_slice"):
    """In `scf.forall.in_parallel`: this iteration's part of a shared output."""

    source = Operand()
    dest = Operand()
    dynamic_offsets = Operands()
    dynamic_sizes = Operands()
    dynamic_strides = Operands()

    def __init__(
        self,
        source: Value,
        dest: Value,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
    ) -> None:
        super().__init__([source, dest], offsets, sizes, strides, [])


class CollapseShapeOp(Operation, name="tensor.collapse_shape"):
    pure = True
    source = Operand()
    reassociation = Property[Reassociation]()

    def __init__(self, source: Value, reassociation: Reassociation, type: Type) -> None:
        super().__init__([source], [type], {"reassociation": reassociation})


class ExpandShapeOp(Operation, name="tensor.expand_shape"):
    pure = True
    source = Operand()
    dynamic_sizes = Operands()
    reassociation = Property[Reassociation]()
    static_output_shape = Integers()

    def __init__(
        self, source: Value, reassociation: Reassociation, sizes: Sequence[Mixed], type: Type
    ) -> None:
        attributes = {"reassociation": reassociation, "static_output_shape": static_part(sizes)}
        super().__init__([source, dynamic_part(sizes)], [type], attributes)

    @property
    def sizes(self) -> list[Mixed]:
        return merge(self.static_output_shape, self.dynamic_sizes)


class ConcatOp(Operation, name="tensor.concat"):
    pure = True
    inputs = Operands()
    axis = Property[int]("dim")

    def __init__(self, inputs: Sequence[Value], axis: int, type: Type) -> None:
        super().__init__([inputs], [type], {"dim": axis})


class YieldOp(Operation, name="tensor.yield"):
    terminator = True
    value = Operand()

    def __init__(self, value: Value) -> None:
        super().__init__([value])


class PadOp(Operation, name="tensor.pad"):
    """Surrounds a tensor with what the region yields for each index."""

    pure = True
    source = Operand()
    dynamic_low = Operands()
    dynamic_high = Operands()
    static_low = Integers()
    static_high = Integers()

    def __init__(
        self, source: Value, low: Sequence[Mixed], high: Sequence[Mixed], fill: Value, type: Type
    ) -> None:
        body = Block([types.index] * len(low))
        body.insert(YieldOp(fill))
        attributes = {"static_low": static_part(low), "static_high": static_part(high)}
        operands = [source, dynamic_part(low), dynamic_part(high)]
        super().__init__(operands, [type], attributes, [Region(body)])

    @property
    def low(self) -> list[Mixed]:
        return merge(self.static_low, self.dynamic_low)

    @property
    def high(self) -> list[Mixed]:
        return merge(self.static_high, self.dynamic_high)

    @property
    def fill(self) -> Value:
        return self.body.terminator.operands[0]


class GenerateOp(Operation, name="tensor.generate"):
    """Holds what the region yields for each index."""

    pure = True
    dynamic_sizes = Operands()


class SplatOp(Operation, name="tensor.splat"):
    pure = True
    scalar = Operand()
    dynamic_sizes = Operands()


class ReshapeOp(Operation, name="tensor.reshape"):
    """Takes its sizes from the elements of `shape`."""

    pure = True
    source = Operand()
    shape = Operand()


class RankOp(Operation, name="tensor.rank"):
    pure = True
    source = Operand()


class BitcastOp(Operation, name="tensor.bitcast"):
    pure = True
    source = Operand()
