"""Vectors: what kernels compute on. Masked-off lanes touch no memory."""

from collections.abc import Sequence

from tensmith.compiler.dialects import rules
from tensmith.compiler.dialects.bases import CastLike, YieldLike
from tensmith.compiler.ir import (
    DYNAMIC,
    AffineMap,
    Attribute,
    Builder,
    Choice,
    DenseArray,
    DialectAttr,
    Integers,
    Operand,
    Operands,
    Operation,
    OptionalOperand,
    Property,
    ShapedType,
    TensorType,
    Type,
    Value,
    VectorType,
    require,
    require_equal,
    types,
)
from tensmith.compiler.ir.kinds import ANY, ARRAY, INDEX, MEMREF, VECTOR, Kind, require_shape
from tensmith.compiler.ir.text import Parser, Parts, Printer

MASK = Kind(
    "a vector of i1", lambda type: isinstance(type, VectorType) and type.element == types.i1
)

_COMBINING_KINDS = (
    *("add", "mul", "and", "or", "xor", "minui", "minsi", "maxui", "maxsi"),
    *("minnumf", "maxnumf", "minimumf", "maximumf"),
)


def _require_access(base: Value, indices: Sequence[Value], value: Value, *lanes: Value) -> None:
    rules.require_indices(base, indices)
    rules.require_element(value, base)
    for other in lanes:
        require_shape("each vector", other.shaped.shape, value.shaped.shape)


class CreateMaskOp(Operation, name="vector.create_mask"):
    """True for the first `sizes[n]` lanes along each axis."""

    pure = True
    sizes = Operands(INDEX)
    result_kinds = (MASK,)
    syntax = "$sizes attr-dict : type(results)"

    def verify(self) -> None:
        require_equal("the number of sizes", len(self.sizes), max(1, self.result.shaped.rank))


class BroadcastOp(CastLike, name="vector.broadcast"):
    source = Operand()
    result_kinds = (VECTOR,)

    def verify(self) -> None:
        rules.require_element(self.source, self.result)
        if isinstance(self.source.type, ShapedType):
            given, wanted = self.source.type.shape, self.result.shaped.shape
            pairs = zip(reversed(given), reversed(wanted), strict=False)
            fits = len(given) <= len(wanted) and all(a in (1, b) for a, b in pairs)
            require(
                fits and isinstance(self.source.type, VectorType),
                "cannot broadcast its source to this shape",
            )


class BitCastOp(CastLike, name="vector.bitcast"):
    """The same bits, in lanes of another width."""

    source = Operand(VECTOR)
    result_kinds = (VECTOR,)

    def verify(self) -> None:
        given, wanted = (
            (x.shape[:-1], x.size * types.bit_width(x.element))
            for x in (self.source.shaped, self.result.shaped)
        )
        require(given == wanted, "must keep the number of bits along its last axis")


class ExtractOp(Operation, name="vector.extract"):
    pure = True
    source = Operand(VECTOR)
    dynamic_position = Operands(INDEX)
    static_position = Integers()
    result_kinds = (ANY,)
    syntax = (
        "$source[mixed($static_position, $dynamic_position)]"
        " attr-dict : type(results) from type($source)"
    )

    def __init__(self, source: Value, lane: int) -> None:
        super().__init__(
            [source], [source.shaped.element], {"static_position": DenseArray((lane,))}
        )

    def verify(self) -> None:
        source, position = self.source.shaped, self.static_position
        rules.require_dynamic("positions", position, self.dynamic_position)
        inside = (
            n == DYNAMIC or 0 <= n < size for n, size in zip(position, source.shape, strict=False)
        )
        require(len(position) <= source.rank and all(inside), "has a position outside its source")
        rest = source.shape[len(position) :]
        require_equal(
            "its result", self.result.type, source.with_shape(rest) if rest else source.element
        )


class ShuffleOp(Operation, name="vector.shuffle"):
    """Picks lanes from two vectors laid end to end."""

    pure = True
    first = Operand(VECTOR)
    second = Operand(VECTOR)
    mask = Integers()
    syntax = "$first, $second $mask attr-dict : type($first), type($second)"

    def __init__(self, first: Value, second: Value, mask: Sequence[int]) -> None:
        type = VectorType((len(mask),), first.shaped.element)
        super().__init__([first, second], [type], {"mask": DenseArray(tuple(mask))})

    def infer_results(self) -> list[Type]:
        return [self.first.shaped.with_shape([len(self.mask), *self.first.shaped.shape[1:]])]

    def verify(self) -> None:
        rules.require_element(self.second, self.first)
        lanes = sum(sum(value.shaped.shape[:1]) for value in self.operands)
        require(
            self.mask and all(-1 <= lane < lanes for lane in self.mask),
            "picks a lane that is not there",
        )


class LoadOp(Operation, name="vector.load"):
    base = Operand(MEMREF)
    indices = Operands(INDEX)
    result_kinds = (VECTOR,)
    syntax = "$base[$indices] attr-dict : type($base), type(results)"

    def __init__(self, base: Value, indices: Sequence[Value], type: Type) -> None:
        super().__init__([base, indices], [type])

    def verify(self) -> None:
        _require_access(self.base, self.indices, self.result)


class StoreOp(Operation, name="vector.store"):
    value = Operand(VECTOR)
    base = Operand(MEMREF)
    indices = Operands(INDEX)
    result_kinds = ()
    syntax = "$value, $base[$indices] attr-dict : type($base), type($value)"

    def __init__(self, value: Value, base: Value, indices: Sequence[Value]) -> None:
        super().__init__([value, base, indices])

    def verify(self) -> None:
        _require_access(self.base, self.indices, self.value)


class MaskedLoadOp(Operation, name="vector.maskedload"):
    base = Operand(MEMREF)
    indices = Operands(INDEX)
    mask = Operand(MASK)
    otherwise = Operand(VECTOR)
    syntax = (
        "$base[$indices], $mask, $otherwise"
        " attr-dict : type($base), type($mask), type($otherwise) into type(results)"
    )

    def __init__(
        self, base: Value, indices: Sequence[Value], mask: Value, otherwise: Value
    ) -> None:
        super().__init__([base, indices, mask, otherwise], [otherwise.type])

    def infer_results(self) -> list[Type]:
        return [self.otherwise.type]

    def verify(self) -> None:
        _require_access(self.base, self.indices, self.otherwise, self.mask)


class MaskedStoreOp(Operation, name="vector.maskedstore"):
    base = Operand(MEMREF)
    indices = Operands(INDEX)
    mask = Operand(MASK)
    value = Operand(VECTOR)
    result_kinds = ()
    syntax = "$base[$indices], $mask, $value attr-dict : type($base), type($mask), type($value)"

    def __init__(self, base: Value, indices: Sequence[Value], mask: Value, value: Value) -> None:
        super().__init__([base, indices, mask, value])

    def verify(self) -> None:
        _require_access(self.base, self.indices, self.value, self.mask)


class GatherOp(Operation, name="vector.gather"):
    """Loads lane `n` from `base[indices + offsets[n]]`."""

    base = Operand(ARRAY)
    indices = Operands(INDEX)
    offsets = Operand(VECTOR)
    mask = Operand(MASK)
    otherwise = Operand(VECTOR)
    syntax = (
        "$base[$indices] [$offsets], $mask, $otherwise"
        " attr-dict : type($base), type($offsets), type($mask), type($otherwise) into type(results)"
    )

    def __init__(
        self, base: Value, indices: Sequence[Value], offsets: Value, mask: Value, otherwise: Value
    ) -> None:
        super().__init__([base, indices, offsets, mask, otherwise], [otherwise.type])

    def infer_results(self) -> list[Type]:
        return [self.otherwise.type]

    def verify(self) -> None:
        _require_access(self.base, self.indices, self.otherwise, self.mask, self.offsets)


class ScatterOp(Operation, name="vector.scatter"):
    base = Operand(MEMREF)
    indices = Operands(INDEX)
    offsets = Operand(VECTOR)
    mask = Operand(MASK)
    value = Operand(VECTOR)
    result_kinds = ()
    syntax = (
        "$base[$indices] [$offsets], $mask, $value"
        " attr-dict : type($base), type($offsets), type($mask), type($value)"
    )

    def __init__(
        self, base: Value, indices: Sequence[Value], offsets: Value, mask: Value, value: Value
    ) -> None:
        super().__init__([base, indices, offsets, mask, value])

    def verify(self) -> None:
        _require_access(self.base, self.indices, self.value, self.mask, self.offsets)


class ReductionOp(Operation, name="vector.reduction"):
    """Combines the lanes in any order. The kind is MLIR's: `add`, `maximumf`, `or`, ..."""

    pure = True
    source = Operand(VECTOR)
    accumulator = Operands()
    kind = Choice("vector.kind", _COMBINING_KINDS)
    fastmath = Choice("arith.fastmath", default="none")
    syntax = (
        "$kind, $source{, $accumulator} {fastmath$fastmath}"
        " attr-dict : type($source) into type(results)"
    )

    def __init__(self, kind: str, source: Value) -> None:
        super().__init__(
            [source], [source.shaped.element], {"kind": DialectAttr("vector.kind", kind)}
        )

    def infer_results(self) -> list[Type]:
        return [self.source.shaped.element]

    def verify(self) -> None:
        require(self.source.shaped.rank <= 1, "takes a vector with one axis")
        require(
            rules.types_of(self.accumulator) in ([], [self.source.shaped.element]),
            "has a wrong accumulator",
        )


class TransferOp(Operation):
    """Moves a vector from or to a tensor or memref, starting at `indices`."""

    permutation_map = Property[AffineMap]()
    in_bounds = Property[tuple[bool, ...]]()

    @property
    def _ends(self) -> tuple[Value, Value]:
        """The tensor or memref, and the vector."""
        raise NotImplementedError

    def implied_attributes(self) -> dict[str, Attribute]:
        rank, moved = (value.shaped.rank for value in self._ends)
        last_axes = AffineMap.select(rank, range(max(rank - moved, 0), rank))
        return {"permutation_map": last_axes, "in_bounds": (False,) * moved}

    def check_transfer(self, indices: Sequence[Value], mask: Value | None) -> None:
        (base, vector), map = self._ends, self.permutation_map
        _require_access(base, indices, vector)
        ranks = base.shaped.rank, vector.shaped.rank, 0
        require((map.dims, len(map.results), map.symbols) == ranks, "has a map of the wrong ranks")
        axes = AffineMap(map.dims, tuple(result for result in map.results if result != 0))
        require(axes.is_projected_permutation, "needs a map of distinct axes and zeros")
        require_equal("the length of 'in_bounds'", len(self.in_bounds), vector.shaped.rank)
        if mask is not None:
            sizes = dict(zip(map.positions, vector.shaped.shape, strict=True))
            shape = [sizes[axis] for axis in sorted(axes.used_dims)]
            require_shape("the mask", mask.shaped.shape, shape or [1])


class TransferReadOp(TransferOp, name="vector.transfer_read"):
    base = Operand(ARRAY)
    indices = Operands(INDEX)
    padding = Operand()
    mask = OptionalOperand(MASK)
    result_kinds = (VECTOR,)
    syntax = "$base[$indices], $padding{, $mask} attr-dict : type($base), type(results)"

    @property
    def _ends(self) -> tuple[Value, Value]:
        return self.base, self.result

    def verify(self) -> None:
        self.check_transfer(self.indices, self.mask)
        require_equal("the padding's type", self.padding.type, self.base.shaped.element)


class TransferWriteOp(TransferOp, name="vector.transfer_write"):
    """Has a result if `base` is a tensor."""

    value = Operand(VECTOR)
    base = Operand(ARRAY)
    indices = Operands(INDEX)
    mask = OptionalOperand(MASK)
    syntax = "$value, $base[$indices]{, $mask} attr-dict : type($value), type($base)"

    @property
    def _ends(self) -> tuple[Value, Value]:
        return self.base, self.value

    def infer_results(self) -> list[Type]:
        return [self.base.type] if isinstance(self.base.type, TensorType) else []

    def verify(self) -> None:
        self.check_transfer(self.indices, self.mask)
        require(0 not in self.permutation_map.results, "cannot broadcast")


class MaskOp(Operation, name="vector.mask"):
    """Applies a mask to the one op in its region."""

    mask = Operand(MASK)
    passthru = OptionalOperand()
    region_count = 1
    ends_with = ("vector.yield",)
    syntax = "$mask{, $passthru} custom(masked) attr-dict : type($mask) {-> results}"

    @classmethod
    def parse_masked(cls, parser: Parser, parts: Parts) -> None:
        parts.regions.append(parser.region(cls))

    def print_masked(self, printer: Printer) -> str:
        *masked, end = self.body.ops
        if not masked or end.attributes or printer.locations:
            return printer.region(self.regions[0])
        text = printer.operation(masked[0])
        return f"{{ {text.partition(' = ')[2] if self.results else text} }}"

    def complete(self) -> None:
        masked = self.body.last
        if not isinstance(masked, YieldOp):
            Builder(self.body, location=self.location).insert(
                YieldOp(masked.results if masked else ())
            )

    def verify(self) -> None:
        *masked, end = self.body.ops
        require(len(masked) <= 1, "masks at most one op")
        require(
            not masked or masked[0].results == end.operands,
            "must yield the results of the masked op",
        )
        rules.require_block(self.body, [], rules.types_of(self.results))


class YieldOp(YieldLike, name="vector.yield"): ...


class PrintOp(Operation, name="vector.print"):
    source = OptionalOperand()
    result_kinds = ()
    punctuation = Choice("vector.punctuation", default="newline")
    syntax = "{$source : type($source)} {punctuation $punctuation} attr-dict"
