"""Making tensors, taking them apart and putting them together."""

from collections.abc import Sequence

from tensmith.compiler.dialects import rules
from tensmith.compiler.dialects.arith import constant_int
from tensmith.compiler.dialects.bases import CastLike, IndexValued, Sized
from tensmith.compiler.dialects.reshaping import CollapseLike, ExpandLike, ReshapeLike
from tensmith.compiler.dialects.slicing import (
    SLICE,
    Mixed,
    MixedList,
    SliceOp,
    dynamic_part,
    static_part,
)
from tensmith.compiler.ir import (
    DYNAMIC,
    Block,
    Flag,
    FloatType,
    Integers,
    IntegerType,
    InvalidOp,
    Operand,
    Operands,
    Operation,
    Property,
    Region,
    Type,
    Value,
    require,
    require_equal,
    types,
)
from tensmith.compiler.ir.kinds import INDEX, TENSOR, require_shape


class EmptyOp(Sized, name="tensor.empty"):
    pure = True
    dynamic_sizes = Operands(INDEX)
    result_kinds = (TENSOR,)
    syntax = "($dynamic_sizes) attr-dict : type(results)"

    def __init__(self, sizes: Sequence[Mixed], element: Type) -> None:
        super().__init__([dynamic_part(sizes)], [types.tensor_type(sizes, element)])


class DimOp(IndexValued, name="tensor.dim"):
    source = Operand(TENSOR)
    axis = Operand(INDEX)
    syntax = "attr-dict $source, $axis : type($source)"

    def __init__(self, source: Value, axis: Value) -> None:
        super().__init__([source, axis], [types.index])

    def verify(self) -> None:
        rules.require_axis(self.source, constant_int(self.axis))


class CastOp(CastLike, name="tensor.cast"):
    source = Operand(TENSOR)
    result_kinds = (TENSOR,)


class ExtractOp(Operation, name="tensor.extract"):
    """Reads one element. An index out of range fails the run."""

    pure = True
    tensor = Operand(TENSOR)
    indices = Operands(INDEX)
    syntax = "$tensor[$indices] attr-dict : type($tensor)"

    def __init__(self, tensor: Value, indices: Sequence[Value]) -> None:
        super().__init__([tensor, indices], [tensor.shaped.element])

    def infer_results(self) -> list[Type]:
        return [self.tensor.shaped.element]

    def verify(self) -> None:
        rules.require_indices(self.tensor, self.indices)


class InsertOp(Operation, name="tensor.insert"):
    pure = True
    scalar = Operand()
    dest = Operand(TENSOR)
    indices = Operands(INDEX)
    syntax = "$scalar into $dest[$indices] attr-dict : type($dest)"

    def __init__(self, scalar: Value, dest: Value, indices: Sequence[Value]) -> None:
        super().__init__([scalar, dest, indices], [dest.type])

    def infer_results(self) -> list[Type]:
        return [self.dest.type]

    def verify(self) -> None:
        rules.require_indices(self.dest, self.indices)
        require_equal("the scalar's type", self.scalar.type, self.dest.shaped.element)


class FromElementsOp(Operation, name="tensor.from_elements"):
    pure = True
    elements = Operands()
    result_kinds = (TENSOR,)
    syntax = "$elements attr-dict : type(results)"

    def __init__(self, elements: Sequence[Value], type: Type) -> None:
        super().__init__([elements], [type])

    def verify(self) -> None:
        type = self.result.shaped
        require(type.is_static, "needs a static shape")
        require_equal("the number of elements", len(self.uses), type.size)
        require_equal("its operands", rules.types_of(self.elements), [type.element] * type.size)


class ExtractSliceOp(SliceOp, name="tensor.extract_slice"):
    pure = True
    source = Operand(TENSOR)
    dynamic_offsets = Operands(INDEX)
    dynamic_sizes = Operands(INDEX)
    dynamic_strides = Operands(INDEX)
    result_kinds = (TENSOR,)
    syntax = f"$source{SLICE} attr-dict : type($source) to type(results)"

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

    def verify(self) -> None:
        self.check_slice(self.source, self.result)


class InsertSliceLike(SliceOp):
    source = Operand(TENSOR)
    dest = Operand(TENSOR)
    dynamic_offsets = Operands(INDEX)
    dynamic_sizes = Operands(INDEX)
    dynamic_strides = Operands(INDEX)
    syntax = f"$source into $dest{SLICE} attr-dict : type($source) into type($dest)"

    def __init__(
        self,
        source: Value,
        dest: Value,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
    ) -> None:
        super().__init__([source, dest], offsets, sizes, strides, [dest.type] if self.pure else [])

    def infer_results(self) -> list[Type]:
        return [self.dest.type]

    def verify(self) -> None:
        self.check_slice(self.dest, self.source)


class InsertSliceOp(InsertSliceLike, name="tensor.insert_slice"):
    pure = True


class ParallelInsertSliceOp(InsertSliceLike, name="tensor.parallel_insert_slice"):
    """In `scf.forall.in_parallel`: this iteration's part of a shared output."""

    def infer_results(self) -> list[Type]:
        return []

    def verify(self) -> None:
        super().verify()
        parent = self.parent_op
        require(parent and parent.name == "scf.forall.in_parallel", "belongs in an in_parallel")


class CollapseShapeOp(CollapseLike, name="tensor.collapse_shape"):
    result_kinds = (TENSOR,)


class ExpandShapeOp(ExpandLike, name="tensor.expand_shape"):
    result_kinds = (TENSOR,)


class ConcatOp(Operation, name="tensor.concat"):
    pure = True
    inputs = Operands(TENSOR)
    axis = Property[int]("dim")
    result_kinds = (TENSOR,)
    syntax = "dim($axis) $inputs attr-dict : signature"

    def __init__(self, inputs: Sequence[Value], axis: int, type: Type) -> None:
        super().__init__([inputs], [type], {"dim": axis})

    def verify(self) -> None:
        require(self.inputs, "needs an input")
        rules.require_axes("'dim'", [self.axis], self.result.shaped.rank)
        shape = list(self.result.shaped.shape)
        joined, shape[self.axis] = shape[self.axis], DYNAMIC
        for input in self.inputs:
            rules.require_element(input, self.result)
            require_shape("each input", input.shaped.shape, shape)
            shape = [max(sizes) for sizes in zip(shape, input.shaped.shape, strict=True)]
            shape[self.axis] = DYNAMIC
        lengths = [input.shaped.shape[self.axis] for input in self.inputs]
        if DYNAMIC not in (joined, *lengths):
            require_equal("the length of the joined axis", joined, sum(lengths))


class YieldOp(Operation, name="tensor.yield"):
    terminator = True
    value = Operand()
    syntax = "$value attr-dict : type($value)"

    def __init__(self, value: Value) -> None:
        super().__init__([value])


class PadOp(Operation, name="tensor.pad"):
    """Surrounds a tensor with what the region yields for each index."""

    pure = True
    source = Operand(TENSOR)
    dynamic_low = Operands(INDEX)
    dynamic_high = Operands(INDEX)
    static_low = Integers()
    static_high = Integers()
    low = MixedList("static_low", "dynamic_low")
    high = MixedList("static_high", "dynamic_high")
    nofold = Flag()
    result_kinds = (TENSOR,)
    region_count = 1
    ends_with = ("tensor.yield",)
    syntax = (
        "$source flag(nofold, $nofold) low[mixed($static_low, $dynamic_low)]"
        " high[mixed($static_high, $dynamic_high)]"
        " region attr-dict : type($source) to type(results)"
    )

    def __init__(
        self, source: Value, low: Sequence[Mixed], high: Sequence[Mixed], fill: Value, type: Type
    ) -> None:
        body = Block([types.index] * len(low))
        body.insert(YieldOp(fill))
        attributes = {"static_low": static_part(low), "static_high": static_part(high)}
        operands = source, dynamic_part(low), dynamic_part(high)
        super().__init__(operands, [type], attributes, [Region(body)])

    @property
    def fill(self) -> Value:
        return self.body.terminator.operands[0]

    def verify(self) -> None:
        source = self.source.shaped
        for static, dynamic in (
            (self.static_low, self.dynamic_low),
            (self.static_high, self.dynamic_high),
        ):
            require_equal("the number of paddings on a side", len(static), source.rank)
            rules.require_dynamic("paddings", static, dynamic)
            require(not any(DYNAMIC < padding < 0 for padding in static), "has a negative padding")
        axes = zip(self.static_low, source.shape, self.static_high, strict=True)
        shape = [DYNAMIC if DYNAMIC in parts else sum(parts) for parts in axes]
        require_shape("its result", self.result.shaped.shape, shape)
        rules.require_element(self.result, self.source)
        rules.require_block(self.body, [types.index] * source.rank, [source.element])


class GenerateOp(Sized, name="tensor.generate"):
    """Holds what the region yields for each index."""

    pure = True
    dynamic_sizes = Operands(INDEX)
    result_kinds = (TENSOR,)
    region_count = 1
    ends_with = ("tensor.yield",)
    syntax = "$dynamic_sizes region attr-dict : type(results)"

    def verify(self) -> None:
        super().verify()
        rules.require_block(
            self.body, [types.index] * self.result.shaped.rank, [self.result.shaped.element]
        )


class SplatOp(Sized, name="tensor.splat"):
    pure = True
    scalar = Operand()
    dynamic_sizes = Operands(INDEX)
    result_kinds = (TENSOR,)
    syntax = "$scalar{[$dynamic_sizes]} attr-dict : type(results)"

    def verify(self) -> None:
        super().verify()
        require_equal("the scalar's type", self.scalar.type, self.result.shaped.element)


class ReshapeOp(ReshapeLike, name="tensor.reshape"):
    result_kinds = (TENSOR,)


class RankOp(IndexValued, name="tensor.rank"):
    source = Operand(TENSOR)
    syntax = "$source attr-dict : type($source)"


class BitcastOp(CastLike, name="tensor.bitcast"):
    source = Operand(TENSOR)
    result_kinds = (TENSOR,)

    def verify(self) -> None:
        require_shape("its result", self.result.shaped.shape, self.source.shaped.shape)
        before, after = self.source.shaped.element, self.result.shaped.element
        numbers = IntegerType, FloatType
        if not (isinstance(before, numbers) and isinstance(after, numbers)):
            raise InvalidOp("takes only integers and floats")
        require_equal("the width of an element", after.width, before.width)
