"""Buffers, and views of them."""

import re
from collections.abc import Mapping, Sequence

from tensmith.compiler.dialects import rules
from tensmith.compiler.dialects.arith import constant_int
from tensmith.compiler.dialects.bases import CastLike, IndexValued, Sized
from tensmith.compiler.dialects.builtin import resolve
from tensmith.compiler.dialects.reshaping import CollapseLike, ExpandLike, ReshapeLike
from tensmith.compiler.dialects.slicing import OFFSETS, SIZES, SLICE, STRIDES, Mixed, SliceOp
from tensmith.compiler.ir import (
    UNIT,
    DenseElements,
    ElidedElements,
    Flag,
    IntegerAttr,
    MemRefType,
    Operand,
    Operands,
    Operation,
    Property,
    SymbolRef,
    TensorType,
    Type,
    UnitAttr,
    Value,
    require,
    require_equal,
    types,
)
from tensmith.compiler.ir.kinds import INDEX, MEMREF, require_shape
from tensmith.compiler.ir.text import Parser, Parts, Printer
from tensmith.compiler.ir.text.syntax import VISIBILITIES

_PREFETCH_HINTS = re.compile(r"(read|write)\s*,\s*locality<([0-3])>\s*,\s*(data|instr)")


class AllocLike(Sized):
    dynamic_sizes = Operands(INDEX)
    symbol_operands = Operands(INDEX)
    alignment = Property[int | None](default=None)
    result_kinds = (MEMREF,)
    syntax = (
        "($dynamic_sizes){[$symbol_operands]} {alignment = $alignment} attr-dict : type(results)"
    )

    def __init__(
        self, type: MemRefType, dynamic_sizes: Sequence[Value] = (), alignment: int | None = None
    ) -> None:
        super().__init__([dynamic_sizes, ()], [type], {"alignment": alignment})

    def verify(self) -> None:
        super().verify()
        _require_alignment(self.alignment)


class AllocOp(AllocLike, name="memref.alloc"): ...


class AllocaOp(AllocLike, name="memref.alloca"): ...


class GlobalOp(Operation, name="memref.global"):
    sym_name = Property[str]()
    sym_visibility = Property[str](default="public")
    type = Property[MemRefType]()
    initial_value = Property[DenseElements | ElidedElements | UnitAttr | None](default=None)
    constant = Flag()
    alignment = Property[int | None](default=None)
    result_kinds = ()
    syntax = (
        "custom(visibility, $sym_visibility) flag(constant, $constant) symbol($sym_name) : $type"
        " custom(contents, $initial_value) {alignment = $alignment} attr-dict"
    )

    def __init__(self, name: str, type: MemRefType, value: DenseElements, alignment: int) -> None:
        attributes = {"sym_name": name, "sym_visibility": "private", "type": type}
        contents = {"initial_value": value, "constant": UNIT, "alignment": alignment}
        super().__init__(attributes=attributes | contents)

    def verify(self) -> None:
        require(self.sym_visibility in VISIBILITIES, "has an unknown visibility")
        require(self.type.is_static, "needs a static shape")
        _require_alignment(self.alignment)
        if isinstance(self.initial_value, DenseElements | ElidedElements):
            given = self.initial_value.type
            require_equal("the contents' shape", given.shape, self.type.shape)
            require_equal("the element type", given.element, self.type.element)

    @classmethod
    def parse_visibility(cls, parser: Parser, parts: Parts) -> None:
        parts.attributes["sym_visibility"] = parser.string() if parser.at('"') else None

    def print_visibility(self, printer: Printer) -> str:
        return f'"{self.sym_visibility}"' if "sym_visibility" in self.attributes else ""

    @classmethod
    def parse_contents(cls, parser: Parser, parts: Parts) -> None:
        type = parts.attributes["type"]
        if isinstance(type, MemRefType) and parser.accept("="):
            unset = parser.accept("uninitialized")
            contents = UNIT if unset else parser.attribute(TensorType(type.shape, type.element))
            parts.attributes["initial_value"] = contents

    def print_contents(self, printer: Printer) -> str:
        if isinstance(self.initial_value, DenseElements | ElidedElements):
            return f"= {printer.elements(self.initial_value)}"
        return "= uninitialized" if self.initial_value else ""


class GetGlobalOp(Operation, name="memref.get_global"):
    pure = True
    symbol = Property[SymbolRef]("name")
    result_kinds = (MEMREF,)
    syntax = "$symbol : type(results) attr-dict"

    def __init__(self, name: str, type: MemRefType) -> None:
        super().__init__((), [type], {"name": SymbolRef(name)})

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        require_equal("its type", self.result.type, resolve(symbols, self.symbol, GlobalOp).type)


class DimOp(IndexValued, name="memref.dim"):
    source = Operand(MEMREF)
    axis = Operand(INDEX)
    syntax = "attr-dict $source, $axis : type($source)"

    def __init__(self, source: Value, axis: Value) -> None:
        super().__init__([source, axis], [types.index])

    def verify(self) -> None:
        rules.require_axis(self.source, constant_int(self.axis))


class CastOp(CastLike, name="memref.cast"):
    source = Operand(MEMREF)
    result_kinds = (MEMREF,)

    def verify(self) -> None:
        super().verify()
        before, after = self.source.type, self.result.type
        assert isinstance(before, MemRefType) and isinstance(after, MemRefType)
        require_equal("the memory space", after.memory_space, before.memory_space)


class LoadOp(Operation, name="memref.load"):
    memref = Operand(MEMREF)
    indices = Operands(INDEX)
    syntax = "$memref[$indices] attr-dict : type($memref)"

    def __init__(self, memref: Value, indices: Sequence[Value]) -> None:
        super().__init__([memref, indices], [memref.shaped.element])

    def infer_results(self) -> list[Type]:
        return [self.memref.shaped.element]

    def verify(self) -> None:
        rules.require_indices(self.memref, self.indices)


class StoreOp(Operation, name="memref.store"):
    value = Operand()
    memref = Operand(MEMREF)
    indices = Operands(INDEX)
    result_kinds = ()
    syntax = "$value, $memref[$indices] attr-dict : type($memref)"

    def __init__(self, value: Value, memref: Value, indices: Sequence[Value]) -> None:
        super().__init__([value, memref, indices])

    def verify(self) -> None:
        rules.require_indices(self.memref, self.indices)
        require_equal("the value's type", self.value.type, self.memref.shaped.element)


COPY_REASON = Property[str | None]("tensmith.copy_reason", None)
"""Why bufferization made a copy: a sentence, in terms of layers."""


class CopyOp(Operation, name="memref.copy"):
    source = Operand(MEMREF)
    target = Operand(MEMREF)
    copy_reason = COPY_REASON
    result_kinds = ()
    syntax = "$source, $target attr-dict : type($source) to type($target)"

    def __init__(self, source: Value, target: Value) -> None:
        super().__init__([source, target])

    def verify(self) -> None:
        rules.require_alike("the target", self.target, self.source)


class PrefetchOp(Operation, name="memref.prefetch"):
    """A hint, so the index may lie outside the buffer. Locality 3 is the nearest cache."""

    memref = Operand(MEMREF)
    indices = Operands(INDEX)
    is_write = Property[bool]("isWrite")
    locality = Property[IntegerAttr]("localityHint")
    is_data = Property[bool]("isDataCache")
    result_kinds = ()
    syntax = (
        "$memref[$indices], custom(hints, $is_write, $locality, $is_data) attr-dict : type($memref)"
    )

    def __init__(self, memref: Value, indices: Sequence[Value], locality: int) -> None:
        hint = IntegerAttr(locality, types.i32)
        attributes = {"isWrite": False, "localityHint": hint, "isDataCache": True}
        super().__init__([memref, indices], (), attributes)

    def verify(self) -> None:
        rules.require_indices(self.memref, self.indices)
        require(0 <= self.locality.value <= 3, "needs a locality from 0 to 3")

    @classmethod
    def parse_hints(cls, parser: Parser, parts: Parts) -> None:
        hints = parser.take(_PREFETCH_HINTS, "hints such as 'read, locality<3>, data'")
        parts.attributes["isWrite"] = hints[1] == "write"
        parts.attributes["localityHint"] = IntegerAttr(int(hints[2]), types.i32)
        parts.attributes["isDataCache"] = hints[3] == "data"

    def print_hints(self, printer: Printer) -> str:
        access, cache = "write" if self.is_write else "read", "data" if self.is_data else "instr"
        return f"{access}, locality<{self.locality.value}>, {cache}"


class ViewOp(SliceOp):
    pure = True
    source = Operand(MEMREF)
    dynamic_offsets = Operands(INDEX)
    dynamic_sizes = Operands(INDEX)
    dynamic_strides = Operands(INDEX)
    result_kinds = (MEMREF,)

    def __init__(
        self,
        source: Value,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
        type: MemRefType,
    ) -> None:
        super().__init__([source], offsets, sizes, strides, [type])


class SubViewOp(ViewOp, name="memref.subview"):
    syntax = f"$source{SLICE} attr-dict : type($source) to type(results)"

    def verify(self) -> None:
        self.check_slice(self.source, self.result)


class ReinterpretCastOp(ViewOp, name="memref.reinterpret_cast"):
    """Views the allocation under `source` with one offset, and with sizes and strides."""

    syntax = (
        f"$source to offset: {OFFSETS}, sizes: {SIZES}, strides: {STRIDES}"
        " attr-dict : type($source) to type(results)"
    )

    def verify(self) -> None:
        self.check_lists(1, self.result.shaped.rank)
        rules.require_element(self.result, self.source)
        require_shape("its result", self.result.shaped.shape, self.static_sizes)


class DeallocOp(Operation, name="memref.dealloc"):
    memref = Operand(MEMREF)
    result_kinds = ()
    syntax = "$memref attr-dict : type($memref)"

    def __init__(self, memref: Value) -> None:
        super().__init__([memref])


class RankOp(IndexValued, name="memref.rank"):
    source = Operand(MEMREF)
    syntax = "$source attr-dict : type($source)"

    def __init__(self, source: Value) -> None:
        super().__init__([source], [types.index])


class CollapseShapeOp(CollapseLike, name="memref.collapse_shape"):
    result_kinds = (MEMREF,)


class ExpandShapeOp(ExpandLike, name="memref.expand_shape"):
    result_kinds = (MEMREF,)


class ReshapeOp(ReshapeLike, name="memref.reshape"):
    result_kinds = (MEMREF,)


class MemorySpaceCastOp(CastLike, name="memref.memory_space_cast"):
    source = Operand(MEMREF)
    result_kinds = (MEMREF,)


def _require_alignment(alignment: int | None) -> None:
    require(
        alignment is None or alignment.bit_count() == 1 <= alignment,
        "needs an alignment that is a power of two",
    )
