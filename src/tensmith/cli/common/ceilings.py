"""How fast this CPU can multiply and read, measured with kernels from our own back end."""

import time
from typing import NamedTuple

from tensmith import hal
from tensmith.compiler.codegen.backends.llvm import compile_kernels
from tensmith.compiler.dialects import arith, func, scf, tsm, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import DYNAMIC, Builder, MemRefType, VectorType, types
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.cpu_names import parse_target
from tensmith.formats import dlib

_CHAINS = 12  # Independent sums: enough to hide an FMA's latency, few enough for 16 registers.
_TRIPS = 8200  # No power of two, so that the chains read from different cache sets.
_STREAMED_BYTES = 1 << 29  # Far more than any cache holds.
_MULTIPLY_WORKGROUPS_PER_THREAD = 256
_REPEATS = 7


class Ceilings(NamedTuple):
    gflops: float
    gbps: float


def measure_ceilings(device: hal.Device) -> Ceilings:
    target = parse_target("cpu")
    kernels = [_kernel("multiply", target, streams=False), _kernel("stream", target, streams=True)]
    sets = [device.create_descriptor_set_layout([hal.Access.READ, hal.Access.WRITE])]
    executable = device.create_executable_cache().prepare(
        dlib.FORMAT, compile_kernels(kernels, target), device.create_executable_layout(sets)
    )
    source = device.allocator.allocate(min(_STREAMED_BYTES, device.info.memory_bytes // 8))
    source.fill(b"\0")
    workgroup_bytes = _TRIPS * _CHAINS * target.vector_bytes

    def workgroups_per_second(ordinal: int, count: int) -> float:
        sink = device.allocator.allocate(count * target.vector_bytes)
        commands = device.create_command_buffer()
        bindings = [hal.BufferRef(source), hal.BufferRef(sink)]
        commands.dispatch(executable, ordinal, (count, 1, 1), bindings)
        commands.finish()
        return count / min(_seconds(device, commands) for _ in range(_REPEATS))

    multiplies = workgroups_per_second(0, _MULTIPLY_WORKGROUPS_PER_THREAD * device.info.threads)
    streams = workgroups_per_second(1, source.size // workgroup_bytes)
    flops = 2 * workgroup_bytes // 4
    return Ceilings(multiplies * flops / 1e9, streams * workgroup_bytes / 1e9)


def _seconds(device: hal.Device, commands: hal.CommandBuffer) -> float:
    start = time.perf_counter()
    device.queues[0].execute(commands)
    return time.perf_counter() - start


def _kernel(name: str, target: CpuTarget, streams: bool) -> func.FuncOp:
    """Each workgroup takes `_TRIPS` steps along each chain, and stores the chains' sum."""
    lanes = target.vector_bytes // 4
    kernel = func.FuncOp(name, [MemRefType((DYNAMIC,), types.f32)] * 2, [])
    source, sink = kernel.body.arguments
    builder = Builder(kernel.body)
    group = Scalar(builder, builder.emit(tsm.WorkgroupIdOp(0)))

    def load(position: Scalar) -> Scalar:
        op = vector.LoadOp(source, [(position * lanes).value], VectorType((lanes,), types.f32))
        return Scalar(builder, builder.emit(op))

    unknown, *starts = (load(group.like(n)) for n in range(_CHAINS + 1))
    lower, upper, step = (arith.constant(builder, number) for number in (0, _TRIPS, 1))
    loop = builder.insert(scf.ForOp(lower, upper, step, [start.value for start in starts]))
    with builder.inside(loop.body) as arguments:
        trip, *chains = (Scalar(builder, argument) for argument in arguments)
        if streams:
            first = group * (_CHAINS * _TRIPS) + trip
            ends = [chain + load(first + n * _TRIPS) for n, chain in enumerate(chains)]
        else:
            ends = [chain * unknown + unknown for chain in chains]
        builder.insert(scf.YieldOp([end.value for end in ends]))
    total = sum((Scalar(builder, result) for result in loop.results), start=unknown)
    builder.insert(vector.StoreOp(total.value, sink, [(group * lanes).value]))
    builder.insert(func.ReturnOp([]))
    return kernel
