"""Turns a module that is lowered to the HAL into a `Program`."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tensmith.compiler.analysis import flow
from tensmith.compiler.dialects import arith, cf, func, hal, hal_commands, util
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.host.assembler import Assembler
from tensmith.compiler.host.control_code import ControlFlow
from tensmith.compiler.host.scalar_code import emit_scalar, register_value
from tensmith.compiler.host.signatures import appends_of, signature_of, state_of
from tensmith.compiler.ir import Block, DenseElements, Operation, ShapedType, types
from tensmith.compiler.targets.cpu_names import cores_here
from tensmith.errors import CompileError
from tensmith.formats.blobs import Blob, Blobs, keyed
from tensmith.formats.bytecode import Function, Global, Module, Opcode
from tensmith.formats.manifest import Family, Manifest, Site, Variant, rows_of
from tensmith.formats.program import Program

_SAME_OPERANDS: dict[type[Operation], Opcode] = {
    util.CmpEqOp: Opcode.EQUAL,
    util.OptimizationBarrierOp: Opcode.MOVE,
    hal.ExecutableCacheCreateOp: Opcode.CREATE_EXECUTABLE_CACHE,
    hal_commands.AllocateOp: Opcode.ALLOCATE,
    hal_commands.AcquireOp: Opcode.ACQUIRE,
    hal_commands.ReleaseOp: Opcode.RELEASE,
    hal_commands.BarrierOp: Opcode.BARRIER,
    hal_commands.FinalizeOp: Opcode.FINISH,
}


def serialize(module: Operation, family: str = "cpu") -> Program:
    assert isinstance(module, ModuleOp)
    writer = _Writer(module)
    host_program = writer.blobs.add(writer.bytecode().to_bytes())
    executables = {
        op.sym_name: tuple(
            Variant(b.sym_name, b.format, writer.blobs.add(b.data)) for b in op.binaries
        )
        for op in module.body
        if isinstance(op, hal.ExecutableOp)
    }
    entries = [op for op in writer.functions if isinstance(op, func.FunctionLike) and op.is_public]
    sites, notes = tuple(writer.sites), {"copies": list(module.copies), "arenas": writer.arenas}
    appends = {entry.sym_name: names for entry in entries if (names := appends_of(entry))}
    code = Family(family, host_program, executables, module.failures, sites, notes, appends)
    signatures, state = tuple(map(signature_of, entries)), tuple(state_of(module))
    rows = rows_of(module.rows, module.row_lengths) if module.rows else None
    manifest = Manifest(
        signatures, (code,), state, module.identity, metadata=dict(module.metadata), rows=rows
    )
    return Program(manifest, writer.blobs)


def _keyed_weights(module: Operation) -> dict[DenseElements, tuple[str, Blob]]:
    weights = dict.fromkeys(op.value for op in module.find(hal_commands.ConstantOp))
    with ThreadPoolExecutor(cores_here()) as threads:
        items = threads.map(keyed, (each.array for each in weights))
        return dict(zip(weights, items, strict=True))


class _Writer:
    def __init__(self, module: Operation) -> None:
        self.blobs = Blobs()
        self.sites: list[Site] = []
        self.arenas: list[dict[str, object]] = []
        self.functions = flow.host_functions(module)
        self._keyed = _keyed_weights(module)
        self._weights: dict[tuple[Block, str], int] = {}
        self._globals = [op for op in module.body if isinstance(op, util.GlobalOp)]
        self._numbers = {
            op.attributes.get("sym_name"): number
            for table in (self.functions, self._globals)
            for number, op in enumerate(table)
        }

    def bytecode(self) -> Module:
        functions = [*map(self._function, self.functions), self._initial_values()]
        initializers = [
            n for n, op in enumerate(self.functions) if isinstance(op, util.InitializerOp)
        ]
        declared = [Global(op.sym_name, op.is_mutable) for op in self._globals]
        return Module(functions, declared, [len(functions) - 1, *initializers])

    def _function(self, function: Operation) -> Function:
        code = Assembler(function.attributes.get("sym_name", ""), function.body.arguments)
        ControlFlow(code, partial(self._emit, code)).emit_function(function)
        return code.finish()

    def _initial_values(self) -> Function:
        code = Assembler("")
        for number, op in enumerate(self._globals):
            if op.initial_value is None:
                continue
            if op.type == hal.DEVICE:
                value = code.compute(Opcode.DEVICE)
            else:
                value = code.constant(register_value(op.initial_value, op.type))
            code.emit(Opcode.STORE_GLOBAL, (), [code.constant(number), value])
        code.emit(Opcode.RETURN, (), ())
        return code.finish()

    def _emit(self, code: Assembler, op: Operation) -> None:
        if (instruction := self._instruction(code, op)) is not None:
            code.emit(instruction[0], code.all(op.results), instruction[1])
        elif isinstance(op, cf.AssertOp):
            code.require(code[op.condition], *op.pieces, blames_inputs=op.input_error)
        elif (register := self._value(code, op)) is not None:
            code.bind(op.result, register)
        else:
            raise CompileError(f"{op.location}: {op.name} cannot run on the host")

    def _value(self, code: Assembler, op: Operation) -> int | None:
        if any(isinstance(result.type, ShapedType) for result in op.results):
            return None
        match op:
            case arith.ConstantOp() | util.UnfoldableConstantOp():
                return code.constant(register_value(op.value, op.result.type))
            case util.NullOp():
                return code.constant(None)
            case hal_commands.ConstantOp():  # Entry points share equal weights on the device too.
                blob, contents = self._keyed[op.value]
                self.blobs.setdefault(blob, contents)
                if (key := (op.block, blob)) not in self._weights:
                    operands = code[op.device], code.constant(blob)
                    self._weights[key] = code.compute(Opcode.CONSTANT_BUFFER, *operands)
                return self._weights[key]
            case hal_commands.LoadOp():
                width = code.constant(types.byte_width(op.result.type))
                loaded = code.compute(Opcode.LOAD, code[op.buffer], code[op.offset], width)
                if op.result.type == types.i1:
                    return code.compute(Opcode.NOT_EQUAL, loaded, code.constant(0))
                return loaded
        return emit_scalar(code, op)

    def _instruction(self, code: Assembler, op: Operation) -> tuple[Opcode, list[int]] | None:
        """The opcode and operands, for an op that is one instruction."""
        operands, constant = code.all(op.operands), code.constant
        match op:
            case hal_commands.DispatchOp():
                head = [*operands[:3], constant(self._site(op)), *code.all(op.workgroups)]
                ranges = [constant(len(op.ranges) // 3), *code.all(op.ranges)]
                return Opcode.DISPATCH, [*head, *ranges, *code.all(op.constants)]
            case util.GlobalLoadOp():
                return Opcode.LOAD_GLOBAL, [constant(self._number(op, op.symbol.name))]
            case util.GlobalStoreOp():
                return Opcode.STORE_GLOBAL, [constant(self._number(op, op.symbol.name)), *operands]
            case func.CallLike():
                return Opcode.CALL, [constant(self._number(op, op.callee.name)), *operands]
            case hal.MemoCreateOp():
                return Opcode.CREATE_CACHE, [constant(op.capacity)]
            case hal.MemoCallOp():
                callee = constant(self._number(op, op.callee.name))
                return Opcode.CALL_CACHED, [operands[0], callee, *operands[1:]]
            case hal.SetLayoutCreateOp():
                accesses = (constant(1 + hal.ACCESSES.index(access)) for access in op.bindings)
                return Opcode.CREATE_SET_LAYOUT, [*operands, *accesses]
            case hal.ExecutableLayoutCreateOp():
                device, *sets = operands
                return Opcode.CREATE_LAYOUT, [device, constant(op.push_constants), *sets]
            case hal.PrepareOp():
                modes = sum(1 << op.MODES.index(mode) for mode in op.caching_mode.split("|"))
                options = [constant(op.executable.name), constant(modes)]
                return Opcode.PREPARE, [operands[0], *options, *operands[1:]]
            case hal_commands.AllocateResultOp():
                return Opcode.ALLOCATE_RESULT, [code[op.size]]
            case hal_commands.StoreOp():
                width = constant(types.byte_width(op.value.type))
                return Opcode.STORE, [code[op.buffer], code[op.offset], width, code[op.value]]
            case hal_commands.CreateOp():
                return Opcode.CREATE_COMMANDS, [code[op.device]]
            case hal_commands.ExecuteOp():
                return Opcode.EXECUTE, [*operands[:2], constant(len(op.table)), *operands[2:]]
        return (_SAME_OPERANDS[type(op)], operands) if type(op) in _SAME_OPERANDS else None

    def _number(self, user: Operation, symbol: str) -> int:
        if symbol not in self._numbers:
            raise CompileError(f"{user.location}: @{symbol} is declared but not defined")
        return self._numbers[symbol]

    def _site(self, dispatch: hal_commands.DispatchOp) -> int:
        work = dispatch.work
        layers = work.get("layers") or tuple(filter(None, [dispatch.location.layer]))
        if arena := work.get("arena"):
            buffers = [list(buffer) for buffer in arena["buffers"]]
            self.arenas.append(arena | {"site": len(self.sites), "buffers": buffers})
        figures = work.get("schedule", ""), work.get("flops"), work.get("bytes")
        self.sites.append(Site(dispatch.kernel_name, tuple(layers), *figures))
        return len(self.sites) - 1
