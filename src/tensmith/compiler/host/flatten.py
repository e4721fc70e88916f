"""Turns every view of a buffer into one cast of its base, and every copy into a dispatch."""

from collections import defaultdict
from dataclasses import dataclass
from typing import cast

from tensmith.compiler import ir
from tensmith.compiler.analysis import flow
from tensmith.compiler.dialects import arith, func, linalg, memref, tsm, util
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.dialects.slicing import dynamic_part
from tensmith.compiler.host import carried
from tensmith.compiler.host.bounds import BoundsChecks
from tensmith.compiler.host.views import View, Views, strided_type
from tensmith.compiler.ir.dominance import reverse_postorder
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.rewriting.symbols import Symbols
from tensmith.errors import CompileError


@dataclass(frozen=True)
class FlattenBuffers(ir.Pass, name="hal-flatten-buffers"):
    """Afterwards, whatever uses a memref uses a `memref.reinterpret_cast` of a *base*.

    A base is an allocation, an argument, a global, or a value that control flow carries. Each
    result of an entry point is a whole allocation of its own.
    """

    needs = ("one-shot-bufferize",)

    def replaces(self, op: ir.Operation) -> bool:
        buffers = op.outputs if isinstance(op, tsm.DispatchOp) else ()
        return any(not isinstance(buffer.op, memref.ReinterpretCastOp) for buffer in buffers)

    def run(self, module: ir.Operation) -> None:
        _wrap_called_entry_points(module)
        for function in flow.host_functions(module):
            _order_blocks(function)
            carried.forward_unchanged_buffers(function)
        views = Views(module)
        checks = BoundsChecks(views)
        senders: dict[ir.Operation, list[flow.Sender]] = defaultdict(list)
        for channel in list(flow.channels(module)):
            carried.receive_layouts(channel, views)
            for sender in channel.senders:
                senders[sender.op].append(sender)
        for function in flow.host_functions(module):
            for op in flow.host_ops(function):
                for sender in senders.get(op, ()):
                    carried.send_layouts(sender, views)
                checks.guard(op)
                _flatten(op, views)
            _finish(function)
        reasons = (op.copy_reason for op in module.find(tsm.DispatchOp))
        cast(ModuleOp, module).copies = tuple(filter(None, reasons))


def _wrap_called_entry_points(module: ir.Operation) -> None:
    """An entry point's signature is the caller's, so calls from inside go to a private twin."""
    symbols = Symbols(module)
    for name, calls in flow.calls_by_callee(module).items():
        entry = symbols[name]
        if isinstance(entry, func.FunctionLike) and entry.is_public and not entry.is_declaration:
            type = entry.function_type
            twin = func.FuncOp(f"{name}_body", type.inputs, type.results, private=True)
            symbols.define(ir.Builder.before(entry), twin)
            entry.regions, twin.regions = twin.regions, entry.regions
            entry.regions[0].parent, twin.regions[0].parent = entry, twin
            builder = ir.Builder(entry.body, location=entry.location)
            inner = builder.insert(func.CallOp(twin.sym_name, entry.body.arguments, type.results))
            builder.insert(func.ReturnOp(inner.results))
            for call in calls:
                call.callee = ir.SymbolRef(twin.sym_name)


def _order_blocks(function: ir.Operation) -> None:
    """Puts each block after those that dominate it, and drops those that nothing reaches."""
    for region in [region for op in function.walk() for region in op.regions]:
        if len(region.blocks) > 1:
            order = reverse_postorder(region)
            for block in set(region.blocks).difference(order):
                for op in [nested for top in block for nested in top.walk()]:
                    op.set_operands(())
            region.blocks = order


def _flatten(op: ir.Operation, views: Views) -> None:
    for result in op.results:
        if isinstance(result.type, ir.MemRefType):
            views.of(result)
    builder = ir.Builder.before(op)
    match op:
        case tsm.DispatchOp():
            for use in op.uses:
                if isinstance(use.value.type, ir.MemRefType):
                    use.set(_operand(builder, views, views.of(use.value), use.value.type))
        case memref.CopyOp():
            _copy(builder, views, op.source, op.target, op.copy_reason)
            op.erase()
        case memref.LoadOp() | memref.StoreOp():
            place = views.of(op.memref).element_at([views.shapes.index(i) for i in op.indices])
            element = _operand(builder, views, place, ir.MemRefType((), op.memref.shaped.element))
            op.set_operands([op.value, element] if isinstance(op, memref.StoreOp) else [element])
        case memref.DimOp():
            op.replace_with([_dim(builder, views, op)])
        case util.GlobalLoadOp() if _is_dynamic_buffer(op.result):
            raise CompileError(f"the global @{op.symbol.name} needs a static shape")
        case util.GlobalStoreOp():
            op.value = views.flattened(builder, op.value)
        case memref.DeallocOp():
            op.erase()
        case func.ReturnLike() if flow.is_entry_point(op.parent_op):
            taken: set[ir.Value] = set()
            op.set_operands([_result(builder, views, value, taken) for value in op.values])


def _is_dynamic_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType) and not value.type.is_static


def _operand(builder: ir.Builder, views: Views, view: View, like: ir.MemRefType) -> ir.Value:
    return views.cast(builder, view, strided_type(view, like.shape, like.element))


def _dim(builder: ir.Builder, views: Views, op: memref.DimOp) -> ir.Value:
    sizes = views.of(op.source).sizes
    if (axis := arith.constant_int(op.axis)) is not None:
        return views.emit(builder, sizes[axis])
    chosen = views.emit(builder, sizes[0])
    for axis, size in enumerate(sizes[1:], 1):
        here = builder.emit(arith.CmpIOp("eq", op.axis, views.emit(builder, axis)))
        chosen = builder.emit(arith.SelectOp(here, views.emit(builder, size), chosen))
    return chosen


def _copy(
    builder: ir.Builder, views: Views, source: ir.Value, target: ir.Value, reason: str | None
) -> None:
    ends = views.of(source), views.of(target)
    if ends[0] == ends[1] or 0 in ends[1].sizes:
        return
    like = ir.MemRefType((), target.shaped.element).with_shape(ends[1].sizes)
    operands = [_operand(builder, views, view, like) for view in ends]
    dispatch = builder.insert(tsm.DispatchOp(operands[:1], operands[1:]))
    dispatch.copy_reason = reason or f"{builder.location} copies a buffer"
    with builder.inside(dispatch.body) as (old, new):
        maps = [ir.AffineMap.identity(like.rank)] * 2
        copied = linalg.generic(builder, [old], [new], maps, lambda element, _: element)
        builder.insert(tsm.YieldOp(copied.results))


def _result(builder: ir.Builder, views: Views, value: ir.Value, taken: set[ir.Value]) -> ir.Value:
    """`value`, or a copy of it unless it is all of an allocation that no other result has."""
    if not isinstance(value.type, ir.MemRefType):
        return value
    view, type = views.of(value), ir.MemRefType(value.type.shape, value.type.element)
    is_fresh = isinstance(view.base.op, memref.AllocOp) and view.base not in taken
    is_whole = ir.expr.product(view.sizes) == ir.expr.product(views.of(view.base).sizes)
    if not (is_fresh and is_whole and view.offset == 0 and view.is_contiguous):
        axes = zip(type.shape, view.sizes, strict=True)
        sizes = [views.emit(builder, size) if said == ir.DYNAMIC else said for said, size in axes]
        fresh = builder.emit(memref.AllocOp(type, dynamic_part(sizes)))
        _copy(builder, views, value, fresh, "each output needs a whole buffer of its own")
        view = views.of(fresh)
    taken.add(view.base)
    return views.cast(builder, view, type)


def _finish(function: ir.Operation) -> None:
    for barrier in function.find(util.OptimizationBarrierOp):
        if any(isinstance(result.type, ir.MemRefType) for result in barrier.results):
            barrier.replace_with(barrier.operands)
    erase_dead_ops(function)
    if isinstance(function, func.FunctionLike):
        function.update_type()
        if not function.is_public:
            function.attributes.pop("arg_attrs", None)
            function.attributes.pop("res_attrs", None)
