"""Vectors: what kernels compute on. Masked-off lanes touch no memory."""

from collections.abc import Sequence

from tensmith.compiler.ir import (
    AffineMap,
    DenseArray,
    DialectAttr,
    Integers,
    Operand,
    Operands,
    Operation,
    OptionalOperand,
    Property,
    Type,
    Value,
    VectorType,
)


class BroadcastOp(Operation, name="vector.broadcast"):
    pure = True
    source = Operand()

    def __init__(self, source: Value, type: Type) -> None:
        super().__init__([source], [type])


class ExtractOp(Operation, name="vector.extract"):
    pure = True
    source = Operand()
    dynamic_position = Operands()
    static_position = Integers()

    def __init__(self, source: Value, lane: int) -> None:
        super().__init__(
            [source], [source.shaped.element], {"static_position": DenseArray((lane,))}
        )


class ShuffleOp(Operation, name="vector.shuffle"):
    """Picks lanes from two vectors laid end to end."""

    pure = True
    first = Operand()
    second = Operand()
    mask = Integers()

    def __init__(self, first: Value, second: Value, mask: Sequence[int]) -> None:
        type = VectorType((len(mask),), first.shaped.element)
        super().__init__([first, second], [type], {"mask": DenseArray(tuple(mask))})


class LoadOp(Operation, name="vector.load"):
    base = Operand()
    indices = Operands()

    def __init__(self, base: Value, indices: Sequence[Value], type: Type) -> None:
        super().__init__([base, indices], [type])


class StoreOp(Operation, name="vector.store"):
    value = Operand()
    base = Operand()
    indices = Operands()

    def __init__(self, value: Value, base: Value, indices: Sequence[Value]) -> None:
        super().__init__([value, base, indices])


class MaskedLoadOp(Operation, name="vector.maskedload"):
    base = Operand()
    indices = Operands()
    mask = Operand()
    otherwise = Operand()

    def __init__(
        self, base: Value, indices: Sequence[Value], mask: Value, otherwise: Value
    ) -> None:
        super().__init__([base, indices, mask, otherwise], [otherwise.type])


class MaskedStoreOp(Operation, name="vector.maskedstore"):
    base = Operand()
    indices = Operands()
    mask = Operand()
    value = Operand()

    def __init__(self, base: Value, indices: Sequence[Value], mask: Value, value: Value) -> None:
        super().__init__([base, indices, mask, value])


class GatherOp(Operation, name="vector.gather"):
    """Loads lane `n` from `base[indices + offsets[n]]`."""

    base = Operand()
    indices = Operands()
    offsets = Operand()
    mask = Operand()
    otherwise = Operand()

    def __init__(
        self, base: Value, indices: Sequence[Value], offsets: Value, mask: Value, otherwise: Value
    ) -> None:
        super().__init__([base, indices, offsets, mask, otherwise], [otherwise.type])


class ScatterOp(Operation, name="vector.scatter"):
    base = Operand()
    indices = Operands()
    offsets = Operand()
    mask = Operand()
    value = Operand()

    def __init__(
        self, base: Value, indices: Sequence[Value], offsets: Value, mask: Value, value: Value
    ) -> None:
        super().__init__([base, indices, offsets, mask, value])


class ReductionOp(Operation, name="vector.reduction"):
    """Combines the lanes in any order. The kind is MLIR's: `add`, `maximumf`, `or`, ..."""

    pure = True
    source = Operand()
    accumulator = Operands()
    kind = Property[DialectAttr]()

    def __init__(self, kind: str, source: Value) -> None:
        super().__init__(
            [source], [source.shaped.element], {"kind": DialectAttr("vector.kind", kind)}
        )


class TransferOp(Operation):
    """Moves a vector from or to a tensor or memref, starting at `indices`."""

    permutation_map = Property[AffineMap]()
    in_bounds = Property[tuple[bool, ...]]()


class TransferReadOp(TransferOp, name="vector.transfer_read"):
    base = Operand()
    indices = Operands()
    padding = Operand()
    mask = OptionalOperand()


class TransferWriteOp(TransferOp, name="vector.transfer_write"):
    """Has a result if `base` is a tensor."""

    value = Operand()
    base = Operand()
    indices = Operands()
    mask = OptionalOperand()


class MaskOp(Operation, name="vector.mask"):
    """Applies a mask to the one op in its region."""

    mask = Operand()
    passthru = OptionalOperand()


class YieldOp(Operation, name="vector.yield"):
    terminator = True
    values = Operands()

    def __init__(self, values: Sequence[Value] = ()) -> None:
        super().__init__([values])


class PrintOp(Operation, name="vector.print"):
    source = OptionalOperand()
