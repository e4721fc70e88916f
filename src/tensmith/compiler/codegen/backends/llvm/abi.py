"""The kernel ABI: where arguments, workgroup ids, scratch memory and the status word are."""

from collections.abc import Sequence

from tensmith.compiler.codegen.backends.llvm.function import Function, prints
from tensmith.compiler.codegen.backends.llvm.terms import Term, spell
from tensmith.compiler.dialects import memref, tsm
from tensmith.compiler.ir import MemRefType, Operation, Value, types

_SCRATCH_ALIGNMENT = 64
PARAMETERS = f"ptr %dispatch, i32 %x, i32 %y, i32 %z, ptr align {_SCRATCH_ALIGNMENT} %scratch"

_DISPATCH, _SCRATCH = Term("ptr", "%dispatch"), Term("ptr", "%scratch")
# The pointers in `tsm_dispatch`.
_BINDINGS, _CONSTANTS, _PARAMETERS, _STATUS = range(4)


def load_arguments(f: Function, arguments: Sequence[Value]) -> list[Term]:
    bindings = sum(isinstance(argument.type, MemRefType) for argument in arguments)
    tables = {slot: _load_pointer(f, _DISPATCH, slot) for slot in (_BINDINGS, _CONSTANTS)}
    return [
        *(_load_pointer(f, tables[_BINDINGS], n) for n in range(bindings)),
        *(_load_constant(f, tables[_CONSTANTS], n, v) for n, v in enumerate(arguments[bindings:])),
    ]


def _load_constant(f: Function, table: Term, slot: int, constant: Value) -> Term:
    type = spell(constant.type)
    address = f.pure("ptr", f"getelementptr inbounds i64, {{0}}, i64 {slot}", table)
    if type.startswith("i"):  # loading an odd width is defined only if it was stored so
        return f.cast("trunc", f.pinned("i64", "load i64, {0}", address), type)
    return f.pinned(type, f"load {type}, {{0}}", address)


def _load_pointer(f: Function, table: Term, slot: int) -> Term:
    address = f.pure("ptr", f"getelementptr inbounds ptr, {{0}}, i64 {slot}", table)
    return f.pinned("ptr", "load ptr, {0}", address)


@prints(tsm.WorkgroupIdOp)
def _workgroup_id(f: Function, op: tsm.WorkgroupIdOp) -> Term:
    return f.cast("zext", Term("i32", f"%{'xyz'[op.axis]}"), "i64")


@prints(tsm.ParameterOp)
def _parameter(f: Function, op: Operation, place: Term) -> Term:
    table = _load_pointer(f, _DISPATCH, _PARAMETERS)
    address = f.pure("ptr", "getelementptr inbounds i64, {0}, {1}", table, place)
    return _load_constant(f, address, 0, op.result)


@prints(tsm.FailOp)
def _fail(f: Function, op: Operation, failure: Term) -> None:
    f.write(f"store atomic {failure}, {_load_pointer(f, _DISPATCH, _STATUS)} monotonic, align 4")


@prints(memref.AllocaOp)
def _alloca(f: Function, op: memref.AllocaOp) -> Term:
    type = op.result.shaped
    return reserve_scratch(f, type.size * types.dtype_of(type.element).itemsize)


def reserve_scratch(f: Function, size: int) -> Term:
    offset = f.scratch_bytes
    f.scratch_bytes += size + -size % _SCRATCH_ALIGNMENT
    return f.pure("ptr", f"getelementptr inbounds i8, {{0}}, i64 {offset}", _SCRATCH)
