"""The kernel ABI, which `formats.ptx` describes, and what the threads of a workgroup share."""

from tensmith.compiler.codegen.backends.llvm.memory import address_of
from tensmith.compiler.codegen.backends.llvm.terms import Term, quote, spell, splat
from tensmith.compiler.codegen.backends.ptx.function import ALIGNMENT, GpuFunction, prints
from tensmith.compiler.codegen.backends.ptx.instructions import assemble
from tensmith.compiler.dialects import gpu, ptx, tsm
from tensmith.compiler.dialects.func import FuncOp
from tensmith.compiler.ir import Builder, MemRefType, Operation, Type, types
from tensmith.compiler.targets.gpu import GpuTarget

_GLOBAL, _SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
_POOL = Term(_SHARED, "@pool")
_BUFFERS = ("status", "parameters", "scratch", "counters")
_MAP = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'
_LET_START, _WAIT = "griddepcontrol.launch_dependents;", "griddepcontrol.wait;"


def starts_early(device: GpuTarget) -> bool:
    """Whether its kernels are launched while the one before still runs, and then wait for it."""
    return device.capability >= 90


def print_module(f: GpuFunction, kernel: FuncOp) -> str:
    parameters = [f"{_GLOBAL} %{name}" for name in _BUFFERS]
    parameters += [f"i32 %{name}" for name in ("x", "y", "z", "zero")]
    arguments = []
    for n, argument in enumerate(kernel.body.arguments):
        if isinstance(argument.type, MemRefType):
            parameters.append(f"{_GLOBAL} align {ALIGNMENT} %a{n}")
            arguments.append(_generic(f, Term(_GLOBAL, f"%a{n}")))
        else:
            parameters.append(f"i64 %a{n}")
            arguments.append(_from_slot(f, Term("i64", f"%a{n}"), argument.type))
    parameters += [f"{_MAP} %map{n}" for n in range(len(kernel.launch.get("maps", ())))]
    if starts_early(f.device):
        _wait_for_inputs(kernel)
    f.print_block(kernel.body, arguments)
    attributes = f'nounwind convergent "no-builtins" "nvvm.maxntid"="{kernel.threads}"'
    if kernel.resident:
        attributes += f' "nvvm.minctasm"="{kernel.resident}"'
    return "\n".join(
        [
            f"target triple = {quote(f.target.triple)}",
            f"{_POOL.name} = external addrspace(3) global [0 x i8], align 1024",
            f"define ptx_kernel void @kernel({', '.join(parameters)}) {attributes} {{",
            *("entry:", *f.scope.lines, "ret void", "}"),
        ]
    )


def _wait_for_inputs(kernel: FuncOp) -> None:
    """Unless its schedule does. Later kernels may start meanwhile, and fetch their weights."""
    if not any(_WAIT in op.text for op in kernel.find(ptx.InstructionOp)):
        first = next(op for op in kernel.body if not isinstance(op, tsm.ParameterOp))
        Builder.before(first).insert(ptx.InstructionOp(_WAIT, [], []))
        Builder.at_start(kernel.body).insert(ptx.InstructionOp(_LET_START, [], []))


def _generic(f: GpuFunction, pointer: Term) -> Term:
    """LLVM finds out again which memory it points into."""
    return f.cast("addrspacecast", pointer, "ptr")


def _from_slot(f: GpuFunction, slot: Term, type: Type) -> Term:
    return f.cast("bitcast", f.cast("trunc", slot, f"i{types.bit_width(type)}"), spell(type))


def special_register(f: GpuFunction, name: str) -> Term:
    # An operand makes it a pure instruction like any other.
    call = f"call i32 @llvm.nvvm.read.ptx.sreg.{name}()"
    return f.pure("i32", call, splat(0, types.i32))


@prints(ptx.SpecialRegisterOp)
def _special_register(f: GpuFunction, op: ptx.SpecialRegisterOp) -> Term:
    return f.cast("zext", special_register(f, op.register), spell(op.result.type))


@prints(gpu.ThreadIdOp)
def _thread_id(f: GpuFunction, op: Operation) -> Term:
    return f.cast("zext", special_register(f, "tid.x"), spell(op.result.type))


@prints(tsm.WorkgroupIdOp)
def _workgroup_id(f: GpuFunction, op: tsm.WorkgroupIdOp) -> Term:
    axis = "xyz"[op.axis]
    number = f.binary("add", special_register(f, f"ctaid.{axis}"), Term("i32", f"%{axis}"))
    return f.cast("zext", number, spell(op.result.type))


@prints(tsm.ParameterOp)
def _parameter(f: GpuFunction, op: Operation, place: Term) -> Term:
    address = f.pure(_GLOBAL, f"getelementptr inbounds i64, {_GLOBAL} %parameters, {{0}}", place)
    return _from_slot(f, f.pinned("i64", "load i64, {0}", address), op.result.type)


@prints(tsm.FailOp)
def _fail(f: GpuFunction, op: Operation, failure: Term) -> None:
    f.write(f"store volatile {failure}, {_GLOBAL} %status")


@prints(ptx.LaunchBufferOp)
def _launch_buffer(f: GpuFunction, op: ptx.LaunchBufferOp) -> Term:
    return _generic(f, Term(_GLOBAL, f"%{op.buffer}"))


@prints(ptx.TensorMapOp)
def _tensor_map(f: GpuFunction, op: ptx.TensorMapOp) -> Term:
    return f.cast("ptrtoint", Term("ptr", f"%map{op.number}"), "i64")


@prints(gpu.TileMemoryOp)
def _tile_memory(f: GpuFunction, op: gpu.TileMemoryOp) -> Term:
    return _generic(f, f.pure(_SHARED, f"getelementptr i8, {{0}}, i32 {op.offset}", _POOL))


@prints(ptx.AddressOp)
def _address(f: GpuFunction, op: ptx.AddressOp, memory: Term, position: Term) -> Term:
    if isinstance(op.memory.op, gpu.TileMemoryOp):
        return tile_address(f, op.memory.op, position)
    address = address_of(f, op.memory.type, memory, position, inbounds=False)
    return f.cast("ptrtoint", f.cast("addrspacecast", address, _GLOBAL), "i64")


def tile_address(f: GpuFunction, tile: gpu.TileMemoryOp, position: Term) -> Term:
    item = splat(types.byte_width(tile.result.type), types.i32)
    offset = f.binary("mul", f.cast("trunc", position, "i32"), item)
    start = f.binary("add", f.cast("ptrtoint", _POOL, "i32"), offset)
    return f.binary("add", start, splat(tile.offset, types.i32))


@prints(gpu.BarrierOp)
def _barrier(f: GpuFunction, op: gpu.BarrierOp) -> None:
    assemble(f, f"bar.sync 1, {op.threads};" if op.threads else "bar.sync 0;", [])


@prints(gpu.ShuffleXorOp)
def _shuffle(f: GpuFunction, op: gpu.ShuffleXorOp, x: Term) -> Term:
    bits = types.bit_width(op.result.type)
    count = -(-bits // 32)
    wide = f.cast("zext", f.cast("bitcast", x, f"i{bits}"), f"i{32 * count}")
    words = f.cast("bitcast", wide, f"<{count} x i32>")
    for n in range(count):
        word = f.pure("i32", f"extractelement {{0}}, i32 {n}", words)
        call = f"call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, {{0}}, i32 {op.mask}, i32 31)"
        words = f.pure(
            words.type, f"insertelement {{0}}, {{1}}, i32 {n}", words, f.pinned("i32", call, word)
        )
    joined = f.cast("bitcast", words, wide.type)
    return f.cast("bitcast", f.cast("trunc", joined, f"i{bits}"), x.type)
