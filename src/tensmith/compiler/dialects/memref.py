"""Buffers, and views of them."""

from collections.abc import Sequence

from tensmith.compiler.dialects.slicing import Mixed, SliceOp, dynamic_part, merge, static_part
from tensmith.compiler.ir import (
    UNIT,
    DenseElements,
    IntegerAttr,
    Integers,
    MemRefType,
    Operand,
    Operands,
    Operation,
    Property,
    SymbolRef,
    Type,
    Value,
    types,
)


class AllocLike(Operation):
    dynamic_sizes = Operands()
    symbol_operands = Operands()
    alignment = Property[int | None](default=None)

    def __init__(
        self, type: MemRefType, dynamic_sizes: Sequence[Value] = (), alignment: int | None = None
    ) -> None:
        super().__init__([dynamic_sizes, ()], [type], {"alignment": alignment})


class AllocOp(AllocLike, name="memref.alloc"): ...


class AllocaOp(AllocLike, name="memref.alloca"): ...


class GlobalOp(Operation, name="memref.global"):
    sym_name = Property[str]()
    sym_visibility = Property[str](default="public")
    type = Property[MemRefType]()
    initial_value = Property[object](default=None)
    constant = Property[object](default=None)
    alignment = Property[int | None](default=None)

    def __init__(self, name: str, type: MemRefType, value: DenseElements, alignment: int) -> None:
        attributes = {"sym_name": name, "sym_visibility": "private", "type": type}
        contents = {"initial_value": value, "constant": UNIT, "alignment": alignment}
        super().__init__(attributes=attributes | contents)


class GetGlobalOp(Operation, name="memref.get_global"):
    pure = True
    symbol = Property[SymbolRef]("name")

    def __init__(self, name: str, type: MemRefType) -> None:
        super().__init__((), [type], {"name": SymbolRef(name)})


class DimOp(Operation, name="memref.dim"):
    pure = True
    source = Operand()
    axis = Operand()

    def __init__(self, source: Value, axis: Value) -> None:
        super().__init__([source, axis], [types.index])


class CastOp(Operation, name="memref.cast"):
    pure = True
    source = Operand()

    def __init__(self, source: Value, type: Type) -> None:
        super().__init__([source], [type])


class LoadOp(Operation, name="memref.load"):
    memref = Operand()
    indices = Operands()

    def __init__(self, memref: Value, indices: Sequence[Value]) -> None:
        super().__init__([memref, indices], [memref.shaped.element])


class StoreOp(Operation, name="memref.store"):
    value = Operand()
    memref = Operand()
    indices = Operands()

    def __init__(self, value: Value, memref: Value, indices: Sequence[Value]) -> None:
        super().__init__([value, memref, indices])


class CopyOp(Operation, name="memref.copy"):
    source = Operand()
    target = Operand()

    def __init__(self, source: Value, target: Value) -> None:
        super().__init__([source, target])


class PrefetchOp(Operation, name="memref.prefetch"):
    """A hint, so the index may lie outside the buffer. Locality 3 is the nearest cache."""

    memref = Operand()
    indices = Operands()
    is_write = Property[bool]("isWrite")
    locality = Property[IntegerAttr]("localityHint")
    is_data = Property[bool]("isDataCache")

    def __init__(self, memref: Value, indices: Sequence[Value], locality: int) -> None:
        hint = IntegerAttr(locality, types.i32)
        attributes = {"isWrite": False, "localityHint": hint, "isDataCache": True}
        super().__init__([memref, indices], (), attributes)


class ViewOp(SliceOp):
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
        type: MemRefType,
    ) -> None:
        super().__init__([source], offsets, sizes, strides, [type])


class SubViewOp(ViewOp, name="memref.subview"): ...


class ReinterpretCastOp(ViewOp, name="memref.reinterpret_cast"):
    """Views the allocation under `source` with one offset, and with sizes and strides."""


class DeallocOp(Operation, name="memref.dealloc"):
    memref = Operand()

    def __init__(self, memref: Value) -> None:
        super().__init__([memref])


class RankOp(Operation, name="memref.rank"):
    pure = True
    source = Operand()

    def __init__(self, source: Value) -> None:
        super().__init__([source], [types.index])


class CollapseShapeOp(Operation, name="memref.collapse_shape"):
    pure = True
    source = Operand()
    reassociation = Property[tuple[tuple[int, ...], ...]]()

    def __init__(
        self, source: Value, reassociation: tuple[tuple[int, ...], ...], type: Type
    ) -> None:
        super().__init__([source], [type], {"reassociation": reassociation})


class ExpandShapeOp(Operation, name="memref.expand_shape"):
    pure = True
    source = Operand()
    dynamic_sizes = Operands()
    reassociation = Property[tuple[tuple[int, ...], ...]]()
    static_output_shape = Integers()

    def __init__(
        self,
        source: Value,
        reassociation: tuple[tuple[int, ...], ...],
        sizes: Sequence[Mixed],
        type: Type,
    ) -> None:
        attributes = {"reassociation": reassociation, "static_output_shape": static_part(sizes)}
        super().__init__([source, dynamic_part(sizes)], [type], attributes)

    @property
    def sizes(self) -> list[Mixed]:
        return merge(self.static_output_shape, self.dynamic_sizes)


class ReshapeOp(Operation, name="memref.reshape"):
    """Takes its sizes from the elements of `shape`. The source must have the identity layout."""

    pure = True
    source = Operand()
    shape = Operand()

    def __init__(self, source: Value, shape: Value, type: Type) -> None:
        super().__init__([source, shape], [type])


class MemorySpaceCastOp(Operation, name="memref.memory_space_cast"):
    pure = True
    source = Operand()

    def __init__(self, source: Value, type: Type) -> None:
        super().__init__([source], [type])
