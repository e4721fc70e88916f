"""Warpgroups that do different work: producers fill tiles, and consumers multiply them."""

from collections.abc import Callable

from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.emitter import Emitter
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import word
from tensmith.compiler.codegen.schedules.cuda.hopper.wgmma import WARP, WARPGROUP
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.dialects import scf
from tensmith.compiler.ir import Index, Value, types

_CORE_REGISTERS, _MOST_REGISTERS, _REGISTERS_AT_A_TIME = 1 << 16, 240, 8


def specialize(
    group: Workgroup,
    produce: Callable[[Index], None],
    consume: Callable[[Index, Index], None],
    producers: int = 1,
    producer_registers: int = 40,
    resident: int = 1,
) -> None:
    """Emits `produce(thread)` and `consume(warpgroup, thread)`, each counted within its role.

    A core holds `resident` such workgroups. Consumers get the registers that producers leave.
    """
    e, warpgroups = group.e, group.threads // WARPGROUP
    group.kernel.function.resident = resident
    even = _share(_CORE_REGISTERS // resident, group.threads)
    most = _share(even * warpgroups - producer_registers * producers, warpgroups - producers)
    trades = producer_registers < even < min(most, _MOST_REGISTERS)
    number = uniform(e, group.thread // WARPGROUP, warpgroups)
    branch = e.insert(scf.IfOp(e.less(number, producers), [], True))
    assert branch.else_body is not None
    with e.region(branch.body):
        if trades:
            ptx.instruction(e, f"setmaxnreg.dec.sync.aligned.u32 {producer_registers};")
        produce(e.named(group.thread, producers * WARPGROUP))
        e.insert(scf.YieldOp())
    with e.region(branch.else_body):
        if trades:
            ptx.instruction(e, f"setmaxnreg.inc.sync.aligned.u32 {min(most, _MOST_REGISTERS)};")
        thread = e.named(group.thread % WARPGROUP, WARPGROUP)
        consume(e.named(number - producers, warpgroups - producers), thread)
        e.insert(scf.YieldOp())


def uniform(e: Emitter, index: Index, end: Index) -> Index:
    """An index on which a warp agrees, in a form that tells the card's compiler so."""
    text = f"shfl.sync.idx.b32 $out, $index, 0, {WARP - 1}, -1;"
    [same] = ptx.instruction(e, text, results=[types.i32], index=word(e, index))
    return e.variable(e.scalar(same).to(types.index).value, 0, end)


def elected(e: Emitter) -> Value:
    """True for one thread of a warp, all of which must ask."""
    return ptx.instruction(e, "elect.sync _|$out, -1;", results=[types.i1])[0]


def sync(e: Emitter, barrier: Index, threads: int) -> None:
    """Waits until so many have reached a barrier, from 1 to 15, by this or by `arrive`."""
    ptx.instruction(e, f"bar.sync $barrier, {threads};", barrier=word(e, barrier))


def arrive(e: Emitter, barrier: Index, threads: int) -> None:
    ptx.instruction(e, f"bar.arrive $barrier, {threads};", barrier=word(e, barrier))


def sync_warp(e: Emitter) -> None:
    ptx.instruction(e, "bar.warp.sync -1;")


def sync_cluster(e: Emitter, orders_memory: bool = True) -> None:
    """A barrier for all threads of the cluster that have not ended."""
    order = "release" if orders_memory else "relaxed"
    ptx.instruction(e, f"barrier.cluster.arrive.{order};\nbarrier.cluster.wait;")


def _share(registers: int, takers: int) -> int:
    return registers // takers // _REGISTERS_AT_A_TIME * _REGISTERS_AT_A_TIME
