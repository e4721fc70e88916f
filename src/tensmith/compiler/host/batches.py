"""Gathers launches into batches, and gives each batch's own buffers a place in its arena."""

from dataclasses import dataclass
from functools import cache, partial

from tensmith.compiler import ir
from tensmith.compiler.analysis import flow
from tensmith.compiler.analysis.formulas import formula_of
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.analysis.varying import Varying
from tensmith.compiler.dialects import cf, hal, hal_commands, memref, tsm, util
from tensmith.compiler.host.arena import Lifetime, Plan, plan_arena
from tensmith.compiler.host.hazards import Accesses, accesses_of
from tensmith.compiler.host.views import Views, base_of
from tensmith.compiler.ir.rewrite import erase_dead_ops, has_no_effect
from tensmith.errors import CompileError

_MAX_BYTES = 2**56


@dataclass(frozen=True)
class FormBatches(ir.Pass, name="hal-form-batches"):
    """Delays each launch until the host needs its work, or leaves the block."""

    needs = ("generate-kernels",)

    def replaces(self, op: ir.Operation) -> bool:
        return isinstance(op, tsm.LaunchOp) and not isinstance(op.parent_op, hal_commands.BatchOp)

    def run(self, module: ir.Operation) -> None:
        for function in flow.host_functions(module):
            launches = function.find(tsm.LaunchOp)
            for use in [use for launch in launches for use in launch.uses]:
                use.set(base_of(use.value))
            erase_dead_ops(function)
            for block in dict.fromkeys(launch.block for launch in launches):
                _form_batches(block)


def _form_batches(block: ir.Block) -> None:
    launches: list[tsm.LaunchOp] = []
    pending = Accesses()
    for op in block:
        if isinstance(op, tsm.LaunchOp):
            launches.append(op)
            pending.add(op)
        elif launches and waits_for(op, pending):
            batch = ir.Builder(block, op, launches[0].location).insert(hal_commands.BatchOp())
            for member in [*launches, hal.ReturnOp()]:
                batch.body.insert(member)
            launches, pending = [], Accesses()


def waits_for(op: ir.Operation, pending: Accesses) -> bool:
    """Whether the host can run `op` only once the launches with these accesses have ended."""
    match op:
        case memref.LoadOp() | memref.StoreOp():
            return pending.conflict_with(op.memref, writes=isinstance(op, memref.StoreOp))
        case memref.AllocLike() | cf.AssertOp() | util.OptimizationBarrierOp():
            return False
    return op.terminator or not has_no_effect(op)


@dataclass(frozen=True)
class PlanMemory(ir.Pass, name="hal-plan-memory"):
    """Buffers that outlive a batch stay allocations, which last while something refers to them."""

    def run(self, module: ir.Operation) -> ir.Statistics:
        views = Views(module)
        varying, statistics = Varying(module, views.shapes), ir.Statistics()
        for batch in module.find(hal_commands.BatchOp):
            statistics["num-arena-buffers"] += _plan(batch, views, varying)
        return statistics


def size_in_bytes(buffer: ir.Value, views: Views) -> ir.Index:
    size = ir.expr.product(views.shapes.of(buffer)) * ir.types.byte_width(buffer.shaped.element)
    if any(factor > _MAX_BYTES for factor in ir.expr.terms_of(size).values()):
        assert buffer.op is not None
        raise CompileError(f"{buffer.op.location}: no memory can hold a {buffer.type}")
    return size


def _plan(batch: hal_commands.BatchOp, views: Views, varying: Varying) -> int:
    steps: dict[ir.Value, list[int]] = {}
    for step, launch in enumerate(batch.find(tsm.LaunchOp)):
        for base, _ in accesses_of(launch):
            steps.setdefault(base, []).append(step)
    own = [base for base in steps if _belongs_to(batch, base)]
    if not own:
        return 0
    sizes = {base: varying.most(size_in_bytes(base, views)) for base in own}
    lifetimes = [Lifetime(size, steps[b][0], steps[b][-1]) for b, size in sizes.items()]
    plan = plan_arena(lifetimes)
    outside, inside = ir.Builder.before(batch), ir.Builder.at_start(batch.body, batch.location)
    for buffer, lifetime, (offset, reuses) in zip(own, lifetimes, plan.placements, strict=True):
        place = views.emit(outside, offset), views.emit(outside, lifetime.size)
        part = inside.emit(hal_commands.ArenaSliceOp(*place, reuses, buffer.type))
        assert buffer.op is not None
        buffer.op.replace_with([part])
    batch.set_operands([views.emit(outside, plan.size)])
    _explain(batch, plan, lifetimes, views.shapes)
    return len(own)


def _explain(
    batch: hal_commands.BatchOp, plan: Plan, lifetimes: list[Lifetime], shapes: Shapes
) -> None:
    """The batch's first launch takes the plan to the manifest, for `inspect` and `profile`."""
    launch = batch.find(tsm.LaunchOp)[0]
    if not launch.work:
        return
    spell = cache(partial(formula_of, shapes=shapes))
    buffers = tuple(
        (spell(placement.offset), spell(size), first, last)
        for placement, (size, first, last) in zip(plan.placements, lifetimes, strict=True)
    )
    *_, function, _module = batch.ancestors()
    name = function.attributes.get("sym_name", "")
    arena = {"function": name, "bytes": spell(plan.size), "buffers": buffers}
    launch.work = launch.work | {"arena": arena}


def _belongs_to(batch: hal_commands.BatchOp, base: ir.Value) -> bool:
    # An allocation outside the batch's block may hold data from one loop iteration to the next.
    is_local = isinstance(base.op, memref.AllocLike) and base.block is batch.block
    return is_local and all(use.op.parent is batch.body for use in base.uses)
