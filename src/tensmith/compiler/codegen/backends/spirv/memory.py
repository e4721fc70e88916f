"""Loads and stores, each in the widest units that its index is known to be aligned to."""

from collections.abc import Iterator
from functools import partial, reduce

from tensmith.compiler.codegen.backends.spirv.buffers import WIDEST_UNIT, WORD, Buffer, unit_type
from tensmith.compiler.codegen.backends.spirv.control import branch
from tensmith.compiler.codegen.backends.spirv.floats import from_bits, to_bits
from tensmith.compiler.codegen.backends.spirv.function import Function, Term, prints
from tensmith.compiler.codegen.backends.spirv.integers import from_words, to_words
from tensmith.compiler.codegen.backends.spirv.module import Id
from tensmith.compiler.codegen.backends.spirv.opcodes import Op
from tensmith.compiler.dialects import memref, vector
from tensmith.compiler.ir import IntegerType, Operation, Type, Value, VectorType, types


def load(f: Function, buffer: Buffer, index: Id, element: Type, count: int = 1) -> Term:
    lanes = []
    for start, unit in _units(f, buffer, index, element, count):
        pointer, access = buffer.pointer(f, start, types.byte_width(element), unit)
        loaded = f.emit(Op.Load, unit_type(f, unit), pointer, *access)
        if unit > WORD:
            words = [f.emit(Op.CompositeExtract, types.i32, loaded, n) for n in range(unit // WORD)]
        else:
            words = [loaded if unit == WORD else f.emit(Op.UConvert, types.i32, loaded)]
        lanes += unpack(f, words, element, unit // types.byte_width(element))
    return lanes


def store(f: Function, buffer: Buffer, index: Id, element: Type, lanes: Term) -> None:
    for number, (start, unit) in enumerate(_units(f, buffer, index, element, len(lanes))):
        count = unit // types.byte_width(element)
        words = pack(f, lanes[number * count :][:count], element)
        opcode = Op.CompositeConstruct if unit > WORD else Op.UConvert
        value = words[0] if unit == WORD else f.emit(opcode, unit_type(f, unit), *words)
        pointer, access = buffer.pointer(f, start, types.byte_width(element), unit)
        f.write(Op.Store, pointer, value, *access)


def unpack(f: Function, words: list[Id], element: Type, count: int = 1) -> Term:
    """The first `count` elements that lie in `words`."""
    bits = 8 * types.byte_width(element)
    if bits == 64:
        stored = [from_words(f, words[2 * n : 2 * n + 2]) for n in range(count)]
    elif bits == 32:
        stored = words[:count]
    else:
        stored = [lane for word in words for lane in _cut(f, word, bits, min(count, 32 // bits))]
    if element == types.i1:
        return [f.emit(Op.INotEqual, element, x, f.constant(0)) for x in stored]
    if element == types.index:
        return [f.resized(x, types.i64, element) for x in stored]
    return [
        from_bits(f, x, element) if f.bits(element) == bits else f.wrapped(x, element)
        for x in stored
    ]


def pack(f: Function, lanes: Term, element: Type) -> list[Id]:
    bits = 8 * types.byte_width(element)
    stored = [_stored(f, x, element) for x in lanes]
    if bits >= 32:
        return [word for x in stored for word in to_words(f, x, IntegerType(bits))]
    return [_join(f, stored[n : n + 32 // bits], bits) for n in range(0, len(lanes), 32 // bits)]


def _stored(f: Function, x: Id, element: Type) -> Id:
    """Integers fill a whole power of two of bytes in memory."""
    slot = IntegerType(8 * types.byte_width(element))
    if f.bits(element) < slot.width and types.dtype_of(element).kind == "i":
        return f.wrapped(f.resized(f.signed(x, element), element, slot, Op.SConvert), slot)
    return to_bits(f, f.unsigned(x, element), element)


def _cut(f: Function, word: Id, bits: int, count: int) -> Term:
    moved = (
        f.emit(Op.ShiftRightLogical, types.i32, word, f.constant(n * bits)) for n in range(count)
    )
    lanes = [f.wrapped(x, IntegerType(bits)) for x in moved]
    f.pieces[tuple(lanes)] = word
    return lanes


def _join(f: Function, lanes: Term, bits: int) -> Id:
    if tuple(lanes) in f.pieces:
        return f.pieces[tuple(lanes)]
    moved = (
        f.emit(Op.ShiftLeftLogical, types.i32, x, f.constant(n * bits)) for n, x in enumerate(lanes)
    )
    return reduce(partial(f.emit, Op.BitwiseOr, types.i32), moved)


def _units(
    f: Function, buffer: Buffer, index: Id, element: Type, count: int
) -> Iterator[tuple[Id, int]]:
    """The first element and the bytes of each access."""
    item, unit = types.byte_width(element), WIDEST_UNIT
    while item * f.factors.get(index, 1) % unit or item * count % unit or not buffer.has_unit(unit):
        unit //= 2
    for first in range(0, count, unit // item):
        yield _after(f, index, f.constant(first, types.index)), unit


def _after(f: Function, index: Id, offset: Id) -> Id:
    return index if f.numbers.get(offset) == 0 else f.emit(Op.IAdd, types.index, index, offset)


@prints(memref.LoadOp, vector.LoadOp)
def _load(f: Function, op: Operation, _: Term, index: Term) -> Term:
    base, type = op.operands[0], op.result.type
    count = type.size if isinstance(type, VectorType) else 1
    return load(f, f.buffers[base], index[0], base.shaped.element, count)


@prints(memref.StoreOp, vector.StoreOp)
def _store(f: Function, op: Operation, value: Term, _: Term, index: Term) -> None:
    base = op.operands[1]
    store(f, f.buffers[base], index[0], base.shaped.element, value)


@prints(vector.MaskedLoadOp, vector.GatherOp)
def _masked_load(f: Function, op: vector.GatherOp, _: Term, *operands: Term) -> Term:
    *place, mask, otherwise = operands
    buffer, element = _target(f, op.base)
    lanes = []
    for index, is_active, default in zip(_each(f, len(mask), *place), mask, otherwise, strict=True):
        loaded = partial(load, f, buffer, index, element)
        lanes += branch(f, is_active, [element], loaded, [default].copy)
    return lanes


@prints(vector.MaskedStoreOp, vector.ScatterOp)
def _masked_store(f: Function, op: vector.ScatterOp, _: Term, *operands: Term) -> None:
    *place, mask, value = operands
    buffer, element = _target(f, op.base)

    def store_lane(index: Id, lane: Id) -> Term:
        store(f, buffer, index, element, [lane])
        return []

    for index, is_active, lane in zip(_each(f, len(mask), *place), mask, value, strict=True):
        branch(f, is_active, [], partial(store_lane, index, lane), list)


def _target(f: Function, base: Value) -> tuple[Buffer, Type]:
    return f.buffers[base], base.shaped.element


def _each(f: Function, count: int, start: Term, offsets: Term | None = None) -> Term:
    offsets = offsets or [f.constant(n, types.index) for n in range(count)]
    return [_after(f, start[0], offset) for offset in offsets]
