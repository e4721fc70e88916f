"""Lowers flattened memrefs and batches to the HAL."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from tensmith.compiler import ir
from tensmith.compiler.analysis import flow
from tensmith.compiler.dialects import arith, func, hal, hal_commands, memref, tsm, util
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.host import devices
from tensmith.compiler.host.batches import size_in_bytes
from tensmith.compiler.host.recording import Kernels, Recorder
from tensmith.compiler.host.views import Views, base_of
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.rewriting.symbols import Symbols
from tensmith.errors import CompileError

_Global = memref.GlobalOp | util.GlobalOp


@dataclass(frozen=True)
class LowerToHal(ir.Pass, name="hal-lower"):
    """An entry point takes and returns each memref as a buffer and then its dynamic sizes."""

    needs = ("one-shot-bufferize", "generate-kernels", "hal-form-batches")

    def run(self, module: ir.Operation) -> None:
        device = devices.default_device(module, Symbols(module))
        kernels, views = Kernels.of(module), Views(module)
        _note_read_only_bindings(module, kernels)
        for function in flow.host_functions(module):
            _erase_unused_buffers(function)
            loaded = devices.load(ir.Builder.at_start(function.body, function.location), device)
            for batch in function.find(hal_commands.BatchOp):
                Recorder(batch, loaded, kernels, views.shapes).replace_batch()
            _lower_buffers(function, loaded, views)
        _lower_globals(module, device)
        cast(ModuleOp, module).failures = tuple(kernels.failures)


def _note_read_only_bindings(module: ir.Operation, kernels: Kernels) -> None:
    written: dict[hal.ExecutableExportOp, set[int]] = {}
    for launch in module.find(tsm.LaunchOp):
        written.setdefault(kernels.exports[launch.kernel], set()).update(launch.written)
    for export, numbers in written.items():
        export.read_only = tuple(n for n in range(export.bindings) if n not in numbers)


def _erase_unused_buffers(function: ir.Operation) -> None:
    erase_dead_ops(function)
    for allocation in function.find(memref.AllocLike):
        if not allocation.result.uses:
            allocation.erase()


def _lower_buffers(function: ir.Operation, device: ir.Value, views: Views) -> None:
    entry = function if isinstance(function, func.FunctionLike) and function.is_public else None
    results = _lower_results(entry) if entry else set()
    replacements = [(op, _lower(op, device, views, results)) for op in list(function.walk())]
    # Sizes are read off the memref ops, so those go only now.
    for op, replacement in reversed(replacements):
        if replacement is not None:
            op.replace_with(replacement)
    if entry:
        _lower_arguments(entry)
    for op in function.walk():
        for value in op.defined_values():
            if isinstance(value.type, ir.MemRefType):
                value.type = hal.BUFFER
    if isinstance(function, func.FunctionLike):
        function.update_type()
    erase_dead_ops(function)


def _lower(
    op: ir.Operation, device: ir.Value, views: Views, results: set[ir.Value]
) -> list[ir.Value] | None:
    match op:
        case memref.AllocLike():
            builder = ir.Builder.before(op)
            size = views.emit(builder, size_in_bytes(op.result, views))
            if op.result in results:
                return [builder.emit(hal_commands.AllocateResultOp(device, size))]
            return [builder.emit(hal_commands.AllocateOp(device, size))]
        case memref.GetGlobalOp():
            return [ir.Builder.before(op).emit(util.GlobalLoadOp(op.symbol.name, hal.BUFFER, True))]
        case memref.LoadOp() | memref.StoreOp():
            builder, element = ir.Builder.before(op), op.memref.shaped.element
            offset = views.emit(builder, views.of(op.memref).offset * ir.types.byte_width(element))
            if isinstance(op, memref.LoadOp):
                return [builder.emit(hal_commands.LoadOp(op.memref, offset, element))]
            return builder.insert(hal_commands.StoreOp(op.value, op.memref, offset)).results
        case memref.ReinterpretCastOp():
            return [op.source]
    return None


def _lower_results(entry: func.FunctionLike) -> set[ir.Value]:
    """Returns the allocations that go to the caller."""
    type = entry.function_type
    entry.declared_inputs = tuple(
        {**entry.argument_attributes(n), tsm.TYPE: input} for n, input in enumerate(type.inputs)
    )
    entry.declared_outputs = tuple(
        {**entry.result_attributes(n), tsm.TYPE: result} for n, result in enumerate(type.results)
    )
    bases = {base_of(value) for end in entry.returns for value in end.values}
    for end in entry.returns:
        end.set_operands([part for value in end.values for part in (value, *_sizes(value))])
    return bases


def _sizes(result: ir.Value) -> list[ir.Value]:
    return result.op.dynamic_sizes if isinstance(result.op, memref.ReinterpretCastOp) else []


def _lower_arguments(entry: func.FunctionLike) -> None:
    arguments = []
    for argument in list(entry.body.arguments):
        shape = argument.type.shape if isinstance(argument.type, ir.MemRefType) else ()
        axes = [axis for axis, size in enumerate(shape) if size == ir.DYNAMIC]
        sizes = {axis: entry.body.add_argument(ir.types.index) for axis in axes}
        arguments += [argument, *sizes.values()]
        for dim in argument.users:
            if isinstance(dim, memref.DimOp):
                dim.replace_with([sizes[arith.constant_int(dim.axis) or 0]])
    for index, argument in enumerate(arguments):
        argument.index = index
    entry.body.arguments = arguments
    entry.attributes.pop("arg_attrs", None)
    entry.attributes.pop("res_attrs", None)


def _lower_globals(module: ir.Operation, device: util.GlobalOp) -> None:
    """One initializer, right after the device's, gives every buffer its first contents."""
    used = {load.symbol.name for load in module.find(util.GlobalLoadOp)}
    at_load = (op for scope in module.find(util.InitializerOp) for op in scope.walk())
    may_read_state = any(isinstance(op, func.CallLike) or _loads_state(op) for op in at_load)
    outside = ir.Builder.after(devices.completions(module)[device.sym_name])
    initializer = outside.insert(util.InitializerOp())
    inside = ir.Builder(initializer.body)
    loaded = devices.load(inside, device)
    for op in module.body:
        if not isinstance(op, _Global) or not isinstance(op.type, ir.MemRefType):
            continue
        if isinstance(op, util.GlobalOp) or op.sym_name in used:
            ir.Builder.before(initializer).insert(_as_buffer_global(op))
            if (contents := _first_contents(op, may_read_state)) is not None:
                buffer = inside.emit(hal_commands.ConstantOp(loaded, contents))
                inside.insert(util.GlobalStoreOp(buffer, op.sym_name))
        op.erase()
    inside.insert(util.ReturnOp())
    if not loaded.uses:
        initializer.erase()


def _as_buffer_global(op: _Global) -> util.GlobalOp:
    if isinstance(op, memref.GlobalOp) and not (op.constant and op.initial_value):
        raise CompileError(f"the global buffer @{op.sym_name} must be a constant")
    lowered = util.GlobalOp(op.sym_name, hal.BUFFER, None, _is_state(op))
    if isinstance(op, util.GlobalOp) and op.is_mutable:
        lowered.attributes = op.attributes | lowered.attributes
        lowered.initial_value, lowered.declared_type = None, op.declared_type or op.type
    return lowered


def _first_contents(op: _Global, is_read_at_load: bool) -> ir.DenseElements | None:
    contents = op.initial_value
    if not isinstance(contents, ir.DenseElements):
        return None
    if not _is_state(op):
        return contents
    if not is_read_at_load and not np.ravel(contents.array).view(np.uint8).any():
        return None  # State starts as zeros, which need no room in the file.
    # Its source may go on changing it, as a PyTorch module does.
    return ir.DenseElements(contents.array.copy(), contents.type)


def _is_state(op: _Global) -> bool:
    return "is_mutable" in op.attributes


def _loads_state(op: ir.Operation) -> bool:
    return isinstance(op, util.GlobalLoadOp) and not op.is_immutable
