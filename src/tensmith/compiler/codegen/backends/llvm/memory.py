"""Loads and stores."""

from tensmith.compiler.codegen.backends.llvm.function import Function, prints
from tensmith.compiler.codegen.backends.llvm.terms import Term, shaped_like, spell, splat
from tensmith.compiler.dialects import memref, vector
from tensmith.compiler.ir import IntegerType, Operation, Type, types


@prints(memref.LoadOp, vector.LoadOp)
def _load(f: Function, op: Operation, base: Term, index: Term) -> Term:
    type = op.result.type
    address = address_of(f, type, base, index, inbounds=True)
    stored = spell(_stored(type))
    alignment = f.alignment(type, op.operands[-1])
    loaded = f.pinned(stored, f"load {stored}, {{0}}, align {alignment}", address)
    return _from_memory(f, loaded, type)


@prints(memref.StoreOp, vector.StoreOp)
def _store(f: Function, op: Operation, value: Term, base: Term, index: Term) -> None:
    type = op.operands[0].type
    address = address_of(f, type, base, index, inbounds=True)
    alignment = f.alignment(type, op.operands[-1])
    f.write(f"store {_to_memory(f, value, type)}, {address}, align {alignment}")


@prints(vector.MaskedLoadOp, vector.GatherOp)
def _masked_load(f: Function, op: Operation, *operands: Term) -> Term:
    *place, mask, otherwise = operands
    type = op.result.type
    name = "gather" if isinstance(op, vector.GatherOp) else "load"
    otherwise = _to_memory(f, otherwise, type)
    call = f"call {{1.type}} @llvm.masked.{name}({_masked_address(f, type, *place)}, {{0}}, {{1}})"
    return _from_memory(f, f.pinned(otherwise.type, call, mask, otherwise), type)


@prints(vector.MaskedStoreOp, vector.ScatterOp)
def _masked_store(f: Function, op: Operation, *operands: Term) -> None:
    *place, mask, value = operands
    type = op.operands[-1].type
    name = "scatter" if isinstance(op, vector.ScatterOp) else "store"
    value, address = _to_memory(f, value, type), _masked_address(f, type, *place)
    f.write(f"call void @llvm.masked.{name}({value}, {address}, {mask})")


@prints(memref.PrefetchOp)
def _prefetch(f: Function, op: memref.PrefetchOp, base: Term, index: Term) -> None:
    address = address_of(f, op.memref.type, base, index, inbounds=False)
    hints = (int(op.is_write), op.locality.value, int(op.is_data))
    f.write(f"call void @llvm.prefetch({address}, {', '.join(f'i32 {hint}' for hint in hints)})")


def address_of(f: Function, type: Type, base: Term, index: Term, *, inbounds: bool) -> Term:
    flag = " inbounds" if inbounds else ""
    bits = 8 * types.byte_width(type)
    return f.pure("ptr", f"getelementptr{flag} i{bits}, {{0}}, {{1}}", base, index)


def _masked_address(
    f: Function, type: Type, base: Term, index: Term, offsets: Term | None = None
) -> str:
    """Lanes that are masked off may lie outside the buffer, so this is never `inbounds`."""
    size = types.byte_width(type)
    address = address_of(f, type, base, index, inbounds=False)
    if offsets is not None:
        template = f"getelementptr i{8 * size}, {{0}}, {{1}}"
        address = f.pure(shaped_like(type, "ptr"), template, address, offsets)
    return f"{address.type} align {size} {address.name}"


def _stored(type: Type) -> Type:
    """Integers fill a whole power of two of bytes in memory."""
    if isinstance(types.element_of(type), IntegerType):
        return types.like(type, IntegerType(8 * types.byte_width(type)))
    return type


def _to_memory(f: Function, value: Term, type: Type) -> Term:
    is_unsigned = types.dtype_of(types.element_of(type)).kind in "bu"
    return f.cast("zext" if is_unsigned else "sext", value, spell(_stored(type)))


def _from_memory(f: Function, loaded: Term, type: Type) -> Term:
    if types.element_of(type) == types.i1:
        return f.pure(spell(type), "icmp ne {0}, {1.name}", loaded, splat(0, _stored(type)))
    return f.cast("trunc", loaded, spell(type))
