"""The kernel ABI: where buffers, constants, ids and the status word are. See `formats.spirv`."""

from tensmith.compiler.codegen.backends.spirv.buffers import WORD, Addressed, Buffer, Described
from tensmith.compiler.codegen.backends.spirv.function import Function, Term, prints
from tensmith.compiler.codegen.backends.spirv.integers import from_words
from tensmith.compiler.codegen.backends.spirv.memory import load, store, unpack
from tensmith.compiler.codegen.backends.spirv.module import Id
from tensmith.compiler.codegen.backends.spirv.opcodes import (
    BuiltIn,
    Capability,
    Decoration,
    Op,
    Storage,
)
from tensmith.compiler.dialects import gpu, memref, tsm, vector
from tensmith.compiler.ir import MemRefType, Operation, Value, types
from tensmith.formats import spirv
from tensmith.formats.spirv import Abi

_SLOT = 8
_STORES = (memref.StoreOp, vector.StoreOp, vector.MaskedStoreOp, vector.ScatterOp)


class Prologue:
    """Finds, at the top of a kernel, everything that the kernel is given."""

    def __init__(self, f: Function, abi: Abi) -> None:
        self.f, self.abi = f, abi
        arguments = f.kernel.body.arguments
        self.bindings = [value for value in arguments if isinstance(value.type, MemRefType)]
        self.constants = arguments[len(self.bindings) :]
        size = spirv.CONSTANTS_OFFSET + _SLOT * min(len(self.constants), spirv.PUSHED_CONSTANTS)
        block = f.module.block(dict.fromkeys(range(0, size, WORD), f.module.integer()))
        self.pushed = f.module.variable(Storage.PushConstant, block)

    def emit(self) -> None:
        f = self.f
        for number, binding in enumerate(self.bindings, spirv.FIRST_BINDING):
            f.terms[binding] = []
            if binding.uses:
                is_written = any(isinstance(user, _STORES) for user in binding.users)
                f.buffers[binding] = self._buffer(number, is_written)
        for slot, constant in enumerate(self.constants):
            f.terms[constant] = self._constant(slot, constant) if constant.uses else []
        if f.kernel.find(tsm.ParameterOp):
            f.parameters = self._buffer(spirv.PARAMETER_BUFFER, is_written=False)
        if f.kernel.find(tsm.FailOp):
            f.status = self._buffer(spirv.STATUS_BUFFER, is_written=True)
        [f.zero] = self._words(spirv.ZERO_OFFSET, 1)
        ids = [*self._workgroup_ids(), self._thread_id()]
        f.ids = [f.resized(number, types.i32, types.index) for number in ids]

    def _buffer(self, number: int, is_written: bool) -> Buffer:
        f = self.f
        if self.abi == Abi.DESCRIPTORS:
            return Described(number, is_written)
        f.module.capabilities.add(Capability.PhysicalStorageBufferAddresses)
        table = Addressed(from_words(f, self._words(spirv.TABLE_OFFSET, 2)))
        return Addressed(*load(f, table, f.constant(number, types.index), types.i64))

    def _constant(self, slot: int, constant: Value) -> Term:
        f, spilled = self.f, slot - spirv.PUSHED_CONSTANTS
        if spilled < 0:
            words = self._words(spirv.CONSTANTS_OFFSET + _SLOT * slot, 2)
        else:
            buffer = self._buffer(spirv.SPILL_BUFFER, is_written=False)
            words = load(f, buffer, f.constant(2 * spilled, types.index), types.i32, 2)
        return _from_slot(f, words, constant)

    def _workgroup_ids(self) -> Term:
        f = self.f
        ids = self._built_in(BuiltIn.WorkgroupId, f.module.words(3))
        return [
            f.emit(Op.IAdd, types.i32, f.emit(Op.CompositeExtract, types.i32, ids, axis), base)
            for axis, base in enumerate(self._words(spirv.WORKGROUP_BASE_OFFSET, 3))
        ]

    def _thread_id(self) -> Id:
        f, word = self.f, self.f.module.integer()
        if not f.kernel.subgroup:
            return self._built_in(BuiltIn.LocalInvocationIndex, word)
        f.module.capabilities.add(Capability.GroupNonUniform)
        size = f.constant(f.kernel.subgroup)
        first = f.emit(Op.IMul, word, self._built_in(BuiltIn.SubgroupId, word), size)
        return f.emit(Op.IAdd, word, first, self._built_in(BuiltIn.SubgroupLocalInvocationId, word))

    def _built_in(self, name: BuiltIn, type: Id) -> Id:
        variable = self.f.module.variable(Storage.Input, type)
        self.f.module.decorate(variable, Decoration.BuiltIn, name)
        return self.f.emit(Op.Load, type, variable)

    def _words(self, offset: int, count: int) -> list[Id]:
        f = self.f
        pointer = f.module.type(Op.TypePointer, Storage.PushConstant, f.module.integer())
        members = (f.constant(offset // WORD + n) for n in range(count))
        return [
            f.emit(Op.Load, types.i32, f.emit(Op.AccessChain, pointer, self.pushed, member))
            for member in members
        ]


def _from_slot(f: Function, words: list[Id], like: Value) -> Term:
    fits_a_word = like.type == types.index and f.bits(types.index) == 32
    return words[:1] if fits_a_word else unpack(f, words, like.type)


@prints(tsm.ParameterOp)
def _parameter(f: Function, op: Operation, place: Term) -> Term:
    word = f.emit(Op.IAdd, types.index, place[0], place[0])
    return _from_slot(f, load(f, f.parameters, word, types.i32, 2), op.result)


@prints(tsm.WorkgroupIdOp)
def _workgroup_id(f: Function, op: tsm.WorkgroupIdOp) -> Term:
    return [f.ids[op.axis]]


@prints(gpu.ThreadIdOp)
def _thread_id(f: Function, op: Operation) -> Term:
    return f.ids[-1:]


@prints(tsm.FailOp)
def _fail(f: Function, op: Operation, failure: Term) -> None:
    store(f, f.status, f.constant(0, types.index), types.i32, failure)
